"""Detects a delimited file's separator, column names and decimal mark from its first lines."""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from connectors.data.block import MAX_RECORD_BYTES
from connectors.errors import UserError
from connectors.formats.csv_header import (
    MAX_TITLE_ROWS,
    HeaderDetector,
    Table,
    has_row_names,
    is_numeric_column,
    select_rows_of_width,
)
from connectors.formats.locale_numbers import detect_decimal_mark, is_number

SEPARATORS = ",\t;| "
SAMPLE_ROW_COUNT = 200
_SEPARATOR_DIRECTIVE = re.compile(r'"?sep=(.)"?\r?\n')  # Excel's optional first line.


@dataclass(frozen=True)
class ReadOptions:
    """The user's settings for a file or a pipe. A setting that is None is detected."""

    format: str | None = None  # A key of `detection.TEXT_FORMATS`.
    separator: str | None = None
    header: bool | None = None
    decimal: str | None = None  # "." or ",".
    encoding: str = "utf-8"
    expected_header_names: frozenset[str] = frozenset()  # In lower case.
    keep_empty_rows: bool = False  # Whether a line of separators alone is a row of missing values.
    is_resumable: bool = True  # If False, copies of a file and half-written lines are read too.
    # Names the columns of a table that has no header, given its source's name and its first rows.
    name_columns: Callable[[str, Table], list[str]] | None = None


@dataclass
class Dialect:
    separator: str
    names: list[str]
    header_line_count: int  # Including any title.
    decimal: str = "."
    numeric_columns: list[int] = field(default_factory=list)  # Where `decimal` applies.
    has_row_names: bool = False  # Each row starts with a cell that `names` does not cover.

    @property
    def column_count(self) -> int:
        return len(self.names) + self.has_row_names


class SampleRow(NamedTuple):
    last_line_number: int
    cells: list[str]


def allow_long_cells(text_length: int) -> None:
    """Raise the `csv` module's process-wide cell limit, only if a text could exceed it."""
    if csv.field_size_limit() < min(text_length, MAX_RECORD_BYTES):
        csv.field_size_limit(MAX_RECORD_BYTES)


def split_rows(text: str, separator: str) -> list[SampleRow]:
    """Return the first SAMPLE_ROW_COUNT non-empty rows of `text`, with stripped cells."""
    allow_long_cells(len(text))
    reader = csv.reader(io.StringIO(text, newline="\n"), delimiter=separator, skipinitialspace=True)
    rows = []
    with contextlib.suppress(csv.Error):
        for row in reader:
            cells = [cell.strip() for cell in row]
            if not any(cells):
                continue
            if separator == " " and not cells[-1]:
                cells.pop()
            rows.append(SampleRow(reader.line_num, cells))
            if len(rows) == SAMPLE_ROW_COUNT:
                break
    return rows


def detect_dialect(text: str, source_name: str, options: ReadOptions) -> Dialect:
    """Return the dialect of a table that starts with `text`.

    >>> dialect = detect_dialect("Report\\na;b\\n1,5;x\\n2,25;y\\n", "rows.csv", ReadOptions())
    >>> dialect.separator, dialect.names, dialect.header_line_count, dialect.decimal
    (';', ['a', 'b'], 2, ',')
    """
    directive = _SEPARATOR_DIRECTIVE.match(text)
    directive_line_count = 1 if directive else 0
    separator = options.separator or (directive[1] if directive else _detect_separator(text))
    sample = split_rows(text, separator)[directive_line_count:]
    if not sample:
        return Dialect(separator, ["c1"], directive_line_count)
    rows = [row.cells for row in sample]
    names, first_data_row, is_first_column_unnamed = _detect_names(rows, source_name, options)
    dialect = Dialect(separator, names, directive_line_count, has_row_names=is_first_column_unnamed)
    if first_data_row:
        dialect.header_line_count = sample[first_data_row - 1].last_line_number
    data_rows = select_rows_of_width(rows[first_data_row:], dialect.column_count)
    numeric_cells = []
    for index in range(len(names)):
        column = [cells[index + dialect.has_row_names] for cells in data_rows]
        if is_numeric_column(column):
            dialect.numeric_columns.append(index)
            numeric_cells += column
    dialect.decimal = options.decimal or detect_decimal_mark(numeric_cells, source_name)
    return dialect


