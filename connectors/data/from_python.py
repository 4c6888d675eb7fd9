"""Python objects to cells: for dicts, and for the records that a fast parser declines."""

import datetime
import functools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from itertools import chain, compress, count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from connectors.data.block import (
    LIST_ITEM,
    MAX_NAME_LENGTH,
    NAME_TOO_LONG,
    NO_TEXT,
    Cells,
    Decoded,
    arrange_rows,
    compute_offsets,
    validate_field_name,
)

MAX_DEPTH = 32
MAX_RECORD_VALUES = 1 << 20  # In one record, once it is flattened.
MAX_FLATTENED_LENGTH = 32 << 20  # Characters in all the flattened names of one record.
TOO_MANY_VALUES = f"more than {MAX_RECORD_VALUES:,} values"
NAMES_TOO_LONG = f"flattened field names of over {MAX_FLATTENED_LENGTH:,} characters in total"
NESTED_TOO_DEEP = f"nested more than {MAX_DEPTH} deep"
# In every format, an integer of at least this magnitude becomes a text cell, so that an id keeps
# all its digits. A smaller one becomes a number cell, which is exact.
EXACT_INTEGER_LIMIT = 1e15

Scalar = str | float | None


class _ListText(str):
    """A text that was an item of a list."""


_NUMBER, _TEXT, _LIST_TEXT = range(3)
# The types that `build_cells` takes with no conversion.
_CELL_KINDS = {
    float: _NUMBER,
    int: _NUMBER,
    bool: _NUMBER,
    type(None): _NUMBER,
    str: _TEXT,
    _ListText: _LIST_TEXT,
}


def decode_dicts(
    samples: Sequence[Mapping[Any, object]],
    known_names: Sequence[str] = (),
    max_names_length: float = math.inf,
) -> Decoded:
    """Decode dicts. The result's field names start with `known_names`.

    Raises ValueError once the distinct names have more than `max_names_length` characters.

    >>> decode_dicts([{"user": {"age": 7}, "tags": ["a", "b"]}]).field_names
    ['user.age', 'tags']
    """
    if decoded := _decode_flat_dicts(samples, known_names):
        return decoded
    local_ids = dict(zip(known_names, count()))
    names_length = 0
    problems = {}
    rows: list[int] = []
    lengths: list[int] = []
    fields: list[int] = []
    values: list[Scalar] = []
    for row, sample in enumerate(samples):
        try:
            record = _FlatRecord(sample)
            new_names = [name for name in dict.fromkeys(record.names) if name not in local_ids]
            for name in new_names:
                validate_field_name(name)
        except ValueError as error:
            problems[row] = str(error)
            continue
        names_length += sum(map(len, new_names))
        if names_length > max_names_length:
            raise ValueError(f"sample {row}: {NAMES_TOO_LONG}; send fewer samples at a time")
        local_ids.update(zip(new_names, count(len(local_ids))))
        rows.append(row)
        lengths.append(len(record.names))
        fields += map(local_ids.__getitem__, record.names)
        values += record.values
    cells = arrange_rows(len(samples), [(rows, build_cells(lengths, fields, values))])
    return Decoded(cells, list(local_ids), problems)


def _decode_flat_dicts(
    samples: Sequence[Mapping[Any, object]], known_names: Sequence[str]
) -> Decoded | None:
    """Return None unless every name and value is valid and needs no conversion."""
    lengths = list(map(len, samples))
    if max(lengths, default=0) * MAX_NAME_LENGTH > MAX_FLATTENED_LENGTH:
        return None
    names = list(chain.from_iterable(samples))
    values: list[Any] = list(chain.from_iterable([sample.values() for sample in samples]))
    if not (set(map(type, values)) <= _CELL_KINDS.keys() and set(map(type, names)) <= {str}):
        return None
    local_ids = dict(zip(dict.fromkeys(chain(known_names, names)), count()))
    try:
        for name in local_ids:
            validate_field_name(name)
        cells = build_cells(lengths, list(map(local_ids.__getitem__, names)), values)
    except (ValueError, OverflowError):
        return None
    if has_long_integers(cells.numbers):
        return None
    return Decoded(cells, list(local_ids), {})


