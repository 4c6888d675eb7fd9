"""Cells as Arrow columns."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectors.data import packing
from connectors.data.from_python import decode_dicts
from tests.connectors.helpers import list_cells
from tests.strategies import SAMPLES

pytestmark = pytest.mark.kernels


@given(SAMPLES, st.randoms())
def test_packed_rows_round_trip_in_any_order(samples, random):
    order = random.sample(range(len(samples)), len(samples))
    cells, names, *_ = decode_dicts(samples)
    expected = list_cells(cells.select_rows(order), names)
    assert (
        list_cells(packing.unpack_cells(pa.table(packing.pack_cells(cells)).take(order)), names)
        == expected
    )
    sliced = pa.table(packing.pack_cells(cells.select_rows(order))).slice(1)
    assert list_cells(packing.unpack_cells(sliced), names) == expected[1:]
