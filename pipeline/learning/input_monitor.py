"""Detects missing fields and unseen values in scoring data, which silently change scores."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from connectors.data.block import Cells
from connectors.data.field_index import FieldIndex
from connectors.native.jit import Int32s, Ints, Kernel
from pipeline.features.field_stats import CATEGORICAL, IGNORED, MAX_DISTINCT, Fields
from pipeline.features.hashing import get_bucket, hash_cell, is_category
from pipeline.features.layout import EncoderState
from pipeline.features.validation import read_cell
from pipeline.features.value_types import MISSING, TypedTexts
from pipeline.learning.input_report import (
    MAX_CHECKED_ROWS,
    MAX_FIELDS,
    MIN_VALUES,
    Findings,
    InputReport,
)

MAX_EXPECTED_RATE = 0.25  # A field with more new values than this is not monitored.
ALWAYS_CHECKED_CALLS = 100  # After these, single samples are checked once in CHECK_INTERVAL.
CHECK_INTERVAL = 61


class InputProfile(NamedTuple):
    """A summary of the training data."""

    required: list[str]  # Fields that at least 99% of the samples held.
    unseen_rates: dict[str, float]  # An upper bound on the share of new values, by field.


def build_profile(
    table: Fields, names: Sequence[str], sample_count: int, bucket_count: int, pruned_count: int
) -> InputProfile:
    """Summarize `table`. A subscriber sees the `pruned_count` buckets of weight 0 as unseen."""
    present = np.maximum(table["present"], 1)
    share = present / np.maximum(sample_count - table["first"], 1)
    is_feature = (table["type"] != IGNORED) & ~table["always_sparse"] & (present >= MIN_VALUES)
    required_ids = np.flatnonzero(is_feature & (share >= 0.99) & (share <= 1))  # A list has more.
    distinct = table["distinct"].astype(np.int64)
    rates = np.where(distinct <= MAX_DISTINCT, distinct, bucket_count) / present
    is_monitored = is_feature & (table["type"] == CATEGORICAL) & (rates <= MAX_EXPECTED_RATE)
    monitored_ids = np.flatnonzero(is_monitored & (pruned_count <= bucket_count / 100))
    return InputProfile(
        [names[index] for index in required_ids[:MAX_FIELDS]],
        {names[index]: round(rates[index].item(), 4) for index in monitored_ids[:MAX_FIELDS]},
    )


class InputMonitor:
    """Compares scored rows with one model's profile."""

    def __init__(self, profile: InputProfile, field_index: FieldIndex, report: InputReport) -> None:
        self.profile = profile
        self.report = report
        self._required = {field_index.find_id(name): name for name in profile.required}
        self._names = list(dict.fromkeys([*profile.required, *profile.unseen_rates]))
        monitored_ids = list(map(field_index.find_id, self._names))
        self._positions = np.full(max(monitored_ids, default=-1) + 1, -1, np.int32)
        self._positions[monitored_ids] = range(len(monitored_ids))
        self._call_count = 0
        self._unseen_values: dict[str, float] = {}

    def find_missing_fields(self, field_ids: Iterable[int]) -> list[str]:
        """Report the required fields that one sample lacks."""
        missing_ids = self._required.keys() - field_ids
        return self.report.add_missing_fields(map(self._required.__getitem__, missing_ids))

    def find_unseen_values(
        self, cells: Cells, typed: TypedTexts, state: EncoderState
    ) -> dict[str, float]:
        """Add one sample to the window, if a check is due: it costs more than the score."""
        if self.profile.unseen_rates:
            self._call_count += 1
            if self._call_count <= ALWAYS_CHECKED_CALLS or not self._call_count % CHECK_INTERVAL:
                self._unseen_values = self._count_values(cells, typed, state)[1]
        return self._unseen_values

    def check_batch(
        self, cells: Cells, typed: TypedTexts, state: EncoderState, unknown_names: list[str]
    ) -> Findings:
        """Check a sample of the rows, and add the findings to the report."""
        rows = np.flatnonzero(cells.ends > cells.starts)
        rows = rows[:: len(rows) // MAX_CHECKED_ROWS + 1]
        cell_counts, unseen_values = self._count_values(cells.select_rows(rows), typed, state)
        required = zip(self.profile.required, cell_counts, strict=False)
        missing = [name for name, count in required if 2 * count < len(rows)]
        return Findings(
            self.report.add_unknown_fields(unknown_names),
            self.report.add_missing_fields(missing),
            unseen_values,
        )

    def _count_values(
        self, cells: Cells, typed: TypedTexts, state: EncoderState
    ) -> tuple[list[int], dict[str, float]]:
        counts = np.zeros((3, len(self._names)), np.int64)
        _count_cells(cells, typed, state, self._positions, *counts)
        cell_counts, value_counts, unseen_counts = counts.tolist()
        rates = self.profile.unseen_rates
        shares = {
            name: self.report.add_values(name, count, unseen_count, rates[name])
            for name, count, unseen_count in zip(
                self._names, value_counts, unseen_counts, strict=True
            )
            if name in rates
        }
        return cell_counts, {name: share for name, share in shares.items() if share}


@Kernel
def _count_cells(
    cells: Cells,
    typed: TypedTexts,
    state: EncoderState,
    positions: Int32s,
    cell_counts: Ints,
    value_counts: Ints,
    unseen_counts: Ints,
) -> None:
    """Add to the three counts, each of shape (monitored_count,).

    `positions`, of shape (max_field_id + 1,), maps a field id to its index in them, or to -1.
    """
    for row in range(len(cells.starts)):
        for cell in range(np.uint64(cells.starts[row]), np.uint64(cells.ends[row])):
            field_id = cells.fields[cell]
            if field_id >= len(positions) or positions[field_id] < 0:
                continue
            position = positions[field_id]
            cell_counts[position] += 1
            if field_id >= len(state.fields) or state.fields[field_id]["type"] != CATEGORICAL:
                continue
            field = state.fields[field_id]
            kind, number = read_cell(cells, typed, cell)
            if kind != MISSING and is_category(field, kind):
                bucket = get_bucket(field, hash_cell(cells, typed, cell, number))
                value_counts[position] += 1
                unseen_counts[position] += state.slot_of_bucket[bucket] == 0
