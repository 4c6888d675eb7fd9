"""Rare names and values stay out of updates."""

import msgspec
import pytest

from connectors.data.from_python import decode_dicts
from pipeline import factory
from pipeline.features.value_types import type_texts
from pipeline.learning.checkpoint import ModelSetCheckpoint
from pipeline.storage import update_codec
from pipeline.storage.checkpoint_codec import convert_to_tree
from pipeline.storage.migrations import migrate_checkpoint
from tests.support import (
    make_rows,
    make_settings,
    read_json_lines,
    read_latest_update,
    run_training,
    write_csv,
    write_jsonl,
)

pytestmark = pytest.mark.kernels


ROWS = make_rows(3000)


CARD_NUMBER = 411111111111111


ADDRESS = "someone@example.org"


def assert_not_revealed(output):
    text = (output / "updates.jsonl").read_text()
    assert ADDRESS not in text
    for update in read_json_lines(output / "updates.jsonl"):
        for column in ("fill", "scale", "low", "high"):
            for value in update["fields"][column]:
                for multiple in (1, 8):
                    assert abs(value) != pytest.approx(CARD_NUMBER * multiple, rel=0.01)


def test_only_frequent_values_of_low_cardinality_fields_are_named(learn_rows):
    rows = [
        row
        | {
            "city": "Rare" if i < 19 else "Usual" if i < 39 else "x",
            "user": "often" if i % 2 else f"u{i}",
        }
        for i, row in enumerate(ROWS)
    ]
    for overrides in ({}, {"train__epochs": 3}):
        update = learn_rows(rows, **overrides)
        assert "city=Usual" in update["weights"]
        assert "Rare" not in str(update) and "often" not in str(update)


def test_rare_names_and_values_are_not_published(tmp_path):
    rows = [row | {"note": None} for row in make_rows(500)]
    rows[100] |= {"card": CARD_NUMBER, "contacts": {ADDRESS: 1}, "#7": CARD_NUMBER}
    rows[200] |= {"note": CARD_NUMBER, "tags": {ADDRESS: ["tag"] * 30}, "hidden": {ADDRESS: 1}}
    rows = [row | {"list": ["common"], "text": "common"} for row in rows]
    rows[300] |= {"list": [ADDRESS, "other"] * 30, "text": "secret other " * 30}
    overrides = {
        "features__text": "text",
        "features__ignore": "hidden.*",
        "features__crosses": [["*", "job"]],
    }
    run_training(write_jsonl(tmp_path / "rows.jsonl", rows), tmp_path / "out", **overrides)
    assert_not_revealed(tmp_path / "out")
    assert read_latest_update(tmp_path / "out")["fields"]["name"] == [
        "#7",
        "a",
        "b",
        "job",
        "list",
        "note",
        "text",
    ]
    assert [key for key in read_latest_update(tmp_path / "out")["weights"] if "text=" in key] == [
        "text=common"
    ]


def test_a_rare_column_keeps_its_name_and_has_no_statistics(tmp_path):
    rows = [row | {"card": ""} for row in make_rows(15)]
    rows[3]["card"] = rows[9]["card"] = CARD_NUMBER
    run_training(write_csv(tmp_path / "rows.csv", rows), tmp_path / "out")
    assert_not_revealed(tmp_path / "out")
    assert "card" in read_latest_update(tmp_path / "out")["fields"]["name"]


def test_a_name_is_published_from_its_twentieth_row_across_runs(tmp_path):
    rows = [row | {"rare": "x"} if i % 10 == 0 else row for i, row in enumerate(make_rows(200))]
    for count, is_published in ((190, False), (191, True)):
        run_training(write_jsonl(tmp_path / "rows.jsonl", rows[:count]), tmp_path / "out")
        assert ("rare" in read_latest_update(tmp_path / "out")["fields"]["name"]) == is_published


def test_ignored_is_bounded(tmp_path):
    rows = [row | {"vector": [0] * 1500} for row in make_rows(30)]
    run_training(
        write_jsonl(tmp_path / "rows.jsonl", rows), tmp_path / "out", features__ignore="vector.*"
    )
    assert len(read_latest_update(tmp_path / "out")["ignored"]) == 1000


def test_a_format_1_state_keeps_the_ignored_columns_of_a_headerless_table():
    settings = make_settings("rows.csv", labels__field="c1", features__ignore=["c3"])
    model = factory.build_model_set(settings)
    decoded = decode_dicts([{"c1": i % 2, "c2": i % 3, "c3": i} for i in range(50)])
    model.learn_decoded(decoded, type_texts(decoded.cells))
    stored = convert_to_tree(model.get_state())
    del stored["field_row_counts"]
    migrate_checkpoint({"model": stored, "course": {}})
    restored = factory.build_model_set(settings, stored["field_names"])
    restored.restore_state(msgspec.convert(stored, ModelSetCheckpoint))
    assert update_codec.serialize_snapshot(restored.main.take_snapshot())["ignored"] == ["c1", "c3"]
