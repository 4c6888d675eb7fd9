"""The speed table: each interface beside its peers.

A case is a context manager. It gives the function that measures sgdstream, and a dict of the
functions that measure its peers, by name.
"""

import socket
import time
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from benchmarks.data import generate_click_rows, generate_dense_rows, generate_sparse_rows
from benchmarks.measure import (
    PEER_COMMAND,
    SGDSTREAM_COMMAND,
    VW_COMMAND,
    Measurement,
    measure_process,
    run_in_background,
)
from tests.broker import find_free_port
from tests.support import get_topic_name, wait_until

RIVER_MESSAGE_COUNT = 100_000
HTTP_WARMUP_REQUEST_COUNT = 1000
HTTP_REQUEST_COUNT = 20_000


class FileWorkload(NamedTuple):
    generate_rows: Callable
    row_count: float
    file_format: str
    vw_format: str = "vw"
    vw_flags: tuple[str, ...] = ()

    @contextmanager
    def prepare_case(self, workspace):
        row_count = workspace.scale_row_count(self.row_count)
        path = workspace.prepare_dataset(self.generate_rows, row_count, self.file_format)
        vw_path = workspace.prepare_dataset(self.generate_rows, row_count, self.vw_format)
        vw_flags = (*self.vw_flags, "-d", vw_path, "-f", workspace.directory / "vw.model")
        vw_name = " ".join(["Vowpal Wabbit", *self.vw_flags])
        peers = {vw_name: partial(measure_process, row_count, *VW_COMMAND, *vw_flags)}
        yield partial(workspace.measure_training, row_count, path), peers


@contextmanager
def prepare_parquet_case(workspace):
    row_count = workspace.scale_row_count(1e7)
    parquet_path = workspace.prepare_dataset(generate_dense_rows, row_count, "parquet")
    csv_path = workspace.prepare_dense_csv(row_count)
    peers = {"ourselves on the CSV": partial(workspace.measure_training, row_count, csv_path)}
    yield partial(workspace.measure_training, row_count, parquet_path), peers


@contextmanager
def prepare_kafka_case(workspace, partition_count):
    row_count = workspace.scale_row_count(5e6)
    kafka = workspace.kafka

    def create_topic(file_format):
        with open(
            workspace.prepare_dataset(generate_dense_rows, row_count, file_format), "rb"
        ) as file:
            messages = (line.rstrip() for line in file)
            return kafka.create_filled_topic(messages, partition_count, linger_ms=50)

    def bind_peer(peer_name, topic, message_count):
        arguments = (peer_name, kafka.address, get_topic_name(topic), message_count)
        return partial(measure_process, message_count, *PEER_COMMAND, *arguments)

    json_topic = create_topic("jsonl")
    vw_topic = create_topic("vwjson")
    peers = {
        "kafka-python + river": bind_peer(
            "train_river_on_topic", json_topic, min(RIVER_MESSAGE_COUNT, row_count)
        ),
        "confluent-kafka + Vowpal Wabbit --json": bind_peer(
            "train_vw_on_topic", vw_topic, row_count
        ),
        "confluent-kafka + polars + scikit-learn": bind_peer(
            "train_sklearn_on_topic", json_topic, row_count
        ),
    }
    yield partial(workspace.measure_topic_training, row_count, json_topic), peers
    kafka.delete_topic(json_topic)
    kafka.delete_topic(vw_topic)


@contextmanager
def prepare_predict_case(workspace):
    row_count = workspace.scale_row_count(1e7)
    vw_model = workspace.directory / "vw.model"
    vw_training_path = workspace.prepare_dataset(generate_dense_rows, 100_000, "vw")
    measure_process(1, *VW_COMMAND, "-d", vw_training_path, "-f", vw_model)
    arguments = ("predict", workspace.train_model(), workspace.prepare_dense_csv(row_count))
    vw_path = workspace.prepare_dataset(generate_dense_rows, row_count, "vw")
    vw_flags = ["-t", "-i", vw_model, "-d", vw_path, "-p", workspace.directory / "scores"]
    vw_flags += ["--link", "logistic", "--quiet"]
    peers = {"Vowpal Wabbit -t -p": partial(measure_process, row_count, *VW_COMMAND, *vw_flags)}
    yield partial(measure_process, row_count, *SGDSTREAM_COMMAND, *arguments), peers


def _generate_labelled_dicts(row_count, seed):
    samples = generate_dense_rows(row_count, np.random.default_rng(seed)).to_dicts()
    return [(sample, bool(sample.pop("y"))) for sample in samples]


def _measure_dict_loop(create_model, labelled_samples, should_learn):
    model = create_model()
    model.predict_proba_one(labelled_samples[0][0])
    start_time = time.perf_counter()
    probabilities = []
    for sample, label in labelled_samples:
        probabilities.append(model.predict_proba_one(sample)[label])
        if should_learn:
            model.learn_one(sample, label)
    rows_per_second = len(labelled_samples) / (time.perf_counter() - start_time)
    return Measurement(rows_per_second, log_loss=-np.log(probabilities).mean())


