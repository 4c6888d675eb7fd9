"""Frees the rows of the PendingRowBuffer that no pending or queued sample needs."""

from pipeline.join.entries import EntryTable
from pipeline.join.inputs import JoinInput
from pipeline.join.pending import PendingRowBuffer
from pipeline.join.streams import EventBatch

MAX_ROWS_PER_NEEDED_ROW = 3
OLDEST_ROW_SCAN_LENGTH = 1000  # In one stream, the oldest pending sample is usually among these.


def find_oldest_row(pending_rows: PendingRowBuffer, entries: EntryTable, samples: JoinInput) -> int:
    """Return the first buffer row of a sample that is pending or queued."""
    queued_rows = [
        batch.events["row"][batch.consumed_event_count]
        for batch in _list_batches(samples)
        if batch.queued_count
    ]
    oldest_row = min([pending_rows.end_row, *queued_rows])
    if entries.pending_count:
        # If streams interleave, the first pending sample need not be the first that was read.
        end_number = entries.next_number
        if not samples.is_interleaved:
            end_number = min(entries.first_unexpired_number + OLDEST_ROW_SCAN_LENGTH, end_number)
        slots = entries.find_pending_slots(end_number)
        if not len(slots):
            slots = entries.find_pending_slots()
        oldest_row = min(oldest_row, entries.tables.buffer_rows[slots].min())
    return int(oldest_row)


def evict_rows(
    pending_rows: PendingRowBuffer, entries: EntryTable, samples: JoinInput, eager: bool
) -> None:
    """Unless `eager`, rows are freed only once that is worth moving the others."""
    pending_rows.drop_blocks_before(find_oldest_row(pending_rows, entries, samples), eager)
    if not samples.is_interleaved:
        return
    batches = [batch for batch in _list_batches(samples) if len(batch.block)]
    needed_count = sum(len(batch.block) for batch in batches) + entries.unexpired_count
    if pending_rows.row_count > MAX_ROWS_PER_NEEDED_ROW * needed_count:
        _move_batches_to_end(batches, pending_rows, entries)
        pending_rows.drop_blocks_before(find_oldest_row(pending_rows, entries, samples), eager)


def _list_batches(samples: JoinInput) -> list[EventBatch]:
    return [batch for stream in samples.streams.values() for batch in stream.batches]


def _move_batches_to_end(
    batches: list[EventBatch], pending_rows: PendingRowBuffer, entries: EntryTable
) -> None:
    """Rows are freed from the front, where a slow stream's block would retain all later ones."""
    pending_slots = entries.find_pending_slots()
    buffer_rows = entries.tables.buffer_rows
    for batch in batches:
        old_start = batch.first_buffer_row
        if old_start < pending_rows.first_row:  # Already freed: none of its rows is needed.
            continue
        new_start = pending_rows.move_block_to_end(old_start, batch.block.cells, batch.typed)
        batch.first_buffer_row = new_start
        batch.events["row"] += new_start - old_start
        rows = buffer_rows[pending_slots]
        is_moved = (rows >= old_start) & (rows < old_start + len(batch.block))
        buffer_rows[pending_slots[is_moved]] += new_start - old_start
