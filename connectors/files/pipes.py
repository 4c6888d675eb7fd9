"""Streams that can be read only once: standard input, named pipes and descriptor paths."""

import io
import os
import select
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from connectors.data.block import DecodeHints, DecodeTask
from connectors.files.chunking import CHUNK_BYTES
from connectors.files.content import PARQUET_MAGIC, open_content, report_read_errors
from connectors.files.positions import DESCRIPTOR_PATH
from connectors.files.text_reader import TextStream, read_text
from connectors.formats.csv_dialect import ReadOptions
from connectors.positions import Positions
from connectors.source import Source

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

BUSY_WRITER_BYTES = 4096  # After a shorter read, more data is unlikely to follow at once.
BUSY_WRITER_TIMEOUT_SECONDS = 0.005


class StandardInputSource(Source):
    name = "standard input"  # Checkpoints store it.
    is_pipe = True

    def __init__(self, options: ReadOptions) -> None:
        self.options = options

    def read(self, positions: Positions, hints: DecodeHints) -> Iterator[DecodeTask]:
        with report_read_errors(self.name):
            descriptor = sys.stdin.fileno()
        yield from _read_descriptor(descriptor, self.name, hints, self.options)


def is_pipe_path(path: Path) -> bool:
    is_stream = path.is_fifo() or path.is_char_device()
    return is_stream or bool(DESCRIPTOR_PATH.fullmatch(str(path)))


def read_pipe_path(path: Path, hints: DecodeHints, options: ReadOptions) -> Iterator[DecodeTask]:
    name = f"pipe {path}"  # Not a path, so that no file is matched to its position.
    with report_read_errors(name), open(path, "rb") as file:
        if file.seekable() and os.pread(file.fileno(), len(PARQUET_MAGIC), 0) == PARQUET_MAGIC:
            from connectors.files.parquet_reader import read_parquet  # Slow to import.

            yield from read_parquet(path, name, 0, None)
        else:
            yield from _read_descriptor(file.fileno(), name, hints, options)


def _read_descriptor(
    descriptor: int, name: str, hints: DecodeHints, options: ReadOptions
) -> Iterator[DecodeTask]:
    with report_read_errors(name):
        # Not sys.stdin's own buffer, whose lock a blocked reader would hold at exit.
        file: io.BufferedReader = io.BufferedReader(_CoalescingReader(descriptor), CHUNK_BYTES)
        stream = TextStream(name, open_content(file, options).read1, is_live=True)
        yield from read_text(stream, None, hints, options)


class _CoalescingReader(io.RawIOBase):
    """Returns all the pending data in one read, where a pipe returns at most 64 KiB."""

    def __init__(self, descriptor: int) -> None:
        self.file = io.FileIO(descriptor, closefd=False)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        total_size = self.file.readinto(view) or 0
        while BUSY_WRITER_BYTES <= total_size < len(view):
            if not select.select([self.file], [], [], BUSY_WRITER_TIMEOUT_SECONDS)[0]:
                break
            if not (size := self.file.readinto(view[total_size:])):
                break
            total_size += size
        return total_size
