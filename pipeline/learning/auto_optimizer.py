"""The default optimizer, `auto`: eight AdaGrad learners in SIMD lanes, mixed by their likelihoods.

Lane k is AdaGrad (Duchi et al. 2011) with its own rate, decay and floor. For a sample with the
features z, the label y and the weight v, and with p = sigmoid(w·z) and g = v·(p - y):

    G = decay·G + (g·z)²
    d = rate / (1 + v·p·(1 - p)·rate·Σ z² / sqrt(G + floor))    so one sample cannot overshoot
    w = w - d·g·z / sqrt(G + floor)

With a penalty, and r = d / sqrt(G + floor), each of the sample's weights but the intercept then
becomes soft_threshold(w / (1 + r·l2), r·l1).

The model's margin is Σ share·(w·z). The shares follow fixed share (Herbster and Warmuth 1998):

    share = normalize(share·likelihood^(1/4) + refill)
"""

import numpy as np

from connectors.native.jit import Floats, Kernel, jit_inline
from pipeline.features.layout import Examples
from pipeline.learning.optimizer_state import OptimizerState, Vectors
from pipeline.learning.simd import (
    LANE_COUNT,
    Vector,
    broadcast_scalar,
    compute_dot,
    compute_sqrt,
    load_vector,
    select_maximum,
    select_minimum,
    store_vector,
)

# From a search on public and synthetic data. The lanes that decay follow drift at any age. A
# refill is added to a lane's share at each step, so that every lane can recover.
LANE_RATES = (0.08, 0.12, 0.2, 0.8, 0.06, 0.35, 2, 2)
LANE_DECAYS = (1, 1, 1, 1, 0.9999, 0.995, 0.998, 0.95)
LANE_FLOORS = (0.01, 3, 0.15, 0.05, 0.4, 3, 0.3, 20)
LANE_REFILLS = (6e-5, 3e-5, 6e-5, 2e-6, 1e-6, 3e-6, 1e-5, 5e-6)

SHARES, RATES, DECAYS, FLOORS, REFILLS = range(5)  # The rows of the lane table.
WEIGHTS, SQUARED_GRADIENTS = range(2)  # The two vectors of a slot's state.
MAX_FLOAT32 = 1e37  # Unscaled features could overflow single precision.


def build_lane_table() -> Vectors:
    shares = [1 / LANE_COUNT] * LANE_COUNT
    return np.array([shares, LANE_RATES, LANE_DECAYS, LANE_FLOORS, LANE_REFILLS], np.float32)


@jit_inline
def approximate_sigmoid(margins: Vector) -> Vector:
    """Compute exp(x) as the 32nd power of a Taylor polynomial in x / 32."""
    x = select_minimum(select_maximum(margins, -20.0), 20.0) * (-1 / 32)
    power = 1.0 + x + x * x * (0.5 + x * (1 / 6) + x * x * (1 / 24))
    for _ in range(5):
        power = power * power
    return 1.0 / (1.0 + power)


@jit_inline
def learn_with_auto(
    state: OptimizerState, examples: Examples, row: int, label: float, sample_weight: float
) -> float:
    """Return the row's margin, then learn the row unless its weight is 0."""
    slot_states = state.slot_states
    start = np.uint64(examples.starts[row])
    end = np.uint64(examples.starts[row + 1])
    margins = broadcast_scalar(0.0)
    for position in range(start, end):
        weights = load_vector(slot_states, examples.slots[position], WEIGHTS)
        margins = margins + weights * examples.values[position]
    margin = compute_dot(load_vector(state.lane_table, 0, SHARES), margins)
    if not sample_weight:
        return margin

    probabilities = approximate_sigmoid(margins)
    errors = (probabilities - label) * sample_weight
    squared_norm = _accumulate_gradients(state, examples, start, end, errors)
    rates = load_vector(state.lane_table, 0, RATES)
    curvature = probabilities * (1.0 - probabilities) * sample_weight
    damped_rates = rates / (1.0 + curvature * rates * squared_norm)
    step_sizes = errors * damped_rates
    for position in range(start, end):
        slot = examples.slots[position]
        step = step_sizes * load_vector(state.lane_steps, 0, position - start)
        store_vector(slot_states, slot, WEIGHTS, load_vector(slot_states, slot, WEIGHTS) - step)
    if state.parameters[0]["l1"] or state.parameters[0]["l2"]:
        _apply_penalties(state, examples, start + np.uint64(1), end, damped_rates)
    _update_shares(state, probabilities if label else 1.0 - probabilities, sample_weight)
    return margin


