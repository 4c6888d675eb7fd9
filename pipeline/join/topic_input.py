"""Reads a topic for the join, as one stream for each partition."""

import time
from collections.abc import Iterator
from typing import Protocol, runtime_checkable

from connectors.data.block import DecodeHints, DecodeTask
from connectors.kafka.position_key import parse_position_key
from connectors.positions import Positions
from connectors.source import Source
from pipeline.join.inputs import PrefetchedInput, StreamBlock, get_end_position
from pipeline.join.streams import EventStream

IDLE_TIMEOUT_SECONDS = 2.0  # A partition at its end offset holds the watermark for this long.


@runtime_checkable
class PartitionedSource(Protocol):
    """What the join needs of `TopicSource`, whose import would load Kafka's client."""

    end_offsets: dict[int, int]  # By partition.
    paused_partitions: set[int]
    last_broker_response_time: float
    accepted_losses: dict[str, int]  # By position key: the records that were skipped.

    def read(
        self, positions: Positions, hints: DecodeHints, rewind: Positions | None = None
    ) -> Iterator[DecodeTask | None]: ...


class TopicInput(PrefetchedInput):
    def __init__(
        self, source: Source, positions: Positions, hints: DecodeHints, rewind: Positions
    ) -> None:
        assert isinstance(source, PartitionedSource)
        self.topic: PartitionedSource = source
        super().__init__(source, self.topic.read(positions, hints, rewind))

    @property
    def is_caught_up(self) -> bool:
        return self.reader.is_caught_up

    @property
    def has_discovered_streams(self) -> bool:
        partitions = list(self.topic.end_offsets)  # A copy, since the reader thread writes it.
        has_all_partitions = all(partition in self.streams for partition in partitions)
        return self.has_ended or (bool(partitions) and has_all_partitions)

    def poll_blocks(self) -> list[StreamBlock]:
        self.topic.paused_partitions = {
            partition
            for partition, stream in self.streams.items()
            if stream.queued_count > self.buffer_size
        }
        typed_block = self.reader.get_block(0)
        if not typed_block:
            return []
        block, _ = typed_block
        position_key, position = get_end_position(block)
        topic_partition = parse_position_key(position_key)
        assert topic_partition
        stream = self.streams.setdefault(topic_partition[1], EventStream())
        stream.next_offset = position["offset"]
        if len(block):
            stream.last_arrival_time = time.monotonic()
        return [(stream, typed_block)]

    def is_idle(self, stream_index: int) -> bool:
        response_time = self.topic.last_broker_response_time
        idle_deadline = self.streams[stream_index].last_arrival_time + IDLE_TIMEOUT_SECONDS
        is_connected = time.monotonic() - response_time < 2 * IDLE_TIMEOUT_SECONDS
        has_timed_out = is_connected and response_time > idle_deadline
        if self.has_ended:
            return True
        return self._is_at_end(stream_index) and (self.source.is_finite or has_timed_out)

    def has_finished_replay(self) -> bool:
        if self.is_caught_up:
            return True
        return self.has_discovered_streams and all(
            stream.queued_count or self._is_at_end(partition)
            for partition, stream in self.streams.items()
        )

    def take_accepted_loss(self, position_key: str) -> int | None:
        return self.topic.accepted_losses.pop(position_key, None)

    def _is_at_end(self, partition: int) -> bool:
        return self.streams[partition].next_offset >= self.topic.end_offsets.get(partition, 0)
