"""Owns the join kernel's tables and each sample's first scores: growth, indexing, checkpoints."""

import numpy as np

from connectors.native.jit import Ints
from pipeline.join import kernel
from pipeline.storage.checkpoint_schema import GAP_COUNTERS_DTYPE, EntriesCheckpoint, EntryPage

PAGE_SIZE = 1 << 14  # The entries in one part of the checkpoint.


class EntryTable:
    """A ring buffer of entries. `kernel` describes their numbers, slots and counters."""

    def __init__(self, model_count: int, is_indexed: bool) -> None:
        self.is_indexed = is_indexed  # False for labels.delay, which has no ids.
        self.tables = kernel.JoinTables(
            counters=np.zeros(1, kernel.JOIN_COUNTERS_DTYPE),
            gaps=np.zeros(1, GAP_COUNTERS_DTYPE),
            entries=np.zeros(PAGE_SIZE, kernel.ENTRY_DTYPE),
            states=np.zeros(PAGE_SIZE, np.uint8),
            buffer_rows=np.zeros(PAGE_SIZE, np.int64),
            id_index=np.zeros(1, np.int64),
        )
        self.tables.gaps["label_time"] = -np.inf
        self.counters: np.void = self.tables.counters[0]  # A view.
        # (capacity, model_count + 1): each model's margin when the sample arrived, and then that
        # of the published model, or NaN.
        self.scores = np.zeros((PAGE_SIZE, model_count + 1))
        self._index_limit = 0  # The entry number at which `id_index` is rebuilt.
        self._cached_pages: dict[int, EntryPage] = {}

    @property
    def capacity(self) -> int:
        return len(self.scores)

    @property
    def next_number(self) -> int:
        return int(self.counters["entries"])

    @property
    def first_unexpired_number(self) -> int:
        return int(self.counters["expired"])

    @property
    def first_retained_number(self) -> int:
        return int(self.counters["forgotten"])

    @property
    def unexpired_count(self) -> int:
        return self.next_number - self.first_unexpired_number

    @property
    def pending_count(self) -> int:
        return int(self.counters["waiting"])

    @property
    def match_count(self) -> int:
        """The number of labels whose id was a sample's, in time or not."""
        return int(self.counters["joined"] + self.counters["late_labels"])

    @property
    def is_stalled(self) -> bool:
        return bool(self.counters["stalled"])

    @property
    def outage_end(self) -> int:
        """The number of the first entry after the last outage of labels."""
        return int(self.tables.gaps["outage_end"][0])

    @property
    def outage_sample_count(self) -> int:
        """The number of samples that were dropped because their labels may have been lost."""
        return int(self.tables.gaps["dropped_count"][0])

    def get_slots(self, entry_numbers: Ints) -> Ints:
        return entry_numbers & (self.capacity - 1)

    def get_unexpired_slots(self, end_number: int) -> Ints:
        """Return the slots of the unexpired entries whose number is below `end_number`."""
        return self.get_slots(np.arange(self.first_unexpired_number, end_number))

    def find_pending_slots(self, end_number: int | None = None) -> Ints:
        """Return the slots of the samples that are yet to be learned or dropped."""
        slots = self.get_unexpired_slots(self.next_number if end_number is None else end_number)
        return slots[self.tables.states[slots] <= kernel.POSITIVE]

    def ensure_capacity(self, new_entry_count: int) -> None:
        required = self.next_number - self.first_retained_number + new_entry_count + PAGE_SIZE
        if required > self.capacity:
            self._resize_tables(1 << required.bit_length())
        if self.is_indexed and self.next_number + new_entry_count > self._index_limit:
            self._rebuild_index(2 << required.bit_length())

    def _resize_tables(self, capacity: int) -> None:
        first_page_start = self.first_retained_number // PAGE_SIZE * PAGE_SIZE
        numbers = np.arange(first_page_start, self.next_number)
        old_slots = self.get_slots(numbers)
        new_slots = numbers & (capacity - 1)

        def resize_array(array: np.ndarray) -> np.ndarray:
            resized = np.zeros((capacity, *array.shape[1:]), array.dtype)
            resized[new_slots] = array[old_slots]
            return resized

        self.scores = resize_array(self.scores)
        self.tables = self.tables._replace(
            entries=resize_array(self.tables.entries),
            states=resize_array(self.tables.states),
            buffer_rows=resize_array(self.tables.buffer_rows),
        )

    def _rebuild_index(self, index_size: int) -> None:
        """Evicted entries keep their buckets, so the index is rebuilt at a load of 2/3."""
        self.tables = self.tables._replace(id_index=np.zeros(index_size, np.int64))
        kernel.build_id_index(self.tables)
        self._index_limit = self.first_retained_number + index_size * 2 // 3

    def replace_ids(self, slots: Ints, id_hashes: Ints) -> None:
        if (self.tables.entries["id"][slots] != id_hashes).any():
            self.tables.entries["id"][slots] = id_hashes
            self._index_limit = 0
            self._cached_pages = {}

    def get_state(self) -> EntriesCheckpoint:
        first_page = self.first_retained_number // PAGE_SIZE
        end_page = (self.next_number + PAGE_SIZE - 1) // PAGE_SIZE
        pages = {number: self._copy_page(number) for number in range(first_page, end_page)}
        self._cached_pages = pages
        return EntriesCheckpoint(
            counters=self.tables.counters.copy(),
            gaps=self.tables.gaps.copy(),
            pages={str(number): page for number, page in pages.items()},
        )

    def _copy_page(self, page_number: int) -> EntryPage:
        """A full page's entries and scores never change, so they are copied only once."""
        entry_count = min(self.next_number - page_number * PAGE_SIZE, PAGE_SIZE)
        slots = self._get_page_slots(page_number, entry_count)
        states = self.tables.states[slots].copy()
        cached = self._cached_pages.get(page_number)
        if cached and len(cached.scores) == PAGE_SIZE:
            return EntryPage(entries=cached.entries, scores=cached.scores, states=states)
        entries = self.tables.entries[slots].copy()
        return EntryPage(entries=entries, scores=self.scores[slots].copy(), states=states)

    def _get_page_slots(self, page_number: int, entry_count: int) -> slice:
        first_slot = page_number * PAGE_SIZE % self.capacity
        return slice(first_slot, first_slot + entry_count)

    def restore_state(self, state: EntriesCheckpoint, score_columns: list[int]) -> None:
        """`score_columns` maps each column of `scores` to a stored one. Index -1 is all NaN."""
        self.ensure_capacity(PAGE_SIZE * len(state.pages))
        self.tables.counters[:] = state.counters
        self.tables.gaps[:] = state.gaps
        self._index_limit = 0
        for page_number, page in state.pages.items():
            slots = self._get_page_slots(int(page_number), len(page.states))
            self.tables.entries[slots] = page.entries
            self.tables.states[slots] = page.states
            padded_scores = np.pad(page.scores, ((0, 0), (0, 1)), constant_values=np.nan)
            self.scores[slots] = padded_scores[:, score_columns]
        self.tables.buffer_rows[:] = kernel.NO_ROW
