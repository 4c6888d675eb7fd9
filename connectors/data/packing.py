"""Cells and records as Arrow binary columns, whose rows are fast to store and to reorder."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from connectors.data.block import NO_TEXT, Cells, compute_offsets, gather_spans
from connectors.native.jit import Ints, ScalarT


def pack_cells(cells: Cells) -> dict[str, pa.Array]:
    """Return columns with one value for each row. A text cell has the complement of its field."""
    row_offsets, fields, numbers, texts = cells.gather_rows()
    text_cells = np.flatnonzero(texts >= 0)
    if len(text_cells):
        fields = np.where(texts >= 0, ~fields, fields)
    starts = cells.text_starts[texts[text_cells]]
    ends = cells.text_starts[texts[text_cells] + 1]
    lengths = ends - starts
    text_offsets = np.searchsorted(text_cells, row_offsets)
    byte_offsets = compute_offsets(lengths)[text_offsets]
    return {
        "fields": pack_column(fields, row_offsets),
        "numbers": pack_column(numbers, row_offsets),
        "lengths": pack_column(lengths.astype(np.int32), text_offsets),
        "text": pack_column(gather_spans(cells.text, starts, ends), byte_offsets),
    }


def unpack_cells(table: pa.Table) -> Cells:
    """Return the cells in a table that has the columns of `pack_cells`."""
    fields, row_offsets = _unpack_column(table["fields"], np.int32)
    fields = fields.copy()
    lengths = _unpack_column(table["lengths"], np.int32)[0]
    texts = np.full(len(fields), NO_TEXT, np.int32)
    if len(lengths):
        text_cells = np.flatnonzero(fields < 0)
        fields[text_cells] = ~fields[text_cells]
        texts[text_cells] = np.arange(len(text_cells))
    numbers = _unpack_column(table["numbers"], np.float64)[0]
    text = _unpack_column(table["text"], np.uint8)[0]
    return Cells.from_offsets(row_offsets, fields, numbers, texts, compute_offsets(lengths), text)


def pack_column(values: np.ndarray, offsets: Ints) -> pa.Array:
    """Return a column whose row r is the bytes of `values[offsets[r]:offsets[r + 1]]`."""
    buffers = [None, pa.py_buffer(offsets * values.itemsize), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def _unpack_column(column: pa.ChunkedArray, dtype: type[ScalarT]) -> tuple[NDArray[ScalarT], Ints]:
    """Return the arguments of `pack_column`."""
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(array) + 1, array.offset * 8)
    values = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]].view(dtype)
    return values, (offsets - offsets[0]) // values.itemsize
