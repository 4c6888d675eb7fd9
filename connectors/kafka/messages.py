"""Convert fetched record batches to a `RawBatch`, and pass it to a decoder."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from connectors.data.block import Block, DecodeHints
from connectors.data.origin import BaseOrigin
from connectors.data.records import Records
from connectors.formats.decoder import Decoder
from connectors.kafka.compat import BatchRun
from connectors.kafka.position_key import format_position_key
from connectors.kafka.record_batch import index_records
from connectors.positions import Positions
from connectors.source import RawBatch

REGISTRY_HEADER_BYTES = 5  # The Schema Registry's framing: a zero byte and a schema id.
AVRO_FILE_MAGIC = b"Obj\x01"
_BINARY_FORMAT_REASON = "Avro or Protobuf, not JSON; send JSON, with or without a Schema Registry"
_TOMBSTONE_REASON = "a tombstone: the message has no value"


class OffsetRange(NamedTuple):
    """A half-open range of one partition's offsets. Not every offset in it is a message."""

    topic: str
    topic_id: str
    partition: int
    start: int
    end: int


@dataclass(kw_only=True)
class MessageOrigin(BaseOrigin):
    """The origin of rows that are messages of one partition. `numbers` holds their offsets."""

    offset_range: OffsetRange

    def get_resume_positions(self, rows: int) -> Positions:
        topic, topic_id, partition, _, end_offset = self.offset_range
        offset = end_offset if rows == len(self.numbers) else int(self.numbers[rows])
        return {format_position_key(topic, partition): {"offset": offset, "topic_id": topic_id}}


def decode_messages(
    runs: list[BatchRun],
    offset_range: OffsetRange,
    is_copyable: bool,
    decoder: Decoder,
    hints: DecodeHints,
) -> Block:
    """Return the block of the messages in `offset_range`. Clear `runs`, to free their buffers."""
    data, record_index = index_records(runs, offset_range.start, offset_range.end)
    starts, ends, offsets, times_ms = record_index
    runs.clear()
    tombstone_rows = np.flatnonzero(ends < 0)
    ends[tombstone_rows] = starts[tombstone_rows]
    first_bytes = data[np.minimum(starts, len(data) - 1)]
    has_registry_header = (ends - starts >= REGISTRY_HEADER_BYTES) & (first_bytes == 0)
    starts += has_registry_header * REGISTRY_HEADER_BYTES
    records = Records(data, starts, ends)
    origin = MessageOrigin(
        location={"source": offset_range.topic, "partition": offset_range.partition},
        number_key="offset",
        numbers=offsets,
        records=records if is_copyable else None,
        is_json=True,
        offset_range=offset_range,
    )
    block = decoder.decode(RawBatch(records, origin, times_ms / 1000), hints)
    _explain_binary_formats(block.problems, records, has_registry_header)
    block.problems.update(dict.fromkeys(tombstone_rows.tolist(), _TOMBSTONE_REASON))
    return block


def _explain_binary_formats(
    row_errors: dict[int, str], records: Records, has_registry_header: NDArray[np.bool_]
) -> None:
    """Replace the decoder's error for each record whose framing indicates Avro or Protobuf."""
    for row in row_errors:
        record = records[row]
        is_framed_binary = has_registry_header[row] and not record.lstrip().startswith(b"{")
        if is_framed_binary or record.startswith(AVRO_FILE_MAGIC):
            row_errors[row] = _BINARY_FORMAT_REASON
