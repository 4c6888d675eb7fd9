"""A Subscriber follows its output after a fork, a restore, a deletion and pickling."""

import pickle
import shutil
import sys

import pytest

from connectors.kafka.options import KafkaOptions
from pipeline import Subscriber
from tests.support import make_rows, run_training, wait_until, write_csv

ROWS = make_rows(3000)
# Parent and child each print the version and the score that they have after the next update.
FORK_SCRIPT = """
import os, sys
from pipeline import Subscriber

subscriber = Subscriber(sys.argv[1])
subscriber.predict_proba_one({"a": 6})
child_id = os.fork()
if not child_id:
    print("forked", flush=True)
else:
    os.waitpid(child_id, 0)
subscriber.wait(60, version=2)
print(subscriber.version, subscriber.connected, subscriber.predict_proba_one({"a": 6})[True])
subscriber.close()
"""


@pytest.fixture(params=["directory", "topic"])
def output(request, tmp_path):
    if request.param == "topic":
        return request.getfixturevalue("kafka").make_url()
    return tmp_path / "out"


@pytest.fixture
def train_rows(tmp_path):
    """Return a function that trains on the first rows, and publishes one update."""

    def train_first_rows(row_count, output):
        source = write_csv(tmp_path / "rows.csv", ROWS[:row_count])
        return run_training(source, output, publish__every_seconds=600)

    return train_first_rows


def test_parent_and_child_follow_after_a_fork(output, train_rows, start_process):
    train_rows(1000, output)
    process = start_process(output, command=[sys.executable, "-c", FORK_SCRIPT])
    assert process.stdout.readline() == "forked\n", process.read_stderr()
    train_rows(2000, output)
    with Subscriber(output) as subscriber:
        expected = f"2 True {subscriber.predict_proba_one({'a': 6})[True]}"
    assert process.stdout.read().splitlines() == [expected, expected]
    assert process.wait(60) == 0
    assert "Traceback" not in process.read_stderr()


def test_a_subscriber_follows_a_directory_restored_in_place(tmp_path, train_rows):
    output = tmp_path / "out"
    train_rows(1000, output)
    backup = shutil.copytree(output, tmp_path / "backup")
    train_rows(1500, output)
    train_rows(2000, output)
    with Subscriber(output) as subscriber:
        shutil.copytree(backup, output, dirs_exist_ok=True)
        wait_until(lambda: subscriber.version == 1)
        train_rows(3000, output)
        wait_until(lambda: subscriber.update["samples"] == 3000)
        assert subscriber.version == 2


def test_a_subscriber_follows_a_log_overwritten_by_a_longer_one(tmp_path, train_rows):
    train_rows(1000, tmp_path / "out")
    run_training(tmp_path / "rows.csv", tmp_path / "other", features__crosses=[["a", "job"]])
    with Subscriber(tmp_path / "out") as subscriber:
        with open(tmp_path / "out/updates.jsonl", "r+b") as log:
            log.write((tmp_path / "other/updates.jsonl").read_bytes())
        assert wait_until(lambda: subscriber.update["crosses"]) == [[["a"], ["job"]]]


def test_a_subscriber_is_disconnected_while_the_output_does_not_exist(request, output, train_rows):
    with Subscriber(output) as subscriber:
        assert not subscriber.connected
        train_rows(1000, output)
        wait_until(lambda: subscriber.connected and subscriber.version)
        if isinstance(output, str):
            request.getfixturevalue("kafka").delete_topic(output)
        else:
            shutil.rmtree(output)
        wait_until(lambda: not subscriber.connected)
        assert not subscriber.wait(3, version=2)
        assert not subscriber.connected
        assert 0 < subscriber.predict_proba_one(ROWS[0])[True] < 1
        train_rows(2000, output)
        wait_until(lambda: subscriber.connected and subscriber.update["samples"] == 2000)


def test_an_unpickled_subscriber_scores_and_follows(output, train_rows):
    train_rows(1000, output)
    with Subscriber(output) as original:
        expected = original.predict_proba_one(ROWS[0])
        pickled = pickle.dumps(original)
    with pickle.loads(pickled) as copy:
        assert copy.predict_proba_one(ROWS[0]) == expected
        train_rows(2000, output)
        assert copy.wait(60, version=2)
    with pickle.loads(pickle.dumps(original)) as closed_copy:
        assert not closed_copy.connected
        assert closed_copy.predict_proba_one(ROWS[0]) == expected


@pytest.mark.parametrize("options_type", [dict, KafkaOptions])
def test_a_pickle_holds_only_explicit_credentials(tmp_path, monkeypatch, options_type):
    monkeypatch.setenv("SGDSTREAM_KAFKA_PASSWORD", "from-environment")
    with Subscriber(tmp_path, options_type(key_password="from-argument")) as subscriber:
        pickled = pickle.dumps(subscriber)
    assert b"from-argument" in pickled
    assert b"from-environment" not in pickled
