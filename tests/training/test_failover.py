"""Second trainers, standbys and broker outages."""

import signal

from pipeline import Subscriber
from tests.support import KafkaCluster, make_rows, run_cli, run_training, select_results, wait_until
from tests.training.helpers import (
    RESUME_ROWS,
    ROWS_WITH_INVALID_RECORDS,
    assert_exactly_once,
    read_output_logs,
)

ROWS = make_rows(3000)


def read_published_sample_count(kafka, output):
    return max((update["samples"] for update in kafka.read_updates(output)), default=0)


def test_a_second_process_is_locked_out_of_a_directory(tmp_path, start_process):
    start_process("run", "river:Phishing", "--rate", 10, "-o", tmp_path)
    wait_until(lambda: (tmp_path / "updates.jsonl").exists())
    assert "another trainer" in run_cli("run", "river:Phishing", "-o", tmp_path, status=2).stderr


def test_a_standby_takes_over_and_the_suspended_trainer_is_fenced(kafka, start_process):
    source = kafka.create_filled_topic(ROWS[:1000])
    output = kafka.make_url()
    command = ("run", source, "-o", output, "--set=kafka.lease_seconds=2")
    first = start_process(*command)
    wait_until(lambda: read_published_sample_count(kafka, output) == 1000)
    second = start_process(*command)
    wait_until(lambda: "standing by" in second.read_stderr())
    first.send_signal(signal.SIGSTOP)
    kafka.send_rows(source, ROWS[1000:2000])
    wait_until(lambda: read_published_sample_count(kafka, output) == 2000)
    first.send_signal(signal.SIGCONT)
    kafka.send_rows(source, ROWS[2000:2500])
    wait_until(
        lambda: (
            "standing by" in first.read_stderr()
            and read_published_sample_count(kafka, output) == 2500
        )
    )
    assert "cannot commit" not in second.read_stderr()
    second.kill()
    kafka.send_rows(source, ROWS[2500:])
    wait_until(lambda: read_published_sample_count(kafka, output) == 3000)
    assert select_results(kafka.read_updates(output)[-1]) == select_results(run_training(source))
    assert_exactly_once(kafka.read_updates(output), [], reject_count=0)


def test_a_standby_that_cannot_resume_is_refused_at_its_start(kafka, start_process):
    topic = kafka.create_filled_topic(RESUME_ROWS[:1000])
    output = kafka.make_url()
    common_flags = ("-o", output, "--set=kafka.lease_seconds=6")
    active = start_process("run", topic, *common_flags)
    wait_until(lambda: kafka.read_updates(output), 180)
    cases = {
        "model.optimizer=auto": (topic, "--set=model.optimizer=sgd"),
        "--continue": (kafka.create_topic(),),
        "labels.weight names 'ww'": (topic, "--set=labels.weight=ww"),
    }
    for message, arguments in cases.items():
        assert message in run_cli("run", *arguments, *common_flags, status=2).stderr
    kafka.send_rows(topic, RESUME_ROWS[1000:])
    wait_until(lambda: kafka.read_updates(output)[-1]["samples"] == len(RESUME_ROWS))
    assert active.poll() is None


def test_training_continues_after_a_broker_outage(own_broker, start_process):
    kafka = KafkaCluster(own_broker.start().address)
    source = kafka.create_filled_topic(ROWS_WITH_INVALID_RECORDS)
    output = kafka.make_url()
    trainer = start_process(
        "run", source, "-o", output, "--rate", 10_000, "--set=kafka.lease_seconds=2"
    )
    with Subscriber(output) as subscriber:
        assert subscriber.wait(60)
        own_broker.kill()
        wait_until(
            lambda: "waiting for the broker" in trainer.read_stderr() and not subscriber.connected,
            90,
        )
        assert 0 < subscriber.predict_proba_one(ROWS[0])[True] < 1
        own_broker.start()
        kafka.send_rows(source, ROWS)
        wait_until(lambda: subscriber.update["samples"] == 62_880, 120)
        assert select_results(subscriber.update) == select_results(run_training(source))
    assert_exactly_once(*read_output_logs(output, kafka), reject_count=120)
