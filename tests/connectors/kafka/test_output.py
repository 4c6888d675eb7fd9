"""A topic as an output, on a real broker."""

import json

import pytest
from confluent_kafka.admin import ConfigResource

from connectors.errors import UserError
from pipeline import Subscriber
from tests.support import (
    get_topic_name,
    make_rows,
    run_cli,
    run_training,
    select_results,
    write_csv,
    write_jsonl,
)


def test_each_source_and_output_combination_trains_the_same_model(kafka, tmp_path):
    rows = make_rows(3000)
    expected = select_results(run_training(write_jsonl(tmp_path / "rows.jsonl", rows)))
    topic = kafka.create_filled_topic(rows, compression_type="lz4")
    path = write_csv(tmp_path / "rows.csv", rows)
    combinations = [(topic, kafka.make_url()), (topic, tmp_path / "out"), (path, kafka.make_url())]
    for source, output in combinations:
        assert select_results(run_training(source, output, publish__every_samples=1000)) == expected
        latest = json.loads(run_cli("subscribe", output, "--latest", "--json").stdout)
        assert select_results(latest) == expected
        assert run_training(source, output)["new_samples"] == 0
    assert [update["samples"] for update in kafka.read_updates(output)] == [1000, 2000, 3000]
    resource = ConfigResource("topic", get_topic_name(output))
    topic_config = kafka.admin.describe_configs([resource])[resource].result()
    assert topic_config["cleanup.policy"].value == "compact"


def test_a_state_topic_with_finite_retention_is_an_error(kafka):
    state_topic = get_topic_name(kafka.create_topic(cleanup_policy="compact,delete"))
    with pytest.raises(UserError, match="could expire the checkpoint"):
        run_training("river:Phishing", kafka.make_url(), kafka__state_topic=state_topic)


def test_an_oversized_record_fails_the_commit(kafka):
    output = kafka.create_topic(cleanup_policy="compact", max_message_bytes=500)
    with pytest.raises(UserError, match="max.message.bytes"):
        run_training("river:Phishing", output)
    assert not kafka.read_updates(output)


def test_a_model_that_fills_the_hash_buckets_is_split_and_restored(kafka, tmp_path):
    notes = (
        " ".join(f"w{number}" for number in range(start, start + 1000))
        for start in range(0, 12_000_000, 1000)
    )
    rows = [{"note": note, "y": index % 2} for index, note in enumerate(notes)]
    path = write_csv(tmp_path / "rows.csv", rows[:-1])
    output = kafka.make_url()
    run_training(path, output, features__text="note")
    with Subscriber(output) as subscriber:
        assert subscriber.update["features"] > 0.93 * 2**22
        assert subscriber.update["parts"] > 50
        summary = run_training(write_csv(path, rows), output, features__text="note")
        assert subscriber.wait(60, summary["version"])
        assert subscriber.update["checksum"] == summary["checksum"]
    assert summary["new_samples"] == 1
    assert select_results(summary) == select_results(run_training(path, features__text="note"))
