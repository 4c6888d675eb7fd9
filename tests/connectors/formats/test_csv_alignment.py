"""Each cell of a table reaches its own field, and each data row gets one score."""

import math

import pytest

from pipeline import Subscriber
from tests.support import (
    make_rows,
    read_json_lines,
    read_latest_update,
    run_cli,
    run_training,
    select_results,
    write_csv,
)

ROWS = make_rows(300)


def write_table(path, rows, names, line_end="\n"):
    path.write_text("".join(",".join(str(row[name]) for name in names) + line_end for row in rows))
    return path


def write_r_table(path, rows, separator=" ", row_name='"{}"', title="", line_end="\n"):
    lines = [[f'"{name}"' for name in rows[0]]]
    for number, row in enumerate(rows, 1):
        cells = [f'"{value}"' if isinstance(value, str) else str(value) for value in row.values()]
        lines.append([row_name.format(number), *cells])
    path.write_text(title + "".join(separator.join(cells) + line_end for cells in lines))
    return path


def predict_scores(*arguments, **options):
    return list(map(float, run_cli("predict", *arguments, **options).stdout.split()))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"separator": "\t", "row_name": "{}"},
        {"separator": ",", "row_name": '"Mazda, ""RX"" {}"', "line_end": "\r\n"},
        {"separator": "   ", "row_name": " car{}"},
        {"title": "Monthly sales report north\n\n"},
    ],
    ids=str,
)
def test_a_header_one_name_short_is_aligned_from_the_right(tmp_path, options):
    summary = run_training(write_r_table(tmp_path / "rows.txt", ROWS, **options), tmp_path / "out")
    assert select_results(summary) == select_results(
        run_training(write_csv(tmp_path / "rows.csv", ROWS))
    )
    assert read_latest_update(tmp_path / "out")["ignored"] == ["y"]


@pytest.mark.parametrize("names", [["a", "b", "y"], ["y", "job", "a"]], ids=str)
def test_row_names_are_dropped_by_the_column_readers(tmp_path, names):
    rows = [{name: row[name] for name in names} for row in make_rows(80_000)]
    path = write_r_table(tmp_path / "rows.txt", rows, row_name='"row-{}"')
    with open(path, "a") as file:
        file.write('"short" 1 0\n')
    expected = select_results(run_training(write_csv(tmp_path / "rows.csv", rows)))
    assert select_results(run_training(path, tmp_path / "out")) == expected | {"rejected": 1}
    assert read_json_lines(tmp_path / "out/rejects.jsonl")[0]["record"] == '"short" 1 0'


@pytest.mark.parametrize(
    ("header", "line_end"), [("a,b,job,y\n", ",\n"), ("north,south,east\na,b,job,y\n", "\n")]
)
def test_a_trailing_separator_or_a_title_shifts_no_name(tmp_path, header, line_end):
    path = write_table(tmp_path / "rows.txt", ROWS, list(ROWS[0]), line_end)
    path.write_text(header + path.read_text())
    assert select_results(run_training(path)) == select_results(
        run_training(write_csv(tmp_path / "rows.csv", ROWS))
    )


@pytest.mark.parametrize(
    ("text", "samples"),
    [
        ("a,b\n,\n1,2\n\n,\n3,4\n,", [{}, {"a": 1, "b": 2}, {}, {"a": 3, "b": 4}, {}]),
        ("a\tb\r\n1\t2\r\n\t\r\n\r\n", [{"a": 1, "b": 2}, {}]),
        ('a\n1\n\n""\n3\n', [{"a": 1}, {}, {}, {"a": 3}]),
    ],
)
def test_predict_scores_each_data_row(tmp_path, text, samples):
    run_training(write_csv(tmp_path / "rows.csv", ROWS), tmp_path / "out")
    with Subscriber(tmp_path / "out") as model:
        expected = [model.predict_proba_one(sample)[True] for sample in samples]
    header, _, body = text.partition("\n")
    paths = [tmp_path / name for name in ("small.csv", "copy.csv", "large.csv")]
    paths[0].write_text(text, newline="")
    paths[1].write_text(text, newline="")
    paths[2].write_text(header + "\n" + (body.removesuffix("\n") + "\n") * 100_000, newline="")
    scores = predict_scores(tmp_path / "out", *paths)
    assert len(scores) == len(expected) * 100_002
    assert scores[:30] + scores[-len(expected) :] == pytest.approx((expected * 30)[:30] + expected)
    assert predict_scores(tmp_path / "out", "-", input=text) == pytest.approx(expected)


@pytest.mark.parametrize("label_index", [0, 1, 3])
def test_a_headerless_file_is_realigned_without_its_label(tmp_path, label_index):
    names = ["a", "b", "job"]
    names.insert(label_index, "y")
    labelled = write_table(tmp_path / "train.csv", ROWS, names)
    run_training(labelled, tmp_path / "out", labels__field=f"c{label_index + 1}")
    unlabelled = write_table(tmp_path / "new.csv", ROWS, ["a", "b", "job"])
    padded = write_table(tmp_path / "padded.csv", ROWS, ["a", "b", "job"], ",\n")
    scores = predict_scores(tmp_path / "out", labelled, unlabelled, padded)
    assert scores == scores[:300] * 3
    assert not any(map(math.isnan, scores))


def test_a_headerless_file_that_cannot_be_aligned_is_refused(tmp_path):
    path = write_table(tmp_path / "train.csv", ROWS, ["y", "a", "b", "job"])
    run_training(path, tmp_path / "out", labels__field="c1")
    for names in (["a", "b"], ["job", "a", "b"], ["a", "y", "a", "b", "job"]):
        process = run_cli("predict", tmp_path / "out", write_table(path, ROWS, names), status=2)
        assert f"no header and {len(names)} columns" in process.stderr
        assert "4 columns with the label in c1" in process.stderr
        assert not process.stdout
    write_table(path, ROWS, ["a", "b"])
    path.write_text("c2,c3\n" + path.read_text())
    assert len(predict_scores(tmp_path / "out", path)) == 300
