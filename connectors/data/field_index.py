"""The one field resolver: from the names in a record to a model's field ids."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from connectors.data.block import MAX_FIELDS, NO_FIELD, Block, Cells, Decoded
from connectors.native.jit import Buffer, Int32s, Kernel, grow_array

MIN_PUBLIC_COUNT = 20  # A name or value that occurs less often may be personal data.
_UNRESOLVED = -1


class Binding(NamedTuple):
    cells: Cells  # With the index's field ids; NO_FIELD where it has none.
    problems: dict[int, str]
    unknown_names: list[str]


class FieldIndex:
    """Assigns ids to a model's fields.

    A name matches the field that has the same spelling, or else one that differs only in case.
    Two spellings that occur in one record are two fields.

    >>> FieldIndex(["age", "Job"]).resolve_record(["job", "city"], register=True)
    [1, 2]
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names: list[str] = []
        self.has_table_columns = False
        self._ids: dict[str, int] = {}
        self._spellings: dict[str, list[str]] = {}  # By lower-case name: its other spellings.
        self._ids_by_number = np.zeros(0, np.int32)  # A cache: the id of `#N`, plus one.
        self._row_counts = np.zeros(0, np.uint8)
        self._append_names(list(names))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def row_counts(self) -> Buffer:
        """For each field, the accepted rows that held it, up to MIN_PUBLIC_COUNT."""
        self._row_counts = grow_array(self._row_counts, len(self))
        return self._row_counts[: len(self)]

    def find_id(self, name: str) -> int:
        """Return the id that `name` resolves to, or NO_FIELD."""
        if name not in self._ids and (name := name.lower()) not in self._ids:
            name = min(self._spellings.get(name, [name]))
        return self._ids.get(name, NO_FIELD)

    def resolve_record(self, names: Sequence[str], register: bool) -> list[int]:
        """Return the ids of one record's names. Unknown ones are registered, or get NO_FIELD."""
        ids = list(map(self._ids.get, names, itertools.repeat(NO_FIELD)))
        if NO_FIELD not in ids:
            return ids
        spelling_counts = Counter(map(str.lower, set(names)))
        for position, name in enumerate(names):
            if ids[position] == NO_FIELD and spelling_counts[name.lower()] == 1:
                ids[position] = self.find_id(name)
        if not register or NO_FIELD not in ids:
            return ids
        new_names = dict.fromkeys(
            name for name, field_id in zip(names, ids, strict=True) if field_id == NO_FIELD
        )
        if len(self) + len(new_names) > MAX_FIELDS:
            raise ValueError(f"a new field past the limit of {MAX_FIELDS:,}")
        self._append_names(list(new_names))
        return list(map(self._ids.get, names, ids))

    def bind_rows(self, decoded: Decoded, register: bool) -> Binding:
        """Resolve every row, with the result of `resolve_record` on each in turn."""
        names = decoded.field_names
        has_numbers = not decoded.is_table and decoded.cells.fields.min(initial=0) < 0
        if not has_numbers and names == self.names[: len(names)]:
            return Binding(decoded.cells, decoded.problems, [])
        if has_numbers and not len(self._ids_by_number):
            self._ids_by_number = np.zeros(MAX_FIELDS, np.int32)
        cells = decoded.cells.compact_rows()
        exact_ids = map(self._ids.get, names, itertools.repeat(_UNRESOLVED))
        ids_by_name = np.fromiter(exact_ids, np.int32, len(names))
        ids = np.empty_like(cells.fields)
        bound = cells._replace(fields=ids)
        if not _map_fields(cells.fields, ids_by_name, self._ids_by_number, ids):
            return Binding(bound, decoded.problems, [])

        unresolved = _find_distinct_fields(cells.fields[ids == _UNRESOLVED])
        unresolved_names = _get_names(unresolved, names)
        spelling_counts = Counter(map(str.lower, names))
        if len(self) + len(unresolved) * register > MAX_FIELDS or any(
            spelling_counts[name.lower()] > 1 for name in unresolved_names
        ):
            problems = self._bind_each_row(cells, names, ids, register) | decoded.problems
            unknown = _find_distinct_fields(cells.fields[ids == NO_FIELD])
            return Binding(bound.clear_rows(list(problems)), problems, _get_names(unknown, names))

        resolved = np.array(self.resolve_record(unresolved_names, register), np.int32)
        is_number = unresolved < 0
        ids_by_name[unresolved[~is_number]] = resolved[~is_number]
        is_cached = is_number & (resolved != NO_FIELD)
        self._ids_by_number[~unresolved[is_cached]] = resolved[is_cached] + 1
        if _map_fields(cells.fields, ids_by_name, self._ids_by_number, ids):
            ids[ids == _UNRESOLVED] = NO_FIELD
        unknown_names = list(itertools.compress(unresolved_names, resolved == NO_FIELD))
        return Binding(bound, decoded.problems, unknown_names)

    def bind_block(self, block: Block) -> None:
        """Bind a block in place, for a caller that stores its rows before they are learned."""
        if block.field_names is not None:
            block.cells, block.problems, _ = self.bind_rows(block.get_decoded(), register=True)
            if block.is_table:
                self.mark_table_columns(block.field_names)
            block.field_names = None

    def _bind_each_row(
        self, cells: Cells, names: list[str], ids: Int32s, register: bool
    ) -> dict[int, str]:
        """Fill in `ids` row by row, where a name's meaning depends on the rest of its record."""
        problems = {}
        cache: dict[tuple[bytes, int], Int32s] = {}
        rows = np.unique(np.searchsorted(cells.ends, np.flatnonzero(ids < 0), "right"))
        starts = cells.starts[rows].tolist()
        ends = cells.ends[rows].tolist()
        for row, start, end in zip(rows.tolist(), starts, ends, strict=True):
            fields = cells.fields[start:end]
            key = (fields.tobytes(), len(self))
            try:
                if key not in cache:
                    resolved = self.resolve_record(_get_names(fields, names), register)
                    cache[key] = np.array(resolved, np.int32)
                ids[start:end] = cache[key]
            except ValueError as error:
                ids[start:end] = 0
                problems[row] = str(error)
        return problems

    def mark_table_columns(self, names: Sequence[str]) -> None:
        """A column's name is part of the schema, and so public however few rows there are."""
        self.has_table_columns = True
        ids = [self._ids[name] for name in names if name in self._ids]
        self.row_counts[ids] = MIN_PUBLIC_COUNT

    def count_rows(self, cells: Cells, is_accepted: NDArray[np.bool_]) -> None:
        """Add the accepted rows of `cells` to `row_counts`."""
        counts = self.row_counts
        if len(counts) > len(cells.fields) or counts.min(initial=255) < MIN_PUBLIC_COUNT:
            _count_rows(cells, is_accepted.view(np.uint8), counts)

    def keep_fields(self, first_id: int, kept_ids: NDArray[np.int64]) -> None:
        """Of the fields from `first_id` on, keep only `kept_ids`, and renumber them in order."""
        kept_names = [self.names[field_id] for field_id in kept_ids.tolist()]
        kept_counts = self.row_counts[kept_ids]
        self.row_counts[first_id:] = 0
        for name in self.names[first_id:]:
            del self._ids[name]
            if name != (lowered := name.lower()):
                self._spellings[lowered].remove(name)
                if not self._spellings[lowered]:
                    del self._spellings[lowered]
        del self.names[first_id:]
        self._ids_by_number[self._ids_by_number > first_id] = 0
        self._append_names(kept_names)
        self.row_counts[first_id:] = kept_counts

    def _append_names(self, names: list[str]) -> None:
        self._ids.update(zip(names, itertools.count(len(self))))
        self.names += names
        for name in names:
            if name != (lowered := name.lower()):
                self._spellings.setdefault(lowered, []).append(name)


