"""The origins of rows that come from files, pipes and river's data sets."""

from dataclasses import dataclass

import numpy as np

from connectors.data.origin import BaseOrigin
from connectors.data.records import Records
from connectors.files.chunking import advance_position
from connectors.files.positions import FileIdentity, add_identity
from connectors.positions import Position, Positions

CARRIAGE_RETURN = ord("\r")


@dataclass(kw_only=True)
class StreamOrigin(BaseOrigin):
    """The origin of consecutive rows of one stream."""

    start_position: Position
    identity: FileIdentity | None = None  # Set for a regular file.

    def get_position(self, row_count: int) -> Position:
        """Return the position after the first `row_count` rows."""
        return self.start_position

    def get_resume_positions(self, rows: int) -> Positions:
        position = self.get_position(rows)
        identity = self.identity
        if identity is None:
            return {str(self.location["source"]): position}
        signature = identity.signature if rows == len(self.numbers) else None
        return {identity.key: add_identity(position, identity.key, identity.info, signature)}


class NumberedRowOrigin(StreamOrigin):
    """The origin of rows that have a row number and no record."""

    def __init__(self, name: str, first_row: int, row_count: int, footer_crc: int = 0) -> None:
        super().__init__(
            location={"source": name},
            number_key="row",
            numbers=np.arange(row_count) + first_row + 1,
            start_position={"row": first_row, "crc32c": footer_crc},
        )

    def get_position(self, row_count: int) -> Position:
        start = self.start_position
        return {"row": start["row"] + row_count, "crc32c": start["crc32c"]}


@dataclass(kw_only=True)
class LineOrigin(StreamOrigin):
    """The origin of rows that are lines of text. Its `records` include their line endings."""

    records: Records
    end_position: Position
    number_key: str = "line"

    def get_record(self, row: int) -> bytes:
        return self.records[row].rstrip(b"\r\n")

    def get_copyable_records(self) -> Records:
        data = self.records.data
        ends = self.records.ends - 1
        while (ends_in_return := data[ends - 1] == CARRIAGE_RETURN).any():
            ends -= ends_in_return
        return Records(data, self.records.starts, ends)

    def get_position(self, row_count: int) -> Position:
        if row_count == len(self.records):
            return self.end_position
        if not row_count:
            return self.start_position
        consumed = self.records.data[: self.records.ends[row_count - 1]]
        line_count = int(self.numbers[row_count - 1]) - self.start_position["line"]
        return advance_position(self.start_position, consumed.data, line_count)
