"""The compiled statistics of one window of samples, and their tests against the normal ranges."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from connectors.data.block import Cells
from connectors.native.jit import Floats, Ints, Kernel, jit_inline, make_array_type
from pipeline.features.field_stats import CATEGORICAL, IGNORED, Fields
from pipeline.features.layout import LEARN, Examples
from pipeline.features.validation import read_cell
from pipeline.features.value_types import MISSING, TypedTexts
from pipeline.learning.metrics import compute_log_loss
from pipeline.learning.normal_range import (
    RANGE_DTYPE,
    Range,
    Ranges,
    add_value,
    get_high,
    measure_shift,
)
from pipeline.learning.optimizer_state import Vectors

MAX_MONITORED_FIELDS = 4096
MIN_VALUE_COUNT = 20  # For a mean.
MIN_NONZERO_SHARE = 0.3  # Of the rows, for a magnitude.
MIN_LOG_MARGIN = 1.5  # An abnormal magnitude or presence differs by a factor of at least 4.5.
MAX_ROW_LOSS = 5.0  # So that one confident mistake among the inspected rows raises no alarm.
# A field leaks the label if it explains this share of the label's variance, and that share is
# LEAK_INCREASE above any earlier one.
LEAK_SHARE = 0.8
LEAK_INCREASE = 0.5

# Checkpoints store the names of these three types.
CLASS_DTYPE = np.dtype(
    [
        ("count", "i8"),
        ("stride", "i8"),  # One row of the class in this many is inspected.
        ("inspected_count", "i8"),
        ("reference_loss", "f8"),  # Summed over the inspected rows.
        ("candidate_loss", "f8"),
        ("weight", "f8"),  # Of all its rows.
    ]
)
MOMENTS_DTYPE = np.dtype(
    [
        ("count", "f8"),  # Values that are not missing.
        ("origin", "f8"),  # The first key, which the next two are relative to.
        ("sum", "f8"),  # Of the keys. A key is a number, or the hash of any other value.
        ("square_sum", "f8"),
        ("nonzero_count", "f8"),
        ("log_sum", "f8"),  # Of the logarithms of the non-zero numbers' magnitudes.
    ]
)
VERDICT_DTYPE = np.dtype([("magnitude_shift", "f4"), ("presence_shift", "f4"), ("leak", "f4")])
MAGNITUDE, PRESENCE, EXPLAINED_SHARE = range(3)  # A field's three ranges.
REFERENCE, CANDIDATE = range(2)  # The columns of `Window.references`.


class Window(NamedTuple):
    classes: Annotated[NDArray[np.void], make_array_type(CLASS_DTYPE)]  # (2,).
    moments: Annotated[NDArray[np.void], make_array_type(MOMENTS_DTYPE, 2)]  # (field_count, 2).
    references: Vectors  # (slot_count, 2): the weights of two earlier models.


@Kernel
def inspect_rows(
    window: Window,
    cells: Cells,
    typed: TypedTexts,
    fields: Fields,
    examples: Examples,
    first_row: int,
    actions: Ints,
    labels: Floats,
    weights: Floats,
    base_margin: float,
) -> None:
    """Add the learned rows of a chunk, which starts at `first_row` of `cells`, to `window`.

    `actions`, `labels` and `weights` are (chunk_row_count,). Losses are those of the margin less
    `base_margin`, which puts both classes on one scale however rare either is.
    """
    for row in range(len(actions)):
        if actions[row] != LEARN:
            continue
        label = int(labels[row])
        totals = window.classes[label]
        totals["count"] += 1
        totals["weight"] += weights[row]
        if totals["count"] <= totals["inspected_count"] * totals["stride"]:
            continue
        totals["inspected_count"] += 1
        reference_margin = -base_margin
        candidate_margin = -base_margin
        for position in range(examples.starts[row], examples.starts[row + 1]):
            slot = np.uint32(examples.slots[position])
            if slot < len(window.references):
                reference_margin += window.references[slot, REFERENCE] * examples.values[position]
                candidate_margin += window.references[slot, CANDIDATE] * examples.values[position]
        totals["reference_loss"] += min(
            compute_log_loss(reference_margin, labels[row]), MAX_ROW_LOSS
        )
        totals["candidate_loss"] += min(
            compute_log_loss(candidate_margin, labels[row]), MAX_ROW_LOSS
        )
        for cell in range(cells.starts[first_row + row], cells.ends[first_row + row]):
            field_id = np.uint32(cells.fields[cell])
            if field_id < len(window.moments) and fields[field_id]["type"] != IGNORED:
                _add_cell(window.moments[field_id, label], cells, typed, cell)


@jit_inline
def _add_cell(moments: np.void, cells: Cells, typed: TypedTexts, cell: int) -> None:
    kind, key = read_cell(cells, typed, np.uint64(cell))
    if kind == MISSING:
        return
    if not abs(key) <= 1e100:  # Not a number.
        key = typed.values[cells.texts[cell]]["hash"] if cells.texts[cell] >= 0 else 0.0
    elif key:
        # A float's bits are close to a linear function of its logarithm.
        bits = np.float64(abs(key)).view(np.int64)
        moments["log_sum"] += (bits / 2.0**52 - 1023) * math.log(2)
        moments["nonzero_count"] += 1
    if not moments["count"]:
        moments["origin"] = key
    moments["count"] += 1
    moments["sum"] += key - moments["origin"]
    moments["square_sum"] += (key - moments["origin"]) ** 2


@Kernel
def check_statistic(
    ranges: Ranges, index: int, value: float, min_margin: float, is_shifted: bool
) -> float:
    """Return `measure_shift` for `ranges[index]`."""
    return measure_shift(ranges[index], value, min_margin, is_shifted)


@Kernel
def record_statistic(ranges: Ranges, index: int, value: float) -> None:
    add_value(ranges[index], value)


@Kernel
def check_fields(
    window: Window,
    fields: Fields,
    ranges: Annotated[NDArray[np.void], make_array_type(RANGE_DTYPE, 2)],
    verdicts: Annotated[NDArray[np.void], make_array_type(VERDICT_DTYPE)],
    detects_leaks: bool,
) -> bool:
    """Write `verdicts`, (field_count,), and return whether any is not zero.

    `ranges` is (field_count, 3). A leak's verdict stays until a window disproves it.
    """
    has_verdict = False
    for field_id in range(len(verdicts)):
        verdict = verdicts[field_id]
        verdict["magnitude_shift"] = 0
        verdict["presence_shift"] = 0
        field = fields[field_id]
        if field["type"] == IGNORED or field["always_sparse"]:
            verdict["leak"] = 0
            continue
        magnitude, presence = _compute_population_means(window, field_id)
        if field["type"] < CATEGORICAL and not math.isnan(magnitude):
            verdict["magnitude_shift"] = _track_value(ranges[field_id, MAGNITUDE], magnitude)
        if field["values"] >= MIN_VALUE_COUNT:
            verdict["presence_shift"] = _track_value(ranges[field_id, PRESENCE], presence)
        share = _compute_explained_share(window, field_id)
        if not math.isnan(share):
            _check_leak(verdict, ranges[field_id, EXPLAINED_SHARE], share, detects_leaks)
        has_shift = verdict["magnitude_shift"] != 0 or verdict["presence_shift"] != 0
        has_verdict |= has_shift or verdict["leak"] != 0
    return has_verdict


@jit_inline
def _track_value(normal: Range, value: float) -> float:
    """Return any shift, after which the new level counts as normal."""
    shift = measure_shift(normal, value, MIN_LOG_MARGIN, False)
    if shift:
        normal["needs_centering"] = True
    else:
        add_value(normal, value)
    return shift


@jit_inline
def _check_leak(verdict: np.void, normal: Range, share: float, detects_leaks: bool) -> None:
    starts = detects_leaks and share >= max(LEAK_SHARE, get_high(normal) + LEAK_INCREASE)
    if starts or (verdict["leak"] != 0 and share >= LEAK_INCREASE):
        verdict["leak"] = share
        normal["has_pending"] = False
    else:
        verdict["leak"] = 0
        add_value(normal, share)


@jit_inline
def _compute_population_means(window: Window, field_id: int) -> tuple[float, float]:
    """Return the mean log magnitude (or NaN) and the log presence, corrected for the strides."""
    log_sum = 0.0
    nonzero_count = 0.0
    value_count = 0.0
    for label in range(2):
        totals = window.classes[label]
        moments = window.moments[field_id, label]
        row_weight = totals["count"] / max(totals["inspected_count"], 1)
        log_sum += row_weight * moments["log_sum"]
        nonzero_count += row_weight * moments["nonzero_count"]
        value_count += row_weight * moments["count"]
    row_count = window.classes[0]["count"] + window.classes[1]["count"]
    has_enough_numbers = nonzero_count >= MIN_NONZERO_SHARE * row_count
    magnitude = log_sum / nonzero_count if has_enough_numbers else math.nan
    # The floor keeps the sampling noise of a rare field from looking like a shift.
    return magnitude, math.log(min(value_count / row_count, 1.0) + 0.05)


@jit_inline
def _compute_explained_share(window: Window, field_id: int) -> float:
    """Return R² between the label and the field's key or presence, or NaN if a class is rare."""
    negative_rows = window.classes[0]["inspected_count"]
    positive_rows = window.classes[1]["inspected_count"]
    if min(negative_rows, positive_rows) < MIN_VALUE_COUNT:
        return math.nan
    negatives = window.moments[field_id, 0]
    positives = window.moments[field_id, 1]
    first = min(negatives["count"] / negative_rows, 1.0)
    second = min(positives["count"] / positive_rows, 1.0)
    share = _compute_balanced_r2(second - first, first * (1 - first) + second * (1 - second))
    if min(negatives["count"], positives["count"]) < MIN_VALUE_COUNT:
        return share
    first = negatives["sum"] / negatives["count"]
    second = positives["sum"] / positives["count"]
    variance_sum = negatives["square_sum"] / negatives["count"] - first**2
    variance_sum += positives["square_sum"] / positives["count"] - second**2
    distance = positives["origin"] - negatives["origin"] + second - first
    return max(share, _compute_balanced_r2(distance, variance_sum))


@jit_inline
def _compute_balanced_r2(mean_distance: float, variance_sum: float) -> float:
    """R² for two classes of equal size, from the distance of their means and their variances."""
    squared_distance = mean_distance * mean_distance
    total = squared_distance + 2 * max(variance_sum, 0.0)
    return squared_distance / total if squared_distance else 0.0
