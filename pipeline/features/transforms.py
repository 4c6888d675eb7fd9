"""One transform for each feature type. The row loop and the column loop both call these."""

import math

import numpy as np

from connectors.native.jit import Floats, jit_inline
from pipeline.features.field_stats import Field, refresh_statistics
from pipeline.features.hashing import get_bucket, is_duplicate_feature, track_value_frequency
from pipeline.features.layout import EncoderScratch, EncoderState, Examples, Index

StridedRange = tuple[int, int]  # The first index in an array, and the stride.


@jit_inline
def encode_numeric(
    field: Field,
    numbers: Floats | tuple[float],
    source: StridedRange,
    values: Floats,
    target: StridedRange,
    max_count: int,
    sample_index: int,
    updates_statistics: bool,
    updates_presence: bool,
) -> tuple[int, bool]:
    """Clip and scale a field's `numbers[source]` into `values[target]`. A row is a range of 1.

    Stop after `max_count` numbers, or after the one that refreshes the statistics. Return how
    many were written, and whether any was missing, which is written as NaN. `sample_index` is
    that of the first number.
    """
    low = field["low"]
    high = field["high"]
    fill = field["fill"]
    inverse_scale = field["inverse"]
    mean = field["mean"]
    outlier_limit = field["reach"]
    deviation_sum = field["sum"]
    square_sum = field["squares"]
    max_observed = max(field["due"] - field["pending"], 1) if updates_statistics else max_count
    written_count = 0
    observed_count = 0
    while written_count < max_count and observed_count < max_observed:
        number = numbers[np.uint64(source[0] + written_count * source[1])]
        position = np.uint64(target[0] + written_count * target[1])
        written_count += 1
        if math.isnan(number):
            values[position] = number
            continue
        values[position] = (min(max(number, low), high) - fill) * inverse_scale
        deviation = min(max(number - mean, -outlier_limit), outlier_limit)
        deviation_sum += deviation
        square_sum += deviation * deviation
        observed_count += 1
    if updates_presence:
        field["present"] += written_count
    if updates_statistics:
        field["sum"] = deviation_sum
        field["squares"] = square_sum
        field["pending"] += observed_count
        if field["pending"] >= max(field["due"], 1):
            refresh_statistics(field, sample_index + written_count - 1)
    return written_count, observed_count < written_count


@jit_inline
def encode_categorical(
    state: EncoderState,
    scratch: EncoderScratch,
    examples: Examples,
    field: Field,
    value_hash: int,
    origin: tuple[Index, int, int],
    position: int,
    search_start: int,
    is_learning: bool,
) -> None:
    """Write a category or a word as an indicator at `position`, and count its frequency.

    The slot holds the complement of the bucket until `resolve_slots` runs. `origin` is the cell,
    then the word's start and end in the text; the start is -1 for a whole cell. A value counts
    once in a row, so it is not counted if it occurs between `search_start` and `position`.
    """
    examples.slots[np.uint64(position)] = ~get_bucket(field, value_hash)
    examples.values[np.uint64(position)] = 1.0
    if is_learning and not is_duplicate_feature(field, examples, search_start, position):
        track_value_frequency(state, scratch, field, value_hash, origin)
