"""The join's results against oracles, under outages and kills, and on live topics."""

import time
from dataclasses import dataclass

import numpy as np
import pytest
from river import compose, evaluate, linear_model, metrics, optim

from connectors.errors import UserError
from pipeline import Subscriber
from tests.crashes import run_with_kills
from tests.join.helpers import SETTINGS
from tests.support import (
    make_rows,
    read_json_lines,
    run_cli,
    run_training,
    select_results,
    wait_until,
    write_csv,
    write_jsonl,
)

PLAIN_SGD_SETTINGS = {
    "model.optimizer": "sgd",
    "model.learning_rate": 0.01,
    "features.scale": "false",
}


@dataclass
class PendingSample:
    time: float
    features: np.ndarray
    first_margin: float
    label: bool = False


def simulate_clicks(count, seed=0, surge=1):
    """Ten impressions a second, then `surge` times that. Clicks take up to 90 s."""
    generator = np.random.default_rng(seed)
    times = 1e9 + np.cumsum(np.where(np.arange(count) < count / 2, 0.1, 0.1 / surge))
    x = generator.normal(size=count)
    clicked = np.flatnonzero(generator.random(count) < 1 / (1 + np.exp(1.5 - x)))
    samples = [
        {"id": f"s{i}", "t": t, "x": v}
        for i, (t, v) in enumerate(zip(times.tolist(), x.tolist(), strict=True))
    ]
    labels = [{"id": f"s{i}", "t": times[i] + generator.uniform(0, 90)} for i in clicked]
    return samples, sorted(labels, key=lambda label: label["t"])


