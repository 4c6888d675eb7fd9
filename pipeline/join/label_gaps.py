"""Measures the gaps between labels, to detect a stall while it lasts and an outage once it ends.

Gaps are counted in samples, so that low traffic is no outage. A stall is a gap in arrival order:
its labels may still come. An outage is a gap in event time: its labels are lost. `counters` has
JOIN_COUNTERS_DTYPE, and `gaps` has GAP_COUNTERS_DTYPE.
"""

import numpy as np

from connectors.native.jit import jit_inline

MEAN_GAP_SMOOTHING = 0.02
MAX_GAP_DECAY = 0.9999
MAX_GAP_GROWTH = 8  # These two limit the effect of one gap on the statistics.
MAX_OUTAGE_GAP_GROWTH = 2
# A gap is abnormal if it exceeds all three of these.
STALL_MEAN_GAP_FACTOR = 20
STALL_MAX_GAP_FACTOR = 3
STALL_MIN_GAP = 100.0
STALL_GAP_BEFORE_FIRST_LABEL = 1000
SUSPENSION_MEAN_GAP_FACTOR = 3
WARMUP_LABEL_COUNT = 30  # Fewer labels do not show which gaps are normal.
MIN_INTERLEAVED_GAP = 3  # If no gap of the warm-up is this long, its labels are one batch.
# An outage drops a whole wait of samples, so it must also last for the shorter of these.
MIN_OUTAGE_SECONDS = 30.0
MIN_OUTAGE_WAIT_FRACTION = 0.1


@jit_inline
def _compute_stall_threshold(counters: np.void) -> float:
    max_gap = counters["longest_gap"]
    if not max_gap:
        return float(STALL_GAP_BEFORE_FIRST_LABEL)
    mean_gap = counters["usual_gap"]
    return max(STALL_MEAN_GAP_FACTOR * mean_gap, STALL_MAX_GAP_FACTOR * max_gap, STALL_MIN_GAP)


@jit_inline
def record_sample(counters: np.void) -> None:
    """Set `stalled` if the gap since the last label's arrival is abnormal."""
    counters["since_label"] += 1
    counters["stalled"] = counters["since_label"] > _compute_stall_threshold(counters)


@jit_inline
def is_stall_suspected(counters: np.void) -> bool:
    """Return whether to postpone timeouts. By the alarm, over 20 positives would be negatives."""
    threshold = max(SUSPENSION_MEAN_GAP_FACTOR * counters["usual_gap"], STALL_MIN_GAP)
    return counters["since_label"] > threshold and counters["longest_gap"] > 0


@jit_inline
def is_outage(counters: np.void, gaps: np.void, label_time: float, wait: float) -> bool:
    """Return whether labels were lost in the gap that ends at `label_time`."""
    min_duration = min(MIN_OUTAGE_SECONDS, MIN_OUTAGE_WAIT_FRACTION * wait)
    return (
        gaps["sample_count"] > _compute_stall_threshold(counters)
        and gaps["label_count"] >= WARMUP_LABEL_COUNT
        and label_time - gaps["label_time"] >= min_duration
    )


@jit_inline
def record_label(counters: np.void, gaps: np.void, label_time: float, wait: float) -> None:
    """Add the gap that ends at `label_time` to the statistics, and start the next one."""
    gap = float(gaps["sample_count"])
    if is_outage(counters, gaps, label_time, wait):
        gap = min(gap, MAX_OUTAGE_GAP_GROWTH * counters["longest_gap"])
    elif counters["longest_gap"]:
        gap = min(gap, MAX_GAP_GROWTH * counters["longest_gap"])
    counters["usual_gap"] += (gap - counters["usual_gap"]) * MEAN_GAP_SMOOTHING
    # Labels that come in large batches must not decay the gap between the batches.
    decay = MAX_GAP_DECAY if gap else 1.0
    counters["longest_gap"] = max(gap, counters["longest_gap"] * decay, 1.0)
    counters["since_label"] = 0
    counters["stalled"] = 0
    gaps["label_count"] += 1
    if 1 < gaps["label_count"] <= WARMUP_LABEL_COUNT:
        gaps["warmup_max_gap"] = max(gaps["warmup_max_gap"], gap)
    if gaps["label_count"] == WARMUP_LABEL_COUNT and gaps["warmup_max_gap"] >= MIN_INTERLEAVED_GAP:
        # The first gap includes the labels' latency, and would hide outages of that length.
        counters["longest_gap"] = gaps["warmup_max_gap"]
    gaps["sample_count"] = 0
    gaps["label_time"] = max(gaps["label_time"], label_time)
