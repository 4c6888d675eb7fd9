"""Send a replay's messages with confluent-kafka, which is five times as fast as kafka-python."""

import functools
import logging
from collections.abc import Callable, Iterable

from confluent_kafka import KafkaException, Producer
from kafka import TopicPartition

from connectors.address import TopicAddress
from connectors.errors import OperationalError
from connectors.kafka.client import CLIENT_ID, Cluster
from connectors.kafka.options import KafkaOptions
from connectors.kafka.security import build_confluent_config

DELIVERY_TIMEOUT_SECONDS = 120
FULL_QUEUE_WAIT_SECONDS = 0.01
_library_log = logging.getLogger("kafka.sender")


class ReplayProducer:
    """Send messages in order. After a failed delivery, each call raises OperationalError."""

    def __init__(self, topic: TopicAddress, options: KafkaOptions, partitions: int = 1) -> None:
        self.topic = topic.name
        self._cluster = Cluster(topic, options)
        self._cluster.ensure_topic(topic.name, {}, partitions)
        self._first_error: object = None
        self._producer = Producer(
            {
                "bootstrap.servers": self._cluster.brokers,
                "client.id": CLIENT_ID,
                "enable.idempotence": True,
                # The topic then holds a prefix of the rows, which --resume relies on.
                "enable.gapless.guarantee": True,
                "message.timeout.ms": DELIVERY_TIMEOUT_SECONDS * 1000,
                "queue.buffering.max.kbytes": 32 << 10,
                "linger.ms": 10,
                "delivery.report.only.error": True,
                "on_delivery": self._record_error,
                "logger": _library_log,
                **build_confluent_config(options),
            }
        )

    def count_received_messages(self) -> int:
        """Return the number of messages ever written to the topic, including expired ones."""
        metadata = self._cluster.describe_topic(self.topic)
        partition_count = metadata.partition_count if metadata else 0
        partitions = [TopicPartition(self.topic, index) for index in range(partition_count)]
        return sum(self._cluster.fetch_end_offsets(partitions).values())

    def send_timestamped_message(self, message: bytes, seconds: float) -> None:
        """Queue `message` with the timestamp `seconds`, in Unix time."""
        timestamp_ms = max(round(seconds * 1000), 1)  # The client replaces 0 with the current time.
        produce = functools.partial(self._producer.produce, timestamp=timestamp_ms)
        self._queue_messages([message], produce)

    def send_messages(self, messages: Iterable[bytes]) -> None:
        """Queue `messages`, and block while the queue is full."""
        self._queue_messages(messages, self._producer.produce)

    def flush_messages(self) -> None:
        """Wait until every queued message is delivered."""
        try:
            if self._producer.flush(DELIVERY_TIMEOUT_SECONDS + 5):
                self._record_error("timed out")
        except (KafkaException, SystemError) as error:
            self._record_error(error.__cause__ or error)
        self._raise_if_failed()

    def close(self) -> None:
        self._cluster.close()

    def _queue_messages(
        self, messages: Iterable[bytes], produce: Callable[[str, bytes], None]
    ) -> None:
        topic = self.topic
        try:
            for message in messages:
                while True:
                    try:
                        produce(topic, message)
                        break
                    except BufferError:
                        self._producer.poll(FULL_QUEUE_WAIT_SECONDS)
                        self._raise_if_failed()
            self._producer.poll(0)
        except (KafkaException, SystemError) as error:
            self._record_error(error.__cause__ or error)
        self._raise_if_failed()

    def _record_error(self, error: object, _message: object = None) -> None:
        self._first_error = self._first_error or error

    def _raise_if_failed(self) -> None:
        if self._first_error:
            raise OperationalError(
                f"a message was not delivered to {self.topic}: {self._first_error}"
            )
