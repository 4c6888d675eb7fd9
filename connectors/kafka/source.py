"""A topic as a source of samples or labels."""

import functools
import logging
import threading
import time
from collections.abc import Generator, Iterator
from datetime import datetime

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition, errors

from connectors.address import TopicAddress
from connectors.data.block import DecodeHints, DecodeTask
from connectors.errors import BrokerUnavailableError, StoppedError, UserError
from connectors.formats.decoder import Decoder
from connectors.formats.json import JsonDecoder
from connectors.kafka.client import CALL_TIMEOUT_MS, Cluster, TopicMetadata, close_client
from connectors.kafka.compat import BASE_OFFSET, MAX_RUN_BYTES, BatchRun
from connectors.kafka.messages import OffsetRange, decode_messages
from connectors.kafka.offsets import OffsetTracker, StartPolicy, select_topic_positions
from connectors.kafka.options import KafkaOptions
from connectors.kafka.retry import TRANSIENT_ERRORS, iterate_with_retries
from connectors.positions import Positions
from connectors.source import Source

log = logging.getLogger(__name__)
FETCH_BYTES = 6 << 20
TOPIC_CREATION_TIMEOUT_SECONDS = 8  # A replay that started at the same time may be creating it.
GROUP_COMMIT_TIMEOUT_SECONDS = 5


class _TopicChangedError(Exception):
    """The topic's id or partition count has changed."""


# Reconnecting validates the offsets again, which resolves these or reports the data loss.
_RECONNECT_ERRORS = (
    _TopicChangedError,
    errors.OffsetOutOfRangeError,
    errors.NoOffsetForPartitionError,
)


