"""Each field's inferred type, and the running statistics that scale its numbers."""

import math
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from connectors.data.field_index import MIN_PUBLIC_COUNT
from connectors.native.jit import jit_function, jit_inline, make_array_type
from pipeline.features.units import NO_UNIT, UNSET
from pipeline.features.value_types import CODE, DATE, NUMBER

# Field types, as checkpoints store them. Until its type is inferred, a field is encoded like a
# mixed one: each value is typed on its own.
IGNORED, UNDETERMINED, NUMERIC, MIXED, CATEGORICAL, TEXT = range(6)
TYPE_NAMES = ("ignored", "unsettled", "numeric", "mixed", "categorical", "text")
TYPE_INFERENCE_SAMPLE_COUNT = 100
MAX_DISTINCT = 1000  # An update names no value of a field with more distinct values.
CLIP_DEVIATIONS = 8.0  # A scaled value is clipped to this many standard deviations.
UNSCALED_BOUND = 1e15
STATISTICS_WINDOW_SIZE = 100_000.0  # The weight of past values is capped, to follow drift.
OUTLIER_DEVIATIONS = 20.0  # A value enters the statistics as at most this many deviations.

# Checkpoints store these names, so they cannot change.
FIELD_DTYPE = np.dtype(
    [
        ("key", "u8"),  # Orders a sample's cells, so that sums do not depend on key order.
        ("hash", "u4"),  # CRC-32 of the name.
        ("type", "i1"),
        ("declared", "?"),  # Whether a `features.*` setting gives the type.
        ("sparse", "?"),  # Whether an absent value means zero; otherwise it means the mean.
        ("values", "u1"),  # Values learned, up to TYPE_INFERENCE_SAMPLE_COUNT.
        ("slot", "i4"),  # The slot of its numbers, or 0.
        ("distinct", "i2"),  # Distinct categories, up to MAX_DISTINCT + 1.
        ("unit", "u2"),  # The one unit that its numbers may have.
        ("pending", "i2"),  # Numbers in `sum` and `squares` that `mean` and `variance` lack.
        ("due", "i2"),  # The value of `pending` at which the statistics are refreshed.
        ("always_sparse", "?"),  # Whether the name is a sparse index, `#N`.
        ("numbers", "u1"),  # How many of `values` were numbers.
        ("codes", "u1"),  # How many were codes.
        ("dates", "u1"),  # How many were dates.
        ("fill", "f8"),  # A scaled value is (clip(number, low, high) - fill) * inverse.
        ("inverse", "f8"),
        ("low", "f8"),
        ("high", "f8"),
        ("mean", "f8"),
        ("reach", "f8"),  # The outlier limit: the largest deviation that enters `sum`.
        ("sum", "f8"),  # Of the pending deviations from `mean`.
        ("squares", "f8"),  # Of their squares.
        ("present", "i8"),  # Samples that held the field, if only as a null, since `first`.
        ("first", "i8"),  # The index of the first sample that held a value.
        ("count", "f8"),  # Numbers in `mean` and `variance`.
        ("variance", "f8"),
        ("left", "u8"),  # A bit for each cross whose left operand matches the field.
        ("right", "u8"),
    ],
    align=True,
)
Field = np.void  # One record of FIELD_DTYPE.
Fields = Annotated[NDArray[np.void], make_array_type(FIELD_DTYPE)]


@jit_function
def update_type_inference(field: Field, kind: int, sample_index: int) -> None:
    """Count one of the field's first values, and infer its type after the last of them."""
    if not field["values"]:
        field["first"] = sample_index
        field["present"] = 1
    field["values"] += 1
    field["numbers"] += kind == NUMBER
    field["codes"] += kind == CODE
    field["dates"] += kind == DATE
    if field["values"] == TYPE_INFERENCE_SAMPLE_COUNT and field["type"] == UNDETERMINED:
        if field["numbers"] == TYPE_INFERENCE_SAMPLE_COUNT:
            field["type"] = NUMERIC
        elif field["numbers"] >= 0.8 * TYPE_INFERENCE_SAMPLE_COUNT and not field["codes"]:
            field["type"] = MIXED
        else:
            field["type"] = CATEGORICAL


@jit_inline
def has_other_unit(field: Field, unit: int) -> bool:
    return field["unit"] > NO_UNIT and unit > NO_UNIT and field["unit"] != unit


@jit_function
def accept_quantity(field: Field, unit: int, is_learning: bool) -> bool:
    """Return whether a quantity is a number in this field. The first one learned sets its unit."""
    if has_other_unit(field, unit):
        return False
    may_set_unit = is_learning and field["numbers"] >= 0.8 * field["values"]
    if field["unit"] == UNSET and field["type"] != NUMERIC and not may_set_unit:
        return False
    if is_learning:
        field["unit"] = max(field["unit"], unit)
    return True


@jit_function
def initialize_statistics(field: Field, number: float) -> None:
    """Call before the first number is scaled. A field that appears late starts as sparse."""
    field["mean"] = number
    field["sparse"] = field["always_sparse"] or field["first"] > 0
    _set_scale(field)


def reset_statistics(field: Field) -> None:
    """Make the field's next number its first, for the mean and the variance."""
    for statistic in ("count", "pending", "due", "sum", "squares", "variance"):
        field[statistic] = 0
    field["reach"] = math.inf


@jit_function
def refresh_statistics(field: Field, sample_index: int) -> None:
    """Merge the pending numbers into the mean and variance, and update the scale."""
    count = field["count"] + field["pending"]
    shift = field["sum"] / count
    variance = (field["count"] * field["variance"] + field["squares"]) / count - shift * shift
    is_undecided = field["count"] < TYPE_INFERENCE_SAMPLE_COUNT or field["variance"] == 0
    field["mean"] += shift
    field["variance"] = max(variance, 0.0)
    field["count"] = min(count, STATISTICS_WINDOW_SIZE)
    field["sum"] = 0
    field["squares"] = 0
    field["pending"] = 0
    field["due"] = min(count // 16, 256)
    deviation = math.sqrt(field["variance"])
    field["reach"] = deviation * (OUTLIER_DEVIATIONS + 1e4 / count) if deviation else math.inf
    if is_undecided and not field["always_sparse"]:
        presence_rate = field["present"] / (sample_index - field["first"] + 1)
        # Where zero is far from every value seen, an absent value is missing rather than zero.
        min_distance = (2.5 if presence_rate >= 0.5 else 20) * deviation
        is_far_from_zero = deviation > 0 and abs(field["mean"]) > min_distance
        is_dense = presence_rate >= 1 and (field["first"] == 0 or count >= 20 and deviation > 0)
        field["sparse"] = not (is_dense or is_far_from_zero and count >= 20)
    _set_scale(field)


@jit_function
def _set_scale(field: Field) -> None:
    fill = 0.0 if field["sparse"] else field["mean"]
    scale = math.sqrt(field["variance"] + (field["mean"] - fill) ** 2)
    if field["always_sparse"] and field["count"] < MIN_PUBLIC_COUNT and scale > 0:
        scale = 2.0 ** np.rint(math.log2(scale))  # It is published, and must not reveal the value.
    field["fill"] = fill
    field["inverse"] = 1 / scale if scale > 0 else 0.0
    field["low"] = fill - CLIP_DEVIATIONS * scale
    field["high"] = fill + CLIP_DEVIATIONS * scale
