"""The compiled join: from events in time order, it plans which samples to score and to learn.

An event is a sample or a label. An entry is the stored record of a sample, or of a label that has
matched no sample yet. Entries are numbered in order of arrival, and kept in a ring buffer:

    forgotten <= expired <= entries         (fields of JOIN_COUNTERS_DTYPE)
    [forgotten, expired)   past their timeout; kept to tell late labels from unknown ones
    [expired, entries)     within their timeout

Checkpoints store the field names of ENTRY_DTYPE and JOIN_COUNTERS_DTYPE, and the state codes.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from connectors.native.jit import Buffer, Floats, Ints, Kernel, jit_inline, make_array_type
from pipeline.join.label_gaps import is_outage, is_stall_suspected, record_label, record_sample
from pipeline.storage.checkpoint_schema import GAP_COUNTERS_DTYPE

_ENTRY_FIELDS = [
    ("id", "i8"),  # The hash of the join key.
    ("time", "f8"),  # The event time in seconds, or a sample count.
    ("stream", "i8"),  # An index into JoinCheckpoint.stream_names.
    ("number", "i8"),  # The record's line number or offset in that stream.
]
ENTRY_DTYPE = np.dtype(_ENTRY_FIELDS)
EVENT_DTYPE = np.dtype(
    [
        *_ENTRY_FIELDS,
        ("row", "i8"),  # The sample's row in the PendingRowBuffer, or NO_ROW for a label.
        ("label", "f8"),  # 0, 1, or NaN if unknown.
    ]
)
NO_ROW = -1

# An entry's state. The order matters: states up to POSITIVE are those of pending samples.
WAITING = 0  # A sample with no label yet.
NEGATIVE = 1  # A sample that has its label, and is learned at its timeout.
POSITIVE = 2
LABELLED = 3  # A sample that was learned with its label, or dropped with it in an outage.
TIMED_OUT = 4  # A sample that had no label at its timeout.
EARLY_NEGATIVE = 5  # A label that precedes its sample.
EARLY_POSITIVE = 6
REMOVED = 7

# The join's mode.
TIMEOUT_AS_NEGATIVE = 0  # labels.on_timeout=negative: learn each sample at its timeout.
TIMEOUT_DROPS = 1  # labels.on_timeout=drop: learn each sample when its label arrives.
FIXED_DELAY = 2  # labels.delay: each sample holds its label, and is learned at its timeout.

PUBLISHED_COUNTERS = (  # Under `join` in an update; docs/messages.md defines them.
    "waiting",
    "joined",
    "timed_out",
    "early_labels",
    "duplicate_labels",
    "late_labels",
    "unknown_labels",
    "duplicate_samples",
)
JOIN_COUNTERS_DTYPE = np.dtype(
    [
        ("forgotten", "i8"),  # The number of the oldest entry that is retained.
        ("expired", "i8"),  # The number of the oldest entry that is within its timeout.
        ("entries", "i8"),  # The number of the next entry.
        ("since_label", "i8"),  # The samples since the last label.
        ("stalled", "i8"),  # 1 while labels have stopped; samples then cause no timeouts.
        *((name, "i8") for name in PUBLISHED_COUNTERS),
        ("usual_gap", "f8"),  # The moving average of the samples between two labels.
        ("longest_gap", "f8"),  # Their decaying maximum, or 0 before the first label.
    ]
)
Events = Annotated[NDArray[np.void], make_array_type(EVENT_DTYPE)]

HASH_MULTIPLIER = 0x2545F4914F6CDD1D


class JoinTables(NamedTuple):
    """Entry n is in slot n % capacity. `capacity` and `index_size` are powers of two."""

    counters: Annotated[NDArray[np.void], make_array_type(JOIN_COUNTERS_DTYPE)]  # (1,)
    gaps: Annotated[NDArray[np.void], make_array_type(GAP_COUNTERS_DTYPE)]  # (1,)
    entries: Annotated[NDArray[np.void], make_array_type(ENTRY_DTYPE)]  # (capacity,)
    states: Buffer  # (capacity,)
    buffer_rows: Ints  # (capacity,): each sample's row in the PendingRowBuffer.
    id_index: Ints  # (index_size,): open addressing from an id to its entry number + 1; 0 is empty.


class StepPlan(NamedTuple):
    """The kernel's output. A step scores its entry if its label is NaN, and otherwise learns it."""

    entry_numbers: Ints  # (max_step_count,)
    labels: Floats  # (max_step_count,)


