"""Converts a block of samples or of labels into the join's events."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from connectors.data.block import Block
from connectors.native.jit import Floats, Ints
from pipeline.config.schema import Settings
from pipeline.features.columns import list_field_ids, read_column
from pipeline.features.event_time import format_time_error, read_event_times
from pipeline.features.field_stats import CATEGORICAL, TYPE_INFERENCE_SAMPLE_COUNT
from pipeline.features.value_types import NUMBER, TypedTexts
from pipeline.join import identity
from pipeline.join.kernel import EVENT_DTYPE, NO_ROW, Events
from pipeline.join.label_reader import LabelMessageReader
from pipeline.join.pending import PendingRowBuffer
from pipeline.join.streams import EventBatch
from pipeline.join.validation import LABELS, SAMPLES, MissingField, RequiredFields
from pipeline.learning.model_set import ModelSet
from pipeline.storage.checkpoint_schema import JoinCheckpoint

MAX_EXAMPLE_ID_LENGTH = 100
MIN_ROWS_FOR_NUMERIC_HINT = 10 * TYPE_INFERENCE_SAMPLE_COUNT


class ReplayedRows(NamedTuple):
    """A block's rows that were consumed before a restart, whether or not they are valid now."""

    events: Events  # (replayed_count,)
    has_id: NDArray[np.bool_]  # (replayed_count,)


@dataclass
class _Extraction:
    """A block whose events are being filled in, one column at a time."""

    block: Block
    typed: TypedTexts
    role: str  # SAMPLES or LABELS.
    events: Events  # (row_count,)
    has_id: NDArray[np.bool_]  # (row_count,)
    new_row_count: int  # The decodable rows that are not replayed.
    problems: dict[int, str] = field(default_factory=dict)

    def reject_rows(self, is_invalid: NDArray[np.bool_], reason: str) -> None:
        self.problems |= dict.fromkeys(np.flatnonzero(is_invalid).tolist(), reason)


