"""The valid range of a sample weight, the reader of a weight field, and its correction."""

from typing import overload

import numpy as np
from numpy.typing import NDArray

from connectors.data.block import Cells
from connectors.data.field_index import FieldIndex
from connectors.native.jit import Floats
from pipeline.features.columns import read_numbers
from pipeline.features.value_types import TypedTexts

MAX_WEIGHT = 1e9
WEIGHT_RANGE = f"from 0 to {MAX_WEIGHT:g}"


@overload
def is_valid_weight(weight: float) -> bool: ...
@overload
def is_valid_weight(weight: Floats) -> NDArray[np.bool_]: ...
def is_valid_weight(weight: float | Floats) -> bool | NDArray[np.bool_]:
    """Test one weight, or each in an array. NaN is invalid."""
    return (weight >= 0.0) & (weight <= MAX_WEIGHT)


def correct_downsampling(labels: Floats, weights: Floats, negative_sample_rate: float) -> Floats:
    """Return `weights`, with each negative also representing those that were discarded upstream."""
    if negative_sample_rate == 1:
        return weights
    factor = min(1 / negative_sample_rate, MAX_WEIGHT)
    return np.where(labels == 0, weights * factor, weights)


def read_sample_weights(
    cells: Cells, typed: TypedTexts, field_index: FieldIndex, field_name: str | None
) -> tuple[Floats, dict[int, str]]:
    """Return each row's weight, which is 1 if missing, and the reason for each invalid one."""
    if not field_name:
        return np.ones(len(cells.starts)), {}
    weights = read_numbers(cells, typed, field_index.find_id(field_name))
    weights[np.isnan(weights)] = 1.0
    invalid_rows = np.flatnonzero(~is_valid_weight(weights)).tolist()
    reason = f"the weight in {field_name!r} is not {WEIGHT_RANGE}"
    return weights, dict.fromkeys(invalid_rows, reason)
