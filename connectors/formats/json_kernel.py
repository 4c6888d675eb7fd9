"""Flattens yyjson's documents to cells. `from_python.decode_dicts` is its fallback and oracle."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from connectors.data.block import LIST_ITEM, MAX_NAME_LENGTH, MAX_RECORD_BYTES, NO_TEXT
from connectors.data.from_python import (
    EXACT_INTEGER_LIMIT,
    MAX_DEPTH,
    MAX_FLATTENED_LENGTH,
    MAX_RECORD_VALUES,
)
from connectors.formats.json_names import TABLE_FULL, NameTable, intern_name
from connectors.native import yyjson
from connectors.native.jit import (
    Buffer,
    Bytes,
    Floats,
    Int32s,
    Ints,
    Kernel,
    jit_function,
    jit_inline,
    make_array_type,
)
from connectors.native.memory import get_address, load_word, store_word
from connectors.native.yyjson import BOOLEAN, LIST, NULL, NUMBER, OBJECT, STRING, VALUE_BYTES

POINT, MINUS, ZERO = b".-0"
DECLINED = -1
IN_OBJECT = -1  # The item index of a container that is not a list.
REMAINING_COUNT, ITEM_INDEX, PREFIX_LENGTH = range(3)  # The columns of `Scratch.stack`.


class CellBuffers(NamedTuple):
    """The kernel's output. See `Cells`."""

    row_offsets: Ints  # (row_count + 1,)
    name_ids: Int32s  # (max_cell_count,)
    numbers: Floats  # (max_cell_count,)
    texts: Int32s  # (max_cell_count,)
    text_starts: Ints  # (max_cell_count + 1,)
    text: Buffer  # (byte_count + 8,)
    is_declined: Buffer  # (row_count,)

    @classmethod
    def allocate_buffers(
        cls, row_count: int, max_cell_count: int, byte_count: int
    ) -> "CellBuffers":
        return cls(
            row_offsets=np.empty(row_count + 1, np.int64),
            name_ids=np.empty(max_cell_count, np.int32),
            numbers=np.empty(max_cell_count),
            texts=np.empty(max_cell_count, np.int32),
            text_starts=np.empty(max_cell_count + 1, np.int64),
            text=np.empty(byte_count + 8, np.uint8),
            is_declined=np.empty(row_count, np.uint8),
        )


class Scratch(NamedTuple):
    pool: Buffer  # yyjson's memory for one record.
    path: Buffer  # (MAX_NAME_LENGTH + 64,) The current dotted name.
    stack: Annotated[NDArray[np.int64], make_array_type(np.int64, 2)]  # (MAX_DEPTH, 3)

    @classmethod
    def allocate_buffers(cls, max_record_length: int) -> "Scratch":
        return cls(
            pool=yyjson.allocate_pool(min(max_record_length, MAX_RECORD_BYTES)),
            path=np.empty(MAX_NAME_LENGTH + 64, np.uint8),
            stack=np.empty((MAX_DEPTH, 3), np.int64),
        )


@jit_inline
def _copy_words(source: int, size: int, target: int) -> None:
    """Copy `size` bytes between addresses, in whole words. Both need 8 bytes of padding."""
    store_word(target, load_word(source))
    offset = 8
    while offset < size:
        store_word(target + offset, load_word(source + offset))
        offset += 8


@jit_function
def _write_integer(bits: int, is_signed: bool, text: Buffer, start: int) -> int:
    """Write a 64-bit integer in decimal at `text[start]`, and return its end."""
    if is_signed and bits < 0:
        text[start] = MINUS
        start = start + 1
        bits = -bits
    ten = np.uint64(10)
    quotient = np.uint64(bits)
    end = start + 1
    while quotient >= ten:
        quotient = quotient // ten
        end = end + 1
    quotient = np.uint64(bits)
    for index in range(end - 1, start - 1, -1):
        text[index] = np.uint64(ZERO) + quotient % ten
        quotient = quotient // ten
    return end


@jit_inline
def _write_cell(
    value: int, is_list_text: bool, buffers: CellBuffers, cell: int, text_count: int
) -> int:
    """Store the scalar `value` in `cell`, and return the new text count."""
    index = np.uint64(cell)
    value_type = yyjson.get_type(value)
    tag = yyjson.get_tag(value)
    if value_type == NUMBER:
        number = yyjson.get_float(value)
    else:
        number = 1.0 * (tag == yyjson.TRUE) if value_type == BOOLEAN else math.nan
    if value_type != STRING and (tag == yyjson.REAL or not abs(number) >= EXACT_INTEGER_LIMIT):
        buffers.numbers[index] = number
        buffers.texts[index] = NO_TEXT
        return text_count
    start = buffers.text_starts[text_count]
    if value_type == STRING:
        target = get_address(buffers.text) + start
        _copy_words(yyjson.get_payload(value), yyjson.get_length(value), target)
        end = start + yyjson.get_length(value)
    else:
        end = _write_integer(yyjson.get_payload(value), tag == yyjson.SIGNED, buffers.text, start)
    buffers.numbers[index] = LIST_ITEM if is_list_text else math.nan
    buffers.texts[index] = text_count
    buffers.text_starts[text_count + 1] = end
    return text_count + 1


