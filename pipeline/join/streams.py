"""The queue of events that have been read from one file or partition."""

import math
import time
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from connectors.data.block import Block
from connectors.native.jit import Ints
from pipeline.features.value_types import TypedTexts
from pipeline.join.kernel import EVENT_DTYPE, NO_ROW, Events


@dataclass
class EventBatch:
    """A block's events, and what is needed to advance the source's position past its rows."""

    block: Block
    typed: TypedTexts
    events: Events  # (event_count,): one for each valid row.
    rows: Ints  # (event_count,): each event's row in `block`.
    problems: dict[int, str]  # The reason for each invalid row.
    consumed_event_count: int = 0
    consumed_row_count: int = 0  # Valid and invalid rows.
    first_buffer_row: int = NO_ROW  # Of a block of samples, in the PendingRowBuffer.

    @property
    def queued_count(self) -> int:
        return len(self.events) - self.consumed_event_count


@dataclass(eq=False)
class EventStream:
    """A partition or a file: rows in a fixed order, with a monotonic clock."""

    name: str = ""  # The position key of its last block.
    clock: float = -math.inf  # The time of the last consumed event.
    batches: deque[EventBatch] = field(default_factory=deque)
    last_arrival_time: float = field(default_factory=time.monotonic)  # Partitions only.
    next_offset: int = -1  # Partitions only: the offset after the last block.

    @property
    def queued_count(self) -> int:
        return sum(batch.queued_count for batch in self.batches)

    def peek_events(self, max_count: int) -> Events:
        """Return a copy of the first `max_count` queued events."""
        parts = [np.zeros(0, EVENT_DTYPE)]
        remaining_count = max_count
        for batch in self.batches:
            start = batch.consumed_event_count
            parts.append(batch.events[start : start + remaining_count])
            remaining_count -= len(parts[-1])
        return np.concatenate(parts)
