"""Owns the weights and the optimizer state that the learning kernel changes."""

import numpy as np
from numpy.typing import NDArray

from connectors.native.jit import Floats, grow_array
from pipeline.config.model_schema import OptimizerOptions
from pipeline.features.layout import Examples
from pipeline.learning.auto_optimizer import SHARES, build_lane_table, mix_lanes
from pipeline.learning.checkpoint import OptimizerCheckpoint
from pipeline.learning.optimizer_state import (
    BATCH_GRADIENT,
    FTRL_DUAL,
    PARAMETERS_DTYPE,
    SLOT_STATE_WIDTH,
    STORED_COUNTERS,
    WEIGHT,
    FloatMatrix,
    OptimizerState,
)
from pipeline.learning.optimizers import OPTIMIZERS, SCHEDULES, learn_examples
from pipeline.learning.simd import LANE_COUNT

MAX_BATCH_SIZE = 2**62
CACHE_LINE_BYTES = 64


class Optimizer:
    def __init__(self, options: OptimizerOptions, seed: int = 0) -> None:
        self.options = options
        self.seed = seed
        self.slot_count = 0
        self.state = OptimizerState(
            parameters=_build_parameters(options),
            slot_states=np.zeros((0, SLOT_STATE_WIDTH)),
            batch_slots=np.zeros(0, np.int32),
            lane_table=build_lane_table(),
            lane_steps=np.zeros((0, LANE_COUNT), np.float32),
        )
        self.ensure_capacity(1, 0)

    def learn_examples(
        self, examples: Examples, labels: Floats, sample_weights: Floats, margins: Floats
    ) -> None:
        """Score and learn the examples. Call `ensure_capacity` for their slots first."""
        learn_examples(self.state, examples, labels, sample_weights, margins, False)

    def end_epoch(self) -> None:
        """Apply a partial batch, and advance the schedule to the next epoch."""
        empty = np.zeros(0)
        examples = Examples(np.zeros(1, np.int64), np.zeros(0, np.int32), empty)
        learn_examples(self.state, examples, empty, empty, empty, True)
        self.state.parameters["epoch"] += 1
        self.state.parameters["epoch_steps"] = 0

    def ensure_capacity(self, slot_count: int, feature_count: int) -> None:
        """Allocate and initialize `slot_count` slots, and scratch for `feature_count` features."""
        state = self.state
        if slot_count > len(state.slot_states) or feature_count > len(state.lane_steps):
            slot_states = _grow_aligned(state.slot_states, slot_count)
            self.state = state._replace(
                slot_states=slot_states,
                batch_slots=grow_array(state.batch_slots, len(slot_states)),
                lane_steps=grow_array(state.lane_steps, feature_count),
            )
        if slot_count > self.slot_count:
            if self.options.init != "zeros":
                self._initialize_slots(self.slot_count, slot_count)
            self.slot_count = slot_count

    def _initialize_slots(self, first_slot: int, end_slot: int) -> None:
        weights = np.ones(end_slot - first_slot)
        if self.options.init == "random":  # One draw for each slot, whatever the block sizes.
            generator = np.random.Generator(np.random.PCG64(self.seed).advance(first_slot))
            weights = generator.random(len(weights)) * 2 - 1
        self._set_weights(first_slot, weights)

    def _set_weights(self, first_slot: int, weights: Floats) -> None:
        """Set slots whose step sizes are at their initial values."""
        slot_states = self.state.slot_states[first_slot : first_slot + len(weights)]
        parameters = self.state.parameters[0]
        if self.options.optimizer == "auto":
            slot_states.view(np.float32)[:, :LANE_COUNT] = weights[:, None]
        else:
            slot_states[:, WEIGHT] = weights
            slot_states[:, FTRL_DUAL] = -weights * parameters["beta"] / parameters["learning_rate"]

    def reset_slot(self, slot: int, weight: float) -> None:
        """Restart a slot from `weight`, with new step sizes. A batch's gradient stays."""
        is_auto = self.options.optimizer == "auto"
        self.state.slot_states[slot, : SLOT_STATE_WIDTH if is_auto else BATCH_GRADIENT] = 0
        self._set_weights(slot, np.array([weight]))

    def get_weights(self, lane_shares: Floats | None = None) -> Floats:
        """Return each slot's weight on its scaled value. `lane_shares` replace those of `auto`."""
        if self.options.optimizer != "auto":
            return self.state.slot_states[: self.slot_count, WEIGHT].copy()
        weights = np.empty(self.slot_count)
        lane_table = self.state.lane_table.copy()
        if lane_shares is not None:
            lane_table[SHARES] = lane_shares
        mix_lanes(self.state._replace(lane_table=lane_table), weights)
        return weights

    def get_state(self) -> OptimizerCheckpoint:
        parameters = self.state.parameters[0]
        return OptimizerCheckpoint(
            slot_states=self.state.slot_states[: self.slot_count],  # A view: too large to copy.
            batch_slots=self.state.batch_slots[: parameters["touched"]].copy(),
            lane_shares=self.state.lane_table[SHARES].tolist(),
            counters={name: parameters[name].item() for name in STORED_COUNTERS},
        )

    def restore_state(self, checkpoint: OptimizerCheckpoint) -> None:
        self.slot_count = len(checkpoint.slot_states)
        self.ensure_capacity(self.slot_count, 0)
        self.state.slot_states[: self.slot_count] = checkpoint.slot_states
        self.state.batch_slots[: len(checkpoint.batch_slots)] = checkpoint.batch_slots
        self.state.lane_table[SHARES] = checkpoint.lane_shares
        for name, value in checkpoint.counters.items():
            self.state.parameters[name] = value


def _build_parameters(options: OptimizerOptions) -> NDArray[np.void]:
    spec = OPTIMIZERS[options.optimizer]
    batch_size = MAX_BATCH_SIZE if options.batch_size == "all" else options.batch_size
    parameters = np.zeros(1, PARAMETERS_DTYPE)
    parameters["optimizer"] = spec.code
    parameters["schedule"] = SCHEDULES[options.schedule]
    parameters["batch_size"] = min(batch_size, MAX_BATCH_SIZE)
    parameters["learning_rate"] = options.learning_rate or spec.default_learning_rate
    for name in ("power", "beta", "l1", "l2"):
        parameters[name] = getattr(options, name)
    return parameters


def _grow_aligned(slot_states: FloatMatrix, slot_count: int) -> FloatMatrix:
    """Grow as `grow_array` does, with each row in its own cache line."""
    if slot_count <= len(slot_states):
        return slot_states
    length = 4 * slot_count * SLOT_STATE_WIDTH  # Pages that are never written cost nothing.
    storage = np.zeros(length + SLOT_STATE_WIDTH)
    offset = -storage.ctypes.data % CACHE_LINE_BYTES // storage.itemsize
    larger = storage[offset : offset + length].reshape(-1, SLOT_STATE_WIDTH)
    larger[: len(slot_states)] = slot_states
    return larger
