"""Frames a stream of text into raw batches, and pairs each with its format's decoder."""

import codecs
import functools
import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from connectors.data.block import Block, DecodeHints, DecodeTask
from connectors.data.records import Records
from connectors.files.chunking import (
    CHUNK_BYTES,
    HEAD_BYTES,
    Chunks,
    Read,
    advance_position,
    normalize_stream,
    read_head,
    skip_to_position,
    split_chunks,
)
from connectors.files.last_line import LastLineClassifier, ShouldDefer
from connectors.files.origins import LineOrigin
from connectors.formats import detection
from connectors.formats.csv_dialect import ReadOptions
from connectors.formats.decoder import Decoder
from connectors.formats.framing import FramedRecords, frame_records
from connectors.native.jit import Ints
from connectors.positions import Position
from connectors.source import RawBatch

log = logging.getLogger(__name__)
TYPE_INFERENCE_LINE_COUNT = 128  # A table's first block has enough rows to infer the field types.
DEFERRED_MESSAGE = (
    "%s, line %d is not terminated and may be half written, so it is left for a later run; "
    "if it is complete, append a newline"
)


@dataclass
class TextStream:
    name: str
    read: Read  # Returns about the requested size; less only at the end, unless `is_live`.
    is_live: bool = False
    # Decides whether an unterminated last record is left for a later run.
    should_defer: ShouldDefer | None = None


def read_text(
    stream: TextStream, saved: Position | None, hints: DecodeHints, options: ReadOptions
) -> Iterator[DecodeTask]:
    """Yield a task for each block of `stream` after the position `saved`."""
    reader = _BatchReader(stream, options)
    # A block that is no larger than the head is parsed without importing polars.
    stream_hints = DecodeHints(min_table_bytes=len(reader.head) + 2)
    decoder = reader.text_format.decoder
    for batch in reader.read_batches(saved):
        yield functools.partial(_decode_batch, decoder, batch, stream_hints, hints)


def _decode_batch(
    decoder: Decoder, batch: RawBatch, stream_hints: DecodeHints, model_hints: DecodeHints
) -> Block:
    """Decode with the stream's own retry state, and the model's current field types."""
    stream_hints.numeric_fields = model_hints.numeric_fields
    return decoder.decode(batch, stream_hints)


class _BatchReader:
    """The constructor reads the head of the stream and detects its format."""

    def __init__(self, stream: TextStream, options: ReadOptions) -> None:
        self.stream = stream
        self.options = options
        head = read_head(stream.read, self._count_required_lines)
        detection.check_magic_bytes(head, stream.name)
        head, self.read = normalize_stream(head, stream.read)
        is_whole_stream = not stream.is_live and len(head) < HEAD_BYTES - len(codecs.BOM_UTF8)
        sample = head if is_whole_stream else head[: head.rfind(b"\n") + 1 or None]
        self.text_format = detection.create_format(sample, stream.name, options)
        if self.text_format.column_count and not stream.is_live:
            head = _extend_head(head, self.read)
        self.head = head
        line_count = self.text_format.header_line_count
        header_lines = head.split(b"\n", line_count)[:line_count]
        self.header_size = sum(len(line) + 1 for line in header_lines)
        self.classifier = LastLineClassifier(self.text_format, head[self.header_size :])

    def read_batches(self, saved: Position | None) -> Iterator[RawBatch]:
        position, chunks = self._open_chunks(saved)
        separator = self.text_format.separator
        column_count = self.text_format.column_count
        keep_empty_rows = self.options.keep_empty_rows
        remainder = b""  # A record whose quote was still open at the end of the last chunk.
        for chunk, is_final in chunks:
            chunk = remainder + chunk if remainder else chunk
            if is_final and chunk:
                chunk = self._trim_deferred_record(chunk, position)
            is_unterminated = is_final and bool(chunk) and not chunk.endswith(b"\n")
            if is_unterminated:
                chunk += b"\n"
            framed = frame_records(chunk, is_final, separator, column_count, keep_empty_rows)
            remainder = chunk[framed.byte_count :]
            end_position = _advance_past_records(position, framed, is_unterminated)
            batch = self._build_batch(framed, position, end_position)
            if len(batch.records):
                yield batch
            position = end_position

    def _count_required_lines(self, head: bytes) -> int:
        return detection.count_required_lines(head, self.options) if self.stream.is_live else 1

    def _open_chunks(self, saved: Position | None) -> tuple[Position, Chunks]:
        """Return the position of the first unread record, and the chunks from there on."""
        chunk_size = _compute_chunk_size(self.text_format.column_count)
        if saved and saved["byte"] > self.header_size:
            chunks = split_chunks(self.head, self.read, chunk_size)
            return skip_to_position(saved, chunks, self.stream.name, self.classifier.is_malformed)
        position = advance_position(
            Position(line=0, byte=0, crc32c=0),
            self.head[: self.header_size],
            self.text_format.header_line_count,
        )
        return position, split_chunks(self.head[self.header_size :], self.read, chunk_size)

    def _trim_deferred_record(self, tail: bytes, position: Position) -> bytes:
        if not self.stream.should_defer:
            return tail
        end = self.classifier.find_readable_end(tail, self.stream.should_defer)
        if end < len(tail):
            line_number = position["line"] + tail.count(b"\n", 0, end) + 1
            log.warning(DEFERRED_MESSAGE, self.stream.name, line_number)
        return tail[:end]

    def _build_batch(self, framed: FramedRecords, start: Position, end: Position) -> RawBatch:
        records = framed.records
        rows = _select_data_rows(records, self.text_format.comment_marks)
        records = Records(records.data, records.starts[rows], records.ends[rows])
        origin = LineOrigin(
            location={"source": self.stream.name},
            numbers=start["line"] + framed.line_numbers[rows],
            records=records,
            is_json=self.text_format.is_json,
            start_position=start,
            end_position=end,
        )
        return RawBatch(records, origin, cell_counts=framed.cell_counts[rows])


def _extend_head(head: bytes, read: Read) -> bytes:
    while head.count(b"\n") < TYPE_INFERENCE_LINE_COUNT and len(head) < 2 * CHUNK_BYTES:
        if not (data := read(HEAD_BYTES)):
            break
        head += data
    return head


def _advance_past_records(
    start: Position, framed: FramedRecords, is_unterminated: bool
) -> Position:
    """The position excludes the newline that was appended to an unterminated last line."""
    consumed = framed.records.data[: framed.byte_count - is_unterminated]
    position = advance_position(start, consumed.data, framed.line_count - is_unterminated)
    if is_unterminated:
        position["unfinished"] = True
    return position


def _select_data_rows(records: Records, comment_marks: bytes) -> Ints | slice:
    """Return an index of the records that are not comments."""
    candidates = np.flatnonzero(np.isin(records.data[records.starts], list(comment_marks)))
    comment_rows = [row for row in candidates.tolist() if detection.COMMENT.match(records[row])]
    return np.delete(np.arange(len(records)), comment_rows) if comment_rows else slice(None)


def _compute_chunk_size(column_count: int) -> int:
    """polars has a fixed cost for each column of a chunk, and each row costs memory."""
    return min(column_count << 18, CHUNK_BYTES + (column_count << 11), 32 << 20) or CHUNK_BYTES
