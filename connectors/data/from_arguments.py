"""Python arguments to cells: a sample, a list of samples or a data frame."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from connectors.data.block import Decoded, validate_field_name
from connectors.data.from_python import decode_dicts

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


def convert_sample(sample: Any, argument: str) -> Mapping[Any, Any]:
    """Return a dict or a pandas row as a mapping. `argument` names it in an error."""
    if isinstance(sample, Mapping):
        return sample
    if getattr(sample, "ndim", 0) == 1 and hasattr(sample, "items"):
        return dict(sample.items())
    raise TypeError(
        f"{argument} must be a dict or a pandas row of field names and values, "
        f"not {type(sample).__name__}"
    )


def decode_samples(samples: object, argument: str, max_names_length: float = math.inf) -> Decoded:
    """Decode a pandas or polars frame, or an iterable of samples."""
    if hasattr(samples, "columns") and hasattr(samples, "dtypes"):
        return _decode_frame(samples, argument)
    if isinstance(samples, np.ndarray) and samples.ndim > 1:
        raise TypeError(
            f"{argument} is a NumPy array, which has no field names; "
            f"pass pandas.DataFrame({argument}, columns=[...])"
        )
    if isinstance(samples, Mapping | str) or not isinstance(samples, Iterable):
        raise TypeError(
            f"{argument} must be a data frame or a list of dicts, not {type(samples).__name__}"
        )
    samples = list(samples)
    if set(map(type, samples)) != {dict}:
        samples = [
            convert_sample(sample, f"{argument}[{row}]") for row, sample in enumerate(samples)
        ]
    return decode_dicts(samples, max_names_length=max_names_length)


def _decode_frame(frame: Any, argument: str) -> Decoded:
    import pyarrow as pa

    from connectors.data.from_arrow import decode_arrow

    names = [str(name) for name in frame.columns]
    for name, count in Counter(names).items():
        validate_field_name(name)
        if count > 1:
            raise ValueError(f"{argument} has {count} columns named {name!r}; rename them")
    if not names or not len(frame):
        return decode_dicts([{}] * len(frame))
    if hasattr(frame, "to_arrow"):  # polars.
        return decode_arrow(frame.to_arrow())
    columns = [_convert_pandas_column(column) for _, column in frame.items()]
    if any(column is None for column in columns):
        return decode_dicts(frame.to_dict("records"))
    return decode_arrow(pa.table(columns, names))


def _convert_pandas_column(column: "pd.Series") -> "pa.Array | None":
    """Return an Arrow array, or None if that could differ from the column's Python values."""
    import pandas as pd
    import pyarrow as pa

    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        return None
    try:
        array = pa.array(column)
    except (pa.ArrowException, TypeError, UnicodeError):  # A sparse or complex column.
        return None
    return None if isinstance(array.type, pa.BaseExtensionType) else array
