"""Owns the encoding kernel's state, and applies the `features.*` settings to each new field."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from connectors.data.block import Cells
from connectors.data.field_index import FieldIndex
from connectors.native.jit import Ints, grow_array
from pipeline.config.model_schema import FeatureOptions
from pipeline.features import field_stats
from pipeline.features.checkpoint import EncoderCheckpoint
from pipeline.features.example_buffers import ChunkLimit, ExampleBuffers
from pipeline.features.field_settings import (
    expand_crosses,
    find_declared_types,
    set_field_identities,
)
from pipeline.features.field_stats import Fields
from pipeline.features.layout import (
    BUCKET_COUNT,
    COUNTER_COUNT,
    HAS_CROSSES,
    IS_SCALED,
    PENDING_NAME_COUNT,
    SAMPLE_COUNT,
    SLOT_COUNT,
    STORED_COUNTER_COUNT,
    VALUE_TABLE_SIZE,
    EncoderState,
    Examples,
)
from pipeline.features.unit_votes import UnitVotes
from pipeline.features.value_types import TypedTexts

MAX_VALUE_NAME_LENGTH = 100
MAX_HINTED_COLUMNS = 10_000


class Encoder:
    def __init__(self, options: FeatureOptions, field_index: FieldIndex) -> None:
        self.options = options
        self.field_index = field_index
        self.reserved_names: set[str] = set()  # The label and other fields that are not features.
        self.value_names: dict[int, tuple[int, str]] = {}  # Field id and value, by bucket.
        self.field_count = 0  # The fields of `field_index` that are registered here.
        self.buffers = ExampleBuffers()
        self.unit_votes = UnitVotes()
        counters = np.zeros(COUNTER_COUNT, np.int64)
        counters[SLOT_COUNT] = 1  # The intercept.
        counters[IS_SCALED] = options.scale
        counters[HAS_CROSSES] = bool(options.crosses)
        self.state = EncoderState(
            fields=np.zeros(0, field_stats.FIELD_DTYPE),
            slot_of_bucket=np.zeros(BUCKET_COUNT, np.int32),
            bucket_of_slot=np.full(1, -1, np.int32),
            value_counts=np.zeros(VALUE_TABLE_SIZE, np.int64),
            counters=counters,
        )

    @property
    def field_table(self) -> Fields:
        return self.state.fields[: self.field_count]

    @property
    def slot_count(self) -> int:
        return self.state.counters.item(SLOT_COUNT)

    @property
    def sample_count(self) -> int:
        return self.state.counters.item(SAMPLE_COUNT)

    def encode(
        self, cells: Cells, typed: TypedTexts, actions: Ints, limit_chunk: ChunkLimit | None = None
    ) -> Iterator[tuple[slice, Examples]]:
        """Yield each range of rows with its examples. Write error codes into `actions`."""
        self.register_new_fields()
        self.unit_votes.choose_units(self.field_table, cells, typed, actions)
        for chunk in self.buffers.encode_chunks(
            cells, typed, self.ensure_capacity, actions, limit_chunk
        ):
            if self.state.counters[PENDING_NAME_COUNT]:
                self.collect_value_names(cells, typed, self.buffers)
            yield chunk

    def ensure_capacity(self, new_slot_count: int) -> EncoderState:
        required_length = self.slot_count + new_slot_count
        if len(self.state.bucket_of_slot) < required_length:
            bucket_of_slot = grow_array(self.state.bucket_of_slot, required_length)
            self.state = self.state._replace(bucket_of_slot=bucket_of_slot)
        return self.state

    def restart_field(self, field_id: int) -> int:
        """Forget a field's statistics. Return the slot of its numbers, or 0 if it has none."""
        field = self.field_table[field_id]
        if field["slot"] and self.options.scale:
            field_stats.reset_statistics(field)
            field["inverse"] = 0
            field["first"] = self.sample_count
            field["present"] = 0
        return int(field["slot"])

    def reserve_field(self, name: str) -> None:
        """Exclude a field from the features."""
        self.reserved_names.add(name)
        if (field_id := self.field_index.find_id(name)) < self.field_count:
            self.field_table["type"][field_id] = field_stats.IGNORED

    def get_numeric_field_ids(self) -> frozenset[int]:
        """Return the fields that a columnar decoder may read as plain numbers."""
        is_numeric = self.field_table["type"][:MAX_HINTED_COLUMNS] == field_stats.NUMERIC
        return frozenset(np.flatnonzero(is_numeric).tolist())

    def keep_fields(self, first_id: int, kept_ids: Ints) -> None:
        """Renumber as `FieldIndex.keep_fields` does. The other fields must have learned nothing."""
        self.register_new_fields()
        kept_fields = self.field_table[kept_ids]
        self.field_table[first_id:] = 0
        self.field_count = first_id + len(kept_fields)
        self.field_table[first_id:] = kept_fields
        if len(kept_fields):
            new_ids = dict(zip(kept_ids.tolist(), range(first_id, self.field_count), strict=True))
            self.value_names = {
                bucket: (new_ids.get(field_id, field_id), value)
                for bucket, (field_id, value) in self.value_names.items()
            }

    def register_new_fields(self) -> None:
        """Add a record for each field that `field_index` has gained."""
        names = self.field_index.names[self.field_count :]
        if not names:
            return
        new_count = self.field_count + len(names)
        self.state = self.state._replace(fields=grow_array(self.state.fields, new_count))
        new_fields = self.state.fields[self.field_count : new_count]
        new_fields["type"] = find_declared_types(
            self.options, self.field_index, names, self.reserved_names
        )
        new_fields["declared"] = new_fields["type"] > field_stats.UNDETERMINED
        set_field_identities(new_fields, names, expand_crosses(self.options.crosses, names))
        if not self.options.scale:
            new_fields["inverse"] = 1
            new_fields["low"] = -field_stats.UNSCALED_BOUND
            new_fields["high"] = field_stats.UNSCALED_BOUND
        self.field_count = new_count

    def collect_value_names(self, cells: Cells, typed: TypedTexts, buffers: ExampleBuffers) -> None:
        """Record the text of each value that became frequent in the last kernel call."""
        pending_names = buffers.pending_names[: self.state.counters[PENDING_NAME_COUNT]].tolist()
        # Sorting by cell gives the row loop and the column loop the same order.
        for cell, bucket, word_start, word_end in sorted(pending_names):
            if word_start >= 0:
                name = typed.text[word_start:word_end].tobytes().decode().lower()
            else:
                name = cells.get_cell_text(cell)
            if len(name) <= MAX_VALUE_NAME_LENGTH:
                self.value_names.setdefault(bucket, (int(cells.fields[cell]), name))
        self.state.counters[PENDING_NAME_COUNT] = 0

    def get_state(self) -> EncoderCheckpoint:
        used_indices = np.flatnonzero(self.state.value_counts != 0)
        return EncoderCheckpoint(
            field_table=self.field_table.copy(),
            bucket_of_slot=self.state.bucket_of_slot[: self.slot_count].copy(),
            value_counts=np.stack([used_indices, self.state.value_counts[used_indices]], axis=1),
            counters=self.state.counters[:STORED_COUNTER_COUNT].tolist(),
            value_names=[(bucket, *name) for bucket, name in self.value_names.items()],
        )

    def restore_state(self, checkpoint: EncoderCheckpoint) -> None:
        self.register_new_fields()
        _restore_fields(self.field_table[: len(checkpoint.field_table)], checkpoint.field_table)
        bucket_of_slot = checkpoint.bucket_of_slot
        self.state = self.state._replace(bucket_of_slot=bucket_of_slot)
        hashed_slots = np.flatnonzero(bucket_of_slot >= 0)
        self.state.slot_of_bucket[bucket_of_slot[hashed_slots]] = hashed_slots
        self.state.value_counts[checkpoint.value_counts[:, 0]] = checkpoint.value_counts[:, 1]
        self.state.counters[:STORED_COUNTER_COUNT] = checkpoint.counters
        self.value_names = {
            bucket: (field_id, name) for bucket, field_id, name in checkpoint.value_names
        }


