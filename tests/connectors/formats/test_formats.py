"""Every encoding of the same rows gives the same model; an invalid row affects no other."""

import base64
import bz2
import csv
import gzip
import json
import subprocess

import polars as pl
import pytest
import zstandard

from connectors.errors import UserError
from tests.support import (
    make_rows,
    read_json_lines,
    read_latest_update,
    run_cli,
    run_training,
    select_results,
    wait_until,
    write_csv,
    write_jsonl,
)

ROW_COUNTS = [300, 40_000]  # The large one is read by polars.


def map_cells(text, transform):
    return "".join(",".join(map(transform, line.split(","))) + "\n" for line in text.splitlines())


CSV_VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "no last newline": lambda text: text.rstrip(),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n  \n,,,\n", 50),
    "title": lambda text: "Monthly report\nMade by: sales, north\n\n" + text,
    "padded title": lambda text: "Monthly report,,,\n,,,\n" + text,
    "tabs": lambda text: text.replace(",", "\t"),
    "pipes": lambda text: text.replace(",", "|"),
    "spaces": lambda text: text.replace(",", "  "),
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "decimal comma": lambda text: text.replace(",", ";").replace(".", ","),
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "quoted": lambda text: map_cells(text, lambda cell: f'"{cell}"'),
    "padded and quoted": lambda text: map_cells(text, lambda cell: f' "{cell}"'),
    "padded": lambda text: map_cells(text, lambda cell: f" {cell} "),
    "upper case values": lambda text: text.replace("cook", "COOK").replace("pilot", "Pilot."),
    "brackets": lambda text: map_cells(
        text, lambda cell: f"({cell[1:]})" if cell[0] == "-" else cell
    ),
    "full width": lambda text: text.replace("admin", "ａｄｍｉｎ").replace("-", "\u2212"),
}


@pytest.fixture(scope="module", params=ROW_COUNTS)
def baseline(request, tmp_path_factory):
    """Return rows, their CSV text, and the results of training on that text."""
    rows = make_rows(request.param)
    path = write_csv(tmp_path_factory.mktemp("baseline") / "rows.csv", rows)
    return rows, path.read_text(), select_results(run_training(path))


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_gives_the_same_model(tmp_path, baseline, variant):
    (tmp_path / "rows.txt").write_bytes(CSV_VARIANTS[variant](baseline[1]).encode())
    assert select_results(run_training(tmp_path / "rows.txt")) == baseline[2]


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, zstandard.compress])
def test_compressed_file_is_read_unless_truncated(tmp_path, baseline, compress):
    data = baseline[1].encode()
    compressed = compress(data[:1000]) + compress(data[1000:])
    (tmp_path / "rows").write_bytes(compressed)
    assert select_results(run_training(tmp_path / "rows")) == baseline[2]
    (tmp_path / "rows").write_bytes(compressed[:-20])
    with pytest.raises(UserError, match="cannot read"):
        run_training(tmp_path / "rows")


def test_json_parquet_and_globs_give_the_same_model(tmp_path, baseline):
    rows, _, expected = baseline
    reordered = [dict(reversed(row.items())) if i % 3 else row for i, row in enumerate(rows)]
    as_text = [{key: str(value) for key, value in row.items()} for row in rows]
    for samples in (rows, reordered, as_text):
        assert (
            select_results(run_training(write_jsonl(tmp_path / "rows.jsonl", samples))) == expected
        )
    pl.DataFrame(rows).write_parquet(tmp_path / "rows.parquet", row_group_size=1000)
    assert select_results(run_training(tmp_path / "rows.parquet")) == expected
    write_csv(tmp_path / "part2.csv", rows[:100])
    write_csv(tmp_path / "part10.csv", rows[100:])
    assert select_results(run_training(tmp_path / "part*.csv")) == expected


def test_standard_input_gives_the_same_model(baseline):
    assert (
        select_results(json.loads(run_cli("run", "-", "--json", input=baseline[1]).stdout))
        == baseline[2]
    )


def test_standard_input_is_learned_line_by_line(tmp_path, start_process):
    process = start_process("run", "-", "-o", tmp_path / "out", stdin=subprocess.PIPE)
    log = tmp_path / "out/updates.jsonl"
    for count, line in enumerate(["a,y\n1.5,1\n", "2.5,0\n"], 1):
        process.stdin.write(line)
        process.stdin.flush()
        wait_until(lambda count=count: log.exists() and log.read_text().count("\n") == count)
    assert read_latest_update(tmp_path / "out")["samples"] == 2


