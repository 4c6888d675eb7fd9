"""One JSON object a record. A kernel decodes them; Python decodes or rejects what it declines."""

import functools
import json
from itertools import compress

import msgspec
import numpy as np

from connectors.data.block import Block, Cells, DecodeHints
from connectors.data.from_python import NESTED_TOO_DEEP
from connectors.data.records import Records
from connectors.formats import json_kernel
from connectors.formats.decoder import FastResult, decode_each_record, decode_with_fallback
from connectors.formats.framing import COMMA, count_byte
from connectors.formats.json_kernel import CellBuffers, Scratch
from connectors.formats.json_names import TABLE_FULL, NameTable, remap_ids
from connectors.formats.text_format import Completeness, TextFormat
from connectors.native import yyjson
from connectors.source import RawBatch

MIN_NAME_WORDS = 1 << 10
MAX_NAME_WORDS = 1 << 24
# It parses a valid record of 40 fields in 3.1 µs, where `json.loads` takes 8.3.
_parse_strict_object = msgspec.json.Decoder(dict[str, object]).decode


class JsonDecoder:
    """Decodes JSON objects. Nested keys are joined with dots.

    >>> from connectors.formats.framing import create_batch
    >>> JsonDecoder().decode(create_batch(b'{"user": {"age": 7}}\\n'), DecodeHints()).field_names
    ['user.age']
    """

    def decode(self, batch: RawBatch, hints: DecodeHints) -> Block:
        fast = functools.partial(_parse_with_kernel, hints=hints)
        slow = functools.partial(decode_each_record, parse_object)
        decoded = decode_with_fallback(batch.records, fast, slow)
        return Block.from_decoded(decoded, batch.origin, batch.times)


class JsonFormat(TextFormat):
    decoder = JsonDecoder()
    is_json = True

    @staticmethod
    def matches_lines(lines: list[bytes]) -> bool:
        return 2 * sum(line.startswith(b"{") for line in lines) >= len(lines)

    def classify_last_record(self, text: str, sample: bytes) -> Completeness:
        try:
            json.loads(text)
        except (ValueError, RecursionError):
            return Completeness.MALFORMED
        return Completeness.COMPLETE


def _parse_with_kernel(records: Records, hints: DecodeHints) -> FastResult | None:
    """Return None if the field names do not fit in MAX_NAME_WORDS."""
    yyjson.verify_value_layout()
    row_count = len(records)
    max_cell_count = count_byte(records.data, COMMA) + row_count
    buffers = CellBuffers.allocate_buffers(row_count, max_cell_count, len(records.data))
    scratch = Scratch.allocate_buffers(records.max_length)
    word_count = max(hints.name_word_count, MIN_NAME_WORDS)
    while True:
        names = NameTable.allocate_buffers(word_count)
        text_count = json_kernel.parse_objects(
            records.data, records.starts, records.ends, names, buffers, scratch
        )
        if text_count != TABLE_FULL:
            break
        word_count *= 4
        if word_count > MAX_NAME_WORDS:
            return None
    # It shrinks gradually, since a source of narrow label records may share the hints.
    required_word_count = 2 << names.used_word_count.bit_length()
    hints.name_word_count = max(required_word_count, hints.name_word_count // 2)
    cells, field_names = _build_cells(buffers, names, text_count)
    return FastResult(cells, field_names, np.arange(row_count), np.flatnonzero(buffers.is_declined))


def _build_cells(
    buffers: CellBuffers, names: NameTable, text_count: int
) -> tuple[Cells, list[str]]:
    """Return the kernel's output, with field ids that leave out the names of containers."""
    cell_count = buffers.row_offsets[-1]
    has_cell = names.has_cell[: names.name_count[0] + 1]
    field_names = list(map(bytes.decode, compress(names.list_names(), has_cell[1:].tobytes())))
    field_ids = np.zeros(len(has_cell), np.int32)
    field_ids[has_cell > 0] = np.arange(len(field_names))
    fields = buffers.name_ids[:cell_count]
    remap_ids(fields, field_ids)
    cells = Cells.from_offsets(
        buffers.row_offsets,
        fields,
        buffers.numbers[:cell_count],
        buffers.texts[:cell_count],
        buffers.text_starts[: text_count + 1],
        buffers.text[: buffers.text_starts[text_count]],
    )
    return cells, field_names


def parse_object(record: bytes) -> dict[str, object]:
    """Return the object in `record`, or raise a ValueError that quotes none of the record."""
    try:
        try:
            return _parse_strict_object(record)
        except ValueError:
            # Python and pandas write NaN, which strict JSON lacks.
            sample = json.loads(record.decode().strip().removesuffix(","))
    except RecursionError:
        raise ValueError(NESTED_TOO_DEEP) from None
    except UnicodeDecodeError as error:
        raise ValueError(f"not UTF-8 at byte {error.start}") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON: {error.msg} at character {error.pos}") from None
    if not isinstance(sample, dict):
        raise ValueError(f"a JSON {type(sample).__name__}, not an object")
    return sample
