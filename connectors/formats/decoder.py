"""The contract of a decoder, and the combination of a compiled parser with a Python fallback."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from connectors.data.block import (
    MAX_RECORD_BYTES,
    RECORD_TOO_LONG,
    Block,
    Cells,
    Decoded,
    DecodeHints,
    arrange_rows,
)
from connectors.data.from_python import decode_dicts
from connectors.data.records import Records
from connectors.native.jit import Ints
from connectors.source import RawBatch


class Decoder(Protocol):
    """A pure, picklable function of a raw batch. It may run on any thread or in any process."""

    def decode(self, batch: RawBatch, hints: DecodeHints) -> Block:
        """Return one row for each record. An invalid record gets no cells, and a `problems` entry.

        The arrays of `batch` may be read-only. A decoder may update `hints`, which affect only
        the speed of later calls.
        """


class FastResult(NamedTuple):
    """What a fast parser decoded of a batch."""

    cells: Cells
    field_names: list[str]
    rows: Ints  # The index of the record for each row of `cells`, in increasing order.
    declined_rows: Ints  # The records left to the fallback. Their rows, if any, have no cells.


FastParser = Callable[[Records], FastResult | None]  # None declines every record.
# Takes the declined records, and the field names that its own must start with.
SlowParser = Callable[[list[bytes], list[str]], Decoded]


def decode_with_fallback(records: Records, fast: FastParser, slow: SlowParser) -> Decoded:
    """Decode `records` with `fast`, and those that it declines with `slow`.

    Only `slow` reports errors, so it defines which records are valid.
    """
    result = fast(records.require_writable_offsets())
    if result is None:
        return slow(records.get_records(), [])
    declined_rows = result.declined_rows
    if not len(declined_rows):
        return Decoded(result.cells, result.field_names, {})
    fallback = slow(records.get_records(declined_rows), result.field_names)
    problems = {int(declined_rows[row]): reason for row, reason in fallback.problems.items()}
    cells = result.cells
    if len(fallback.cells.fields) or len(result.rows) < len(records):
        cells = arrange_rows(len(records), [(result.rows, cells), (declined_rows, fallback.cells)])
    return Decoded(cells, fallback.field_names, problems)


def decode_each_record(
    parse_record: Callable[[bytes], Mapping[str, object]],
    records: list[bytes],
    known_names: list[str],
) -> Decoded:
    """Decode `records` in Python. `parse_record` raises ValueError with the reason for a reject.

    >>> decoded = decode_each_record(lambda line: {"x": float(line)}, [b"1.5", b"bad"], [])
    >>> decoded.field_names, decoded.cells.numbers.tolist(), list(decoded.problems)
    (['x'], [1.5], [1])
    """
    samples = []
    problems = {}
    for row, record in enumerate(records):
        try:
            if len(record) > MAX_RECORD_BYTES:
                raise ValueError(RECORD_TOO_LONG)
            samples.append(parse_record(record))
        except ValueError as error:
            samples.append({})
            problems[row] = str(error)
    decoded = decode_dicts(samples, known_names)
    return decoded._replace(problems=decoded.problems | problems)