def test_utf_16_requires_the_encoding_setting(tmp_path, baseline):
    (tmp_path / "rows.txt").write_text(baseline[1], encoding="utf-16")
    with pytest.raises(UserError, match="source.encoding=utf-16"):
        run_training(tmp_path / "rows.txt")
    assert (
        select_results(run_training(tmp_path / "rows.txt", source__encoding="utf-16"))
        == baseline[2]
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a;y\n1,234;1\n2,345;0\n", "source.decimal"),
        ('[{"a": 1, "y": 0}]', "one JSON document"),
        ("a,a,y\n1,2,0\n", "2 columns called 'a'"),
        ("", "no samples"),
        ("a,y\n", "no samples"),
        ("a,b,y\n" + "1,0\n" * 50, "2 cells where the file has 3"),
    ],
)
def test_unreadable_file_error_names_the_cause(tmp_path, text, cause):
    (tmp_path / "rows").write_text(text)
    with pytest.raises(UserError, match=cause):
        run_training(tmp_path / "rows")


def test_a_header_may_be_numbers(tmp_path):
    rows = [
        {"0": row["a"], "1": row["b"], "label": "yes" if row["y"] else "no"}
        for row in make_rows(300)
    ]
    assert run_training(write_csv(tmp_path / "rows.csv", rows))["samples"] == 300


def test_cells_may_contain_newlines_quotes_and_separators(tmp_path):
    rows = [
        row | {"note": ['a "b",\nc', '5" disk', "x"][i % 3]}
        for i, row in enumerate(make_rows(40_000))
    ]
    expected = select_results(run_training(write_jsonl(tmp_path / "rows.jsonl", rows)))
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL):
        assert (
            select_results(run_training(write_csv(tmp_path / "rows.csv", rows, quoting=quoting)))
            == expected
        )


INVALID_JSON = {
    b'{"a": 1, "b"': "not JSON",
    b'{"a": 1, "job": "\xff", "y": 1}': "not UTF-8",
    b'{"a": 1, "y": 1}{"a": 1, "y": 1}': "not JSON",
    b"[1]": "not an object",
    b'{"a": Infinity, "y": 1}': "beyond",
    b'{"a": 1e308, "y": 1}': "beyond",
    b'{"a": "lots", "y": 1}': "text in the numeric field 'a'",
    b'{"a": 1}': "no value in the label",
    b'{"a": 1, "y": 2}': "neither",
    b'{"y":1,"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}": "nested",
    b'{"y":1,"job":"' + b"x" * (17 << 20) + b'"}': "over 16 MiB",
}
INVALID_CSV = {
    b"1,2": "2 cells",
    b"1,2,cook,1,5": "5 cells",
    b'1,2,"cook,1': "quote",
    b"1,2,\xff,1": "not UTF-8",
    b"inf,2,cook,1": "beyond",
    b"1e308,2,cook,1": "beyond",
    b"lots,2,cook,1": "text in",
    b"1,2,cook,": "no value",
}


@pytest.mark.parametrize("format_name", ["json", "csv"])
def test_invalid_records_are_rejected_and_do_not_change_the_model(tmp_path, baseline, format_name):
    rows, text, expected = baseline
    lines = (
        [json.dumps(row).encode() for row in rows]
        if format_name == "json"
        else text.encode().splitlines()
    )
    invalid_records = INVALID_JSON if format_name == "json" else INVALID_CSV
    indices = [
        150 + i * (len(rows) - 150) // len(invalid_records) for i in range(len(invalid_records))
    ]
    for index, record in zip(indices, invalid_records, strict=True):
        lines.insert(index, record)
    summary = run_training(write_jsonl(tmp_path / "rows", lines), tmp_path / "out")
    assert select_results(summary) == expected | {"rejected": len(invalid_records)}
    rejects = read_json_lines(tmp_path / "out/rejects.jsonl")
    for reject, index, (record, cause) in zip(
        rejects, indices, invalid_records.items(), strict=True
    ):
        assert reject["position"]["line"] == index + 1 and cause in reject["reason"]
        copy = reject.get("record", "").encode() or base64.b64decode(reject["record_base64"])
        assert copy == record[: 64 << 10]


@pytest.mark.parametrize("count", ROW_COUNTS)
def test_libsvm_is_sparse_json(tmp_path, count):
    rows = make_rows(count)
    lines = [
        f"{2 * row['y'] - 1:+} 1:{row['a']}  {len(row['job']) + 1}:1 90:{row['b']} ".encode()
        for row in rows
    ]
    lines[5] += b"# a comment"
    lines[200:200] = [b"+1 3:x", b"+1 3", b"+1 3:1:2"]
    sparse = [
        {"label": row["y"], "#1": row["a"], f"#{len(row['job']) + 1}": 1, "#90": row["b"]}
        for row in rows
    ]
    expected = select_results(run_training(write_jsonl(tmp_path / "rows.jsonl", sparse)))
    assert select_results(run_training(write_jsonl(tmp_path / "rows", lines))) == expected | {
        "rejected": 3
    }