def _detect_names(
    rows: Table, source_name: str, options: ReadOptions
) -> tuple[list[str], int, bool]:
    """Return the column names, the index of the first data row, and whether rows have names."""
    column_count = _find_modal_width(rows)[0]
    body = select_rows_of_width(rows[min(len(rows) // 2, MAX_TITLE_ROWS) :], column_count)
    header_index = None
    if options.header is not False:
        is_numeric = [
            is_numeric_column([cells[index] for cells in body]) for index in range(column_count)
        ]
        expected_names = options.expected_header_names
        detector = HeaderDetector(rows, is_numeric, expected_names, bool(options.header))
        header_index = detector.find_header()
    if header_index is None:
        first_row = _find_first_data_row(rows, body, column_count, options.keep_empty_rows)
        if options.name_columns:
            data_rows = select_rows_of_width(rows[first_row:], column_count)
            return options.name_columns(source_name, data_rows), first_row, False
        return _complete_names([], column_count, source_name), first_row, False
    header = rows[header_index]
    first_row = header_index + 1
    is_shifted = has_row_names(header, select_rows_of_width(rows[first_row:], column_count))
    return _complete_names(header, column_count - is_shifted, source_name), first_row, is_shifted


def _find_first_data_row(rows: Table, body: Table, column_count: int, keep_empty_rows: bool) -> int:
    """Spreadsheets pad a title with separators, so the cell count alone does not identify it."""
    min_filled_count = min([3, *(sum(map(bool, cells)) for cells in body)]) if body else 0

    def is_data_row(cells: list[str]) -> bool:
        if len(cells) != column_count:
            return False
        is_filled = sum(map(bool, cells)) >= min_filled_count
        return is_filled or (keep_empty_rows and any(map(is_number, cells)))

    return next(index for index, cells in enumerate(rows) if is_data_row(cells))


def _complete_names(header: list[str], column_count: int, source_name: str) -> list[str]:
    """Name each unnamed column, such as the index that pandas writes, by its number."""
    cells = header + [""] * (column_count - len(header))
    names = [cell or f"c{number}" for number, cell in enumerate(cells, 1)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise UserError(
            f"{source_name}: the header has {count} columns called {name!r}; rename them"
        )
    return names


def _detect_separator(text: str) -> str:
    """Return the separator that gives the most regular table. `csv.Sniffer` breaks ties."""
    head = text[: text.find("\n", 2000) + 1 or None]
    try:
        sniffed = csv.Sniffer().sniff(head[:4000], SEPARATORS).delimiter
    except csv.Error:
        sniffed = ","

    def rank_separator(separator: str) -> tuple[bool, float, bool, bool]:
        width, share = _find_modal_width([row.cells for row in split_rows(text, separator)])
        is_table = width > 1 and share >= 0.5
        # Commas and spaces often occur inside cells; tabs and semicolons rarely do.
        if separator == " ":
            share -= 0.3
        return is_table, round(share, 1), separator in "\t;", separator == sniffed

    best = max(SEPARATORS, key=rank_separator)
    is_table = rank_separator(best)[0]
    if is_table:
        return best
    return "," if sniffed == " " else sniffed


def _find_modal_width(rows: Table) -> tuple[int, float]:
    """Return the most common cell count, and the share of the rows that have it."""
    row_counts = Counter(map(len, rows))
    width = max(row_counts, key=lambda width: (row_counts[width], width), default=1)
    return width, row_counts[width] / max(len(rows), 1)
