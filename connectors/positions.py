"""Where a source resumes. Checkpoints and updates store these as they are."""

from typing import TypedDict


class FilePosition(TypedDict, total=False):
    line: int  # Text: the lines read.
    byte: int  # Text: the bytes read, after decompression.
    unfinished: bool  # Text: the last line read had no newline.
    row: int  # Parquet and river's data sets: the rows read.
    crc32c: int  # Of the bytes read, or of a Parquet file's footer.
    head: str  # The fingerprint of the file's first lines.
    path: str  # Only if it differs from the position's key.
    signature: str  # Inode, size and timestamps, once the file has been read to its end.


class TopicPosition(TypedDict, total=False):
    offset: int
    topic_id: str


class Position(FilePosition, TopicPosition):
    """Has the keys of one of its bases."""


Positions = dict[str, Position]  # By stream: a file, or a partition of a topic.
RowLocation = dict[str, str | int]  # As a reject names it. The last item is the row's number.
