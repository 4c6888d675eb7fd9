"""The range of a statistic over the windows that raised no alarm, and the test against it."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from connectors.native.jit import Kernel, jit_inline, make_array_type

MIN_HISTORY = 15  # Windows, before a value can be abnormal.
CLEARING_FRACTION = 0.3
ONSET_FRACTION = 0.1  # Of the range's width.
GENERATION_LENGTH = 200  # The range covers the last one to two generations of this many windows.

# Checkpoints store these names.
RANGE_DTYPE = np.dtype(
    [
        ("low", "f4"),
        ("high", "f4"),
        ("previous_low", "f4"),
        ("previous_high", "f4"),
        # The latest value enters the range one window later, because a window in which an incident
        # begins can look almost normal, and would widen the range enough to hide the incident.
        ("pending", "f4"),
        ("count", "i4"),
        ("has_pending", "?"),
        ("needs_centering", "?"),  # The next value moves the range, which keeps its width.
    ],
    align=True,
)
Range = np.void
Ranges = Annotated[NDArray[np.void], make_array_type(RANGE_DTYPE)]


@jit_inline
def get_high(normal: Range) -> float:
    return float(max(normal["high"], normal["previous_high"]))


@jit_inline
def _get_low(normal: Range) -> float:
    return float(min(normal["low"], normal["previous_low"]))


@jit_inline
def measure_shift(normal: Range, value: float, min_margin: float, is_shifted: bool) -> float:
    """Return the distance of an abnormal `value` from the range's centre, and otherwise 0.

    A value is abnormal if it is outside the range by more than its width, and than `min_margin`.
    Once `is_shifted`, a smaller margin applies, so that noise does not clear an alarm.
    """
    if normal["count"] < MIN_HISTORY or normal["needs_centering"]:
        return 0.0
    low = _get_low(normal)
    high = get_high(normal)
    margin = max(high - low, min_margin) * (CLEARING_FRACTION if is_shifted else 1.0)
    return 0.0 if low - margin <= value <= high + margin else value - (low + high) / 2


@Kernel
def has_pending_shifted(ranges: Ranges, index: int, direction: float) -> bool:
    """Return whether the last normal value had already left the range, with `direction`'s sign."""
    normal = ranges[index]
    low = _get_low(normal)
    high = get_high(normal)
    excess = normal["pending"] - high if direction > 0 else low - normal["pending"]
    return bool(excess > ONSET_FRACTION * (high - low))


@jit_inline
def add_value(normal: Range, value: float) -> None:
    if normal["needs_centering"]:
        half_width = (get_high(normal) - _get_low(normal)) / 2
        normal["low"] = value - half_width
        normal["high"] = value + half_width
        normal["previous_low"] = value
        normal["previous_high"] = value
        normal["needs_centering"] = False
    elif normal["has_pending"]:
        _include_value(normal, normal["pending"])
    normal["pending"] = value
    normal["has_pending"] = True


@jit_inline
def _include_value(normal: Range, value: float) -> None:
    if normal["count"] % GENERATION_LENGTH == 0:
        normal["previous_low"] = normal["low"] if normal["count"] else value
        normal["previous_high"] = normal["high"] if normal["count"] else value
        normal["low"] = value
        normal["high"] = value
    normal["low"] = min(normal["low"], value)
    normal["high"] = max(normal["high"], value)
    normal["count"] += 1
