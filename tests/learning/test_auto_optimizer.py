"""`auto` against its documented equations, in double precision with an exact sigmoid."""

import numpy as np
import pytest

from pipeline import OnlineLogisticRegression
from pipeline.learning.auto_optimizer import LANE_DECAYS, LANE_FLOORS, LANE_RATES, LANE_REFILLS

pytestmark = pytest.mark.kernels


def run_reference(features, labels, sample_weights, l1, l2):
    """Return the mixed weights, with the intercept first. NaN marks an absent feature."""
    rates, decays, floors, refills = np.array([LANE_RATES, LANE_DECAYS, LANE_FLOORS, LANE_REFILLS])
    weights = np.zeros((features.shape[1] + 1, len(rates)))
    squares = np.zeros_like(weights)
    shares = np.full(len(rates), 1 / len(rates))
    mean_weight = 0.0
    samples = [sample for sample in zip(features, labels, sample_weights, strict=True) if sample[2]]
    for step, (row, label, sample_weight) in enumerate(samples, 1):
        row = np.append(1.0, row)
        active = np.flatnonzero(~np.isnan(row))
        z = row[active, None]
        probabilities = 1 / (1 + np.exp(-(weights[active] * z).sum(axis=0)))
        gradients = sample_weight * (probabilities - label) * z
        squares[active] = decays * squares[active] + gradients**2
        norms = np.sqrt(squares[active] + floors)
        curvature = sample_weight * probabilities * (1 - probabilities)
        damped_rates = rates / (1 + curvature * rates * (z**2 / norms).sum(axis=0))
        weights[active] -= damped_rates * gradients / norms

        penalty_rates = damped_rates / norms[1:]
        shrunk = weights[active[1:]] / (1 + penalty_rates * l2)
        weights[active[1:]] = np.sign(shrunk) * np.maximum(np.abs(shrunk) - penalty_rates * l1, 0)

        factors = (probabilities if label else 1 - probabilities) ** 0.25
        mean_weight += (sample_weight - mean_weight) * max(1 / step, 0.001)
        if sample_weight != mean_weight:
            advantages = factors / (shares @ factors) - 1
            factors = np.maximum(1 + advantages * sample_weight / mean_weight, 0.01)
        shares = shares * factors + refills
        shares /= shares.sum()
    return weights @ shares


@pytest.mark.parametrize("weight_choices", [[1.0], [0.0, 0.5, 1.0, 4.0]])
@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0.02, 0), (0, 0.05), (0.02, 0.05)])
def test_auto_matches_numpy(weight_choices, l1, l2):
    random = np.random.default_rng(2)
    features = random.normal(size=(1500, 4))
    margins = (features @ [2, -1, 0.5, 0] + 0.5) * np.repeat([1, -1], [1100, 400])  # With drift.
    labels = random.random(1500) < 1 / (1 + np.exp(-margins))
    features[random.random(features.shape) < 0.1] = np.nan
    sample_weights = random.choice(weight_choices, 1500)

    model = OnlineLogisticRegression(scale=False, l1=l1, l2=l2)
    samples = [dict(zip("abcd", row, strict=True)) for row in features.tolist()]
    model.learn_many(samples, labels, sample_weights)

    expected = run_reference(features, labels, sample_weights, l1, l2)
    assert np.abs(expected).max() > 0.5
    assert [model.intercept, *model.weights.values()] == pytest.approx(expected, abs=1e-4)
