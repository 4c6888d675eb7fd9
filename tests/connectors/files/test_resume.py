"""A file is identified by its content, and each of its lines is learned once."""

import gzip
import shutil
import time

import polars as pl
import pytest

from connectors.data.block import DecodeHints
from connectors.errors import OperationalError, UserError
from connectors.files import matching
from connectors.files.reader import FileReader
from tests.connectors.files.helpers import (
    CSV_LINES,
    HEADER,
    JSON_LINES,
    ROWS,
    ResumingReader,
    append_text,
    open_files,
)
from tests.support import ROOT, read_latest_update, run_training, select_results, write_csv


def rotate_log(path, method, kept_count=9):
    suffix = ".gz" * (method == "gzip")
    path.with_name(f"{path.name}.{kept_count}{suffix}").unlink(missing_ok=True)
    for number in reversed(range(1, kept_count)):
        if (older := path.with_name(f"{path.name}.{number}{suffix}")).exists():
            older.rename(path.with_name(f"{path.name}.{number + 1}{suffix}"))
    target = path.with_name(f"{path.name}.1{suffix}")
    if method == "rename":
        path.rename(target)
    else:
        target.write_bytes(gzip.compress(path.read_bytes()) if suffix else path.read_bytes())
    path.write_text("")


@pytest.mark.parametrize("method", ["rename", "gzip", "copytruncate"])
@pytest.mark.parametrize(("header", "lines"), [(HEADER, CSV_LINES), ("", JSON_LINES)], ids=len)
def test_rotation_gives_the_model_of_one_run(tmp_path, method, header, lines):
    log = append_text(tmp_path / "app.log", header, *lines[:100])
    output = tmp_path / "out"
    run_training(tmp_path / "app.log*", output)
    for start in (100, 300):
        append_text(log, *lines[start : start + 100])
        rotate_log(log, method)
        append_text(log, header, *lines[start + 100 : start + 200])
        summary = run_training(tmp_path / "app.log*", output)
    assert select_results(summary) == select_results(
        run_training(write_csv(tmp_path / "all.csv", ROWS[:500]))
    )
    assert list(read_latest_update(output)["positions"]) == [str(log), f"{log}#2", f"{log}#3"]
    assert run_training(tmp_path / "app.log*", output)["new_samples"] == 0


@pytest.mark.parametrize("method", ["rename", "gzip", "copytruncate"])
@pytest.mark.parametrize("rotations_per_run", [1, 2, 3])
@pytest.mark.parametrize("row_count", [2, 40])
def test_rotation_may_delete_old_files(tmp_path, method, rotations_per_run, row_count):
    log = append_text(tmp_path / "app.log", HEADER)
    reader = ResumingReader()
    records = []
    for index in range(12):
        if index:
            rotate_log(log, method, kept_count=2)
            append_text(log, HEADER)
        append_text(log, *CSV_LINES[index * row_count : (index + 1) * row_count])
        if (index + 1) % rotations_per_run == 0:
            records += reader.read_records(tmp_path / "app.log*")
    assert sorted(records) == sorted(CSV_LINES[: 12 * row_count])


def test_links_and_copies_are_read_once(tmp_path):
    log = append_text(tmp_path / "app.log", *JSON_LINES[:100])
    reader = ResumingReader()
    reader.read_records(tmp_path / "*log*")
    (tmp_path / "a.log").symlink_to(log)
    shutil.copy(log, tmp_path / "app.log.bak")
    append_text(tmp_path / "app.log.part", *JSON_LINES[:5], JSON_LINES[5][:9])
    append_text(log, *JSON_LINES[100:150])
    (tmp_path / "app.log.gz").write_bytes(gzip.compress(log.read_bytes()))
    assert reader.read_records(tmp_path / "*log*") == JSON_LINES[100:150]
    assert reader.read_records(tmp_path / "*log*") == []
    assert ResumingReader().read_records(tmp_path / "*log*") == JSON_LINES[:150]


@pytest.mark.parametrize("shared_count", [0, 3, 100])
def test_files_that_share_their_first_lines_are_distinct(tmp_path, shared_count):
    shared = CSV_LINES[:shared_count]
    first = append_text(tmp_path / "a.csv", HEADER, *shared, *CSV_LINES[200:210])
    reader = ResumingReader()
    reader.read_records(tmp_path / "*.csv")
    append_text(first.rename(tmp_path / "b.csv"), CSV_LINES[210])
    append_text(first, HEADER, *shared, *CSV_LINES[300:320])
    assert reader.read_records(tmp_path / "*.csv") == [CSV_LINES[210], *shared, *CSV_LINES[300:320]]
    assert reader.read_records(tmp_path / "*.csv") == []


def test_parquet_is_identified_by_content(tmp_path):
    pl.DataFrame(ROWS[:200]).write_parquet(tmp_path / "a.parquet")
    arguments = (tmp_path / "*.parquet", tmp_path / "out")
    run_training(*arguments)
    shutil.copy((tmp_path / "a.parquet").rename(tmp_path / "b.parquet"), tmp_path / "c.parquet")
    pl.DataFrame(ROWS[200:]).write_parquet(tmp_path / "a.parquet")
    assert run_training(*arguments)["samples"] == 600
    pl.DataFrame(ROWS[201:]).write_parquet(tmp_path / "a.parquet")
    with pytest.raises(UserError, match="has changed within the 400 rows"):
        run_training(*arguments)


