"""LIBSVM lines: a label, then index:value pairs. Index 7 becomes the sparse field `#7`.

The grammar is written twice. `LINE` and `parse_line` define it: they are the fallback for every
line that the kernel declines, the only source of errors, and the kernel's oracle in the tests.
The kernel accepts only lines of plain numbers, and is about 70 times as fast.
"""

import math
import re

import numpy as np

from connectors.data.block import (
    MAX_FIELDS,
    MAX_RECORD_BYTES,
    NO_TEXT,
    Block,
    Cells,
    Decoded,
    DecodeHints,
)
from connectors.data.records import Records
from connectors.formats.decoder import FastResult, decode_each_record, decode_with_fallback
from connectors.formats.framing import NEWLINE, SPACE, count_byte
from connectors.formats.locale_numbers import is_number
from connectors.formats.text_format import Completeness, TextFormat
from connectors.native import yyjson
from connectors.native.jit import Buffer, Bytes, Floats, Int32s, Ints, Kernel, jit_inline
from connectors.native.memory import get_address
from connectors.source import RawBatch

LINE = re.compile(rb"\s*[^\s:]+(\s+qid:\d+)?(\s+\d+:[^\s:]+)*\s*(#.*)?\s*")
LABEL_FIELD = "label"
INVALID_LINE = "not a LIBSVM line: a label, then index:value pairs"
COLON, HASH, PLUS, MINUS, POINT, ZERO, NINE, TAB, CARRIAGE_RETURN = b":#+-.09\t\r"
MAX_NUMBER_BYTES = 40
MAX_UNSORTED_PAIRS = 2000  # The kernel's search for a duplicate index is quadratic.


class LibsvmDecoder:
    """Decodes LIBSVM lines. Each record must end in a newline.

    >>> from connectors.formats.framing import create_batch
    >>> LibsvmDecoder().decode(create_batch(b"+1 7:0.5\\n"), DecodeHints()).cells.numbers.tolist()
    [1.0, 0.5]
    """

    def decode(self, batch: RawBatch, hints: DecodeHints) -> Block:
        decoded = decode_with_fallback(batch.records, _parse_with_kernel, _parse_with_python)
        return Block.from_decoded(decoded, batch.origin, batch.times)


class LibsvmFormat(TextFormat):
    decoder = LibsvmDecoder()

    @staticmethod
    def matches_lines(lines: list[bytes]) -> bool:
        match_count = sum(b":" in line and bool(LINE.fullmatch(line)) for line in lines)
        return 2 * match_count >= len(lines) and b"," not in lines[-1]

    def classify_last_record(self, text: str, sample: bytes) -> Completeness:
        if not LINE.fullmatch(text.encode().strip()):
            return Completeness.MALFORMED
        is_valid = "#" in text or is_number(text.split()[-1].rpartition(":")[2])
        return Completeness.UNKNOWN if is_valid else Completeness.MALFORMED


def parse_line(line: bytes) -> dict[str, str | float]:
    """Return the sample in `line`, or raise a ValueError that quotes none of the line."""
    if not LINE.fullmatch(line):
        raise ValueError(INVALID_LINE)
    try:
        label, *pairs = line.partition(b"#")[0].decode().split()
        sample: dict[str, str | float] = {LABEL_FIELD: label}
        for pair in pairs:
            index, _, value = pair.partition(":")
            if index != "qid":
                sample[f"#{int(index)}"] = math.nan if value == "?" else float(value)
    except ValueError:
        raise ValueError(INVALID_LINE) from None
    return sample


def _parse_with_python(lines: list[bytes], known_names: list[str]) -> Decoded:
    return decode_each_record(parse_line, lines, known_names)


