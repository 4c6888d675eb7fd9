"""When updates are published, suppressed, published again and deleted."""

import time

import confluent_kafka
import pytest

from pipeline import Subscriber
from tests.storage.helpers import read_chunks
from tests.support import (
    get_topic_name,
    make_rows,
    read_json_lines,
    read_latest_update,
    run_training,
    select_results,
    wait_until,
    write_csv,
)
from tests.training.helpers import RESUME_ROWS, ROWS_WITH_INVALID_RECORDS, read_output_logs


def read_state_keys(kafka, output):
    """Return the keys of the state topic whose last record is no tombstone."""
    options = {"group.id": "tests", "enable.partition.eof": True}
    consumer = confluent_kafka.Consumer(kafka.config | options)
    consumer.assign([confluent_kafka.TopicPartition(f"{get_topic_name(output)}.state", 0, 0)])
    records = {}
    while not (message := consumer.poll(30)).error():
        records[message.key().decode()] = message.value()
    consumer.close()
    return {key for key, value in records.items() if value is not None}


def get_model_ids(keys):
    return {key.partition("/")[0] for key in keys if "/" in key}


def test_a_changed_model_is_published_with_no_new_rows(source, output):
    run_training(source, output)
    summary = run_training(source, output, features__ignore="outcome")
    update = read_latest_update(output)
    assert (update["version"], update["checksum"]) == (summary["version"], summary["checksum"])
    assert "outcome" in update["ignored"]
    assert run_training(source, output)["version"] == summary["version"]


@pytest.mark.parametrize("kept_bytes", [0, 100, -100])
def test_a_truncated_log_is_republished_once(source, output, kept_bytes):
    run_training(source, output, publish__every_samples=500)
    log = output / "updates.jsonl"
    log.write_bytes(log.read_bytes()[:kept_bytes])
    summary = run_training(source, output)
    with Subscriber(output) as subscriber:
        assert subscriber.update["checksum"] == summary["checksum"]
    content = log.read_bytes()
    run_training(source, output)
    assert log.read_bytes() == content


def test_a_deleted_weights_topic_is_published_again(kafka, source):
    output = kafka.make_url()
    run_training(source, output)
    kafka.delete_topic(output)
    summary = run_training(source, output)
    (update,) = kafka.read_updates(output)
    assert (update["version"], update["checksum"]) == (summary["version"], summary["checksum"])


def test_foreign_messages_do_not_hide_the_model(kafka, source):
    output = kafka.make_url()
    summary = run_training(source, output)
    producer = confluent_kafka.Producer(kafka.config)
    for message in [b"hello", b'{"schema":{"type":"struct"},"payload":1}', b"\xff"] * 10:
        producer.produce(get_topic_name(output), message, b"other")
    assert not producer.flush(60)
    with Subscriber(output) as subscriber:
        assert subscriber.update["checksum"] == summary["checksum"]
    assert run_training(source, output)["version"] == summary["version"]


def test_fresh_keeps_the_old_model_until_the_new_one_has_caught_up(
    kafka, any_output, output_cluster
):
    source = kafka.create_filled_topic(make_rows(3000))
    old = run_training(source, any_output, publish__every_samples=1000)
    new = run_training(
        source, any_output, fresh=True, publish__every_samples=700, model__optimizer="sgd"
    )
    updates, _ = read_output_logs(any_output, output_cluster)
    published = [(update["version"], update["samples"]) for update in updates]
    assert published == [(1, 1000), (2, 2000), (3, 3000), (4, 3000)]
    assert old["checksum"] != new["checksum"]


def test_a_fresh_model_that_is_stopped_early_stays_unpublished(kafka, tmp_path, start_process):
    source = kafka.create_filled_topic(ROWS_WITH_INVALID_RECORDS)
    run_training("river:Phishing", tmp_path)
    flags = ("--set=publish.every_samples=1", "--until-end")
    trainer = start_process("run", source, "-o", tmp_path, "--fresh", *flags)
    wait_until(lambda: "rolling loss" in trainer.read_stderr())
    trainer.terminate()
    assert trainer.wait(30) == 0
    assert read_latest_update(tmp_path)["samples"] == 1250
    new_sample_count = run_training(source, tmp_path)["new_samples"]
    assert 0 < new_sample_count < read_latest_update(tmp_path)["samples"] == 59_880


def test_a_paced_fresh_model_is_published_only_when_caught_up(source, output):
    old_version = run_training(source, output)["version"]
    run_training(source, output, fresh=True, source__rate=5000, publish__every_samples=100)
    updates = read_json_lines(output / "updates.jsonl")[old_version:]
    assert [update["samples"] for update in updates] == [1500]


def test_a_directory_deletes_updates_older_than_keep(tmp_path):
    path = tmp_path / "rows.csv"
    output = tmp_path / "out"
    run_training(write_csv(path, RESUME_ROWS[:2000]), output, publish__every_samples=100)
    with Subscriber(output) as subscriber:
        time.sleep(1)
        run_training(
            write_csv(path, RESUME_ROWS), output, publish__keep="0.9s", publish__every_samples=1000
        )
        assert subscriber.wait(30, version=21)
    assert [update["version"] for update in read_json_lines(output / "updates.jsonl")] == [21]


def test_a_replaced_model_is_deleted_from_kafka_after_keep(kafka, source):
    output = kafka.make_url()
    run_training(source, output)
    old_keys = read_state_keys(kafka, output)
    summary = run_training(source, output, fresh=True)
    run_training(source, output)
    assert old_keys < read_state_keys(kafka, output)
    time.sleep(0.1)
    assert run_training(source, output, publish__keep="0.1s")["version"] == summary["version"]
    keys = read_state_keys(kafka, output)
    assert keys & old_keys == {"head"}
    assert len(get_model_ids(keys)) == 1
    assert select_results(run_training(write_csv(source, RESUME_ROWS), output)) == select_results(
        run_training(source)
    )


def test_a_replaced_model_is_kept_while_it_is_served(source, output, start_process):
    run_training(source, output)
    old_ids = get_model_ids(read_chunks(output))
    options = ("--set=publish.keep=1ms", "--set=publish.every_samples=1")
    trainer = start_process("run", source, "-o", output, "--fresh", "--rate", 5, *options)
    wait_until(lambda: "rolling loss" in trainer.read_stderr(), 180)
    trainer.terminate()
    assert trainer.wait(60) == 0
    assert read_latest_update(output)["samples"] == 1500
    assert old_ids < get_model_ids(read_chunks(output))
    run_training(source, output)
    time.sleep(0.01)
    run_training(source, output, publish__keep="1ms")
    assert not old_ids & get_model_ids(read_chunks(output))
