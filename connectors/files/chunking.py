"""Splits a stream of text into chunks of whole lines. A stored position counts their bytes."""

import codecs
import itertools
import logging
import re
from collections.abc import Callable, Iterator

from crc32c import crc32c

from connectors.data.block import MAX_RECORD_BYTES
from connectors.errors import UserError
from connectors.positions import Position

log = logging.getLogger(__name__)
CHUNK_BYTES = 3 << 20
HEAD_BYTES = 1 << 19
Read = Callable[[int], bytes]
Chunks = Iterator[tuple[bytes, bool]]  # Each chunk, and whether it is the last.


def read_head(read: Read, count_lines_needed: Callable[[bytes], int] = lambda head: 1) -> bytes:
    head = read(HEAD_BYTES)
    while head.count(b"\n") < count_lines_needed(head):
        if len(head) > MAX_RECORD_BYTES or not (data := read(HEAD_BYTES)):
            break
        head += data
    return head


def normalize_stream(head: bytes, read: Read) -> tuple[bytes, Read]:
    """Remove a byte order mark, and convert CR line endings to LF."""
    if _has_cr_line_endings(head):
        head = head.replace(b"\r", b"\n").removeprefix(codecs.BOM_UTF8)
        return head, lambda size: read(size).replace(b"\r", b"\n")
    return head.removeprefix(codecs.BOM_UTF8), read


def _has_cr_line_endings(head: bytes) -> bool:
    if not re.search(rb"\r[^\r\n]", head[: head.find(b"\n", 4096)]):
        return False
    return head.count(b"\r") > 2 * (head.count(b"\r\n") // 4 + head.count(b"\n") // 8)


def split_chunks(head: bytes, read: Read, chunk_size: int) -> Chunks:
    """Yield whole lines. A line is truncated one byte after MAX_RECORD_BYTES."""
    data = head
    partial_line = b""
    while True:
        end = data.rfind(b"\n") + 1
        if end and len(partial_line) + (first_end := data.find(b"\n")) > MAX_RECORD_BYTES:
            partial_line = (partial_line + data[:first_end])[: MAX_RECORD_BYTES + 1]
            data = data[first_end:]
            end -= first_end
        if end:
            if partial_line:
                yield b"".join((partial_line, memoryview(data)[:end])), False
            else:
                yield data[:end], False
            partial_line = data[end:]
        elif len(partial_line) <= MAX_RECORD_BYTES:
            partial_line = (partial_line + data)[: MAX_RECORD_BYTES + 1]
        data = read(chunk_size)
        if not data:
            yield partial_line, True
            return


def advance_position(position: Position, data: bytes | memoryview, line_count: int) -> Position:
    return {
        "line": position["line"] + line_count,
        "byte": position["byte"] + len(data),
        "crc32c": crc32c(data, position["crc32c"]),
    }


def skip_to_position(
    saved: Position, chunks: Chunks, name: str, is_malformed: Callable[[bytes], bool]
) -> tuple[Position, Chunks]:
    """Verify the content before `saved`, and return the position and the chunks to resume with.

    If `saved` is inside a line that has since been extended, the line is read again if its
    fragment `is_malformed`, and so was rejected. Otherwise the rest of the line is skipped.
    """
    remaining = saved["byte"]
    crc = 0
    for chunk, is_final in chunks:
        if len(chunk) < remaining:
            crc = crc32c(chunk, crc)
            remaining -= len(chunk)
            continue
        if crc32c(memoryview(chunk)[:remaining], crc) != saved["crc32c"]:
            break
        position = Position(line=saved["line"], byte=saved["byte"], crc32c=saved["crc32c"])
        start = remaining
        if saved.get("unfinished") and chunk[start : start + 1] not in b"\r\n":
            line_start = chunk.rfind(b"\n", 0, start) + 1
            if is_malformed(chunk[line_start:start]):
                position["byte"] -= start - line_start
                position["crc32c"] = crc32c(memoryview(chunk)[:line_start], crc)
                start = line_start
            else:
                log.warning(
                    "%s, line %d was read before it was complete; skipping the rest of that line",
                    name,
                    saved["line"] + 1,
                )
                start = chunk.find(b"\n", start) + 1 or len(chunk)
                position = advance_position(position, chunk[remaining:start], 1)
        return position, itertools.chain([(chunk[start:], is_final)], chunks)
    raise make_changed_error(name, saved)


def make_changed_error(name: str, saved: Position) -> UserError:
    if "row" in saved:
        extent = f"{saved['row']:,} rows"
    else:
        extent = f"{saved['line'] + ('unfinished' in saved):,} lines"
    return UserError(
        f"{name} has changed within the {extent} that the model has learned; restore it, "
        "give it a new name and pass --continue, or start a new model with --fresh. "
        f"If it was rotated, include the rotated files in the source, as in '{name}*'"
    )
