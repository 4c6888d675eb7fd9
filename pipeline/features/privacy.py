"""Keeps rare field names, and statistics of a few values, out of updates."""

import numpy as np
from numpy.typing import NDArray

from connectors.data.field_index import MIN_PUBLIC_COUNT
from connectors.native.jit import Buffer
from pipeline.features.field_stats import CLIP_DEVIATIONS, IGNORED, Fields


def find_public_fields(table: Fields, row_counts: Buffer) -> NDArray[np.bool_]:
    """A rare key may be data, such as an email address. A sparse index, `#N`, is not."""
    return (row_counts >= MIN_PUBLIC_COUNT) | (table["always_sparse"] & (row_counts > 0))


def redact_fields(table: Fields, is_public: NDArray[np.bool_], is_scaled: bool) -> None:
    """Edit a copy of the field table, so that it scores as the published model will."""
    table["type"][~is_public] = IGNORED
    if not is_scaled:
        return
    has_few_numbers = (table["count"] < MIN_PUBLIC_COUNT) & (table["inverse"] > 0)
    dense_ids = np.flatnonzero(has_few_numbers & ~table["always_sparse"])
    for statistic in ("fill", "inverse", "low", "high"):
        table[statistic][dense_ids] = 0
    # Training rounds these scales too, so this changes only those from a format 1 checkpoint.
    sparse_ids = np.flatnonzero(has_few_numbers & table["always_sparse"])
    scale = np.exp2(np.rint(-np.log2(table["inverse"][sparse_ids])))
    table["inverse"][sparse_ids] = 1 / scale
    table["low"][sparse_ids] = -CLIP_DEVIATIONS * scale
    table["high"][sparse_ids] = CLIP_DEVIATIONS * scale
