"""Reads one field from every row of a block.

A value is read as a float key: a number is its own key, a word's key is WORD_KEY_OFFSET plus its
hash, and a missing value's key is NaN.
"""

import math

import numpy as np

from connectors.data.block import NO_FIELD, Cells
from connectors.native.jit import Floats, Ints, Kernel
from pipeline.features.value_types import DATE, TypedTexts, type_text

WORD_KEY_OFFSET = 2.0**52


@Kernel
def _fill_column(
    cells: Cells, typed: TypedTexts, field_id: int, cell_indices: Ints, keys: Floats
) -> None:
    """Write `cell_indices` and `keys`, both of shape (row_count,)."""
    offset = 0  # Most rows have the field at the same offset as the previous row.
    for row in range(len(cell_indices)):
        start = cells.starts[row]
        end = cells.ends[row]
        if start + offset >= end or cells.fields[start + offset] != field_id:
            offset = 0
            while start + offset < end and cells.fields[start + offset] != field_id:
                offset += 1
        cell = start + offset
        if cell >= end:
            cell_indices[row] = -1
            keys[row] = math.nan
        elif cells.texts[cell] < 0:
            cell_indices[row] = cell
            keys[row] = cells.numbers[cell]
        else:
            value = typed.values[cells.texts[cell]]
            is_word = value["kind"] >= DATE
            cell_indices[row] = cell
            keys[row] = WORD_KEY_OFFSET + value["hash"] if is_word else value["number"]


def read_column(cells: Cells, typed: TypedTexts, field_id: int) -> tuple[Ints, Floats]:
    """Return each row's cell index for the field, or -1, and the key of its value."""
    cell_indices = np.empty(len(cells.starts), np.int64)
    keys = np.empty(len(cells.starts))
    _fill_column(cells, typed, field_id, cell_indices, keys)
    return cell_indices, keys


def read_numbers(cells: Cells, typed: TypedTexts, field_id: int) -> Floats:
    """Return each row's number: NaN for a missing value, and infinity for a word."""
    keys = read_column(cells, typed, field_id)[1]
    keys[(keys >= WORD_KEY_OFFSET) & (keys < WORD_KEY_OFFSET + 2**32)] = math.inf
    return keys


def compute_key(text: str) -> float:
    kind, number, value_hash = type_text(text)
    return WORD_KEY_OFFSET + value_hash if kind >= DATE else number


def list_field_ids(cells: Cells) -> list[int]:
    """Return the ids of the fields that occur in `cells`, in ascending order."""
    field_ids = cells.gather_rows()[1]
    return np.flatnonzero(np.bincount(field_ids[field_ids != NO_FIELD])).tolist()
