"""Choose the offsets at which a topic is read, and detect records that were lost unread."""

import logging
from dataclasses import dataclass, field
from datetime import datetime

from kafka import KafkaConsumer, TopicPartition

from connectors.errors import UserError
from connectors.kafka.client import CALL_TIMEOUT_MS, TopicMetadata
from connectors.kafka.position_key import format_position_key, parse_position_key
from connectors.positions import Position, Positions

log = logging.getLogger(__name__)
PartitionOffsets = dict[TopicPartition, int]


@dataclass
class StartPolicy:
    """Where to read a partition that has no valid stored offset."""

    start: str | datetime | None  # `source.start`: "earliest" (also None), "latest" or a time.
    accepts_loss: bool  # Whether an invalid stored offset is replaced, or is an error.
    # By position key, the number of records skipped where the stored offset was invalid.
    accepted_losses: dict[str, int] = field(default_factory=dict)

    def fetch_start_offsets(
        self,
        consumer: KafkaConsumer,
        first_offsets: PartitionOffsets,
        end_offsets: PartitionOffsets,
    ) -> PartitionOffsets:
        if not isinstance(self.start, datetime):
            return end_offsets if self.start == "latest" else first_offsets
        timestamps = dict.fromkeys(end_offsets, int(self.start.timestamp() * 1000))
        matches = consumer.offsets_for_times(timestamps, CALL_TIMEOUT_MS)
        return {
            partition: matches[partition].offset if matches[partition] else end_offset
            for partition, end_offset in end_offsets.items()
        }

    def handle_data_loss(self, description: str) -> None:
        """Log the loss if it is accepted. Otherwise raise UserError."""
        if not self.accepts_loss:
            raise UserError(
                f"{description}. To continue from the retained records, pass --continue and "
                "--set source.start=earliest (or latest, or a time)"
            )
        log.warning("%s; continuing from %s", description, self.start)


class OffsetTracker:
    """The offsets of one `TopicSource.read`, by partition index. They survive reconnections."""

    def __init__(
        self, topic: str, policy: StartPolicy, positions: Positions, rewind: Positions
    ) -> None:
        self._topic = topic
        self._policy = policy
        stored = select_topic_positions(positions, topic)
        # A topic that was recreated with fewer partitions leaves positions with its old id.
        self.topic_ids = {index: position["topic_id"] for index, position in stored.items()}
        self._committed_offsets = {index: position["offset"] for index, position in stored.items()}
        self.next_offsets = dict(self._committed_offsets)
        for index, position in select_topic_positions(rewind, topic).items():
            if position["topic_id"] == self.topic_ids.get(index):
                self.next_offsets[index] = min(self.next_offsets[index], position["offset"])

    def discard_stale_offsets(self, metadata: TopicMetadata) -> None:
        """Discard the offsets that belong to a deleted topic of the same name."""
        stale = [index for index in self.next_offsets if self.topic_ids[index] != metadata.topic_id]
        if stale and len(stale) == len(self.next_offsets):
            self._policy.handle_data_loss(
                f"the topic {self._topic} was deleted and recreated, so the stored offsets are "
                "invalid"
            )
            for index in range(metadata.partition_count):
                self._policy.accepted_losses[format_position_key(self._topic, index)] = 0
        for index in stale:
            del self.next_offsets[index]
            self._committed_offsets.pop(index, None)

    def seek_consumer(self, consumer: KafkaConsumer, metadata: TopicMetadata) -> dict[int, int]:
        """Assign all partitions, and seek to their validated offsets. Return the end offsets."""
        partitions = [
            TopicPartition(self._topic, index) for index in range(metadata.partition_count)
        ]
        consumer.assign(partitions)
        first_offsets = consumer.beginning_offsets(partitions, CALL_TIMEOUT_MS)
        end_offsets = consumer.end_offsets(partitions, CALL_TIMEOUT_MS)
        start_offsets = self._policy.fetch_start_offsets(consumer, first_offsets, end_offsets)
        # A partition that was added after reading began is read from its first record.
        default_offsets = first_offsets if self.next_offsets else start_offsets
        for partition in partitions:
            index = partition.partition
            offset = self._validate_offset(
                index,
                self.next_offsets.get(index, default_offsets[partition]),
                range(first_offsets[partition], end_offsets[partition]),
                start_offsets[partition],
            )
            self.topic_ids[index] = metadata.topic_id
            self.next_offsets[index] = offset
            consumer.seek(partition, offset)
        return {partition.partition: end_offsets[partition] for partition in partitions}

    def _validate_offset(self, index: int, offset: int, retained: range, start_offset: int) -> int:
        """Return the retained offset nearest to `offset`, or `start_offset` after a loss."""
        committed_offset = max(offset, self._committed_offsets.get(index, 0))
        if retained.start <= committed_offset <= retained.stop:
            return max(offset, retained.start)
        cause = "the partition was truncated"
        if committed_offset < retained.start:
            lost_count = retained.start - committed_offset
            cause = f"up to {lost_count:,} unread records were lost, probably to retention"
        self._policy.handle_data_loss(
            f"partition {index} of {self._topic} now holds the offsets {retained.start} to "
            f"{retained.stop}, and the model is at offset {committed_offset}: {cause}"
        )
        self._committed_offsets[index] = start_offset
        key = format_position_key(self._topic, index)
        self._policy.accepted_losses[key] = max(start_offset - committed_offset, 0)
        return start_offset


def select_topic_positions(positions: Positions, topic: str) -> dict[int, Position]:
    """Return the positions of `topic`, by partition index."""
    selected = {}
    for key, position in positions.items():
        match parse_position_key(key):
            case (name, index) if name == topic:
                selected[index] = position
    return selected
