"""Reads one regular file from its stored position."""

import functools
import io
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from connectors.data.block import Block, DecodeHints, DecodeTask
from connectors.data.from_python import decode_dicts
from connectors.errors import OperationalError
from connectors.files.content import (
    FileInfo,
    compute_signature,
    get_read_function,
    inspect_file,
    is_compressed,
    open_content,
    report_read_errors,
)
from connectors.files.growth import GrowthPolicy, OpenWriters
from connectors.files.origins import StreamOrigin
from connectors.files.positions import FileIdentity, add_identity
from connectors.files.text_reader import TextStream, read_text
from connectors.formats.csv_dialect import ReadOptions
from connectors.positions import Position


@dataclass
class FileReader:
    """What the files of one read share."""

    hints: DecodeHints
    options: ReadOptions
    writers: OpenWriters

    def read_file(self, info: FileInfo, key: str, saved: Position | None) -> Iterator[DecodeTask]:
        """Yield a task for each block after `saved`. Their positions are stored under `key`."""
        signature = info.signature
        last_task = None
        is_unchanged = saved and signature and saved.get("signature") == signature
        if not is_unchanged:
            with report_read_errors(str(info.path)), open(info.path, "rb") as file:
                self._check_not_replaced(info, file)
                growth = GrowthPolicy(file.fileno(), self.writers, _is_appended_by_line(saved))
                # One block of lookahead shows which is the last.
                for task in self._read_blocks(info, file, saved, growth):
                    if last_task:
                        yield _attach_identity(last_task, FileIdentity(key, info, None))
                    last_task = task
            if growth.has_deferred:
                signature = ""
        if last_task:
            yield _attach_identity(last_task, FileIdentity(key, info, signature))
        elif saved and (position := add_identity(saved, key, info, signature)) != saved:
            yield functools.partial(_build_empty_block, key, position)

    def _check_not_replaced(self, info: FileInfo, file: io.BufferedReader) -> None:
        """A rotation since the files were matched would apply a position to the wrong content."""
        if info.signature and compute_signature(os.fstat(file.fileno())) == info.signature:
            return
        with open(info.path, "rb") as current_file:
            current = inspect_file(info.path, current_file, self.options)
        if info.fingerprint not in current.fingerprints:
            raise OperationalError(
                f"{info.path} was rotated or replaced during the run; run the command again"
            )

    def _read_blocks(
        self, info: FileInfo, file: io.BufferedReader, saved: Position | None, growth: GrowthPolicy
    ) -> Iterator[DecodeTask]:
        name = str(info.path)
        if info.footer_crc is not None:
            from connectors.files.parquet_reader import read_parquet  # Slow to import.

            return read_parquet(info.path, name, info.footer_crc, saved)
        may_grow = self.options.is_resumable and not is_compressed(file)
        read = get_read_function(file, open_content(file, self.options))
        stream = TextStream(name, read, should_defer=growth.should_defer if may_grow else None)
        return read_text(stream, saved, self.hints, self.options)


def _is_appended_by_line(saved: Position | None) -> bool:
    return saved is not None and "signature" in saved and "unfinished" not in saved


def _attach_identity(task: DecodeTask, identity: FileIdentity) -> DecodeTask:
    return functools.partial(_decode_with_identity, task, identity)


def _decode_with_identity(task: DecodeTask, identity: FileIdentity) -> Block:
    block = task()
    assert isinstance(block.origin, StreamOrigin)
    block.origin.identity = identity
    return block


def _build_empty_block(key: str, position: Position) -> Block:
    """Return a block that only updates a position."""
    origin = StreamOrigin(
        location={"source": key},
        number_key="row",
        numbers=np.zeros(0, np.int64),
        start_position=position,
    )
    return Block.from_decoded(decode_dicts([]), origin)
