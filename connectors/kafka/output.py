"""A topic as an output. Each commit is one transaction over the update, state and reject topics."""

import functools
import logging
import threading
import time
from collections.abc import Iterator, Mapping

from kafka import KafkaProducer, TopicPartition, errors
from kafka.producer.future import FutureRecordMetadata

from connectors.address import TopicAddress
from connectors.errors import CorruptDataError, FencedError, StoppedError, UserError
from connectors.kafka.client import (
    CALL_TIMEOUT_SECONDS,
    Cluster,
    close_client,
    fetch_first_offset,
    read_until_offset,
)
from connectors.kafka.lease import Lease
from connectors.kafka.options import KafkaOptions
from connectors.kafka.retry import call_with_timeout, retry_transient
from connectors.output import MANIFEST_KEY, Commit, StandbyCheck

log = logging.getLogger(__name__)
MAX_IN_FLIGHT_BYTES = 8 << 20
STATE_FETCH_BYTES = 16 << 20
MAX_STANDBY_CHECK_SECONDS = 30
STANDBY_LOG_DELAY_SECONDS = 5
# Compaction skips the active segment, so only small segments bound the topic's size.
COMPACTED_CONFIG = {"cleanup.policy": "compact", "segment.bytes": 16 << 20, "segment.ms": 3_600_000}
REJECTS_CONFIG = {"retention.bytes": 1 << 30, "segment.bytes": 128 << 20}


