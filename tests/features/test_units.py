"""Numbers with units."""

import pytest

from pipeline import Subscriber
from tests.features.helpers import WRITERS
from tests.support import make_rows, read_json_lines, read_latest_update, run_training, write_csv

pytestmark = pytest.mark.kernels


def read_reasons(output):
    return [reject["reason"] for reject in read_json_lines(output / "rejects.jsonl")]


@pytest.mark.parametrize("row_index", [0, 3, 500])
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_second_unit_is_a_reject_that_names_both(tmp_path, suffix, row_index):
    rows = make_rows(1000)
    with_units = [row | {"a": f"{row['a']} kg"} for row in rows]
    with_units.insert(row_index, rows[0] | {"a": "2 g"})
    summary = run_training(
        WRITERS[suffix](tmp_path / f"rows.{suffix}", with_units), tmp_path / "out"
    )
    assert summary["checksum"] == run_training(write_csv(tmp_path / "plain.csv", rows))["checksum"]
    (reason,) = read_reasons(tmp_path / "out")
    assert reason.startswith("the unit 'g' in the field 'a', whose unit is 'kg'")
    with Subscriber(tmp_path / "out") as model:
        assert model.predict_proba_one({"a": "7 kg"}) == model.predict_proba_one({"a": 7})
        with pytest.raises(ValueError, match="the unit 'g' in the field 'a', whose unit is 'kg'"):
            model.predict_proba_one({"a": "7 g"})


def test_a_stream_recovers_from_a_first_value_in_another_unit(tmp_path):
    rows = [row | {"a": f"{row['a']} kg"} for row in make_rows(300)]
    path = write_csv(tmp_path / "rows.csv", [rows[0] | {"a": "5000 g"}, *rows])
    assert run_training(path, tmp_path / "out", publish__every_samples=1)["rejected"] <= 1
    update = read_latest_update(tmp_path / "out")
    assert update["units"] == {"a": "kg"}
    assert update["fields"]["fill"][0] == pytest.approx(5, abs=0.5)


def test_quantities_among_words_are_categories(tmp_path):
    sizes = ["small", "5 kg", "large", "500 g"]
    rows = [row | {"size": sizes[i % 4]} for i, row in enumerate(make_rows(500))]
    assert run_training(write_csv(tmp_path / "rows.csv", rows), tmp_path / "out")["rejected"] == 0
    assert {"size=5 kg", "size=500 g"} <= read_latest_update(tmp_path / "out")["weights"].keys()
