"""Writes the stores in 0.2.0/. It imports that release's internals, so run it in a checkout of it:

    git worktree add /tmp/release 4731e5a && cd /tmp/release
    PYTHONPATH=. python PATH_TO/generate.py /data

A checkpoint holds its source's absolute path, hence the neutral working directory.
"""

import base64
import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import confluent_kafka
import numpy as np

from pipeline import OnlineLogisticRegression, Subscriber, update
from tests.broker import Broker
from tests.support import Topics, train

DESTINATION = Path(__file__).resolve().parent / "0.2.0"
ROW_COUNT = 900
STORED_ROW_COUNT = 450
SMALL_WINDOW = {"metrics.window": 20}
JOIN = {
    "labels.source": "labels.jsonl",
    "labels.key": "id",
    "labels.wait": "60s",
    "source.time_field": "time",
}
CHALLENGERS = [
    {"optimizer": "sgd", "learning_rate": 0.05},
    {"name": "narrow", "features": {"only": ["age"]}},
    {"name": "river", "river": "linear_model.LogisticRegression"},
]
CASES = {
    "auto": ("rows.csv", {"features.ignore": ["outcome"], "features.text": ["note"]}),
    "sgd": ("rows.csv", {"model.optimizer": "sgd", "model.schedule": "inverse_power"}),
    "adagrad": ("rows.jsonl", {"model.optimizer": "adagrad", "features.scale": False}),
    "ftrl": ("rows.libsvm", {"model.optimizer": "ftrl", "model.l1": 0.5}),
    "partial_batch": ("rows.csv", {"model.optimizer": "adagrad", "model.batch_size": 64}),
    "crosses": ("rows.jsonl", {"features.crosses": [["job", "*"], ["age", "price"]]}),
    "challengers": ("rows.jsonl", {"challengers": CHALLENGERS}),
    "epochs": ("rows.csv", {"train.epochs": 2, "train.shuffle": True}),
    "delay": ("rows.jsonl", {"labels.delay": "30"}),
    "join_negative": ("samples.jsonl", JOIN | {"labels.on_timeout": "negative"}),
    "join_drop": ("samples.jsonl", JOIN | {"labels.on_timeout": "drop"}),
    "split_update": ("rows.jsonl", {}),
}


def make_rows():
    random = np.random.default_rng(13)
    rows = []
    for index in range(ROW_COUNT):
        age = round(random.normal(40, 10), 1)
        price = int(random.integers(1, 90))
        job = str(random.choice(["admin", "cook", "pilot"]))
        margin = (age - 40) / 8 - (price - 45) / 40 + (job == "cook")
        rows.append(
            {
                "age": None if index % 31 == 30 else age,
                "price": price,
                "job": job,
                "zip": f"0{index % 7}10",
                "note": f"word{index % 5} {job}",
                "y": int(random.random() < 1 / (1 + np.exp(-margin))),
            }
        )
    return rows


def format_csv_line(row):
    outcome = "left" if row["y"] else "stayed"
    cells = [row["age"] or "", f"${row['price']}", row["job"], row["zip"], row["note"]]
    return ",".join(map(str, [*cells, outcome, row["y"]]))


def format_files(rows):
    """Return each file's lines. Integer, text and numeric-text join keys alternate."""
    keys = [[index, f"s{index}", str(index)][index % 3] for index in range(len(rows))]
    samples = [
        {"id": key, "time": 10**9 + index, "age": row["age"], "job": row["job"]}
        for index, (key, row) in enumerate(zip(keys, rows, strict=True))
    ]
    labels = [
        {"id": sample["id"], "time": sample["time"] + 20, "y": row["y"]}
        for sample, row in zip(samples, rows, strict=True)
    ]
    if len(rows) < ROW_COUNT:
        labels = labels[:-20]
    return {
        "rows.csv": ["age,price,job,zip,note,outcome,y", *map(format_csv_line, rows)],
        "rows.jsonl": list(map(json.dumps, rows)),
        "rows.libsvm": [
            f"{row['y']} 1:{row['age'] or 40} {len(row['job'])}:1 {10 + row['price']}:0.3"
            for row in rows
        ],
        "samples.jsonl": list(map(json.dumps, samples)),
        "labels.jsonl": list(map(json.dumps, labels)),
    }


def write_files(files, directory):
    for name, lines in files.items():
        Path(directory, name).write_text("".join(line + "\n" for line in lines))


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1) + "\n")


