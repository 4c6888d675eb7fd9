"""Locate the records in Kafka's record batches (message format 2), without copying them."""

from itertools import chain
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from connectors.errors import CorruptDataError
from connectors.kafka.compat import (
    BASE_OFFSET,
    DESCRIPTOR_LENGTH,
    HAS_TIME_DELTAS,
    HEADER_SIZE,
    RECORD_COUNT,
    RECORDS_SIZE,
    TIMESTAMP,
    BatchRun,
)
from connectors.native.jit import Bytes, Kernel, jit_inline, make_array_type
from connectors.native.memory import prefetch_element

IntMatrix = Annotated[NDArray[np.int64], make_array_type(np.int64, 2)]
VALUE_START, VALUE_END, OFFSET, TIME_MS = range(4)  # The rows of a record index.


@jit_inline
def _read_varint(data: Bytes, cursor: int, end: int) -> tuple[int, int]:
    """Return the zigzag varint at `cursor` and the index after it: `end + 1` if it is truncated."""
    value = 0
    shift = 0
    while cursor < end and shift < 64:
        byte = int(np.int64(data[cursor]))
        value = value | (byte & 0x7F) << shift
        cursor += 1
        shift += 7
        if byte < 0x80:
            return ((value >> 1) & 0x7FFFFFFFFFFFFFFF) ^ -(value & 1), cursor
    return 0, end + 1


@Kernel
def _fill_record_index(data: Bytes, descriptors: IntMatrix, record_index: IntMatrix) -> bool:
    """Parse each record's header. Return False if a length exceeds its batch or its record.

    data: (byte_count,) the batches.
    descriptors: (batch_count, DESCRIPTOR_LENGTH), see `compat`.
    record_index: (4, record_count), the output. VALUE_END is -1 for a null value.
    """
    row = 0
    batch_end = 0
    for batch in range(len(descriptors)):
        cursor = batch_end + descriptors[batch, HEADER_SIZE]
        batch_end = cursor + descriptors[batch, RECORDS_SIZE]
        for _ in range(descriptors[batch, RECORD_COUNT]):
            # Each record's address depends on the previous length, so prefetch explicitly.
            for cache_line in range(cursor + 2048, cursor + 2560, 64):
                prefetch_element(data, cache_line)
            record_size, cursor = _read_varint(data, cursor, batch_end)
            if record_size < 0 or record_size > batch_end - cursor:
                return False
            record_end = cursor + record_size
            time_delta, cursor = _read_varint(data, cursor + 1, record_end)
            offset_delta, cursor = _read_varint(data, cursor, record_end)
            key_size, cursor = _read_varint(data, cursor, record_end)
            if key_size > record_end - cursor:
                return False
            value_size, cursor = _read_varint(data, cursor + max(key_size, 0), record_end)
            if max(value_size, 0) > record_end - cursor:
                return False
            time_delta *= descriptors[batch, HAS_TIME_DELTAS]
            record_index[VALUE_START, row] = cursor
            record_index[VALUE_END, row] = cursor + value_size if value_size >= 0 else -1
            record_index[OFFSET, row] = descriptors[batch, BASE_OFFSET] + offset_delta
            record_index[TIME_MS, row] = descriptors[batch, TIMESTAMP] + time_delta
            row += 1
            cursor = record_end
    return True


def index_records(
    runs: list[BatchRun], start_offset: int, end_offset: int
) -> tuple[Bytes, IntMatrix]:
    """Return the runs' bytes, and the record index of the offsets in the half-open range."""
    buffer = runs[0].data if len(runs) == 1 else b"".join([run.data for run in runs])
    data = np.frombuffer(memoryview(buffer).toreadonly(), np.uint8)
    flat_descriptors = chain.from_iterable(run.descriptors for run in runs)
    descriptors = np.fromiter(flat_descriptors, np.int64).reshape(-1, DESCRIPTOR_LENGTH)
    # A record has at least one byte, which bounds the allocation if a count is corrupt.
    record_count = min(descriptors[:, RECORD_COUNT].clip(0).sum(), len(data))
    record_index = np.empty((4, record_count), np.int64)
    if not _fill_record_index(data, descriptors, record_index):
        raise CorruptDataError(
            f"a record batch between the offsets {start_offset} and {end_offset} is malformed"
        )
    start, end = np.searchsorted(record_index[OFFSET], (start_offset, end_offset))
    return data, np.ascontiguousarray(record_index[:, start:end])
