"""What each mode of `ModelSet.process` changes and returns."""

import numpy as np
import pytest

from connectors.data.from_python import decode_dicts
from pipeline.features.value_types import type_texts
from pipeline.learning.training_loop import Mode, Targets
from tests.features.helpers import learn_in_blocks
from tests.support import make_rows

pytestmark = pytest.mark.kernels

ROWS = make_rows(300)


@pytest.fixture
def model():
    return learn_in_blocks(ROWS, 300, challengers=[{"optimizer": "sgd"}])


def process_rows(model, rows, mode, problems=None, targets=None):
    cells = model.field_index.bind_rows(decode_dicts(rows), register=True).cells
    return model.process(cells, type_texts(cells), problems or {}, mode, targets)


@pytest.mark.parametrize(
    ("mode", "changes_weights", "encoded_count", "recorded_count"),
    [
        (Mode.LEARN, True, 10, 10),
        (Mode.EXTRA_EPOCH, True, 0, 0),
        (Mode.SCORE, False, 0, 0),
        (Mode.INFER_TYPES, False, 10, 0),
        (Mode.DELAYED_LABELS, True, 5, 0),
    ],
)
def test_each_mode_changes_only_its_own_state(
    model, mode, changes_weights, encoded_count, recorded_count
):
    targets = Targets(np.tile([np.nan, 1], 5), np.ones(10)) if mode is Mode.DELAYED_LABELS else None
    initial_weights = [native.optimizer.get_weights() for native in model.native_models]
    result = process_rows(model, ROWS[:10], mode, targets=targets)
    assert np.isfinite(result.margins).all()
    for native, weights in zip(model.native_models, initial_weights, strict=True):
        assert (native.optimizer.get_weights() != weights).any() == changes_weights
        assert native.encoder.sample_count == 300 + encoded_count
        assert native.metrics.sample_count == 300 + recorded_count


def test_the_result_lists_every_rejected_row(model):
    rows = [ROWS[0], ROWS[1] | {"y": None}, ROWS[2] | {"a": "text"}, ROWS[3]]
    result = process_rows(model, rows, Mode.LEARN, problems={0: "unreadable"})
    assert result.problems == {
        0: "unreadable",
        1: "no value in the label field 'y'",
        2: "text in the numeric field 'a'",
    }
    assert result.is_accepted.tolist() == [False, False, False, True]
    assert np.isnan(result.margins).tolist() == [[True, True, True, False]] * 2
