"""The default learner on public data, beside the recorded losses of its peers."""

import json

import numpy as np
import polars as pl
import pytest

from pipeline.learning.sigmoid import compute_probabilities
from tests.datasets import ALL_DATASETS, BENCHMARK_DATASETS, PEER_PREPROCESSING, get_dataset_address
from tests.support import get_public_dataset, run_cli, run_training, select_results, write_csv

# The constants of `auto` were not tuned on these. Each has the loss of the best tuned peer.
HELD_OUT_LOSSES = {"phoneme.csv": 0.4767, "email.csv": 0.2251, "occupancy.csv": 0.0312}


@pytest.mark.parametrize("preprocessing", [PEER_PREPROCESSING, {}])
def test_the_default_beats_tuned_peers(preprocessing):
    losses = []
    for name, dataset in BENCHMARK_DATASETS.items():
        overrides = dataset.overrides | preprocessing.get(name, {})
        losses.append(run_training(get_dataset_address(name), **overrides)["log_loss"])
    default_losses = np.array([peer.vowpal_wabbit_loss for peer in BENCHMARK_DATASETS.values()])
    tuned_losses = np.array([peer.tuned_peer_loss for peer in BENCHMARK_DATASETS.values()])
    assert np.exp(np.log(losses / default_losses).mean()) <= 0.83
    assert np.exp(np.log(losses / tuned_losses).mean()) <= 0.98
    assert (losses <= 1.02 * tuned_losses).all()
    assert losses[0] <= 0.26


@pytest.mark.parametrize("name", HELD_OUT_LOSSES)
def test_the_default_matches_tuned_peers_on_held_out_data(name):
    summary = run_training(get_public_dataset(name))
    assert summary["rejected"] == 0
    assert summary["log_loss"] <= 1.01 * HELD_OUT_LOSSES[name]


@pytest.mark.parametrize("name", ALL_DATASETS)
def test_each_file_is_read_whole_and_is_the_same_through_a_topic(kafka, name):
    overrides, row_count, *_ = ALL_DATASETS[name]
    direct = run_training(get_dataset_address(name), **overrides)
    topic = kafka.make_url()
    assert (direct["samples"], direct["rejected"]) == (row_count, 0)
    run_cli("replay", get_dataset_address(name), topic)
    assert select_results(run_training(topic, **overrides)) == select_results(direct)


@pytest.mark.parametrize(
    ("name", "test", "optimum"), [("a9a", "a9a.t", 0.3242), ("adult.data", "adult.test", 0.3176)]
)
def test_the_frozen_model_is_near_the_batch_optimum(tmp_path, name, test, optimum):
    run_training(get_public_dataset(name), tmp_path, **ALL_DATASETS[name].overrides)
    summary = json.loads(run_cli("predict", tmp_path, get_public_dataset(test), "--metrics").stdout)
    assert summary["samples"] == 16281 and summary["log_loss"] <= 1.015 * optimum


@pytest.mark.parametrize(
    ("first", "second"),
    [("adult.data", "adult.test"), ("horseColicTraining.txt", "horseColicTest.txt")],
)
def test_a_test_file_follows_its_training_file(tmp_path, first, second):
    overrides, row_count, *_ = ALL_DATASETS[first]
    run_training(get_public_dataset(first), tmp_path, **overrides)
    summary = run_training(
        get_public_dataset(second), tmp_path, continue_from_new_source=True, **overrides
    )
    assert (summary["samples"], summary["rejected"]) == (
        row_count + ALL_DATASETS[second].row_count,
        0,
    )


@pytest.mark.parametrize("seed", [0, 1])
def test_the_default_adapts_to_drift_after_a_million_samples(tmp_path, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(1_007_000, 20))
    probabilities = compute_probabilities(
        x @ random.normal(size=20) * np.where(np.arange(len(x)) < 1e6, 1, -1)
    )
    y = random.random(len(x)) < probabilities
    pl.DataFrame(x).with_columns(y=y).write_parquet(
        tmp_path / "flip.parquet", compression="uncompressed"
    )
    summary = run_training(tmp_path / "flip.parquet", metrics__window=5000)
    assert (
        summary["rolling_log_loss"]
        <= 1.1 * -np.log(np.where(y, probabilities, 1 - probabilities))[-5000:].mean()
    )
    assert any(1e6 < sample_count < 1e6 + 200 for sample_count in summary["drift"]["at_samples"])


@pytest.mark.parametrize("change", [lambda x: x * 1e6, lambda x: x * 1e-6, lambda x: x + 1e9])
def test_units_do_not_matter(tmp_path, change):
    rows = pl.read_csv(get_public_dataset("weather.csv")).to_dicts()
    changed = [{k: v if k == "target" else change(v) for k, v in row.items()} for row in rows]
    loss = run_training(write_csv(tmp_path / "changed.csv", changed))["log_loss"]
    assert loss == pytest.approx(
        run_training(get_public_dataset("weather.csv"))["log_loss"], rel=0.005
    )


def test_libsvm_units_do_not_matter(tmp_path):
    (tmp_path / "small").write_text(get_public_dataset("a9a").read_text().replace(":1", ":1e-6"))
    assert run_training(tmp_path / "small")["log_loss"] == pytest.approx(
        run_training(get_public_dataset("a9a"))["log_loss"], rel=0.005
    )