@pytest.mark.parametrize("name", ["app.log", "app.log.1"])
@pytest.mark.parametrize("edit", [slice(1, None), slice(None, -1), slice(None, None, -1), slice(0)])
def test_a_rewritten_file_is_refused(tmp_path, name, edit):
    log = append_text(tmp_path / "app.log", *JSON_LINES[:100])
    append_text(tmp_path / "app.log.1", *JSON_LINES[200:300])
    reader = ResumingReader()
    reader.read_records(tmp_path / "app.log*")
    rotate_log(log, "rename")
    append_text(log, *JSON_LINES[100:200])
    reader.read_records(tmp_path / "app.log*")
    lines = (tmp_path / name).read_text().splitlines(keepends=True)
    (tmp_path / name).write_text("".join(lines[edit]))
    with pytest.raises(UserError, match=f"{name} has changed within the 100 lines"):
        reader.read_records(tmp_path / "app.log*")


def test_lines_after_the_position_may_be_edited(tmp_path):
    path = append_text(tmp_path / "a.jsonl", *JSON_LINES[:10], "bad\n")
    positions = next(open_files(path).read({}, DecodeHints()))().origin.get_resume_positions(10)
    path.write_text("".join(JSON_LINES[:20]))
    assert ResumingReader(positions).read_records(path) == JSON_LINES[10:20]


def test_a_rotation_during_a_run_stops_it(tmp_path):
    log = append_text(tmp_path / "app.log", *JSON_LINES[:10])
    (tasks,) = open_files(log).read_each({}, DecodeHints())
    rotate_log(log, "rename")
    append_text(log, *JSON_LINES[10:20])
    with pytest.raises(OperationalError, match="rotated or replaced during the run"):
        next(tasks)


def test_a_moved_directory_continues_the_source(tmp_path):
    (old := tmp_path / "old").mkdir()
    append_text(old / "a.jsonl", *JSON_LINES[:50])
    append_text(old / "b.jsonl", *JSON_LINES[50:100])
    reader = ResumingReader()
    reader.read_records(old / "*.jsonl")
    assert reader.is_continued_by(old / "a.jsonl", old / "b.jsonl")
    assert not reader.is_continued_by(append_text(tmp_path / "other.jsonl", *JSON_LINES[200:]))
    assert not reader.is_continued_by(shutil.copy(old / "a.jsonl", tmp_path / "copy.jsonl"))
    new = old.rename(tmp_path / "new")
    assert reader.is_continued_by(new / "*.jsonl")
    (new / "a.jsonl").write_text("".join(JSON_LINES[1:50]))
    with pytest.raises(UserError, match="has changed"):
        reader.read_records(new / "*.jsonl")
    (new / "a.jsonl").write_text("".join(JSON_LINES[:50] + JSON_LINES[100:110]))
    assert reader.read_records(new / "*.jsonl") == JSON_LINES[100:110]
    assert list(reader.positions) == [str(old / "a.jsonl"), str(old / "b.jsonl")]


def test_a_moved_directory_resumes_without_a_flag(tmp_path):
    (old := tmp_path / "old").mkdir()
    run_training(write_csv(old / "rows.csv", ROWS[:300]), tmp_path / "out")
    path = write_csv(old.rename(tmp_path / "new") / "rows.csv", ROWS)
    assert select_results(run_training(path, tmp_path / "out")) == select_results(
        run_training(path)
    )


def test_a_position_of_0_2_0_resumes_at_another_path(tmp_path):
    stores = ROOT / "tests/stored/0.2.0"
    reader = ResumingReader(read_latest_update(stores / "auto")["positions"])
    reader.name = "/data/rows.csv"
    path = shutil.copy(stores / "sources/rows.csv", tmp_path / "renamed.csv")
    assert reader.is_continued_by(path)
    assert reader.read_records(path) == path.read_text().splitlines(keepends=True)[451:]
    assert list(reader.positions) == ["/data/rows.csv"]


def test_matching_verifies_one_position_for_each_file(tmp_path, monkeypatch):
    for index in range(200):
        append_text(tmp_path / f"old{index}.csv", HEADER, *CSV_LINES[3 * index : 3 * index + 3])
    reader = ResumingReader()
    assert reader.read_records(tmp_path / "*.csv") == CSV_LINES
    for index in range(200):
        (tmp_path / f"old{index}.csv").rename(tmp_path / f"new{199 - index}.csv")
    offset_counts = []
    compute_checksums = matching.compute_checksums

    def count_offsets(info, options, offsets):
        offset_counts.append(len(offsets))
        return compute_checksums(info, options, offsets)

    monkeypatch.setattr(matching, "compute_checksums", count_offsets)
    assert reader.read_records(tmp_path / "*.csv") == []
    assert offset_counts == [1] * 200


def test_an_unchanged_file_is_not_read_again(tmp_path, monkeypatch):
    path = append_text(tmp_path / "a.jsonl", *JSON_LINES)
    reader = ResumingReader()
    with monkeypatch.context() as clock:
        clock.setattr(time, "time", lambda: path.stat().st_ctime + 5)
        reader.read_records(path)
        with monkeypatch.context() as readers:
            readers.delattr(matching, "compute_checksums")
            readers.delattr(FileReader, "_read_blocks")
            assert reader.read_records(path) == []
        assert reader.read_records(append_text(path, JSON_LINES[0])) == JSON_LINES[:1]
