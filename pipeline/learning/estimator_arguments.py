"""Converts and validates the estimator's label and weight arguments."""

from typing import Any

import numpy as np

from connectors.native.jit import Floats
from pipeline.features.labels import LabelDecoder
from pipeline.learning.sample_weights import WEIGHT_RANGE, is_valid_weight

LABEL_CLASSES: dict[object, float] = {1: 1.0, 0: 0.0, -1: 0.0}


def parse_label(label: object) -> float:
    """Return 1.0 or 0.0 for any spelling that a label field accepts without `--positive`."""
    label_class = LABEL_CLASSES.get(LabelDecoder(None, None).compute_label_key(str(label)))
    if label_class is None:
        raise ValueError(f"the label {label!r} in y is not a bool, 0/1, -1/+1 or yes/no")
    return label_class


def convert_labels(y: object, frame: object, row_count: int) -> Floats:
    labels = _align_column(y, "y", frame, row_count).tolist()
    classes = {label: parse_label(label) for label in set(labels)}
    return np.fromiter(map(classes.__getitem__, labels), np.float64, row_count)


def convert_weights(w: Any, frame: object, row_count: int) -> Floats:
    """Accept one weight for all rows, or one for each row."""
    values = np.full(row_count, w) if np.ndim(w) == 0 else _align_column(w, "w", frame, row_count)
    try:
        weights = values.astype(np.float64)
    except (TypeError, ValueError):
        raise ValueError("each weight in w must be a number") from None
    if not is_valid_weight(weights).all():
        raise ValueError(f"each weight in w must be {WEIGHT_RANGE}")
    return weights


def _align_column(column: Any, argument: str, frame: Any, row_count: int) -> np.ndarray:
    """Return one value for each row of `frame`. Two pandas objects are matched by their index."""
    is_pandas = hasattr(column, "reindex") and hasattr(frame, "reindex")
    if is_pandas and not column.index.equals(frame.index):
        if not (column.index.is_unique and frame.index.isin(column.index).all()):
            raise ValueError(
                f"the index of {argument} does not match that of X; to pair the rows by position, "
                f"pass {argument}.to_numpy()"
            )
        column = column.reindex(frame.index)
    values = np.asarray(column)
    if values.shape not in ((row_count,), (row_count, 1)):
        raise ValueError(
            f"{argument} has the shape {values.shape}; it needs one value for each of the "
            f"{row_count} rows of X"
        )
    return values.reshape(row_count)
