"""Type inference, declared types, and the features that each type gives."""

import json
import math
from datetime import datetime, timedelta

import numpy as np
import pytest
import yaml

from pipeline import Subscriber
from pipeline.learning.optimizers import OPTIMIZERS
from tests.support import (
    make_rows,
    read_latest_update,
    run_cli,
    run_training,
    select_results,
    write_csv,
)

pytestmark = pytest.mark.kernels


ROWS = make_rows(3000)


def get_field_types(update):
    return dict(zip(update["fields"]["name"], update["fields"]["type"], strict=True))


@pytest.mark.parametrize("spelling", ["", "?", "NA", "NaN", "null", " ", math.nan])
def test_each_missing_spelling_equals_null(learn_rows, spelling):
    def replace_values(value):
        return [row | {"a": value} if i % 4 == 1 else row for i, row in enumerate(ROWS)]

    assert select_results(learn_rows(replace_values(spelling))) == select_results(
        learn_rows(replace_values(None))
    )


def test_the_margin_is_the_intercept_plus_weight_times_value(learn_rows, tmp_path):
    update = learn_rows(ROWS)
    weights = update["weights"]
    margin = update["intercept"] + 6 * weights["a"] - 30 * weights["b"] + weights["job=cook"]
    with Subscriber(tmp_path / "out") as model:
        assert model.predict_proba_one({"a": 6, "b": -30, "job": "cook"})[True] == pytest.approx(
            1 / (1 + math.exp(-margin))
        )
    assert weights["a"] == pytest.approx(0.8, abs=0.1)
    assert weights["b"] == pytest.approx(-0.01, abs=0.002)


def test_codes_are_categories_and_dates_are_omitted(learn_rows):
    day = datetime(2026, 1, 1)
    date_formats = {
        "iso": "%Y-%m-%dT%H:%M:%SZ",
        "us": "%m/%d/%Y",
        "de": "%d.%m.%Y %H:%M",
        "long": "%d %b %Y",
        "prose": "%B %d, %Y",
    }
    dates = [
        row | {name: (day + timedelta(hours=7 * i)).strftime(f) for name, f in date_formats.items()}
        for i, row in enumerate(ROWS)
    ]
    assert learn_rows(dates)["log_loss"] == learn_rows(ROWS)["log_loss"]
    rows = [
        row
        | {
            "zip": f"{i * 37 % 100:03}00",
            "id": 10**19 + i,
            "hex": ["68fd1e64", "12e45678", "10727843"][i % 3],
            "at": 1.7e9 + i,
        }
        for i, row in enumerate(ROWS)
    ]
    update = learn_rows(rows)
    assert {name for name, kind in get_field_types(update).items() if kind == "categorical"} == {
        "zip",
        "id",
        "hex",
        "job",
    }
    assert update["rejected"] == 0 and update["log_loss"] < 1.05 * learn_rows(ROWS)["log_loss"]


def test_a_declared_type_overrides_inference(learn_rows):
    rows = [row | {"n": i % 3, "m": "none" if i == 5 else i % 7} for i, row in enumerate(ROWS)]
    assert (get_field_types(update := learn_rows(rows))["m"], update["rejected"]) == ("mixed", 0)
    update = learn_rows(
        rows, features__categorical="n", features__numeric="m", features__ignore="j*"
    )
    assert get_field_types(update) == {
        "a": "numeric",
        "b": "numeric",
        "m": "numeric",
        "n": "categorical",
    }
    assert update["rejected"] == 1 and "n=2" in update["weights"]


def test_one_outlier_barely_changes_the_loss(learn_rows):
    rows_with_outlier = [row | {"a": 1e40} if i == 200 else row for i, row in enumerate(ROWS)]
    assert (
        learn_rows(rows_with_outlier)["rolling_log_loss"]
        < 1.03 * learn_rows(ROWS)["rolling_log_loss"]
    )


def test_late_fields_and_late_decimals(learn_rows, caplog):
    caplog.set_level("INFO")
    early = [{"n": i % 5, "y": row["y"]} for i, row in enumerate(make_rows(60_000))]
    late = [
        {"n": 0.5, "y": row["y"], "new": 1000 + row["y"] + i % 7 / 10} for i, row in enumerate(ROWS)
    ]
    update = learn_rows(early + late)
    assert update["rejected"] == 0 and update["rolling_accuracy"] > 0.99 and "new" in caplog.text
    assert list(learn_rows(early + late, features__only="n")["weights"]) == ["n"]


@pytest.mark.parametrize(
    ("signal", "overrides", "name"),
    [
        (lambda y, i: {"flag": 1} if y else {}, {}, "flag"),
        (lambda y, i: {"flag": True} if y else {}, {}, "flag"),
        (lambda y, i: {"counts": {"free": 1 + i % 3} if y else {"hello": 2}}, {}, "counts.free"),
        (lambda y, i: {"tags": ["1", "2"] if y else ["2"]}, {}, "tags=1"),
        (
            lambda y, i: {"note": f"Get it {'FREE' if y else 'now'}, no. {i % 50}!"},
            {"features__text": "note"},
            "note=free",
        ),
        (
            lambda y, i: {"p": "ab"[i % 2], "q": "ab"[i % 2 ^ y]},
            {"features__crosses": [["p", "q"]]},
            None,
        ),
        (lambda y, i: {"p": i % 2, "q": i % 2 ^ y}, {"features__crosses": [["*", "*"]]}, None),
    ],
)
def test_each_feature_type_is_learned(learn_rows, signal, overrides, name):
    update = learn_rows(
        [signal(row["y"], i) | {"y": row["y"]} for i, row in enumerate(ROWS)], **overrides
    )
    assert update["rolling_log_loss"] < 0.05
    assert name is None or update["weights"][name] > 0


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_huge_unscaled_crosses_leave_the_state_finite(tmp_path, optimizer):
    rows = [row | {"w": 1} for row in make_rows(3000)]
    rows[2000] |= {"a": 3e11, "b": 2e11}
    for index in range(2500, 2520):
        rows[index] |= {"a": 1e50 * (-1) ** index, "b": 1e50, "w": 1e9}
    summary = run_training(
        write_csv(tmp_path / "rows.csv", rows),
        tmp_path / "out",
        features__scale=False,
        features__crosses=[["a", "b"]],
        labels__weight="w",
        model__optimizer=optimizer,
    )
    assert summary["samples"] == 3000
    assert np.isfinite(summary["log_loss"])
    update = read_latest_update(tmp_path / "out")
    assert np.isfinite(np.array([update["base"], *update["fields"]["weight"]], float)).all()
    json.dumps(update, allow_nan=False)


def test_dry_run_prints_a_config_that_gives_the_same_model(tmp_path):
    rows = [row | {"store id": 100 + i % 40, "x[0]: #": i % 1000 / 7} for i, row in enumerate(ROWS)]
    path = write_csv(tmp_path / "rows.csv", rows)
    text = run_cli("run", path, "--dry-run", "-o", tmp_path / "out").stdout
    assert yaml.safe_load(text)["features"]["categorical"] == ["job"]
    assert '"store id"  # may be a code' in text and not (tmp_path / "out").exists()
    (tmp_path / "edited.yaml").write_text(text)
    edited = json.loads(run_cli("run", "-c", tmp_path / "edited.yaml", "--json").stdout)
    assert edited["log_loss"] == run_training(path)["log_loss"]
