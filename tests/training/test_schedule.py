"""The commit schedule and its rate limits, on a simulated clock."""

import math

import pytest

from pipeline.config.schema import PublishOptions
from pipeline.training.schedule import BURST_BYTES, MAX_HISTORY_BYTES, CommitSchedule

KEEP_SECONDS = 10_000
BYTES_PER_SECOND = MAX_HISTORY_BYTES / KEEP_SECONDS
UPDATE_BYTES = 100_000_000


def make_schedule(**options):
    return CommitSchedule(PublishOptions(keep=f"{KEEP_SECONDS}s", **options), start_time=0)


def simulate_intervals(schedule, update_bytes, commit_count):
    """Commit whenever the timer is due, and return the interval after each commit."""
    intervals = []
    for _ in range(commit_count):
        now = schedule.next_commit_time
        schedule.record_commit(now, cost_seconds=0, update_bytes=update_bytes)
        intervals.append(schedule.next_commit_time - now)
    return intervals


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 1),
        ({"every_seconds": 5}, 5),
        ({"every_samples": 100}, math.inf),
        ({"every_samples": 100, "every_seconds": 5}, 5),
    ],
)
def test_the_first_commit_time(options, expected):
    assert make_schedule(**options).next_commit_time == expected


@pytest.mark.parametrize(("sample_count", "expected"), [(0, 100), (99, 1), (100, 100), (250, 50)])
def test_sample_boundaries_are_multiples_of_every_samples(sample_count, expected):
    assert make_schedule(every_samples=100).count_samples_until_due(sample_count) == expected
    assert make_schedule().count_samples_until_due(sample_count) == math.inf


def test_small_updates_keep_the_configured_interval():
    assert set(simulate_intervals(make_schedule(every_seconds=2), 10_000, 1000)) == {2}


def test_large_updates_slow_to_the_byte_rate_after_a_burst():
    intervals = simulate_intervals(make_schedule(), UPDATE_BYTES, 100)
    burst_length = int(BURST_BYTES / UPDATE_BYTES)
    assert intervals[:burst_length] == [1] * burst_length
    assert intervals[burst_length] > 1
    assert set(intervals[burst_length + 1 :]) == {UPDATE_BYTES / BYTES_PER_SECOND}


def test_idle_time_earns_at_most_one_burst():
    schedule = make_schedule()
    simulate_intervals(schedule, UPDATE_BYTES, 100)
    now = 1e9
    schedule.record_commit(now, cost_seconds=0, update_bytes=BURST_BYTES + 7 * BYTES_PER_SECOND)
    assert schedule.next_commit_time == now + 7


def test_commits_take_at_most_a_tenth_of_the_time():
    schedule = make_schedule()
    schedule.record_commit(100, cost_seconds=0.5, update_bytes=0)
    assert schedule.next_commit_time == 105
