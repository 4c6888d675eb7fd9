"""Hashes of join ids. Two ids are equal if their texts are, so 7 equals "7" and not "07"."""

import numpy as np

from connectors.data.block import Cells
from connectors.data.from_python import EXACT_INTEGER_LIMIT, build_cells
from connectors.native.jit import Buffer, Bytes, Ints, Kernel, jit_inline
from pipeline.features.value_types import NUMBER, TypedTexts

SPACE, MINUS, POINT, ZERO, NINE = b" -.09"
MAX_EXACT_DIGITS = 15
# Checkpoints store the hashes, so these must not change.
FNV_OFFSET_BASIS = 0x4BF29CE484222325  # FNV-1a's, without the sign bit.
FNV_PRIME = 0x100000001B3


@jit_inline
def _hash_integer(number: float) -> int:
    bits = np.float64(number + 0.0).view(np.int64)
    return int(bits ^ (bits >> 32))


@jit_inline
def _hash_text(text: Bytes, start: int, end: int) -> int:
    """Hash `text[start:end]`, stripped. A canonical integer has the hash of that number."""
    while start < end and text[start] <= SPACE:
        start += 1
    while start < end and text[end - 1] <= SPACE:
        end -= 1
    is_negative = start < end and text[start] == MINUS
    first_digit = start + is_negative
    index = first_digit
    integer = 0
    while index < end and ZERO <= text[index] <= NINE:
        integer = integer * 10 + (text[index] - ZERO)
        index += 1
    digit_count = index - first_digit
    # pandas writes an integer column that has a null as 7.0.
    if digit_count and index + 2 == end and text[index] == POINT and text[index + 1] == ZERO:
        end = index
    is_exact = index == end and 0 < digit_count <= MAX_EXACT_DIGITS
    if is_exact and (text[first_digit] != ZERO or end - start == 1):
        return _hash_integer(float(-integer if is_negative else integer))
    digest = FNV_OFFSET_BASIS
    for index in range(start, end):
        digest = (digest ^ int(np.int64(text[index]))) * FNV_PRIME
    return digest ^ (digest >> 32)


@Kernel
def _hash_cells(cells: Cells, cell_indices: Ints, hashes: Ints, needs_formatting: Buffer) -> None:
    """Fill `hashes`, or set `needs_formatting` where a number must first be formatted as text.

    `cell_indices`, `hashes` and `needs_formatting` have the shape (row_count,).
    """
    for row in range(len(cell_indices)):
        cell = cell_indices[row]
        if cell < 0:
            continue
        text_index = cells.texts[cell]
        number = cells.numbers[cell]
        if text_index >= 0:
            hashes[row] = _hash_text(
                cells.text, cells.text_starts[text_index], cells.text_starts[text_index + 1]
            )
        elif abs(number) < EXACT_INTEGER_LIMIT and number == np.floor(number):
            hashes[row] = _hash_integer(number)
        else:
            needs_formatting[row] = 1


def hash_ids(cells: Cells, cell_indices: Ints) -> Ints:
    """Return the 64-bit hash of each cell in `cell_indices`, and 0 for an index of -1."""
    hashes = np.zeros(len(cell_indices), np.int64)
    needs_formatting = np.zeros(len(cell_indices), np.uint8)
    _hash_cells(cells, cell_indices, hashes, needs_formatting)
    rows = np.flatnonzero(needs_formatting)
    if len(rows):
        numbers = cells.numbers[cell_indices[rows]].tolist()
        hashes[rows] = _hash_strings(list(map(_format_number, numbers)))
    return hashes


def _format_number(number: float) -> str:
    return str(int(number) if number.is_integer() else number)


def _hash_strings(strings: list[str]) -> Ints:
    count = len(strings)
    return hash_ids(build_cells([1] * count, [0] * count, strings), np.arange(count))


def hash_ids_as_format_1(cells: Cells, typed: TypedTexts, cell_indices: Ints) -> Ints:
    """Return the hashes of join state format 1: a number's float, or text without whitespace."""
    hashes = _hash_strings(["".join(cells.get_cell_text(cell).split()) for cell in cell_indices])
    texts = cells.texts[cell_indices]
    numbers = cells.numbers[cell_indices]
    is_number = texts < 0
    values = typed.values[texts[texts >= 0]]
    numbers[texts >= 0] = values["number"]
    is_number[texts >= 0] = values["kind"] == NUMBER
    bits = (numbers + 0.0).view(np.int64)
    return np.where(is_number, bits ^ (bits >> 32), hashes)
