"""Chooses a new field's unit by majority, so that a first value in another unit is one reject."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from connectors.data.block import Cells
from connectors.data.field_index import MIN_PUBLIC_COUNT
from connectors.native.jit import Ints
from pipeline.features.field_stats import CATEGORICAL, IGNORED, Field, Fields, reset_statistics
from pipeline.features.layout import LEARN
from pipeline.features.units import NO_UNIT
from pipeline.features.value_types import MISSING, QUANTITY, TypedTexts

MAX_VOTING_ROWS = 1000  # Of one batch.


class UnitVotes:
    """A field's unit can change until MIN_PUBLIC_COUNT values of it have been learned."""

    def __init__(self) -> None:
        self.rejected_counts: Counter[tuple[int, int]] = Counter()  # By field key and unit.

    def choose_units(self, table: Fields, cells: Cells, typed: TypedTexts, actions: Ints) -> None:
        """Call before encoding `cells`. It sets a unit only where two are in conflict."""
        if len(table) < len(typed.values) and not _find_undecided_fields(table).any():
            return
        if not (typed.values["kind"] == QUANTITY).any():
            return
        rows = np.flatnonzero(actions == LEARN)[:MAX_VOTING_ROWS]
        _, field_ids, _, texts = cells.select_rows(rows).gather_rows()
        field_ids = field_ids[texts >= 0]
        values = typed.values[texts[texts >= 0]]
        has_unit = (values["kind"] == QUANTITY) & (values["unit"] > NO_UNIT)
        candidate_ids = np.unique(field_ids[has_unit])
        for field_id in candidate_ids[_find_undecided_fields(table[candidate_ids])].tolist():
            kinds = values["kind"][(field_ids == field_id) & (values["kind"] != MISSING)]
            if np.mean(kinds <= QUANTITY) >= 0.8:  # Else the field holds categories.
                units = values["unit"][has_unit & (field_ids == field_id)]
                self._count_votes(table[field_id], Counter(units.tolist()))

    def _count_votes(self, field: Field, batch_counts: Counter[int]) -> None:
        key = int(field["key"])
        current_unit = int(field["unit"])
        votes = Counter({current_unit: int(field["numbers"])} if current_unit > NO_UNIT else {})
        for unit, count in batch_counts.items():
            votes[unit] += count + self.rejected_counts[key, unit]
        if len(votes) < 2:
            return
        winner = votes.most_common(1)[0][0]
        for unit in batch_counts.keys() - {winner}:
            self.rejected_counts[key, unit] += batch_counts[unit]
        if current_unit > NO_UNIT and winner != current_unit:
            reset_statistics(field)
        field["unit"] = winner


def _find_undecided_fields(table: Fields) -> NDArray[np.bool_]:
    may_be_numeric = (table["type"] > IGNORED) & (table["type"] < CATEGORICAL)
    return may_be_numeric & (table["values"] < MIN_PUBLIC_COUNT)
