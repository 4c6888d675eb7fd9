"""Encodes consecutive rows with the same schema one field at a time.

This keeps a field's statistics in registers. Fields whose types are inferred do not depend on each
other, so the result equals that of the row loop. Every function here is inlined, since a call would
copy over a hundred words of array descriptors for each run.
"""

import math

import numpy as np

from connectors.data.block import Cells
from connectors.native.jit import jit_inline
from connectors.native.memory import prefetch_element
from pipeline.features.field_stats import CATEGORICAL, NUMERIC, TYPE_INFERENCE_SAMPLE_COUNT, Field
from pipeline.features.hashing import MAX_TRACKED_VALUES, hash_cell, is_category
from pipeline.features.layout import (
    IS_SCALED,
    LEARN,
    SAMPLE_COUNT,
    TRACKED_VALUE_COUNT,
    EncoderScratch,
    EncoderState,
    Examples,
)
from pipeline.features.transforms import StridedRange, encode_categorical, encode_numeric
from pipeline.features.validation import (
    has_same_fields,
    has_text_or_overflow,
    is_trivially_valid,
    read_cell,
)
from pipeline.features.value_types import MISSING, TypedTexts

MIN_RUN_LENGTH = 4
MAX_RUN_LENGTH = 64  # The cells of a run stay in the CPU cache.


@jit_inline
def count_same_schema_rows(
    cells: Cells, state: EncoderState, scratch: EncoderScratch, row: int, max_length: int
) -> int:
    """Return how many rows `encode_columns` can take, from an ordered and validated one; or 0."""
    start = cells.starts[row]
    cell_count = scratch.row_layout[0]["cell_count"]
    active_cell_count = scratch.row_layout[0]["active_cell_count"]
    max_length = min(max_length, MAX_RUN_LENGTH)
    # Which values a nearly full frequency table admits depends on their order.
    free_entry_count = MAX_TRACKED_VALUES - state.counters[TRACKED_VALUE_COUNT]
    if max_length < MIN_RUN_LENGTH or 0 < free_entry_count < max_length * active_cell_count:
        return 0
    if cells.ends[row + 1] != start + 2 * cell_count:
        return 0
    if not has_same_fields(cells.fields, start, start + cell_count, cell_count):
        return 0
    for rank in range(active_cell_count):
        field = state.fields[np.uint32(cells.fields[start + scratch.cell_order[rank]])]
        is_numeric = field["type"] == NUMERIC and field["slot"] != 0
        is_supported = is_numeric or field["type"] == CATEGORICAL
        if field["values"] < TYPE_INFERENCE_SAMPLE_COUNT or not is_supported:
            return 0

    length = 0
    while length < max_length and scratch.actions[row + length] == scratch.actions[row]:
        row_start = start + length * cell_count
        row_end = row_start + cell_count
        if cells.starts[row + length] != row_start or cells.ends[row + length] != row_end:
            break
        length += 1

    # One loop over all the cells is faster than a loop for each row, and usually suffices.
    all_match = has_same_fields(cells.fields, start, start + cell_count, (length - 1) * cell_count)
    all_valid = not has_text_or_overflow(cells, start, length * cell_count)
    for index in range(0 if all_match and all_valid else length):
        row_start = start + index * cell_count
        if not (all_match or has_same_fields(cells.fields, start, row_start, cell_count)):
            return index
        if not (all_valid or is_trivially_valid(cells, scratch, row_start, cell_count)):
            return index
    return length


