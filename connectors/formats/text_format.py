"""What a transport must know of a line-based format to frame it. See `detection.TEXT_FORMATS`."""

import enum

from connectors.formats.csv_dialect import ReadOptions
from connectors.formats.decoder import Decoder


class Completeness(enum.Enum):
    """Whether a last record that has no newline is complete or half written."""

    COMPLETE = enum.auto()  # More bytes would not make another valid record.
    UNKNOWN = enum.auto()  # Valid, but so is a longer line: 12 may become 123.
    TRUNCATED = enum.auto()  # Readable, but its last cell is shorter than its column implies.
    MALFORMED = enum.auto()  # It would be rejected.


class TextFormat:
    """The format of one stream. The defaults describe one record a line, with no header.

    A subclass sets `decoder` and implements `matches_lines`.
    """

    decoder: Decoder
    is_json = False  # Whether each record can be sent to a topic unchanged.
    comment_marks = b"`#/"  # The first bytes of the comment lines that are skipped.
    # Delimited tables only:
    may_have_header = False
    header_line_count = 0  # Including any title.
    separator = "\n"
    column_count = 0

    def __init__(self, sample: bytes, source_name: str, options: ReadOptions) -> None:
        """`sample` has the first lines of the stream."""
        self.options = options

    @staticmethod
    def matches_lines(lines: list[bytes]) -> bool:
        """Return whether a stream is in this format, given its first non-empty, stripped lines."""
        raise NotImplementedError

    def classify_last_record(self, text: str, sample: bytes) -> Completeness:
        """Classify a record that has no newline. `sample` has the stream's first records."""
        return Completeness.UNKNOWN
