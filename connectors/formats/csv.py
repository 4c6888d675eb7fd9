"""Delimited text. simdjson parses tables of numbers, polars other regular rows, `csv` the rest."""

import csv
import functools
import importlib.util

import numpy as np
from numpy.typing import NDArray

from connectors.data.block import (
    MAX_RECORD_BYTES,
    RECORD_TOO_LONG,
    Block,
    Cells,
    Decoded,
    DecodeHints,
    arrange_rows,
    validate_field_name,
)
from connectors.data.from_arrow import convert_frame, convert_matrix
from connectors.data.from_python import build_cells
from connectors.data.records import Records
from connectors.errors import UserError
from connectors.formats import csv_polars
from connectors.formats.csv_completeness import classify_last_row
from connectors.formats.csv_dialect import Dialect, ReadOptions, allow_long_cells, detect_dialect
from connectors.formats.decoder import FastResult, decode_with_fallback
from connectors.formats.framing import drop_first_cells
from connectors.formats.locale_numbers import convert_decimal_comma
from connectors.formats.text_format import Completeness, TextFormat
from connectors.native.jit import Bytes, Int32s, Ints
from connectors.source import RawBatch

HAS_SIMDJSON = bool(importlib.util.find_spec("cysimdjson"))  # Built only for Linux on x86-64.
if HAS_SIMDJSON:
    from connectors.formats import csv_numbers


class CsvDecoder:
    """Decodes the rows of one table. A batch must have `cell_counts`.

    >>> from connectors.formats.framing import create_batch
    >>> decoder = CsvDecoder(Dialect(separator=";", names=["a", "b"], header_line_count=0))
    >>> decoder.decode(create_batch(b"1;x\\n2\\n", ";", 2), DecodeHints()).problems
    {1: '1 cells where the file has 2 columns'}
    """

    def __init__(self, dialect: Dialect) -> None:
        for name in dialect.names:
            validate_field_name(name)
        self.dialect = dialect

    def decode(self, batch: RawBatch, hints: DecodeHints) -> Block:
        records = batch.records
        cell_counts = batch.cell_counts
        assert cell_counts is not None
        if self.dialect.has_row_names:
            records, cell_counts = drop_first_cells(records, cell_counts, self.dialect.separator)
        fast = functools.partial(self._parse_regular_rows, cell_counts=cell_counts, hints=hints)
        decoded = decode_with_fallback(records, fast, self._parse_with_python)
        return Block.from_decoded(decoded._replace(is_table=True), batch.origin, batch.times)

    def _parse_regular_rows(
        self, records: Records, cell_counts: Int32s, hints: DecodeHints
    ) -> FastResult | None:
        """Parse the rows that have one cell for each column and no misplaced quote."""
        names = self.dialect.names
        min_bytes = hints.min_table_bytes
        hints.min_table_bytes = min(min_bytes, DecodeHints.min_table_bytes)
        is_regular = (cell_counts == len(names)) & (records.lengths <= MAX_RECORD_BYTES)
        if len(records.data) < min_bytes or not is_regular.any():
            return None
        rows = np.flatnonzero(is_regular)
        cells = self._parse_with_simdjson(records, rows, hints)
        if cells is None:
            if not _is_utf8(records.data):
                is_regular &= _find_utf8_records(records)
                rows = np.flatnonzero(is_regular)
            cells = self._parse_with_polars(records, rows, hints)
        if cells is None:
            return None
        return FastResult(cells, names, rows, np.flatnonzero(~is_regular))

    def _parse_with_simdjson(
        self, records: Records, rows: Ints, hints: DecodeHints
    ) -> Cells | None:
        if not (HAS_SIMDJSON and hints.numeric_fields.issuperset(self.dialect.names)):
            return None
        matrix = csv_numbers.parse_matrix(records, rows, self.dialect)
        return None if matrix is None else convert_matrix(matrix)

    def _parse_with_polars(self, records: Records, rows: Ints, hints: DecodeHints) -> Cells | None:
        if not len(rows):
            return None
        frame = csv_polars.parse_frame(records.join_records(rows), self.dialect, hints)
        return None if frame is None or frame.height != len(rows) else convert_frame(frame)

    def _parse_with_python(self, records: list[bytes], known_names: list[str]) -> Decoded:
        allow_long_cells(max(map(len, records), default=0))
        problems = {}
        rows = []
        values = []
        for row, record in enumerate(records):
            try:
                values += self._split_record(record)
                rows.append(row)
            except ValueError as error:
                problems[row] = str(error)
        names = self.dialect.names
        fields = np.tile(np.arange(len(names)), len(rows))
        cells = build_cells([len(names)] * len(rows), fields, values)
        return Decoded(arrange_rows(len(records), [(rows, cells)]), names, problems)

    def _split_record(self, record: bytes) -> list[str]:
        dialect = self.dialect
        column_count = len(dialect.names)
        if len(record) > MAX_RECORD_BYTES:
            raise ValueError(RECORD_TOO_LONG)
        try:
            line = record.decode()
        except UnicodeDecodeError as error:
            raise ValueError(
                f"not UTF-8 at byte {error.start}; set source.encoding to the file's encoding"
            ) from None
        try:
            # The reader consumes the second line only if a quote is not closed.
            reader = csv.reader([line, ""], delimiter=dialect.separator, skipinitialspace=True)
            cells = next(reader) or [""]
        except csv.Error:
            raise ValueError("a carriage return inside a cell with no quotes") from None
        if reader.line_num > 1:
            raise ValueError("a quote is not closed")
        if len(cells) < column_count or any(cell.strip() for cell in cells[column_count:]):
            raise ValueError(f"{len(cells)} cells where the file has {column_count} columns")
        if dialect.decimal == ",":
            for column in dialect.numeric_columns:
                cells[column] = convert_decimal_comma(cells[column])
        return cells[:column_count]


class CsvFormat(TextFormat):
    comment_marks = b"`"  # A row may start with # or /.
    may_have_header = True

    def __init__(self, sample: bytes, source_name: str, options: ReadOptions) -> None:
        super().__init__(sample, source_name, options)
        self.dialect = detect_dialect(sample.decode(errors="replace"), source_name, options)
        self.header_line_count = self.dialect.header_line_count
        self.separator = self.dialect.separator
        self.column_count = self.dialect.column_count
        try:
            self.decoder = CsvDecoder(self.dialect)
        except ValueError as error:
            raise UserError(f"{source_name}: the header has {error}") from None

    @staticmethod
    def matches_lines(lines: list[bytes]) -> bool:
        return True

    def classify_last_record(self, text: str, sample: bytes) -> Completeness:
        return classify_last_row(text, sample, self.dialect, self.options.expected_header_names)


def _find_utf8_records(records: Records) -> NDArray[np.bool_]:
    return np.array([_is_utf8(np.frombuffer(record, np.uint8)) for record in records.get_records()])


def _is_utf8(data: Bytes) -> bool:
    if data.max() < 0x80:
        return True
    try:
        str(data.data, "utf-8")
    except UnicodeDecodeError:
        return False
    return True
