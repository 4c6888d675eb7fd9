"""The JSON decoder, against Python's parser."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectors.data.from_python import decode_dicts
from connectors.formats import json as json_format
from connectors.formats.json import JsonDecoder
from tests.connectors.helpers import decode_lines, list_cells
from tests.strategies import SCALARS, convert_to_typed_samples

pytestmark = pytest.mark.kernels

KEYS = st.sampled_from(["a", "b", "a.b", "0", "eight888", "seven77"]) | st.text(max_size=20)
JSON_VALUES = st.recursive(
    SCALARS | st.floats() | st.text(max_size=40) | st.sampled_from([-(2**63), 2**64 - 1, 10**15]),
    lambda inner: st.lists(inner, max_size=12) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=15,
)


def assert_matches_python(lines):
    actual = decode_lines(JsonDecoder(), lines)
    expected = decode_dicts(list(map(json.loads, lines)))
    assert list_cells(*actual[:2]) == list_cells(*expected[:2])
    assert actual.problems == expected.problems
    return actual.field_names, expected.field_names


@given(
    st.lists(st.dictionaries(KEYS, JSON_VALUES, max_size=5), min_size=1, max_size=6), st.booleans()
)
def test_kernel_matches_the_json_module(samples, ensure_ascii):
    lines = [json.dumps(sample, ensure_ascii=ensure_ascii).encode() for sample in samples]
    actual, expected = assert_matches_python(lines)
    assert set(actual) == set(expected)


@pytest.mark.parametrize(
    "line",
    [
        '{"a": 1, "b": 2, "a": "again"}',
        '{"a": {"x": 1}, "a": {"y": 2}}',
        '{"a": ["x"], "a": ["y"]}',
        '{"a": 1e999, "b": -1e999, "c": 1e-999, "d": -0, "e": 1E+2}',
        '{"a": "\\ud800"}',
        '{"a\\u0000b": 1, "a": 2}',
        *('{"a":' * depth + "1" + "}" * depth for depth in (31, 32, 33)),
        *('{"' + letter * size + '": 1}' for letter in "ké" for size in (499, 500, 501)),
        '{"' + "k" * 497 + '": [1,2,3,4,5,6,7,8,9,10,11]}',
        json.dumps({f"name {i}": [i] for i in range(5000)}),
    ],
    ids=lambda line: line[:30],
)
def test_kernel_matches_the_json_module_at_limits(line):
    assert_matches_python([b'{"a": "before"}', line.encode(), b'{"b": "after", "a": 1}'])


def test_common_records_do_not_use_the_fallback(monkeypatch):
    monkeypatch.setattr(json_format, "parse_object", None)
    line = b'{"id": 1234567890123456789, "x": NaN, "user": {"tags": ["a"], "at": [1.5, null]}}'
    assert_matches_python([line])


@given(
    st.lists(
        st.binary(max_size=30) | st.text('{}[]":,\\ 1an', max_size=12).map(str.encode), max_size=10
    )
)
def test_invalid_records_do_not_affect_adjacent_records(invalid_lines):
    lines = [
        line
        for invalid_line in invalid_lines
        for line in (invalid_line.replace(b"\n", b""), b'{"good": 1}')
    ]
    assert convert_to_typed_samples(decode_lines(JsonDecoder(), lines)).count({"good": 1}) == len(
        invalid_lines
    )
