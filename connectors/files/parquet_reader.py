"""Reads a Parquet file in record batches."""

import functools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from connectors.data.block import Block, DecodeTask, validate_field_name
from connectors.errors import UserError
from connectors.files.chunking import make_changed_error
from connectors.files.origins import NumberedRowOrigin
from connectors.formats.parquet import decode_record_batch
from connectors.positions import Position

BATCH_CELL_COUNT = 1 << 19


def read_parquet(
    path: Path, name: str, footer_crc: int, saved: Position | None
) -> Iterator[DecodeTask]:
    """Yield a task for each block after the position `saved`."""
    if saved and saved["crc32c"] != footer_crc:
        raise make_changed_error(name, saved)
    first_row = saved["row"] if saved else 0
    for batch in _read_batches(path, first_row):
        origin = NumberedRowOrigin(name, first_row, len(batch), footer_crc)
        yield functools.partial(_decode_batch, batch, origin)
        first_row += len(batch)


def _read_batches(path: Path, skip_count: int) -> Iterator[pa.RecordBatch]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            _validate_column_names(file.schema_arrow.names, path)
            batch_size = max(BATCH_CELL_COUNT // max(file.metadata.num_columns, 1), 1)
            for batch in file.iter_batches(batch_size, use_threads=False):
                unread = batch.slice(min(skip_count, len(batch)))
                skip_count -= len(batch) - len(unread)
                if len(unread):
                    yield unread
    except (pa.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{path}: cannot read it as Parquet: {error}") from None


def _validate_column_names(names: list[str], path: Path) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise UserError(f"{path} has {count} columns named {name!r}; rename them")
    for name in names:
        validate_field_name(name)


def _decode_batch(batch: pa.RecordBatch, origin: NumberedRowOrigin) -> Block:
    return Block.from_decoded(decode_record_batch(batch), origin)
