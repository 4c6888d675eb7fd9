"""Advances the sources' positions as the join consumes their events."""

import math
from collections.abc import Callable

from connectors.data.block import RowOrigin
from connectors.kafka.position_key import parse_position_key
from connectors.native.jit import Floats
from connectors.positions import Position, Positions
from pipeline.join.streams import EventBatch, EventStream
from pipeline.storage.checkpoint_schema import JoinCheckpoint

RejectCallback = Callable[[RowOrigin, dict[int, str]], None]


class PositionTracker:
    """Updates `positions` and `state` in place. An invalid row is rejected once it is consumed."""

    def __init__(
        self,
        state: JoinCheckpoint,
        positions: Positions,
        reject_rows: RejectCallback,
        stores_clocks: bool,
    ) -> None:
        self.state = state
        self.positions = positions
        self.reject_rows = reject_rows
        self.stores_clocks = stores_clocks
        self.empty_move_count = 0  # Changes of a position that consumed no row.

    def register_stream(self, stream: EventStream, name: str) -> int:
        """Give `stream` its name and stored clock. Return its index in `state.stream_names`."""
        if stream.name != name:
            stream.name = name
            stream.clock = max(stream.clock, self.state.stream_clocks.get(name, -math.inf))
        if name not in self.state.stream_names:
            self.state.stream_names.append(name)
        return self.state.stream_names.index(name)

    def consume_events(self, stream: EventStream, times: Floats, is_samples: bool) -> None:
        """Advance past one event for each of `times`, and the invalid rows among and after them."""
        remaining_count = len(times)
        if remaining_count:
            stream.clock = float(times[-1])
            if self.stores_clocks:
                self.state.stream_clocks[stream.name] = stream.clock
        while stream.batches:
            batch = stream.batches[0]
            consumed_count = min(remaining_count, batch.queued_count)
            batch.consumed_event_count += consumed_count
            remaining_count -= consumed_count
            self._consume_rows(batch, is_samples)
            if batch.queued_count:
                return
            stream.batches.popleft()

    def _consume_rows(self, batch: EventBatch, is_samples: bool) -> None:
        """Advance to the row of the batch's first queued event."""
        start = batch.consumed_row_count
        end = (
            int(batch.rows[batch.consumed_event_count]) if batch.queued_count else len(batch.block)
        )
        if end <= start and len(batch.block):
            return
        origin = batch.block.origin
        problems = {row: reason for row, reason in batch.problems.items() if start <= row < end}
        self.reject_rows(origin, problems)
        ((name, position),) = origin.get_resume_positions(end).items()
        previous = self.positions.get(name, {})
        # A resumed topic first yields an empty block at the offset to which it was rewound.
        if position.get("offset", 0) >= previous.get("offset", 0):
            self.positions[name] = position
            # Commit a move past aborted records, which retention may then delete.
            if not end and previous and position != previous:
                self.empty_move_count += 1
        if is_samples and end:
            self.state.last_consumed_records[name] = int(origin.get_record_numbers()[end - 1])
        batch.consumed_row_count = end

    def reset_partition(
        self, name: str, position: Position, lost_count: int, is_samples: bool
    ) -> None:
        """Continue at `position`, after an accepted loss has made the stored one invalid."""
        state = self.state
        topic = _get_topic_name(name)
        for key, stored in list(self.positions.items()):
            if _get_topic_name(key) == topic and stored["topic_id"] != position["topic_id"]:
                del self.positions[key]
                state.last_consumed_records.pop(key, None)
                state.stream_clocks.pop(key, None)
        self.positions[name] = position
        state.last_consumed_records.pop(name, None)
        if is_samples:
            state.lost_samples += lost_count
        else:
            state.lost_labels += lost_count
        self.empty_move_count += 1


def _get_topic_name(position_key: str) -> str | None:
    topic_partition = parse_position_key(position_key)
    return topic_partition[0] if topic_partition else None
