"""Decides whether to leave a file's unterminated last record for a later run."""

import contextlib
import functools
import os
import stat
import time
from dataclasses import dataclass

from connectors.formats.text_format import Completeness

IDLE_SECONDS = 600  # A file that no process has open is finished after this long without a write.


class OpenWriters:
    """The files that are open for writing, as far as Linux's /proc shows them to this user."""

    @functools.cached_property
    def inodes(self) -> set[tuple[int, int]]:
        inodes = set()
        for process_id in filter(str.isdecimal, _list_directory("/proc")):
            for descriptor in _list_directory(f"/proc/{process_id}/fd"):
                link = f"/proc/{process_id}/fd/{descriptor}"
                with contextlib.suppress(OSError):
                    # The link's permission bits are the descriptor's access mode; see proc(5).
                    if os.lstat(link).st_mode & stat.S_IWUSR:
                        status = os.stat(link)
                        inodes.add((status.st_dev, status.st_ino))
        return inodes


def _list_directory(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []


@dataclass
class GrowthPolicy:
    descriptor: int
    writers: OpenWriters
    is_appended_by_line: bool  # An earlier run read this file to its end, which was a newline.
    has_deferred: bool = False

    def should_defer(self, completeness: Completeness) -> bool:
        """Call at the end of the file, with the classification of its last record."""
        if completeness is Completeness.COMPLETE:
            return False
        status = os.fstat(self.descriptor)
        has_grown = status.st_size > os.lseek(self.descriptor, 0, os.SEEK_CUR)
        is_recent = time.time() - status.st_mtime < IDLE_SECONDS
        may_be_incomplete = completeness is not Completeness.UNKNOWN or self.is_appended_by_line
        self.has_deferred = (
            has_grown
            or (is_recent and may_be_incomplete)
            or (status.st_dev, status.st_ino) in self.writers.inodes
        )
        return self.has_deferred
