"""What was unusual in the data that a model scored."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

log = logging.getLogger(__name__)
MAX_FIELDS = 1000  # In a profile, and in each list of a report.
MAX_WARNINGS = 10  # Of each kind.
MIN_VALUES = 20  # The fewest from which a share is estimated.
MAX_CHECKED_ROWS = 1000  # Of a batch; also the length of the window over small calls.


class Findings(NamedTuple):
    """What was unusual in one call's input."""

    unknown_fields: list[str]
    missing_fields: list[str]
    unseen_values: dict[str, float]  # The share of recent values that the model has never seen.


class InputReport:
    """All findings so far, across model versions. Each is logged once."""

    def __init__(self) -> None:
        self.unknown_fields: set[str] = set()
        self.missing_fields: set[str] = set()
        self.unseen_values: dict[str, float] = {}
        self.value_counts: dict[str, tuple[float, float]] = {}  # Recent: all, and unseen.

    def add_unknown_fields(self, names: Iterable[str]) -> list[str]:
        message = "the model has never seen the field %.100r, and ignores it; check its spelling"
        dense_names = (name for name in names if name[:1] != "#")  # New sparse indices are normal.
        return _add_names(self.unknown_fields, dense_names, message)

    def add_missing_fields(self, names: Iterable[str]) -> list[str]:
        message = "the input lacks the field %.100r, which the model expects; it counts as missing"
        return _add_names(self.missing_fields, names, message)

    def add_values(
        self, name: str, count: float, unseen_count: float, expected_rate: float
    ) -> float:
        """Return the field's recent share of unseen values if it is high, and otherwise 0."""
        if count < MIN_VALUES:
            old_count, old_unseen_count = self.value_counts.get(name, (0, 0))
            decay = 1 - count / MAX_CHECKED_ROWS
            count += old_count * decay
            unseen_count += old_unseen_count * decay
        self.value_counts[name] = count, unseen_count
        if count < MIN_VALUES - 1 or unseen_count < max(5, (0.05 + 2 * expected_rate) * count):
            return 0.0
        share = round(unseen_count / count, 3)
        if name not in self.unseen_values and len(self.unseen_values) < MAX_WARNINGS:
            log.warning(
                "%.0f%% of the values in the field %.100r never occurred in training, and are "
                "scored as missing; check their spelling and any leading zeros",
                100 * share,
                name,
            )
        self.unseen_values[name] = share
        return share


def _add_names(reported_names: set[str], names: Iterable[str], message: str) -> list[str]:
    sorted_names = sorted(set(names))[:MAX_FIELDS]
    for name in sorted_names:
        if name not in reported_names and len(reported_names) < MAX_FIELDS:
            reported_names.add(name)
            if len(reported_names) <= MAX_WARNINGS:
                log.warning(message, name)
    return sorted_names
