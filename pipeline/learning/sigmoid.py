"""Converts margins (log-odds) to probabilities."""

import math

import numpy as np

from connectors.native.jit import Floats

_MIN_MARGIN = -709.782712893384  # Below this, exp(-margin) overflows.


def compute_probability(margin: float) -> float:
    return 0.0 if margin < _MIN_MARGIN else 1 / (1 + math.exp(-margin))


def compute_probabilities(margins: Floats) -> Floats:
    return 1 / (1 + np.exp(-np.maximum(margins, -700)))
