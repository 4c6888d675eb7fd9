"""Types each text on its own: missing, a number, a code, a quantity, a date or a word."""

import math
import unicodedata
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from connectors.data.block import Cells, compute_offsets
from connectors.data.from_python import build_cells
from connectors.data.missing_values import MISSING_SPELLINGS
from connectors.native.jit import Buffer, Bytes, Ints, Kernel, jit_inline, make_array_type
from pipeline.features.characters import (
    APOSTROPHE,
    FNV_OFFSET_BASIS,
    LETTER_E,
    MINUS,
    POINT,
    QUOTE,
    SPACE,
    contains_word,
    hash_number,
    is_letter,
    pack_words,
    to_lowercase,
    update_hash,
)
from pipeline.features.date_detection import is_date
from pipeline.features.number_parser import allocate_number_scratch, parse_number
from pipeline.features.units import UNSET, parse_quantity

# Value kinds. A code (01234, a long id) or a quantity ($1,200, 3 kg) is a number in a numeric
# field, and a category elsewhere.
MISSING, NUMBER, CODE, QUANTITY, DATE, WORD = range(6)
VALUE_DTYPE = np.dtype(
    [("number", "f8"), ("hash", "u4"), ("kind", "u1"), ("unit", "u2")], align=True
)
Values = Annotated[NDArray[np.void], make_array_type(VALUE_DTYPE)]
MAX_QUANTITY_LENGTH = 48

# Character classes, as bit flags.
_DIGIT = 1
_NON_NUMERIC = 2
_DATE_SEPARATOR = 4
_TRIMMABLE = 8
_NUMBER_FORMATTING = 16
_CLASSES = np.array(
    [
        _DIGIT * (byte in b"0123456789")
        + _NON_NUMERIC * (byte not in b"0123456789+-.eE")
        + _DATE_SEPARATOR * (byte in b" -./:tT")
        + _TRIMMABLE * (byte <= SPACE or byte in b".\"'")
        + _NUMBER_FORMATTING * (byte >= 0x80 or byte in b"$%(,' ")
        for byte in range(256)
    ]
)

_MISSING_WORDS = pack_words(*MISSING_SPELLINGS)
_INFINITY_WORDS = pack_words("inf", "+inf", "-inf", "infinity")
_TRUE_WORD = pack_words("true").item()
_FALSE_WORD = pack_words("false").item()


class TypedTexts(NamedTuple):
    """A block's texts in normal form, and the value of each."""

    text_starts: Ints  # (text_count + 1,): offsets into `text`.
    text: Bytes  # (byte_count,).
    values: Values  # (text_count,).


def type_texts(cells: Cells) -> TypedTexts:
    starts = cells.text_starts
    text = cells.text
    if len(text) and text.max() >= 0x80:
        starts, text = _normalize_texts(starts, text)
    values = np.empty(len(starts) - 1, VALUE_DTYPE)
    if len(values) and classify_texts(starts, text, values, allocate_number_scratch()):
        resolve_quantities(cells, values)
    return TypedTexts(starts, text, values)


def resolve_quantities(cells: Cells, values: Values) -> None:
    """Parse the texts that `classify_texts` marked. Units are case-sensitive, so use `cells`."""
    indices = np.flatnonzero(values["kind"] == QUANTITY)
    data = cells.text[: cells.text_starts[len(values)]].tobytes()
    starts = cells.text_starts[indices].tolist()
    ends = cells.text_starts[indices + 1].tolist()
    parsed = [parse_quantity(data[start:end]) for start, end in zip(starts, ends, strict=True)]
    numbers, units = np.array(parsed).T
    values["number"][indices] = numbers
    values["unit"][indices] = units
    values["kind"][indices[units == UNSET]] = WORD


def type_text(text: str) -> tuple[int, float, int]:
    """Return the kind, number and hash of one text."""
    value = type_texts(build_cells([1], [0], [text])).values[0]
    return value["kind"].item(), value["number"].item(), value["hash"].item()


def normalize_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower().replace("\u2212", "-")


