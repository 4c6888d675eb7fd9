"""Stores a finite source's rows, on disk if they are many, to read them again in any order."""

import functools
import itertools
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from connectors.data import packing
from connectors.data.block import Block, DecodeTask, compute_offsets, gather_spans
from connectors.data.origin import BaseOrigin
from connectors.data.records import Records
from connectors.positions import RowLocation

MEMORY_BYTES = 32 << 20  # Of rows that are buffered or shuffled at a time.
BLOCK_BYTES = 4 << 20
MAX_BUCKETS = 256
MAX_BUCKET_BITS = 48  # The most bits of a sort key that nested buckets use.
SortKeys = NDArray[np.uint64]
# What the rows of one source block share of their location, and the key of their record number.
BlockLocation = tuple[RowLocation, str]


@dataclass(kw_only=True)
class SpooledOrigin(BaseOrigin):
    """The origin of spooled rows, which may come from different blocks of the source."""

    table: pa.Table
    block_locations: list[BlockLocation]

    def get_row_position(self, row: int) -> RowLocation:
        location, number_key = self.block_locations[self.table["block"][row].as_py()]
        return location | {number_key: int(self.numbers[row])}

    def get_record(self, row: int) -> bytes | None:
        return self.table["record"][row].as_py()


class Spool:
    """Call `add_block` for each bound block, then `read` any number of times, then `close`."""

    def __init__(self) -> None:
        self.directory = tempfile.TemporaryDirectory(prefix="sgdstream-")
        self.spill_paths: list[Path] = []
        self.row_count = 0
        self._block_locations: list[BlockLocation] = []
        self._buffered_tables: list[pa.Table] = []
        self._byte_count = 0
        self._is_json = True

    def add_block(self, block: Block, max_row_count: int) -> None:
        """Store the first `max_row_count` rows of `block`."""
        if not len(block):
            return
        records = block.origin.get_copyable_records()
        self._is_json &= block.origin.is_json and records is not None
        location = block.origin.get_row_position(0)
        number_key = location.popitem()[0]
        self._block_locations.append((location, number_key))
        columns = packing.pack_cells(block.cells) | {
            "block": np.full(len(block), len(self._block_locations) - 1),
            "number": block.origin.get_record_numbers(),
            "index": np.arange(self.row_count, self.row_count + len(block)),
            "problem": _pack_problems(block),
            "record": _pack_records(records, len(block)),
        }
        table = pa.table(columns).slice(0, max_row_count)
        self._buffered_tables.append(table)
        self.row_count += len(table)
        self._byte_count += table.nbytes
        if self._byte_count > MEMORY_BYTES:
            self._spill_tables()

    def read(self, shuffle: tuple[int, int] | None) -> Iterator[DecodeTask]:
        """Yield every row once: in order, or shuffled by `shuffle`, a seed and an epoch."""
        if self._buffered_tables:
            self._buffered_tables = [pa.concat_tables(self._buffered_tables).combine_chunks()]
        tables: Iterator[pa.Table]
        tables = itertools.chain(map(_load_table, self.spill_paths), self._buffered_tables)
        if shuffle:
            salt = np.random.SeedSequence(shuffle).generate_state(1, np.uint64).astype(np.uint64)
            tables = self._shuffle_tables(tables, self._byte_count, salt, 0)
        for table in tables:
            block_row_count = max(len(table) * BLOCK_BYTES // max(table.nbytes, 1), 1)
            for start in range(0, len(table), block_row_count):
                yield functools.partial(self._unpack_block, table.slice(start, block_row_count))

    def close(self) -> None:
        self.directory.cleanup()

    def _spill_tables(self) -> None:
        path = Path(self.directory.name, f"rows-{len(self.spill_paths)}")
        self.spill_paths.append(path)
        with pa.ipc.new_stream(str(path), self._buffered_tables[0].schema) as writer:
            writer.write(pa.concat_tables(self._buffered_tables))
        self._buffered_tables = []

    def _shuffle_tables(
        self, tables: Iterator[pa.Table], byte_count: int, salt: SortKeys, used_bits: int
    ) -> Iterator[pa.Table]:
        """Sort rows by a hash of their index, with an external bucket sort on its top bits."""
        if byte_count <= 2 * MEMORY_BYTES or used_bits >= MAX_BUCKET_BITS:
            if parts := list(tables):
                table = pa.concat_tables(parts)
                yield table.take(np.argsort(_compute_sort_keys(table, salt)))
            return
        bits = min((byte_count // MEMORY_BYTES).bit_length(), MAX_BUCKETS.bit_length() - 1)
        paths = [Path(self.directory.name, f"bucket-{used_bits}-{i}") for i in range(1 << bits)]
        writers: list[pa.RecordBatchStreamWriter] = []
        for table in tables:
            writers = writers or [pa.ipc.new_stream(str(path), table.schema) for path in paths]
            keys = _compute_sort_keys(table, salt) << np.uint64(used_bits)
            buckets = keys >> np.uint64(64 - bits)
            table = table.take(np.argsort(buckets))
            offsets = compute_offsets(np.bincount(buckets.astype(np.int64), minlength=len(paths)))
            for writer, start, end in zip(writers, offsets, offsets[1:], strict=False):
                writer.write(table.slice(start, end - start))
        for writer, path in zip(writers, paths, strict=True):
            writer.close()
            with pa.OSFile(str(path)) as file:
                bucket = (pa.Table.from_batches([batch]) for batch in pa.ipc.open_stream(file))
                yield from self._shuffle_tables(bucket, path.stat().st_size, salt, used_bits + bits)
            path.unlink()

    def _unpack_block(self, table: pa.Table) -> Block:
        reasons = table["problem"]
        invalid_rows = np.flatnonzero(reasons.is_valid().to_numpy()).tolist()
        origin = SpooledOrigin(
            location={},
            number_key="",
            numbers=table["number"].to_numpy(),
            is_json=self._is_json,
            table=table,
            block_locations=self._block_locations,
        )
        problems = {row: reasons[row].as_py() for row in invalid_rows}
        return Block(packing.unpack_cells(table), origin, problems)


def _pack_problems(block: Block) -> pa.Array:
    indices = np.full(len(block), len(block.problems))
    indices[list(block.problems)] = np.arange(len(block.problems))
    return pa.array([*block.problems.values(), None], pa.string()).take(indices)


def _pack_records(records: Records | None, row_count: int) -> pa.Array:
    if records is None:
        return pa.nulls(row_count, pa.large_binary())
    data = gather_spans(records.data, records.starts, records.ends)
    return packing.pack_column(data, compute_offsets(records.lengths))


def _load_table(path: Path) -> pa.Table:
    with pa.OSFile(str(path)) as file:
        return pa.ipc.open_stream(file).read_all()


def _compute_sort_keys(table: pa.Table, salt: SortKeys) -> SortKeys:
    """Return SplitMix64 of each row's index, so the order is independent of block boundaries."""
    keys = table["index"].to_numpy().astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + salt
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys ^ (keys >> np.uint64(31))
