"""The join's view of a source: one or more streams of blocks that are read without blocking."""

from collections.abc import Iterator
from typing import NamedTuple

from connectors.data.block import Block, DecodeTask
from connectors.positions import Position
from connectors.source import Source
from pipeline.features.block_reader import TypedBlock, prefetch_blocks
from pipeline.join.streams import EventStream

MAX_QUEUED_EVENTS = 50_000
StreamBlock = tuple[EventStream, TypedBlock]


class UnopenedStream(NamedTuple):
    start_time: float  # A lower bound of its event times.
    stream_index: int


def get_end_position(block: Block) -> tuple[str, Position]:
    """Return the position key of the block's stream, and the position after the block."""
    ((name, position),) = block.origin.get_resume_positions(len(block)).items()
    return name, position


class JoinInput:
    """The samples or the labels."""

    has_many_files = False
    is_replaying = False  # Set while pending samples are read again after a restart.

    def __init__(self, source: Source) -> None:
        self.source = source
        self.streams: dict[int, EventStream] = {}  # By partition or file index.

    @property
    def buffer_size(self) -> int:
        """The number of queued events above which a stream is not read."""
        return MAX_QUEUED_EVENTS

    @property
    def has_ended(self) -> bool:
        raise NotImplementedError

    @property
    def is_caught_up(self) -> bool:
        return self.has_ended

    @property
    def has_discovered_streams(self) -> bool:
        """Whether every stream is in `streams`, or is covered by `get_next_unopened`."""
        return True

    @property
    def is_interleaved(self) -> bool:
        """Whether rows may be consumed in another order than they are read."""
        return self.has_many_files or len(self.streams) > 1

    def poll_blocks(self) -> list[StreamBlock]:
        """Return the blocks that are ready and needed, without blocking."""
        raise NotImplementedError

    def is_idle(self, stream_index: int) -> bool:
        """Return whether the stream has no further record for now."""
        return self.has_ended

    def has_finished_replay(self) -> bool:
        """Return whether every row that was consumed before the restart has been read again."""
        return self.has_ended

    def take_accepted_loss(self, position_key: str) -> int | None:
        """Return once how many records were skipped because a stored position was invalid."""
        return None

    def get_next_unopened(self) -> UnopenedStream | None:
        """Return the earliest stream that is not yet being read."""
        return None

    def open_next_stream(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        self.source.close()


class PrefetchedInput(JoinInput):
    """An input whose blocks all come from one iterator."""

    def __init__(self, source: Source, decode_tasks: Iterator[DecodeTask | None]) -> None:
        super().__init__(source)
        self.reader = prefetch_blocks(decode_tasks)

    @property
    def has_ended(self) -> bool:
        return self.reader.has_ended

    def close(self) -> None:
        self.reader.close()
        super().close()


class SequentialInput(PrefetchedInput):
    """Files that are read one after another, as a single stream."""

    def __init__(self, source: Source, decode_tasks: Iterator[DecodeTask | None]) -> None:
        super().__init__(source, decode_tasks)
        self.streams[0] = EventStream()

    def poll_blocks(self) -> list[StreamBlock]:
        stream = self.streams[0]
        if stream.queued_count > self.buffer_size and not self.is_replaying:
            return []
        typed_block = self.reader.get_block(0)
        return [(stream, typed_block)] if typed_block else []