@jit_inline
def _find_entry(tables: JoinTables, id_hash: int) -> tuple[int, int]:
    """Return the id's bucket in `id_index`, and its entry number or -1 if none is retained."""
    bucket = ((id_hash * HASH_MULTIPLIER) >> 24) & (len(tables.id_index) - 1)
    while tables.id_index[bucket]:
        entry_number = tables.id_index[bucket] - 1
        if (
            entry_number >= tables.counters[0]["forgotten"]
            and tables.entries[entry_number & (len(tables.entries) - 1)]["id"] == id_hash
        ):
            return bucket, entry_number
        bucket = (bucket + 1) & (len(tables.id_index) - 1)
    return bucket, -1


@jit_inline
def _append_entry(tables: JoinTables, event: np.void, state: int) -> int:
    """Return the new entry's number."""
    entry_number = tables.counters[0]["entries"]
    slot = entry_number & (len(tables.entries) - 1)
    entry = tables.entries[slot]
    entry["id"] = event["id"]
    entry["time"] = event["time"]
    entry["stream"] = event["stream"]
    entry["number"] = event["number"]
    tables.states[slot] = state
    tables.buffer_rows[slot] = event["row"]
    tables.counters[0]["entries"] = entry_number + 1
    return entry_number


@jit_inline
def _measure_label_gap(tables: JoinTables, label_time: float, wait: float) -> None:
    """Count the samples since the previous label in event time, and mark those of an outage.

    A repeated call changes nothing, as `match_events` may return before it consumes the label.
    """
    counters = tables.counters[0]
    gaps = tables.gaps[0]
    while gaps["next_entry"] < counters["entries"]:
        slot = gaps["next_entry"] & (len(tables.entries) - 1)
        if gaps["next_entry"] < counters["forgotten"]:
            gaps["sample_count"] += 1
        elif tables.entries[slot]["time"] > label_time:
            break
        elif tables.states[slot] < EARLY_NEGATIVE:
            gaps["sample_count"] += tables.entries[slot]["time"] > gaps["label_time"]
        gaps["next_entry"] += 1
    if is_outage(counters, gaps, label_time, wait):
        # The previous label expired every sample whose wait ended before the gap.
        gaps["outage_end"] = gaps["next_entry"]


