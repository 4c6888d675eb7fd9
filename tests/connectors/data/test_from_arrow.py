"""Frames and Arrow tables, against their Python values."""

import itertools

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectors.data.arrow_strings import concatenate_strings

pytestmark = pytest.mark.kernels


@given(st.lists(st.none() | st.text(max_size=40), min_size=2), st.integers(0, 1))
def test_string_views_are_copied_exactly(strings, offset):
    series = pl.Series(strings, dtype=pl.String)
    series = pl.concat([series, series.reverse()]).slice(offset)
    starts, text = concatenate_strings(series)
    actual = [text[start:end].tobytes().decode() for start, end in itertools.pairwise(starts)]
    assert actual == series.fill_null("").to_list()
