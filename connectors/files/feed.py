"""Read the update log of a directory output."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from connectors.errors import BrokerUnavailableError

UPDATE_LOG = "updates.jsonl"
FINGERPRINT_BYTES = 64  # The end of an update contains its CRC.
READ_BYTES = 1 << 22
POLL_INTERVAL_SECONDS = 0.01


class DirectoryFeed:
    """An `UpdateFeed` over the lines of a directory's update log."""

    detects_end = True

    def __init__(self, directory: Path) -> None:
        self.path = directory.absolute() / UPDATE_LOG
        self._file: IO[bytes] | None = None
        self._fingerprint = b""  # The last bytes read. They change if the log is overwritten.

    @property
    def exists(self) -> bool:
        return os.path.exists(self.path)

    def read_tail(self, count: int) -> list[bytes]:
        self.seek_to_start()
        with self._convert_errors():
            lines = read_last_lines(self._file, count) if self._file else []
        if lines:
            self._fingerprint = lines[-1][-FINGERPRINT_BYTES:] + b"\n"
        return lines

    def seek_to_start(self) -> None:
        self.close()
        self._fingerprint = b""
        with self._convert_errors(), contextlib.suppress(FileNotFoundError):
            self._file = open(self.path, "rb")  # noqa: SIM115

    def poll_messages(self, timeout: float) -> list[bytes] | None:
        """See `UpdateFeed`. Read a trimmed, truncated or replaced log again from its start."""
        deadline = time.monotonic() + timeout
        with self._convert_errors():
            while True:
                if self._is_overwritten():
                    self.seek_to_start()
                if lines := self._read_complete_lines():
                    self._fingerprint = lines[-1][-FINGERPRINT_BYTES:]
                    return [line.rstrip() for line in lines]
                if self._is_replaced():
                    self.seek_to_start()
                elif time.monotonic() >= deadline:
                    return None
                else:
                    time.sleep(POLL_INTERVAL_SECONDS)

    def _read_complete_lines(self) -> list[bytes]:
        if not self._file:
            return []
        lines = self._file.readlines(READ_BYTES)
        if lines and not lines[-1].endswith(b"\n"):
            partial_line = lines.pop()
            self._file.seek(-len(partial_line), os.SEEK_CUR)
        return lines

    def _is_overwritten(self) -> bool:
        if not self._file:
            return False
        size = len(self._fingerprint)
        return os.pread(self._file.fileno(), size, self._file.tell() - size) != self._fingerprint

    def _is_replaced(self) -> bool:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return False
        return not self._file or not os.path.samestat(os.fstat(self._file.fileno()), status)

    @contextlib.contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BrokerUnavailableError(f"cannot read {self.path}: {error.strerror}") from None

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


def read_last_lines(file: IO[bytes], count: int) -> list[bytes]:
    """Return the last `count` complete lines without their newlines, and seek past them."""
    file_size = file.seek(0, os.SEEK_END)
    read_size = 1 << 16
    while True:
        start = file.seek(max(file_size - read_size, 0))
        *lines, partial_line = file.read(file_size - start).split(b"\n")
        if start == 0 or len(lines) > count:
            file.seek(file_size - len(partial_line))
            return lines[-count:]
        read_size *= 4
