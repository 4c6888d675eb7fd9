"""Label decoding, and label settings that do not fit the data."""

import math

import numpy as np
import pytest

from connectors.errors import UserError
from tests.features.helpers import drop_labels
from tests.support import (
    make_rows,
    read_json_lines,
    run_cli,
    run_training,
    select_results,
    write_csv,
    write_jsonl,
)

pytestmark = pytest.mark.kernels


ROWS = make_rows(3000)


def relabel_rows(negative, positive, name="y"):
    labels = [positive if row["y"] else negative for row in ROWS]
    return [row | {name: label} for row, label in zip(drop_labels(ROWS), labels, strict=True)]


@pytest.mark.parametrize(
    "pair",
    [
        ("0", "1"),
        (-1, "+1"),
        (False, True),
        ("FALSE", "True"),
        ("no", "Yes."),
        ("N", "y"),
        ("0.000000", "1.000000"),
        (" '0' ", '"1"'),
    ],
)
@pytest.mark.parametrize("name", ["Label", "target"])
def test_common_label_spellings_need_no_flags(learn_rows, pair, name):
    assert select_results(learn_rows(relabel_rows(*pair, name))) == select_results(learn_rows(ROWS))


@pytest.mark.parametrize(
    ("rows", "overrides", "cause"),
    [
        (relabel_rows("cat", "dog"), {}, "'(cat|dog)', '(cat|dog)'.*--positive"),
        (relabel_rows(1, 2), {}, "'1', '2'.*--positive"),
        (relabel_rows("cat", "dog"), {"labels__positive": "dgo"}, "'dgo' has not occurred"),
        (relabel_rows("cat", "cat"), {"labels__positive": "dog"}, "'dog' has not occurred"),
        (ROWS, {"labels__field": "jobs"}, "did you mean 'job'"),
        (ROWS, {"labels__weight": "wieght"}, "labels.weight names"),
        (relabel_rows(0, 1, "won"), {}, "--label; the fields are a, b, job, won"),
        ([row | {"class": 1} for row in ROWS], {}, "any of y, class"),
    ],
)
def test_wrong_label_settings_publish_nothing(learn_rows, tmp_path, rows, overrides, cause):
    with pytest.raises(UserError, match=cause):
        learn_rows(
            rows, publish__every_samples=1 if "labels__positive" in overrides else 5000, **overrides
        )
    assert not (tmp_path / "out/updates.jsonl").read_bytes()


def test_a_third_label_is_a_reject(learn_rows):
    rows = relabel_rows("cat", " DOG.") + [{"a": 1, "y": "bird"}, {"a": 1, "y": None}]
    assert select_results(learn_rows(rows, labels__positive="dog")) == select_results(
        learn_rows(ROWS)
    ) | {"rejected": 2}


def make_churn_rows(count):
    return [row | {"y": "leave" if row["y"] else "stay"} for row in make_rows(count)]


@pytest.mark.parametrize(
    "overrides", [{}, {"publish__every_samples": 1}, {"labels__negative": "stay"}]
)
def test_a_typo_as_the_first_negative_label_is_one_reject(tmp_path, overrides):
    rows = make_churn_rows(200)
    expected = run_training(write_csv(tmp_path / "clean.csv", rows), labels__positive="leave")
    path = write_csv(tmp_path / "typo.csv", [rows[0] | {"y": "stya"}, *rows])
    summary = run_training(path, tmp_path / "out", labels__positive="leave", **overrides)
    assert select_results(summary) == select_results(expected) | {"rejected": 1}


def test_a_stream_recovers_from_a_first_negative_label_that_was_a_typo(tmp_path):
    rows = make_churn_rows(200)
    first_rows = [rows[0] | {"y": "stya"}, rows[0] | {"y": "leave"}]
    run_training(
        write_jsonl(tmp_path / "rows.jsonl", first_rows), tmp_path / "out", labels__positive="leave"
    )
    summary = run_training(
        write_jsonl(tmp_path / "rows.jsonl", first_rows + rows), tmp_path / "out"
    )
    assert summary["rejected"] <= 2


def test_a_wrong_negative_setting_is_an_error(tmp_path):
    path = write_csv(tmp_path / "rows.csv", make_churn_rows(200))
    log = run_cli(
        "run", path, "--positive", "leave", "--set", "labels.negative=stya", status=2
    ).stderr
    assert "labels.negative 'stya' has not occurred" in log


def test_sample_weights_affect_the_model_and_the_metrics(learn_rows):
    rows = [{"y": row["y"], "w": 4 if row["y"] else 1} for row in ROWS]
    rate = np.mean([row["y"] for row in rows])
    log_odds = math.log(4 * rate / (1 - rate))
    update = learn_rows(rows, labels__weight="w", metrics__window=3000)
    assert update["intercept"] == pytest.approx(log_odds, abs=0.2) and not update["weights"]
    assert update["observed_rate"] == pytest.approx(4 * rate / (1 + 3 * rate))
    update = learn_rows(rows, labels__positive_weight=4, features__ignore="w", metrics__window=3000)
    assert update["intercept"] == pytest.approx(log_odds, abs=0.2)
    assert update["observed_rate"] == pytest.approx(rate)


@pytest.mark.parametrize("weight", [-1, 1e10, "inf", "heavy"])
def test_an_invalid_sample_weight_is_a_reject(learn_rows, tmp_path, weight):
    rows = [row | {"w": 2} for row in ROWS[:200]]
    update = learn_rows([*rows, rows[0] | {"w": weight}], labels__weight="w")
    (reject,) = read_json_lines(tmp_path / "out/rejects.jsonl")
    assert reject["reason"] == "the weight in 'w' is not from 0 to 1e+09"
    assert update["checksum"] == learn_rows(rows, labels__weight="w")["checksum"]