@pytest.mark.parametrize(("delay", "time_field"), [("1", None), ("300", None), ("50s", "t")])
def test_a_fixed_delay_gives_rivers_metrics(tmp_path, delay, time_field):
    rows = [
        {"a": row["a"], "b": row["b"] / 100, "t": i * 3 // 7, "y": row["y"]}
        for i, row in enumerate(make_rows(30_000))
    ]
    settings = {"source.time_field": "t"} if time_field else {"features.ignore": "t"}
    summary = run_training(
        write_csv(tmp_path / "rows.csv", rows),
        labels__delay=delay,
        **PLAIN_SGD_SETTINGS,
        **settings,
    )
    model = compose.Discard("t") | linear_model.LogisticRegression(optim.SGD(0.01))
    stream = [({key: row[key] for key in "abt"}, bool(row["y"])) for row in rows]
    loss, accuracy = evaluate.progressive_val_score(
        stream,
        model,
        metrics.LogLoss() + metrics.Accuracy(),
        moment=time_field,
        delay=int(delay.rstrip("s")),
    ).get()
    assert (summary["samples"], summary["log_loss"], summary["accuracy"]) == pytest.approx(
        (30_000, loss, accuracy), abs=1e-9
    )


@pytest.mark.parametrize("on_timeout", ["negative", "drop"])
def test_the_join_equals_a_python_oracle(run_join, on_timeout):
    samples, labels = simulate_clicks(5000)
    labels = [label | {"y": i % 4 > 0} for i, label in enumerate(labels)]
    weights = np.zeros(2)
    pending = {}  # By id, in order of arrival.
    losses = []

    def learn_sample(sample):
        margin = sample.first_margin
        losses.append(np.logaddexp(0, -margin if sample.label else margin))
        probability = 1 / (1 + np.exp(-weights @ sample.features))
        weights[:] -= 0.01 * (probability - sample.label) * sample.features

    for event in sorted(samples + labels, key=lambda event: event["t"]):
        while pending and next(iter(pending.values())).time + 100 < event["t"]:
            expired = pending.pop(next(iter(pending)))
            if on_timeout == "negative":
                learn_sample(expired)
        if "x" in event:
            features = np.array([1, event["x"]])
            pending[event["id"]] = PendingSample(event["t"], features, weights @ features)
            continue
        pending[event["id"]].label = event["y"]
        if on_timeout == "drop":
            learn_sample(pending.pop(event["id"]))
    summary = run_join(samples, labels, **PLAIN_SGD_SETTINGS | {"labels.on_timeout": on_timeout})
    assert (summary["samples"], summary["join"]["waiting"]) == (len(losses), len(pending))
    assert summary["log_loss"] == pytest.approx(np.mean(losses), abs=1e-9)


def test_each_irregular_event_has_its_counter(run_join):
    samples = [{"id": i, "t": t, "x": 1} for i, t in [(1, 10), (2, 20), (2, 21), (3, 30), (4, 400)]]
    labels = [{"id": i, "t": t} for i, t in [("1", 5), (2, 25), (2, 26), (9, 27), (3, 150)]]
    summary = run_join(samples + [{"t": 401}], labels)
    assert (summary["samples"], summary["rejected"], summary["observed_rate"]) == (3, 1, 2 / 3)
    assert summary["join"] == {
        "waiting": 1,
        "joined": 2,
        "timed_out": 1,
        "early_labels": 1,
        "duplicate_labels": 1,
        "late_labels": 1,
        "unknown_labels": 1,
        "duplicate_samples": 1,
        "stalled": False,
    }


@pytest.mark.parametrize("row", [0, 2500, 4999])
@pytest.mark.parametrize("input_index", [0, 1])
def test_one_timestamp_outlier_expires_nothing(run_join, input_index, row):
    streams = simulate_clicks(5000)
    outlier = streams[input_index][row * len(streams[input_index]) // 5000]
    outlier["t"] += 1e8
    counts = run_join(*streams)["join"]
    assert counts["joined"] == len(streams[1])
    assert counts["waiting"] > 50


def test_timeouts_are_suspended_during_a_label_outage(run_join, tmp_path, caplog):
    samples, labels = simulate_clicks(20_000)
    summary = run_join(samples, labels[:1000], output=tmp_path / "out")
    assert summary["join"]["stalled"]
    assert summary["samples"] < 5000
    assert "labels have stopped" in caplog.text
    summary = run_join(samples, labels, output=tmp_path / "out")
    assert not summary["join"]["stalled"]
    assert summary["join"]["joined"] > 0.995 * len(labels)


def test_the_predicted_rate_holds_at_the_start_and_after_a_surge(run_join, tmp_path):
    samples, labels = simulate_clicks(300_000, surge=10)
    run_join(
        samples,
        labels,
        output=tmp_path / "out",
        publish__every_samples=10_000,
        metrics__window=40_000,
    )
    x = np.array([sample["x"] for sample in samples])
    updates = read_json_lines(tmp_path / "out/updates.jsonl")
    rates = [
        np.mean(1 / (1 + np.exp(-update["intercept"] - update["weights"]["x"] * x)))
        for update in updates
    ]
    for first in (0, 15):  # Single snapshots vary by a few percent.
        assert np.mean(rates[first : first + 3]) == pytest.approx(len(labels) / len(x), rel=0.05)
    for update in updates[4:]:  # The first window holds scores from before any label was due.
        assert update["predicted_rate"] == pytest.approx(update["observed_rate"], rel=0.05)


def test_a_full_buffer_stops_the_run_and_loses_no_data(run_join, tmp_path):
    streams = simulate_clicks(100_000)
    settings = {"labels.wait": "8000s"}
    with pytest.raises(UserError, match="labels.memory_mb"):
        run_join(
            *streams,
            output=tmp_path / "out",
            labels__memory_mb=4,
            publish__every_seconds=0.01,
            **settings,
        )
    assert select_results(
        run_join(*streams, output=tmp_path / "out", **settings)
    ) == select_results(run_join(*streams, **settings))


def test_on_timeout_has_no_default(run_join):
    with pytest.raises(UserError, match="labels.on_timeout: negative"):
        run_join(*simulate_clicks(10), **{"labels.on_timeout": ""})


@pytest.mark.parametrize("on_timeout", ["negative", "drop"])
@pytest.mark.parametrize("partitions", [0, 3])
def test_a_killed_run_with_pending_samples_equals_an_uninterrupted_run(
    request, tmp_path, on_timeout, partitions
):
    samples, labels = simulate_clicks(60_000)
    labels = [label | {"y": i % 4 > 0} for i, label in enumerate(labels)]
    sources = [write_jsonl(tmp_path / name, rows) for name, rows in (("s", samples), ("l", labels))]
    settings = SETTINGS | {"labels.on_timeout": on_timeout}
    output = tmp_path / "out"
    uninterrupted = run_training(sources[0], **settings, labels__source=str(sources[1]))
    if partitions:
        kafka = request.getfixturevalue("kafka")
        sources = [kafka.create_filled_topic(rows, partitions) for rows in (samples, labels)]
        output = kafka.make_url()
    summary, kill_count = run_with_kills(
        sources[0], output, settings | {"labels.source": sources[1]}, uninterrupted["samples"], 4
    )
    assert kill_count >= 3
    assert select_results(summary) == select_results(uninterrupted)
    assert summary["join"] == uninterrupted["join"]


def test_a_live_stream_with_lagging_labels_joins_as_a_backlog_does(kafka, run_join, start_process):
    samples, labels = simulate_clicks(6000)
    expected = run_join(samples, labels)
    topics = (kafka.create_topic(), kafka.create_topic(2))
    output = kafka.make_url()
    settings = SETTINGS | {"labels.source": topics[1], "labels.on_timeout": "negative"}
    start_process(
        "run", topics[0], "-o", output, *(f"--set={key}={value}" for key, value in settings.items())
    )
    kafka.send_rows(topics[1], labels[:2], 2)
    kafka.send_rows(topics[0], samples)
    for start_index in range(2, len(labels), 100):
        time.sleep(0.2)
        kafka.send_rows(topics[1], labels[start_index : start_index + 100], 2)
    with Subscriber(output) as subscriber:
        wait_until(lambda: subscriber.update and subscriber.update["join"] == expected["join"])
        assert select_results(subscriber.update) == select_results(expected)


@pytest.mark.parametrize(
    "delay_flags", [["--time-field", "t", "--set=labels.delay=30s"], ["--set=labels.delay=50"]]
)
def test_replay_splits_a_file_into_two_topics(kafka, tmp_path, delay_flags):
    rows = [row | {"t": int(time.time()) - 3000 + i} for i, row in enumerate(make_rows(2000))]
    samples = kafka.make_url()
    labels = kafka.make_url()
    run_cli(
        "replay",
        write_csv(tmp_path / "rows.csv", rows),
        samples,
        "--labels-to",
        labels,
        *delay_flags,
    )
    assert "y" not in kafka.read_updates(samples)[0]
    summary = run_training(
        samples,
        labels__source=labels,
        labels__key="id",
        labels__wait="1m",
        labels__on_timeout="drop",
        features__ignore="t",
    )
    assert summary["samples"] == summary["join"]["joined"] == 2000
    assert summary["log_loss"] < 0.65
