"""Drives the join: reads both sources, merges their events, and passes the kernel's plan on."""

import functools
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import numpy as np

from connectors.errors import UserError
from connectors.files.source import FileSource
from connectors.positions import Positions
from connectors.source import Source
from pipeline.config.schema import Settings
from pipeline.features.block_reader import TypedBlock
from pipeline.features.event_time import check_time_field
from pipeline.join import kernel
from pipeline.join.events import EventExtractor
from pipeline.join.eviction import evict_rows, find_oldest_row
from pipeline.join.inputs import JoinInput, SequentialInput, get_end_position
from pipeline.join.merged_files import MergedFilesInput
from pipeline.join.options import parse_join_options
from pipeline.join.pending import PendingRowBuffer
from pipeline.join.positions import PositionTracker, RejectCallback
from pipeline.join.recovery import PendingSampleRecovery, restore_entries
from pipeline.join.streams import EventStream
from pipeline.join.topic_input import TopicInput
from pipeline.join.validation import LABELS, SAMPLES, MatchCheck
from pipeline.join.watermark import MergedEvents, merge_streams
from pipeline.learning.model_set import ModelSet
from pipeline.storage.checkpoint_schema import JoinCheckpoint

log = logging.getLogger(__name__)
MAX_STEP_COUNT = 1 << 16  # In one call of the kernel.
MAX_ROWS_PER_UNEXPIRED_ENTRY = 1.5  # Above this, eviction is attempted.


@dataclass
class JoinSources:
    samples: Source
    labels: Source | None  # None for labels.delay.
    positions: Positions  # Of both. The join advances them in place.
    reject_rows: RejectCallback
    accepts_loss: bool  # Whether to continue if pending samples are no longer in their source.


