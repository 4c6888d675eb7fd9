"""The peers, as users write them. Run as `python -m benchmarks.peers FUNCTION ARGUMENT...`.

A peer that ends prints its sample count and its progressive log loss as JSON. Each imports its
own libraries, so that it pays for no other's start-up.
"""

import csv
import json
import math
import sys


def _read_csv_samples(file):
    return ({name: float(text) for name, text in row.items()} for row in csv.DictReader(file))


def _train_river(samples):
    from river import linear_model, preprocessing

    scaler = preprocessing.StandardScaler()
    model = linear_model.LogisticRegression()
    total_loss = 0
    count = 0
    for x in samples:  # An explicit loop is faster than river's Pipeline.
        y = bool(x.pop("y"))
        scaler.learn_one(x)
        x = scaler.transform_one(x)
        total_loss -= math.log(max(model.predict_proba_one(x)[y], 1e-15))
        count += 1
        model.learn_one(x, y)
    return count, total_loss / count


def train_river_on_csv(path):
    with open(path) as file:
        return _train_river(_read_csv_samples(file))


def train_river_on_topic(broker, topic, count):
    import itertools

    import orjson
    from kafka import KafkaConsumer

    consumer = KafkaConsumer(
        topic, bootstrap_servers=broker, auto_offset_reset="earliest", max_poll_records=5000
    )
    messages = itertools.islice(consumer, int(count))
    return _train_river(orjson.loads(message.value) for message in messages)


def _consume_batches(broker, topic, count):
    from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

    config = {
        "bootstrap.servers": broker,
        "group.id": "peer",
        "enable.auto.commit": False,
        "fetch.queue.backoff.ms": 5,
        "max.partition.fetch.bytes": 8 << 20,
    }
    consumer = Consumer(config)
    remaining_count = int(count)
    partitions = consumer.list_topics(topic).topics[topic].partitions
    consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in partitions])
    while remaining_count:
        values = [message.value() for message in consumer.consume(min(remaining_count, 10_000), 1)]
        remaining_count -= len(values)
        if values:
            yield b"\n".join(values) + b"\n"


def train_vw_on_topic(broker, topic, count):
    """Pipe batches to the native driver, which is faster than a call for each message."""
    import re
    import subprocess

    command = [
        sys.executable,
        "-m",
        "vowpalwabbit",
        "--json",
        "--loss_function",
        "logistic",
        "-d",
        "/dev/stdin",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as learner:
        for lines in _consume_batches(broker, topic, count):
            learner.stdin.write(lines)
        stderr = learner.communicate()[1]
    return int(count), float(re.search(rb"average loss = (\S+)", stderr)[1])


def train_sklearn_on_topic(broker, topic, count):
    import numpy as np
    import polars as pl
    from sklearn.linear_model import SGDClassifier
    from sklearn.preprocessing import StandardScaler

    model = SGDClassifier("log_loss", learning_rate="constant", eta0=0.01, shuffle=False)
    scaler = StandardScaler()
    schema = None
    losses = []
    for lines in _consume_batches(broker, topic, count):
        frame = pl.read_ndjson(lines, schema=schema)
        schema = frame.schema
        y = frame["y"].to_numpy()
        x = frame.drop("y").to_numpy(order="c")
        x = scaler.partial_fit(x).transform(x)
        margins = model.decision_function(x) if losses else np.zeros(len(y))
        losses.append(np.logaddexp(0, margins * (1 - 2 * y)).sum())
        model.partial_fit(x, y, classes=[0, 1])
    return int(count), sum(losses) / int(count)


def replay_csv(path, broker, topic):
    from kafka import KafkaProducer

    producer = KafkaProducer(bootstrap_servers=broker, batch_size=500_000, linger_ms=20)
    count = 0
    with open(path) as file:
        for sample in _read_csv_samples(file):
            producer.send(topic, json.dumps(sample).encode())
            count += 1
    producer.flush()
    return count, None


def relay_messages(broker, source, output):
    """Consume each message, and commit a copy and the offset in one transaction."""
    from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition

    partition = TopicPartition(source, 0)
    consumer = KafkaConsumer(
        bootstrap_servers=broker, isolation_level="read_committed", auto_offset_reset="earliest"
    )
    producer = KafkaProducer(bootstrap_servers=broker, transactional_id=output, retry_backoff_ms=5)
    consumer.assign([partition])
    producer.init_transactions()
    for message in consumer:
        producer.begin_transaction()
        producer.send(output, message.value).get()
        offsets = {partition: OffsetAndMetadata(message.offset + 1, "", -1)}
        producer.send_offsets_to_transaction(offsets, output)
        producer.commit_transaction()


def serve_empty_route(port):
    import uvicorn
    from fastapi import FastAPI

    app = FastAPI()

    @app.post("/predict")
    async def handle_predict():
        return {}

    uvicorn.run(app, port=int(port), log_level="warning", access_log=False)


if __name__ == "__main__":
    samples, log_loss = globals()[sys.argv[1]](*sys.argv[2:])
    print(json.dumps({"samples": samples, "log_loss": log_loss}))
