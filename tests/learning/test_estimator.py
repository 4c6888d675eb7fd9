"""`OnlineLogisticRegression` as a river classifier."""

import doctest
import math
import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from river import checks, datasets, evaluate, linear_model, metrics, optim, preprocessing

from connectors.data.field_index import FieldIndex
from pipeline import OnlineLogisticRegression, estimator, factory
from pipeline.features.field_stats import FIELD_DTYPE
from pipeline.learning.frozen_model import FrozenModel
from pipeline.learning.row_buffer import RowBuffer
from pipeline.storage.update_codec import serialize_snapshot
from tests.storage.helpers import read_checkpoint
from tests.support import make_rows, make_settings, read_latest_update, run_training, write_csv

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(
    "params",
    [{}, {"optimizer": "sgd"}, {"optimizer": "adagrad", "batch_size": 4}, {"optimizer": "ftrl"}],
)
def test_the_estimator_passes_rivers_checks(params):
    model = OnlineLogisticRegression(**params)
    assert not model._unit_test_skips()
    checks.check_estimator(model)


def test_the_docstring_example_runs():
    outcome = doctest.testmod(estimator)
    assert outcome.attempted and not outcome.failed


def test_plain_sgd_gives_rivers_probabilities():
    model = preprocessing.StandardScaler() | OnlineLogisticRegression("sgd", 0.01, scale=False)
    reference = preprocessing.StandardScaler() | linear_model.LogisticRegression(optim.SGD(0.01))
    for x, y in datasets.Phishing():
        assert model.predict_proba_one(x) == pytest.approx(reference.predict_proba_one(x), abs=1e-9)
        model.learn_one(x, y)
        reference.learn_one(x, y)
    assert (
        evaluate.progressive_val_score(datasets.Phishing(), model.clone(), metrics.Accuracy()).get()
        == 0.8928
    )


@pytest.mark.parametrize("optimizer", ["auto", "adagrad"])
def test_dicts_frames_and_the_job_learn_one_model(tmp_path, optimizer):
    rows = make_rows(500)
    one = OnlineLogisticRegression(optimizer)
    many = OnlineLogisticRegression(optimizer)
    frame = pd.DataFrame(rows)
    for row in rows:
        one.learn_one({key: row[key] for key in ("a", "b", "job")}, str(row["y"]))
    many.learn_many(frame[["job", "b", "a"]], frame["y"])
    # An update of `auto` has another mix of the weights, so read the trainer's from its checkpoint.
    path = write_csv(tmp_path / "rows.csv", rows)
    run_training(path, tmp_path / "out", model__optimizer=optimizer)
    stored = read_checkpoint(tmp_path / "out").model_set
    trainer = factory.build_model_set(
        make_settings(path, model__optimizer=optimizer), stored.field_names
    )
    trainer.restore_state(stored)
    trainer_weights = serialize_snapshot(trainer.main.take_snapshot(redact=False))["weights"]
    assert one.weights == many.weights == trainer_weights
    published_weights = read_latest_update(tmp_path / "out")["weights"]
    assert (published_weights == trainer_weights) == (optimizer != "auto")


def test_predicting_and_bad_input_change_nothing():
    model = OnlineLogisticRegression()
    for x, y in datasets.Phishing():
        model.learn_one(x, y)
    before = pickle.dumps(model)
    model.predict_proba_one({"new": "field", "https": 1e9})
    model.predict_proba_many(pd.DataFrame([{"other": 1.0}]))
    for x, y in (({"https": float("inf")}, True), ({"https": "text"}, True), ({"https": 1}, "cat")):
        with pytest.raises(ValueError):
            model.learn_one(x, y)
    assert pickle.dumps(model) == before


def test_labels_and_weights_are_aligned_by_index():
    frame = pd.DataFrame(make_rows(500))
    labels = frame.pop("y")
    weights = pd.Series(np.arange(500) % 3)
    shuffled = frame.sample(frac=1, random_state=0)
    aligned = OnlineLogisticRegression()
    aligned.learn_many(shuffled, labels.to_frame(), weights)
    expected = OnlineLogisticRegression()
    expected.learn_many(shuffled, labels[shuffled.index].tolist(), weights[shuffled.index].tolist())
    assert aligned.weights == expected.weights
    with pytest.raises(ValueError, match=r"the index of y does not match.*y\.to_numpy"):
        aligned.learn_many(frame[100:], labels[100:].reset_index(drop=True))


def test_pandas_column_types_equal_their_python_values():
    frame = pd.DataFrame(make_rows(300))
    labels = frame.pop("y")
    frame["bin"] = pd.cut(frame["a"], 3)
    frame["month"] = pd.period_range("2026-01", periods=3, freq="M").repeat(100)
    typed = pd.DataFrame(
        {
            "job": frame["job"].astype("category"),
            "wait": [timedelta(seconds=90 * i) for i in range(300)],
            "day": pd.date_range("2026-01-01", periods=3).repeat(100),
        }
    )
    for features, name in ((frame, "bin="), (typed, "wait")):
        many = OnlineLogisticRegression(categorical=["day"])
        many.learn_many(features, labels)
        one = OnlineLogisticRegression(categorical=["day"])
        for (_, row), label in zip(features.iterrows(), labels, strict=True):
            one.learn_one(row, label)
        assert one.weights == many.weights
        assert any(key.startswith(name) for key in many.weights)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("learn_many", (np.zeros((3, 2)), [0, 1, 0]), "X is a NumPy array"),
        ("predict_proba_many", (np.zeros((3, 2)),), "X is a NumPy array"),
        ("predict_proba_many", ([[1, 2]],), r"X\[0\] must be a dict"),
        ("predict_proba_many", ({"a": 1},), "X must be a data frame or a list"),
        ("predict_proba_one", (np.zeros(2),), "x must be a dict"),
        ("learn_many", ([{"a": 1}], np.zeros((1, 2))), r"y has the shape \(1, 2\)"),
        ("learn_many", ([{"a": 1}], [1], [1, 2]), r"w has the shape \(2,\)"),
        ("learn_many", ([{"a": 1}], [1], ["high"]), "each weight in w must be a number"),
        ("learn_one", ({"a": 1}, pd.Series([1])), "y must be one label, not Series"),
        ("learn_many", (pd.DataFrame([[1, 2]], columns=["a", "a"]), [1]), "X has 2 columns"),
    ],
)
def test_an_unusable_argument_is_named(method, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(OnlineLogisticRegression(), method)(*arguments)


@pytest.mark.parametrize("weight", [-1, 1e10, math.inf, math.nan])
def test_an_invalid_weight_is_rejected(weight):
    model = OnlineLogisticRegression()
    with pytest.raises(ValueError, match="the weight must be from 0 to 1e"):
        model.learn_one({"a": 1}, True, weight)
    with pytest.raises(ValueError, match="each weight in w must be from 0 to 1e"):
        model.learn_many([{"a": 1}], [True], [weight])


def test_single_row_kernel_calls_are_type_checked_in_these_tests():
    row = RowBuffer()
    row.load_sample({}, FieldIndex(), register=False)
    fields = np.zeros(0, FIELD_DTYPE)
    model = FrozenModel(fields, np.zeros(1, np.int32), np.zeros(1, np.float32), False)
    with pytest.raises(TypeError, match="No matching definition"):
        row.score_sample(model, [])
