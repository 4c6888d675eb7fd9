"""Join settings that do not fit the data are reported before any row is consumed."""

import threading

import pytest

from connectors.errors import UserError
from pipeline.jobs.dry_run import describe_source
from tests.join.helpers import SETTINGS, get_outcome, make_click_rows
from tests.support import make_settings, run_training, write_jsonl

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("values", [(0, 1), (False,), ("yes", "no"), ("fraud", "legit")])
def test_an_unnamed_label_field_is_requested(run_join, tmp_path, values):
    samples, labels = make_click_rows(900)
    labels = [
        label | {"is_fraud": values[index % len(values)]} for index, label in enumerate(labels)
    ]
    with pytest.raises(UserError, match="'is_fraud'.*--label.*labels.implicit"):
        run_join(samples, labels, tmp_path / "out", publish__every_samples=10)
    assert run_join(samples, labels, tmp_path / "out", labels__implicit=True)["new_samples"] > 790


def test_clicks_may_have_other_fields(run_join, caplog):
    samples, labels = make_click_rows(900)
    caplog.set_level("INFO")
    expected = get_outcome(run_join(samples, labels))
    clicks = [
        label | {"time": index, "position": index % 5, "page": "home", "clicked": 1}
        for index, label in enumerate(labels)
    ]
    assert get_outcome(run_join(samples, clicks)) == expected
    clicks = [label | {"y": index % 300, "target": "_blank"} for index, label in enumerate(labels)]
    assert get_outcome(run_join(samples, clicks, labels__implicit=True)) == expected
    assert "label: none" not in caplog.text.lower()
    assert "no label field" in caplog.text


@pytest.mark.parametrize("conflict", [{"labels.field": "y"}, {"labels.on_timeout": "drop"}])
def test_implicit_labels_refuse_conflicting_settings(run_join, conflict):
    with pytest.raises(UserError, match="labels.implicit"):
        run_join(*make_click_rows(10), labels__implicit=True, **conflict)


@pytest.mark.parametrize("on_timeout", ["negative", "drop"])
def test_labels_that_match_no_sample_give_no_model(run_join, tmp_path, on_timeout):
    samples, labels = make_click_rows(3000)
    labels = [label | {"y": index % 2} for index, label in enumerate(labels)]
    settings = {"labels.on_timeout": on_timeout, "publish.every_samples": 100}
    expected = get_outcome(run_join(samples, labels, **settings))
    mismatched_labels = [label | {"id": label["id"].upper()} for label in labels]
    with pytest.raises(UserError, match="none matches.*'s0' in a sample and 'S0' in a label"):
        run_join(samples, mismatched_labels, tmp_path / "out", **settings)
    assert not [path for path in tmp_path.glob("out/updates.jsonl") if path.stat().st_size]
    summary = run_join(samples, labels, tmp_path / "out", **settings)
    assert get_outcome(summary) == expected
    assert summary["new_samples"] == summary["samples"]


def describe_join(tmp_path, samples, labels, **overrides):
    settings = (
        SETTINGS | {"labels.source": str(write_jsonl(tmp_path / "labels", labels))} | overrides
    )
    settings = make_settings(write_jsonl(tmp_path / "samples", samples), **settings)
    return describe_source(settings, threading.Event())


def test_a_dry_run_reads_both_sources(tmp_path):
    samples, labels = make_click_rows(900)
    report = describe_join(tmp_path, samples + [{"t": 1}], labels)
    assert "first 901 rows (1 rejected)" in report
    assert "None" not in report
    assert "first 300 labels (0 rejected); 300 match" in report
    assert "  numeric:\n    - x\n" in report
    report = describe_join(tmp_path, samples, [{"id": "other", "t": 1, "y": 1}])
    assert "A sample's id is 's0', a label's 'other'" in report
    assert "  field: y\n" in report


@pytest.mark.parametrize("on_timeout", ["negative", "drop"])
@pytest.mark.parametrize("count", [9, 900])
def test_errors_name_the_source_that_lacks_a_field(run_join, tmp_path, on_timeout, count):
    samples, labels = make_click_rows(count)
    samples = [row | {"click": 1, "at": row["t"], "request": row["id"]} for row in samples]
    for setting, name in (
        ("labels.field", "click"),
        ("labels.key", "request"),
        ("source.time_field", "at"),
    ):
        settings = {"labels.on_timeout": on_timeout, setting: name}
        rows = labels if name == "click" else [label | {"y": 1} for label in labels]
        message = f"'{name}', which is no field of the label source .*only of the sample source"
        with pytest.raises(UserError, match=message):
            run_join(samples, rows, **settings)
        with pytest.raises(UserError, match=message):
            describe_join(tmp_path, samples, rows, **settings)


def test_pending_samples_refuse_a_change_to_a_fixed_delay(run_join, tmp_path):
    samples, labels = make_click_rows(900)
    pending_count = run_join(samples, labels, tmp_path / "out")["join"]["waiting"]
    cleared = {f"labels.{name}": "null" for name in ("source", "key", "wait", "on_timeout")}
    message = f"{pending_count} pending samples stored with labels.source, but labels.delay"
    with pytest.raises(UserError, match=message):
        run_training(tmp_path / "samples", tmp_path / "out", labels__delay="5", **cleared)
