"""Converts cells back to dicts, for river and for a replay."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from connectors.data.block import LIST_ITEM, Cells
from connectors.data.from_python import EXACT_INTEGER_LIMIT
from connectors.native.jit import Floats, Int32s
from pipeline.features.value_types import MISSING, NUMBER, TypedTexts


def convert_to_samples(
    cells: Cells, typed: TypedTexts, names: list[str]
) -> list[dict[str, object]]:
    """Return a dict for each row. Decoding those dicts gives the same features as `cells`.

    Each value is a number, a text, a list of texts or None.
    """
    row_offsets, field_ids, numbers, texts = cells.gather_rows()
    values = _convert_values(cells, typed, numbers, texts)
    keys = _get_field_names(names, field_ids)
    samples = [
        dict(zip(keys[start:end], values[start:end], strict=True))
        for start, end in pairwise(row_offsets.tolist())
    ]
    list_cells = np.flatnonzero((texts >= 0) & (numbers == LIST_ITEM))
    list_rows = np.searchsorted(row_offsets, list_cells, "right") - 1
    for row, cell in zip(list_rows, list_cells, strict=True):
        if not isinstance(samples[row][keys[cell]], list):
            samples[row][keys[cell]] = []
        samples[row][keys[cell]].append(values[cell])
    return samples


def _convert_values(cells: Cells, typed: TypedTexts, numbers: Floats, texts: Int32s) -> list[Any]:
    """Return an int, a float, a str or None for each cell."""
    text_cells = np.flatnonzero(texts >= 0)
    text_values = typed.values[texts[text_cells]]
    is_list_item = numbers[text_cells] == LIST_ITEM
    # A list's None or number would be flattened into another field, so its items stay texts.
    is_word = is_list_item | ((text_values["kind"] != MISSING) & (text_values["kind"] != NUMBER))
    numbers = numbers.copy()
    numbers[text_cells] = np.where(is_word, 0, text_values["number"])
    values = _convert_numbers(numbers)

    # An id in the range of epoch times is a NUMBER, whose float has lost its last digits.
    for cell in text_cells[np.abs(numbers[text_cells]) >= EXACT_INTEGER_LIMIT].tolist():
        text = cells.get_text(texts[cell]).strip()
        if text.removeprefix("-").isdecimal() and math.isfinite(numbers[cell]):
            values[cell] = int(text)

    word_cells = text_cells[is_word]
    if word_cells.size:
        data = cells.text.tobytes()
        starts = cells.text_starts[texts[word_cells]].tolist()
        ends = cells.text_starts[texts[word_cells] + 1].tolist()
        words = [data[start:end].decode().strip() for start, end in zip(starts, ends, strict=True)]
        values[word_cells] = np.array(words, object)
    return values.tolist()


def _convert_numbers(numbers: Floats) -> NDArray[np.object_]:
    values = numbers.astype(object)
    is_integer = (np.abs(numbers) < EXACT_INTEGER_LIMIT) & (numbers == np.floor(numbers))
    values[is_integer] = numbers[is_integer].astype(np.int64).astype(object)
    values[np.isnan(numbers)] = None
    values[numbers == math.inf] = "inf"
    values[numbers == -math.inf] = "-inf"
    return values


def _get_field_names(names: list[str], field_ids: Int32s) -> list[str]:
    if len(names) <= len(field_ids):
        return np.array(names, object)[field_ids].tolist()
    used_ids, indices = np.unique(field_ids, return_inverse=True)
    return np.array([names[field_id] for field_id in used_ids], object)[indices].tolist()
