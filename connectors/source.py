"""The contract of a source of samples or labels."""

from collections.abc import Iterator
from dataclasses import dataclass

from connectors.data.block import DecodeHints, DecodeTask, RowOrigin
from connectors.data.records import Records
from connectors.native.jit import Floats, Int32s
from connectors.positions import Positions


@dataclass
class RawBatch:
    """Framed, undecoded records: a transport's output and a decoder's input. It is picklable."""

    records: Records
    origin: RowOrigin
    times: Floats | None = None  # (row_count,) The records' timestamps, in seconds.
    # (row_count,) Delimited text only: each record's cell count, or `framing.IRREGULAR`.
    cell_counts: Int32s | None = None


class Source:
    """A resumable sequence of blocks. A subclass sets `name` and implements `read`."""

    name: str  # Checkpoints store it.
    is_finite = True
    is_file = True  # True for any source that a user can fix and read again.
    is_pipe = False  # True if its rows can be read only once.

    def is_continuation_of(self, stored_name: str, positions: Positions) -> bool:
        """Return whether a checkpoint's source name and positions belong to this source."""
        return self.name == stored_name and not self.is_pipe

    def read(self, positions: Positions, hints: DecodeHints) -> Iterator[DecodeTask | None]:
        """Yield a task that decodes each block after `positions`, in order.

        An infinite source yields None whenever it has read all the available records.
        """
        raise NotImplementedError

    def get_lag(self, positions: Positions) -> int | None:
        """Return the number of records after `positions`, or None if it is unknown."""
        return None

    def acknowledge_commit(self, positions: Positions) -> None:
        """Notify the source that `positions` are committed."""

    def close(self) -> None:
        """Close the source's connections."""