@jit_inline
def encode_columns(
    cells: Cells,
    typed: TypedTexts,
    state: EncoderState,
    examples: Examples,
    scratch: EncoderScratch,
    row: int,
    example: int,
    row_count: int,
) -> bool:
    """Write `row_count` rows from example number `example` on. Return whether any has buckets."""
    first_position = examples.starts[example]
    cell_count = scratch.row_layout[0]["cell_count"]
    feature_count = scratch.row_layout[0]["active_cell_count"] + 1
    is_learning = scratch.actions[row] == LEARN
    sample_index = state.counters[SAMPLE_COUNT]
    updates_statistics = is_learning and state.counters[IS_SCALED] != 0
    has_missing = False
    has_buckets = False

    examples.slots[first_position] = 0
    for feature in range(1, feature_count):
        cell = cells.starts[row] + scratch.cell_order[feature - 1]
        examples.slots[first_position + feature] = state.fields[cells.fields[cell]]["slot"]
    _repeat_slots(examples, example, row_count, feature_count)

    for feature in range(1, feature_count):
        cell = cells.starts[row] + scratch.cell_order[feature - 1]
        position = first_position + feature
        field = state.fields[np.uint32(cells.fields[cell])]
        if field["type"] == CATEGORICAL:
            source = (cell, cell_count)
            target = (position, feature_count)
            has_missing |= _encode_category_column(
                cells,
                typed,
                state,
                examples,
                scratch,
                field,
                source,
                target,
                row_count,
                is_learning,
            )
            field["present"] += row_count * is_learning
            has_buckets = True
            continue
        encoded_count = 0
        while encoded_count < row_count:
            written_count, wrote_missing = encode_numeric(
                field,
                cells.numbers,
                (cell + encoded_count * cell_count, cell_count),
                examples.values,
                (position + encoded_count * feature_count, feature_count),
                max_count=row_count - encoded_count,
                sample_index=sample_index + encoded_count,
                updates_statistics=updates_statistics,
                updates_presence=is_learning,
            )
            encoded_count += written_count
            has_missing |= wrote_missing

    state.counters[SAMPLE_COUNT] += row_count * is_learning
    if has_missing:
        _remove_missing_features(examples, example, row_count)
    return has_buckets


@jit_inline
def _repeat_slots(examples: Examples, example: int, row_count: int, feature_count: int) -> None:
    """Give `row_count` examples the slots of the first one, an intercept, and their starts."""
    first_position = examples.starts[example]
    slots = examples.slots[first_position:]
    for index in range(row_count):
        row_slots = slots[index * feature_count :]
        for feature in range(np.uint64(feature_count if index else 0)):
            row_slots[feature] = slots[feature]
        examples.values[first_position + index * feature_count] = 1.0
        examples.starts[example + index + 1] = first_position + (index + 1) * feature_count


@jit_inline
def _encode_category_column(
    cells: Cells,
    typed: TypedTexts,
    state: EncoderState,
    examples: Examples,
    scratch: EncoderScratch,
    field: Field,
    source: StridedRange,
    target: StridedRange,
    row_count: int,
    is_learning: bool,
) -> bool:
    """Return whether any value is missing, which is written as NaN."""
    has_missing = False
    for index in range(row_count):
        cell = np.uint64(source[0] + index * source[1])
        position = target[0] + index * target[1]
        # A table's texts are stored by column: too many streams for the hardware prefetcher.
        prefetch_element(typed.values, (cells.texts[cell] + MAX_RUN_LENGTH) * typed.values.itemsize)
        kind, number = read_cell(cells, typed, cell)
        if kind != MISSING and is_category(field, kind):
            value_hash = hash_cell(cells, typed, cell, number)
            origin = (cell, -1, 0)
            encode_categorical(
                state, scratch, examples, field, value_hash, origin, position, position, is_learning
            )
        else:
            examples.values[position] = math.nan
            has_missing = True
    return has_missing


@jit_inline
def _remove_missing_features(examples: Examples, example: int, row_count: int) -> None:
    """Compact the examples, without the features whose value is NaN."""
    source = np.uint64(examples.starts[example])
    target = source
    for boundary in range(example + 1, example + row_count + 1):
        while source < np.uint64(examples.starts[boundary]):
            slot = examples.slots[source]
            value = examples.values[source]
            examples.slots[target] = slot
            examples.values[target] = value
            source += np.uint64(1)
            target += np.uint64(not math.isnan(value))
        examples.starts[boundary] = target
