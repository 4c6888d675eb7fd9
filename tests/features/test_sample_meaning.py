"""A sample has one meaning, in every format and interface and after any earlier call."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectors.data.field_index import FieldIndex
from connectors.data.from_python import decode_dicts
from pipeline import OnlineLogisticRegression, Subscriber
from tests.features.helpers import WRITERS, drop_labels, post_samples, score_samples
from tests.support import (
    make_rows,
    read_latest_update,
    run_cli,
    run_training,
    select_results,
    write_csv,
    write_jsonl,
)

pytestmark = pytest.mark.kernels


LONG_ID = 12345678901234567


def make_shop_rows(count, seed=0):
    random = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        user_index = int(random.integers(4))
        price = int(random.integers(1, 3000))
        row = {
            "user": LONG_ID + user_index,
            "price": f"${price:,}",
            "shop": str(random.choice(["north", "Süd", "007"])),
            "member": bool(random.integers(2)),
            "age": round(float(random.normal(40, 10)), 2),
        }
        margin = 2 * (user_index % 2) - price / 1500 + row["member"] - (row["shop"] == "007")
        row = {key: None if random.random() < 0.1 else value for key, value in row.items()}
        rows.append(row | {"y": int(random.random() < 1 / (1 + np.exp(-margin)))})
    return rows


# Its updates have the estimator's weights. Those of `auto` have another mix.
ADAGRAD = {"model__optimizer": "adagrad"}
PROBES = drop_labels(make_shop_rows(60, seed=1))


@pytest.fixture(scope="module")
def shop_output(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shop")
    run_training(
        write_csv(directory / "rows.csv", make_shop_rows(3000)), directory / "out", **ADAGRAD
    )
    return directory / "out"


@pytest.fixture(scope="module")
def subscriber(shop_output):
    with Subscriber(shop_output) as shared_subscriber:
        yield shared_subscriber


@pytest.fixture(scope="module")
def estimator():
    model = OnlineLogisticRegression("adagrad")
    rows = make_shop_rows(3000)
    model.learn_many(drop_labels(rows), [row["y"] for row in rows])
    return model


@pytest.fixture(scope="module")
def expected_scores(shop_output):
    """Each probe is the first call of its own subscriber."""
    scores = []
    for probe in PROBES:
        with Subscriber(shop_output) as new_subscriber:
            scores.append(new_subscriber.predict_proba_one(probe)[True])
    assert np.std(scores) > 0.15
    return np.array(scores)


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_trains_and_scores_alike(tmp_path, suffix, shop_output, expected_scores):
    summary = run_training(
        WRITERS[suffix](tmp_path / f"rows.{suffix}", make_shop_rows(3000)), **ADAGRAD
    )
    assert summary["checksum"] == read_latest_update(shop_output)["checksum"]
    printed = run_cli("predict", shop_output, WRITERS[suffix](tmp_path / f"new.{suffix}", PROBES))
    assert list(map(float, printed.stdout.split())) == pytest.approx(expected_scores, abs=1e-12)


def make_pandas_frame(samples):
    return pd.DataFrame({key: pd.array([row[key] for row in samples]) for key in samples[0]})


INTERFACES = {
    "dict": score_samples,
    "upper case": lambda model, rows: score_samples(
        model, [{k.upper(): v for k, v in r.items()} for r in rows]
    ),
    "reversed order": lambda model, rows: score_samples(
        model, [dict(reversed(r.items())) for r in rows]
    ),
    "pandas row": lambda model, rows: score_samples(
        model, [pd.Series(row, dtype=object) for row in rows]
    ),
    "list": lambda model, rows: model.predict_proba_many(rows),
    "pandas frame": lambda model, rows: model.predict_proba_many(make_pandas_frame(rows)),
    "object frame": lambda model, rows: model.predict_proba_many(pd.DataFrame(rows, dtype=object)),
    "polars frame": lambda model, rows: model.predict_proba_many(pl.DataFrame(rows)),
    "http object": lambda model, rows: [post_samples(model, row)["probability"] for row in rows],
    "http array": lambda model, rows: post_samples(model, rows)["probabilities"],
}


CALLS = st.lists(
    st.tuples(
        st.sampled_from(list(INTERFACES)),
        st.lists(st.integers(0, len(PROBES) - 1), min_size=1, max_size=5),
    ),
    min_size=2,
    max_size=5,
)


@given(calls=CALLS)
def test_each_interface_scores_alike_in_any_order(calls, subscriber, estimator, expected_scores):
    for name, indices in calls:
        samples = [PROBES[index] for index in indices]
        expected = expected_scores[indices]
        assert list(INTERFACES[name](subscriber, samples)) == pytest.approx(expected, abs=1e-12)
        if "http" not in name:
            scores = INTERFACES[name](estimator, samples)
            scores = scores[True] if isinstance(scores, pd.DataFrame) else scores
            assert list(scores) == pytest.approx(expected, abs=1e-12)


def test_a_long_id_after_a_null_keeps_its_digits(subscriber):
    sample = {"user": LONG_ID + 1, "age": 40.0}
    expected = subscriber.predict_proba_many([sample])[0]
    subscriber.predict_proba_one({"user": None, "age": 40.0})
    assert subscriber.predict_proba_one(sample)[True] == pytest.approx(expected)
    assert expected > subscriber.predict_proba_one(sample | {"user": LONG_ID})[True] + 0.2


def test_keys_that_change_case_are_the_same_fields(tmp_path):
    rows = make_rows(2000)
    changed = [
        {k.upper(): v for k, v in r.items()} if i > 700 and i % 3 else r for i, r in enumerate(rows)
    ]
    expected = select_results(run_training(write_jsonl(tmp_path / "plain.jsonl", rows)))
    assert (
        select_results(run_training(write_jsonl(tmp_path / "changed.jsonl", changed))) == expected
    )


def test_two_spellings_in_one_table_are_two_fields(tmp_path):
    rows = [{"Y": row["a"], "y": row["y"]} for row in make_rows(2000)]
    summary = run_training(
        write_csv(tmp_path / "rows.csv", rows), tmp_path / "out", labels__field="y"
    )
    assert summary["rejected"] == 0
    assert list(read_latest_update(tmp_path / "out")["weights"]) == ["Y"]
    assert summary["auc"] > 0.7
    rows = [{"x": row["a"], "X": row["b"], "y": row["y"]} for row in make_rows(100)]
    run_training(write_csv(tmp_path / "other.csv", rows), tmp_path / "other", features__ignore="X")
    assert list(read_latest_update(tmp_path / "other")["weights"]) == ["x"]


@given(st.lists(st.lists(st.sampled_from(["ab", "AB", "Ab", "c", "C"]), unique=True), max_size=12))
def test_a_block_resolves_names_as_its_records_do_in_turn(records):
    def get_bound_names(size):
        index = FieldIndex()
        names = []
        for start in range(0, len(records), size):
            decoded = decode_dicts([dict.fromkeys(r, 1) for r in records[start : start + size]])
            fields = index.bind_rows(decoded, register=True).cells.gather_rows()[1]
            names += [index.names[field] for field in fields]
        return names

    assert get_bound_names(1) == get_bound_names(3) == get_bound_names(12)
