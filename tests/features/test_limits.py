"""Input that is rejected or exceeds a limit changes no state."""

import json
import pickle
import tracemalloc

import pytest

from connectors.data import field_index
from pipeline import OnlineLogisticRegression, Subscriber
from pipeline.storage.checkpoint_codec import convert_to_tree
from tests.features.helpers import learn_in_blocks
from tests.support import make_rows, read_json_lines, run_training, write_jsonl

pytestmark = pytest.mark.kernels

CHALLENGERS = [{"optimizer": "sgd"}]


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"k" * 30_000: [1.5] * 20_000}, "a field name of over 500 characters"),
        ({"vector": [0] * 4_300_000}, "more than 1,048,576 values"),
    ],
    ids=["long key", "long list"],
)
def test_each_interface_rejects_before_allocating(tmp_path, sample, message):
    rows = make_rows(100)
    path = write_jsonl(tmp_path / "rows.jsonl", [*rows, sample | {"y": 1}])
    run_training(path, tmp_path / "out")
    assert read_json_lines(tmp_path / "out/rejects.jsonl")[0]["reason"] == message
    estimator = OnlineLogisticRegression()
    with Subscriber(tmp_path / "out") as subscriber:
        calls = (
            subscriber.predict_proba_one,
            lambda sample: subscriber.predict_proba_many([sample]),
            estimator.predict_proba_one,
            lambda sample: estimator.learn_one(sample, True),
            lambda sample: estimator.learn_many([sample], [True]),
        )
        for call in calls:
            call({"a": 1.0})
            tracemalloc.start()
            with pytest.raises(ValueError, match=message):
                call(sample)
            peak_bytes = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak_bytes < 1 << 20


def test_flattened_names_are_limited_for_a_record_and_for_a_call(tmp_path):
    rows = [*make_rows(100), {"k" * 400: [0] * 100_000, "y": 1}]
    assert (
        run_training(write_jsonl(tmp_path / "rows.jsonl", rows), tmp_path / "out")["rejected"] == 1
    )
    samples = [{str(index) + "k" * 400: [0] * 10_000} for index in range(100)]
    with Subscriber(tmp_path / "out") as model, pytest.raises(ValueError, match="sample 8: flat"):
        model.predict_proba_many(samples)


@pytest.mark.parametrize("block_size", [1, 7, 1000])
def test_a_reject_changes_no_state(block_size):
    rows = [row | {"late": "x"} if i > 300 else row for i, row in enumerate(make_rows(400))]
    mixed = list(rows)
    mixed.insert(250, rows[0] | {"a": "text", "from_bad_value": [1, 2]})
    mixed.insert(200, rows[0] | {"y": None, "LATE": "x", "from_bad_label": 1})

    def get_state(samples):
        state = learn_in_blocks(samples, block_size, challengers=CHALLENGERS).get_state()
        return json.dumps(convert_to_tree(state), default=lambda array: array.tolist())

    assert get_state(mixed) == get_state(rows)


def test_a_rejected_sample_leaves_the_estimator_unchanged():
    estimator = OnlineLogisticRegression(numeric=["a"])
    estimator.learn_one({"a": 1}, True)
    before = pickle.dumps(estimator)
    with pytest.raises(ValueError, match="text in the numeric field"):
        estimator.learn_one({"a": "text", "new": 1}, True)
    with pytest.raises(ValueError, match="text in the numeric field"):
        estimator.learn_many([{"a": "text", "new": 1}], [True])
    assert pickle.dumps(estimator) == before


def test_a_row_past_the_field_limit_leaves_capacity_for_later_fields(monkeypatch):
    monkeypatch.setattr(field_index, "MAX_FIELDS", 10)
    model = learn_in_blocks(
        [{"vector": [0] * 20, "y": 1}, {"a": 1, "y": 0}], 2, challengers=CHALLENGERS
    )
    assert model.sample_count == 1
    assert sorted(model.field_index.names) == ["a", "y"]
