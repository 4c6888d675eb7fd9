"""The conversion of Python values to cells."""

import datetime
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from connectors.data.from_python import decode_dicts
from connectors.data.missing_values import (
    COMMON_MISSING_CELLS,
    MISSING_SPELLINGS,
    POLARS_NULL_VALUES,
)
from tests.strategies import convert_to_typed_samples

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (10**15 - 1, 10**15 - 1),
        (-(10**15), "-1000000000000000"),
        (np.int64(10**15), "1000000000000000"),
        (1e15, 1e15),
        (Decimal(10**15), "1000000000000000"),
        (Decimal("1.5"), 1.5),
        (Fraction(1, 4), 0.25),
        (np.True_, 1),
        (np.timedelta64(2, "m"), 120),
        (datetime.timedelta(minutes=2), 120),
        (np.datetime64("2026-01-02T03:04:05", "ns"), "2026-01-02 03:04:05"),
        (datetime.date(2026, 1, 2), "2026-01-02"),
        (b"\x01\xff", "01ff"),
    ],
    ids=repr,
)
def test_scalar_becomes_a_number_or_a_text(value, expected):
    cells = decode_dicts([{"a": value}]).cells
    assert (cells.get_text(0) if cells.texts[0] >= 0 else cells.numbers[0]) == expected


def test_each_missing_spelling_is_typed_as_missing():
    spellings = [*MISSING_SPELLINGS, *COMMON_MISSING_CELLS, *POLARS_NULL_VALUES]
    decoded = decode_dicts([{"a": spelling} for spelling in spellings])
    assert convert_to_typed_samples(decoded) == [{"a": None}] * len(spellings)