@Kernel
def match_events(
    tables: JoinTables, events: Events, mode: int, wait: float, max_samples: int, plan: StepPlan
) -> tuple[int, int]:
    """Apply `events` to `tables`, and write the resulting steps to `plan`.

    `events` has the shape (event_count,) and ascending times. An infinite time only causes
    timeouts. `tables` must have capacity for `event_count` more entries. The loop stops when
    `max_samples` learning steps are planned, or `plan` is full.

    Return the number of consumed events, and the number of planned steps.
    """
    counters = tables.counters[0]
    gaps = tables.gaps[0]
    slot_mask = len(tables.entries) - 1
    step_count = 0
    for event_index in range(len(events)):
        event = events[event_index]
        now = event["time"]
        is_label = event["row"] == NO_ROW
        is_suspended = False
        if is_label:
            _measure_label_gap(tables, now, wait)
        elif counters["stalled"] or (mode == TIMEOUT_AS_NEGATIVE and is_stall_suspected(counters)):
            is_suspended = True

        # 1. Expire the entries whose timeout precedes this event.
        while counters["expired"] < counters["entries"] and not is_suspended:
            slot = counters["expired"] & slot_mask
            deadline = tables.entries[slot]["time"] + wait
            state = tables.states[slot]
            if deadline > now or (deadline == now and mode != FIXED_DELAY):
                break
            if max_samples <= 0 or step_count + 2 >= len(plan.entry_numbers):
                return event_index, step_count
            if state <= POSITIVE:
                counters["waiting"] -= 1
                # Labelled samples are dropped too: keeping them would raise the positive rate.
                is_lost = mode == TIMEOUT_AS_NEGATIVE and counters["expired"] < gaps["outage_end"]
                gaps["dropped_count"] += is_lost
                counters["timed_out"] += state == WAITING and not is_lost
                tables.states[slot] = TIMED_OUT if state == WAITING else LABELLED
                if not is_lost and (state != WAITING or mode == TIMEOUT_AS_NEGATIVE):
                    plan.entry_numbers[step_count] = counters["expired"]
                    plan.labels[step_count] = state == POSITIVE
                    step_count += 1
                    max_samples -= 1
            elif EARLY_NEGATIVE <= state <= EARLY_POSITIVE:
                counters["unknown_labels"] += 1
                tables.states[slot] = REMOVED
            counters["expired"] += 1

        # 2. Evict the entries that are older than twice `wait`.
        while counters["forgotten"] < counters["expired"] and (
            mode == FIXED_DELAY
            or tables.entries[counters["forgotten"] & slot_mask]["time"] + 2 * wait < now
        ):
            counters["forgotten"] += 1
        if max_samples <= 0 or step_count + 2 >= len(plan.entry_numbers):
            return event_index, step_count
        if math.isinf(now):
            continue

        # 3. Look up the event's id, and store the event unless it is a duplicate or a match.
        bucket, entry_number = (0, -1) if mode == FIXED_DELAY else _find_entry(tables, event["id"])
        state = tables.states[entry_number & slot_mask] if entry_number >= 0 else REMOVED
        label = event["label"]
        if is_label:
            record_label(counters, gaps, now, wait)
            if state == REMOVED:
                early_state = EARLY_NEGATIVE + int(label)
                tables.id_index[bucket] = _append_entry(tables, event, early_state) + 1
            elif state != WAITING:
                counters["late_labels"] += state == TIMED_OUT
                counters["duplicate_labels"] += state != TIMED_OUT
            if state != WAITING:
                continue
        else:
            if state < EARLY_NEGATIVE:
                counters["duplicate_samples"] += 1
                continue
            if state != REMOVED:
                counters["early_labels"] += 1
                label = 1.0 * (state == EARLY_POSITIVE)
                tables.states[entry_number & slot_mask] = REMOVED
            entry_number = _append_entry(tables, event, WAITING)
            counters["waiting"] += 1
            plan.entry_numbers[step_count] = entry_number
            plan.labels[step_count] = math.nan
            step_count += 1
            if mode != FIXED_DELAY:
                tables.id_index[bucket] = entry_number + 1
                record_sample(counters)
            if math.isnan(label):
                continue

        # 4. The sample `entry_number` has matched `label`.
        counters["joined"] += 1
        if mode == TIMEOUT_DROPS:
            tables.states[entry_number & slot_mask] = LABELLED
            plan.entry_numbers[step_count] = entry_number
            plan.labels[step_count] = label
            step_count += 1
            max_samples -= 1
            counters["waiting"] -= 1
        else:
            tables.states[entry_number & slot_mask] = NEGATIVE + int(label)
    return len(events), step_count


@Kernel
def build_id_index(tables: JoinTables) -> None:
    """Insert every retained entry into `tables.id_index`, which must be all zeros."""
    slot_mask = len(tables.entries) - 1
    for entry_number in range(tables.counters[0]["forgotten"], tables.counters[0]["entries"]):
        bucket, _ = _find_entry(tables, tables.entries[entry_number & slot_mask]["id"])
        tables.id_index[bucket] = entry_number + 1
