"""Scores and learns one dict at a time, with a block's kernels but without its fixed costs."""

import functools
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, compress
from operator import countOf, itemgetter
from typing import Any, ParamSpec, TypeVar

import numpy as np

from connectors.data.block import NO_FIELD, NO_TEXT, Cells, validate_field_name
from connectors.data.field_index import FieldIndex
from connectors.data.from_arguments import convert_sample
from connectors.data.from_python import EXACT_INTEGER_LIMIT, decode_dicts
from connectors.native.jit import Kernel
from pipeline.features import kernel, value_types
from pipeline.features.example_buffers import ExampleBuffers, StateProvider
from pipeline.features.layout import PENDING_NAME_COUNT, SCORE
from pipeline.features.number_parser import allocate_number_scratch
from pipeline.features.row_errors import format_row_error
from pipeline.features.value_types import TypedTexts, type_texts
from pipeline.learning.frozen_model import FrozenModel, score_examples
from pipeline.learning.model import LogisticModel
from pipeline.learning.optimizers import learn_examples
from pipeline.learning.sigmoid import compute_probability

# A larger sample is decoded as a block.
MAX_CELL_COUNT = 1 << 12
MAX_TEXT_LENGTH = 1 << 16

_NUMBER_TYPES = {float, int, bool, np.float64}
_FLAT_TYPES = _NUMBER_TYPES | {str, type(None)}
Selector = Callable[[Sequence[object]], Sequence[Any]]
P = ParamSpec("P")
R = TypeVar("R")


def skip_type_checks(compiled: Kernel[P, R]) -> Callable[P, R]:
    """Return a kernel's entry point without numba's type checks, which cost more than one row.

    An argument of the wrong type then corrupts memory. Only this module may call kernels so, and
    the tests replace this function so that those calls are checked. Do not store the result: it
    references numba's globals, which river would then count as the estimator's memory.
    """
    return compiled.unchecked


class _RowFormat:
    """How a row of values with these types is written into the buffers."""

    def __init__(self, types: tuple[type, ...]) -> None:
        is_number = [value_type in _NUMBER_TYPES for value_type in types]
        is_integer = [value_type is int for value_type in types]
        is_text = [value_type is str for value_type in types]
        self.get_numbers = _make_selector(is_number)
        self.get_integers = _make_selector(is_integer) if int in types else None
        self.get_texts = _make_selector(is_text) if str in types else None
        self.null_indices = [index for index in range(len(types)) if types[index] is type(None)]
        self.text_count = sum(is_text)
        self.text_indices = np.where(is_text, np.cumsum(is_text) - 1, NO_TEXT)
        number_format = "".join(["d" if is_packed else "8x" for is_packed in is_number])
        self.pack_numbers = struct.Struct(number_format).pack_into
        self.pack_text_starts = struct.Struct(f"{self.text_count}q").pack_into


@functools.lru_cache(maxsize=256)
def _get_row_format(types: tuple[type, ...]) -> _RowFormat | None:
    is_flat = len(types) <= MAX_CELL_COUNT and _FLAT_TYPES.issuperset(types)
    return _RowFormat(types) if is_flat else None


def _make_selector(is_selected: list[bool]) -> Selector:
    """Return a function that gives the selected items as a sequence, even if there is only one."""
    indices = list(compress(range(len(is_selected)), is_selected))
    if len(indices) > 1:
        return itemgetter(*indices)
    return itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))


