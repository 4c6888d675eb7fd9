"""Samples whose labels may have been lost are dropped, and no others."""

import numpy as np
import pytest

from tests.join.helpers import START_TIME, get_outcome, select_before
from tests.support import read_json_lines

OUTAGE_START = 2000  # Seconds after START_TIME.
OUTAGE_END = 2600


def simulate_clicks(seconds, delays=(0, 50), intercept=-1.5, seed=0):
    """Return ten samples a second, their clicks, and the true positive rate."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=10 * seconds)
    probabilities = 1 / (1 + np.exp(-intercept - x))
    samples = [
        {"id": index, "t": START_TIME + index / 10, "x": value}
        for index, value in enumerate(x.tolist())
    ]
    labels = [
        {"id": index, "t": samples[index]["t"] + generator.uniform(*delays)}
        for index in np.flatnonzero(generator.random(len(x)) < probabilities).tolist()
    ]
    return samples, sorted(labels, key=lambda label: label["t"]), probabilities.mean()


def remove_labels(labels, start=OUTAGE_START, end=OUTAGE_END):
    return [label for label in labels if not start <= label["t"] - START_TIME < end]


@pytest.mark.parametrize(
    ("wait", "delays"), [(10, (0, 5)), (60, (0, 50)), (1200, (0, 1000)), (1200, (300, 300))]
)
def test_the_predicted_rate_holds_through_a_label_outage(run_join, tmp_path, wait, delays):
    samples, labels, true_rate = simulate_clicks(6000, delays)
    settings = {"labels.wait": f"{wait}s", "publish.every_samples": 250}
    summary = run_join(samples, remove_labels(labels), tmp_path / "out", **settings)
    counts = summary["join"]
    # Up to 100 samples time out before the timeouts are suspended.
    assert counts["outage_samples"] == pytest.approx(10 * (600 + wait) - 50, abs=100)
    assert summary["samples"] + counts["outage_samples"] + counts["waiting"] == len(samples)
    x = np.array([sample["x"] for sample in samples])
    rates = [
        np.mean(1 / (1 + np.exp(-update["intercept"] - update["weights"]["x"] * x)))
        for update in read_json_lines(tmp_path / "out/updates.jsonl")
        if update["samples"] >= 5000
    ]
    assert rates == pytest.approx([true_rate] * len(rates), rel=0.15)


def test_the_result_depends_on_neither_block_sizes_nor_restarts(
    run_join, tmp_path, use_small_blocks, caplog
):
    samples, labels, _ = simulate_clicks(3000)
    labels = remove_labels(labels)
    expected = get_outcome(run_join(samples, labels))
    assert expected["outage_samples"]
    assert "labels were lost" in caplog.text
    use_small_blocks(20_000)
    for seconds in (2005, 2300, 2601, 2650, 4000):
        streams = (select_before(samples, seconds), select_before(labels, seconds))
        summary = run_join(*streams, tmp_path / "out", publish__every_samples=777)
    assert get_outcome(summary) == expected


def test_delayed_labels_are_joined(run_join, tmp_path):
    samples, labels, _ = simulate_clicks(3000)
    streams = (select_before(samples, OUTAGE_END), select_before(labels, OUTAGE_START))
    assert run_join(*streams, tmp_path / "out")["join"]["stalled"]
    counts = run_join(samples, labels, tmp_path / "out")["join"]
    assert counts == run_join(samples, labels)["join"]
    assert "outage_samples" not in counts


def test_an_outage_among_delayed_labels_is_detected(run_join, tmp_path):
    samples, labels, _ = simulate_clicks(3000)
    labels = remove_labels(labels)
    run_join(samples, select_before(labels, 1500), tmp_path / "out")
    counts = run_join(samples, labels, tmp_path / "out")["join"]
    assert counts["outage_samples"] == pytest.approx(7000, abs=50)


def test_repeated_outages_are_detected(run_join):
    samples, labels, _ = simulate_clicks(5000)
    for start in (1000, 2000, 3000, 4000):
        labels = remove_labels(labels, start, start + 600)
    assert run_join(samples, labels)["join"]["outage_samples"] == pytest.approx(27_600, abs=300)


@pytest.mark.parametrize("intercept", [-5, -7, -8])
@pytest.mark.parametrize("seed", range(3))
def test_gaps_between_sparse_labels_drop_nothing(run_join, intercept, seed):
    samples, labels, _ = simulate_clicks(10_000, intercept=intercept, seed=seed)
    assert "outage_samples" not in run_join(samples, labels)["join"]


def test_a_gap_that_is_short_relative_to_the_wait_drops_nothing(run_join):
    samples, labels, _ = simulate_clicks(4000)
    labels = remove_labels(labels, OUTAGE_START, OUTAGE_START + 25)
    assert "outage_samples" not in run_join(samples, labels, **{"labels.wait": "20m"})["join"]


def test_labels_in_periodic_batches_drop_nothing(run_join):
    samples, labels, _ = simulate_clicks(4000)
    labels = [label | {"t": (label["t"] // 500 + 1) * 500} for label in labels]
    assert "outage_samples" not in run_join(samples, labels, **{"labels.wait": "20m"})["join"]
