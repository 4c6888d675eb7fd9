"""The patches of kafka-python's private code, compared with the unpatched library."""

import gc
import logging
from random import Random

import confluent_kafka
import pytest
from kafka import KafkaConsumer, TopicPartition
from kafka.errors import CorruptRecordError
from kafka.net.transport import KafkaTCPTransport
from kafka.record.default_records import DefaultRecordBatch
from kafka.record.memory_records import MemoryRecords, MemoryRecordsBuilder

from connectors.address import parse_topic_address
from connectors.errors import CorruptDataError, OperationalError
from connectors.kafka import compat
from connectors.kafka.client import Cluster
from connectors.kafka.options import KafkaOptions
from connectors.kafka.record_batch import index_records
from tests.support import get_topic_name


def create_raw_consumer(url, **config):
    cluster = Cluster(parse_topic_address(url), KafkaOptions())
    return cluster.create_consumer(raw_batches=True, **config)


def read_records(consumer, url, start_offset, end_offset):
    partition = TopicPartition(get_topic_name(url), 0)
    consumer.assign([partition])
    consumer.seek(partition, start_offset)
    records = []
    while consumer.position(partition) < end_offset:
        records += consumer.poll(100).get(partition, [])
    consumer.close()
    return records


def assert_same_records(kafka, url, start_offset, end_offset, expected_count):
    """Compare each record's value, offset and timestamp with those of an unpatched consumer."""
    patched = create_raw_consumer(url, max_partition_fetch_bytes=300_000)
    runs = [record.value for record in read_records(patched, url, start_offset, end_offset)]
    data, record_index = index_records(runs, start_offset, end_offset)
    actual = [
        (None if end < 0 else data[start:end].tobytes(), offset, timestamp)
        for start, end, offset, timestamp in record_index.T
    ]
    unpatched = KafkaConsumer(bootstrap_servers=kafka.address, isolation_level="read_committed")
    records = read_records(unpatched, url, start_offset, end_offset)
    assert len(actual) == expected_count
    assert actual == [(record.value, record.offset, record.timestamp) for record in records]


def build_batch(value):
    builder = MemoryRecordsBuilder(2, 0, 1000)
    builder.append(0, None, value)
    builder.close()
    return bytes(builder.buffer())


def test_mixed_plain_and_compressed_batches_match_the_library(kafka):
    url = kafka.create_topic()
    random = Random(1)
    producer_configs = [
        {"batch_num_messages": 1},
        {"compression_type": "lz4"},
        {"batch_num_messages": 30, "enable_idempotence": True},
    ]
    for config in producer_configs * 2:
        values = [random.randbytes(random.randrange(900)).hex().encode() for _ in range(400)]
        kafka.send_rows(url, values, **config)
    assert_same_records(kafka, url, 810, 2400, expected_count=1590)
    assert_same_records(kafka, url, 3, 2400, expected_count=2397)


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_transactional_batches_match_the_library(kafka, codec):
    url = kafka.create_topic()
    topic = get_topic_name(url)
    config = {"transactional.id": topic, "compression.type": codec, "batch.num.messages": 40}
    producer = confluent_kafka.Producer(kafka.config | config)
    producer.init_transactions()
    for transaction in range(4):
        producer.begin_transaction()
        for index in range(100):
            producer.produce(
                topic,
                value=None if index == 7 else b"a\nb" * index * transaction,
                key=b"k" * index or None,
                headers=[("h", b"x" * index)] * (index % 3),
                timestamp=1_700_000_000_000 + index % 9,
            )
        producer.flush()
        if transaction == 1:
            producer.abort_transaction()
        else:
            producer.commit_transaction()
    assert_same_records(kafka, url, 13, 404, expected_count=287)


def test_a_plain_batch_with_a_wrong_crc_raises():
    valid_batch = build_batch(b"valid")
    records = MemoryRecords(valid_batch + valid_batch.replace(b"valid", b"wrong"))
    fetched = compat.RawPartitionRecords(0, TopicPartition("t", 0), records)
    data, record_index = index_records([record.value for record in fetched.take()], 0, 9)
    assert [data[start:end].tobytes() for start, end, *_ in record_index.T] == [b"valid"]
    with pytest.raises(CorruptRecordError):
        fetched.take()


@pytest.mark.parametrize(
    "data", [b"\x7e\x00", b"\x08\x00\x00\x00\x7e", b"\x0a\x00\x00\x00\x01\x7e", b"\xff" * 12]
)
def test_a_length_beyond_the_batch_raises(data):
    with pytest.raises(CorruptDataError):
        index_records([compat.BatchRun(data, [0, len(data), 0, 1, 0, True])], 0, 1)


def test_a_late_response_is_freed_without_the_garbage_collector(kafka):
    url = kafka.create_topic()
    partition = TopicPartition(get_topic_name(url), 0)
    consumer = create_raw_consumer(url)
    consumer.assign([partition])
    consumer.seek(partition, 0)
    gc.collect()
    gc.disable()
    try:
        for _ in range(8):
            consumer.poll(20)
            kafka.send_rows(url, [b"x"])
            while not consumer.poll(20):
                pass
        response_count = sum("FetchResponse" in type(item).__name__ for item in gc.get_objects())
    finally:
        gc.enable()
        consumer.close()
    assert response_count < 4


@pytest.mark.parametrize(
    ("owner", "attribute"),
    [
        (MemoryRecords, "_cache_next"),
        (DefaultRecordBatch, "_maybe_uncompress"),
        (KafkaTCPTransport, "_sock_recv"),
    ],
)
def test_the_self_test_reports_a_changed_library(kafka, monkeypatch, owner, attribute):
    compat.run_self_test.cache_clear()
    monkeypatch.delattr(owner, attribute)
    with pytest.raises(OperationalError, match=f"incompatible.*{attribute}.*install kafka-python"):
        Cluster(parse_topic_address(kafka.make_url()), KafkaOptions())


def test_connect_errors_are_captured_without_a_lasting_change_to_logging(caplog):
    caplog.set_level(logging.ERROR, "kafka")
    library_log = logging.getLogger("kafka.net.manager")
    cause = ConnectionRefusedError()
    with compat.capture_connect_errors() as causes:
        library_log.warning("Bootstrap connection to %s failed: %s", "broker", cause)
    assert causes == [cause]
    assert not library_log.handlers
    assert library_log.level == logging.NOTSET