def _create_river_model():
    from river import linear_model, preprocessing

    return preprocessing.StandardScaler() | linear_model.LogisticRegression()


@contextmanager
def prepare_learn_one_case(workspace):
    from pipeline import OnlineLogisticRegression

    samples = _generate_labelled_dicts(50_000, seed=2)
    measure = partial(_measure_dict_loop, labelled_samples=samples, should_learn=True)
    peers = {"river with its scaler": partial(measure, _create_river_model)}
    yield partial(measure, OnlineLogisticRegression), peers


@contextmanager
def prepare_subscriber_case(workspace):
    from pipeline import Subscriber

    river_model = _create_river_model()
    for sample, label in _generate_labelled_dicts(10_000, seed=1):
        river_model.learn_one(sample, label)
    samples = _generate_labelled_dicts(50_000, seed=2)
    measure = partial(_measure_dict_loop, labelled_samples=samples, should_learn=False)
    peers = {"river with its scaler": partial(measure, lambda: river_model)}
    with Subscriber(workspace.train_model()) as subscriber:
        yield partial(measure, lambda: subscriber), peers


@contextmanager
def prepare_replay_case(workspace):
    row_count = workspace.scale_row_count(1e6)
    kafka = workspace.kafka
    path = workspace.prepare_dense_csv(row_count)

    def measure_replay():
        return measure_process(row_count, *SGDSTREAM_COMMAND, "replay", path, kafka.create_topic())

    def measure_peer():
        arguments = ("replay_csv", path, kafka.address, get_topic_name(kafka.create_topic()))
        return measure_process(row_count, *PEER_COMMAND, *arguments)

    yield measure_replay, {"csv + json + kafka-python": measure_peer}


@contextmanager
def prepare_small_file_case(workspace):
    path = workspace.prepare_dense_csv(1000)
    peers = {
        "a river script": partial(measure_process, 1000, *PEER_COMMAND, "train_river_on_csv", path)
    }
    yield partial(workspace.measure_training, 1000, path), peers


@contextmanager
def prepare_http_case(workspace):
    port = find_free_port()
    peer_port = find_free_port()
    (sample,) = generate_dense_rows(1, np.random.default_rng(2)).drop("y").to_dicts()
    body = msgspec.json.encode(sample)
    peers = {"an empty FastAPI route": partial(_measure_requests, peer_port, body)}
    with (
        run_in_background(*SGDSTREAM_COMMAND, "serve", workspace.train_model(), "--port", port),
        run_in_background(*PEER_COMMAND, "serve_empty_route", peer_port),
    ):
        yield partial(_measure_requests, port, body), peers


def _measure_requests(port, body):
    """Send one request at a time on one connection, from a raw socket to keep the client cheap."""
    headers = b"POST /predict HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n" % len(body)
    request = headers + body
    with socket.socket() as client:
        wait_until(lambda: not client.connect_ex(("127.0.0.1", port)))
        for index in range(HTTP_WARMUP_REQUEST_COUNT + HTTP_REQUEST_COUNT):
            if index == HTTP_WARMUP_REQUEST_COUNT:
                start_time = time.perf_counter()
            client.sendall(request)
            response = client.recv(4096)
            while not response.endswith(b"}"):
                response += client.recv(4096)
            assert response.startswith(b"HTTP/1.1 200")
    return Measurement(HTTP_REQUEST_COUNT / (time.perf_counter() - start_time))


# By name on the command line: the table's title for the case, and its context manager.
CASES = {
    "dense": ("10M dense rows, CSV", FileWorkload(generate_dense_rows, 1e7, "csv").prepare_case),
    "click": (
        "10M click rows, CSV",
        FileWorkload(generate_click_rows, 1e7, "csv", vw_flags=("-b", "22")).prepare_case,
    ),
    "json": (
        "5M dense rows, JSON lines",
        FileWorkload(generate_dense_rows, 5e6, "jsonl", "vwjson", ("--json",)).prepare_case,
    ),
    "parquet": ("10M dense rows, Parquet", prepare_parquet_case),
    "libsvm": ("2M LIBSVM rows", FileWorkload(generate_sparse_rows, 2e6, "libsvm").prepare_case),
    "kafka1": ("5M messages, 1 partition", partial(prepare_kafka_case, partition_count=1)),
    "kafka8": ("5M messages, 8 partitions", partial(prepare_kafka_case, partition_count=8)),
    "predict": ("`predict`, 10M rows", prepare_predict_case),
    "learn_one": ("`predict_proba_one` + `learn_one`", prepare_learn_one_case),
    "subscriber": ("a `Subscriber`'s `predict_proba_one`", prepare_subscriber_case),
    "replay": ("`replay`, 1M rows", prepare_replay_case),
    "small": ("a 1,000-row file", prepare_small_file_case),
    "http": ("`POST /predict`", prepare_http_case),
}
