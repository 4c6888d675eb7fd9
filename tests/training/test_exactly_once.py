"""Each row is learned or rejected exactly once, despite kills and failed commits."""

import os
import resource

import kafka as kafka_python
import pytest
from kafka.errors import KafkaTimeoutError

from connectors.errors import OperationalError
from connectors.files.output import DirectoryOutput
from connectors.kafka.output import TopicOutput
from tests.crashes import OPTIMIZER_SETTINGS, run_with_kills
from tests.support import run_cli, run_training, select_results, write_jsonl
from tests.training.helpers import ROWS_WITH_INVALID_RECORDS, assert_exactly_once, read_output_logs


@pytest.mark.parametrize("optimizer", OPTIMIZER_SETTINGS)
def test_a_killed_run_equals_an_uninterrupted_run(tmp_path, any_output, output_cluster, optimizer):
    source = write_jsonl(tmp_path / "rows.jsonl", ROWS_WITH_INVALID_RECORDS)
    settings = OPTIMIZER_SETTINGS[optimizer] | {"challengers": '[{"optimizer": "sgd"}]'}
    expected = run_training(source, **settings)
    if output_cluster:
        source = output_cluster.create_filled_topic(ROWS_WITH_INVALID_RECORDS)
    summary, kill_count = run_with_kills(
        source, any_output, settings, len(ROWS_WITH_INVALID_RECORDS), max_kill_count=4
    )
    assert kill_count >= 3
    assert select_results(summary) == select_results(expected)
    assert summary["challengers"] == expected["challengers"]
    assert_exactly_once(*read_output_logs(any_output, output_cluster), reject_count=120)


def test_each_offset_of_four_partitions_is_learned_once(kafka):
    # With so small a learning rate, a field's weight counts how often its one sample was learned.
    rows = [{f"#{index}": 1, "y": 1} for index in range(4000)]
    settings = {"model.optimizer": "sgd", "model.learning_rate": 1e-9, "features.scale": "false"}
    source = kafka.create_filled_topic(rows, 4)
    output = kafka.make_url()
    _, kill_count = run_with_kills(source, output, settings, len(rows), max_kill_count=5)
    assert kill_count >= 3
    update = kafka.read_updates(output)[-1]
    assert [round(weight / 0.5e-9) for weight in update["weights"].values()] == [1] * 4000
    assert [position["offset"] for position in update["positions"].values()] == [1000] * 4


def inject_failure(monkeypatch, owner, method_name, call_number, fails_after_call, error):
    """Raise `error` at one call of the method. Return a function that says whether it has."""
    original = getattr(owner, method_name)
    call_count = 0

    def call_or_fail(*arguments, **options):
        nonlocal call_count
        call_count += 1
        if call_count == call_number and not fails_after_call:
            raise error
        result = original(*arguments, **options)
        if call_count == call_number:
            raise error
        return result

    monkeypatch.setattr(owner, method_name, call_or_fail)
    return lambda: call_count >= call_number


@pytest.mark.parametrize("fails_after_call", [False, True])
@pytest.mark.parametrize(
    ("owner", "method_name", "call_number"),
    [
        (kafka_python.KafkaProducer, "init_transactions", 1),
        (kafka_python.KafkaProducer, "begin_transaction", 2),
        (kafka_python.KafkaProducer, "send", 40),
        (TopicOutput, "_wait_for_deliveries", 2),
        (kafka_python.KafkaProducer, "commit_transaction", 2),
        (kafka_python.KafkaAdminClient, "alter_group_offsets", 2),
    ],
)
def test_a_failure_at_each_step_of_a_transaction(
    kafka, monkeypatch, owner, method_name, call_number, fails_after_call
):
    source = kafka.create_filled_topic(ROWS_WITH_INVALID_RECORDS[:3000])
    output = kafka.make_url()
    expected = select_results(run_training(source))
    has_failed = inject_failure(
        monkeypatch, owner, method_name, call_number, fails_after_call, KafkaTimeoutError()
    )
    assert select_results(run_training(source, output, publish__every_samples=800)) == expected
    assert has_failed()
    assert_exactly_once(*read_output_logs(output, kafka), reject_count=6)
    assert select_results(run_training(source, output)) == expected


@pytest.mark.parametrize("fails_after_call", [False, True])
@pytest.mark.parametrize(
    ("owner", "method_name", "call_number"),
    [
        (DirectoryOutput, "_write_transaction", 2),
        (DirectoryOutput, "_flush_outbox", 3),
        (os, "fsync", 4),
        (DirectoryOutput, "_trim_update_log", 1),
    ],
)
def test_a_failure_at_each_step_of_a_directory_commit(
    tmp_path, output, monkeypatch, owner, method_name, call_number, fails_after_call
):
    source = write_jsonl(tmp_path / "rows.jsonl", ROWS_WITH_INVALID_RECORDS[:3000])
    inject_failure(
        monkeypatch, owner, method_name, call_number, fails_after_call, OSError("injected")
    )
    with pytest.raises(OperationalError, match="injected"):
        run_training(source, output, publish__every_samples=800)
    resumed = run_training(source, output, publish__every_samples=800)
    assert select_results(resumed) == select_results(run_training(source))
    assert_exactly_once(*read_output_logs(output), reject_count=6)


@pytest.mark.parametrize("max_file_bytes", [150_000, 700_000])
def test_a_run_resumes_after_a_full_disk(tmp_path, output, max_file_bytes):
    source = write_jsonl(tmp_path / "rows.jsonl", ROWS_WITH_INVALID_RECORDS)
    expected = select_results(run_training(source))

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    arguments = ("run", source, "-o", output, "--set=publish.every_samples=100")
    failed = run_cli(*arguments, status=1, preexec_fn=limit_file_size)
    assert "cannot write" in failed.stderr
    assert select_results(run_training(source, output)) == expected
    assert_exactly_once(*read_output_logs(output), reject_count=120)
