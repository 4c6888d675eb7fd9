"""Paths and globs as a source."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path

from connectors.data.block import DecodeHints, DecodeTask
from connectors.errors import UserError
from connectors.files.content import FileInfo, inspect_file, report_read_errors
from connectors.files.growth import OpenWriters
from connectors.files.matching import Matches, check_rewrites, match_files, remove_copies
from connectors.files.pipes import is_pipe_path, read_pipe_path
from connectors.files.positions import StoredFile, create_key, load_stored_files
from connectors.files.reader import FileReader
from connectors.formats.csv_dialect import ReadOptions
from connectors.positions import Positions
from connectors.source import Source


class FileSource(Source):
    """Paths and globs, read in the order given."""

    def __init__(self, patterns: Sequence[str], options: ReadOptions) -> None:
        paths = (path for pattern in patterns for path in _expand_pattern(pattern))
        self.paths = list(dict.fromkeys(paths))
        self.name = ", ".join(os.path.abspath(pattern) for pattern in patterns)
        self.options = options
        self.pipe_paths = set(filter(is_pipe_path, self.paths))
        self.is_pipe = bool(self.pipe_paths)
        self.located_paths: dict[str, str] = {}  # By key, as `is_continuation_of` found them.

    def is_continuation_of(self, stored_name: str, positions: Positions) -> bool:
        """Return True for the same name, or if a file of the stored source is now in this one."""
        if self.is_pipe:
            return False
        stored = load_stored_files(positions)
        if stored_name == self.name and all(entry.fingerprint for entry in stored):
            return True
        files, matches = self._match_files(stored)
        # The join rewinds to positions that, if 0.2.0 stored them, may identify no content.
        self.located_paths = {
            entry.key: str(info.path) for info, entry in matches.items() if not entry.fingerprint
        }
        if stored_name == self.name:
            return True
        inodes = {info.inode for info in files}
        paths = set(map(str, self.paths))
        matched = set(matches.values())
        return any(
            entry in matched and (entry.path in paths or not _exists_outside(entry.path, inodes))
            for entry in _select_by_source(stored, stored_name)
        )

    def read(self, positions: Positions, hints: DecodeHints) -> Iterator[DecodeTask]:
        for tasks in self.read_each(positions, hints):
            yield from tasks

    def read_each(self, positions: Positions, hints: DecodeHints) -> list[Iterator[DecodeTask]]:
        """Return one lazy iterator for each file, in the order that `read` uses.

        The iterators may be consumed in any order. Each holds its file open until it ends.
        A copy of another file has no iterator.
        """
        stored = load_stored_files(positions)
        for entry in stored:
            entry.path = self.located_paths.get(entry.key, entry.path)
        files, matches = self._match_files(stored)
        check_rewrites(files, stored, matches)
        file_reader = FileReader(hints, self.options, OpenWriters())
        readers = {path: read_pipe_path(path, hints, self.options) for path in self.pipe_paths}
        renamed_paths = set()
        for info in files:
            match = matches.get(info)
            key = match.key if match else create_key(str(info.path), positions)
            readers[info.path] = file_reader.read_file(info, key, positions.get(key))
            if match and os.path.basename(match.path) != info.path.name:
                renamed_paths.add(info.path)
        # The rest of a rotated file is older than the file that replaced it.
        paths = sorted(self.paths, key=lambda path: path not in renamed_paths)
        return [readers[path] for path in paths if path in readers]

    def _match_files(self, stored: list[StoredFile]) -> tuple[list[FileInfo], Matches]:
        files = []
        for path in self.paths:
            if path not in self.pipe_paths:
                with report_read_errors(str(path)), open(path, "rb") as file:
                    files.append(inspect_file(path, file, self.options))
        if self.options.is_resumable:
            files = remove_copies(files, self.options)
        return files, match_files(files, stored, self.options)


def _select_by_source(stored: list[StoredFile], source_name: str) -> list[StoredFile]:
    """Exclude the files of earlier sources, and of the label source."""
    patterns = set(source_name.split(", "))
    globs = [pattern for pattern in patterns if glob.has_magic(pattern)]
    return [
        entry
        for entry in stored
        if entry.path in patterns
        or entry.path == source_name
        or any(fnmatch.fnmatch(entry.path, pattern.replace("**/", "*")) for pattern in globs)
    ]


def _exists_outside(path: str, inodes: set[tuple[int, int]]) -> bool:
    try:
        status = os.stat(path)
    except OSError:
        return False
    return (status.st_dev, status.st_ino) not in inodes


def _expand_pattern(pattern: str) -> list[Path]:
    """Return the absolute paths that a path or a glob names, in natural order."""
    path = Path(pattern).expanduser()
    if path.is_dir():
        raise UserError(f"{pattern} is a directory; name its files, as in '{path / '*.csv'}'")
    names = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)
    if not names:
        siblings = os.listdir(path.parent) if path.parent.is_dir() else []
        matches = get_close_matches(path.name, siblings, 1)
        fix = f"did you mean {path.parent / matches[0]}?" if matches else "check the path"
        raise UserError(f"no such file: {pattern}; {fix}")
    return [Path(os.path.abspath(name)) for name in sorted(names, key=_get_natural_sort_key)]


def _get_natural_sort_key(name: str) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
