"""Create kafka-python's clients for one cluster, and administer its topics."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from kafka import (
    IsolationLevel,
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    TopicPartition,
    errors,
)
from kafka.admin import ConfigResource, OffsetSpec
from kafka.consumer.fetcher import ConsumerRecord

from connectors.address import TopicAddress
from connectors.errors import BrokerUnavailableError, UserError
from connectors.kafka import compat
from connectors.kafka.diagnosis import diagnose_connect_failure, raise_if_access_denied
from connectors.kafka.options import KafkaOptions
from connectors.kafka.retry import call_with_timeout
from connectors.kafka.security import build_kafka_python_config

T = TypeVar("T")
CLIENT_ID = "sgdstream"
CONNECT_TIMEOUT_SECONDS = 8
CALL_TIMEOUT_SECONDS = 20
CALL_TIMEOUT_MS = CALL_TIMEOUT_SECONDS * 1000
_CONSUMER_DEFAULTS = {
    "isolation_level": "read_committed",
    "auto_offset_reset": "none",
    "enable_auto_commit": False,
    "metrics_enabled": False,
}


class TopicMetadata(NamedTuple):
    topic_id: str  # Changes when the topic is deleted and recreated.
    partition_count: int


class Cluster:
    """A factory of configured clients. It owns one admin client; callers close the others."""

    def __init__(self, topic: TopicAddress, options: KafkaOptions) -> None:
        compat.run_self_test()
        self.brokers = ",".join(topic.brokers)
        self.options = options
        self._admin: KafkaAdminClient | None = None
        self._client_config = {
            "bootstrap_servers": list(topic.brokers),
            "client_id": CLIENT_ID,
            "bootstrap_timeout_ms": CONNECT_TIMEOUT_SECONDS * 1000,
            "reconnect_backoff_max_ms": 1000,
            **build_kafka_python_config(options),
        }

    def create_consumer(self, raw_batches: bool = False, **config: object) -> KafkaConsumer:
        """Connect a consumer. With `raw_batches`, each record's value is a `compat.BatchRun`."""
        consumer = self._connect_client(KafkaConsumer, **(_CONSUMER_DEFAULTS | config))
        compat.patch_consumer(consumer, raw_batches)
        return consumer

    def create_producer(self, **config: object) -> KafkaProducer:
        producer = self._connect_client(KafkaProducer, metrics_enabled=False, **config)
        compat.patch_producer(producer)
        return producer

    def _connect_client(self, client_class: Callable[..., T], **config: object) -> T:
        with compat.capture_connect_errors() as causes:
            try:
                return client_class(**self._client_config, **config)
            except errors.KafkaError as error:
                raise diagnose_connect_failure(
                    list(causes) or [error], self.brokers, self.options
                ) from None

    def call_admin(
        self, operation: Callable[[KafkaAdminClient], T], timeout: float = CALL_TIMEOUT_SECONDS
    ) -> T:
        """Return `operation(admin_client)`. After a network failure the next call reconnects."""
        admin = self._admin or self._connect_client(KafkaAdminClient)
        self._admin = admin
        try:
            return call_with_timeout(lambda: operation(admin), timeout)
        except (TimeoutError, errors.KafkaConnectionError, errors.KafkaTimeoutError):
            self._admin = None
            close_client(admin, timeout=0)
            raise

    def describe_topic(self, name: str) -> TopicMetadata | None:
        """Return the topic's metadata, or None if it does not exist."""
        (topic,) = self.call_admin(
            lambda admin: admin.describe_topics([name]), CONNECT_TIMEOUT_SECONDS
        )
        error_class = errors.for_code(topic["error_code"])
        if error_class is errors.UnknownTopicOrPartitionError:
            return None
        if error_class is not errors.NoError:
            error = error_class(f"topic {name}")
            raise_if_access_denied(error)
            raise error
        return TopicMetadata(str(topic["topic_id"]), len(topic["partitions"]))

    def ensure_topic(
        self, name: str, config: Mapping[str, object], partition_count: int = 1
    ) -> bool:
        """Create the topic unless it exists. Return True if it already existed."""
        if self.describe_topic(name):
            return True
        configs = {key: str(value) for key, value in config.items()}
        request = {name: {"num_partitions": partition_count, "configs": configs}}
        try:
            self.call_admin(lambda admin: admin.create_topics(request, wait_for_metadata=True))
        except errors.TopicAlreadyExistsError:
            return True
        except (errors.TopicAuthorizationFailedError, errors.PolicyViolationError) as error:
            raise UserError(
                f"not permitted to create the topic {name} ({type(error).__name__}); create it "
                "in advance, as docs/deployment.md describes"
            ) from None
        return False

    def has_finite_retention(self, name: str) -> bool:
        """Return True if the topic deletes records by age or by size."""
        resource = ConfigResource("TOPIC", name)
        response = self.call_admin(
            lambda admin: admin.describe_configs([resource], config_filter="all")
        )
        config = {key: entry["value"] for key, entry in response["topic"][name].items()}
        if not config:
            raise UserError(
                f"not permitted to read the configuration of the topic {name}; "
                "allow DescribeConfigs"
            )
        is_unlimited = config["retention.ms"] == config["retention.bytes"] == "-1"
        return "delete" in config["cleanup.policy"] and not is_unlimited

    def fetch_end_offsets(
        self, partitions: Iterable[TopicPartition], committed_only: bool = False
    ) -> dict[TopicPartition, int]:
        """Return each partition's high watermark, or its last stable offset if `committed_only`."""
        request = dict.fromkeys(partitions, OffsetSpec.LATEST)
        level = IsolationLevel.READ_COMMITTED if committed_only else IsolationLevel.READ_UNCOMMITTED
        response = self.call_admin(
            lambda admin: admin.list_partition_offsets(request, isolation_level=level)
        )
        return {partition: result.offset for partition, result in response.items()}

    def close(self) -> None:
        if self._admin:
            close_client(self._admin)
        self._admin = None


def close_client(client: KafkaAdminClient | KafkaConsumer, timeout: float = 2) -> None:
    """Close a client, ignoring errors. After `timeout` seconds it closes in the background."""
    with contextlib.suppress(Exception):
        call_with_timeout(client.close, timeout)


def fetch_first_offset(consumer: KafkaConsumer, partition: TopicPartition) -> int:
    return consumer.beginning_offsets([partition], CALL_TIMEOUT_MS)[partition]


def read_until_offset(
    consumer: KafkaConsumer, partition: TopicPartition, end_offset: int
) -> Iterator[ConsumerRecord]:
    """Yield records until the consumer's position reaches `end_offset`.

    An empty poll does not mark the end. Raise BrokerUnavailableError if the position stalls.
    """
    last_position = -1
    last_progress_time = time.monotonic()
    while True:
        position = consumer.position(partition, timeout_ms=CALL_TIMEOUT_MS)
        if position is not None and position >= end_offset:
            return
        if position != last_position:
            last_position = position
            last_progress_time = time.monotonic()
        if time.monotonic() - last_progress_time > CALL_TIMEOUT_SECONDS:
            raise BrokerUnavailableError(f"reading {partition.topic} has stalled")
        yield from consumer.poll(timeout_ms=20).get(partition, [])
