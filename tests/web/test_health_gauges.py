"""The gauges of alarms and holds, for inputs that a run of this release rarely produces."""

from datetime import UTC, datetime, timedelta

from pipeline.training.health_gauges import collect_health_gauges


def test_each_alarm_name_has_one_series_even_if_repeated_or_unknown():
    alarms = [
        {"name": "feature_shift", "field": "a"},
        {"name": "feature_shift", "field": "b"},
        {"name": "unknown_alarm"},
    ]
    alarm_gauge, _, _ = collect_health_gauges("test_", alarms, None)
    active_names = [sample.labels["name"] for sample in alarm_gauge.samples if sample.value == 1]
    assert active_names == ["feature_shift", "unknown_alarm"]
    assert len(alarm_gauge.samples) == 8


def test_clock_skew_does_not_make_held_seconds_negative():
    held_since = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    _, held_gauge, duration_gauge = collect_health_gauges("test_", [], held_since)
    assert held_gauge.samples[0].value == 1
    assert duration_gauge.samples[0].value == 0
