"""Properties that every entry of OPTIMIZERS must have."""

import pickle
import typing

import numpy as np
import pytest

from pipeline import OnlineLogisticRegression
from pipeline.config.model_schema import OptimizerOptions
from pipeline.learning.optimizers import OPTIMIZERS, SCHEDULES
from tests.features.helpers import drop_labels, score_samples
from tests.support import make_rows

pytestmark = pytest.mark.kernels

ROWS = make_rows(2000)
SAMPLES = drop_labels(ROWS)
LABELS = np.array([row["y"] for row in ROWS])


@pytest.fixture(params=OPTIMIZERS)
def fit_model(request):
    def fit_rows(rows=slice(None), sample_weights=1.0, **params):
        model = OnlineLogisticRegression(request.param, **params)
        model.learn_many(SAMPLES[rows], LABELS[rows], sample_weights)
        return model

    return fit_rows


def test_the_settings_offer_exactly_the_implemented_choices():
    hints = typing.get_type_hints(OptimizerOptions)
    assert set(typing.get_args(hints["optimizer"])) == set(OPTIMIZERS)
    assert set(typing.get_args(hints["schedule"])) == set(SCHEDULES)
    assert len({spec.code for spec in OPTIMIZERS.values()}) == len(OPTIMIZERS)


def test_the_default_rate_learns_the_signal(fit_model):
    probabilities = np.array(score_samples(fit_model(), SAMPLES))
    assert -np.log(np.where(LABELS, probabilities, 1 - probabilities)).mean() < 0.5


def test_single_rows_equal_a_batch(fit_model):
    model = fit_model(slice(1))
    for sample, label in zip(SAMPLES[1:], LABELS[1:], strict=True):
        model.learn_one(sample, label)
    assert model.weights == fit_model().weights


def test_a_restored_model_continues_exactly(fit_model):
    model = pickle.loads(pickle.dumps(fit_model(slice(777), l2=0.01)))
    model.learn_many(SAMPLES[777:], LABELS[777:])
    assert model.weights == fit_model(l2=0.01).weights


def test_scoring_changes_no_state(fit_model):
    model = fit_model()
    state = pickle.dumps(model)
    score_samples(model, SAMPLES[:50])
    model.predict_proba_many(SAMPLES)
    assert pickle.dumps(model) == state


def test_samples_of_weight_zero_change_no_weight(fit_model):
    model = fit_model(sample_weights=0.0)
    assert model.intercept == 0
    assert not any(model.weights.values())


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_a_large_penalty_shrinks_the_weights_but_not_the_intercept(fit_model, penalty):
    model = fit_model(sample_weights=np.where(LABELS, 4.0, 1.0), **{penalty: 1e6})
    assert abs(model.weights["a"]) < 0.1 * fit_model().weights["a"]
    assert model.predict_proba_one({})[True] > 0.65


def test_initial_weights_are_used(fit_model):
    model = fit_model(slice(1), sample_weights=0.0, init="ones", scale=False)
    assert [model.intercept, *model.weights.values()] == pytest.approx([1, 1, 1])
