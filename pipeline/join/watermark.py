"""Merges the partitions and files of both sources into one sequence, in event-time order."""

import math
from typing import NamedTuple

import numpy as np

from connectors.native.jit import Ints
from pipeline.join import outliers
from pipeline.join.inputs import JoinInput
from pipeline.join.kernel import EVENT_DTYPE, Events
from pipeline.join.options import JoinOptions
from pipeline.join.streams import EventStream


class MergeKey(NamedTuple):
    """The order of events. In a tie, samples precede labels, and then the lower stream index."""

    time: float
    input_index: int
    stream_index: int


NO_WATERMARK = MergeKey(math.inf, 0, 0)


class MergedEvents(NamedTuple):
    events: Events  # (event_count,): in order, the events that no later arrival can precede.
    stream_indices: Ints  # (event_count,): each event's index into `streams`.
    streams: list[EventStream]
    watermark: MergeKey  # The earliest event that may still arrive.

    def select_events(self, selection: slice | np.ndarray) -> "MergedEvents":
        return self._replace(
            events=self.events[selection], stream_indices=self.stream_indices[selection]
        )


class _StreamHead(NamedTuple):
    """The first queued events of a stream, with corrected times."""

    stream: EventStream
    events: Events
    confirmed_count: int  # The events before the first unconfirmed jump in time.
    next_key: MergeKey  # A lower bound of the events after `events`, unless `is_complete`.
    is_complete: bool  # The stream has no further event for now.

    def select_events_before(self, watermark: MergeKey) -> Events:
        times = self.events["time"]
        if self.next_key[1:] <= watermark[1:]:
            return self.events[: np.searchsorted(times, watermark.time, "right")]
        return self.events[: np.searchsorted(times, watermark.time, "left")]


def merge_streams(inputs: list[JoinInput], options: JoinOptions, clock: float) -> MergedEvents:
    """`inputs` has the samples first. `clock` is the latest time of any consumed event."""
    is_live = not all(join_input.source.is_finite for join_input in inputs)
    heads = [
        _read_stream_head(join_input, input_index, stream_index, options, is_live)
        for input_index, join_input in enumerate(inputs)
        for stream_index in sorted(join_input.streams)
    ]
    watermark = _compute_watermark(inputs, heads)
    parts = [head.select_events_before(watermark) for head in heads]
    lengths = [len(part) for part in parts]
    events = np.concatenate(parts) if parts else np.zeros(0, EVENT_DTYPE)
    order = np.argsort(events["time"], kind="stable")
    stream_indices = np.repeat(np.arange(len(parts)), lengths)
    streams = [head.stream for head in heads]
    merged = MergedEvents(events.take(order), stream_indices[order], streams, watermark)
    if watermark != NO_WATERMARK or lengths == [head.confirmed_count for head in heads]:
        return merged
    # An event of any stream confirms the jumps that precede it.
    is_confirmed = np.concatenate(
        [
            np.arange(len(part)) < head.confirmed_count
            for part, head in zip(parts, heads, strict=True)
        ]
    )
    confirmed_count = int(np.flatnonzero(is_confirmed[order]).max(initial=-1)) + 1
    if confirmed_count == len(events):
        return merged
    return _defer_trailing_outliers(merged, confirmed_count, clock, options.wait, inputs)


def _read_stream_head(
    join_input: JoinInput, input_index: int, stream_index: int, options: JoinOptions, is_live: bool
) -> _StreamHead:
    stream = join_input.streams[stream_index]
    events = stream.peek_events(join_input.buffer_size + 1)
    is_complete = len(events) <= join_input.buffer_size and join_input.is_idle(stream_index)
    confirmed_count = len(events)
    if not options.is_count_based:
        # Another stream can confirm a jump only later, which delays an outlier. That is too long
        # among many files, and of no use to samples, which outnumber their labels.
        is_only_sample_stream = input_index == 0 and len(join_input.streams) == 1
        times = events["time"].copy()
        confirmed_count = outliers.correct_times(
            times,
            stream.clock,
            options.wait,
            is_complete=is_complete,
            is_live=not join_input.source.is_finite,
            is_final=join_input.has_many_files or (is_only_sample_stream and not is_live),
        )
        events["time"] = times
    if not is_complete:
        events = events[:confirmed_count]
    last_time = events["time"][-1] if len(events) else stream.clock
    next_key = MergeKey(last_time, input_index, stream_index)
    return _StreamHead(stream, events, confirmed_count, next_key, is_complete)


def _compute_watermark(inputs: list[JoinInput], heads: list[_StreamHead]) -> MergeKey:
    keys = [NO_WATERMARK, *(head.next_key for head in heads if not head.is_complete)]
    for input_index, join_input in enumerate(inputs):
        if unopened := join_input.get_next_unopened():
            keys.append(MergeKey(unopened.start_time, input_index, unopened.stream_index))
    return min(keys)


def _defer_trailing_outliers(
    merged: MergedEvents, confirmed_count: int, clock: float, wait: float, inputs: list[JoinInput]
) -> MergedEvents:
    """Truncate `merged` at the first implausible time after its `confirmed_count` first events."""
    times = merged.events["time"]
    is_live = not all(join_input.source.is_finite for join_input in inputs)
    previous_time = max(clock, times[confirmed_count - 1]) if confirmed_count else clock
    end = confirmed_count + outliers.count_plausible(
        times[confirmed_count:], previous_time, wait, is_live
    )
    if not end and all(join_input.has_ended for join_input in inputs):
        # No record will follow, so the outlier takes its stream's clock.
        stream_clock = merged.streams[merged.stream_indices[0]].clock
        times[0] = stream_clock if stream_clock > -math.inf else clock
        end = 1
    return merged.select_events(slice(end))
