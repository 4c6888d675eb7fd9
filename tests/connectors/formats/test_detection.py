"""Format detection, and the settings that override it."""

from typing import get_args, get_type_hints

import pytest

from connectors.errors import UserError
from connectors.formats.detection import TEXT_FORMATS, detect_format
from pipeline.config.schema import SourceOptions
from tests.support import make_rows, run_training, select_results, write_jsonl

LABELS = [row["y"] for row in make_rows(100)]


def train_on_lines(path, lines, **settings):
    path.write_text("".join(f"{line}\n" for line in lines))
    return select_results(run_training(path, **settings))


def train_on_samples(path, samples, **settings):
    return select_results(run_training(write_jsonl(path, samples), **settings))


def test_the_format_setting_accepts_exactly_the_registered_formats():
    literal, _ = get_args(get_type_hints(SourceOptions)["format"])
    assert set(get_args(literal)) == set(TEXT_FORMATS)


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        (b'# comment\n{"a": 1}\n', "json"),
        (b"+1 3:0.5\n-1 4:1\n", "libsvm"),
        (b"a,y\n12:30,1\n", "csv"),
        (b"", "csv"),
    ],
)
def test_format_is_detected_from_the_first_lines(sample, expected):
    assert detect_format(sample, "rows") == expected


def test_format_setting_overrides_detection(tmp_path):
    # Most lines have no pair, so the file is detected as CSV.
    lines = [f"{y} 1:{i}" if i % 4 == 0 else str(y) for i, y in enumerate(LABELS)]
    samples = [{"label": y} | ({"#1": i} if i % 4 == 0 else {}) for i, y in enumerate(LABELS)]
    assert detect_format("\n".join(lines).encode(), "rows") == "csv"
    actual = train_on_lines(tmp_path / "rows", lines, source__format="libsvm")
    assert actual == train_on_samples(tmp_path / "rows.jsonl", samples)


def test_separator_setting_selects_a_separator_that_is_never_detected(tmp_path):
    lines = ["a^y", *(f"{i}^{y}" for i, y in enumerate(LABELS))]
    samples = [{"a": i, "y": y} for i, y in enumerate(LABELS)]
    with pytest.raises(UserError):
        train_on_lines(tmp_path / "rows", lines)
    actual = train_on_lines(tmp_path / "rows", lines, source__separator="^")
    assert actual == train_on_samples(tmp_path / "rows.jsonl", samples)


def test_header_setting_reads_numbers_as_names(tmp_path):
    lines = ["10,20", *(f"{i},{y}" for i, y in enumerate(LABELS))]
    samples = [{"10": i, "20": y} for i, y in enumerate(LABELS)]
    actual = train_on_lines(tmp_path / "rows", lines, source__header=True, labels__field="20")
    assert actual == train_on_samples(tmp_path / "rows.jsonl", samples, labels__field="20")


def test_header_setting_reads_the_first_row_as_data(tmp_path):
    # No cell of the first row recurs, so it is detected as a header.
    lines = ["red,spam", *["green,ham", "black,ham"] * 20]
    settings = {"labels__field": "c2", "labels__positive": "spam", "source__header": False}
    samples = [dict(zip(("c1", "c2"), line.split(","), strict=True)) for line in lines]
    actual = train_on_lines(tmp_path / "rows", lines, **settings)
    assert actual == train_on_samples(tmp_path / "rows.jsonl", samples, **settings)


@pytest.mark.parametrize(("decimal", "divisor"), [("point", 1), ("comma", 1000)])
def test_decimal_setting_resolves_an_ambiguous_comma(tmp_path, decimal, divisor):
    lines = ["a;y", *(f"{i + 1},250;{y}" for i, y in enumerate(LABELS))]
    samples = [{"a": (1000 * i + 1250) / divisor, "y": y} for i, y in enumerate(LABELS)]
    actual = train_on_lines(tmp_path / "rows", lines, source__decimal=decimal)
    assert actual == train_on_samples(tmp_path / "rows.jsonl", samples)
