"""Mixes the lanes of `auto` for subscribers, who hold one snapshot for many samples.

The trainer mixes the lanes by how they predict the next sample, which favours those that forget.
This mix is fitted to how earlier snapshots scored the samples that followed them. Its experts are
the eight lanes, the trainer's mix and the base rate. The snapshots follow a fixed schedule of
sample counts, so the result depends on neither timing nor the publish interval.
"""

import math
from typing import NamedTuple

import numpy as np

from connectors.native.jit import Floats, Int32s, Ints, Kernel, grow_array, jit_inline
from pipeline.features.layout import LEARN, Examples
from pipeline.learning.auto_optimizer import SHARES, WEIGHTS
from pipeline.learning.checkpoint import ServedMixCheckpoint
from pipeline.learning.metrics import compute_log_loss
from pipeline.learning.optimizer_state import FloatMatrix, Vectors
from pipeline.learning.simd import LANE_COUNT, broadcast_scalar, load_vector, store_vector
from pipeline.learning.weights import Optimizer

TRAINER_MIX = LANE_COUNT
BASE_RATE = LANE_COUNT + 1
EXPERT_COUNT = LANE_COUNT + 2
STABLE_LANE_COUNT = 4  # The first lanes never forget.

# A snapshot is evaluated on the samples of its horizon. Later horizons have gaps, to save time.
MIN_HORIZON = 125
MAX_HORIZON = 500
GAPLESS_SAMPLE_COUNT = 50_000
MAX_GAP = 15_500

# The fit. Sample counts are effective ones, so that a few heavy samples do not decide it.
MEMORY_SAMPLE_COUNT = 4000
PRIOR_SAMPLE_COUNT = 250
PRIOR_TEMPERATURE = 10.0  # The stable lanes start with shares of exp(-total loss / this).
PRIOR_UNSTABLE_SHARE = 0.005  # Of each other expert.
STEP_COUNT = 20
STEP_SIZE = 5.0

# The rows of `statistics` after the Hessian, and the columns of its row TOTALS.
GRADIENT, LANE_LOSSES, TOTALS = range(EXPERT_COUNT, EXPERT_COUNT + 3)
WEIGHT_SUM, SQUARED_WEIGHT_SUM = range(2)


class Horizon(NamedTuple):
    """A snapshot of the lanes. A slot is copied when a row first uses it, before it is updated."""

    copy_numbers: Int32s  # (>= slot_count,): a slot's index in `copies` plus one, or 0.
    copied_slots: Int32s  # (>= copy_count,).
    copies: Vectors  # (>= copy_count, LANE_COUNT).
    shares: Floats  # (LANE_COUNT,): the trainer's.
    lane_margins: Vectors  # (1, LANE_COUNT): scratch.
    margins: Floats  # (EXPERT_COUNT,): scratch, except the base rate's, which is fixed.


