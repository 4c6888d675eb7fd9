"""Classifies the last row of a table that has no newline, by comparison with the first rows."""

import re

from connectors.formats.csv_dialect import Dialect, split_rows
from connectors.formats.framing import IRREGULAR, frame_records
from connectors.formats.locale_numbers import is_number
from connectors.formats.text_format import Completeness

MIN_SAMPLE_ROWS = 8  # Fewer rows establish no pattern in a column.
_FRACTION = re.compile(r"[.,](\d+)$")


def classify_last_row(
    text: str, sample: bytes, dialect: Dialect, required_names: frozenset[str]
) -> Completeness:
    """A row needs a value in the columns `required_names`, which are in lower case."""
    column_count = dialect.column_count
    rows = split_rows(text, dialect.separator)
    if not rows or len(rows[0].cells) < column_count:
        return Completeness.MALFORMED
    framed = frame_records(text.encode() + b"\n", False, dialect.separator, column_count)
    if not framed.byte_count:  # A quote is not closed.
        return Completeness.MALFORMED
    last_cell = rows[0].cells[column_count - 1]
    if not last_cell and dialect.names[-1].lower() in required_names:
        return Completeness.MALFORMED
    if text.endswith(("\r", '"')) and IRREGULAR not in framed.cell_counts:
        return Completeness.COMPLETE
    sample_rows = split_rows(sample.decode(errors="replace"), dialect.separator)
    last_column = [row.cells[-1] for row in sample_rows if len(row.cells) == column_count]
    return _classify_cell(last_cell, last_column)


def _classify_cell(cell: str, column: list[str]) -> Completeness:
    values = set(column)
    if len(column) < MIN_SAMPLE_ROWS:
        return Completeness.UNKNOWN
    is_prefix = any(value != cell and value.startswith(cell) for value in values)
    is_categorical = 4 * len(values) <= len(column)
    if cell in values:
        return Completeness.COMPLETE if is_categorical and not is_prefix else Completeness.UNKNOWN
    is_numeric = all(map(is_number, values))
    if not cell or (is_categorical and is_prefix) or (is_numeric and cell[-1] in "+-.,eE"):
        return Completeness.TRUNCATED
    if is_numeric:
        digit_counts = set(map(_count_fraction_digits, values))
        if len(digit_counts) == 1 and _count_fraction_digits(cell) < min(digit_counts):
            return Completeness.TRUNCATED
    return Completeness.UNKNOWN


def _count_fraction_digits(cell: str) -> int:
    match = _FRACTION.search(cell)
    return len(match[1]) if match else 0