class TopicSource(Source):
    """Reads the committed messages of all partitions. Each block is from one partition."""

    is_file = False

    def __init__(
        self,
        topic: TopicAddress,
        options: KafkaOptions,
        stop: threading.Event,
        *,
        decoder: Decoder | None = None,
        start: str | datetime | None = None,
        until_end: bool = False,
        copy: bool = False,
        group: str | None = None,
        accepts_loss: bool = False,
    ) -> None:
        """Connect, and raise UserError if the topic does not exist.

        decoder: decodes the messages' values. The default is JSON.
        start, accepts_loss: see `StartPolicy`.
        until_end: stop at the end offsets of the first connection.
        copy: allow rejects to quote the messages.
        group: the consumer group that receives the committed offsets, for lag monitoring.
        """
        self.topic = topic.name
        self.name = f"topic {topic.name}"
        self.is_finite = until_end
        self.end_offsets: dict[int, int] = {}  # By partition index, as last reported.
        self.paused_partitions: set[int] = set()  # The caller sets this to apply backpressure.
        self.last_broker_response_time = 0.0  # From time.monotonic.
        self._start_policy = StartPolicy(start, accepts_loss and start is not None)
        self.accepted_losses = self._start_policy.accepted_losses
        self._cluster = Cluster(topic, options)
        self._stop_event = stop
        self._decoder = decoder or JsonDecoder()
        self._is_copyable = copy
        self._group = group
        self._stop_offsets: dict[int, int] | None = None  # Where a finite read ends.
        self._logged_commit_errors: set[str] = set()
        self._wait_for_topic(topic)

    def _wait_for_topic(self, topic: TopicAddress) -> None:
        deadline = time.monotonic() + TOPIC_CREATION_TIMEOUT_SECONDS
        while not self._cluster.describe_topic(topic.name):
            if time.monotonic() > deadline or self._stop_event.wait(0.2):
                raise UserError(f"there is no topic {topic}; check its name, or create it first")

    def read(
        self, positions: Positions, hints: DecodeHints, rewind: Positions | None = None
    ) -> Iterator[DecodeTask | None]:
        """See `Source`. `rewind` has earlier positions, whose retained records are read again."""
        tracker = OffsetTracker(self.topic, self._start_policy, positions, rewind or {})
        read_blocks = functools.partial(self._read_blocks, tracker, hints)
        return iterate_with_retries(read_blocks, f"read {self.topic}", self._stop_event)

    def _read_blocks(
        self, tracker: OffsetTracker, hints: DecodeHints
    ) -> Generator[DecodeTask | None, None, None]:
        while True:
            consumer, metadata = self._connect_consumer(tracker)
            try:
                # An empty block for each partition, so that an idle one's position is stored.
                for index, offset in tracker.next_offsets.items():
                    empty_range = OffsetRange(self.topic, metadata.topic_id, index, offset, offset)
                    yield self._make_decode_task([], empty_range, hints)
                yield from self._poll_blocks(consumer, metadata, tracker, hints)
                return
            except _RECONNECT_ERRORS:
                continue
            finally:
                close_client(consumer, timeout=0)

    def _connect_consumer(self, tracker: OffsetTracker) -> tuple[KafkaConsumer, TopicMetadata]:
        """Return a consumer at the tracker's offsets, after validating them against the topic."""
        metadata = self._cluster.describe_topic(self.topic)
        if not metadata:
            raise BrokerUnavailableError(f"the topic {self.topic} has been deleted")
        tracker.discard_stale_offsets(metadata)
        consumer = self._cluster.create_consumer(
            raw_batches=True,
            fetch_max_bytes=FETCH_BYTES,
            max_partition_fetch_bytes=FETCH_BYTES,
            max_poll_records=20_000,
            receive_buffer_bytes=FETCH_BYTES,
        )
        try:
            self.end_offsets.update(tracker.seek_consumer(consumer, metadata))
        except BaseException:
            close_client(consumer, timeout=0)
            raise
        if self.is_finite and self._stop_offsets is None:
            self._stop_offsets = dict(self.end_offsets)
        self._start_policy.accepts_loss = False  # --continue covers only losses before this run.
        return consumer, metadata

    def _poll_blocks(
        self,
        consumer: KafkaConsumer,
        metadata: TopicMetadata,
        tracker: OffsetTracker,
        hints: DecodeHints,
    ) -> Iterator[DecodeTask | None]:
        partitions = sorted(consumer.assignment())
        offsets = tracker.next_offsets
        last_check_time = time.monotonic()
        catch_up_offsets = dict(self.end_offsets)
        while not self._stop_event.is_set():
            finished = self._select_finished_partitions(partitions, offsets)
            if len(finished) == len(partitions):
                return
            fetched = self._fetch_runs(consumer, partitions, finished)
            if time.monotonic() - last_check_time > (0.1 if fetched else 1):
                self._check_topic(metadata)
                last_check_time = time.monotonic()
            for partition in partitions:
                index = partition.partition
                high_watermark = consumer.highwater(partition) or 0
                self.end_offsets[index] = max(self.end_offsets[index], high_watermark)
                position = self._get_position(consumer, partition, default=offsets[index])
                for runs, end in _group_runs(fetched.get(partition, []), position):
                    if end > offsets[index]:
                        span = OffsetRange(
                            self.topic, metadata.topic_id, index, offsets[index], end
                        )
                        yield self._make_decode_task(runs, span, hints)
                        offsets[index] = end
            if all(offsets[index] >= end for index, end in catch_up_offsets.items()):
                yield None
                if fetched:
                    catch_up_offsets = dict(self.end_offsets)
        raise StoppedError(f"stopped reading {self.topic}")

    def _select_finished_partitions(
        self, partitions: list[TopicPartition], offsets: dict[int, int]
    ) -> list[TopicPartition]:
        if self._stop_offsets is None:
            return []
        return [
            partition
            for partition in partitions
            if offsets[partition.partition] >= self._stop_offsets.get(partition.partition, 0)
        ]

    def _fetch_runs(
        self,
        consumer: KafkaConsumer,
        partitions: list[TopicPartition],
        finished: list[TopicPartition],
    ) -> dict[TopicPartition, list[BatchRun]]:
        """Poll the partitions that are neither paused nor finished."""
        paused_indices = self.paused_partitions
        paused = {partition for partition in partitions if partition.partition in paused_indices}
        consumer.resume(*(consumer.paused() - paused))
        consumer.pause(*paused, *finished)
        fetched = consumer.poll(timeout_ms=20 if self.is_finite or paused else 500)
        return {
            partition: [record.value for record in records]
            for partition, records in fetched.items()
        }

    def _check_topic(self, expected: TopicMetadata) -> None:
        if self._cluster.describe_topic(self.topic) != expected:
            raise _TopicChangedError
        self.last_broker_response_time = time.monotonic()

    def _get_position(
        self, consumer: KafkaConsumer, partition: TopicPartition, default: int
    ) -> int:
        """Return the consumer's position, limited to where a finite read ends."""
        position = consumer.position(partition, CALL_TIMEOUT_MS) or default
        if self._stop_offsets is None:
            return position
        return min(position, self._stop_offsets.get(partition.partition, 0))

    def _make_decode_task(
        self, runs: list[BatchRun], offset_range: OffsetRange, hints: DecodeHints
    ) -> DecodeTask:
        return functools.partial(
            decode_messages, runs, offset_range, self._is_copyable, self._decoder, hints
        )

    def _select_offsets(self, positions: Positions) -> dict[int, int]:
        return {
            index: position["offset"]
            for index, position in select_topic_positions(positions, self.topic).items()
            if index in self.end_offsets
        }

    def get_lag(self, positions: Positions) -> int:
        offsets = self._select_offsets(positions)
        return sum(max(self.end_offsets[index] - offset, 0) for index, offset in offsets.items())

    def acknowledge_commit(self, positions: Positions) -> None:
        """Commit the group's offsets, for lag monitoring. Resuming uses only the checkpoint."""
        offsets = {
            TopicPartition(self.topic, index): OffsetAndMetadata(offset, "", -1)
            for index, offset in self._select_offsets(positions).items()
        }
        if not self._group or not offsets:
            return
        try:
            results = self._cluster.call_admin(
                lambda admin: admin.alter_group_offsets(self._group, offsets),
                GROUP_COMMIT_TIMEOUT_SECONDS,
            )
        except TRANSIENT_ERRORS as error:
            self._log_commit_error(type(error).__name__)
            return
        for error_class in set(results.values()) - {errors.NoError}:
            self._log_commit_error(error_class.__name__)

    def _log_commit_error(self, error_name: str) -> None:
        if error_name not in self._logged_commit_errors:
            self._logged_commit_errors.add(error_name)
            log.warning(
                "cannot commit offsets to the group %s (%s), so its reported lag is stale",
                self._group,
                error_name,
            )

    def close(self) -> None:
        self._cluster.close()


def _group_runs(runs: list[BatchRun], position: int) -> Iterator[tuple[list[BatchRun], int]]:
    """Yield groups of about `MAX_RUN_BYTES`, each with its end offset, at most `position`."""
    group: list[BatchRun] = []
    group_size = 0
    for run in runs:
        if group_size >= MAX_RUN_BYTES:
            yield group, min(run.descriptors[BASE_OFFSET], position)
            group = []
            group_size = 0
        group.append(run)
        group_size += len(run.data)
    yield group, position
