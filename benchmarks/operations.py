"""The suites on freshness, start-up, memory, long runs, the join and crashes."""

import os
import sys
import tempfile
import time

import kafka as kafka_python
import numpy as np
import polars as pl

from benchmarks.data import generate_dense_rows
from benchmarks.measure import (
    PEER_COMMAND,
    SGDSTREAM_COMMAND,
    measure_process,
    read_peak_mebibytes,
    run_in_background,
)
from pipeline import Subscriber
from pipeline.storage.update_messages import encode_update
from tests import crashes
from tests.support import (
    encode_row,
    get_topic_name,
    read_json_lines,
    read_latest_update,
    run_training,
    select_results,
)

LATENCY_WARMUP_COUNT = 30
LATENCY_SAMPLE_COUNT = 300
IDLE_SECONDS = 20
JOIN_SETTINGS = [
    "labels.key=id",
    "labels.wait=1000s",
    "labels.on_timeout=negative",
    "source.time_field=t",
]


def report_freshness(workspace):
    kafka = workspace.kafka
    sample_count = LATENCY_WARMUP_COUNT + LATENCY_SAMPLE_COUNT
    samples = generate_dense_rows(sample_count, np.random.default_rng(0)).to_dicts()
    _report_relay_latency(kafka, samples)
    source = kafka.create_topic()
    output = kafka.make_url()
    arguments = ("run", source, "-o", output, "--set=publish.every_samples=1")
    with (
        run_in_background(*SGDSTREAM_COMMAND, *arguments) as trainer,
        Subscriber(output) as subscriber,
    ):

        def wait_for_score(version):
            if subscriber.wait(60, version):
                subscriber.predict_proba_one(samples[0])

        latency = _describe_latency(kafka, source, samples, wait_for_score)
        print(f"sample to subscriber's score: {latency}")
        cpu_seconds_before = _read_cpu_seconds(trainer)
        time.sleep(IDLE_SECONDS)
        utilization = (_read_cpu_seconds(trainer) - cpu_seconds_before) / IDLE_SECONDS
        print(f"an idle trainer uses {utilization:.1%} of a core")


def _report_relay_latency(kafka, samples):
    source = kafka.create_topic()
    output_name = get_topic_name(kafka.create_topic())
    arguments = ("relay_messages", kafka.address, get_topic_name(source), output_name)
    with run_in_background(*PEER_COMMAND, *arguments):
        consumer = kafka_python.KafkaConsumer(
            output_name,
            bootstrap_servers=kafka.address,
            isolation_level="read_committed",
            auto_offset_reset="earliest",
        )
        latency = _describe_latency(kafka, source, samples, lambda _: next(consumer))
        print(f"a bare round trip: {latency}")
        consumer.close()


def _describe_latency(kafka, topic, samples, wait_for_result):
    """Send each sample to `topic`, and time `wait_for_result(number of samples sent)`."""
    producer = kafka_python.KafkaProducer(bootstrap_servers=kafka.address)
    latencies = []
    for sent_count, sample in enumerate(samples, 1):
        time.sleep(0.05)
        start_time = time.perf_counter()
        producer.send(get_topic_name(topic), encode_row(sample))
        wait_for_result(sent_count)
        latencies.append(time.perf_counter() - start_time)
    producer.close()
    median, p99 = np.percentile(latencies[LATENCY_WARMUP_COUNT:], [50, 99]) * 1000
    return f"median {median:.1f} ms, p99 {p99:.1f} ms"


