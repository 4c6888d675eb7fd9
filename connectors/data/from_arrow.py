"""Matrices, polars frames and Arrow tables to cells. polars is imported lazily."""

import functools
import math
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from connectors.data.arrow_strings import concatenate_strings
from connectors.data.block import NO_TEXT, Cells, Decoded
from connectors.data.from_python import decode_dicts, has_long_integers
from connectors.native.jit import Column, Floats, Int32s, Ints, Kernel

if TYPE_CHECKING:
    import polars as pl

TILE_ROW_COUNT = 32  # These rows stay in the CPU cache while a transpose fills them.


def decode_arrow(table: "pa.Table | pa.RecordBatch") -> Decoded:
    """Decode `table` to the cells that `decode_dicts` gives for its rows."""
    import polars as pl

    if any(pa.types.is_nested(dtype) or "binary" in str(dtype) for dtype in table.schema.types):
        # A map's keys are data, so these names are not marked as a table's columns.
        return decode_dicts(table.to_pylist(maps_as_pydicts="lossy"))
    frame = pl.DataFrame([_cast_column(column) for column in pl.DataFrame(table).get_columns()])
    return Decoded(convert_frame(frame), frame.columns, {}, is_table=True)


def convert_matrix(matrix: NDArray[np.float64]) -> Cells:
    """Return one cell for each number of `matrix` (row_count, column_count)."""
    row_count, column_count = matrix.shape
    row_capacity = 1 << max(row_count - 1, 0).bit_length()
    row_offsets, fields, texts = _build_dense_layout(column_count, row_capacity)
    return Cells.from_offsets(
        row_offsets[: row_count + 1], fields[: matrix.size], matrix.ravel(), texts[: matrix.size]
    )


def convert_frame(frame: "pl.DataFrame") -> Cells:
    """Return one cell for each row and column. The columns must be Float64 or String."""
    import polars as pl

    is_text = np.array([type(dtype) is pl.String for dtype in frame.dtypes])
    columns = frame.get_columns()
    if not is_text.any():
        numbers = frame.to_numpy(order="fortran").ravel("F")
    elif is_text.all():
        numbers = np.zeros(0)
    else:
        numbers = pl.concat(compress(columns, ~is_text)).to_numpy()
    numbers.flags.writeable = False
    matrix = np.empty(frame.shape)
    _transpose_columns(numbers, np.flatnonzero(~is_text), frame.width, matrix.ravel())
    cells = convert_matrix(matrix)
    if not is_text.any():
        return cells
    # The texts are stored in column-major order.
    first_row_texts = np.where(is_text, (np.cumsum(is_text) - 1) * frame.height, NO_TEXT)
    texts = np.empty(matrix.size, np.int32)
    _fill_text_indices(first_row_texts.astype(np.int32), texts)
    text_starts, text = concatenate_strings(pl.concat(compress(columns, is_text)))
    return cells._replace(texts=texts, text_starts=text_starts, text=text).make_read_only()


def _cast_column(column: "pl.Series") -> "pl.Series":
    """Return `column` as Float64 or String."""
    import polars as pl

    dtype = column.dtype
    is_integer = dtype.is_integer() or (isinstance(dtype, pl.Decimal) and not dtype.scale)
    if is_integer and has_long_integers(np.array([column.min() or 0, column.max() or 0], float)):
        return column.cast(pl.String)
    if isinstance(dtype, pl.Duration):
        return column.dt.total_microseconds() / 1e6
    if isinstance(dtype, pl.Datetime):  # As Python prints it, with no zero fraction.
        text = column.dt.cast_time_unit("us").cast(pl.String)
        return text.str.replace(".000000", "", literal=True)
    return column.cast(pl.Float64 if dtype.is_numeric() else pl.String)


@functools.lru_cache(maxsize=2)
def _build_dense_layout(column_count: int, row_count: int) -> tuple[Ints, Int32s, Int32s]:
    """Return the row offsets, fields and texts of a matrix. Callers must not modify them."""
    fields = np.tile(np.arange(column_count, dtype=np.int32), row_count)
    return np.arange(row_count + 1) * column_count, fields, np.full_like(fields, NO_TEXT)


@Kernel
def _fill_text_indices(first_row: Int32s, texts: Int32s) -> None:
    """Fill `texts` (row_count * column_count,) with `first_row` (column_count,) plus the row."""
    for row in range(len(texts) // len(first_row)):
        row_texts = texts[row * len(first_row) :]
        for column in range(np.uint64(len(first_row))):
            first = first_row[column]
            row_texts[column] = np.int32(first + row) if first >= 0 else np.int32(NO_TEXT)


@Kernel
def _transpose_columns(
    numbers: Column, target_columns: Ints, column_count: int, matrix: Floats
) -> None:
    """Copy column-major `numbers` to `target_columns` of row-major `matrix`. The rest get NaN.

    polars' `to_numpy(order="c")` is slower for mixed frames (126 ns a row of click data, against
    112) and narrow ones (12 ns against 4), though faster for wide numeric ones (29 against 41).

    Shapes: `numbers` (numeric_count * row_count,); `target_columns` (numeric_count,);
    `matrix` (row_count * column_count,).
    """
    row_count = len(matrix) // column_count
    for start in range(0, row_count, TILE_ROW_COUNT):
        end = min(start + TILE_ROW_COUNT, row_count)
        if len(target_columns) < column_count:
            for index in range(np.uint64(start * column_count), np.uint64(end * column_count)):
                matrix[index] = math.nan
        for source_column, target_column in enumerate(target_columns):
            for row in range(start, end):
                number = numbers[np.uint64(source_column * row_count + row)]
                matrix[np.uint64(row * column_count + target_column)] = number
