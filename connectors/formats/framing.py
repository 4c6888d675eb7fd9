"""Finds where records start and end, and counts their cells. Nothing here parses a value.

The cell counts isolate an invalid row, which would otherwise fail a whole block in a columnar
parser, or silently shift its columns.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from connectors.data.block import compute_offsets, gather_spans
from connectors.data.origin import BaseOrigin
from connectors.data.records import Records
from connectors.native.jit import Bytes, Int32s, Ints, Kernel, jit_function, jit_inline
from connectors.source import RawBatch

NEWLINE, QUOTE, SPACE, COMMA = b'\n" ,'
IRREGULAR = -1  # The cell count of a record with a misplaced or unclosed quote.
UNCLOSED = -1
MAX_QUOTED_BYTES = 1 << 20  # A quote that is open for longer invalidates only its own line.
_memchr = types.ExternalFunction("memchr", types.uintp(types.uintp, types.intc, types.uintp))


class FramedRecords(NamedTuple):
    records: Records
    line_numbers: Ints  # (row_count,) Each record's last line, counted from 1 in the chunk.
    cell_counts: Int32s  # (row_count,)
    byte_count: int  # The bytes consumed. The rest of the chunk is inside an unclosed quote.
    line_count: int  # The lines consumed.


class _FrameBuffers(NamedTuple):
    """The kernel's output. Each array has the shape (capacity,)."""

    starts: Ints
    ends: Ints
    line_numbers: Ints
    cell_counts: Int32s


def frame_records(
    chunk: bytes,
    is_final: bool,
    separator: str = "\n",
    column_count: int = 0,
    keep_empty_rows: bool = False,
) -> FramedRecords:
    """Split whole lines into records, and skip empty ones.

    With a `column_count`, cells are counted and a quoted cell may span lines.
    """
    data = np.frombuffer(chunk, np.uint8)
    capacity = len(data) // 32 + 16
    while True:
        starts, ends, line_numbers = np.empty((3, capacity), np.int64)
        cell_counts = np.empty(capacity, np.int32)
        buffers = _FrameBuffers(starts, ends, line_numbers, cell_counts)
        row_count, byte_count, line_count = _find_records(
            data, ord(separator), column_count, is_final, keep_empty_rows, buffers
        )
        if row_count < capacity:
            break
        capacity *= 4
    records = Records(data, starts[:row_count], ends[:row_count])
    return FramedRecords(
        records, line_numbers[:row_count], cell_counts[:row_count], byte_count, line_count
    )


def create_batch(text: bytes, separator: str = "\n", column_count: int = 0) -> RawBatch:
    """Frame newline-terminated lines that are in memory, to call a decoder with no transport."""
    framed = frame_records(text, True, separator, column_count)
    origin = BaseOrigin(location={}, number_key="line", numbers=framed.line_numbers)
    return RawBatch(framed.records, origin, cell_counts=framed.cell_counts)


def drop_first_cells(
    records: Records, cell_counts: Int32s, separator: str
) -> tuple[Records, Int32s]:
    """Return a contiguous copy of the records without their first cells, and its cell counts."""
    starts = records.starts.copy()
    ends = records.ends.copy()
    cell_counts = cell_counts.copy()
    _skip_first_cells(records.data, ord(separator), starts, ends, cell_counts)
    data = np.frombuffer(gather_spans(records.data, starts, ends).tobytes(), np.uint8)
    offsets = compute_offsets(ends - starts)
    return Records(data, offsets[:-1], offsets[1:]), cell_counts


@jit_inline
def _find_line_end(data: Bytes, start: int) -> int:
    base = data.ctypes.data
    address = _memchr(base + np.uintp(start), NEWLINE, np.uintp(len(data) - start))
    return int(np.int64(address - base)) + 1 if address else len(data)


@jit_inline
def _count_two_bytes(data: Bytes, start: int, end: int, first: int, second: int) -> tuple[int, int]:
    """Return how often each of the bytes `first` and `second` occurs in `data[start:end]`."""
    first_count = np.uint32(0)
    second_count = np.uint32(0)
    for index in range(np.uint64(start), np.uint64(end)):
        first_count = np.uint32(first_count + np.uint32(data[index] == np.uint8(first)))
        second_count = np.uint32(second_count + np.uint32(data[index] == np.uint8(second)))
    return int(first_count), int(second_count)