class ServedMix:
    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        # The loss of coefficients c is about c·H·c/2 + g·c, plus a constant.
        self.statistics = np.zeros((TOTALS + 1, EXPERT_COUNT))
        self.coefficients = _fit_coefficients(self.statistics)
        self.class_weights = np.zeros(2)  # Of all evaluated samples.
        self.origin = 0  # The sample count at which the statistics were last reset.
        self.horizon_start = MIN_HORIZON
        self.horizon_end = 2 * MIN_HORIZON
        self.copy_count = 0
        self.horizon = Horizon(
            copy_numbers=np.zeros(0, np.int32),
            copied_slots=np.zeros(0, np.int32),
            copies=np.zeros((0, LANE_COUNT), np.float32),
            shares=np.zeros(LANE_COUNT),
            lane_margins=np.zeros((1, LANE_COUNT), np.float32),
            margins=np.zeros(EXPERT_COUNT),
        )

    def get_weights(self) -> Floats:
        """Return the weights to publish, by slot."""
        trainer_shares = self.optimizer.state.lane_table[SHARES]
        coefficients = self.coefficients
        shares = coefficients[:LANE_COUNT] + coefficients[TRAINER_MIX] * trainer_shares
        weights = self.optimizer.get_weights(shares)
        weights[0] += coefficients[BASE_RATE] * self._compute_base_margin()
        return weights

    def get_next_boundary(self, sample_count: int) -> int:
        """Return the sample count at which a chunk of examples must end."""
        return self.horizon_start if sample_count < self.horizon_start else self.horizon_end

    def evaluate_chunk(
        self, examples: Examples, actions: Ints, labels: Floats, weights: Floats, sample_count: int
    ) -> None:
        """Call before the chunk is learned. `sample_count` includes the chunk."""
        if sample_count > self.horizon_start:
            self._ensure_capacity(self.copy_count + int(examples.starts[len(actions)]))
            self.copy_count = _evaluate_experts(
                self.horizon,
                self.copy_count,
                self.optimizer.state.slot_states,
                examples,
                actions,
                labels,
                weights,
                self.coefficients,
                self.statistics,
                self.class_weights,
            )

    def advance_schedule(self, sample_count: int) -> None:
        """Call after each chunk is learned."""
        if sample_count == self.horizon_end:
            self._end_horizon()
        if sample_count == self.horizon_start and not self.horizon.shares.any():
            self.horizon.shares[:] = self.optimizer.state.lane_table[SHARES]
            self.horizon.margins[BASE_RATE] = self._compute_base_margin()

    def reset_statistics(self, sample_count: int) -> None:
        """Start the fit again, because the samples so far no longer represent the stream."""
        self.statistics[:] = 0
        self.origin = sample_count
        self._schedule_horizon(sample_count, gap=0)

    def _end_horizon(self) -> None:
        self.coefficients = _fit_coefficients(self.statistics)
        weight_sum, squared_weight_sum = self.statistics[TOTALS, :2]
        if squared_weight_sum:
            effective_count = weight_sum**2 / squared_weight_sum
            if effective_count > MEMORY_SAMPLE_COUNT:
                self.statistics *= MEMORY_SAMPLE_COUNT / effective_count
        age = self.horizon_end - self.origin
        gap = min(max(age - GAPLESS_SAMPLE_COUNT, 0) // 4, MAX_GAP)
        self._schedule_horizon(self.horizon_end, gap - gap % MAX_HORIZON)

    def _schedule_horizon(self, sample_count: int, gap: int) -> None:
        self.horizon.copy_numbers[self.horizon.copied_slots[: self.copy_count]] = 0
        self.horizon.shares[:] = 0
        self.copy_count = 0
        self.horizon_start = sample_count + gap
        self.horizon_end = self.horizon_start + min(max(sample_count, MIN_HORIZON), MAX_HORIZON)
        self.advance_schedule(sample_count)

    def _compute_base_margin(self) -> float:
        negative_weight, positive_weight = self.class_weights
        return math.log((positive_weight + 0.5) / (negative_weight + 0.5))

    def _ensure_capacity(self, copy_count: int) -> None:
        horizon = self.horizon
        slot_count = self.optimizer.slot_count
        copy_count = min(copy_count, slot_count)
        if len(horizon.copy_numbers) < slot_count or len(horizon.copies) < copy_count:
            self.horizon = horizon._replace(
                copy_numbers=grow_array(horizon.copy_numbers, slot_count),
                copied_slots=grow_array(horizon.copied_slots, copy_count),
                copies=grow_array(horizon.copies, copy_count),
            )

    def get_state(self) -> ServedMixCheckpoint:
        return ServedMixCheckpoint(
            statistics=self.statistics.ravel().tolist(),
            coefficients=self.coefficients.tolist(),
            class_weights=self.class_weights.tolist(),
            origin=self.origin,
            horizon_start=self.horizon_start,
            horizon_end=self.horizon_end,
            copied_slots=self.horizon.copied_slots[: self.copy_count].copy(),
            copies=self.horizon.copies[: self.copy_count].copy(),
            shares=self.horizon.shares.tolist(),
            base_margin=self.horizon.margins.item(BASE_RATE),
        )

    def restore_state(self, checkpoint: ServedMixCheckpoint | None, sample_count: int) -> None:
        """Call after the optimizer is restored."""
        if checkpoint is None:  # Format 1 published the trainer's mix. Keep it until the first fit.
            self.coefficients = np.eye(EXPERT_COUNT)[TRAINER_MIX]
            self.reset_statistics(sample_count)
            return
        self.statistics.ravel()[:] = checkpoint.statistics
        self.coefficients = np.array(checkpoint.coefficients)
        self.class_weights[:] = checkpoint.class_weights
        self.origin = checkpoint.origin
        self.horizon_start = checkpoint.horizon_start
        self.horizon_end = checkpoint.horizon_end
        self.copy_count = len(checkpoint.copied_slots)
        self._ensure_capacity(self.copy_count)
        self.horizon.copy_numbers[checkpoint.copied_slots] = np.arange(self.copy_count) + 1
        self.horizon.copied_slots[: self.copy_count] = checkpoint.copied_slots
        self.horizon.copies[: self.copy_count] = checkpoint.copies
        self.horizon.shares[:] = checkpoint.shares
        self.horizon.margins[BASE_RATE] = checkpoint.base_margin


def _fit_coefficients(statistics: FloatMatrix) -> Floats:
    """Minimize the loss over the simplex by exponentiated gradient (Kivinen and Warmuth 1997).

    The few steps keep the result near its start, which is the stable lanes.
    """
    weight_sum, squared_weight_sum = statistics[TOTALS, :2]
    typical_weight = squared_weight_sum / weight_sum if squared_weight_sum else 1.0
    losses = statistics[LANE_LOSSES, :STABLE_LANE_COUNT] / typical_weight
    likelihoods = np.exp((losses.min() - losses) / PRIOR_TEMPERATURE)
    coefficients = np.full(EXPERT_COUNT, PRIOR_UNSTABLE_SHARE)
    coefficients[:STABLE_LANE_COUNT] = 0.01 + 0.93 * likelihoods / likelihoods.sum()
    step_size = STEP_SIZE / (weight_sum + PRIOR_SAMPLE_COUNT * typical_weight)
    _descend_gradient(statistics, coefficients, np.empty(EXPERT_COUNT), step_size)
    return coefficients


@Kernel
def _descend_gradient(
    statistics: FloatMatrix, coefficients: Floats, gradient: Floats, step_size: float
) -> None:
    """`coefficients` and the scratch `gradient` are (EXPERT_COUNT,)."""
    for _ in range(STEP_COUNT):
        mean_gradient = 0.0
        for expert in range(EXPERT_COUNT):
            gradient[expert] = statistics[GRADIENT, expert]
            for other in range(EXPERT_COUNT):
                gradient[expert] += statistics[expert, other] * coefficients[other]
            mean_gradient += gradient[expert] * coefficients[expert]
        total = 0.0
        for expert in range(EXPERT_COUNT):
            step = step_size * (mean_gradient - gradient[expert])
            coefficients[expert] *= math.exp(min(max(step, -0.5), 0.5))
            total += coefficients[expert]
        for expert in range(EXPERT_COUNT):
            coefficients[expert] /= total


@Kernel
def _evaluate_experts(
    horizon: Horizon,
    copy_count: int,
    slot_states: FloatMatrix,
    examples: Examples,
    actions: Ints,
    labels: Floats,
    weights: Floats,
    coefficients: Floats,
    statistics: FloatMatrix,
    class_weights: Floats,
) -> int:
    """Add each learned row to `statistics`, and return the new `copy_count`.

    `actions`, `labels` and `weights` are (row_count,). `ServedMix` gives the other shapes.
    """
    for row in range(len(actions)):
        if actions[row] != LEARN:
            continue
        lane_margins = broadcast_scalar(0.0)
        for position in range(examples.starts[row], examples.starts[row + 1]):
            slot = examples.slots[position]
            if not horizon.copy_numbers[slot]:
                store_vector(horizon.copies, 0, copy_count, load_vector(slot_states, slot, WEIGHTS))
                horizon.copied_slots[copy_count] = slot
                copy_count += 1
                horizon.copy_numbers[slot] = copy_count
            lane_weights = load_vector(horizon.copies, 0, horizon.copy_numbers[slot] - 1)
            lane_margins = lane_margins + lane_weights * examples.values[position]
        store_vector(horizon.lane_margins, 0, 0, lane_margins)
        margins = horizon.margins
        margins[TRAINER_MIX] = 0.0
        for lane in range(LANE_COUNT):
            margins[lane] = horizon.lane_margins[0, lane]
            margins[TRAINER_MIX] += horizon.shares[lane] * margins[lane]
        _add_sample(statistics, margins, coefficients, labels[row], weights[row])
        class_weights[int(labels[row])] += weights[row]
    return copy_count


@jit_inline
def _add_sample(
    statistics: FloatMatrix, margins: Floats, coefficients: Floats, label: float, weight: float
) -> None:
    """Add the second-order expansion of the sample's loss around the current mix."""
    margin = 0.0
    for expert in range(EXPERT_COUNT):
        margin += coefficients[expert] * margins[expert]
    probability = 1 / (1 + math.exp(-margin))
    error = probability - label
    # A confident mistake has almost no curvature, and would pull the fit into a corner.
    curvature = max(probability * (1 - probability), abs(error) / (2 + abs(margin)))
    for expert in range(EXPERT_COUNT):
        statistics[GRADIENT, expert] += weight * (error - curvature * margin) * margins[expert]
        for other in range(EXPERT_COUNT):
            statistics[expert, other] += weight * curvature * margins[expert] * margins[other]
    for lane in range(STABLE_LANE_COUNT):
        statistics[LANE_LOSSES, lane] += weight * compute_log_loss(margins[lane], label)
    statistics[TOTALS, WEIGHT_SUM] += weight
    statistics[TOTALS, SQUARED_WEIGHT_SUM] += weight * weight
