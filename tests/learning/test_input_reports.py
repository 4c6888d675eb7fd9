"""Missing fields and unseen values are reported by every scoring interface."""

import pandas as pd
import pytest

from pipeline import OnlineLogisticRegression, Subscriber
from tests.features.helpers import drop_labels, make_client, post_samples, score_samples
from tests.support import make_rows, run_cli, run_training, write_csv

pytestmark = pytest.mark.kernels


def make_plan_rows(count):
    return [
        row | {"partner": "Yes" if i % 3 else "No", "zip": f"0{1000 + i % 7}"}
        for i, row in enumerate(make_rows(count))
    ]


CHANGES = {
    "missing_fields": ("job", lambda row: {k: v for k, v in row.items() if k != "job"}),
    "true_for_yes": ("partner", lambda row: row | {"partner": row["partner"] == "Yes"}),
    "lost_zero": ("zip", lambda row: row | {"zip": int(row["zip"])}),
    "unchanged": (None, lambda row: row),
}


@pytest.mark.parametrize("change", CHANGES)
def test_each_interface_reports_changed_input_by_field(tmp_path, change):
    rows = make_plan_rows(1000)
    run_training(write_csv(tmp_path / "rows.csv", rows), tmp_path / "out")
    field, apply_change = CHANGES[change]
    samples = list(map(apply_change, drop_labels(rows[:50])))
    expected = {"missing_fields": set(), "unseen_values": set()}
    if field:
        expected[change if change == "missing_fields" else "unseen_values"] = {field}

    def make_estimator():
        model = OnlineLogisticRegression()
        model.learn_many(drop_labels(rows), [row["y"] for row in rows])
        return model

    with Subscriber(tmp_path / "out") as first, Subscriber(tmp_path / "out") as second:
        for one, many in ((first, second), (make_estimator(), make_estimator())):
            score_samples(one, samples)
            many.predict_proba_many(pd.DataFrame(samples))
            for model in (one, many):
                assert {key: set(getattr(model, key)) for key in expected} == expected
    with Subscriber(tmp_path / "out") as model:
        response = post_samples(model, samples)
        metrics = make_client(model).get("/metrics").text
    assert {key: set(response.get(key, ())) for key in expected} == expected
    assert (f'share{{field="{field}"}}' in metrics) == bool(expected["unseen_values"])
    log = run_cli("predict", tmp_path / "out", write_csv(tmp_path / "new.csv", samples)).stderr
    assert f"the field {field!r}" in log if field else "field" not in log
