"""Holds the cells of samples from their arrival until they are learned."""

import bisect
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from connectors.data.block import NO_TEXT, Cells
from connectors.native.jit import Floats, Ints, grow_array
from connectors.positions import Positions
from pipeline.features.value_types import VALUE_DTYPE, TypedTexts

GROWTH_FACTOR = 4
BYTES_PER_CELL = 16
MAX_PREALLOCATED_BYTES = 2 << 30
MOVE_CHUNK_LENGTH = 1 << 20  # NumPy copies an overlapping source first; this bounds that copy.
Scalar = TypeVar("Scalar", bound=np.generic)


class GrowableArray(Generic[Scalar]):
    """The first `size` items of `data` are in use."""

    def __init__(self, dtype: type[Scalar] | np.dtype[Scalar], capacity: int = 1) -> None:
        self.data: NDArray[Scalar] = np.zeros(capacity, dtype)
        self.size = 0

    @property
    def items(self) -> NDArray[Scalar]:
        return self.data[: self.size]

    def append_items(self, items: np.ndarray) -> None:
        end = self.size + len(items)
        if end > len(self.data):
            self.data = grow_array(self.items, GROWTH_FACTOR * end)
        self.data[self.size : end] = items
        self.size = end

    def drop_first(self, count: int) -> None:
        """Remove `count` items, and move the others to the front."""
        if not count:
            return
        self.size -= count
        for start in range(0, self.size, MOVE_CHUNK_LENGTH):
            end = min(start + MOVE_CHUNK_LENGTH, self.size)
            self.data[start:end] = self.data[start + count : end + count]


class _Offsets(NamedTuple):
    """A position in each dimension of the buffer's arrays."""

    row: int
    cell: int
    text: int
    raw_byte: int
    normalized_byte: int

    def subtract_offsets(self, other: "_Offsets") -> "_Offsets":
        return _Offsets(*(own - removed for own, removed in zip(self, other, strict=True)))


@dataclass
class _BufferedBlock:
    first_row: int
    offsets: _Offsets  # Where the block starts in the arrays.
    start_positions: Positions  # Where it starts in its source.


