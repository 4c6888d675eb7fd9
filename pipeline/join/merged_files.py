"""Reads several files for the join, as one stream for each file."""

import contextlib
import heapq
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from connectors.data.block import Block, DecodeTask
from connectors.native.jit import Floats
from connectors.source import Source
from pipeline.features.block_reader import TypedBlock, type_block
from pipeline.features.value_types import TypedTexts
from pipeline.join import outliers
from pipeline.join.inputs import (
    MAX_QUEUED_EVENTS,
    JoinInput,
    StreamBlock,
    UnopenedStream,
    get_end_position,
)
from pipeline.join.streams import EventStream

MIN_BUFFER_SIZE = 5 * outliers.MAX_LOOKAHEAD


class MergedFilesInput(JoinInput):
    """Files that are merged by time. Each is opened when the merge reaches its first record."""

    has_many_files = True

    def __init__(
        self,
        source: Source,
        create_readers: Callable[[], list[Iterator[DecodeTask]]],
        read_times: Callable[[Block, TypedTexts], Floats],
        resumed_names: set[str],
        wait: float,
    ) -> None:
        """`resumed_names` are the position keys of the files that an earlier run has opened."""
        super().__init__(source)
        self.read_times = read_times
        self.resumed_names = resumed_names
        self.wait = wait
        self.readers = create_readers()
        self.executor = ThreadPoolExecutor(2, "parse")
        self.next_blocks: dict[int, Future[TypedBlock | None]] = {}  # Of the open files.
        self.unopened_heap: list[UnopenedStream] = []
        self.start_times: dict[int, Future[float | None]] = {}  # Of files not yet in the heap.
        probe_readers = [] if source.is_pipe else create_readers()  # A pipe cannot be read twice.
        if len(probe_readers) == len(self.readers):
            for index, reader in enumerate(probe_readers):
                self.start_times[index] = self.executor.submit(self._read_start_time, reader)
        else:
            indices = range(len(self.readers))
            self.unopened_heap = [UnopenedStream(-math.inf, index) for index in indices]

    @property
    def buffer_size(self) -> int:
        return max(MAX_QUEUED_EVENTS // max(len(self.streams), 1), MIN_BUFFER_SIZE)

    @property
    def has_ended(self) -> bool:
        return not (self.start_times or self.unopened_heap or self.next_blocks)

    @property
    def has_discovered_streams(self) -> bool:
        return not self.start_times

    def poll_blocks(self) -> list[StreamBlock]:
        self._collect_start_times()
        if not self.has_discovered_streams:
            return []
        if self.is_replaying and self._has_unopened_resumed_file() and self._has_new_events():
            self.open_next_stream()
        blocks = []
        for index, stream in list(self.streams.items()):
            future = self.next_blocks.get(index)
            if not future and not stream.batches:
                del self.streams[index]
            elif future and future.done():
                if (typed_block := future.result()) is None:
                    del self.next_blocks[index]
                elif stream.queued_count <= self.buffer_size:
                    self._request_block(index)
                    blocks.append((stream, typed_block))
        return blocks

    def is_idle(self, stream_index: int) -> bool:
        return stream_index not in self.next_blocks

    def has_finished_replay(self) -> bool:
        return (
            self.has_discovered_streams
            and not self._has_unopened_resumed_file()
            and self._has_new_events()
        )

    def get_next_unopened(self) -> UnopenedStream | None:
        return self.unopened_heap[0] if self.unopened_heap else None

    def open_next_stream(self) -> None:
        index = heapq.heappop(self.unopened_heap).stream_index
        self.streams[index] = EventStream()
        self._request_block(index)

    def close(self) -> None:
        self.executor.shutdown(wait=not self.source.is_pipe, cancel_futures=True)
        self.readers.clear()  # Dropping an unfinished generator closes its file.
        super().close()

    def _request_block(self, index: int) -> None:
        self.next_blocks[index] = self.executor.submit(_read_block, self.readers[index])

    def _collect_start_times(self) -> None:
        while self.start_times:
            index, future = next(iter(self.start_times.items()))
            if not future.done():
                return
            del self.start_times[index]
            if (start_time := future.result()) is not None:
                heapq.heappush(self.unopened_heap, UnopenedStream(start_time, index))

    def _read_start_time(self, reader: Iterator[DecodeTask]) -> float | None:
        """Return a lower bound of the file's event times, or None if it has no unread row."""
        times = np.zeros(0)
        row_count = 0
        with contextlib.closing(reader):  # type: ignore[type-var]
            while row_count <= outliers.MAX_LOOKAHEAD and (typed_block := _read_block(reader)):
                block, typed = typed_block
                position_key, _ = get_end_position(block)
                if position_key in self.resumed_names:
                    return -math.inf
                times = np.append(times, self.read_times(block, typed))
                row_count += len(block)
        if not row_count:
            return None
        times = times[~np.isnan(times)][: outliers.MAX_LOOKAHEAD + 1]
        is_confirmed = outliers.correct_times(times, -math.inf, self.wait) > 0
        is_whole_file = row_count <= outliers.MAX_LOOKAHEAD
        return float(times[0]) if len(times) and (is_confirmed or is_whole_file) else -math.inf

    def _has_unopened_resumed_file(self) -> bool:
        return bool(self.unopened_heap) and self.unopened_heap[0].start_time == -math.inf

    def _has_new_events(self) -> bool:
        """Return whether every open file has been read past its replayed rows."""
        return all(self.streams[index].queued_count for index in self.next_blocks)


def _read_block(reader: Iterator[DecodeTask]) -> TypedBlock | None:
    decode_task = next(reader, None)
    return type_block(decode_task()) if decode_task else None
