"""Alarms and holds: what subscribers get while the training data is bad."""

import json
import time

import polars as pl
import pytest

from pipeline import Subscriber
from pipeline.storage.update_codec import zero_numeric_weight
from tests.crashes import run_with_kills
from tests.datasets import ALL_DATASETS, get_dataset_address
from tests.incidents import (
    INCIDENTS,
    compute_holdout_loss,
    insert_incident,
    make_frame,
    predict_frame,
    write_frame,
)
from tests.support import (
    make_rows,
    read_json_lines,
    read_latest_update,
    run_training,
    select_results,
    write_jsonl,
)

pytestmark = pytest.mark.kernels
EVERY_10_000 = {"publish__every_samples": 10_000}


def list_alarms(report):
    return [(alarm["name"], alarm.get("field")) for alarm in report["alarms"]]


def train_on_frame(frame, output, **overrides):
    path = output.with_suffix(".csv")
    frame.write_csv(path)
    return run_training(path, output, **EVERY_10_000 | overrides)


@pytest.mark.parametrize(
    ("incident", "expected_alarm", "start", "data_options"),
    [
        ("flip", ("loss_jump", None), 150_000, {}),
        ("flip", ("loss_jump", None), 153_300, {"signal": 0.5}),
        ("flip", ("label_shift", None), 153_300, {"intercept": -3.5}),
        ("all negative", ("label_shift", None), 150_000, {}),
        ("leak", ("label_leak", "status"), 153_300, {}),
        ("new leaking field", ("label_leak", "outcome"), 150_000, {}),
        ("scale", ("feature_shift", "amount"), 150_000, {}),
        ("scale", ("feature_shift", "amount"), 153_880, {"signal": 2.5}),
    ],
)
def test_no_version_is_worse_during_or_after_an_incident(
    tmp_path, output, incident, expected_alarm, start, data_options
):
    end = start + 70_000
    frame = insert_incident(make_frame(400_000, **data_options), incident, start, end)
    summary = run_training(write_frame(tmp_path / "rows.parquet", frame), output, **EVERY_10_000)
    updates = read_json_lines(output / "updates.jsonl")
    before = [update for update in updates if update["samples"] <= start]
    after = updates[len(before) :]
    assert not any(update["alarms"] for update in before)
    assert expected_alarm in list_alarms(after[0])
    assert {alarm["since_version"] for alarm in after[0]["alarms"]} == {after[0]["version"]}
    assert (after[0]["checksum"] == before[-1]["checksum"]) == (incident != "scale")
    assert bool(after[0]["held_since"]) == (incident != "scale")

    holdout = make_frame(40_000, seed=99, **data_options)
    shifted_holdout = INCIDENTS[incident](holdout) if incident == "scale" else holdout
    max_loss = 1.03 * compute_holdout_loss(before[-1], holdout)
    for update in after:
        current_holdout = shifted_holdout if update["samples"] <= end else holdout
        assert compute_holdout_loss(update, current_holdout) <= max_loss

    assert after[-1]["held_since"] is None
    assert not after[-1]["alarms"]
    assert expected_alarm in list_alarms(summary)
    assert summary["checksum"] == after[-1]["checksum"]


def test_a_field_that_vanishes_is_reported_and_not_held(output):
    frame = insert_incident(make_frame(60_000), "vanish", 45_000, 60_000)
    summary = train_on_frame(frame, output)
    assert list_alarms(summary) == [("feature_shift", "amount")]
    assert "since sample 45,001, the field 'amount' is missing" in summary["alarms"][0]["message"]
    assert not any(update["held_since"] for update in read_json_lines(output / "updates.jsonl"))


def test_a_shift_is_handled_alike_whatever_the_blocks_and_restarts(tmp_path, output):
    frame = insert_incident(make_frame(50_000), "scale", 30_400, 50_000)
    for row_count in (30_700, 31_000, 50_000):
        summary = train_on_frame(frame[:row_count], output, publish__every_samples=3333)
    expected = run_training(write_frame(tmp_path / "rows.parquet", frame))
    assert select_results(summary) == select_results(expected)
    assert summary["drift"] == expected["drift"] == {"events": 1, "at_samples": [30_001]}


