"""The join on a real broker, when topics lose records or are recreated."""

import confluent_kafka
import pytest

from connectors.errors import UserError
from tests.join.helpers import SETTINGS
from tests.support import (
    encode_row,
    get_topic_name,
    make_rows,
    run_cli,
    run_training,
    select_results,
    write_csv,
    write_jsonl,
)

ACCEPT_LOSS = {"continue_from_new_source": True, "source.start": "earliest"}
SUGGESTED_FLAGS = "--continue and --set source.start=earliest"
SAMPLES = [{"id": index, "t": 1e9 + index, "x": index % 3} for index in range(900)]
LABELS = [{"id": index, "t": 1e9 + index + 0.5} for index in range(0, 900, 3)]


def delete_records(kafka, topic, offset):
    partition = confluent_kafka.TopicPartition(get_topic_name(topic), 0, offset)
    (deletion,) = kafka.admin.delete_records([partition]).values()
    deletion.result()


class TopicJoin:
    """A checkpoint with 349 learned samples, and the offsets 349 to 449 pending."""

    def __init__(self, kafka, output, partition_count=1):
        self.output = output
        self.samples = kafka.create_filled_topic(SAMPLES[:450], partition_count)
        self.labels = kafka.create_filled_topic(LABELS[:150])
        assert self.run_join()["join"]["waiting"] == 101

    def run_join(self, **overrides):
        return run_training(
            self.samples, self.output, labels__source=self.labels, **SETTINGS | overrides
        )


@pytest.fixture
def topic_join(kafka, tmp_path):
    topic_join = TopicJoin(kafka, tmp_path)
    kafka.send_rows(topic_join.samples, SAMPLES[450:])
    kafka.send_rows(topic_join.labels, LABELS[150:])
    return topic_join


def test_deleting_only_learned_samples_is_no_loss(kafka, topic_join):
    expected = run_training(topic_join.samples, labels__source=topic_join.labels, **SETTINGS)
    delete_records(kafka, topic_join.samples, 349)
    delete_records(kafka, topic_join.labels, 150)
    summary = topic_join.run_join()
    assert (select_results(summary), summary["join"]) == (
        select_results(expected),
        expected["join"],
    )


@pytest.mark.parametrize(("offset", "lost_count"), [(400, 51), (450, 101), (500, 151)])
def test_lost_samples_can_be_accepted_and_are_counted(kafka, topic_join, offset, lost_count):
    delete_records(kafka, topic_join.samples, offset)
    with pytest.raises(UserError, match=SUGGESTED_FLAGS):
        topic_join.run_join()
    summary = topic_join.run_join(**ACCEPT_LOSS)
    assert summary["join"]["lost_samples"] == lost_count
    assert summary["samples"] == 799 - lost_count == 349 + summary["new_samples"]
    assert topic_join.run_join()["join"] == summary["join"]


@pytest.mark.parametrize("offset", [170, 300])
def test_lost_labels_can_be_accepted_and_are_counted(kafka, topic_join, offset):
    delete_records(kafka, topic_join.labels, offset)
    with pytest.raises(UserError, match=f"{get_topic_name(topic_join.labels)}.*{SUGGESTED_FLAGS}"):
        topic_join.run_join()
    counts = topic_join.run_join(**ACCEPT_LOSS)["join"]
    assert (counts["lost_labels"], counts["joined"]) == (offset - 150, 450 - offset)
    assert topic_join.run_join()["join"] == counts


@pytest.mark.parametrize("old_partition_count", [1, 3])
def test_recreated_topics_are_learned(kafka, tmp_path, old_partition_count):
    topic_join = TopicJoin(kafka, tmp_path, old_partition_count)
    for topic, rows in (
        (topic_join.samples, SAMPLES[450:750]),
        (topic_join.labels, LABELS[150:250]),
    ):
        kafka.delete_topic(topic)
        kafka.send_rows(kafka.create_topic(name=get_topic_name(topic)), rows)
    with pytest.raises(UserError, match=SUGGESTED_FLAGS):
        topic_join.run_join()
    summary = topic_join.run_join(**ACCEPT_LOSS)
    assert (summary["new_samples"], summary["join"]["lost_samples"]) == (199, 101)
    kafka.send_rows(topic_join.samples, SAMPLES[750:])
    kafka.send_rows(topic_join.labels, LABELS[250:])
    summary = topic_join.run_join()
    assert (summary["new_samples"], summary["join"]["joined"]) == (150, 300)


