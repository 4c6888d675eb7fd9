"""Each update rule against an independent NumPy loop or a published result."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

from connectors.errors import UserError
from tests.support import get_public_dataset, read_latest_update, run_training, write_csv

pytestmark = pytest.mark.kernels


RANDOM = np.random.default_rng(1)


X = RANDOM.normal(size=(503, 4))


Y = (RANDOM.random(503) < 1 / (1 + np.exp(-X @ [2, -1, 0, 0]))).astype(int)


DESIGN_MATRIX = np.c_[np.ones(len(X)), X]


PENALTY_MASK = np.array([0, 1, 1, 1, 1])


def fit_model(tmp_path, source=None, **overrides):
    rows = [
        dict(zip("abcdy", (*x, y), strict=True))
        for x, y in zip(X.tolist(), Y.tolist(), strict=True)
    ]
    source = source or write_csv(tmp_path / "rows.csv", rows)
    summary = run_training(
        source,
        tmp_path / "out",
        fresh=True,
        features__scale=False,
        **{"model__optimizer": "sgd"} | overrides,
    )
    update = read_latest_update(tmp_path / "out")
    return summary, np.array([update["intercept"], *update["weights"].values()])


def compute_sigmoid(margin):
    return 1 / (1 + np.exp(-margin))


def run_gradient_descent(rate, batch_size=1, epochs=1, adaptive=False, l1=0.0, l2=0.0, flush=False):
    w = np.zeros(5)
    squares = np.zeros(5)
    step = 0
    for epoch in range(epochs):
        for index, start in enumerate(
            range(0, len(X) if flush else len(X) // batch_size * batch_size, batch_size)
        ):
            x = DESIGN_MATRIX[start : start + batch_size]
            y = Y[start : start + batch_size]
            gradient = x.T @ (compute_sigmoid(x @ w) - y) / len(y)
            squares += gradient**2
            eta = rate(step, epoch, index) / (np.sqrt(squares + 1e-8) if adaptive else 1)
            w = w - eta * (gradient + l2 * PENALTY_MASK * w)
            w = np.sign(w) * np.maximum(np.abs(w) - eta * l1 * PENALTY_MASK, 0)
            step = step + 1
    return w


def test_sgd_scores_each_row_before_it_learns_it(tmp_path):
    w = np.zeros(5)
    losses = []
    for x, y in zip(DESIGN_MATRIX, Y, strict=True):
        p = compute_sigmoid(w @ x)
        losses.append(-np.log(p if y else 1 - p))
        w -= 0.05 * (p - y) * x
    summary, weights = fit_model(tmp_path, model__learning_rate=0.05)
    assert weights == pytest.approx(w, abs=1e-9)
    assert summary["log_loss"] == pytest.approx(np.mean(losses), abs=1e-9)


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad"])
@pytest.mark.parametrize(
    ("overrides", "oracle"),
    [
        ({"model__l1": 0.01, "model__l2": 0.1}, {"l1": 0.01, "l2": 0.1}),
        ({"model__batch_size": 10}, {"batch_size": 10}),
        (
            {"model__batch_size": 10, "train__epochs": 3},
            {"batch_size": 10, "epochs": 3, "flush": True},
        ),
        ({"model__batch_size": "all", "train__epochs": 5}, {"batch_size": len(X), "epochs": 5}),
        ({"model__schedule": "inverse_power"}, {"rate": lambda t, *_: 0.1 / (t + 1) ** 0.5}),
        (
            {"model__schedule": "decay", "train__epochs": 2},
            {"rate": lambda _, e, i: 0.1 / (1 + e + i) + 0.0001, "epochs": 2},
        ),
    ],
)
def test_sgd_and_adagrad_match_numpy(tmp_path, optimizer, overrides, oracle):
    expected = run_gradient_descent(
        **{"rate": lambda *_: 0.1, "adaptive": optimizer == "adagrad"} | oracle
    )
    weights = fit_model(
        tmp_path, model__optimizer=optimizer, model__learning_rate=0.1, **overrides
    )[1]
    assert weights == pytest.approx(expected, abs=1e-9)


def test_ftrl_matches_the_paper_and_gives_exact_zeros(tmp_path):
    z = np.zeros(5)
    n = np.zeros(5)
    alpha = 0.3
    l1 = 20 * PENALTY_MASK
    l2 = 0.5 * PENALTY_MASK

    def compute_weights():
        return np.where(
            np.abs(z) <= l1, 0, -(z - np.sign(z) * l1) / ((1 + np.sqrt(n)) / alpha + l2)
        )

    for x, y in zip(DESIGN_MATRIX, Y, strict=True):
        w = compute_weights()
        g = (compute_sigmoid(w @ x) - y) * x
        z += g - (np.sqrt(n + g * g) - np.sqrt(n)) / alpha * w
        n += g * g
    weights = fit_model(
        tmp_path, model__optimizer="ftrl", model__learning_rate=alpha, model__l1=20, model__l2=0.5
    )[1]
    assert weights == pytest.approx(compute_weights(), abs=1e-9)
    assert (weights[3:] == 0).all() and weights[1] > 0


def test_penalties_shrink_auto(tmp_path):
    plain, l1, l2 = (
        fit_model(tmp_path, model__optimizer="auto", **k)[1]
        for k in ({}, {"model__l1": 0.1}, {"model__l2": 0.1})
    )
    assert 0 < l1[1] < 0.7 * plain[1] and 0 < l2[1] < 0.7 * plain[1]


@pytest.mark.parametrize("optimizer", ["auto", "ftrl"])
@pytest.mark.parametrize("overrides", [{"model__schedule": "decay"}, {"model__batch_size": 8}])
def test_auto_and_ftrl_reject_schedules_and_batches(tmp_path, optimizer, overrides):
    with pytest.raises(UserError, match="sgd or adagrad"):
        fit_model(tmp_path, model__optimizer=optimizer, **overrides)


def test_epochs_report_the_full_loss_and_stop_at_convergence(tmp_path):
    summary, w = fit_model(tmp_path, train__epochs=500, train__tolerance=1e-5)
    p = compute_sigmoid(DESIGN_MATRIX @ w)
    losses = summary["epoch_losses"]
    assert 2 < len(losses) < 500 and abs(losses[-1] - losses[-2]) < 1e-5
    assert losses[-1] == pytest.approx(-np.log(np.where(Y, p, 1 - p)).mean(), abs=1e-9)
    first = fit_model(tmp_path)[0]
    assert (summary["samples"], summary["log_loss"]) == (first["samples"], first["log_loss"])


def test_textbook_breast_cancer(tmp_path):
    data = load_breast_cancer()
    rows = [
        dict(zip("abcdy", (*x[4:8], y), strict=True))
        for x, y in zip(data.data.tolist(), data.target.tolist(), strict=True)
    ]
    source = write_csv(tmp_path / "cancer.csv", rows)
    summary, _ = fit_model(
        tmp_path,
        source,
        model__learning_rate=0.01,
        model__init="random",
        train__epochs=1000,
        train__shuffle=True,
    )
    assert summary["epoch_losses"][-1] == pytest.approx(0.306, abs=0.003)


def test_textbook_two_features(tmp_path):
    def fit_from_ones(**overrides):
        return fit_model(
            tmp_path,
            get_public_dataset("testSet.txt"),
            labels__field="c3",
            model__init="ones",
            **overrides,
        )

    batch = fit_from_ones(model__learning_rate=0.1, model__batch_size="all", train__epochs=500)[1]
    assert batch == pytest.approx([4.12414349, 0.48007329, -0.6168482], abs=1e-7)
    assert fit_from_ones(model__learning_rate=0.01)[1] == pytest.approx(
        [1.01702007, 0.85914348, -0.36579921], abs=1e-7
    )
    decayed = fit_from_ones(
        model__learning_rate=4, model__schedule="decay", train__epochs=150, train__shuffle=True
    )[0]
    assert 0.093 <= decayed["epoch_losses"][-1] <= 0.125
