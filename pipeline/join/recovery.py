"""After a restart: finds the pending samples in their source again, and counts the lost ones."""

import logging

import numpy as np

from connectors.errors import UserError
from connectors.source import Source
from pipeline.join import kernel
from pipeline.join.entries import EntryTable
from pipeline.join.events import EventExtractor, ReplayedRows
from pipeline.join.options import JoinOptions
from pipeline.join.streams import EventBatch
from pipeline.storage.checkpoint_schema import JoinCheckpoint

log = logging.getLogger(__name__)


def restore_entries(
    state: JoinCheckpoint, options: JoinOptions, model_names: list[str]
) -> EntryTable:
    """Move the stored entries, if any, from `state` into a new table."""
    entries = EntryTable(len(model_names), is_indexed=not options.is_fixed_delay)
    if not state.entries:
        return entries
    delay_flags = [options.is_fixed_delay, options.is_count_based]
    if state.pending_count and state.delay_flags != delay_flags:
        stored_setting = _describe_setting(*state.delay_flags)
        raise UserError(
            f"the checkpoint has {state.pending_count:,} pending samples stored with "
            f"{stored_setting}, but {_describe_setting(*delay_flags)} is now set; restore "
            f"{stored_setting}, or pass --fresh"
        )
    stored_names = state.model_names
    columns = [stored_names.index(name) if name in stored_names else -1 for name in model_names]
    entries.restore_state(state.entries, [*columns, len(stored_names)])
    state.entries = None
    return entries


def _describe_setting(is_fixed_delay: bool, is_count_based: bool) -> str:
    if not is_fixed_delay:
        return "labels.source"
    return "labels.delay as a sample count" if is_count_based else "labels.delay as a duration"


class PendingSampleRecovery:
    """A checkpoint has the pending samples' entries, but their cells must be read again."""

    def __init__(self, state: JoinCheckpoint, entries: EntryTable, accepts_loss: bool) -> None:
        self.state = state
        self.entries = entries
        self.accepts_loss = accepts_loss
        self.missing_slots = entries.find_pending_slots()  # Samples that have no cells yet.

    @property
    def is_complete(self) -> bool:
        return not len(self.missing_slots)

    def attach_rows(self, replayed: ReplayedRows) -> None:
        """Give pending samples their buffer rows, and their ids under the current labels.key."""
        events = replayed.events
        if self.is_complete or not len(events):
            return
        slots = self.missing_slots
        missing = self.entries.tables.entries.take(slots)
        indices = np.searchsorted(events["number"], missing["number"]).clip(max=len(events) - 1)
        is_found = missing["stream"] == events["stream"][0]
        is_found &= events["number"][indices] == missing["number"]
        self.entries.tables.buffer_rows[slots[is_found]] = events["row"][indices[is_found]]
        # A sample from before the id field was renamed keeps its stored id.
        has_id = is_found & replayed.has_id[indices]
        self.entries.replace_ids(slots[has_id], events["id"][indices[has_id]])
        self.missing_slots = slots[~is_found]

    def drop_missing_samples(self, source: Source) -> None:
        """Count the pending samples that `source` no longer has, if the user accepts the loss."""
        count = len(self.missing_slots)
        problem = f"{count:,} pending samples are no longer in {source.name}"
        if not self.accepts_loss:
            flags = "--continue" if source.is_file else "--continue and --set source.start=earliest"
            raise UserError(f"{problem}. To keep the model and continue without them, pass {flags}")
        log.warning("%s; continuing without them", problem)
        self.entries.tables.states[self.missing_slots] = kernel.REMOVED
        self.entries.counters["waiting"] -= count
        self.state.lost_samples += count
        self.missing_slots = self.missing_slots[:0]

    def rehash_early_labels(self, samples: EventBatch, extractor: EventExtractor) -> None:
        """Labels are not read again, so one with a stale hash takes that of its sample."""
        entries = self.entries
        if not (entries.is_indexed and self.state.stale_entry_count):
            return
        slots = entries.get_unexpired_slots(self.state.stale_entry_count)
        states = entries.tables.states[slots]
        slots = slots[(states == kernel.EARLY_NEGATIVE) | (states == kernel.EARLY_POSITIVE)]
        if not len(slots):
            self.state.stale_entry_count = 0
        elif samples.queued_count:
            event_indices, stale_ids = extractor.read_stale_ids(samples, self.state.previous_key)
            _, label_indices, sample_indices = np.intersect1d(
                entries.tables.entries["id"][slots], stale_ids, return_indices=True
            )
            current_ids = samples.events["id"][event_indices[sample_indices]]
            entries.replace_ids(slots[label_indices], current_ids)
