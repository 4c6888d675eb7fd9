"""Undecoded records: spans of one byte buffer."""

from dataclasses import dataclass

import numpy as np

from connectors.native.jit import Bytes, Ints


@dataclass
class Records:
    """Record r is `data[starts[r]:ends[r]]`, with its newline if it is a line of a file.

    >>> records = Records(np.frombuffer(b"abc", np.uint8), np.array([0, 1]), np.array([1, 3]))
    >>> records.get_records()
    [b'a', b'bc']
    """

    data: Bytes  # (byte_count,)
    starts: Ints  # (row_count,)
    ends: Ints  # (row_count,)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, row: int) -> bytes:
        return self.data[self.starts[row] : self.ends[row]].tobytes()

    @property
    def lengths(self) -> Ints:
        return self.ends - self.starts

    @property
    def max_length(self) -> int:
        return int(self.lengths.max(initial=0))

    def require_writable_offsets(self) -> "Records":
        """Return the same records, with the array types that kernels are compiled for."""
        if self.starts.flags.carray and self.ends.flags.carray:
            return self
        return Records(self.data, self.starts.copy(), self.ends.copy())

    def get_records(self, rows: Ints | slice = slice(None)) -> list[bytes]:
        view = self.data.data
        spans = zip(self.starts[rows].tolist(), self.ends[rows].tolist(), strict=True)
        return [view[start:end].tobytes() for start, end in spans]

    def join_records(self, rows: Ints) -> bytes:
        """Concatenate `rows`. Each run of adjacent records is copied at once."""
        starts = self.starts[rows]
        ends = self.ends[rows]
        gaps = np.flatnonzero(starts[1:] != ends[:-1])
        run_starts = starts[np.append(0, gaps + 1)]
        run_ends = ends[np.append(gaps, -1)]
        if not len(gaps) and run_ends[0] - run_starts[0] == len(self.data):
            buffer: object = self.data.base
            if type(buffer) is bytes and len(buffer) == len(self.data):
                return buffer
        view = self.data.data
        runs = zip(run_starts.tolist(), run_ends.tolist(), strict=True)
        return b"".join([view[start:end] for start, end in runs])
