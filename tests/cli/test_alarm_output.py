"""Alarms and holds in the output of `run` and `subscribe`."""

import json

import jsonschema
import pytest

from pipeline.cli.formatting import format_run_summary, format_update
from tests.flipped_labels import make_flipped_rows
from tests.support import ROOT, read_latest_update, run_cli, write_jsonl

CONTROL_TEXT = "größe\x1b[2J\r\n\x9b\u202e"
ESCAPED_TEXT = r"größe\x1b[2J\r\n\x9b\u202e"


@pytest.fixture
def legacy_update():
    """An update of 0.2.0, which lacks `alarms` and `held_since`."""
    return read_latest_update(ROOT / "tests/stored/0.2.0/auto")


def test_run_and_subscribe_report_alarms_and_a_hold(tmp_path):
    source = write_jsonl(tmp_path / "rows.jsonl", make_flipped_rows())
    output = tmp_path / "out"
    stdout = run_cli("run", source, "-o", output, "--set=publish.every_samples=1000").stdout
    update = read_latest_update(output)
    jsonschema.validate(update, json.loads((ROOT / "docs/update.schema.json").read_text()))
    start_time = f"{update['held_since'][:19]}Z"
    alarm_names = [alarm["name"] for alarm in update["alarms"]]
    assert "loss_jump" in alarm_names

    table, hold_notice = stdout.split("\n\n")
    assert f"served loss  {update['served_log_loss']:.4f}" in table
    for alarm in update["alarms"]:
        assert f"alarm        {alarm['name']}: {alarm['message']}" in table.splitlines()
    assert hold_notice.startswith(f"THE RUN ENDED WITH THE MODEL HELD (since {start_time})")
    assert "Subscribers keep the weights from before the alarm" in hold_notice

    line = run_cli("subscribe", output, "--latest").stdout
    assert line.endswith(f"  HELD since {start_time}  alarms {', '.join(alarm_names)}\n")


@pytest.mark.parametrize("health", [{}, {"alarms": [], "held_since": None}])
def test_a_normal_model_prints_no_alarm_and_no_hold(legacy_update, health):
    update = legacy_update | health
    for text in format_update(update), format_run_summary(update | {"new_samples": 0}, "out"):
        assert "alarm" not in text
        assert "HELD" not in text


def test_the_summary_omits_a_null_served_loss(legacy_update):
    summary = legacy_update | {"new_samples": 0, "served_log_loss": None}
    assert "served loss" not in format_run_summary(summary, None)


def test_control_characters_are_escaped(legacy_update):
    alarm = {"name": CONTROL_TEXT, "message": CONTROL_TEXT, "field": CONTROL_TEXT}
    challengers = {CONTROL_TEXT: {"log_loss": 0.5, "rolling_log_loss": 0.5}}
    update = legacy_update | {"alarms": [alarm], "challengers": challengers}
    line = format_update(update)
    assert line.isprintable()
    assert line.endswith(f"alarms {ESCAPED_TEXT} in '{ESCAPED_TEXT}'")

    summary = format_run_summary(update | {"new_samples": 0}, "out")
    assert summary.replace("\n", "").isprintable()
    assert f"  {ESCAPED_TEXT}: {ESCAPED_TEXT}\n" in summary
    assert f"\n{ESCAPED_TEXT}  log loss 0.5000\n" in summary
