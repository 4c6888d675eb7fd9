"""The metrics against scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics

from pipeline.learning.metrics import Metrics
from pipeline.learning.sigmoid import compute_probabilities
from tests.support import make_rows, read_json_lines, run_cli, run_training, write_csv

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(("deviation", "mean"), [(2, 0), (0.05, 0), (0.5, -6)])
def test_against_scikit_learn(deviation, mean):
    random = np.random.default_rng(0)
    margins = random.normal(mean, deviation, 50_000)
    weights = random.random(50_000) * 3
    probabilities = compute_probabilities(margins)
    y = (random.random(50_000) < probabilities).astype(float)
    recorded = Metrics(10_000)
    for rows in np.array_split(np.arange(50_000), 7):
        recorded.record_samples(margins[rows], y[rows], weights[rows])
    for prefix, rows, summary in (
        ("", slice(None), recorded.get_lifetime_summary()),
        ("rolling_", slice(-10_000, None), recorded.get_rolling_summary()),
    ):
        weighting = {"sample_weight": weights[rows]}
        assert summary[f"{prefix}log_loss"] == pytest.approx(
            metrics.log_loss(y[rows], probabilities[rows], **weighting)
        )
        assert summary[f"{prefix}accuracy"] == pytest.approx(
            metrics.accuracy_score(y[rows], probabilities[rows] > 0.5, **weighting)
        )
        assert summary[f"{prefix}auc"] == pytest.approx(
            metrics.roc_auc_score(y[rows], probabilities[rows], **weighting), abs=1e-3
        )
    rate = np.average(y[rows], weights=weights[rows])
    assert summary["observed_rate"] == pytest.approx(rate)
    assert summary["predicted_rate"] == pytest.approx(
        np.average(probabilities[rows], weights=weights[rows])
    )
    assert summary["baseline_log_loss"] == pytest.approx(
        metrics.log_loss(y[rows], [rate] * 10_000, **weighting)
    )


def test_drift_events_are_all_counted_and_the_latest_are_listed():
    recorded = Metrics(1)
    for sample_count in [*range(1, 31), 30]:
        recorded.record_drift(sample_count)
    assert recorded.get_drift_summary() == {"events": 30, "at_samples": list(range(11, 31))}


@pytest.mark.parametrize(("interval", "window"), [(500, 500), (40_000, 100), (40_000, 35_000)])
def test_served_loss_is_that_of_the_last_published_model(tmp_path, interval, window):
    """The longer runs have blocks that fill the window, and blocks that do not."""
    rows = make_rows(3 * interval)
    run_training(
        write_csv(tmp_path / "rows.csv", rows),
        tmp_path / "out",
        publish__every_samples=interval,
        metrics__window=window,
    )
    updates = read_json_lines(tmp_path / "out/updates.jsonl")
    assert [update["samples"] for update in updates] == [interval, 2 * interval, 3 * interval]
    assert updates[0]["served_log_loss"] is None
    for version in (1, 2):
        last = rows[: (version + 1) * interval][-window:]
        data = write_csv(tmp_path / "last.csv", last)
        scores = run_cli("predict", tmp_path / "out", data, "--version", version).stdout
        expected = metrics.log_loss([row["y"] for row in last], list(map(float, scores.split())))
        assert updates[version]["served_log_loss"] == pytest.approx(expected, abs=1e-9)