class RowBuffer:
    """Reusable arrays for one row. Names are resolved again only when the keys change."""

    def __init__(self) -> None:
        self.field_ids: list[int] = []
        self.unknown_names: list[str] = []
        self._keys: tuple[object, ...] | None = None
        self._types: tuple[type, ...] | None = None
        self._format: _RowFormat | None = None
        self._pack_floats: Callable[..., None] | None = None  # Set if `_types` are all float.
        self._numbers = bytearray(8 * MAX_CELL_COUNT)
        self._number_view = memoryview(self._numbers).cast("d")
        self._text = bytearray(MAX_TEXT_LENGTH)
        self._flat_cells = Cells(
            starts=np.zeros(1, np.int64),
            ends=np.zeros(1, np.int64),
            fields=np.zeros(MAX_CELL_COUNT, np.int32),
            numbers=np.frombuffer(self._numbers),
            texts=np.zeros(MAX_CELL_COUNT, np.int32),
            text_starts=np.zeros(MAX_CELL_COUNT + 1, np.int64),
            text=np.frombuffer(self._text, np.uint8),
        ).make_read_only()
        self._values = np.zeros(MAX_CELL_COUNT, value_types.VALUE_DTYPE)
        self._number_scratch = allocate_number_scratch()
        self._actions = np.zeros(1, np.int64)
        self._labels = np.zeros(1)
        self._weights = np.zeros(1)
        self._margins = np.zeros(1)
        # A memoryview is faster to index than an array.
        self._action_view = self._actions.data
        self._label_view = self._labels.data.cast("B").cast("d")
        self._weight_view = self._weights.data.cast("B").cast("d")
        self._margin_view = self._margins.data
        self._set_buffers(ExampleBuffers())

    def _set_buffers(self, buffers: ExampleBuffers) -> None:
        self._buffers = buffers
        self._examples = buffers.examples
        self._capacity = buffers.capacity
        self._scratch = buffers.make_scratch(self._actions)

    def invalidate_keys(self) -> None:
        """Call whenever the field index has changed other than through `load_sample`."""
        self._keys = None

    def load_sample(
        self, sample: Mapping[Any, object], field_index: FieldIndex, register: bool
    ) -> bool:
        """Set `cells` and `typed`. Return False if `field_ids` and `unknown_names` changed."""
        if type(sample) is not dict:
            sample = convert_sample(sample, "x")
        keys = tuple(sample)
        is_same_layout = keys == self._keys and not (register and self.unknown_names)
        # The commonest sample has only floats, and needs no tuple of values or of types.
        if (
            is_same_layout
            and self._pack_floats
            and countOf(map(type, sample.values()), float) == len(keys)
        ):
            self._pack_floats(self._numbers, 0, *sample.values())
            return True
        row = tuple(sample.values())
        types = tuple(map(type, row))
        if types != self._types:
            self._set_types(types)
        is_flat = self._format is not None and self._write_values(row, self._format)
        if is_flat and is_same_layout:
            return True
        self._keys = None
        self._buffers.invalidate_row_layout()
        if is_flat:
            self.field_ids = self._resolve_names(list(map(str, keys)), field_index, register)
            self._flat_cells.ends[0] = len(keys)
            self._flat_cells.fields[: len(keys)] = self.field_ids
            # The keys 1, 1.0 and True are equal but have other names, so only one type is cached.
            self._keys = keys if {str, int}.issuperset(map(type, keys)) else None
            return False
        self._types = None
        cells, names, problems, _ = decode_dicts([sample])
        if problems:
            raise ValueError(problems[0])
        self.field_ids = self._resolve_names(names, field_index, register)
        self.cells = cells._replace(fields=np.array(self.field_ids, np.int32)[cells.fields])
        self.typed = type_texts(cells)
        return False

    def _resolve_names(
        self, names: list[str], field_index: FieldIndex, register: bool
    ) -> list[int]:
        field_ids = field_index.resolve_record(names, register=False)
        self.unknown_names = []
        if NO_FIELD in field_ids:
            pairs = zip(names, field_ids, strict=True)
            unknown_names = [name for name, field_id in pairs if field_id == NO_FIELD]
            for name in unknown_names:
                validate_field_name(name)
            if register:
                return field_index.resolve_record(names, register=True)
            self.unknown_names = unknown_names
        return field_ids

    def _set_types(self, types: tuple[type, ...]) -> None:
        self._types = types
        self._format = _get_row_format(types)
        self._pack_floats = None
        if self._format:
            if types.count(float) == len(types):
                self._pack_floats = self._format.pack_numbers
            self.cells = self._flat_cells
            self.cells.texts[: len(types)] = self._format.text_indices
            values = self._values[: self._format.text_count]
            self.typed = TypedTexts(self.cells.text_starts, self.cells.text, values)

    def _write_values(self, row: tuple[object, ...], row_format: _RowFormat) -> bool:
        """Return False if the values need the general path."""
        get_integers = row_format.get_integers
        if get_integers and max(map(abs, get_integers(row))) >= EXACT_INTEGER_LIMIT:
            return False
        row_format.pack_numbers(self._numbers, 0, *row_format.get_numbers(row))
        for index in row_format.null_indices:
            self._number_view[index] = math.nan
        if row_format.get_texts:
            texts = row_format.get_texts(row)
            joined = "".join(texts)
            if len(joined) > MAX_TEXT_LENGTH or not joined.isascii():
                return False
            self._text[: len(joined)] = joined.encode()
            text_ends = accumulate(map(len, texts))
            row_format.pack_text_starts(self.cells.text_starts.data, 8, *text_ends)
            if skip_type_checks(value_types.classify_texts)(*self.typed, self._number_scratch):
                value_types.resolve_quantities(self.cells, self.typed.values)
        return True

    def _encode_sample(
        self, get_state: StateProvider, action: int, field_names: Sequence[str]
    ) -> None:
        """Encode the loaded sample. Raise ValueError if it is rejected."""
        self._action_view[0] = action
        next_row, required_capacity, _ = skip_type_checks(kernel.encode_rows)(
            self.cells, self.typed, get_state(self._capacity), self._examples, self._scratch, 0, 1
        )
        if not next_row:
            self._set_buffers(ExampleBuffers(2 * required_capacity))
            self._encode_sample(get_state, action, field_names)
        elif self._action_view[0] != action:
            raise ValueError(format_row_error(self._action_view[0], field_names))

    def score_sample(self, model: FrozenModel, field_names: Sequence[str]) -> float:
        """Return the loaded sample's probability."""
        self._encode_sample(model.get_encoder_state, SCORE, field_names)
        skip_type_checks(score_examples)(self._examples, model.weights, self._margins)
        return compute_probability(self._margin_view[0])

    def process_sample(
        self, model: LogisticModel, action: int, label: float, weight: float
    ) -> float:
        """Return the loaded sample's margin, then learn it. SCORE requires the weight 0."""
        encoder = model.encoder
        optimizer = model.optimizer
        self._label_view[0] = label
        self._weight_view[0] = weight
        self._encode_sample(encoder.ensure_capacity, action, encoder.field_index.names)
        optimizer.ensure_capacity(encoder.slot_count, self._capacity)
        skip_type_checks(learn_examples)(
            optimizer.state, self._examples, self._labels, self._weights, self._margins, False
        )
        if action != SCORE and encoder.state.counters[PENDING_NAME_COUNT]:
            encoder.collect_value_names(self.cells, self.typed, self._buffers)
        return self._margin_view[0]
