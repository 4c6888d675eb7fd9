"""The kind and number that each text gets."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectors.data.missing_values import MISSING_SPELLINGS
from pipeline.features import value_types
from pipeline.features.value_types import type_text

pytestmark = pytest.mark.kernels


@given(
    st.floats(allow_nan=False, allow_infinity=False),
    st.sampled_from(["{!r}", "{:.3f}", "{:.12e}", "{:+.17E}"]),
)
def test_numbers_are_read_as_python_reads_them(number, template):
    text = template.format(number)
    assert type_text(text)[:2] == (value_types.NUMBER, float(text))


@given(st.text(max_size=40) | st.text("0123456789+-.e/: ", max_size=12))
def test_a_text_typed_as_a_number_has_that_value(text):
    kind, number, _ = type_text(text)
    trimmed = value_types.normalize_text(text).strip("".join(map(chr, range(33))) + "\"'")
    if kind not in (value_types.NUMBER, value_types.CODE, value_types.QUANTITY):
        assert math.isnan(number)
    elif kind == value_types.QUANTITY or trimmed in ("true", "false") or math.isinf(number):
        assert not math.isnan(number)
    else:
        assert number == float(trimmed.removesuffix(".").strip())


@given(st.from_regex(r" ?[+-]?[0-9]{1,20}(\.[0-9]{1,20})?(e[+-][0-9]{1,2})? ?", fullmatch=True))
def test_every_decimal_literal_is_typed_as_a_number(text):
    kind, number, _ = type_text(text)
    assert kind in (value_types.NUMBER, value_types.CODE)
    assert number == float(text)


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        (value_types.MISSING, ["", " ", *MISSING_SPELLINGS, *map(str.upper, MISSING_SPELLINGS)]),
        (value_types.NUMBER, ["1", "-2.5", "1e5", "'7'", "true", "1700000000000000"]),
        (value_types.CODE, ["007", "12345678901234567", "123456e7"]),
        (value_types.QUANTITY, ["$1,200", "3 kg"]),
        (value_types.DATE, ["2024-03-05", "5/3/24", "05.03.2024", "5 Mar 2024", "12:30:05"]),
        (value_types.WORD, ["none", "1.2.3", "12e45678", "10.0.0.1", "1e", "+"]),
    ],
)
def test_examples_of_each_kind(kind, texts):
    assert {text: type_text(text)[0] for text in texts} == dict.fromkeys(texts, kind)