def make_probes(rows):
    probes = [{key: row[key] for key in row if key != "y"} for row in rows[-4:]]
    probes += [{}, {"age": 1e6, "job": "unseen"}, {"age": None, "price": "12"}]
    return probes + [{"#1": 35, "#4": 1, "#30": 0.3}, {"#1": 55, "#5": 1, "#61": 9}]


def score_probes(output, probes):
    with Subscriber(output) as subscriber:
        return [subscriber.predict_proba_one(probe)[True] for probe in probes]


def select_results(summary):
    return {key: summary[key] for key in ("samples", "rejected", "log_loss", "challengers")}


def write_directory_stores(rows, probes):
    for name, (source, settings) in CASES.items():
        settings = SMALL_WINDOW | settings
        if source == "rows.csv":
            settings = {"features.ignore": ["outcome"]} | settings
        update.MAX_BYTES = 1500 if name == "split_update" else 900_000
        write_files(format_files(rows[:STORED_ROW_COUNT]), ".")
        train(source, name, **settings)
        shutil.copytree(name, DESTINATION / name, ignore=shutil.ignore_patterns("*-journal"))
        expected = {"source": source, "settings": settings, "scores": score_probes(name, probes)}
        write_files(format_files(rows), ".")
        summary = train(source, name, **settings)
        expected["resumed"] = select_results(summary) | {"join": summary.get("join")}
        write_json(DESTINATION / name / "expected.json", expected)
    update.MAX_BYTES = 900_000


def read_records(kafka, topic):
    options = {"group.id": "fixtures", "enable.partition.eof": True}
    consumer = confluent_kafka.Consumer(kafka.config | options)
    consumer.assign([confluent_kafka.TopicPartition(topic, 0, confluent_kafka.OFFSET_BEGINNING)])
    records = []
    while not (message := consumer.poll(30)).error():
        value = message.value()
        records.append([message.key().decode(), value and base64.b64encode(value).decode()])
    consumer.close()
    return records


def write_kafka_store(rows, probes):
    with Broker("broker") as broker:
        kafka = Topics(broker.address)
        source = kafka.send(kafka.create(name="fixture-samples"), rows[:STORED_ROW_COUNT])
        output = kafka.url("weights")
        train(source, output, **SMALL_WINDOW, publish__every_samples=300)
        expected = {"settings": SMALL_WINDOW, "scores": score_probes(output, probes)}
        records = {suffix: read_records(kafka, f"weights{suffix}") for suffix in ("", ".state")}
        kafka.send(source, rows[STORED_ROW_COUNT:])
        expected["resumed"] = select_results(train(source, output, **SMALL_WINDOW))
    (DESTINATION / "kafka").mkdir()
    write_json(DESTINATION / "kafka/records.json", records)
    write_json(DESTINATION / "kafka/expected.json", expected)


def write_estimator(rows, probes):
    estimator = OnlineLogisticRegression(text=["note"], crosses=[["job", "age"]])
    pairs = [({key: row[key] for key in row if key != "y"}, row["y"]) for row in rows]
    for sample, label in pairs[:STORED_ROW_COUNT]:
        estimator.learn_one(sample, label)
    (DESTINATION / "estimator").mkdir()
    (DESTINATION / "estimator/estimator.pickle").write_bytes(pickle.dumps(estimator))
    scores = [estimator.predict_proba_one(probe)[True] for probe in probes]
    losses = []
    for sample, label in pairs[STORED_ROW_COUNT:]:
        losses.append(-np.log(estimator.predict_proba_one(sample)[bool(label)]))
        estimator.learn_one(sample, label)
    resumed = {"samples": len(losses), "log_loss": np.mean(losses)}
    write_json(DESTINATION / "estimator/expected.json", {"scores": scores, "resumed": resumed})


def main():
    os.mkdir(sys.argv[1])
    os.chdir(sys.argv[1])
    shutil.rmtree(DESTINATION, ignore_errors=True)
    (DESTINATION / "sources").mkdir(parents=True)
    rows = make_rows()
    probes = make_probes(rows)
    write_files(format_files(rows), DESTINATION / "sources")
    write_json(DESTINATION / "probes.json", probes)
    write_directory_stores(rows, probes)
    write_kafka_store(rows, probes)
    write_estimator(rows, probes)
    shutil.rmtree(sys.argv[1])


if __name__ == "__main__":
    main()
