"""Read the update messages of a topic output. The feed joins no group and writes nothing."""

import contextlib
import time
from collections.abc import Iterator

from kafka import KafkaConsumer, TopicPartition, errors

from connectors.address import TopicAddress
from connectors.errors import BrokerUnavailableError
from connectors.kafka.client import (
    CALL_TIMEOUT_MS,
    Cluster,
    close_client,
    fetch_first_offset,
    read_until_offset,
)
from connectors.kafka.diagnosis import format_error, raise_if_access_denied
from connectors.kafka.options import KafkaOptions

TOPIC_CHECK_INTERVAL_SECONDS = 2
FETCH_BYTES = 8 << 20
MIN_POLL_TIMEOUT_MS = 50


class TopicFeed:
    """An `UpdateFeed` over partition 0 of a topic."""

    detects_end = False  # A slow fetch is indistinguishable from an idle topic.

    def __init__(self, topic: TopicAddress, options: KafkaOptions) -> None:
        self._cluster = Cluster(topic, options)
        self._partition = TopicPartition(topic.name, 0)
        self._consumer: KafkaConsumer | None = None
        self._topic_id: str | None = None
        self._last_check_time = 0.0

    @property
    def exists(self) -> bool:
        return self._consumer is not None

    def read_tail(self, count: int) -> list[bytes]:
        with self._convert_errors():
            if not (consumer := self._open_consumer()):
                return []
            first_offset = fetch_first_offset(consumer, self._partition)
            end_offset = self._fetch_end_offset(consumer)
            offset_count = count + 3  # Transaction markers and aborted records have offsets too.
            while True:
                start_offset = max(end_offset - offset_count, first_offset)
                consumer.seek(self._partition, start_offset)
                records = read_until_offset(consumer, self._partition, end_offset)
                messages = [record.value for record in records if record.value]
                if len(messages) >= count or start_offset == first_offset:
                    return messages
                offset_count *= 4

    def seek_to_start(self) -> None:
        with self._convert_errors():
            if consumer := self._open_consumer():
                consumer.seek(self._partition, fetch_first_offset(consumer, self._partition))

    def poll_messages(self, timeout: float) -> list[bytes] | None:
        with self._convert_errors():
            if not (consumer := self._consumer):
                time.sleep(timeout)
                self.seek_to_start()
                return [] if self.exists else None
            timeout_ms = max(timeout * 1000, MIN_POLL_TIMEOUT_MS)
            if records := consumer.poll(timeout_ms=timeout_ms).get(self._partition):
                return [record.value for record in records if record.value]
            is_check_due = time.monotonic() - self._last_check_time > TOPIC_CHECK_INTERVAL_SECONDS
            if not timeout or is_check_due:
                self._check_topic()
                position = consumer.position(self._partition, CALL_TIMEOUT_MS)
                if not timeout and position < self._fetch_end_offset(consumer):
                    return []
            return None

    def _check_topic(self) -> None:
        """Raise after an outage or the topic's deletion. Both only cause empty polls."""
        metadata = self._cluster.describe_topic(self._partition.topic)
        self._last_check_time = time.monotonic()
        if not metadata or metadata.topic_id != self._topic_id:
            raise BrokerUnavailableError(f"the topic {self._partition.topic} was deleted")

    def _open_consumer(self) -> KafkaConsumer | None:
        """Return the consumer, connecting it if necessary, or None if the topic does not exist."""
        if not self._consumer and (metadata := self._cluster.describe_topic(self._partition.topic)):
            self._topic_id = metadata.topic_id
            self._consumer = self._cluster.create_consumer(max_partition_fetch_bytes=FETCH_BYTES)
            self._consumer.assign([self._partition])
        return self._consumer

    def _fetch_end_offset(self, consumer: KafkaConsumer) -> int:
        return consumer.end_offsets([self._partition], CALL_TIMEOUT_MS)[self._partition]

    @contextlib.contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except (errors.KafkaError, TimeoutError, BrokerUnavailableError) as error:
            self.close()
            raise_if_access_denied(error)
            raise BrokerUnavailableError(format_error(error)) from None

    def close(self) -> None:
        if self._consumer:
            close_client(self._consumer, timeout=0)
        self._consumer = None
        self._cluster.close()
