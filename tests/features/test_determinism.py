"""Block boundaries, key order and the choice of loop change no bit of the state."""

import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from connectors.data.from_python import decode_dicts
from pipeline import OnlineLogisticRegression
from pipeline.storage import update_codec
from tests.features.helpers import learn_in_blocks
from tests.strategies import SAMPLES, convert_to_typed_samples
from tests.support import make_rows, run_training, select_results, write_csv

pytestmark = pytest.mark.kernels


def summarize_model(samples, block_size, **overrides):
    """Return the published checksum, that of the trainer's weights, and the lifetime metrics."""
    model = learn_in_blocks(samples, block_size, **overrides).main
    snapshots = (model.take_snapshot(), model.take_snapshot(redact=False))
    checksums = [update_codec.serialize_snapshot(snapshot)["checksum"] for snapshot in snapshots]
    return *checksums, model.metrics.get_lifetime_summary()


@given(SAMPLES, st.integers(1, 9))
@example([{"a": None, "b": True}, {"b": [""]}], 1)
def test_block_size_key_order_and_a_replay_change_nothing(samples, block_size):
    overrides = {"features__crosses": [["a", "*"]], "features__text": "d"}
    samples = [sample | {"y": i % 3 == 0} for i, sample in enumerate(samples * 8)]
    expected = summarize_model(samples, len(samples), **overrides)
    assert (
        summarize_model(
            [dict(reversed(sample.items())) for sample in samples], block_size, **overrides
        )
        == expected
    )
    assert (
        summarize_model(convert_to_typed_samples(decode_dicts(samples)), block_size, **overrides)
        == expected
    )
    assert math.isfinite(expected[2]["log_loss"])


@given(SAMPLES)
@example([{"a": None}, {"a": 12345678901234567}, {"a": None}, {"a": 12345678901234568}])
def test_one_dict_at_a_time_equals_a_block(samples):
    samples = [sample for sample in samples for _ in range(2)]
    labels = [i % 3 == 0 for i in range(len(samples))]
    one = OnlineLogisticRegression(text=["d"])
    many = OnlineLogisticRegression(text=["d"])
    for sample, label in zip(samples, labels, strict=True):
        one.predict_proba_one(sample)
        one.learn_one(sample, label)
    many.learn_many(samples, labels)
    assert one.weights == many.weights
    assert [one.predict_proba_one(s)[True] for s in samples] == pytest.approx(
        list(many.predict_proba_many(samples)[True]), abs=1e-15
    )


@pytest.mark.parametrize(
    "overrides",
    [{}, {"model__optimizer": "adagrad", "model__batch_size": 16, "model__init": "random"}],
)
def test_block_sizes_and_publishing_change_nothing(tmp_path, overrides):
    rows = make_rows(50_001)
    path = write_csv(tmp_path / "rows.csv", rows)
    one_pass = run_training(path, **overrides)
    assert {summarize_model(rows, block_size, **overrides)[0] for block_size in (7, 50_000)} == {
        one_pass["checksum"]
    }
    assert summarize_model(rows[:3000], 1, **overrides) == summarize_model(
        rows[:3000], 50_000, **overrides
    )
    assert select_results(
        run_training(path, tmp_path / "out", publish__every_samples=777, **overrides)
    ) == select_results(one_pass)
    assert np.isfinite(one_pass["log_loss"])


@pytest.mark.parametrize("overrides", [{}, {"features__scale": False}, {"model__init": "random"}])
def test_the_column_loop_equals_the_row_loop(overrides):
    random = np.random.default_rng(5)

    def choose_value(*choices):
        return choices[min(random.geometric(0.7), len(choices)) - 1]

    samples = []
    for i in range(2500):
        sample = {
            "nullable": choose_value(random.normal() * 10 ** (i // 500), None),
            "outliers": choose_value(
                *((1.0, 2.0, 1e12, -0.0) if i % 301 else ("NA", "word", 1e60))
            ),
            "kind": choose_value("a", "B ", f"rare{i}", None, 7, "2026-01-02", "?"),
            "y": choose_value(0, 1) if i % 211 else None,
        }
        samples.append(sample | {"late": random.random()} if i > 1000 else sample)

    def get_state(model):
        update = update_codec.serialize_snapshot(model.take_snapshot())
        return update, model.encoder.field_table[:4].tolist()

    by_row = learn_in_blocks(samples, 1, **overrides).main
    assert by_row.encoder.buffers.column_row_count == 0
    for block_size in (90, 2500):
        by_column = learn_in_blocks(samples, block_size, **overrides).main
        assert by_column.encoder.buffers.column_row_count > 1000
        assert get_state(by_column) == get_state(by_row)
