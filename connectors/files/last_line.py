"""Decides how much to read of the end of a file, whose last record may be half written."""

from collections.abc import Callable
from dataclasses import dataclass

from connectors.data.block import MAX_RECORD_BYTES
from connectors.formats.framing import FramedRecords, frame_records
from connectors.formats.text_format import Completeness, TextFormat

ShouldDefer = Callable[[Completeness], bool]


@dataclass
class LastLineClassifier:
    text_format: TextFormat
    head: bytes  # The start of the file, without the title and the header.

    def is_malformed(self, record: bytes) -> bool:
        return self.classify_record(record) is Completeness.MALFORMED

    def classify_record(self, record: bytes) -> Completeness:
        if len(record) > MAX_RECORD_BYTES or not record.strip():
            return Completeness.MALFORMED
        try:
            text = record.decode()
        except UnicodeDecodeError:
            return Completeness.MALFORMED
        return self.text_format.classify_last_record(text, self._get_head_lines())

    def find_readable_end(self, tail: bytes, should_defer: ShouldDefer) -> int:
        """Return how many bytes to read now of `tail`, the end of a file from a record's start."""
        terminated = tail.removesuffix(b"\n") + b"\n"
        open_quote_start = self._frame_text(terminated, is_final=False).byte_count
        # In a file with no multiline cells, a quote that is open across lines is one invalid row.
        is_in_cell = b"\n" in tail[open_quote_start:] and self._has_multiline_records()
        if is_in_cell and should_defer(Completeness.MALFORMED):
            return open_quote_start
        records = self._frame_text(terminated, is_final=True).records
        if len(records) and records.ends[-1] > len(tail):
            start = int(records.starts[-1])
            if should_defer(self.classify_record(tail[start:])):
                return start
        return len(tail)

    def _has_multiline_records(self) -> bool:
        records = self._frame_text(self._get_head_lines(), is_final=True).records
        return any(record.count(b"\n") > 1 for record in records.get_records())

    def _frame_text(self, text: bytes, is_final: bool) -> FramedRecords:
        text_format = self.text_format
        return frame_records(text, is_final, text_format.separator, text_format.column_count)

    def _get_head_lines(self) -> bytes:
        return self.head[: self.head.rfind(b"\n") + 1]