@pytest.mark.parametrize("intercept", [0, -6])
def test_stationary_data_raises_nothing(tmp_path, output, intercept):
    path = write_frame(tmp_path / "rows.parquet", make_frame(3_000_000, intercept=intercept))
    summary = run_training(path, output, **EVERY_10_000)
    assert summary["alarms"] == []
    assert summary["drift"]["events"] == 0


@pytest.mark.parametrize("name", ["electricity.csv", "adult.data", "a9a"])
def test_public_data_is_never_held(output, name):
    """The other sets end before the first window that can raise an alarm."""
    overrides = ALL_DATASETS[name].overrides
    summary = run_training(
        get_dataset_address(name), output, publish__every_samples=1000, **overrides
    )
    assert summary["drift"]["events"] == 0


def make_frame_ending_in(incident):
    return insert_incident(make_frame(80_000), incident, 42_000, 80_000)


def test_a_hold_survives_restarts_and_a_lost_update_log(output, caplog):
    frame = make_frame_ending_in("flip")
    train_on_frame(frame[:42_500], output)  # Its last update has learned 500 flipped labels.
    first = train_on_frame(frame[:50_000], output)
    good_update = read_json_lines(output / "updates.jsonl")[3]
    assert good_update["samples"] == 40_000
    assert first["checksum"] == good_update["checksum"]
    assert "THE MODEL IS HELD: subscribers keep the weights of version 4" in caplog.text
    assert train_on_frame(frame[:50_000], output)["version"] == first["version"]

    (output / "updates.jsonl").unlink()
    second = train_on_frame(frame, output)
    update = read_latest_update(output)
    assert update["held_since"] == second["held_since"] == first["held_since"]
    assert update["samples"] == 80_000
    assert update["served_log_loss"] > 2 * update["rolling_log_loss"]
    assert all(update[key] == good_update[key] for key in ("fields", "hashed", "base", "checksum"))


@pytest.mark.parametrize(
    ("incident", "max_hold", "is_released"),
    [("flip", "1ms", True), ("leak", "1ms", False), ("leak", "0", True)],
)
def test_max_hold_lets_a_real_change_through_but_not_a_leak(
    output, incident, max_hold, is_released
):
    frame = make_frame_ending_in(incident)
    held = train_on_frame(frame[:60_000], output)
    assert held["held_since"]
    time.sleep(0.01)
    train_on_frame(frame[:60_000], output, publish__max_hold=max_hold)
    assert (read_latest_update(output)["checksum"] != held["checksum"]) == is_released
    assert (train_on_frame(frame, output)["held_since"] is None) == is_released


@pytest.mark.parametrize(
    ("incident", "start"),
    [("leak", 39_200), ("leak", 39_500), ("new leaking field", 39_300), ("flip", 39_800)],
)
def test_weights_that_learned_the_start_of_an_incident_are_not_held(output, incident, start):
    summary = train_on_frame(insert_incident(make_frame(60_000), incident, start, 60_000), output)
    clean_update = read_json_lines(output / "updates.jsonl")[2]
    assert clean_update["samples"] == 30_000
    assert summary["checksum"] == clean_update["checksum"]


@pytest.mark.parametrize(("flip_start", "scale_start"), [(42_000, 51_000), (47_000, 42_000)])
def test_held_weights_drop_a_field_whose_unit_has_changed(output, flip_start, scale_start):
    frame = insert_incident(make_frame(70_000), "flip", flip_start, 70_000)
    summary = train_on_frame(insert_incident(frame, "scale", scale_start, 70_000), output)
    assert summary["held_since"]
    good_update = read_json_lines(output / "updates.jsonl")[3]
    held_update = read_latest_update(output)
    holdout = make_frame(1000, seed=99)
    expected = predict_frame(good_update, INCIDENTS["vanish"](holdout))
    assert predict_frame(held_update, INCIDENTS["scale"](holdout)) == pytest.approx(expected)
    assert summary["checksum"] == held_update["checksum"] != good_update["checksum"]
    assert zero_numeric_weight(good_update, "absent") == good_update


