"""Stores written by a released version keep their scores, and resume to the recorded result."""

import base64
import json
import pickle
import shutil

import confluent_kafka
import numpy as np
import pytest

from connectors.errors import UserError
from pipeline import Subscriber
from tests.storage.helpers import STORES, read_chunks
from tests.support import (
    ROOT,
    get_topic_name,
    make_rows,
    read_json_lines,
    read_latest_update,
    run_training,
    select_results,
    write_csv,
)

PROBES = json.loads((STORES / "probes.json").read_text())
DIRECTORY_STORES = sorted(path.parent.name for path in STORES.glob("*/checkpoint.db"))
STORED_ROW_COUNT = 450


def read_expected(name):
    return json.loads((STORES / name / "expected.json").read_text())


def assert_scores(model, expected):
    scores = [model.predict_proba_one(probe)[True] for probe in PROBES]
    assert scores == pytest.approx(expected["scores"], rel=1e-14, abs=0)


def assert_resumed(summary, expected):
    resumed = expected["resumed"]
    assert summary["samples"] == resumed["samples"]
    assert summary["rejected"] == resumed["rejected"]
    assert summary["log_loss"] == pytest.approx(resumed["log_loss"], rel=0.01)
    for name, challenger in resumed["challengers"].items():
        assert summary["challengers"][name] == pytest.approx(challenger, rel=0.01)
    for counter, count in (resumed.get("join") or {}).items():
        assert summary["join"][counter] == count


@pytest.mark.parametrize("name", DIRECTORY_STORES)
def test_a_stored_update_keeps_its_scores(name):
    with Subscriber(STORES / name) as subscriber:
        assert_scores(subscriber, read_expected(name))


@pytest.mark.parametrize("name", DIRECTORY_STORES)
def test_a_stored_checkpoint_resumes(name, tmp_path, monkeypatch):
    expected = read_expected(name)
    monkeypatch.chdir(shutil.copytree(STORES / "sources", tmp_path / "sources"))
    output = shutil.copytree(STORES / name, tmp_path / "output")
    assert_resumed(run_training(expected["source"], output, **expected["settings"]), expected)


def test_stored_kafka_records_score_and_resume(kafka):
    expected = read_expected("kafka")
    output = kafka.make_url()
    producer = confluent_kafka.Producer(kafka.config)
    for suffix, records in json.loads((STORES / "kafka/records.json").read_text()).items():
        topic = get_topic_name(
            kafka.create_topic(name=get_topic_name(output) + suffix, cleanup_policy="compact")
        )
        for key, value in records:
            producer.produce(topic, value and base64.b64decode(value), key)
    assert not producer.flush(60)
    with Subscriber(output) as subscriber:
        assert_scores(subscriber, expected)
    # No broker can reproduce the stored topic id, so the remaining rows are in another topic.
    source = kafka.create_filled_topic(
        read_json_lines(STORES / "sources/rows.jsonl")[STORED_ROW_COUNT:]
    )
    assert_resumed(
        run_training(source, output, continue_from_new_source=True, **expected["settings"]),
        expected,
    )


def test_a_pickled_estimator_scores_and_resumes():
    expected = read_expected("estimator")
    estimator = pickle.loads((STORES / "estimator/estimator.pickle").read_bytes())
    assert_scores(estimator, expected)
    losses = []
    for sample in read_json_lines(STORES / "sources/rows.jsonl")[STORED_ROW_COUNT:]:
        label = bool(sample.pop("y"))
        losses.append(-np.log(estimator.predict_proba_one(sample)[label]))
        estimator.learn_one(sample, label)
    assert len(losses) == expected["resumed"]["samples"]
    assert np.mean(losses) == pytest.approx(expected["resumed"]["log_loss"], rel=0.01)


@pytest.mark.parametrize("name", ["auto", "adagrad", "crosses", "challengers"])
def test_format_1_settings_are_reconstructed(name, tmp_path):
    expected = json.loads((STORES / name / "expected.json").read_text())
    lines = (STORES / "sources" / expected["source"]).read_text().splitlines(keepends=True)
    header_count = int(expected["source"].endswith(".csv"))
    source = tmp_path / expected["source"]
    source.write_text("".join(lines[:header_count] + lines[header_count + 450 :]))
    summaries = []
    for settings in ({"metrics.window": 20}, expected["settings"]):
        output = shutil.copytree(STORES / name, tmp_path / f"out-{len(summaries)}")
        summaries.append(run_training(source, output, continue_from_new_source=True, **settings))
        assert json.loads(read_chunks(output)["head"].partition(b" ")[2])["format"] == 2
    reconstructed, given = summaries
    assert select_results(reconstructed) == select_results(given)
    assert reconstructed["samples"] == expected["resumed"]["samples"]
    given["challengers"].pop("river", None)  # Format 1 holds nothing of a river challenger.
    assert reconstructed["challengers"] == given["challengers"]


def test_the_oldest_format_1_store_scores_and_resumes(tmp_path):
    output = shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "out")
    stored_update = read_latest_update(output)
    expected_probability = json.loads((output / "expected.json").read_text())["probability"]
    with Subscriber(output) as subscriber:
        probability = subscriber.predict_proba_one({"a": 6, "b": -30, "job": "cook"})[True]
    assert probability == pytest.approx(expected_probability, abs=1e-12)
    rows = make_rows(3000)
    source = tmp_path / "rows.csv"
    settings = {"features__crosses": [["a", "job"]], "metrics__window": 20}
    with pytest.raises(UserError, match="--continue"):
        run_training(write_csv(source, rows[:1]), output, **settings)
    source.write_text("a,b,job,y\n")
    summary = run_training(source, output, continue_from_new_source=True, **settings)
    assert select_results(summary) == select_results(stored_update)
    write_csv(source, rows)
    summary = run_training(source, output, continue_from_new_source=True, **settings)
    assert summary["samples"] == 3200