@jit_function
def _scan_quoted_record(data: Bytes, start: int, separator: int) -> tuple[int, int, bool]:
    """Return the record's end (or UNCLOSED), its cell count, and whether its quoting is valid."""
    cell_count = 1
    is_valid = True
    index = start
    cell_start = start
    while index < len(data) and data[index] != NEWLINE:
        if data[index] == separator:
            cell_count = cell_count + 1
            cell_start = index + 1
        elif data[index] == QUOTE:
            is_valid &= index == cell_start
            while data[cell_start] == SPACE:
                cell_start += 1
            if index == cell_start:
                index += 1
                while index + 1 < len(data) and (data[index] != QUOTE or data[index + 1] == QUOTE):
                    index += 2 if data[index] == QUOTE else 1
                    if index - start > MAX_QUOTED_BYTES:
                        break
                if index + 1 >= len(data) or data[index] != QUOTE:
                    return UNCLOSED, cell_count, False
                is_valid &= data[index + 1] == separator or data[index + 1] < SPACE
        index += 1
    return min(index + 1, len(data)), cell_count, is_valid


@Kernel
def _find_records(
    data: Bytes,
    separator: int,
    column_count: int,
    is_final: bool,
    keep_empty_rows: bool,
    buffers: _FrameBuffers,
) -> tuple[int, int, int]:
    """Fill `buffers` from `data` (byte_count,). Return the counts of records, bytes and lines."""
    start = 0
    row_count = 0
    line_count = 0
    while start < len(data) and row_count < len(buffers.starts):
        end = _find_line_end(data, start)
        cell_count = 0
        record_line_count = 1
        if column_count:
            separator_count, quote_count = _count_two_bytes(data, start, end, separator, QUOTE)
            cell_count = separator_count + 1
            if quote_count:
                quoted_end, cell_count, is_valid = _scan_quoted_record(data, start, separator)
                may_close_later = not is_final and len(data) - start <= MAX_QUOTED_BYTES + 2
                if quoted_end == UNCLOSED and may_close_later:
                    break
                if quoted_end > end and is_valid and cell_count == column_count:
                    end = quoted_end
                    record_line_count = _count_two_bytes(data, start, end, NEWLINE, NEWLINE)[0]
                elif quoted_end != end or not is_valid:
                    cell_count = IRREGULAR
        content_start = start
        while content_start < end and (
            data[content_start] <= SPACE or (column_count and data[content_start] == separator)
        ):
            content_start += 1
        line_count += record_line_count
        # A blank line is a row of one missing value, but is not a row of a wider table.
        is_row = column_count == 1 or (cell_count > 1 and separator != SPACE)
        if content_start < end or (keep_empty_rows and is_row):
            buffers.starts[row_count] = start
            buffers.ends[row_count] = end
            buffers.line_numbers[row_count] = line_count
            buffers.cell_counts[row_count] = cell_count
            row_count += 1
        start = end
    return row_count, start, line_count


@Kernel
def _skip_first_cells(
    data: Bytes, separator: int, starts: Ints, ends: Ints, cell_counts: Int32s
) -> None:
    """Advance `starts` past one cell. `data` is (byte_count,); the others are (row_count,)."""
    for row in range(len(starts)):
        index = starts[row]
        while index < ends[row] - 1 and data[index] == SPACE:
            index += 1
            cell_counts[row] = IRREGULAR
        has_quotes = data[index] == QUOTE
        is_quoted = False
        while index < ends[row] - 1 and (is_quoted or data[index] != separator):
            is_quoted ^= has_quotes and data[index] == QUOTE
            index += 1
        if index < ends[row] - 1:
            starts[row] = index + 1
            cell_counts[row] = max(cell_counts[row] - 1, IRREGULAR)
        else:
            cell_counts[row] = IRREGULAR


@Kernel
def count_byte(data: Bytes, byte: int) -> int:
    """Return how often `byte` occurs in `data` (byte_count,)."""
    return _count_two_bytes(data, 0, len(data), byte, byte)[0]
