"""The compiled loop from cells to sparse examples: order, validate, scale, hash and cross."""

import numpy as np

from connectors.data.block import LIST_ITEM, Cells
from connectors.native.jit import Kernel, jit_inline
from pipeline.features import field_stats
from pipeline.features.characters import find_next_word, hash_text
from pipeline.features.column_kernel import count_same_schema_rows, encode_columns
from pipeline.features.field_stats import CATEGORICAL, NUMERIC, TEXT, TYPE_INFERENCE_SAMPLE_COUNT
from pipeline.features.hashing import (
    allocate_slot,
    append_crosses,
    combine_hashes,
    hash_cell,
    is_category,
    resolve_slots,
)
from pipeline.features.layout import (
    HAS_CROSSES,
    IS_SCALED,
    LEARN,
    SAMPLE_COUNT,
    SCORE,
    EncoderScratch,
    EncoderState,
    Examples,
)
from pipeline.features.transforms import encode_categorical, encode_numeric
from pipeline.features.validation import (
    MAX_CACHED_FIELDS,
    has_same_fields,
    order_cells,
    prefetch_field,
    read_cell,
    validate_row,
)
from pipeline.features.value_types import MISSING, NUMBER, QUANTITY, TypedTexts


@Kernel
def encode_rows(
    cells: Cells,
    typed: TypedTexts,
    state: EncoderState,
    examples: Examples,
    scratch: EncoderScratch,
    first_row: int,
    end_row: int,
) -> tuple[int, int, int]:
    """Encode rows from `first_row` until `end_row`, or until `examples` is full.

    Return the next row, the capacity that it needs, and how many rows the column loop encoded.
    The argument types give the arrays' shapes.
    """
    row = first_row
    ordered_start = 0  # The first cell of the row that `scratch` describes.
    required_capacity = 0
    column_row_count = 0
    resolved_count = 0  # Examples whose buckets have been replaced with slots.
    has_buckets = False
    examples.starts[0] = 0
    while row < end_row:
        example = row - first_row
        start = cells.starts[row]
        cell_count = cells.ends[row] - start
        examples.starts[example + 1] = examples.starts[example]
        free_capacity = len(examples.slots) - examples.starts[example]
        if scratch.actions[row] > SCORE:
            row += 1
            continue
        if cell_count > len(examples.slots):
            required_capacity = cell_count
            break
        if cell_count != scratch.row_layout[0]["cell_count"] or not has_same_fields(
            cells.fields, ordered_start, start, cell_count
        ):
            order_cells(cells.fields, state.fields, start, cell_count, scratch)
            ordered_start = start
        error_code, details = validate_row(cells, typed, state, scratch, row)
        if error_code:
            scratch.actions[row] = error_code + (details << 8)
            row += 1
            continue
        if details > free_capacity:  # Without an error, this is the maximum feature count.
            required_capacity = details
            break
        run_length = 0
        if row + 1 < end_row and not state.counters[HAS_CROSSES]:
            max_length = min(end_row - row, free_capacity // (cell_count + 1))
            run_length = count_same_schema_rows(cells, state, scratch, row, max_length)
        if run_length:
            has_buckets |= encode_columns(
                cells, typed, state, examples, scratch, row, example, run_length
            )
            column_row_count += run_length
        else:
            resolved_count, row_has_buckets = _encode_row(
                cells, typed, state, examples, scratch, row, example, resolved_count
            )
            has_buckets |= row_has_buckets
        row += max(run_length, 1)
    if has_buckets:
        resolve_slots(state, examples, scratch.actions[first_row:], resolved_count, row - first_row)
    return row, required_capacity, column_row_count


@jit_inline
def _encode_row(
    cells: Cells,
    typed: TypedTexts,
    state: EncoderState,
    examples: Examples,
    scratch: EncoderScratch,
    row: int,
    example: int,
    resolved_count: int,
) -> tuple[int, bool]:
    """Write `row` as example number `example`.

    Return the new `resolved_count`, and whether the row has buckets.
    """
    counters = state.counters
    start = cells.starts[row]
    active_cell_count = scratch.row_layout[0]["active_cell_count"]
    is_learning = scratch.actions[row] == LEARN
    sample_index = counters[SAMPLE_COUNT]
    has_crosses = counters[HAS_CROSSES] != 0
    updates_statistics = is_learning and counters[IS_SCALED] != 0
    has_buckets = has_crosses

    first_position = examples.starts[example] + 1  # After the intercept.
    position = first_position
    examples.slots[first_position - 1] = 0
    examples.values[first_position - 1] = 1.0

    should_prefetch = len(state.fields) > MAX_CACHED_FIELDS
    next_row = min(row + 1, len(cells.starts) - 1)
    next_start = cells.starts[next_row]
    prefetch_end = cells.ends[next_row] if should_prefetch else 0
    for next_cell in range(next_start + active_cell_count, prefetch_end):
        prefetch_field(cells, state.fields, next_cell)  # The loop below prefetches the others.

    for rank in range(np.uint64(active_cell_count)):
        cell = np.uint64(start + scratch.cell_order[rank])
        field_id = np.uint32(cells.fields[cell])
        field = state.fields[field_id]
        if should_prefetch:
            prefetch_field(cells, state.fields, next_start + np.int64(rank))
        kind, number = read_cell(cells, typed, cell)
        field["present"] += is_learning and field["values"] > 0
        if kind == MISSING:
            continue
        field_type = field["type"]
        if kind == QUANTITY and field_type < CATEGORICAL:
            unit = typed.values[cells.texts[cell]]["unit"]
            kind = NUMBER if field_stats.accept_quantity(field, unit, is_learning) else kind
        if is_learning and field["values"] < TYPE_INFERENCE_SAMPLE_COUNT:
            field_stats.update_type_inference(field, kind, sample_index)

        if field_type == NUMERIC or (kind == NUMBER and field_type < CATEGORICAL):
            if not field["slot"]:
                if not is_learning:
                    continue
                # Slots are allocated in row order, whatever the block boundaries are.
                actions = scratch.actions[row - example :]
                resolve_slots(state, examples, actions, resolved_count, example)
                resolved_count = example
                field["slot"] = allocate_slot(state, -1)
                if updates_statistics:
                    field_stats.initialize_statistics(field, number)
            examples.slots[np.uint64(position)] = field["slot"]
            encode_numeric(
                field,
                (number,),
                (0, 0),
                examples.values,
                (position, 0),
                max_count=1,
                sample_index=sample_index,
                updates_statistics=updates_statistics,
                updates_presence=False,
            )
            if has_crosses:
                scratch.cross_operands[position - first_position, 0] = field_id
                scratch.cross_operands[position - first_position, 1] = field["hash"]
            position += 1
            continue

        if not is_category(field, kind):
            continue
        word_start = -1
        word_end = 0
        text_end = 0  # 0 unless the cell is split into words.
        if field_type == TEXT and kind != NUMBER:
            text_index = cells.texts[cell]
            word_end = typed.text_starts[text_index]
            text_end = typed.text_starts[text_index + 1]
        while True:  # Once for a category, and once for each word of a text.
            if text_end:
                word_start, word_end = find_next_word(typed.text, word_end, text_end)
                if word_start == word_end:
                    break
                value_hash = hash_text(typed.text, word_start, word_end)
            else:
                value_hash = hash_cell(cells, typed, cell, number)
            may_repeat = text_end != 0 or cells.numbers[cell] == LIST_ITEM
            encode_categorical(
                state,
                scratch,
                examples,
                field,
                value_hash,
                (cell, word_start, word_end),
                position,
                first_position if may_repeat else position,
                is_learning,
            )
            if has_crosses:
                feature_hash = combine_hashes(field["hash"], value_hash)
                scratch.cross_operands[position - first_position, 0] = field_id
                scratch.cross_operands[position - first_position, 1] = feature_hash
            position += 1
            has_buckets = True
            if not text_end:
                break

    if has_crosses:
        position = append_crosses(state, examples, scratch, first_position, position)
    examples.starts[example + 1] = position
    counters[SAMPLE_COUNT] += is_learning
    return resolved_count, has_buckets