def build_cells(lengths: Sequence[int], fields: ArrayLike, values: Sequence[Scalar]) -> Cells:
    """Return rows of `lengths` cells. `fields` and `values` have one item for each cell."""
    kinds = np.frombuffer(bytes(map(_CELL_KINDS.__getitem__, map(type, values))), np.uint8)
    is_text = kinds != _NUMBER
    encoded_texts = list(map(str.encode, compress(values, is_text.tobytes())))  # type: ignore[arg-type]
    cell_numbers = np.where(kinds == _LIST_TEXT, LIST_ITEM, math.nan)
    cell_numbers[~is_text] = np.array(list(compress(values, (~is_text).tobytes())), np.float64)
    texts = np.where(is_text, np.cumsum(is_text) - 1, NO_TEXT).astype(np.int32)
    text = np.frombuffer(b"".join(encoded_texts), np.uint8)
    text_starts = compute_offsets(
        np.fromiter(map(len, encoded_texts), np.int64, len(encoded_texts))
    )
    row_offsets = compute_offsets(lengths)
    field_ids = np.asarray(fields, np.int32)
    return Cells.from_offsets(row_offsets, field_ids, cell_numbers, texts, text_starts, text)


class _FlatRecord:
    """A record's dotted names and scalar values. Each limit is checked before memory is used."""

    def __init__(self, sample: Mapping[Any, object]) -> None:
        self.names: list[str] = []
        self.values: list[Scalar] = []
        self._names_length = 0
        self._add_container(sample, "", 1)

    def _add_container(self, container: Any, name: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise ValueError(NESTED_TOO_DEEP)
        if len(container) and len(name) > MAX_NAME_LENGTH:
            raise ValueError(NAME_TOO_LONG)
        if len(self.values) + len(container) > MAX_RECORD_VALUES:
            raise ValueError(TOO_MANY_VALUES)
        prefix = f"{name}." if depth > 1 else ""
        is_mapping = isinstance(container, Mapping)
        for key, item in container.items() if is_mapping else enumerate(container):
            item_name = f"{prefix}{key}"
            if type(item) is float:
                pass
            elif isinstance(item, str) and not is_mapping:
                item_name = name
                item = _ListText(_convert_text(item))
            elif isinstance(item, Mapping | list | tuple) or getattr(item, "ndim", 0) > 0:
                self._add_container(item, item_name, depth + 1)
                continue
            else:
                item = _find_converter(type(item))(item)
            self._names_length += len(item_name)
            if self._names_length > MAX_FLATTENED_LENGTH:
                raise ValueError(NAMES_TOO_LONG)
            self.names.append(item_name)
            self.values.append(item)
        if len(self.values) > MAX_RECORD_VALUES:
            raise ValueError(TOO_MANY_VALUES)


def has_long_integers(integers: ArrayLike) -> bool:
    """Return whether any of `integers` must become a text cell."""
    return bool((np.abs(np.asarray(integers, np.float64)) >= EXACT_INTEGER_LIMIT).any())


def _convert_text(value: str) -> str:
    return value.encode().decode()  # Raises on half of a surrogate pair.


def _convert_integer(value: int | Decimal) -> str | float:
    return float(value) if abs(int(value)) < EXACT_INTEGER_LIMIT else str(value)


def _convert_decimal(value: Decimal) -> str | float:
    return _convert_integer(value) if value.as_tuple().exponent == 0 else float(value)


def _convert_datetime64(value: np.datetime64) -> Scalar:
    # At nanosecond precision, `item` would return an integer.
    coarse = value if value.dtype < np.dtype("M8[ns]") else value.astype("M8[us]")
    item: object = coarse.item()
    return _find_converter(type(item))(item)


_Converter = Callable[..., Scalar]
# The first entry that matches applies. Any other value is converted with `str`.
_CONVERTERS: list[tuple[type | tuple[type, ...], _Converter]] = [
    (type(None), lambda value: None),
    (str, _convert_text),
    ((bool, np.bool_), float),
    (np.timedelta64, lambda value: float(value / np.timedelta64(1, "s"))),
    (np.datetime64, _convert_datetime64),
    (datetime.timedelta, lambda value: value.total_seconds()),
    (Decimal, _convert_decimal),
    (numbers.Integral, _convert_integer),
    (numbers.Real, float),
    (bytes, bytes.hex),
]


def _search_converters(value_type: type) -> _Converter:
    for base_types, converter in _CONVERTERS:
        if issubclass(value_type, base_types):
            return converter
    return str


_find_converter: Callable[[type], _Converter] = functools.lru_cache(256)(_search_converters)
