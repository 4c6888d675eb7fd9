"""A directory as an output.

A commit is one SQLite transaction, which also stores the lines pending for the two logs (the
outbox pattern). They are appended after the transaction, and again on recovery, so the logs
contain only committed lines.
"""

import contextlib
import fcntl
import os
import re
import shutil
import sqlite3
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import IO

from connectors.errors import CorruptDataError, OperationalError, UserError
from connectors.files.feed import UPDATE_LOG, read_last_lines
from connectors.output import Commit, StandbyCheck

REJECT_LOG = "rejects.jsonl"
CHECKPOINT_FILE = "checkpoint.db"
MAX_TRIM_INTERVAL_SECONDS = 3600
_UPDATE_TIME = re.compile(rb'^\{"schema":\d+,.*?"time":"([^"]+)"')
_UPDATE_TIME_SEARCH_BYTES = 2000
# The table and column names are stored. `due` is the outbox: `log` is the log's file name,
# `number` the line's index in its commit, and `start` the byte offset of the commit's first line.
_SCHEMA = """
    pragma page_size = 16384;
    pragma locking_mode = exclusive;
    pragma journal_mode = truncate;
    pragma synchronous = full;
    create table if not exists chunks (key text primary key, value blob not null);
    create table if not exists due (log text, number integer, start integer, line blob);
"""


class DirectoryOutput:
    """An `Output` in a local directory. A second trainer gets an error and does not stand by."""

    is_standing_by = False

    def __init__(self, path: Path, keep_seconds: float) -> None:
        self.path = path
        self._keep_seconds = keep_seconds
        self._next_trim_time = 0.0
        self._resources = contextlib.ExitStack()

    def recover(self, check_standby: StandbyCheck | None = None) -> dict[str, bytes]:
        self.close()
        self._lock_directory()
        with self._convert_errors():
            self._open_database()
            chunks = dict(self._database.execute("select key, value from chunks"))
            if not chunks and _get_file_size(self.path / UPDATE_LOG):
                raise CorruptDataError(f"{self.path / CHECKPOINT_FILE} is missing or empty")
            self._flush_outbox()
        return chunks

    def archive_corrupt_checkpoint(self) -> None:
        with self._convert_errors():
            self._database.close()
            timestamp = time.time_ns()
            for path in self.path.glob(f"{CHECKPOINT_FILE}*"):
                path.rename(path.with_name(f"damaged-{timestamp}-{path.name}"))
            self._open_database()

    def commit(self, commit: Commit) -> None:
        with self._convert_errors():
            self._write_transaction(commit)
            self._flush_outbox()
            if commit.messages and time.time() > self._next_trim_time:
                self._trim_update_log(len(commit.messages))

    def close(self) -> None:
        self._resources.close()

    def _lock_directory(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._directory_fd = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
            self._resources.callback(os.close, self._directory_fd)
            fcntl.flock(self._directory_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"another trainer is writing to {self.path}; stop it, or choose another output"
            ) from None
        except OSError as error:
            raise UserError(
                f"cannot use {self.path} as the output directory: {error.strerror}"
            ) from None

    def _open_database(self) -> None:
        self._database = sqlite3.connect(self.path / CHECKPOINT_FILE, check_same_thread=False)
        self._resources.callback(self._database.close)
        self._database.executescript(_SCHEMA)
        for log_name in (UPDATE_LOG, REJECT_LOG):
            self._prepare_log(log_name)
        os.fsync(self._directory_fd)

    def _prepare_log(self, log_name: str) -> None:
        """Create the log. If it was truncated or deleted, move its pending lines to its end."""
        with open(self.path / log_name, "a+b") as file:
            query = "select max(start) from due where log = ?"
            (start,) = self._database.execute(query, (log_name,)).fetchone()
            if start is not None and start <= file.tell():
                return
            if file.tell():
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":
                    file.write(b"\n")
            with self._database as database:
                database.execute("update due set start = ? where log = ?", (file.tell(), log_name))

    def _write_transaction(self, commit: Commit) -> None:
        """Write the chunks and replace the outbox, in one transaction."""
        with self._database as database:
            for key, value in commit.chunks.items():
                if value is None:
                    database.execute("delete from chunks where key = ?", (key,))
                else:
                    database.execute("replace into chunks values (?, ?)", (key, value))
            database.execute("delete from due")
            for log_name, lines in ((UPDATE_LOG, commit.messages), (REJECT_LOG, commit.rejects)):
                start = _get_file_size(self.path / log_name)
                rows = ((log_name, index, start, line) for index, line in enumerate(lines))
                database.executemany("insert into due values (?, ?, ?, ?)", rows)

    def _flush_outbox(self) -> None:
        """Append the outbox's lines to the logs. Idempotent."""
        query = "select start, line from due where log = ? order by number"
        for log_name in (UPDATE_LOG, REJECT_LOG):
            if rows := self._database.execute(query, (log_name,)).fetchall():
                start = rows[0][0]
                content = b"".join(line + b"\n" for _, line in rows)
                _complete_append(self.path / log_name, start, content)

    def _trim_update_log(self, latest_line_count: int) -> None:
        """Delete updates older than `keep_seconds`, once they are half of the log's bytes."""
        self._next_trim_time = time.time() + min(self._keep_seconds / 4, MAX_TRIM_INTERVAL_SECONDS)
        path = self.path / UPDATE_LOG
        trimmed_path = path.with_suffix(".new")
        with open(path, "rb") as file:
            expired_size = self._count_expired_bytes(file, latest_line_count)
            if 2 * expired_size < _get_file_size(path):
                return
            with self._database as database:
                database.execute("delete from due")
            file.seek(expired_size)
            with open(trimmed_path, "wb") as trimmed_file:
                shutil.copyfileobj(file, trimmed_file)
                _sync_file(trimmed_file)
        trimmed_path.replace(path)
        os.fsync(self._directory_fd)

    def _count_expired_bytes(self, file: IO[bytes], latest_line_count: int) -> int:
        """Return the size of the log's expired prefix, which never includes the latest update."""
        latest_size = sum(len(line) + 1 for line in read_last_lines(file, latest_line_count))
        latest_start = file.seek(0, os.SEEK_END) - latest_size
        expired_size = file.seek(0)
        while file.tell() < latest_start:
            if match := _UPDATE_TIME.search(file.readline(), 0, _UPDATE_TIME_SEARCH_BYTES):
                publish_time = datetime.fromisoformat(match[1].decode()).timestamp()
                if time.time() - publish_time < self._keep_seconds:
                    break
                expired_size = file.tell()
        return expired_size

    @contextlib.contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            raise OperationalError(
                f"cannot write to {self.path}: {error}. The last commit is intact; "
                "fix the cause and run the same command again"
            ) from None
        except sqlite3.DatabaseError as error:
            raise CorruptDataError(f"{self.path / CHECKPOINT_FILE}: {error}") from None


def _complete_append(path: Path, start: int, content: bytes) -> None:
    """Make the file end with `content` at offset `start`, writing only the missing bytes."""
    with open(path, "a+b") as file:
        file.seek(start)
        written = file.read()
        if not content.startswith(written):  # A power failure can leave zero bytes.
            file.truncate(start)
            written = b""
        file.write(content[len(written) :])
        _sync_file(file)


def _sync_file(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
