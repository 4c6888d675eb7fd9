"""A topic as a source, on a real broker."""

import contextlib
import json
import signal
import threading
import time

import confluent_kafka
import pytest
from confluent_kafka.admin import NewPartitions

from connectors.address import parse_topic_address
from connectors.data.block import DecodeHints
from connectors.errors import UserError
from connectors.formats.json import JsonDecoder
from connectors.kafka.options import KafkaOptions
from connectors.kafka.source import TopicSource
from tests.support import (
    encode_row,
    get_topic_name,
    make_rows,
    run_training,
    select_results,
    wait_until,
    write_jsonl,
)

ROWS = make_rows(3000)
REGISTRY_HEADER = b"\0\0\0\0\x07"


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    path = write_jsonl(tmp_path_factory.mktemp("rows") / "rows.jsonl", ROWS)
    return select_results(run_training(path))


def recreate_topic(kafka, url, rows):
    kafka.delete_topic(url)
    kafka.send_rows(kafka.create_topic(name=get_topic_name(url)), rows)


def test_the_given_decoder_receives_the_message_values(kafka):
    values = []

    class RecordingDecoder:
        def decode(self, batch, hints):
            values.extend(batch.records[row] for row in range(len(batch.records)))
            return JsonDecoder().decode(batch, hints)

    topic = parse_topic_address(kafka.create_filled_topic([b"first", REGISTRY_HEADER + b"second"]))
    source = TopicSource(
        topic, KafkaOptions(), threading.Event(), decoder=RecordingDecoder(), until_end=True
    )
    with contextlib.closing(source):
        decode_tasks = list(filter(None, source.read({}, DecodeHints())))
    assert not values
    assert sum(len(decode_task()) for decode_task in decode_tasks) == 2
    assert values == [b"first", b"second"]


def test_a_live_topic_is_followed_across_new_partitions_until_sigterm(kafka, start_process):
    topic = kafka.create_topic(2)
    output = kafka.make_url()
    trainer = start_process("run", topic, "-o", output, "--json")
    subscriber = start_process("subscribe", output)
    kafka.send_rows(topic, ROWS[:1])
    assert " 1 samples" in subscriber.stdout.readline()

    (future,) = kafka.admin.create_partitions([NewPartitions(get_topic_name(topic), 4)]).values()
    future.result()
    kafka.send_rows(topic, ROWS[1:], 4)
    wait_until(lambda: " 3,000 samples" in subscriber.stdout.readline())
    update_count = len(kafka.read_updates(output))
    time.sleep(1.5)  # An idle trainer must publish nothing.
    for process in (trainer, subscriber):
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
    assert json.load(trainer.stdout)["samples"] == 3000
    assert len(kafka.read_updates(output)) == update_count

    group = confluent_kafka.ConsumerGroupTopicPartitions(f"sgdstream.{get_topic_name(output)}")
    (future,) = kafka.admin.list_consumer_group_offsets([group]).values()
    assert sum(partition.offset for partition in future.result().topic_partitions) == 3000


@pytest.mark.parametrize("copy_rejects", [False, True])
def test_framed_multiline_and_invalid_messages(kafka, expected, copy_rejects):
    messages = [encode_row(row) for row in ROWS]
    messages[10] = json.dumps(ROWS[10], indent=2).encode()
    messages[20:1000] = [REGISTRY_HEADER + message for message in messages[20:1000]]
    expected_reasons = {
        None: "tombstone",
        b"": "not JSON",
        REGISTRY_HEADER + b"\x02secret": "Avro or Protobuf",
        b'{"a": 1, "y": 1}\n{"a": "secret", "y": 1}': "not JSON",
        b'{"a": "secret", "y": 1}': "text in",
    }
    messages[1500:1500] = expected_reasons
    topic = kafka.create_filled_topic(messages)
    output = kafka.make_url()
    summary = run_training(topic, output, source__copy_rejects=copy_rejects)
    assert select_results(summary) == expected | {"rejected": 5}
    rejects = kafka.read_updates(f"{output}.rejects")
    assert [reject["position"]["offset"] for reject in rejects] == list(range(1500, 1505))
    for reject, reason in zip(rejects, expected_reasons.values(), strict=True):
        assert reason in reject["reason"]
    assert ("secret" in str(rejects)) == copy_rejects


def test_aborted_input_is_not_learned(kafka, expected):
    topic = kafka.create_topic()
    producer = confluent_kafka.Producer(kafka.config | {"transactional.id": get_topic_name(topic)})
    producer.init_transactions()
    transactions = [(ROWS, producer.commit_transaction), (ROWS[:50], producer.abort_transaction)]
    for rows, end_transaction in transactions:
        producer.begin_transaction()
        for row in rows:
            producer.produce(get_topic_name(topic), encode_row(row))
        producer.flush()
        end_transaction()
    assert select_results(run_training(topic)) == expected


def test_source_start_selects_the_first_offset(kafka, tmp_path):
    topic = kafka.create_filled_topic(ROWS[:100])
    time.sleep(0.05)
    start_time = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 1))
    assert run_training(topic, tmp_path, source__start="latest")["samples"] == 0
    time.sleep(1)
    kafka.send_rows(topic, ROWS[:30])
    assert run_training(topic, source__start=start_time)["samples"] == 30
    assert run_training(topic, tmp_path, source__start="latest")["samples"] == 30


def test_lost_offsets_are_skipped_only_with_continue(kafka, tmp_path):
    def train_accepting_loss():
        return run_training(
            topic, tmp_path, continue_from_new_source=True, source__start="earliest"
        )

    topic = kafka.create_filled_topic(ROWS[:100])
    run_training(topic, tmp_path)
    kafka.send_rows(topic, ROWS[:100])
    first_retained = confluent_kafka.TopicPartition(get_topic_name(topic), 0, 150)
    (future,) = kafka.admin.delete_records([first_retained]).values()
    future.result()
    with pytest.raises(UserError, match="150 to 200.*at offset 100.*source.start"):
        run_training(topic, tmp_path, source__start="earliest")
    assert train_accepting_loss()["samples"] == 150

    recreate_topic(kafka, topic, ROWS[:300])
    with pytest.raises(UserError, match="deleted and recreated"):
        run_training(topic, tmp_path)
    assert train_accepting_loss()["samples"] == 450


def test_recreating_the_topic_stops_a_running_trainer(kafka, start_process):
    topic = kafka.create_filled_topic(ROWS[:100])
    output = kafka.make_url()
    trainer = start_process("run", topic, "-o", output)
    wait_until(lambda: kafka.read_updates(output))
    recreate_topic(kafka, topic, ROWS)
    assert trainer.wait(60) == 2
    assert "recreated" in trainer.read_stderr()
    assert kafka.read_updates(output)[-1]["samples"] == 100
