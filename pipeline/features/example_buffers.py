"""Reusable output and scratch arrays for the encoding kernel."""

from collections.abc import Callable, Iterator

import numpy as np

from connectors.data.block import Cells
from connectors.native.jit import Ints
from pipeline.features import kernel
from pipeline.features.layout import ROW_LAYOUT_DTYPE, EncoderScratch, EncoderState, Examples
from pipeline.features.value_types import TypedTexts

CHUNK_FEATURE_COUNT = 1 << 15  # Examples stay in the CPU cache until they are learned.

# Returns the encoder state, with capacity for this many new slots.
StateProvider = Callable[[int], EncoderState]
# Returns the row before which a chunk that starts at this row must end.
ChunkLimit = Callable[[int], int]


class ExampleBuffers:
    """Holds up to `capacity` features, and grows for a row that needs more."""

    def __init__(self, capacity: int = 256) -> None:
        self.column_row_count = 0  # Rows that `encode_chunks` passed through the column loop.
        self._allocate_arrays(capacity)

    def _allocate_arrays(self, capacity: int) -> None:
        self.capacity = capacity
        self.examples = Examples(
            starts=np.zeros(capacity + 1, np.int64),
            slots=np.empty(capacity, np.int32),
            values=np.empty(capacity),
        )
        self.pending_names = np.empty((capacity, 4), np.int64)
        self._row_layout = np.zeros(1, ROW_LAYOUT_DTYPE)
        self._cell_count = self._row_layout["cell_count"]  # A view, which is faster to assign to.
        self._cell_order = np.empty(capacity, np.int32)
        self._needs_validation = np.empty(capacity, np.int32)
        self._cross_operands = np.empty((capacity, 3), np.int64)
        self.invalidate_row_layout()

    def make_scratch(self, actions: Ints) -> EncoderScratch:
        return EncoderScratch(
            actions,
            self._row_layout,
            self._cell_order,
            self._needs_validation,
            self._cross_operands,
            self.pending_names,
        )

    def invalidate_row_layout(self) -> None:
        """Call before rows whose fields, or field types, may differ from the previous row's."""
        self._cell_count[0] = -1

    def encode_chunks(
        self,
        cells: Cells,
        typed: TypedTexts,
        get_state: StateProvider,
        actions: Ints,
        limit_chunk: ChunkLimit | None = None,
    ) -> Iterator[tuple[slice, Examples]]:
        """Yield each range of rows with its examples, which the next range overwrites."""
        first_row = 0
        required_capacity = min(len(actions) * 64, CHUNK_FEATURE_COUNT)
        while first_row < len(actions):
            if required_capacity > self.capacity:
                self._allocate_arrays(2 * required_capacity)
            self.invalidate_row_layout()
            max_end_row = limit_chunk(first_row) if limit_chunk else len(actions)
            end_row, required_capacity, column_row_count = kernel.encode_rows(
                cells,
                typed,
                get_state(self.capacity),
                self.examples,
                self.make_scratch(actions),
                first_row,
                min(max_end_row, first_row + self.capacity),
            )
            self.column_row_count += column_row_count
            yield slice(first_row, end_row), self.examples
            first_row = end_row
