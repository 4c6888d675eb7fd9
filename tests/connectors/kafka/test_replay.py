"""Replaying a file into a topic, on a real broker."""

import signal
import subprocess
import time

import confluent_kafka
import pytest

from tests.support import get_topic_name, run_cli, wait_until, write_csv

# The event times have a gap of 20 seconds after the tenth row.
EVENT_SECONDS = [index if index < 10 else index + 20 for index in range(40)]
ROWS = [
    {"index": index, "time": f"2026-01-01 00:00:{second:02}"}
    for index, second in enumerate(EVENT_SECONDS)
]


def read_timestamps(kafka, url, count):
    """Return the times, in seconds, at which the first `count` messages were produced."""
    consumer = confluent_kafka.Consumer(kafka.config | {"group.id": "tests"})
    consumer.assign([confluent_kafka.TopicPartition(get_topic_name(url), 0, 0)])
    messages = consumer.consume(count, 60)
    consumer.close()
    return [message.timestamp()[1] / 1000 for message in messages]


def test_resume_sends_each_row_once(kafka, tmp_path):
    path = write_csv(tmp_path / "rows.csv", ROWS[:25])
    topic = kafka.make_url()
    run_cli("replay", path, topic)
    for _ in range(2):
        run_cli("replay", write_csv(path, ROWS), topic, "--resume")
    assert kafka.read_updates(topic) == ROWS


def test_shuffle_sends_a_permutation(kafka, tmp_path):
    topic = kafka.make_url()
    run_cli("replay", write_csv(tmp_path / "rows.csv", ROWS), topic, "--shuffle")
    messages = kafka.read_updates(topic)
    assert messages != ROWS
    assert sorted(messages, key=lambda row: row["index"]) == ROWS


@pytest.mark.parametrize(
    ("flags", "expected_delays"),
    [
        (["--rate", 10], [index / 10 for index in range(len(ROWS))]),
        (["--speed", 15, "--time-field", "time"], [second / 15 for second in EVENT_SECONDS]),
    ],
    ids=["rate", "speed"],
)
def test_no_row_is_sent_before_its_scheduled_time(
    kafka, tmp_path, start_process, flags, expected_delays
):
    """The input is written once the process is running, so start-up does not count as a delay."""
    topic = kafka.make_url()
    replay = start_process("replay", "-", topic, *flags, stdin=subprocess.PIPE)
    wait_until(lambda: get_topic_name(topic) in kafka.admin.list_topics(timeout=10).topics)
    input_time = time.time()
    replay.communicate(write_csv(tmp_path / "rows.csv", ROWS).read_text(), timeout=180)
    assert replay.returncode == 0, replay.read_stderr()
    assert kafka.read_updates(topic) == ROWS
    timestamps = read_timestamps(kafka, topic, len(ROWS))
    for timestamp, delay in zip(timestamps, expected_delays, strict=True):
        assert timestamp + 0.001 >= input_time + delay  # Timestamps are whole milliseconds.


def test_loop_repeats_until_sigint(kafka, tmp_path, start_process):
    topic = kafka.make_url()
    path = write_csv(tmp_path / "rows.csv", ROWS[:10])
    replay = start_process("replay", path, topic, "--loop", "--rate", 100)
    wait_until(lambda: len(kafka.read_updates(topic)) > 30)
    replay.send_signal(signal.SIGINT)
    assert replay.wait(30) == 0
    assert kafka.read_updates(topic)[:30] == ROWS[:10] * 3


def test_an_undelivered_message_is_an_error(kafka, tmp_path):
    path = write_csv(tmp_path / "rows.csv", [{"note": "x" * 5000, "y": 1}])
    topic = kafka.create_topic(max_message_bytes=1000)
    assert "not delivered" in run_cli("replay", path, topic, status=1).stderr