@jit_inline
def _accumulate_gradients(
    state: OptimizerState, examples: Examples, start: np.uint64, end: np.uint64, errors: Vector
) -> Vector:
    """Update G, and write z / sqrt(G + floor) to `lane_steps`. Return Σ z² / sqrt(G + floor)."""
    decays = load_vector(state.lane_table, 0, DECAYS)
    floors = load_vector(state.lane_table, 0, FLOORS)
    squared_norm = broadcast_scalar(0.0)
    for position in range(start, end):
        slot = examples.slots[position]
        value = broadcast_scalar(examples.values[position])
        gradient = errors * value
        squares = load_vector(state.slot_states, slot, SQUARED_GRADIENTS) * decays
        squares = squares + (gradient * gradient + 1e-20)  # The constant avoids subnormals.
        squares = select_minimum(squares, MAX_FLOAT32)
        store_vector(state.slot_states, slot, SQUARED_GRADIENTS, squares)
        step = value / compute_sqrt(squares + floors)
        store_vector(state.lane_steps, 0, position - start, step)
        squared_norm = squared_norm + step * value
    return select_minimum(squared_norm, MAX_FLOAT32)


@jit_inline
def _apply_penalties(
    state: OptimizerState, examples: Examples, start: np.uint64, end: np.uint64, rates: Vector
) -> None:
    parameters = state.parameters[0]
    slot_states = state.slot_states
    floors = load_vector(state.lane_table, 0, FLOORS)
    for position in range(start, end):
        slot = examples.slots[position]
        rate = rates / compute_sqrt(load_vector(slot_states, slot, SQUARED_GRADIENTS) + floors)
        shrunk = load_vector(slot_states, slot, WEIGHTS) / (1.0 + rate * parameters["l2"])
        threshold = rate * parameters["l1"]
        positive_part: Vector = select_maximum(shrunk - threshold, 0.0)
        negative_part: Vector = select_minimum(shrunk + threshold, 0.0)
        store_vector(slot_states, slot, WEIGHTS, positive_part + negative_part)


@jit_inline
def _update_shares(state: OptimizerState, likelihoods: Vector, sample_weight: float) -> None:
    parameters = state.parameters[0]
    shares = load_vector(state.lane_table, 0, SHARES)
    factors = compute_sqrt(compute_sqrt(select_maximum(likelihoods, 1e-9)))
    smoothing = max(1 / (parameters["steps"] + 1), 0.001)
    parameters["usual_weight"] += (sample_weight - parameters["usual_weight"]) * smoothing
    parameters["steps"] += 1
    mean_weight = parameters["usual_weight"]
    if sample_weight != mean_weight:  # To first order, raise the factors to the relative weight.
        advantages = factors / compute_dot(shares, factors) - 1.0
        factors = select_maximum(1.0 + advantages * (sample_weight / mean_weight), 0.01)
    shares = shares * factors + load_vector(state.lane_table, 0, REFILLS)
    total = compute_dot(shares, broadcast_scalar(1.0))
    store_vector(state.lane_table, 0, SHARES, shares * (1 / total))


@Kernel
def mix_lanes(state: OptimizerState, weights: Floats) -> None:
    """Write the one linear model that equals the mixture into `weights`, of shape (slot_count,)."""
    shares = load_vector(state.lane_table, 0, SHARES)
    for slot in range(len(weights)):
        weights[slot] = compute_dot(shares, load_vector(state.slot_states, slot, WEIGHTS))
