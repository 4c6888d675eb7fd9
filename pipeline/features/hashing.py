"""Maps categories, words and crosses to hash buckets, and buckets to slots."""

import numpy as np

from connectors.data.block import Cells
from connectors.data.field_index import MIN_PUBLIC_COUNT
from connectors.native.jit import Ints, jit_function, jit_inline
from connectors.native.memory import prefetch_element
from pipeline.features.characters import hash_number
from pipeline.features.field_stats import MAX_DISTINCT, UNSCALED_BOUND, Field
from pipeline.features.layout import (
    BUCKET_COUNT,
    LEARN,
    PENDING_NAME_COUNT,
    SLOT_COUNT,
    TRACKED_VALUE_COUNT,
    VALUE_TABLE_SIZE,
    EncoderScratch,
    EncoderState,
    Examples,
    Index,
)
from pipeline.features.value_types import DATE, TypedTexts

MAX_TRACKED_VALUES = VALUE_TABLE_SIZE * 3 // 4
PREFETCH_DISTANCE = 128  # In features.


@jit_inline
def combine_hashes(first: int, second: int) -> int:
    """Combine two 32-bit hashes with MurmurHash3's finalizer."""
    digest = (first * 0x9E3779B1 + second) & 0xFFFFFFFF
    digest = ((digest ^ (digest >> 16)) * 0x85EBCA6B) & 0xFFFFFFFF
    digest = ((digest ^ (digest >> 13)) * 0xC2B2AE35) & 0xFFFFFFFF
    return digest ^ (digest >> 16)


@jit_inline
def is_category(field: Field, kind: int) -> bool:
    """Dates rarely repeat, so they are categories only if the field's type is declared."""
    return kind != DATE or field["declared"]


@jit_inline
def hash_cell(cells: Cells, typed: TypedTexts, cell: Index, number: float) -> int:
    text_index = cells.texts[cell]
    return typed.values[np.uint32(text_index)]["hash"] if text_index >= 0 else hash_number(number)


@jit_inline
def get_bucket(field: Field, value_hash: int) -> int:
    return combine_hashes(field["hash"], value_hash) & (BUCKET_COUNT - 1)


@jit_inline
def allocate_slot(state: EncoderState, bucket: int) -> int:
    slot = state.counters[SLOT_COUNT]
    state.counters[SLOT_COUNT] = slot + 1
    state.bucket_of_slot[slot] = bucket
    return slot


@jit_inline
def _increment_value_count(table: Ints, counters: Ints, field: Field, value_hash: int) -> bool:
    """Return True when the value's count reaches MIN_PUBLIC_COUNT, where it saturates.

    `table` uses linear probing. An entry has a 56-bit key and an 8-bit count.
    """
    key = ((np.int64(field["key"]) ^ value_hash) * 0x2545F4914F6CDD1D) & ~0xFF
    # A field's entries stay within a few pages.
    index = (field["hash"] + ((key >> 40) & 0xFFF)) & (VALUE_TABLE_SIZE - 1)
    if table[np.uint64(index)] == key | MIN_PUBLIC_COUNT:
        return False
    while table[index] and table[index] & ~0xFF != key:
        index = (index + 1) & (VALUE_TABLE_SIZE - 1)
    if not table[index]:
        field["distinct"] += 1
        if counters[TRACKED_VALUE_COUNT] >= MAX_TRACKED_VALUES:
            return False
        table[index] = key
        counters[TRACKED_VALUE_COUNT] += 1
    if table[index] & 0xFF == MIN_PUBLIC_COUNT:
        return False
    table[index] += 1
    return table[index] & 0xFF == MIN_PUBLIC_COUNT


@jit_inline
def is_duplicate_feature(field: Field, examples: Examples, start: int, position: int) -> bool:
    """Return whether the feature at `position` also occurs earlier, from `start` on."""
    if start == position or field["distinct"] > MAX_DISTINCT:
        return False
    earlier = position - 1
    while earlier >= start and examples.slots[earlier] != examples.slots[position]:
        earlier -= 1
    return earlier >= start


@jit_inline
def track_value_frequency(
    state: EncoderState,
    scratch: EncoderScratch,
    field: Field,
    value_hash: int,
    origin: tuple[Index, int, int],
) -> None:
    """Count a value of a low-cardinality field, and queue its name once it is frequent."""
    if field["distinct"] <= MAX_DISTINCT and _increment_value_count(
        state.value_counts, state.counters, field, value_hash
    ):
        pending_names = scratch.pending_names
        index = state.counters[PENDING_NAME_COUNT]
        pending_names[index, 0] = origin[0]
        pending_names[index, 1] = get_bucket(field, value_hash)
        pending_names[index, 2] = origin[1]
        pending_names[index, 3] = origin[2]
        state.counters[PENDING_NAME_COUNT] += 1


@jit_function
def append_crosses(
    state: EncoderState, examples: Examples, scratch: EncoderScratch, start: int, end: int
) -> int:
    """Append the product of each pair of features in [start, end) that a cross matches.

    Return the row's new end.
    """
    operands = scratch.cross_operands
    feature_count = end - start
    right_count = 0
    for j in range(feature_count):
        if state.fields[operands[j, 0]]["right"]:
            operands[right_count, 2] = j
            right_count += 1
    for i in range(feature_count):
        left = state.fields[operands[i, 0]]
        for right_index in range(right_count if left["left"] else 0):
            j = operands[right_index, 2]
            right = state.fields[operands[j, 0]]
            is_duplicate = j < i and right["left"] & left["right"] != 0
            if left["left"] & right["right"] and left["key"] != right["key"] and not is_duplicate:
                left_hash = operands[i, 1]
                right_hash = operands[j, 1]
                digest = combine_hashes(min(left_hash, right_hash), max(left_hash, right_hash))
                examples.slots[end] = ~(digest & (BUCKET_COUNT - 1))
                product = examples.values[start + i] * examples.values[start + j]
                examples.values[end] = min(max(product, -UNSCALED_BOUND), UNSCALED_BOUND)
                end += 1
    return end


@jit_function
def resolve_slots(
    state: EncoderState, examples: Examples, actions: Ints, first_row: int, end_row: int
) -> None:
    """Replace the rows' complemented buckets with slots. Over many rows, cache misses overlap."""
    slots = examples.slots
    slot_of_bucket = state.slot_of_bucket
    end = np.uint64(examples.starts[end_row])
    for row in range(first_row, end_row):
        for position in range(np.uint64(examples.starts[row]), np.uint64(examples.starts[row + 1])):
            prefetched = min(position + np.uint64(PREFETCH_DISTANCE), end - np.uint64(1))
            prefetch_element(slot_of_bucket, 4 * max(~slots[prefetched], 0))
            bucket = ~slots[position]
            if bucket >= 0:
                slot = slot_of_bucket[np.uint32(bucket)]
                if not slot and actions[row] == LEARN:
                    slot = allocate_slot(state, bucket)
                    slot_of_bucket[bucket] = slot
                elif not slot:
                    examples.values[position] = 0.0
                slots[position] = slot
