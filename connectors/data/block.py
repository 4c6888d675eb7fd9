"""The block: decoded rows, whatever their format, and where they came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from numba import types
from numpy.typing import NDArray

from connectors.data.records import Records
from connectors.native.jit import Buffer, Bytes, Column, Floats, Int32s, Ints, Kernel, ScalarT
from connectors.native.memory import get_address
from connectors.positions import Positions, RowLocation

MAX_RECORD_BYTES = 16 << 20
RECORD_TOO_LONG = f"a record of over {MAX_RECORD_BYTES >> 20} MiB"
MAX_FIELDS = 1 << 22
MAX_NAME_LENGTH = 500
NAME_TOO_LONG = f"a field name of over {MAX_NAME_LENGTH} characters"
NO_TEXT = -1
NO_FIELD = 2**31 - 1
LIST_ITEM = -1.0  # The number of a text cell that came from a list, and so is never a quantity.

_memmove = types.ExternalFunction("memmove", types.int64(types.int64, types.int64, types.int64))


@dataclass
class DecodeHints:
    """State that makes decoding faster. No hint changes a value's meaning, so races are safe."""

    # The model sets this.
    numeric_fields: frozenset[str] = frozenset()  # Columns that may be parsed as plain numbers.
    # Decoders update these.
    min_table_bytes: int = 1 << 14  # CSV: a smaller batch is faster in Python than in polars.
    has_null_markers: bool = False  # CSV: a numeric parse has failed, so look for NA and the like.
    text_block_count: int = 0  # CSV: the blocks to parse as text before numbers are tried again.
    name_word_count: int = 0  # JSON: the initial size of the name table; 0 or a power of two.


def validate_field_name(name: str) -> None:
    """Raise ValueError for a name that an update cannot store."""
    if len(name) > MAX_NAME_LENGTH:
        raise ValueError(NAME_TOO_LONG)
    name.encode()  # Raises on half of a surrogate pair.


class Cells(NamedTuple):
    """Row r is the cells from starts[r] to ends[r]. A cell is a text or a number (NaN: null)."""

    starts: Ints  # (row_count,)
    ends: Ints  # (row_count,)
    fields: Int32s  # (cell_count,) See Decoded.field_names.
    numbers: Column  # (cell_count,)
    texts: Int32s  # (cell_count,) An index into text_starts, or NO_TEXT.
    text_starts: Ints  # (text_count + 1,) Offsets into `text`.
    text: Bytes  # (byte_count,) UTF-8.

    @classmethod
    def from_offsets(
        cls,
        row_offsets: Ints,
        fields: Int32s,
        numbers: Floats,
        texts: Int32s,
        text_starts: Ints | None = None,
        text: Bytes | None = None,
    ) -> "Cells":
        """Return contiguous rows, given `row_offsets` (row_count + 1,). The default is no text."""
        if text_starts is None or text is None:
            text_starts = np.zeros(1, np.int64)
            text = np.zeros(0, np.uint8)
        cells = cls(row_offsets[:-1], row_offsets[1:], fields, numbers, texts, text_starts, text)
        return cells.make_read_only()

    def select_rows(self, rows: slice | list[int] | np.ndarray) -> "Cells":
        return Cells(self.starts[rows], self.ends[rows], *self[2:])

    def make_read_only(self) -> "Cells":
        """Mark `numbers` and `text` read-only, as kernels expect, and return self."""
        self.numbers.flags.writeable = False
        self.text.flags.writeable = False
        return self

    def get_text(self, index: int) -> str:
        return self.text[self.text_starts[index] : self.text_starts[index + 1]].tobytes().decode()

    def get_cell_text(self, cell: int) -> str:
        if self.texts[cell] >= 0:
            return self.get_text(self.texts[cell]).strip()
        return repr(float(self.numbers[cell])).removesuffix(".0")

    def gather_rows(self) -> tuple[Ints, Int32s, Column, Int32s]:
        """Return the row offsets, fields, numbers and texts, with no gaps between rows."""
        return (
            compute_offsets(self.ends - self.starts),
            gather_spans(self.fields, self.starts, self.ends),
            gather_spans(self.numbers, self.starts, self.ends),
            gather_spans(self.texts, self.starts, self.ends),
        )

    def compact_rows(self) -> "Cells":
        """Return the same rows, with no cell that lies outside them."""
        return Cells.from_offsets(*self.gather_rows(), self.text_starts, self.text)

    def clear_rows(self, rows: Sequence[int]) -> "Cells":
        """Return a copy in which `rows` have no cells."""
        ends = self.ends.copy()
        ends[rows] = self.starts[rows]
        return self._replace(ends=ends)


class Decoded(NamedTuple):
    """Decoded rows with no origin. They refer to no state outside themselves."""

    cells: Cells
    field_names: list[str]  # Indexed by `cells.fields`; the negative index ~N is the field `#N`.
    problems: dict[int, str]  # By row: why it could not be decoded.
    is_table: bool = False  # Whether the names are a table's columns rather than a record's keys.