@jit_inline
def _flatten_object(
    value: int, row: int, names: NameTable, buffers: CellBuffers, text_count: int, scratch: Scratch
) -> tuple[int, int]:
    """Append an object's cells. Return the cell count (or DECLINED, TABLE_FULL) and text count."""
    cell = buffers.row_offsets[row]
    path = get_address(scratch.path)
    stack = scratch.stack
    name_id = 0
    remaining_count = yyjson.get_length(value)
    item_index = IN_OBJECT
    prefix_length = 0
    depth = 0
    names_length = 0
    while remaining_count or depth:
        if not remaining_count:
            depth -= 1
            remaining_count = stack[depth, REMAINING_COUNT]
            item_index = stack[depth, ITEM_INDEX]
            prefix_length = stack[depth, PREFIX_LENGTH]
            continue
        remaining_count = remaining_count - 1
        value = value + VALUE_BYTES
        is_list_text = False
        if item_index >= 0:
            # A text has the name of its list. Any other item's name ends in its index.
            is_list_text = yyjson.get_type(value) == STRING
            if is_list_text:
                name_length = prefix_length - 1
            else:
                name_length = _write_integer(item_index, False, scratch.path, prefix_length)
            item_index += 1
        else:
            key_length = yyjson.get_length(value)
            name_length = prefix_length + key_length
            if name_length <= MAX_NAME_LENGTH:
                _copy_words(yyjson.get_payload(value), key_length, path + prefix_length)
            value += VALUE_BYTES
        names_length += name_length
        is_too_large = (
            cell - buffers.row_offsets[row] + remaining_count >= MAX_RECORD_VALUES
            or names_length > MAX_FLATTENED_LENGTH
        )
        if is_too_large or not 0 < name_length <= MAX_NAME_LENGTH:
            return DECLINED, 0
        name_id = intern_name(names, path, name_length, name_id + 1)
        value_type = yyjson.get_type(value)
        if name_id == TABLE_FULL:
            return TABLE_FULL, 0
        if value_type < NULL or (names.last_row[np.uint32(name_id)] > row and not is_list_text):
            return DECLINED, 0
        names.last_row[np.uint32(name_id)] = row + 1
        if value_type < LIST:
            buffers.name_ids[np.uint64(cell)] = name_id
            names.has_cell[np.uint32(name_id)] = True
            text_count = _write_cell(value, is_list_text, buffers, cell, text_count)
            cell = cell + 1
        elif depth + 1 < MAX_DEPTH:
            stack[depth, REMAINING_COUNT] = remaining_count
            stack[depth, ITEM_INDEX] = item_index
            stack[depth, PREFIX_LENGTH] = prefix_length
            remaining_count = yyjson.get_length(value)
            item_index = 0 if value_type == LIST else IN_OBJECT
            prefix_length = name_length + 1
            scratch.path[name_length] = POINT
            depth = depth + 1
        else:
            return DECLINED, 0
    return cell, text_count


@Kernel
def parse_objects(
    data: Bytes, starts: Ints, ends: Ints, names: NameTable, buffers: CellBuffers, scratch: Scratch
) -> int:
    """Fill `buffers`, and return the text count, or TABLE_FULL if `names` is too small.

    It declines a record that is not an object, exceeds a limit, or has a duplicate key or a
    number of over 64 bits.

    Shapes: `data` (byte_count,); `starts` and `ends` (row_count,).
    """
    text_count = 0
    buffers.row_offsets[0] = 0
    buffers.text_starts[0] = 0
    for row in range(len(starts)):
        size = ends[row] - starts[row]
        cell_count = DECLINED
        new_text_count = 0
        if size <= MAX_RECORD_BYTES:
            root = yyjson.parse_document(get_address(data) + starts[row], size, scratch.pool)
            if root and yyjson.get_type(root) == OBJECT:
                cell_count, new_text_count = _flatten_object(
                    root, row, names, buffers, text_count, scratch
                )
        if cell_count == TABLE_FULL:
            return TABLE_FULL
        buffers.is_declined[row] = cell_count == DECLINED
        buffers.row_offsets[row + 1] = max(cell_count, buffers.row_offsets[row])
        text_count = max(new_text_count, text_count)
    return text_count