def _normalize_texts(starts: Ints, text: Bytes) -> tuple[Ints, Bytes]:
    """Apply `normalize_text` to the texts that are not ASCII."""
    indices = np.unique(np.searchsorted(starts, np.flatnonzero(text >= 0x80), "right") - 1)
    data = text.tobytes()
    lengths = np.diff(starts)
    segments = []  # Unchanged and normalized segments alternate.
    offset = int(starts[0])
    for start, end in zip(starts[indices].tolist(), starts[indices + 1].tolist(), strict=True):
        segments += [data[offset:start], normalize_text(data[start:end].decode()).encode()]
        offset = end
    lengths[indices] = list(map(len, segments[1::2]))
    return compute_offsets(lengths), np.frombuffer(b"".join([*segments, data[offset:]]), np.uint8)


@Kernel
def classify_texts(starts: Ints, text: Bytes, values: Values, scratch: Buffer) -> bool:
    """Fill `values`. Return whether any text may be a quantity, for `resolve_quantities`.

    The first three arrays are those of `TypedTexts`; `scratch` is `allocate_number_scratch()`.
    """
    has_quantities = False
    for text_index in range(np.uint64(len(values))):
        start = starts[text_index]
        end = starts[text_index + np.uint64(1)]
        if start < end:
            edge_classes = _CLASSES[text[np.uint64(start)]] | _CLASSES[text[np.uint64(end - 1)]]
            if edge_classes & _TRIMMABLE:
                start, end = _trim_span(text, start, end)
        classes = 0
        digest = FNV_OFFSET_BASIS
        for index in range(np.uint64(start), np.uint64(end)):
            classes |= _CLASSES[text[index]]
            digest = update_hash(digest, to_lowercase(text[index]))
        kind = WORD
        number = math.nan
        if classes & (_DIGIT | _NON_NUMERIC) == _DIGIT:
            number, is_code = parse_number(text, start, end, scratch)
            if not math.isnan(number):
                kind = CODE if is_code else NUMBER
        if kind == WORD and classes & (_DIGIT | _DATE_SEPARATOR) != _DIGIT:
            kind, number = _classify_word(text, start, end, classes)
        if kind == WORD and classes & _DIGIT and _may_be_quantity(text, start, end, classes):
            kind = QUANTITY
            has_quantities = True
        value = values[text_index]
        value["kind"] = kind
        value["number"] = number
        value["hash"] = hash_number(number) if kind == NUMBER else digest
    return has_quantities


@jit_inline
def _trim_span(text: Bytes, start: int, end: int) -> tuple[int, int]:
    """Remove surrounding whitespace, enclosing quotes and one trailing dot."""
    is_dot_removed = False
    while start < end:
        first = text[start]
        last = text[end - 1]
        if first <= SPACE:
            start += 1
        elif last <= SPACE:
            end -= 1
        elif last == POINT and not is_dot_removed:
            end -= 1
            is_dot_removed = True
        elif first == last and (first == QUOTE or first == APOSTROPHE) and end - start > 1:  # noqa: SIM109
            start += 1
            end -= 1
        else:
            break
    return start, end


@jit_inline
def _may_be_quantity(text: Bytes, start: int, end: int, classes: int) -> bool:
    """Test cheaply for some formatting, and no letter but an exponent before the unit."""
    if end - start > MAX_QUANTITY_LENGTH:
        return False
    if not (classes & _NUMBER_FORMATTING or text[end - 1] == MINUS):
        return False
    has_letters = False
    for index in range(start, end - 4):
        has_letters |= is_letter(text[index]) and to_lowercase(text[index]) != LETTER_E
    return not has_letters


@jit_inline
def _classify_word(text: Bytes, start: int, end: int, classes: int) -> tuple[int, float]:
    """Return the kind and number of a text that is not a decimal number."""
    if classes & _DIGIT and 6 <= end - start <= 40 and is_date(text, start, end):
        return DATE, math.nan
    if end - start > 8:
        return WORD, math.nan
    word = 0
    for index in range(np.uint64(start), np.uint64(end)):
        word = word * 256 + to_lowercase(text[index])
    if start == end or contains_word(_MISSING_WORDS, word):
        return MISSING, math.nan
    if contains_word(_INFINITY_WORDS, word):
        return NUMBER, math.inf
    if word == _TRUE_WORD or word == _FALSE_WORD:  # noqa: SIM109
        return NUMBER, 1.0 if word == _TRUE_WORD else 0.0
    return WORD, math.nan
