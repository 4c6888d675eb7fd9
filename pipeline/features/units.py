"""Formatted numbers, such as `$1,200` and `3 kg`, and the codes of their units."""

import functools
import math
import string

from connectors.formats.locale_numbers import split_unit

# numba kernels read these two.
UNSET = 0  # A field that has not had a formatted number.
NO_UNIT = 1  # A number such as `1,200`.
# Checkpoints store the codes, so this list is only appended to. Currency codes follow it.
_UNITS = ["", "", *"$€£¥₹%", "g", "kg", "mg", "cg", "m", "km", "mm", "cm", "lb", "ms", "s"]
_FIRST_CURRENCY_CODE = 100


def encode_unit(unit: str) -> int:
    unit = "lb" if unit == "lbs" else unit
    if unit in _UNITS:
        return _UNITS.index(unit, NO_UNIT)
    first, second, third = map(string.ascii_uppercase.index, unit)
    return _FIRST_CURRENCY_CODE + (first * 26 + second) * 26 + third


def decode_unit(code: int) -> str:
    if code < _FIRST_CURRENCY_CODE:
        return _UNITS[code]
    letters = code - _FIRST_CURRENCY_CODE
    return "".join(string.ascii_uppercase[letters // power % 26] for power in (676, 26, 1))


@functools.lru_cache(maxsize=1 << 14)
def parse_quantity(text: bytes) -> tuple[float, int]:
    """Return the number and its unit's code, or NaN and UNSET for any other text."""
    parts = split_unit(text.decode())
    return (float(parts[0]), encode_unit(parts[1])) if parts else (math.nan, UNSET)