def test_a_leak_that_has_ended_does_not_disable_the_timeout_of_a_later_change(output):
    frame = insert_incident(make_frame(80_000), "leak", 42_000, 50_000)
    frame = insert_incident(frame, "flip", 50_000, 80_000)
    assert train_on_frame(frame[:60_000], output)["held_since"]
    assert train_on_frame(frame, output, publish__max_hold="1ms")["held_since"] is None


def test_an_alarm_without_a_hold_says_so_and_can_be_accepted(output):
    frame = make_frame_ending_in("leak")
    summary = train_on_frame(frame, output, publish__every_samples=100_000)
    assert "updates have learned this data" in summary["alarms"][0]["message"]
    train_on_frame(frame, output, publish__max_hold="0")
    assert read_latest_update(output)["alarms"] == []


def test_ignoring_the_leaking_field_ends_its_hold(output):
    frame = insert_incident(make_frame(120_000), "leak", 42_000, 120_000)
    assert train_on_frame(frame[:60_000], output)["held_since"]
    assert train_on_frame(frame, output, features__ignore="status")["held_since"] is None


@pytest.mark.parametrize(
    "overrides", [{"publish__max_hold": "0"}, {"publish__every_samples": 60_000}]
)
def test_without_a_hold_or_earlier_weights_the_alarm_only_reports(output, overrides):
    summary = train_on_frame(make_frame_ending_in("flip"), output, **overrides)
    assert ("loss_jump", None) in list_alarms(read_latest_update(output))
    assert summary["held_since"] is None


def test_a_fresh_model_never_holds_the_weights_of_the_model_before_it(output):
    train_on_frame(make_frame(5000), output)
    assert train_on_frame(make_frame_ending_in("flip"), output, fresh=True)["held_since"] is None


def test_a_killed_run_holds_as_an_uninterrupted_run_does(tmp_path, output_cluster, any_output):
    frame = make_frame_ending_in("flip")
    settings = {"publish.every_samples": 500}
    expected = train_on_frame(frame, tmp_path / "expected", publish__every_samples=500)
    path = tmp_path / "rows.csv"
    frame[:42_500].write_csv(path)
    run_training(path, any_output, publish__every_samples=500)
    frame.write_csv(path)
    summary, kill_count = run_with_kills(path, any_output, settings, len(frame), 4)
    assert kill_count >= 3
    assert summary["held_since"]
    assert select_results(summary) == select_results(expected)
    with Subscriber(any_output) as subscriber:
        assert subscriber.update["checksum"] == expected["checksum"]


def test_a_model_that_is_stale_at_each_update_is_worse_than_the_baseline(output):
    frame = make_frame(6000).with_row_index()
    frame = frame.with_columns(y=(pl.col("y") + pl.col("index") // 1000) % 2).drop("index")
    summary = train_on_frame(frame, output, publish__every_samples=1000, model__optimizer="sgd")
    assert list_alarms(summary) == [("worse_than_baseline", None)]
    assert summary["held_since"] is None


def test_a_high_reject_rate_is_reported_with_its_reasons(tmp_path, output):
    rows = make_rows(6000)
    for index in range(2000, 3000, 5):
        rows[index] |= {"a": "text"}
    rows[2001] = b"{broken"
    rows[2002] |= {"secret@example.org": "text"}
    path = write_jsonl(tmp_path / "rows.jsonl", rows)
    run_training(path, output, publish__every_samples=1000, features__numeric="*@*")
    updates = read_json_lines(output / "updates.jsonl")
    has_alarm = [("high_reject_rate", None) in list_alarms(update) for update in updates]
    assert has_alarm == [False, False, True, False, False, False]
    reasons = updates[-1]["reject_reasons"]
    assert reasons["text in the numeric field 'a'"] == 200
    assert sum(reasons.values()) == 202
    assert "secret" not in json.dumps(updates)
    assert run_training(path, output)["reject_reasons"] == reasons