class PendingRowBuffer:
    """The concatenated cells of whole blocks, so that old and new rows form one block.

    Rows are numbered from the first that was ever added, and are removed from the front.
    """

    def __init__(self, max_bytes: int) -> None:
        # Memory pages that are never written cost nothing, and growth would copy these arrays.
        cell_capacity = min(max_bytes, MAX_PREALLOCATED_BYTES) // BYTES_PER_CELL
        # (row_count,)
        self.row_starts = GrowableArray(np.int64)
        self.row_ends = GrowableArray(np.int64)
        self.weights = GrowableArray(np.float64)
        # (cell_count,)
        self.field_ids = GrowableArray(np.int32, cell_capacity)
        self.numbers = GrowableArray(np.float64, cell_capacity)
        self.text_indices = GrowableArray(np.int32, cell_capacity)
        # (text_count + block_count,): each block has one more item, for the end of its last text.
        self.raw_text_starts = GrowableArray(np.int64)
        self.normalized_text_starts = GrowableArray(np.int64)
        self.typed_values: GrowableArray[np.void] = GrowableArray(VALUE_DTYPE)
        # (byte_count,)
        self.raw_text = GrowableArray(np.uint8)
        self.normalized_text = GrowableArray(np.uint8)
        self.first_row = 0
        self._blocks: list[_BufferedBlock] = []

    @property
    def row_count(self) -> int:
        return self.row_starts.size

    @property
    def end_row(self) -> int:
        return self.first_row + self.row_count

    @property
    def used_bytes(self) -> int:
        arrays = self._pair_with_offsets(self._get_end_offsets())
        return sum(size * array.data.itemsize for array, size in arrays)

    def add_block(
        self, cells: Cells, typed: TypedTexts, weights: Floats, start_positions: Positions
    ) -> int:
        """Return the number of the block's first row."""
        offsets = self._get_end_offsets()
        first_row = self.end_row
        self._blocks.append(_BufferedBlock(first_row, offsets, start_positions))
        self.row_starts.append_items(cells.starts + offsets.cell)
        self.row_ends.append_items(cells.ends + offsets.cell)
        self.weights.append_items(weights)
        self.field_ids.append_items(cells.fields)
        self.numbers.append_items(cells.numbers)
        text_indices = np.where(cells.texts < 0, NO_TEXT, cells.texts + offsets.text)
        self.text_indices.append_items(text_indices)
        self.raw_text_starts.append_items(cells.text_starts + offsets.raw_byte)
        self.normalized_text_starts.append_items(typed.text_starts + offsets.normalized_byte)
        self.typed_values.append_items(np.append(typed.values, np.zeros(1, VALUE_DTYPE)))
        self.raw_text.append_items(cells.text)
        self.normalized_text.append_items(typed.text)
        return first_row

    def move_block_to_end(self, first_row: int, cells: Cells, typed: TypedTexts) -> int:
        """Add the block at `first_row` again, so that its old rows can be dropped."""
        block = self._blocks[self._find_block_index(first_row)]
        start_positions = block.start_positions
        block.start_positions = {}
        start = block.offsets.row
        weights = self.weights.data[start : start + len(cells.starts)].copy()
        return self.add_block(cells, typed, weights, start_positions)

    def select_rows(self, rows: Ints) -> tuple[Cells, TypedTexts, Floats]:
        """Return the rows' cells, texts and weights, which are valid until rows are dropped."""
        indices = rows - self.first_row
        # Slicing makes views, so that the arrays themselves stay writeable.
        cells = Cells(
            self.row_starts.data[indices],
            self.row_ends.data[indices],
            self.field_ids.data,
            self.numbers.data[:],
            self.text_indices.data,
            self.raw_text_starts.data,
            self.raw_text.data[:],
        )
        normalized_text = self.normalized_text.data[:]
        normalized_text.flags.writeable = False
        typed = TypedTexts(
            self.normalized_text_starts.data, normalized_text, self.typed_values.items
        )
        return cells.make_read_only(), typed, self.weights.data[indices]

    def get_rewind_positions(self, oldest_row: int) -> Positions:
        """Return for each stream the position from which to reread the rows from `oldest_row`."""
        positions: Positions = {}
        for block in reversed(self._blocks[self._find_block_index(oldest_row) :]):
            positions |= block.start_positions
        return positions

    def drop_blocks_before(self, oldest_row: int, eager: bool) -> None:
        """Compact the buffer. Unless `eager`, do so only if that frees a third of the rows."""
        block_count = self._find_block_index(oldest_row)
        kept_blocks = self._blocks[block_count:]
        dropped = kept_blocks[0].offsets if kept_blocks else self._get_end_offsets()
        if not block_count or (not eager and 3 * dropped.row < self.row_count):
            return
        for array, count in self._pair_with_offsets(dropped):
            array.drop_first(count)
        self._rebase_indices(dropped)
        self.first_row += dropped.row
        for block in kept_blocks:
            block.offsets = block.offsets.subtract_offsets(dropped)
        self._blocks = kept_blocks

    def _rebase_indices(self, dropped: _Offsets) -> None:
        for indices, shift in (
            (self.row_starts.items, dropped.cell),
            (self.row_ends.items, dropped.cell),
            (self.raw_text_starts.items, dropped.raw_byte),
            (self.normalized_text_starts.items, dropped.normalized_byte),
        ):
            indices -= shift
        text_indices = self.text_indices.items
        np.subtract(text_indices, dropped.text, out=text_indices, where=text_indices >= 0)

    def _find_block_index(self, row: int) -> int:
        if row >= self.end_row:
            return len(self._blocks)
        return bisect.bisect_right(self._blocks, row, key=lambda block: block.first_row) - 1

    def _get_end_offsets(self) -> _Offsets:
        return _Offsets(
            row=self.row_starts.size,
            cell=self.field_ids.size,
            text=self.typed_values.size,
            raw_byte=self.raw_text.size,
            normalized_byte=self.normalized_text.size,
        )

    def _pair_with_offsets(self, offsets: _Offsets) -> list[tuple[GrowableArray, int]]:
        """Return every array, with the offset in its dimension."""
        return [
            (self.row_starts, offsets.row),
            (self.row_ends, offsets.row),
            (self.weights, offsets.row),
            (self.field_ids, offsets.cell),
            (self.numbers, offsets.cell),
            (self.text_indices, offsets.cell),
            (self.raw_text_starts, offsets.text),
            (self.normalized_text_starts, offsets.text),
            (self.typed_values, offsets.text),
            (self.raw_text, offsets.raw_byte),
            (self.normalized_text, offsets.normalized_byte),
        ]
