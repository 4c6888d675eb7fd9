"""The arrays that the learning kernel reads and writes."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from connectors.native.jit import Int32s, make_array_type

# A slot's state is one cache line of eight doubles. These are its columns, except under `auto`,
# which stores two vectors there. Checkpoints store the array, so columns are only appended.
WEIGHT = 0
SQUARED_GRADIENT_SUM = 1
FTRL_DUAL = 2  # z in the paper.
BATCH_GRADIENT = 3
IS_IN_BATCH = 4
SLOT_STATE_WIDTH = 8
SLOT_STATE_BYTES = 8 * SLOT_STATE_WIDTH

PARAMETERS_DTYPE = np.dtype(
    [
        # From the settings.
        ("optimizer", "i8"),
        ("schedule", "i8"),
        ("batch_size", "i8"),
        ("learning_rate", "f8"),
        ("power", "f8"),
        ("beta", "f8"),
        ("l1", "f8"),
        ("l2", "f8"),
        # Counters. Checkpoints store these names, so they cannot change.
        ("usual_weight", "f8"),  # The moving average of the sample weights, under `auto`.
        ("steps", "i8"),
        ("epoch", "i8"),
        ("epoch_steps", "i8"),
        ("batched", "i8"),  # Samples in the current batch.
        ("touched", "i8"),  # Used entries of `batch_slots`.
    ]
)
STORED_COUNTERS = ("steps", "epoch", "epoch_steps", "batched", "touched", "usual_weight")

Parameters = np.void  # One record of PARAMETERS_DTYPE.
FloatMatrix = Annotated[NDArray[np.float64], make_array_type(np.float64, 2)]
Vectors = Annotated[NDArray[np.float32], make_array_type(np.float32, 2)]


class OptimizerState(NamedTuple):
    parameters: Annotated[NDArray[np.void], make_array_type(PARAMETERS_DTYPE)]  # (1,).
    slot_states: FloatMatrix  # (>= slot_count, SLOT_STATE_WIDTH).
    batch_slots: Int32s  # (>= slot_count,): the slots that the current batch has a gradient for.
    lane_table: Vectors  # (5, LANE_COUNT): see `auto_optimizer.build_lane_table`.
    lane_steps: Vectors  # (>= one row's feature count, LANE_COUNT): scratch for `auto`.
