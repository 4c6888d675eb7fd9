"""A half-written last line is learned once, when it is complete."""

import os
import sys
import time

import pytest

from connectors.files.growth import IDLE_SECONDS
from tests.connectors.files.helpers import (
    CSV_LINES,
    HEADER,
    JSON_LINES,
    ROWS,
    ResumingReader,
    append_text,
)
from tests.support import run_training, select_results

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
GROWING_FILES = {
    "json": ["", *JSON_LINES[:60]],
    "label last": [HEADER, *CSV_LINES[:60]],
    "crlf": [line.replace("\n", "\r\n") for line in [HEADER, *CSV_LINES[:60]]],
    "category last": ["y,a,job\n", *(f"{r['y']},{r['a']},{r['job']}\n" for r in ROWS[:60])],
    "fixed decimals": ["y,b\n", *(f"{r['y']},{r['b']:.2f}\n" for r in ROWS[:60])],
    "multiline": ["y,note\n", *(f'{r["y"]},"{r["job"]}\né {r["a"]}"\n' for r in ROWS[:60])],
}
LIBSVM_LINES = [f"{row['y']} 1:{row['a']} 2:{row['b']}\n" for row in ROWS[:60]]


def mark_idle(path):
    modified_time = time.time() - 2 * IDLE_SECONDS
    os.utime(path, (modified_time, modified_time))


@pytest.mark.parametrize("name", GROWING_FILES)
def test_a_line_truncated_at_any_byte_is_read_once_when_complete(tmp_path, name):
    lines = [line.encode() for line in GROWING_FILES[name]]
    path = tmp_path / "rows"
    for length in range(1, len(lines[50])):
        path.write_bytes(b"".join(lines[:50]) + lines[50][:length])
        reader = ResumingReader()
        records = reader.read_records(path)
        path.write_bytes(b"".join(lines))
        records += reader.read_records(path)
        assert records == [line.replace("\r", "") for line in GROWING_FILES[name][1:]], length


def test_a_file_that_grew_by_whole_lines_may_end_inside_a_number(tmp_path):
    path = append_text(tmp_path / "rows", *LIBSVM_LINES[:50])
    reader = ResumingReader()
    records = reader.read_records(path)
    for character in "".join(LIBSVM_LINES[50:52]):
        records += reader.read_records(append_text(path, character))
    assert records == LIBSVM_LINES[:52]


@needs_proc
def test_a_last_line_is_deferred_while_a_writer_has_the_file_open(tmp_path, caplog):
    reader = ResumingReader()
    with open(tmp_path / "rows", "w") as file:
        file.write("".join(LIBSVM_LINES)[:-2])
        file.flush()
        mark_idle(file.name)
        assert reader.read_records(file.name) == LIBSVM_LINES[:-1]
        assert "line 60 is not terminated" in caplog.text
        file.write(LIBSVM_LINES[-1][-2:])
    assert reader.read_records(file.name) == LIBSVM_LINES[-1:]


@pytest.mark.parametrize("lines", [*GROWING_FILES.values(), ["", *LIBSVM_LINES]], ids=len)
def test_a_finished_file_needs_no_final_newline(tmp_path, lines):
    path = append_text(tmp_path / "rows", "".join(lines).rstrip())
    assert len(ResumingReader().read_records(path)) == 60


def test_a_completed_line_gives_the_model_of_one_run(tmp_path):
    path = append_text(tmp_path / "rows.csv", HEADER, *CSV_LINES[:300], CSV_LINES[300][:7])
    assert run_training(path, tmp_path / "out")["rejected"] == 0
    append_text(path, CSV_LINES[300][7:], *CSV_LINES[301:])
    assert select_results(run_training(path, tmp_path / "out")) == select_results(
        run_training(path)
    )


@pytest.mark.parametrize("length", [7, -2])
def test_a_rejected_fragment_is_learned_once_it_is_completed(tmp_path, length):
    path = append_text(tmp_path / "rows.csv", HEADER, *CSV_LINES[:300], CSV_LINES[300][:length])
    mark_idle(path)
    assert run_training(path, tmp_path / "out")["rejected"] == 1
    append_text(path, CSV_LINES[300][length:], *CSV_LINES[301:])
    assert run_training(path, tmp_path / "out")["checksum"] == run_training(path)["checksum"]
    assert run_training(append_text(path, CSV_LINES[0]), tmp_path / "out")["new_samples"] == 1


def test_a_learned_fragment_is_not_learned_again(tmp_path, caplog):
    path = append_text(tmp_path / "rows", *LIBSVM_LINES[:50], "1 1:2")
    reader = ResumingReader()
    assert len(reader.read_records(path)) == 51
    assert reader.read_records(append_text(path, "5 2:")) == []
    assert reader.read_records(append_text(path, "3\n", LIBSVM_LINES[50])) == LIBSVM_LINES[50:51]
    assert "line 51 was read before it was complete" in caplog.text
    assert reader.read_records(append_text(path, LIBSVM_LINES[51])) == LIBSVM_LINES[51:52]
    assert reader.positions[str(path)]["line"] == 53
