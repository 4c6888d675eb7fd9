"""Keeps timestamp outliers from moving a stream's clock.

A record more than a tenth of the wait ahead of the clock is a jump, and the records after it vote
on it. The outcome depends only on the clock and on those records, so a block boundary or a restart
cannot change it.
"""

import math
import time

import numpy as np

from connectors.native.jit import Floats, Kernel

MAX_OUTLIER_RUN = 100  # Records. A longer run is a real jump.
MAX_LOOKAHEAD = 4 * MAX_OUTLIER_RUN
MAX_GAP_IN_WAITS = 100
CLOCK_SKEW_SECONDS = 60.0
DAY_SECONDS = 86400.0
LONG_GAP_SECONDS = 30 * DAY_SECONDS


@Kernel
def _correct_times(
    times: Floats,
    clock: float,
    tolerance: float,
    max_final_gap: float,
    recent_start: float,
    recent_end: float,
    min_recent_votes: int,
) -> int:
    """Implement `correct_times`. `times` has the shape (event_count,).

    A jump into [`recent_start`, `recent_end`] needs only `min_recent_votes`. An unconfirmed jump
    of more than `max_final_gap` is an outlier.
    """
    confirmed_count = len(times)
    for index in range(len(times)):
        timestamp = times[index]
        if timestamp - clock > tolerance:
            votes = 1
            next_normal_time = -math.inf
            voter_index = index + 1
            end = min(len(times), voter_index + MAX_LOOKAHEAD)
            while voter_index < end and 0 < votes <= MAX_OUTLIER_RUN:
                if times[voter_index] >= timestamp - tolerance:
                    votes += 1
                elif times[voter_index] >= clock - tolerance:  # An older one may be an outlier.
                    votes -= 1
                    if next_normal_time == -math.inf:
                        next_normal_time = times[voter_index]
                voter_index += 1
            if votes <= MAX_OUTLIER_RUN:
                if votes == 0 or voter_index > index + MAX_LOOKAHEAD:
                    timestamp = next_normal_time - tolerance
                elif recent_start <= timestamp <= recent_end and votes >= min_recent_votes:
                    pass  # The wall clock confirms it.
                elif max_final_gap < timestamp - clock < math.inf:
                    timestamp = clock
                else:
                    confirmed_count = min(confirmed_count, index)
        clock = max(clock, timestamp)
        times[index] = clock
    return confirmed_count


def correct_times(
    times: Floats,
    clock: float,
    wait: float,
    *,
    is_complete: bool = False,
    is_live: bool = False,
    is_final: bool = False,
) -> int:
    """Make `times` ascend from `clock` without outliers, in place.

    Return the index of the first jump that has too few records after it, or else `len(times)`.
    `is_complete` says that the stream has no further record for now. With `is_final`, a long
    jump among its last records is an outlier, even if another stream would confirm it.
    """
    now = time.time()
    recent_seconds = -math.inf
    if is_complete:
        recent_seconds = LONG_GAP_SECONDS
    elif is_live:
        recent_seconds = CLOCK_SKEW_SECONDS
    max_final_gap = get_max_run_gap(wait) if is_complete and is_final else math.inf
    return _correct_times(
        times,
        clock,
        wait / 10,
        max_final_gap,
        now - recent_seconds,
        now + CLOCK_SKEW_SECONDS,
        1 if is_complete else 2,
    )


def get_max_run_gap(wait: float) -> float:
    """Return the largest plausible gap before an unconfirmed run of records."""
    return max(MAX_GAP_IN_WAITS * wait, LONG_GAP_SECONDS)


def count_plausible(times: Floats, clock: float, wait: float, is_live: bool) -> int:
    """Count the leading `times` that may move `clock`, though no later record confirms them."""
    previous_times = np.maximum.accumulate(np.append(clock, times[:-1]))
    # A live stream can wait for more records. At an end, a misclassified run is permanent.
    max_gaps = np.full(len(times), MAX_GAP_IN_WAITS * wait if is_live else get_max_run_gap(wait))
    max_gaps[-1] = MAX_GAP_IN_WAITS * wait
    has_clock = previous_times > -math.inf
    is_far = has_clock & (times - previous_times > max_gaps)
    is_future = times - np.maximum(previous_times, time.time()) > max(wait, DAY_SECONDS)
    is_implausible = is_far | is_future & (has_clock | is_live)
    return int(is_implausible.argmax()) if is_implausible.any() else len(times)
