"""The published weights, judged by what subscribers would have scored."""

import threading

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from pipeline import factory
from pipeline.features.block_reader import prefetch_blocks
from pipeline.features.samples import convert_to_samples
from pipeline.learning.input_report import InputReport
from pipeline.storage.update_codec import load_predictor
from pipeline.storage.update_reader import UpdateReader
from tests.datasets import ALL_DATASETS, get_dataset_address
from tests.incidents import make_frame, predict_frame, write_frame
from tests.support import make_settings, read_latest_update, run_training

pytestmark = pytest.mark.kernels
INTERVAL = 250


def read_samples(source, overrides):
    settings = make_settings(source, **overrides)
    model_set = factory.build_model_set(settings)
    tasks = factory.open_source([str(source)], settings, threading.Event()).read(
        {}, model_set.hints
    )
    samples = []
    labels = []
    for block, typed in prefetch_blocks(tasks, model_set.field_index):
        samples += convert_to_samples(block.cells, typed, model_set.field_index.names)
        labels += model_set.read_labels(block.cells, typed, 0)[0].tolist()
    return samples, np.array(labels)


def compute_served_losses(name, output, **more):
    """Return each sample's loss under the update before it, and the reported served loss."""
    source = get_dataset_address(name)
    overrides = ALL_DATASETS[name].overrides
    summary = run_training(source, output, publish__every_samples=INTERVAL, **overrides, **more)
    assert summary["held_since"] is None
    samples, labels = read_samples(source, overrides)
    losses = []
    for update in UpdateReader(str(output), make_settings(source).kafka).read_retained():
        rows = slice(update["samples"], update["samples"] + INTERVAL)
        probabilities = load_predictor(update, InputReport()).score_many(samples[rows])[0]
        losses += list(-np.log(np.where(labels[rows], probabilities, 1 - probabilities)))
    return np.array(losses), summary["served_log_loss"]


def test_the_served_loss_on_electricity(tmp_path):
    losses, reported_loss = compute_served_losses("electricity.csv", tmp_path)
    assert losses.mean() <= 0.48
    assert reported_loss == pytest.approx(losses[-1000:].mean(), rel=0.02)


@pytest.mark.parametrize(
    "name", ["weather.csv", "bank-additional.csv", "avazu_train.csv", "Telco-Customer-Churn.csv"]
)
def test_the_served_loss_is_as_low_as_with_adagrad(tmp_path, name):
    losses, _ = compute_served_losses(name, tmp_path / "auto")
    adagrad_losses, _ = compute_served_losses(name, tmp_path / "other", model__optimizer="adagrad")
    assert losses.mean() <= 1.02 * adagrad_losses.mean()


def test_the_last_update_depends_on_neither_the_interval_nor_restarts(tmp_path):
    frame = make_frame(80_321)
    path = tmp_path / "rows.csv"
    for row_count in (130, 1777, 70_250, len(frame)):
        frame[:row_count].write_csv(path)
        summary = run_training(path, tmp_path / "out", publish__every_samples=7777)
    assert summary["checksum"] == read_latest_update(tmp_path / "out")["checksum"]
    assert summary["checksum"] == run_training(path)["checksum"]


@pytest.mark.parametrize("seed", [0, 1])
def test_a_heavy_positive_weight_gives_the_recall_of_a_batch_fit(tmp_path, seed):
    def make_rare_frame(row_count, frame_seed):
        frame = make_frame(row_count, frame_seed, intercept=-10.2).drop("job")
        return frame, frame.drop("y").to_numpy(), frame["y"].to_numpy()

    frame, features, labels = make_rare_frame(400_000, seed)
    assert 1 / 3000 < labels.mean() < 1 / 1400
    path = write_frame(tmp_path / "rows.parquet", frame)
    run_training(path, tmp_path / "out", labels__positive_weight=2000)
    batch_fit = LogisticRegression(class_weight={0: 1, 1: 2000}, max_iter=1000).fit(
        features, labels
    )
    holdout, features, labels = make_rare_frame(600_000, 99)
    is_positive = predict_frame(read_latest_update(tmp_path / "out"), holdout) > 0.5
    is_batch_positive = batch_fit.predict(features)
    for label in (1, 0):
        expected_rate = is_batch_positive[labels == label].mean()
        assert is_positive[labels == label].mean() == pytest.approx(expected_rate, abs=0.1)
