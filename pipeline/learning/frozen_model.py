"""A model with fixed weights, which subscribers score with."""

import math

import numpy as np

from connectors.data.block import Cells
from connectors.native.jit import Floats, Int32s, Ints, Kernel
from pipeline.features.example_buffers import ExampleBuffers
from pipeline.features.field_stats import Fields
from pipeline.features.layout import COUNTER_COUNT, HAS_CROSSES, SCORE, EncoderState, Examples
from pipeline.features.value_types import TypedTexts


@Kernel
def score_examples(examples: Examples, weights: Floats, margins: Floats) -> None:
    """Write `margins`, (row_count,), with NaN for a rejected row. `weights` is (slot_count,)."""
    for row in range(len(margins)):
        start = examples.starts[row]
        end = examples.starts[row + 1]
        margin = 0.0 if end > start else math.nan
        for position in range(np.uint64(start), np.uint64(end)):
            slot = np.uint32(examples.slots[position])
            if slot < len(weights):
                margin += weights[slot] * examples.values[position]
        margins[row] = margin


class FrozenModel:
    """Slots past the end of `weights` have weight 0, so a trainer can share its bucket table."""

    def __init__(
        self, fields: Fields, slot_of_bucket: Int32s, weights: Floats, has_crosses: bool
    ) -> None:
        counters = np.zeros(COUNTER_COUNT, np.int64)
        counters[HAS_CROSSES] = has_crosses
        self.encoder_state = EncoderState(
            fields=fields,
            slot_of_bucket=slot_of_bucket,
            bucket_of_slot=np.zeros(0, np.int32),
            value_counts=np.zeros(0, np.int64),
            counters=counters,
        )
        self.weights = weights

    def get_encoder_state(self, new_slot_count: int) -> EncoderState:
        """Implement `StateProvider`. Scoring allocates no slots."""
        return self.encoder_state

    def compute_margins(
        self, cells: Cells, typed: TypedTexts, buffers: ExampleBuffers | None = None
    ) -> tuple[Floats, Ints]:
        """Return the margins and the actions. A rejected row has NaN and an error code."""
        margins = np.full(len(cells.starts), math.nan)
        actions = np.full(len(margins), SCORE, np.int64)
        buffers = buffers or ExampleBuffers()
        for rows, examples in buffers.encode_chunks(cells, typed, self.get_encoder_state, actions):
            score_examples(examples, self.weights, margins[rows])
        return margins, actions
