"""The LIBSVM decoder, against its Python grammar and scikit-learn's parser."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file

from connectors.data.block import MAX_RECORD_BYTES, RECORD_TOO_LONG
from connectors.data.from_python import decode_dicts
from connectors.formats.libsvm import LibsvmDecoder, parse_line
from tests.connectors.helpers import decode_lines
from tests.strategies import convert_to_typed_samples

pytestmark = pytest.mark.kernels

FLOATS = st.floats(allow_nan=False, allow_infinity=False)


@given(
    st.lists(st.dictionaries(st.integers(0, 5000), FLOATS, max_size=6), min_size=1, max_size=8),
    st.sampled_from(["{!r}", "{:+.6f}", "{:.17E}", "{:.50f}"]),
    st.sampled_from([" ", "\t", "  "]),
    st.sampled_from(["", " ", "\r", " # 7:7"]),
    st.booleans(),
)
def test_decoder_matches_scikit_learn(rows, number_format, separator, end, omit_leading_zero):
    lines = [
        separator.join(
            [
                "+1" if len(row) % 2 else "-1",
                *(f"{i}:{number_format.format(row[i])}" for i in sorted(row)),
            ]
        )
        for row in rows
    ]
    lines = [
        (line.replace(":0.", ":.").replace("-0.", "-.") if omit_leading_zero else line) + end
        for line in lines
    ]
    text = "\n".join(lines).encode()
    decoded = decode_lines(LibsvmDecoder(), [text])
    x, y = load_svmlight_file(io.BytesIO(text), zero_based=True, n_features=5001)
    expected = [
        {"label": label} | {f"#{i}": v for i, v in zip(row.indices, row.data, strict=True)}
        for row, label in zip(x, y, strict=True)
    ]
    assert not decoded.problems and convert_to_typed_samples(decoded) == expected
    fallback = decode_dicts([parse_line(line.encode()) for line in lines])
    assert convert_to_typed_samples(fallback) == expected


def test_unsorted_duplicate_and_invalid_pairs():
    lines = [b"1 3:1 2:5", b"1 2:1 3:4 2:5", b"spam qid:3 1:?", b"1 2:", b"1 2 3:4:5", b"1 2:1x"]
    lines += [b"1 2:+-1", b"1 :2", b"1" + b" 1:1" * (MAX_RECORD_BYTES // 4), b"0 1:2"]
    decoded = decode_lines(LibsvmDecoder(), lines)
    cells, _, problems, _ = decoded
    assert convert_to_typed_samples(decoded) == [
        {"label": 1, "#3": 1, "#2": 5},
        {"label": 1, "#2": 5, "#3": 4},
        {"label": "spam", "#1": None},
        *[{}] * 6,
        {"label": 0, "#1": 2},
    ]
    assert cells.ends[1] - cells.starts[1] == 3
    assert list(problems) == [3, 4, 5, 6, 7, 8] and problems[8] == RECORD_TOO_LONG


def test_valid_line_over_the_size_limit_has_no_cells():
    decoded = decode_lines(LibsvmDecoder(), [b"1 1:1" + b" " * MAX_RECORD_BYTES, b"0 1:2"])
    assert convert_to_typed_samples(decoded) == [{}, {"label": 0, "#1": 2}]
    assert decoded.problems == {0: RECORD_TOO_LONG}