class Joiner:
    def __init__(
        self, sources: JoinSources, model_set: ModelSet, settings: Settings, state: JoinCheckpoint
    ) -> None:
        self.state = state
        self.options = parse_join_options(settings.labels)
        is_count_based = self.options.is_count_based
        if not is_count_based:
            check_time_field([sources.samples, sources.labels or sources.samples], settings.source)
        model_names = ["", *model_set.challengers]
        self.entries = restore_entries(state, self.options, model_names)
        state.model_names = model_names
        state.delay_flags = [self.options.is_fixed_delay, is_count_based]
        state.set_key(settings.labels.key, self.entries.match_count, self.entries.next_number)
        self.pending_rows = PendingRowBuffer(self.options.max_buffer_bytes)
        self.recovery = PendingSampleRecovery(state, self.entries, sources.accepts_loss)
        self.tracker = PositionTracker(
            state, sources.positions, sources.reject_rows, stores_clocks=not is_count_based
        )
        self.extractor = self._create_extractor(sources, model_set, settings)
        self.match_check = MatchCheck(state.key, self.options.wait, self.extractor.example_ids)
        self.match_check.has_match = self._has_match()
        self.clock = max(state.stream_clocks.values(), default=-math.inf)
        self.has_ended = False
        self.is_caught_up = False
        self._change_count = 0
        self._plan = kernel.StepPlan(np.empty(MAX_STEP_COUNT, np.int64), np.empty(MAX_STEP_COUNT))
        self.samples = self._open_input(sources.samples, state.rewind_positions)
        self.inputs = [self.samples]
        if sources.labels:
            self.inputs.append(self._open_input(sources.labels, {}))

    @property
    def progress_count(self) -> int:
        """Increases whenever the state to be committed changes."""
        return self._change_count + self.tracker.empty_move_count

    @property
    def is_ready(self) -> bool:
        """Whether `join_events` may be called."""
        return self.recovery.is_complete and all(
            join_input.has_discovered_streams for join_input in self.inputs
        )

    def _create_extractor(
        self, sources: JoinSources, model_set: ModelSet, settings: Settings
    ) -> EventExtractor:
        names = {SAMPLES: sources.samples.name}
        if sources.labels:
            names[LABELS] = sources.labels.name
        sample_clock = self.entries.next_number if self.options.is_count_based else None
        return EventExtractor(
            model_set, settings, self.pending_rows, names, self.state, sample_clock
        )

    def _open_input(self, source: Source, rewind: Positions) -> JoinInput:
        hints = self.extractor.model_set.hints
        if not source.is_file:
            return TopicInput(source, dict(self.tracker.positions), hints, rewind)
        positions = self.tracker.positions | rewind
        is_timed = not self.options.is_count_based
        if isinstance(source, FileSource) and is_timed and len(source.paths) > 1:
            create_readers = functools.partial(source.read_each, positions, hints)
            resumed_names = {*rewind, *self.state.stream_clocks}
            return MergedFilesInput(
                source, create_readers, self.extractor.read_times, resumed_names, self.options.wait
            )
        return SequentialInput(source, source.read(positions, hints))

    def read_blocks(self) -> bool:
        """Queue the events of the blocks that are ready, and return whether there were any."""
        self.samples.is_replaying = not self.recovery.is_complete
        polled = [(join_input, join_input.poll_blocks()) for join_input in self.inputs]
        for join_input, blocks in polled:
            for stream, typed_block in blocks:
                self._queue_block(join_input, stream, typed_block)
        if not self.recovery.is_complete and self.samples.has_finished_replay():
            self.recovery.drop_missing_samples(self.samples.source)
            self._change_count += 1
        return any(blocks for _, blocks in polled)

    def _queue_block(
        self, join_input: JoinInput, stream: EventStream, typed_block: TypedBlock
    ) -> None:
        block, typed = typed_block
        name, position = get_end_position(block)
        is_samples = join_input is self.samples
        if (lost_count := join_input.take_accepted_loss(name)) is not None:
            self.tracker.reset_partition(name, position, lost_count, is_samples)
        stream_index = self.tracker.register_stream(stream, name)
        last_consumed = self.state.last_consumed_records.get(name, -1) if is_samples else -1
        batch, replayed = self.extractor.extract_events(
            block, typed, stream_index, is_samples, last_consumed
        )
        self.recovery.attach_rows(replayed)
        if is_samples:
            self.recovery.rehash_early_labels(batch, self.extractor)
        stream.batches.append(batch)

    def join_events(
        self, max_samples: float, execute_plan: Callable[[kernel.StepPlan], None]
    ) -> bool:
        """Join the events before the watermark, and return whether that made progress."""
        merged = merge_streams(self.inputs, self.options, self.clock)
        is_all_read = all(join_input.has_ended for join_input in self.inputs)
        is_exhausted = is_all_read and not len(merged.events)
        if is_exhausted and self.options.is_fixed_delay and self.entries.pending_count:
            # Learn the remaining samples, as river does at the end of a backtest.
            events = np.array([(0, math.inf, 0, 0, 0, math.nan)], kernel.EVENT_DTYPE)
        else:
            merged = self._apply_memory_limit(merged)
            events = merged.events
        event_count, step_count = self._match_events(events, max_samples, execute_plan)
        self._consume_events(merged.select_events(slice(event_count)))
        is_drained = event_count == len(events)
        has_unopened_blocker = self._open_blocking_stream(merged, is_drained)
        self._change_count += bool(event_count or step_count)
        self.has_ended = is_all_read and not len(events)
        self.is_caught_up = is_drained and all(
            join_input.is_caught_up for join_input in self.inputs
        )
        max_row_count = MAX_ROWS_PER_UNEXPIRED_ENTRY * self.entries.unexpired_count
        if event_count and self.pending_rows.row_count > max_row_count:
            evict_rows(self.pending_rows, self.entries, self.samples, eager=False)
        return bool(event_count or step_count or has_unopened_blocker)

    def _apply_memory_limit(self, merged: MergedEvents) -> MergedEvents:
        """If the buffer is full, leave samples queued for as long as labels may free rows."""
        max_bytes = self.options.max_buffer_bytes
        if self.pending_rows.used_bytes <= max_bytes:
            return merged
        evict_rows(self.pending_rows, self.entries, self.samples, eager=True)
        if self.pending_rows.used_bytes <= max_bytes or not self.entries.pending_count:
            return merged
        is_kept = merged.events["row"] == kernel.NO_ROW
        if not self.entries.is_stalled or self.samples.source.is_finite:
            is_kept = np.logical_and.accumulate(is_kept)
            if len(is_kept) and not is_kept[0]:
                raise UserError(
                    f"{self.entries.pending_count:,} pending samples fill labels.memory_mb="
                    f"{max_bytes >> 20}; raise it or shorten the wait, and run again. "
                    "No data is lost"
                )
        return merged.select_events(is_kept)

    def _match_events(
        self,
        events: kernel.Events,
        max_samples: float,
        execute_plan: Callable[[kernel.StepPlan], None],
    ) -> tuple[int, int]:
        """Return the number of consumed events, and the number of executed steps."""
        self.entries.ensure_capacity(len(events))
        was_stalled = self.entries.is_stalled
        previous_outage_end = self.entries.outage_end
        plan = self._plan
        sample_limit = int(min(max_samples, MAX_STEP_COUNT))
        event_count, step_count = kernel.match_events(
            self.entries.tables, events, self.options.mode, self.options.wait, sample_limit, plan
        )
        if step_count:
            execute_plan(kernel.StepPlan(plan.entry_numbers[:step_count], plan.labels[:step_count]))
        if was_stalled and not self.entries.is_stalled:
            log.warning("labels are arriving again")
        elif self.entries.is_stalled and not was_stalled:
            log.warning("labels have stopped while samples arrive; suspending the timeouts")
        if self.entries.outage_end > previous_outage_end and self.options.learns_timeouts:
            log.warning("labels were lost; dropping the samples whose wait overlaps the outage")
        return event_count, step_count

    def _consume_events(self, consumed: MergedEvents) -> None:
        times = consumed.events["time"]
        for index, stream in enumerate(consumed.streams):
            is_samples = stream in self.samples.streams.values()
            self.tracker.consume_events(stream, times[consumed.stream_indices == index], is_samples)
        if len(times):
            self.clock = max(self.clock, float(times[-1]))
        if not self.options.is_fixed_delay and not self.match_check.has_match:
            self.match_check.add_events(consumed.events)
            self.match_check.has_match = self._has_match()

    def _open_blocking_stream(self, merged: MergedEvents, is_drained: bool) -> bool:
        """Return whether an unopened file holds the watermark. If `is_drained`, open it."""
        watermark = merged.watermark
        join_input = self.inputs[watermark.input_index]
        is_unopened = join_input.get_next_unopened() == (watermark.time, watermark.stream_index)
        if is_unopened and is_drained:
            join_input.open_next_stream()
        return is_unopened

    def _has_match(self) -> bool:
        return self.entries.match_count > self.state.match_count_before_key

    def get_state(self) -> JoinCheckpoint:
        rewind_positions = self.state.rewind_positions
        if self.recovery.is_complete:
            oldest_row = find_oldest_row(self.pending_rows, self.entries, self.samples)
            rewind_positions = self.pending_rows.get_rewind_positions(oldest_row)
        return msgspec.structs.replace(
            self.state,
            pending_count=self.entries.pending_count,
            entries=self.entries.get_state(),
            rewind_positions=rewind_positions,
            confirmed_fields=sorted(self.extractor.required_fields.confirmed),
            non_label_fields=sorted(self.extractor.label_reader.unnamed_check.non_label_fields),
        )

    def close(self) -> None:
        for join_input in self.inputs:
            join_input.close()