def abort_records(kafka, topic):
    """Append 51 offsets that hold no committed record."""
    config = kafka.config | {"transactional.id": get_topic_name(topic)}
    producer = confluent_kafka.Producer(config)
    producer.init_transactions()
    producer.begin_transaction()
    for row in SAMPLES[:50]:
        producer.produce(get_topic_name(topic), encode_row(row))
    producer.flush()
    producer.abort_transaction()
    # The broker writes the abort marker asynchronously, and completes it before a new epoch.
    confluent_kafka.Producer(config).init_transactions()


def test_deleting_aborted_labels_is_no_loss(kafka, tmp_path):
    topic_join = TopicJoin(kafka, tmp_path)
    abort_records(kafka, topic_join.labels)
    topic_join.run_join()
    delete_records(kafka, topic_join.labels, 201)
    kafka.send_rows(topic_join.labels, LABELS[150:])
    kafka.send_rows(topic_join.samples, SAMPLES[450:])
    assert topic_join.run_join()["join"]["joined"] == 300


def test_deleting_aborted_samples_is_no_loss_without_a_join(kafka, tmp_path):
    topic = kafka.create_filled_topic(make_rows(100))
    run_training(topic, tmp_path)
    abort_records(kafka, topic)
    run_training(topic, tmp_path)
    delete_records(kafka, topic, 151)
    assert run_training(kafka.send_rows(topic, make_rows(30)), tmp_path)["samples"] == 130


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([label | {"is_fraud": 0} for label in LABELS], "name the label field with --label"),
        ([label | {"id": f"c{label['id']}"} for label in LABELS], "'0' in a sample and 'c0'"),
    ],
)
def test_a_live_trainer_stops_on_wrong_label_settings(kafka, start_process, labels, message):
    output = kafka.make_url()
    settings = SETTINGS | {
        "labels.source": kafka.create_filled_topic(labels),
        "publish.every_samples": 50,
    }
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    trainer = start_process("run", kafka.create_filled_topic(SAMPLES), "-o", output, *flags)
    assert trainer.wait(120) == 2
    assert message in trainer.read_stderr()
    assert not kafka.read_updates(output)


def test_replay_does_not_give_an_outliers_time_to_later_labels(kafka, tmp_path):
    rows = [
        row | {"t": 1e9 + index + 3e7 * (index in (50, 51))}
        for index, row in enumerate(make_rows(300))
    ]
    labels = kafka.make_url()
    flags = ["--labels-to", labels, "--time-field", "t", "--set=labels.delay=30s"]
    run_cli("replay", write_jsonl(tmp_path / "rows.jsonl", rows), kafka.make_url(), *flags)
    times = [label["t"] for label in kafka.read_updates(labels)]
    assert times[52:] == [1e9 + index + 30 for index in range(52, 300)]


@pytest.mark.parametrize("splits_labels", [False, True])
def test_replay_keeps_every_digit_of_a_long_id(kafka, tmp_path, splits_labels):
    expected_ids = [1234567890123456000 + index for index in range(300)]
    rows = [row | {"id": index} for index, row in zip(expected_ids, make_rows(300), strict=True)]
    topics = [kafka.make_url(), kafka.make_url()]
    flags = ["--labels-to", topics[1], "--set=labels.delay=5"] * splits_labels
    run_cli("replay", write_csv(tmp_path / "rows.csv", rows), topics[0], *flags)
    for topic in topics[: 1 + splits_labels]:
        assert [message["id"] for message in kafka.read_updates(topic)] == expected_ids