def _restore_fields(table: Fields, stored: Fields) -> None:
    """Copy `stored` into `table`, except the fields that the settings now drop, add or retype."""
    left_masks = table["left"].copy()
    right_masks = table["right"].copy()
    declared_types = table["type"].copy()
    is_inferred = declared_types == field_stats.UNDETERMINED
    is_kept = declared_types == stored["type"]
    is_kept |= is_inferred & (stored["type"] != field_stats.IGNORED)
    is_kept |= (declared_types == field_stats.NUMERIC) & (stored["slot"] > 0)
    is_kept &= ~(stored["declared"] & is_inferred)
    table[is_kept] = stored[is_kept]
    table["left"] = left_masks
    table["right"] = right_masks
    is_declared = declared_types > field_stats.UNDETERMINED
    table["type"][is_declared] = declared_types[is_declared]
    table["declared"][is_declared] = True


class FieldOwner(Protocol):
    def keep_fields(self, first_id: int, kept_ids: Ints) -> None:
        """Renumber its fields as `FieldIndex.keep_fields` does."""


def discard_unused_fields(
    field_index: FieldIndex, owners: Sequence[FieldOwner], first_id: int
) -> None:
    """Drop the fields from `first_id` on that no accepted row held, so a reject adds no field."""
    is_used = field_index.row_counts[first_id:] > 0
    if is_used.all():
        return
    kept_ids = first_id + np.flatnonzero(is_used)
    for owner in owners:
        owner.keep_fields(first_id, kept_ids)
    field_index.keep_fields(first_id, kept_ids)
