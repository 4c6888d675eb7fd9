"""Parses the regular rows of a table with polars, which is slow to import and so is lazy."""

import itertools
from typing import TYPE_CHECKING

from connectors.data.block import DecodeHints
from connectors.data.missing_values import POLARS_NULL_VALUES
from connectors.formats.csv_dialect import Dialect
from connectors.formats.locale_numbers import DECIMAL_MARK_PATTERN, convert_decimal_comma

if TYPE_CHECKING:
    import polars as pl

NUMERIC_RETRY_BLOCK_COUNT = 16


def parse_frame(text: bytes, dialect: Dialect, hints: DecodeHints) -> "pl.DataFrame | None":
    """Return Float64 and String columns, named by index, or None if polars cannot parse `text`.

    The fields that `hints` lists are tried as numbers. If that fails, every column is text.
    """
    import polars as pl

    # polars would parse the thousands separator of a decimal-comma file as a decimal point.
    has_decimal_comma = dialect.decimal == "," and dialect.separator != "," and b"." not in text
    can_parse_numbers = has_decimal_comma or dialect.decimal == "."
    attempts: list[frozenset[str]] = [frozenset()]
    hints.text_block_count -= 1
    if hints.text_block_count <= 0:
        attempts.insert(0, hints.numeric_fields if can_parse_numbers else frozenset())
    for numeric_fields in attempts:
        try:
            frame = pl.read_csv(
                text,
                has_header=False,
                separator=dialect.separator,
                decimal_comma=has_decimal_comma,
                schema=_build_schema(dialect.names, numeric_fields),
                null_values=list(POLARS_NULL_VALUES) if hints.has_null_markers else None,
                quote_char='"' if b'"' in text else None,
            )
        except pl.exceptions.PolarsError:
            hints.text_block_count = NUMERIC_RETRY_BLOCK_COUNT if hints.has_null_markers else 0
            hints.has_null_markers = True
            continue
        if dialect.decimal != ",":
            return frame
        text_columns = [
            str(index)
            for index in dialect.numeric_columns
            if dialect.names[index] not in numeric_fields
        ]
        return _convert_decimal_commas(frame, text_columns) if text_columns else frame
    return None


def _build_schema(names: list[str], numeric_fields: frozenset[str]) -> "dict[str, pl.DataType]":
    import polars as pl

    number_type = pl.Float64()
    text_type = pl.String()
    return {
        str(index): number_type if name in numeric_fields else text_type
        for index, name in enumerate(names)
    }


def _convert_decimal_commas(frame: "pl.DataFrame", column_names: list[str]) -> "pl.DataFrame":
    import polars as pl

    has_marks = frame.select(pl.col(column_names).str.contains(DECIMAL_MARK_PATTERN).any()).row(0)
    for name in itertools.compress(column_names, has_marks):
        rows = frame[name].str.contains(DECIMAL_MARK_PATTERN).arg_true()
        cells = [convert_decimal_comma(cell) for cell in frame[name].gather(rows)]
        frame = frame.with_columns(frame[name].scatter(rows, cells))
    return frame
