"""A pipe is read once, and has no position to resume from."""

import os
import threading

import pytest

from connectors.errors import UserError
from tests.connectors.files.helpers import JSON_LINES, ResumingReader, append_text, open_files
from tests.support import run_training


def start_pipe(path, text):
    if not path.exists():
        os.mkfifo(path)
    threading.Thread(target=path.write_text, args=(text,), daemon=True).start()
    return path


def test_a_pipe_is_read_from_its_start_and_continues_no_source(tmp_path):
    reader = ResumingReader()
    for _ in range(2):
        assert reader.read_records(start_pipe(tmp_path / "fifo", "".join(JSON_LINES))) == JSON_LINES
    assert open_files(tmp_path / "fifo").is_pipe
    assert not reader.is_continued_by(tmp_path / "fifo")
    path = append_text(tmp_path / "a.jsonl", *JSON_LINES)
    assert not open_files(path).is_pipe
    with open(path) as file:
        assert open_files(f"/dev/fd/{file.fileno()}").is_pipe
    assert reader.read_records(path) == JSON_LINES


def test_a_second_run_on_a_pipe_needs_a_flag(tmp_path):
    run_training(start_pipe(tmp_path / "fifo", "".join(JSON_LINES)), tmp_path / "out")
    with pytest.raises(UserError, match="--continue"):
        run_training(start_pipe(tmp_path / "fifo", "".join(JSON_LINES)), tmp_path / "out")