class EventExtractor:
    def __init__(
        self,
        model_set: ModelSet,
        settings: Settings,
        pending_rows: PendingRowBuffer,
        source_names: dict[str, str],
        state: JoinCheckpoint,
        sample_clock: int | None = None,
    ) -> None:
        """`sample_clock` is the next sample's time, if time is a count of samples."""
        self.model_set = model_set
        self.settings = settings
        self.pending_rows = pending_rows
        self.sample_clock = sample_clock
        self.required_fields = RequiredFields(source_names, state.confirmed_fields)
        self.label_reader = LabelMessageReader(
            model_set, settings, self.required_fields, state.non_label_fields
        )
        self.example_ids: dict[str, str] = {}  # By role.
        model_set.reserve_field(settings.labels.field)  # As a feature, it would leak the label.

    @property
    def is_validated(self) -> bool:
        return not self.required_fields.missing and self.label_reader.unnamed_check.is_validated

    def validate_fields(self, at_end: bool, caught_up: bool) -> None:
        self.required_fields.check_fields(at_end, caught_up)
        label_source_name = self.required_fields.source_names.get(LABELS, "")
        self.label_reader.unnamed_check.check_candidates(at_end, label_source_name)

    def extract_events(
        self,
        block: Block,
        typed: TypedTexts,
        stream_index: int,
        is_samples: bool,
        last_consumed_record: int,
    ) -> tuple[EventBatch, ReplayedRows]:
        """Rows numbered up to `last_consumed_record` are replayed: they only supply their cells."""
        self.model_set.field_index.bind_block(block)
        events = _create_events(block, stream_index)
        replayed_count = int(np.searchsorted(events["number"], last_consumed_record, "right"))
        undecodable_count = sum(row >= replayed_count for row in block.problems)
        extraction = _Extraction(
            block,
            typed,
            role=SAMPLES if is_samples else LABELS,
            events=events,
            has_id=np.zeros(len(block), bool),
            new_row_count=len(block) - replayed_count - undecodable_count,
        )
        if self.sample_clock is None:
            self._extract_times(extraction)
        if self.settings.labels.source:
            self._extract_ids(extraction)
        self._extract_labels(extraction)
        self._record_field_names(extraction)
        first_buffer_row = self._buffer_samples(extraction) if is_samples and len(block) else NO_ROW
        replayed = ReplayedRows(events[:replayed_count], extraction.has_id[:replayed_count])
        return self._build_batch(extraction, replayed_count, first_buffer_row), replayed

    def read_times(self, block: Block, typed: TypedTexts) -> Floats:
        return read_event_times(block, typed, self.model_set.field_index, self.settings.source)

    def read_stale_ids(self, batch: EventBatch, previous_key: str | None) -> tuple[Ints, Ints]:
        """Return queued events' indices, and their hashes under `previous_key` or else format 1."""
        key = previous_key or str(self.settings.labels.key)
        cells = batch.block.cells
        id_cells = self._find_id_cells(batch.block, batch.typed, key)[batch.rows]
        start = batch.consumed_event_count
        indices = start + np.flatnonzero(id_cells[start:] >= 0)
        if previous_key:
            return indices, identity.hash_ids(cells, id_cells[indices])
        return indices, identity.hash_ids_as_format_1(cells, batch.typed, id_cells[indices])

    def _extract_times(self, extraction: _Extraction) -> None:
        options = self.settings.source
        times = self.read_times(extraction.block, extraction.typed)
        extraction.events["time"] = times
        lacks_time = np.isnan(times)
        reason = format_time_error(options)
        extraction.reject_rows(lacks_time, reason)
        if options.time_field:
            missing = MissingField(options.time_field, extraction.new_row_count, reason)
            has_time = not lacks_time.all()
            self.required_fields.record_block(extraction.role, "--time-field", missing, has_time)

    def _extract_ids(self, extraction: _Extraction) -> None:
        key = str(self.settings.labels.key)
        cells = extraction.block.cells
        id_cells = self._find_id_cells(extraction.block, extraction.typed, key)
        extraction.events["id"] = identity.hash_ids(cells, id_cells)
        extraction.has_id = id_cells >= 0
        extraction.reject_rows(~extraction.has_id, f"no value in the id field {key!r}")
        has_any_id = bool(extraction.has_id.any())
        missing = MissingField(key, extraction.new_row_count)
        self.required_fields.record_block(extraction.role, "labels.key", missing, has_any_id)
        if has_any_id and extraction.role not in self.example_ids:
            first_id = cells.get_cell_text(id_cells[extraction.has_id.argmax()])
            self.example_ids[extraction.role] = first_id[:MAX_EXAMPLE_ID_LENGTH]

    def _extract_labels(self, extraction: _Extraction) -> None:
        block = extraction.block
        typed = extraction.typed
        if not self.settings.labels.source:
            labels, problems = self.model_set.read_labels(block.cells, typed, len(block.problems))
        elif extraction.role == LABELS:
            labels, problems = self.label_reader.read_labels(block, typed, extraction.new_row_count)
        else:
            return
        extraction.events["label"] = labels
        extraction.problems |= problems

    def _record_field_names(self, extraction: _Extraction) -> None:
        """Record the names that an error about a missing field would list."""
        required = self.required_fields
        needs_names = extraction.role not in required.field_names or required.missing
        if extraction.new_row_count and needs_names:
            names = self.model_set.field_index.names
            field_ids = list_field_ids(extraction.block.cells)
            required.add_field_names(extraction.role, [names[field_id] for field_id in field_ids])

    def _buffer_samples(self, extraction: _Extraction) -> int:
        """Add the block to `pending_rows`, and return its first row there."""
        block = extraction.block
        self._hint_numeric_fields(block, extraction.typed)
        weights, problems = self.model_set.read_weights(block.cells, extraction.typed)
        first_row = self.pending_rows.add_block(
            block.cells, extraction.typed, weights, block.origin.get_resume_positions(0)
        )
        extraction.events["row"] = first_row + np.arange(len(block))
        extraction.problems |= problems
        return first_row

    def _build_batch(
        self, extraction: _Extraction, replayed_count: int, first_buffer_row: int
    ) -> EventBatch:
        block = extraction.block
        problems = extraction.problems | block.problems
        valid_rows = np.delete(np.arange(len(block)), list(problems))
        batch = EventBatch(
            block,
            extraction.typed,
            events=extraction.events.take(valid_rows) if problems else extraction.events,
            rows=valid_rows,
            problems=problems,
            consumed_event_count=int(np.searchsorted(valid_rows, replayed_count)),
            consumed_row_count=replayed_count,
            first_buffer_row=first_buffer_row,
        )
        if self.sample_clock is not None:
            times = self.sample_clock + np.arange(batch.queued_count)
            batch.events["time"][batch.consumed_event_count :] = times
            self.sample_clock += batch.queued_count
        return batch

    def _hint_numeric_fields(self, block: Block, typed: TypedTexts) -> None:
        """Types are inferred only as samples are learned. Until then, numbers would stay text."""
        model_set = self.model_set
        is_needed = not (model_set.sample_count or model_set.expected_numeric_ids)
        if not is_needed or len(block) < MIN_ROWS_FOR_NUMERIC_HINT:
            return
        numeric_ids = _find_numeric_fields(block, typed, len(model_set.field_index.names))
        for model in model_set.native_models:
            model.encoder.register_new_fields()
            is_non_numeric = model.encoder.field_table["type"] >= CATEGORICAL
            numeric_ids -= set(np.flatnonzero(is_non_numeric).tolist())
        numeric_ids.discard(model_set.field_index.find_id(self.settings.labels.key or ""))
        model_set.expected_numeric_ids = frozenset(numeric_ids)

    def _find_id_cells(self, block: Block, typed: TypedTexts, key: str) -> Ints:
        """Return the index of each row's id cell, or -1 if the id is missing."""
        field_id = self.model_set.field_index.find_id(key)
        cell_indices, value_keys = read_column(block.cells, typed, field_id)
        cell_indices[np.isnan(value_keys)] = -1
        return cell_indices


def _create_events(block: Block, stream_index: int) -> Events:
    events = np.zeros(len(block), EVENT_DTYPE)
    events["stream"] = stream_index
    events["number"] = block.origin.get_record_numbers()
    events["row"] = NO_ROW
    events["label"] = math.nan
    return events


def _find_numeric_fields(block: Block, typed: TypedTexts, field_count: int) -> set[int]:
    """Return the ids of the fields whose text cells are all numbers, if there are enough."""
    cells = block.cells
    is_text = cells.texts >= 0
    kinds = typed.values["kind"][cells.texts[is_text]]
    field_ids = cells.fields[is_text]
    number_counts = np.bincount(field_ids[kinds == NUMBER], minlength=field_count)
    other_counts = np.bincount(field_ids[kinds > NUMBER], minlength=field_count)
    is_numeric = (number_counts >= TYPE_INFERENCE_SAMPLE_COUNT) & (other_counts == 0)
    return set(np.flatnonzero(is_numeric).tolist())