def concatenate_cells(parts: Sequence[Cells]) -> Cells:
    """Return the rows of all `parts`, in order."""
    if len(parts) == 1:
        return parts[0]
    shifted_parts = []
    cell_count = 0
    text_count = 0
    byte_count = 0
    for part in parts:
        texts = part.texts
        if text_count:
            texts = np.where(texts < 0, NO_TEXT, texts + text_count)
        shifted_parts.append(
            part._replace(
                starts=part.starts + cell_count,
                ends=part.ends + cell_count,
                texts=texts,
                text_starts=part.text_starts[:-1] + byte_count,
            )
        )
        cell_count += len(part.fields)
        text_count += len(part.text_starts) - 1
        byte_count += len(part.text)
    cells = Cells(*(np.concatenate(arrays) for arrays in zip(*shifted_parts, strict=True)))
    return cells._replace(text_starts=np.append(cells.text_starts, byte_count)).make_read_only()


def arrange_rows(row_count: int, parts: Sequence[tuple[Ints | list[int], Cells]]) -> Cells:
    """Merge `parts`, each with the indices of its rows. Any other row has no cells."""
    cells = concatenate_cells([part_cells for _, part_cells in parts])
    rows = np.concatenate([np.asarray(part_rows, np.int64) for part_rows, _ in parts])
    starts = np.zeros(row_count, np.int64)
    ends = np.zeros(row_count, np.int64)
    starts[rows] = cells.starts
    ends[rows] = cells.ends
    return cells._replace(starts=starts, ends=ends)


def compute_offsets(lengths: Sequence[int] | np.ndarray) -> Ints:
    """Return the start of each of consecutive spans, and then the end of the last."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def gather_spans(values: NDArray[ScalarT], starts: Ints, ends: Ints) -> NDArray[ScalarT]:
    """Concatenate the spans `values[starts[i]:ends[i]]`. The result may be a view."""
    if len(starts) and np.array_equal(starts[1:], ends[:-1]):
        return values[starts[0] : ends[-1]]
    gathered = np.empty((ends - starts).sum(), values.dtype)
    source = values.view(np.uint8)
    source.flags.writeable = False
    _copy_spans(source, starts * values.itemsize, ends * values.itemsize, gathered.view(np.uint8))
    return gathered


@Kernel
def _copy_spans(data: Bytes, starts: Ints, ends: Ints, gathered: Buffer) -> None:
    """Copy with libc's memmove: 3 ns for a span of up to 40 bytes, where a loop takes 6 to 8.

    Shapes: `data` (byte_count,); `starts` and `ends` (span_count,); `gathered` (total length,).
    """
    target = get_address(gathered)
    for span in range(len(starts)):
        _memmove(target, get_address(data) + starts[span], ends[span] - starts[span])
        target += ends[span] - starts[span]


class RowOrigin(Protocol):
    """Where a block's rows came from. `origin.BaseOrigin` implements it."""

    is_json: bool  # Whether each record can be sent to a topic unchanged.

    def get_row_position(self, row: int) -> RowLocation:
        """Return the row's location, for a reject or an error. Its last item is a record number."""

    def get_record_numbers(self) -> Ints:
        """Return the record number of every row."""

    def get_record(self, row: int) -> bytes | None:
        """Return the row's original bytes, if they may be copied into a reject."""

    def get_copyable_records(self) -> Records | None:
        """Return the result of `get_record` for every row."""

    def get_resume_positions(self, rows: int) -> Positions:
        """Return where to resume once the first `rows` rows are processed."""


@dataclass
class Block:
    cells: Cells
    origin: RowOrigin
    problems: dict[int, str] = field(default_factory=dict)  # As in Decoded.
    times: Floats | None = None  # (row_count,) The records' timestamps, in seconds.
    field_names: list[str] | None = None  # None once a FieldIndex has bound the cells.
    is_table: bool = False

    @classmethod
    def from_decoded(
        cls, decoded: Decoded, origin: RowOrigin, times: Floats | None = None
    ) -> "Block":
        cells, field_names, problems, is_table = decoded
        return cls(cells, origin, problems, times, field_names, is_table)

    def get_decoded(self, start: int = 0, end: int | None = None) -> Decoded:
        """Return a range of the rows of an unbound block, numbered from 0."""
        assert self.field_names is not None
        end = len(self) if end is None else end
        cells = self.cells.select_rows(slice(start, end))
        problems = {
            row - start: reason for row, reason in self.problems.items() if start <= row < end
        }
        return Decoded(cells, self.field_names, problems, self.is_table)

    def __len__(self) -> int:
        return len(self.cells.starts)


DecodeTask = Callable[[], Block]
