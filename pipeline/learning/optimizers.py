"""The list of optimizers, their update rules, and the compiled loop that applies them.

To add an optimizer:

1. Give it a code and an entry in OPTIMIZERS.
2. Write its rule, as `_update_sgd` is written. A rule may use the columns of `slot_states` that
   optimizer_state.py names, and the three that are still free.
3. Add its branch to `_apply_batch`. numba cannot cache a table of functions.
4. Add its name to `OptimizerOptions.optimizer` in pipeline/config/model_schema.py.

tests/learning/test_optimizer_contract.py then checks it with the others.
"""

import math
from typing import NamedTuple

import numpy as np

from connectors.native.jit import Floats, Kernel, jit_inline
from connectors.native.memory import prefetch_element
from pipeline.features.layout import Examples, Index
from pipeline.learning.auto_optimizer import learn_with_auto
from pipeline.learning.optimizer_state import (
    BATCH_GRADIENT,
    FTRL_DUAL,
    IS_IN_BATCH,
    SLOT_STATE_BYTES,
    SQUARED_GRADIENT_SUM,
    WEIGHT,
    FloatMatrix,
    OptimizerState,
    Parameters,
)
from pipeline.learning.sigmoid import compute_probability


class OptimizerSpec(NamedTuple):
    code: int
    default_learning_rate: float


AUTO, SGD, ADAGRAD, FTRL = range(4)
OPTIMIZERS = {
    "auto": OptimizerSpec(AUTO, 0.0),  # Each lane has its own rate; see auto_optimizer.py.
    "sgd": OptimizerSpec(SGD, 0.01),
    "adagrad": OptimizerSpec(ADAGRAD, 0.1),
    "ftrl": OptimizerSpec(FTRL, 0.1),
}

CONSTANT, INVERSE_POWER, DECAY = range(3)
SCHEDULES = {"constant": CONSTANT, "inverse_power": INVERSE_POWER, "decay": DECAY}

MAX_CACHED_SLOTS = 1 << 13  # A larger state is prefetched one row ahead.
_compute_probability = jit_inline(compute_probability)


class Step(NamedTuple):
    """The inputs of one weight's update."""

    gradient: float  # g: the mean over the batch.
    rate: float  # The learning rate, after the schedule.
    l1: float  # Both penalties are 0 for the intercept.
    l2: float


@jit_inline
def _apply_soft_threshold(value: float, threshold: float) -> float:
    """Move `value` toward zero by `threshold`, but not past zero."""
    return max(value - threshold, 0.0) + min(value + threshold, 0.0)


# Stochastic gradient descent (Robbins and Monro 1951), with a proximal step for L1:
#     w = soft_threshold(w·max(1 - rate·l2, 0) - rate·g, rate·l1)
@jit_inline
def _update_sgd(slot_states: FloatMatrix, slot: Index, step: Step) -> None:
    decayed = slot_states[slot, WEIGHT] * max(1 - step.rate * step.l2, 0.0)
    weight = decayed - step.rate * step.gradient
    slot_states[slot, WEIGHT] = _apply_soft_threshold(weight, step.rate * step.l1)


# AdaGrad (Duchi, Hazan and Singer 2011):
#     G = G + g²
#     w = the SGD update, with rate / sqrt(G + 1e-8) as the rate
@jit_inline
def _update_adagrad(slot_states: FloatMatrix, slot: Index, step: Step) -> None:
    slot_states[slot, SQUARED_GRADIENT_SUM] += step.gradient * step.gradient
    rate = step.rate / math.sqrt(slot_states[slot, SQUARED_GRADIENT_SUM] + 1e-8)
    _update_sgd(slot_states, slot, Step(step.gradient, rate, step.l1, step.l2))


# FTRL-Proximal (McMahan et al. 2013, Algorithm 1), with the rate as alpha:
#     z = z + g - (sqrt(G + g²) - sqrt(G)) / rate · w
#     G = G + g²
#     w = -soft_threshold(z, l1) / ((beta + sqrt(G)) / rate + l2)
@jit_inline
def _update_ftrl(slot_states: FloatMatrix, slot: Index, step: Step, beta: float) -> None:
    previous_norm = math.sqrt(slot_states[slot, SQUARED_GRADIENT_SUM])
    slot_states[slot, SQUARED_GRADIENT_SUM] += step.gradient * step.gradient
    norm = math.sqrt(slot_states[slot, SQUARED_GRADIENT_SUM])
    sigma = (norm - previous_norm) / step.rate
    slot_states[slot, FTRL_DUAL] += step.gradient - sigma * slot_states[slot, WEIGHT]
    dual = _apply_soft_threshold(slot_states[slot, FTRL_DUAL], step.l1)
    slot_states[slot, WEIGHT] = -dual / ((beta + norm) / step.rate + step.l2)