def _read_cpu_seconds(process):
    with open(f"/proc/{process.pid}/stat") as stat:
        return sum(map(int, stat.read().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def _measure_seconds(*command):
    return 1 / measure_process(1, *command).rows_per_second


def report_startup(workspace):
    path = workspace.prepare_dense_csv(1000)
    with tempfile.TemporaryDirectory() as cache_directory:
        command = ("env", f"NUMBA_CACHE_DIR={cache_directory}", *SGDSTREAM_COMMAND, "run", path)
        for name in ("the first run on a machine", "the second"):
            print(f"{name}: {_measure_seconds(*command):.1f} s")
    update = read_latest_update(workspace.train_model())
    topic = workspace.kafka.create_filled_topic(
        encode_update(update | {"version": version})[0] for version in range(1, 100_001)
    )
    code = f"import pipeline; assert pipeline.Subscriber({topic!r}).version == 100_000"
    seconds = _measure_seconds(sys.executable, "-c", code)
    print(f"a Subscriber on 100,000 updates, as a whole process: {seconds:.2f} s")


def report_memory(workspace):
    for row_count in (workspace.scale_row_count(1e6), workspace.scale_row_count(1e7)):
        result = workspace.measure_training(row_count, workspace.prepare_dense_csv(row_count))
        print(f"{row_count:,} dense rows: {result.peak_mebibytes:.0f} MiB")
    row_count = workspace.scale_row_count(1e7)
    row_index = pl.int_range(row_count)
    pl.select(id=pl.format("u{}", row_index), y=row_index % 2).write_csv(workspace.scratch_path)
    result = workspace.measure_training(row_count, workspace.scratch_path)
    print(f"{row_count:,} distinct ids: {result.peak_mebibytes:.0f} MiB")


def report_soak(workspace):
    source = workspace.kafka.create_topic()
    output = workspace.kafka.make_url()
    path = workspace.prepare_dense_csv(100_000)
    with (
        run_in_background(
            *SGDSTREAM_COMMAND, "replay", path, source, "--loop", "--rate", 5000
        ) as replay,
        run_in_background(*SGDSTREAM_COMMAND, "run", source, "-o", output) as trainer,
    ):
        elapsed_minutes = 0
        for minutes in (1, 4, 5):
            time.sleep(60 * minutes * workspace.scale)
            elapsed_minutes += minutes
            print(
                f"after {elapsed_minutes} min at 5,000 a second: "
                f"trainer {read_peak_mebibytes(trainer):.0f} MiB, "
                f"replay {read_peak_mebibytes(replay):.0f} MiB",
                flush=True,
            )


def report_join(workspace):
    """One sample arrives each millisecond and waits 1,000 s, so a million are pending."""
    row_count = workspace.scale_row_count(4e6)
    kafka = workspace.kafka
    frames = _generate_join_frames(workspace, row_count)
    paths = (workspace.scratch_path, workspace.directory / "clicks")
    topics = []
    for frame, path in zip(frames, paths, strict=True):
        frame.write_csv(path)
        messages = frame.write_ndjson().encode().splitlines()
        topics.append(kafka.create_filled_topic(messages, linger_ms=50))

    def measure_run(source, settings):
        """Return the measurement and the published updates."""
        workspace.clear_output()
        is_topic = source in topics
        output = kafka.make_url() if is_topic else workspace.output_directory
        arguments = ["run", source, "-o", output, "--until-end", "--json"]
        arguments += [f"--set={setting}" for setting in settings]
        result = measure_process(row_count, *SGDSTREAM_COMMAND, *arguments)
        if is_topic:
            return result, kafka.read_updates(output)
        return result, read_json_lines(output / "updates.jsonl")

    for name, (samples, labels) in {"files": paths, "topics": topics}.items():
        unjoined, _ = measure_run(samples, ["features.ignore=id,t"])
        joined, updates = measure_run(samples, [*JOIN_SETTINGS, f"labels.source={labels}"])
        times = [np.datetime64(update["time"].removesuffix("+00:00")) for update in updates]
        max_gap_seconds = max(np.diff(times) / np.timedelta64(1, "s"), default=0)
        print(
            f"{name}: {joined.rows_per_second:,.0f} joined a second, "
            f"{joined.rows_per_second / unjoined.rows_per_second:.0%} of unjoined; "
            f"{joined.peak_mebibytes:.0f} MiB; updates at most {max_gap_seconds:.1f} s apart"
        )


def _generate_join_frames(workspace, row_count):
    """Return the samples, and a click up to 900 s after each positive one."""
    row_index = pl.int_range(row_count)
    samples = pl.read_csv(workspace.prepare_dense_csv(row_count))
    samples = samples.with_columns(id=row_index, t=1e9 + row_index / 1000)
    clicks = samples.filter(y=1).select("id", "t")
    delays = np.random.default_rng(0).uniform(0, 900, len(clicks))
    return samples, clicks.with_columns(t=(pl.col("t") + delays).round(3)).sort("t")


def report_kills(workspace):
    row_count = workspace.scale_row_count(1e6)
    kafka = workspace.kafka
    path = workspace.prepare_dataset(generate_dense_rows, row_count, "jsonl")
    topic = kafka.create_filled_topic(path.read_bytes().splitlines())
    for optimizer, overrides in crashes.OPTIMIZER_SETTINGS.items():
        expected = select_results(run_training(path, **overrides))
        endpoints = {
            "folder": (path, workspace.output_directory),
            "Kafka": (topic, kafka.make_url()),
        }
        for name, (source, output) in endpoints.items():
            workspace.clear_output()
            summary, kill_count = crashes.run_with_kills(source, output, overrides, row_count, 50)
            assert select_results(summary) == expected, (summary, expected)
            print(
                f"{optimizer}, {name}: equal to the unbroken run after {kill_count} kills",
                flush=True,
            )
