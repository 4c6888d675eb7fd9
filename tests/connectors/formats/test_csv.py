"""The three CSV parsers, against each other and Python's `csv` module."""

import csv
import io
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from connectors.data.block import DecodeHints
from connectors.data.from_python import decode_dicts
from connectors.formats import csv_polars
from connectors.formats.csv import HAS_SIMDJSON, CsvDecoder
from connectors.formats.csv_dialect import Dialect
from connectors.formats.framing import create_batch
from tests.strategies import TEXTS, convert_to_typed_samples
from tests.support import ROOT

pytestmark = pytest.mark.kernels


def decode_table(text, dialect, min_table_bytes=0, numeric_columns=()):
    numeric_fields = frozenset(dialect.names[column] for column in numeric_columns)
    hints = DecodeHints(numeric_fields, min_table_bytes=min_table_bytes)
    batch = create_batch(text.encode(), dialect.separator, len(dialect.names))
    decoded = CsvDecoder(dialect).decode(batch, hints).get_decoded()
    return convert_to_typed_samples(decoded), decoded.problems


@given(
    st.lists(
        st.lists(TEXTS | st.text(min_size=12) | st.floats(-1e9, 1e9), min_size=2, max_size=2),
        min_size=1,
        max_size=20,
    ),
    st.sampled_from(",;\t"),
)
def test_polars_and_the_fallback_round_trip_cells(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([*row, "end"] for row in rows)
    expected = decode_dicts([{"a": str(a), "b": str(b), "c": "end"} for a, b in rows])
    for min_table_bytes in (0, 1 << 30):
        actual = decode_table(
            text.getvalue(), Dialect(separator, ["a", "b", "c"], 0), min_table_bytes
        )
        assert actual == (convert_to_typed_samples(expected), {})


@pytest.mark.skipif(not HAS_SIMDJSON, reason="cysimdjson has no wheel for this machine")
@pytest.mark.parametrize("marks", [",.", "\t.", ";,"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_numeric_table_is_parsed_exactly_without_polars(monkeypatch, marks, newline):
    monkeypatch.delattr(csv_polars, "parse_frame")
    random = np.random.default_rng(0)
    separator, decimal = marks
    table = random.normal(size=(3000, 2)) * 10.0 ** random.integers(-300, 300, (3000, 2))
    rows = [{"a": a, "b": b, "c": i - 5} for i, (a, b) in enumerate(table.tolist())]
    lines = [separator.join(map(repr, row.values())).replace(".", decimal) for row in rows]
    lines[7] = "1"
    rows[7] = {}
    text = newline.join([*lines[:2000], "", *lines[2000:], ""])
    actual, problems = decode_table(
        text, Dialect(separator, ["a", "b", "c"], 0, decimal), 0, range(3)
    )
    assert actual == rows and list(problems) == [7]


@given(
    st.lists(st.text('0123456789-+.,e[]"truenl ', max_size=6), min_size=2, max_size=2),
    st.sampled_from(".,"),
)
@example(["1,234", "5"], ".")
@example(["1.234", "5"], ",")
@example(["[1", "2]"], ".")
@example(["1],[2", "3"], ".")
@example(["", "1,2"], ".")
def test_invalid_number_matches_the_fallback(cells, decimal):
    text = f"1;2\n{';'.join(cells)}\n3;4\n"
    dialect = Dialect(";", ["a", "b"], 0, decimal, [0, 1])
    actual, expected = (
        decode_table(text, dialect, min_table_bytes, range(2))[0]
        for min_table_bytes in (0, 1 << 30)
    )
    as_numbers = [{k: convert_to_float(v) for k, v in row.items()} for row in (*actual, *expected)]
    assert as_numbers[: len(actual)] == as_numbers[len(actual) :]


def convert_to_float(value):
    """A numeric field parses a code such as 007 as a number."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return value


def test_cell_may_exceed_the_default_limit_of_the_csv_module():
    original_limit = csv.field_size_limit(1 << 17)
    try:
        cell = "x" * (1 << 18)
        rows, problems = decode_table(f"{cell},1\n", Dialect(",", ["a", "b"], 0), 1 << 30)
    finally:
        csv.field_size_limit(original_limit)
    assert not problems and rows[0]["b"] == 1


def test_import_does_not_change_the_limit_of_the_csv_module():
    code = "import csv, connectors.formats.detection; assert csv.field_size_limit() == 1 << 17"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


@pytest.mark.skipif(not HAS_SIMDJSON, reason="cysimdjson has no wheel for this machine")
def test_simdjson_passes_its_self_test():
    from connectors.formats.csv_numbers import verify_tape_layout

    assert verify_tape_layout()