class TopicOutput:
    """An `Output` on Kafka. A second trainer stands by until it acquires the lease."""

    def __init__(
        self, topic: TopicAddress, options: KafkaOptions, keep_seconds: float, stop: threading.Event
    ) -> None:
        self._cluster = Cluster(topic, options)
        self._stop_event = stop
        self._update_topic = topic.name
        self._state_topic = options.state_topic or f"{topic.name}.state"
        self._reject_topic = options.rejects_topic or f"{topic.name}.rejects"
        self._transactional_id = options.transactional_id or f"sgdstream.{topic.name}"
        self._update_config = COMPACTED_CONFIG | {"min.compaction.lag.ms": int(keep_seconds * 1000)}
        self._producer: KafkaProducer | None = None
        self._manifest: bytes | None = None  # The HEAD chunk last recovered or committed.
        self._create_topics()
        lease_group = options.lease_group or f"sgdstream.{topic.name}.lease"
        self._lease = Lease(self._cluster, self._state_topic, lease_group)

    @property
    def is_standing_by(self) -> bool:
        return not self._lease.is_held

    def recover(self, check_standby: StandbyCheck | None = None) -> dict[str, bytes]:
        become_writer = functools.partial(self._become_writer, check_standby)
        chunks = retry_transient(become_writer, f"open {self._update_topic}", self._stop_event)
        self._manifest = chunks.get(MANIFEST_KEY)
        return chunks

    def archive_corrupt_checkpoint(self) -> None:
        """Do nothing, because a new model's chunks have different keys."""

    def commit(self, commit: Commit) -> None:
        """See `Output`. Retry for the duration of any outage."""
        attempt_commit = functools.partial(self._attempt_commit, commit)
        try:
            retry_transient(attempt_commit, f"commit to {self._update_topic}", self._stop_event)
        except StoppedError as error:
            error.has_uncommitted_work = True
            raise
        self._manifest = commit.chunks[MANIFEST_KEY]

    def close(self) -> None:
        self._discard_producer()
        self._lease.close()
        self._cluster.close()

    def _create_topics(self) -> None:
        if len({self._update_topic, self._state_topic, self._reject_topic}) < 3:
            raise UserError("the output, kafka.state_topic and kafka.rejects_topic must differ")
        if not self._ensure_durable_topic(self._state_topic, COMPACTED_CONFIG):
            raise UserError(
                f"the retention of the topic {self._state_topic} could expire the checkpoint; "
                "set its cleanup.policy to compact alone"
            )
        if not self._ensure_durable_topic(self._update_topic, self._update_config):
            log.warning(
                "the retention of %s can expire the newest update while the input is idle; "
                "set its cleanup.policy to compact",
                self._update_topic,
            )
        self._cluster.ensure_topic(self._reject_topic, REJECTS_CONFIG)

    def _ensure_durable_topic(self, name: str, config: Mapping[str, object]) -> bool:
        """Create the topic unless it exists. Return False if it exists and expires records."""
        existed = self._cluster.ensure_topic(name, config)
        return not (existed and self._cluster.has_finite_retention(name))

    def _become_writer(self, check_standby: StandbyCheck | None = None) -> dict[str, bytes]:
        """Acquire the lease, fence earlier writers, and return the stored chunks."""
        self._discard_producer()
        self._wait_for_lease(check_standby)
        self._cluster.ensure_topic(self._update_topic, self._update_config)  # In case of deletion.
        self._producer = self._cluster.create_producer(
            transactional_id=self._transactional_id,
            transaction_timeout_ms=300_000,
            retry_backoff_ms=5,
            batch_size=1 << 19,
            linger_ms=0,
        )
        # This resolves the previous writer's open transaction, so it must precede the read.
        call_with_timeout(self._producer.init_transactions, CALL_TIMEOUT_SECONDS)
        return self._read_chunks(is_writer=True)

    def _wait_for_lease(self, check_standby: StandbyCheck | None) -> None:
        start_time = time.monotonic()
        has_logged = False
        check_interval = 1.0
        next_check_time = start_time + check_interval
        while not self._lease.is_held:
            if self._lease.error:
                raise self._lease.error
            if check_standby and time.monotonic() > next_check_time:
                if self._check_checkpoint(check_standby):
                    check_standby = None
                check_interval = min(2 * check_interval, MAX_STANDBY_CHECK_SECONDS)
                next_check_time = time.monotonic() + check_interval
                continue
            if not has_logged and time.monotonic() - start_time > STANDBY_LOG_DELAY_SECONDS:
                log.info("standing by: another trainer's lease on %s is active", self._update_topic)
                has_logged = True
            if self._stop_event.wait(0.1 if has_logged else 0.005):
                raise StoppedError(f"stopped while standing by for {self._update_topic}")
        if has_logged:
            log.info("taking over %s", self._update_topic)

    def _check_checkpoint(self, check_standby: StandbyCheck) -> bool:
        """Pass the active trainer's checkpoint to `check_standby`. Return whether it has one."""
        chunks = self._read_chunks(is_writer=False)
        try:
            check_standby(chunks)
        except CorruptDataError:
            return False  # Compaction may have removed a chunk that was replaced during the read.
        return MANIFEST_KEY in chunks

    def _read_chunks(self, is_writer: bool) -> dict[str, bytes]:
        partition = TopicPartition(self._state_topic, 0)
        # The last stable offset can precede a committed transaction whose markers are still in
        # flight, so a writer reads to the high watermark. A standby cannot, because the active
        # trainer's transaction may stay open.
        end_offsets = self._cluster.fetch_end_offsets([partition], committed_only=not is_writer)
        if not end_offsets[partition]:
            return {}
        consumer = self._cluster.create_consumer(
            max_partition_fetch_bytes=STATE_FETCH_BYTES, fetch_max_wait_ms=20
        )
        chunks = {}
        try:
            consumer.assign([partition])
            consumer.seek(partition, fetch_first_offset(consumer, partition))
            for record in read_until_offset(consumer, partition, end_offsets[partition]):
                key = (record.key or b"").decode(errors="replace")
                chunks[key] = record.value
        finally:
            close_client(consumer, timeout=0)
        return {key: value for key, value in chunks.items() if value is not None}

    def _attempt_commit(self, commit: Commit) -> None:
        """Write `commit`, unless the stored manifest shows that an earlier attempt succeeded."""
        try:
            if not self._producer or not self._lease.is_held:
                stored_manifest = self._become_writer().get(MANIFEST_KEY)
                if stored_manifest == commit.chunks[MANIFEST_KEY]:
                    return
                if stored_manifest != self._manifest:
                    raise FencedError(f"another trainer has published to {self._update_topic}")
            self._write_transaction(self._producer, commit)
        except Exception:
            self._discard_producer()
            raise

    def _write_transaction(self, producer: KafkaProducer, commit: Commit) -> None:
        producer.begin_transaction()
        futures = []
        in_flight_bytes = 0
        for topic, key, value in self._iterate_records(commit):
            futures.append(producer.send(topic, value, key.encode(), partition=0))
            in_flight_bytes += len(value or b"")
            if in_flight_bytes > MAX_IN_FLIGHT_BYTES:
                self._wait_for_deliveries(futures)
                futures = []
                in_flight_bytes = 0
        self._wait_for_deliveries(futures)
        call_with_timeout(producer.commit_transaction, CALL_TIMEOUT_SECONDS)

    def _wait_for_deliveries(self, futures: list[FutureRecordMetadata]) -> None:
        """Wait for each send's result. A failed send does not fail its transaction."""
        try:
            for future in futures:
                future.get(CALL_TIMEOUT_SECONDS)
        except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError):
            raise UserError(
                f"the topics of {self._update_topic} rejected a message smaller than 1 MB; "
                "raise their max.message.bytes to Kafka's default"
            ) from None

    def _iterate_records(self, commit: Commit) -> Iterator[tuple[str, str, bytes | None]]:
        """Yield the topic, key and value of each record."""
        for key, chunk in commit.chunks.items():
            yield self._state_topic, key, chunk
        for reject in commit.rejects:
            yield self._reject_topic, "reject", reject
        for number, message in enumerate(commit.messages, 1):
            key = "update" if number == len(commit.messages) else f"part/{number}"
            yield self._update_topic, key, message

    def _discard_producer(self) -> None:
        """Close the producer in the background, since closing can block during an outage."""
        if producer := self._producer:
            self._producer = None
            threading.Thread(target=_close_producer, args=(producer,), daemon=True).start()


def _close_producer(producer: KafkaProducer) -> None:
    try:
        producer.close(timeout=0)
    except Exception as error:
        log.debug("cannot close a producer: %s", error)