def _get_names(fields: NDArray[np.int32], names: list[str]) -> list[str]:
    return [names[field] if field >= 0 else f"#{~field}" for field in fields.tolist()]


def _find_distinct_fields(fields: NDArray[np.int32]) -> NDArray[np.int32]:
    """Return `np.unique(fields)`, in linear time if none is negative."""
    if not len(fields) or fields.min() < 0:
        return np.unique(fields)
    return np.flatnonzero(np.bincount(fields)).astype(np.int32)


@Kernel
def _map_fields(fields: Int32s, ids_by_name: Int32s, ids_by_number: Int32s, ids: Int32s) -> bool:
    """Write each cell's id into `ids`. Return whether any is _UNRESOLVED.

    Shapes: `fields` and `ids` (cell_count,); `ids_by_name` (name_count,);
    `ids_by_number` (MAX_FIELDS,), or empty if no field is negative.
    """
    has_unresolved = False
    for cell in range(np.uint64(len(fields))):
        field = fields[cell]
        if field >= 0:
            ids[cell] = ids_by_name[np.uint32(field)]
        else:
            ids[cell] = ids_by_number[np.uint32(~field)] - 1
        has_unresolved |= ids[cell] < 0
    return has_unresolved


@Kernel
def _count_rows(cells: Cells, is_accepted: Buffer, counts: Buffer) -> None:
    """Increment `counts` (field_count,) for the rows where `is_accepted` (row_count,) is set.

    A list has many cells of one field, so the top bit marks a field as counted in this row.
    """
    for row in range(len(is_accepted)):
        start = np.uint64(cells.starts[row])
        end = np.uint64(cells.ends[row] if is_accepted[row] else cells.starts[row])
        has_marks = False
        for cell in range(start, end):
            field = np.uint32(cells.fields[cell])
            if counts[field] < MIN_PUBLIC_COUNT:
                counts[field] += 0x81
                has_marks = True
        for cell in range(start, end if has_marks else start):
            counts[np.uint32(cells.fields[cell])] &= 0x7F
