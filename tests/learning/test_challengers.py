"""Challengers, and `sgdstream compare`."""

import json
import math
import re

import numpy as np
import pytest
from matplotlib.image import imread
from river import datasets, evaluate, linear_model, metrics, optim, preprocessing, tree

from connectors.errors import UserError
from tests.support import make_rows, read_latest_update, run_cli, run_training, write_csv

pytestmark = pytest.mark.kernels


def test_challengers_receive_the_same_samples(tmp_path):
    challengers = [
        {"optimizer": "sgd", "learning_rate": 0.05},
        {
            "name": "river",
            "river": "linear_model.LogisticRegression",
            "params": {"optimizer": {"river": "optim.SGD", "params": {"lr": 0.1}}},
        },
        {"river": "tree.HoeffdingTreeClassifier"},
        {"name": "blind", "features": {"only": "https"}},
    ]
    summary = run_training("river:Phishing", tmp_path, challengers=challengers)
    results = read_latest_update(tmp_path)["challengers"]
    scaler = preprocessing.StandardScaler()
    assert summary["checksum"] == run_training("river:Phishing")["checksum"]
    standalone = run_training("river:Phishing", model__optimizer="sgd", model__learning_rate=0.05)
    assert results["sgd 0.05"]["rolling_log_loss"] == standalone["rolling_log_loss"]
    reference = evaluate.progressive_val_score(
        datasets.Phishing(),
        scaler | linear_model.LogisticRegression(optim.SGD(0.1)),
        metrics.LogLoss(),
    )
    assert results["river"]["log_loss"] == pytest.approx(reference.get(), abs=1e-9)
    tree_pipeline = preprocessing.StandardScaler() | tree.HoeffdingTreeClassifier()
    tree_losses = []
    for x, y in datasets.Phishing():
        probabilities = tree_pipeline.predict_proba_one(x)
        probability = probabilities.get(True, 0.0 if probabilities else 0.5)
        tree_losses.append(-math.log(max(probability if y else 1 - probability, 1e-15)))
        tree_pipeline.learn_one(x, y)
    tree_loss = results["river:tree.HoeffdingTreeClassifier"]["log_loss"]
    assert tree_loss == pytest.approx(np.mean(tree_losses), rel=1e-3)
    assert results["blind"]["log_loss"] > summary["log_loss"]


def test_compare_ranks_and_plots_each_model(tmp_path):
    rows = [{"a": row["a"], r"$\b$": row["b"], "y": row["y"]} for row in make_rows(2000)]
    path = write_csv(tmp_path / "rows.csv", rows)
    results = json.loads(run_cli("compare", path, "--json", "--plot", tmp_path / "plot.png").stdout)
    models = {model["name"]: model for model in results["models"]}
    assert list(models) == [
        "batch",
        "stochastic",
        "decaying",
        "mini-batch",
        "auto",
        "river",
        "base rate",
        "last label",
    ]
    assert models["auto"]["log_loss"] == run_training(path)["log_loss"]
    assert all(
        models[name]["log_loss"] < 0.55 < models["base rate"]["log_loss"]
        for name in list(models)[:6]
    )
    repeats = sum(a["y"] == b["y"] for a, b in zip(rows, rows[1:], strict=False))
    assert models["last label"]["accuracy"] == pytest.approx(repeats / 2000, abs=1e-3)
    height, width, _ = imread(tmp_path / "plot.png").shape
    assert width > 2.5 * height
    run_cli("compare", path, "--models", "auto,ftrl", "--plot", tmp_path / "plot.svg")
    svg = (tmp_path / "plot.svg").read_text()
    assert len(re.findall(r'<g id="axes_\d+"', svg)) == 4  # Loss, boundary, and two weights.
    labels = re.findall(r"<!-- (.*?) -->", svg)  # matplotlib precedes each text with a comment.
    assert {"auto", "ftrl", "a"} <= set(labels)
    table = run_cli("compare", path, "--models", "ftrl,river:naive_bayes.GaussianNB").stdout
    assert "ftrl" in table and "GaussianNB" in table and "auto" not in table


@pytest.mark.parametrize(
    ("challenger", "message"),
    [
        ({"river": "os.system"}, "river has no class os.system"),
        ({"river": "linear_model.Nothing"}, "river has no class linear_model.Nothing"),
        ({"river": "linear_model.LinearRegression"}, "LinearRegression is not a classifier"),
        ({"river": "linear_model.PAClassifier", "params": {"typo": 1}}, "rejects its params.*typo"),
    ],
)
def test_a_challenger_must_be_a_river_classifier(challenger, message):
    with pytest.raises(UserError, match=message):
        run_training("river:Phishing", challengers=[challenger])