@jit_inline
def _compute_learning_rate(parameters: Parameters) -> float:
    base_rate = parameters["learning_rate"]
    if parameters["schedule"] == INVERSE_POWER:
        return base_rate / (parameters["steps"] + 1.0) ** parameters["power"]
    if parameters["schedule"] == DECAY:
        return base_rate / (1 + parameters["epoch"] + parameters["epoch_steps"]) + 0.0001
    return base_rate


@jit_inline
def _apply_batch(state: OptimizerState) -> None:
    """Update each weight that the batch has a gradient for, and start a new batch."""
    parameters = state.parameters[0]
    slot_states = state.slot_states
    rate = _compute_learning_rate(parameters)
    inverse_batch_size = 1 / parameters["batched"]
    for index in range(parameters["touched"]):
        slot = np.uint32(state.batch_slots[index])
        gradient = slot_states[slot, BATCH_GRADIENT] * inverse_batch_size
        slot_states[slot, BATCH_GRADIENT] = 0.0
        slot_states[slot, IS_IN_BATCH] = 0.0
        l1 = parameters["l1"] if slot else 0.0
        l2 = parameters["l2"] if slot else 0.0
        step = Step(gradient, rate, l1, l2)
        if parameters["optimizer"] == SGD:
            _update_sgd(slot_states, np.uint64(slot), step)
        elif parameters["optimizer"] == ADAGRAD:
            _update_adagrad(slot_states, np.uint64(slot), step)
        elif parameters["optimizer"] == FTRL:
            _update_ftrl(slot_states, np.uint64(slot), step, parameters["beta"])
    parameters["steps"] += 1
    parameters["epoch_steps"] += 1
    parameters["batched"] = 0
    parameters["touched"] = 0


@jit_inline
def _add_to_batch(
    state: OptimizerState, examples: Examples, row: int, label: float, sample_weight: float
) -> float:
    """Return the row's margin, and add its gradient to the batch unless its weight is 0."""
    slot_states = state.slot_states
    parameters = state.parameters[0]
    start = np.uint64(examples.starts[row])
    end = np.uint64(examples.starts[row + 1])
    margin = 0.0
    for position in range(start, end):
        weight = slot_states[np.uint32(examples.slots[position]), WEIGHT]
        margin += weight * examples.values[position]
    if sample_weight:
        error = (_compute_probability(margin) - label) * sample_weight
        batch_slot_count = parameters["touched"]
        for position in range(start, end):
            slot = np.uint32(examples.slots[position])
            slot_states[slot, BATCH_GRADIENT] += error * examples.values[position]
            if not slot_states[slot, IS_IN_BATCH]:
                slot_states[slot, IS_IN_BATCH] = 1.0
                state.batch_slots[batch_slot_count] = slot
                batch_slot_count += 1
        parameters["touched"] = batch_slot_count
        parameters["batched"] += 1
    return margin


@Kernel
def learn_examples(
    state: OptimizerState,
    examples: Examples,
    labels: Floats,
    sample_weights: Floats,
    margins: Floats,
    flush: bool,
) -> None:
    """Score each example into `margins`, then learn it. The three arrays are (row_count,).

    A row of weight 0 is only scored. With `flush`, a partial batch is applied at the end.
    """
    parameters = state.parameters[0]
    row_count = len(margins)
    for row in range(row_count + flush):
        if len(state.slot_states) > MAX_CACHED_SLOTS and row + 2 <= row_count:
            for position in range(examples.starts[row + 1], examples.starts[row + 2]):
                prefetch_element(
                    state.slot_states, examples.slots[np.uint64(position)] * SLOT_STATE_BYTES
                )
        if row == row_count:
            pass  # The extra iteration for `flush`, so that `_apply_batch` is inlined only once.
        elif examples.starts[row] == examples.starts[row + 1]:
            margins[row] = math.nan
        elif parameters["optimizer"] == AUTO:
            margins[row] = learn_with_auto(state, examples, row, labels[row], sample_weights[row])
        else:
            margins[row] = _add_to_batch(state, examples, row, labels[row], sample_weights[row])
        if parameters["batched"] >= (parameters["batch_size"] if row < row_count else 1):
            _apply_batch(state)
