"""Reads, orders and validates a row's cells before they are encoded."""

import math

import numpy as np

from connectors.data.block import LIST_ITEM, Cells
from connectors.native.jit import Int32s, jit_function, jit_inline
from connectors.native.memory import prefetch_element
from pipeline.features.field_stats import (
    CATEGORICAL,
    IGNORED,
    NUMERIC,
    TEXT,
    Fields,
    has_other_unit,
)
from pipeline.features.layout import (
    HAS_CROSSES,
    LEARN,
    NOT_A_NUMBER,
    OTHER_UNIT,
    OUT_OF_RANGE,
    TOO_MANY_FEATURES,
    EncoderScratch,
    EncoderState,
    Index,
)
from pipeline.features.value_types import DATE, MISSING, NUMBER, QUANTITY, WORD, TypedTexts

MAX_NUMBER = 1e50
MAX_FEATURES = 1 << 22  # In one sample.
MAX_CACHED_FIELDS = 1 << 12  # A larger field table is prefetched one row ahead.
NO_ERROR = 0


@jit_inline
def read_cell(cells: Cells, typed: TypedTexts, cell: Index) -> tuple[int, float]:
    """Return the cell's value kind and its number."""
    text_index = cells.texts[cell]
    if text_index < 0:
        return MISSING if math.isnan(cells.numbers[cell]) else NUMBER, cells.numbers[cell]
    value = typed.values[np.uint32(text_index)]
    kind = int(np.int64(value["kind"]))
    return WORD if cells.numbers[cell] == LIST_ITEM and kind else kind, value["number"]


@jit_inline
def _is_text_or_overflow(cells: Cells, cell: Index) -> bool:
    return (cells.texts[cell] >= 0) | (abs(cells.numbers[cell]) > MAX_NUMBER)


@jit_inline
def has_text_or_overflow(cells: Cells, start: int, cell_count: int) -> bool:
    is_found = False
    for cell in range(np.uint64(start), np.uint64(start + cell_count)):
        is_found |= _is_text_or_overflow(cells, cell)
    return is_found


@jit_inline
def is_trivially_valid(cells: Cells, scratch: EncoderScratch, start: int, cell_count: int) -> bool:
    """Return whether each cell of an ordered row gives at most one feature, and no error."""
    flags = np.int32(0)
    for offset in range(np.uint64(cell_count)):
        is_unusual = _is_text_or_overflow(cells, np.uint64(start) + offset)
        flags = np.int32(flags | scratch.needs_validation[offset] & is_unusual)
    return flags == 0


@jit_inline
def validate_row(
    cells: Cells, typed: TypedTexts, state: EncoderState, scratch: EncoderScratch, row: int
) -> tuple[int, int]:
    """Return an error code and its details, or NO_ERROR and the row's maximum feature count."""
    feature_count = 1
    left_count = 0
    right_count = 0
    has_crosses = state.counters[HAS_CROSSES]
    start = cells.starts[row]
    cell_count = cells.ends[row] - start
    if (
        not has_crosses
        and cell_count < MAX_FEATURES
        and is_trivially_valid(cells, scratch, start, cell_count)
    ):
        return NO_ERROR, 1 + cell_count
    for cell in range(np.uint64(start), np.uint64(cells.ends[row])):
        field_id = np.uint32(cells.fields[cell])
        cell_features = 1
        if field_id >= len(state.fields):
            continue
        field = state.fields[field_id]
        if field["type"] == TEXT and cells.texts[cell] >= 0:
            text_index = cells.texts[cell]
            text_length = typed.text_starts[text_index + 1] - typed.text_starts[text_index]
            cell_features += text_length // 2
        elif IGNORED < field["type"] < CATEGORICAL:
            kind, number = read_cell(cells, typed, cell)
            if kind >= DATE and field["type"] == NUMERIC:
                return NOT_A_NUMBER, int(np.int64(field_id))
            if kind == QUANTITY:
                unit = typed.values[cells.texts[cell]]["unit"]
                is_learning = scratch.actions[row] == LEARN
                is_all_numbers = is_learning and field["numbers"] == field["values"]
                if has_other_unit(field, unit) and (field["type"] == NUMERIC or is_all_numbers):
                    details = np.int64(field_id) + (unit << 24) + (field["unit"] << 40)
                    return OTHER_UNIT, int(details)
            is_number = kind == NUMBER or kind == QUANTITY or field["type"] == NUMERIC  # noqa: SIM109
            if is_number and abs(number) > MAX_NUMBER:
                return OUT_OF_RANGE, int(np.int64(field_id))
        feature_count += cell_features
        if has_crosses:
            left_count += cell_features * (field["left"] != 0)
            right_count += cell_features * (field["right"] != 0)
    feature_count += left_count * right_count
    return (TOO_MANY_FEATURES, 0) if feature_count > MAX_FEATURES else (NO_ERROR, feature_count)


@jit_inline
def prefetch_field(cells: Cells, fields: Fields, cell: int) -> None:
    """Start to load the field record of a later cell."""
    field_id = cells.fields[np.uint64(min(cell, len(cells.fields) - 1))]
    for byte_offset in (0, 48, 96):
        prefetch_element(fields, field_id * fields.itemsize + byte_offset)


@jit_function
def order_cells(
    field_ids: Int32s, fields: Fields, start: int, cell_count: int, scratch: EncoderScratch
) -> None:
    """Set the scratch's `row_layout`, `cell_order` and `needs_validation` for a row."""
    active_count = 0
    is_sorted = True
    previous_key = np.uint64(0)
    cell_order = scratch.cell_order
    for offset in range(cell_count):
        field_id = np.uint32(field_ids[np.uint64(start + offset)])
        field_type = fields[field_id]["type"] if field_id < len(fields) else IGNORED
        needs_validation = (field_type != IGNORED) & (field_type != CATEGORICAL)
        scratch.needs_validation[np.uint64(offset)] = needs_validation
        if field_type != IGNORED:
            cell_order[np.uint64(active_count)] = offset
            active_count += 1
            is_sorted &= previous_key <= fields[field_id]["key"]
            previous_key = fields[field_id]["key"]
    if not is_sorted:
        _sort_by_key(cell_order, active_count, field_ids, fields, start)
    scratch.row_layout[0]["cell_count"] = cell_count
    scratch.row_layout[0]["active_cell_count"] = active_count


@jit_inline
def _sort_by_key(
    offsets: Int32s, count: int, field_ids: Int32s, fields: Fields, start: int
) -> None:
    """Shell sort the first `count` cell offsets by field key, then by offset."""
    gap = 1
    while gap < count // 3:
        gap = 3 * gap + 1
    while gap:
        for index in range(gap, count):
            offset = offsets[index]
            key = fields[field_ids[start + offset]]["key"]
            target = index
            while target >= gap:
                other_key = fields[field_ids[start + offsets[target - gap]]]["key"]
                if other_key < key or (other_key == key and offsets[target - gap] < offset):
                    break
                offsets[target] = offsets[target - gap]
                target -= gap
            offsets[target] = offset
        gap //= 3


@jit_inline
def has_same_fields(field_ids: Int32s, first: int, second: int, cell_count: int) -> bool:
    """Return whether the ranges of cells that start at `first` and `second` have equal fields."""
    difference = 0
    for offset in range(np.uint64(cell_count)):
        difference |= field_ids[np.uint64(first) + offset] ^ field_ids[np.uint64(second) + offset]
    return difference == 0
