"""Releases rows at a fixed rate, or at a multiple of the speed of their event times."""

import math
import threading
import time

import numpy as np

from connectors.data.block import Block
from connectors.data.field_index import FieldIndex
from pipeline.config.schema import SourceOptions
from pipeline.features.event_time import read_required_times
from pipeline.features.value_types import TypedTexts

MIN_SLEEP_SECONDS = 0.005


class Pacer:
    """Applies source.rate or source.speed. Offsets are in seconds after `start_time`."""

    def __init__(self, options: SourceOptions) -> None:
        self.options = options
        self.start_time: float | None = None
        self.release_offsets = np.zeros(0)  # One for each scheduled row of the current block.
        self.last_release_offset = 0.0
        self.last_event_time = math.nan  # The latest event time so far.

    def schedule_block(
        self, block: Block, typed: TypedTexts, field_index: FieldIndex, first_row: int = 0
    ) -> None:
        """Schedule the rows from `first_row`. A missing or out-of-order time adds no delay."""
        self.start_time = self.start_time or time.monotonic()
        if self.options.rate:
            delays = np.full(len(block) - first_row, 1 / self.options.rate)
        else:
            times = read_required_times(block, typed, field_index, self.options)[first_row:]
            latest_times = np.fmax.accumulate(np.append(self.last_event_time, times))
            delays = np.nan_to_num(np.diff(latest_times)) / (self.options.speed or 1)
            self.last_event_time = latest_times[-1]
        self.release_offsets = self.last_release_offset + np.cumsum(delays)
        if len(delays):
            self.last_release_offset = self.release_offsets[-1]

    def wait_for_row(self, row: int, timeout: float, stop_event: threading.Event) -> int:
        """Wait up to `timeout` for `row` to be due. Return the first row that is not yet due."""
        assert self.start_time
        if row < len(self.release_offsets):
            delay = self.start_time + self.release_offsets[row] - time.monotonic()
            if delay > 0:
                stop_event.wait(min(max(delay, MIN_SLEEP_SECONDS), timeout))
        elapsed_seconds = time.monotonic() - self.start_time
        return max(row, int(np.searchsorted(self.release_offsets, elapsed_seconds, "right")))