def _parse_with_kernel(records: Records) -> FastResult:
    yyjson.verify_value_layout()
    max_cell_count = count_byte(records.data, COLON) + len(records)
    row_offsets = np.zeros(len(records) + 1, np.int64)
    fields = np.empty(max_cell_count, np.int32)
    numbers = np.empty(max_cell_count)
    scratch = np.empty(2 * MAX_NUMBER_BYTES, np.uint8)
    _parse_lines(records.data, records.starts, row_offsets, fields, numbers, scratch)
    cell_count = row_offsets[-1]
    texts = np.full(cell_count, NO_TEXT, np.int32)
    cells = Cells.from_offsets(row_offsets, fields[:cell_count], numbers[:cell_count], texts)
    is_too_long = records.lengths > MAX_RECORD_BYTES
    if is_too_long.any():
        cells = cells.clear_rows(np.flatnonzero(is_too_long).tolist())
    declined_rows = np.flatnonzero(cells.starts == cells.ends)
    return FastResult(cells, [LABEL_FIELD], np.arange(len(records)), declined_rows)


@jit_inline
def _is_space(byte: int) -> bool:
    return byte == SPACE or TAB <= byte <= CARRIAGE_RETURN


@jit_inline
def _parse_number(data: Bytes, start: int, scratch: Buffer) -> tuple[float, int]:
    """Return the number at `start` (NaN if there is none) and its end."""
    start += data[np.uint64(start)] == PLUS and data[start + 1] != MINUS  # JSON has no plus sign.
    value = get_address(scratch)
    text_address = get_address(data) + start
    end_address = yyjson.parse_number(text_address, value)
    if not end_address:
        # JSON requires a digit before a point, so parse a copy with a leading zero.
        sign_length = int(data[start] == MINUS)
        copy = scratch[yyjson.VALUE_BYTES :]
        if data[start + sign_length] != POINT:
            return math.nan, start
        size = min(MAX_NUMBER_BYTES, len(data) - start)
        copy[0] = MINUS
        copy[sign_length] = ZERO
        copy[size + 1] = 0
        for index in range(sign_length, size):
            copy[index + 1] = data[start + index]
        text_address = get_address(copy) + 1
        end_address = yyjson.parse_number(get_address(copy), value)
    if not end_address:
        return math.nan, start
    return yyjson.get_float(value), start + end_address - text_address


@jit_inline
def _may_have_duplicates(fields: Int32s, start: int, end: int) -> bool:
    if end - start > MAX_UNSORTED_PAIRS:
        return True
    has_duplicate = False
    for cell in range(np.uint64(start), np.uint64(end)):
        for other_cell in range(np.uint64(start), cell):
            has_duplicate |= fields[other_cell] == fields[cell]
    return has_duplicate


@Kernel
def _parse_lines(
    data: Bytes, starts: Ints, row_offsets: Ints, fields: Int32s, numbers: Floats, scratch: Buffer
) -> None:
    """Write each line's cells: the label as field 0, index N as ~N. A declined line gets none.

    Shapes: `data` (byte_count,); `starts` (row_count,); `row_offsets` (row_count + 1,);
    `fields` and `numbers` (max_cell_count,); `scratch` (2 * MAX_NUMBER_BYTES,).
    """
    for row in range(len(starts)):
        offset = starts[row]
        cell = row_offsets[row]
        previous_index = -1
        is_sorted = True
        field = 0
        row_offsets[row + 1] = cell
        while data[offset] != NEWLINE and _is_space(data[offset]):
            offset += 1
        while True:
            number, offset = _parse_number(data, offset, scratch)
            if math.isnan(number) or not _is_space(data[np.uint64(offset)]):
                break
            fields[np.uint64(cell)] = field
            numbers[np.uint64(cell)] = number
            cell = cell + 1
            while data[np.uint64(offset)] != NEWLINE and _is_space(data[np.uint64(offset)]):
                offset += 1
            index = 0
            index_start = offset
            while ZERO <= data[np.uint64(offset)] <= NINE and index < MAX_FIELDS:
                index = 10 * index + data[np.uint64(offset)] - ZERO
                offset = offset + 1
            if offset == index_start and (data[offset] == NEWLINE or data[offset] == HASH):
                if is_sorted or not _may_have_duplicates(fields, row_offsets[row], cell):
                    row_offsets[row + 1] = cell
                break
            if offset == index_start or data[np.uint64(offset)] != COLON or index >= MAX_FIELDS:
                break
            is_sorted = is_sorted & (index > previous_index)
            previous_index = index
            offset = offset + 1
            field = ~index
