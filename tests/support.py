"""Shared test helpers: data, training runs, the command line, and an independent Kafka client."""

import contextlib
import csv
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import confluent_kafka
import httpx
import numpy as np
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from pipeline import factory
from pipeline.config import loader

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "pipeline"]
RESULT_KEYS = ("checksum", "samples", "rejected", "log_loss", "accuracy", "auc", "rolling_log_loss")
NO_PUBLIC_DATA_REASON = "the public data directory SGDSTREAM_TEST_DATA does not exist"


def require_tool(is_present, reason):
    """Skip the test if a tool is missing. Under CI=true, conftest.py makes that a failure."""
    if not is_present:
        pytest.skip(reason)


def get_public_dataset(name):
    """Return the path of the public data set `name`, or skip the test if it is missing."""
    directory = Path(os.environ.get("SGDSTREAM_TEST_DATA", ROOT.parent / "shared/data"))
    if not directory.is_dir():
        pytest.skip(NO_PUBLIC_DATA_REASON)
    path = directory / name
    if not path.exists():
        pytest.skip(f"the public data set {name} is not in {directory}")
    return path


def make_settings(source, output=None, **overrides):
    """Return the settings for `source` and `output`. The keyword `model__l1` sets model.l1."""
    sources = [str(address) for address in (source if isinstance(source, list) else [source])]
    values = {key.replace("__", "."): value for key, value in overrides.items()}
    assignments = [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in values.items()
    ]
    return loader.load_settings(
        None, assignments, {"source.address": sources, "output": output and str(output)}
    )


def run_training(source, output=None, *, fresh=False, continue_from_new_source=False, **overrides):
    overrides = {"source__until_end": True, "kafka__lease_seconds": 2} | overrides
    return factory.run_training(
        make_settings(source, output, **overrides),
        threading.Event(),
        fresh,
        continue_from_new_source,
    )


def select_results(summary):
    return {key: summary[key] for key in RESULT_KEYS}


def run_cli(*arguments, status=0, **options):
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=180, **options
    )
    assert result.returncode in np.atleast_1d(status), result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def wait_until(condition, timeout=60):
    """Return the first truthy result of `condition()`; fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.05)
    return value


def connect_http_client(port):
    """Wait until the server on localhost:`port` answers; return a context manager for a client."""
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)

    def request_metrics():
        try:
            return client.get("/metrics")
        except httpx.ConnectError:
            return None

    wait_until(request_metrics)
    return contextlib.closing(client)


def make_rows(count, seed=0):
    """Return rows of two numbers and a category, with labels from a logistic model."""
    rng = np.random.default_rng(seed)
    a = rng.normal(5, 2, count).round(3)
    b = rng.normal(0, 100, count).round(2)
    job = rng.choice(["admin", "cook", "pilot"], count)
    margin = (a - 5) * 0.8 - b / 100 + (job == "cook")
    y = (rng.random(count) < 1 / (1 + np.exp(-margin))).astype(int)
    columns = (array.tolist() for array in (a, b, job, y))
    return [
        dict(zip(("a", "b", "job", "y"), row, strict=True)) for row in zip(*columns, strict=True)
    ]


def write_csv(path, rows, **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), **{"lineterminator": "\n"} | dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def encode_row(row):
    return row if isinstance(row, bytes | None) else json.dumps(row).encode()


def write_jsonl(path, rows):
    Path(path).write_bytes(b"".join(encode_row(row) + b"\n" for row in rows))
    return path


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def read_latest_update(output):
    return read_json_lines(Path(output) / "updates.jsonl")[-1]


class KafkaCluster:
    """A cluster as confluent-kafka sees it, which shares no code with the trainer's client."""

    def __init__(self, address):
        self.address = address
        self.config = {"bootstrap.servers": address, "log_level": 0}
        self.admin = AdminClient(self.config)

    def make_url(self, name=None):
        return f"kafka://{self.address}/{name or 't' + os.urandom(5).hex()}"

    def has_topic(self, url):
        return get_topic_name(url) in self.admin.list_topics(timeout=10).topics

    def create_topic(self, partitions=1, name=None, **config):
        url = self.make_url(name)
        config = {key.replace("_", "."): str(value) for key, value in config.items()}
        topic = NewTopic(get_topic_name(url), partitions, config=config)
        self.admin.create_topics([topic])[topic.topic].result()
        wait_until(lambda: self.has_topic(url))
        return url

    def delete_topic(self, url):
        self.admin.delete_topics([get_topic_name(url)])[get_topic_name(url)].result()
        wait_until(lambda: not self.has_topic(url))

    def send_rows(self, url, rows, partitions=1, **config):
        config = {key.replace("_", "."): value for key, value in config.items()}
        producer = confluent_kafka.Producer(self.config | {"enable.idempotence": True} | config)
        for index, row in enumerate(rows):
            if index % 20_000 == 19_999:
                producer.flush()
            producer.produce(get_topic_name(url), encode_row(row), partition=index % partitions)
        assert not producer.flush(60)
        return url

    def create_filled_topic(self, rows, partitions=1, **config):
        return self.send_rows(self.create_topic(partitions), rows, partitions, **config)

    def read_values(self, url, partition=0):
        """Return the values of all committed messages."""
        config = {
            "group.id": "tests",
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
            "enable.auto.commit": False,
        }
        consumer = confluent_kafka.Consumer(self.config | config)
        values = []
        offset = confluent_kafka.OFFSET_BEGINNING
        consumer.assign([confluent_kafka.TopicPartition(get_topic_name(url), partition, offset)])
        while not (message := consumer.poll(30)).error():
            values.append(message.value())
        consumer.close()
        return values

    def read_updates(self, url):
        if not self.has_topic(url):
            return []
        return [json.loads(value) for value in self.read_values(url)]


def get_topic_name(url):
    return url.rpartition("/")[2]
