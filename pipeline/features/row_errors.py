"""Messages for the error codes that the encoding kernel writes into a row's action."""

from collections.abc import Sequence

import numpy as np

from connectors.native.jit import Ints
from pipeline.features.layout import NOT_A_NUMBER, OTHER_UNIT, SKIP, TOO_MANY_FEATURES
from pipeline.features.units import decode_unit
from pipeline.features.validation import MAX_FEATURES, MAX_NUMBER


def format_row_error(action: int, field_names: Sequence[str]) -> str:
    """Return why a row was rejected. Name the field, but not the value, which may be private."""
    error_code = action & 0xFF
    if error_code == TOO_MANY_FEATURES:
        return f"more than {MAX_FEATURES:,} features"
    field_name = field_names[action >> 8 & 0xFFFFFF]
    if error_code == OTHER_UNIT:
        value_unit = decode_unit(action >> 32 & 0xFFFF)
        field_unit = decode_unit(action >> 48)
        return (
            f"the unit {value_unit!r} in the field {field_name!r}, whose unit is {field_unit!r}; "
            "convert it, or list the field in features.categorical"
        )
    if error_code == NOT_A_NUMBER:
        return f"text in the numeric field {field_name!r}"
    return f"a number beyond ±{MAX_NUMBER:g} in the field {field_name!r}"


def collect_row_errors(actions: Ints, field_names: Sequence[str]) -> dict[int, str]:
    """Return the message for each row whose action is an error code."""
    rows = np.flatnonzero(actions > SKIP).tolist()
    return {row: format_row_error(int(actions[row]), field_names) for row in rows}
