"""A strategy decides which rows the model processes next. The default takes them in order."""

import threading

from connectors.native.jit import load_kernels
from connectors.positions import Positions
from pipeline.features.block_reader import TypedBlock, prefetch_blocks
from pipeline.storage.checkpoint_schema import StrategyCheckpoint
from pipeline.storage.update_schema import StrategyReport
from pipeline.training.context import TrainingContext
from pipeline.training.pacer import Pacer


class TrainingStrategy:
    has_ended = False
    is_caught_up = False  # The source has had no further record.
    can_commit = True
    is_validated = True  # False while a commit could skip rows because of a wrong setting.
    pending_count = 0  # Samples that have been scored and not yet learned.
    progress_count = 0  # Increases with progress that the sample and reject counts do not show.

    def process_next_rows(self, max_samples: float, timeout: float) -> None:
        """Learn at most `max_samples` samples, waiting up to `timeout` seconds for the first."""
        raise NotImplementedError

    def validate_input(self, at_end: bool) -> None:
        """Raise UserError if the rows read so far show that a setting is wrong."""

    def acknowledge_commit(self, positions: Positions) -> None:
        """Notify the sources that the strategy owns that `positions` are committed."""

    def get_report(self) -> StrategyReport:
        """Return the strategy's keys of the update and the summary."""
        return {}

    def get_state(self) -> StrategyCheckpoint:
        return StrategyCheckpoint()

    def close(self) -> None:
        pass


class StreamingStrategy(TrainingStrategy):
    """Learns each row once, in the source's order."""

    def __init__(
        self, context: TrainingContext, pacer: Pacer | None, stop_event: threading.Event
    ) -> None:
        self.source = context.source
        self.model_set = context.model_set
        self.reject_log = context.reject_log
        self.positions = context.positions
        self.pacer = pacer
        self.stop_event = stop_event
        decode_tasks = self.source.read(self.positions.take_snapshot(), self.model_set.hints)
        self.reader = prefetch_blocks(decode_tasks)
        self.current_block: TypedBlock | None = None
        self.next_row = 0

    def process_next_rows(self, max_samples: float, timeout: float) -> None:
        typed_block = self.current_block or self._fetch_block(timeout)
        if typed_block is None:
            return
        block, typed = typed_block
        start = self.next_row
        end = int(min(start + max_samples, len(block)))
        if self.pacer:
            end = min(end, self.pacer.wait_for_row(start, timeout, self.stop_event))
        if end > start:
            problems = self.model_set.learn_decoded(block.get_decoded(start, end), typed)
            self.reject_log.reject_rows(block.origin, problems, start)
        positions = block.origin.get_resume_positions(end)
        if not len(block) and block.times is not None and self.positions.differs_from(positions):
            # Commit a topic's move past aborted records, which retention may then delete.
            self.progress_count += 1
        self.positions.advance_to(positions)
        self.next_row = end
        self.current_block = typed_block if end < len(block) else None

    def _fetch_block(self, timeout: float) -> TypedBlock | None:
        typed_block = self.reader.get_block(timeout)
        self.has_ended = self.reader.has_ended
        # A pipe cannot signal that it has no further record, so a timeout stands for that.
        is_idle_pipe = self.source.is_pipe and typed_block is None and self.next_row > 0
        self.is_caught_up |= self.reader.is_caught_up or is_idle_pipe
        if typed_block is None:
            return None
        block, typed = typed_block
        self.next_row = 0
        self.model_set.labels.preview_block(block.get_decoded(), typed)
        if self.pacer:
            load_kernels()  # Compile before the schedule starts.
            self.pacer.schedule_block(block, typed, self.model_set.field_index)
        return typed_block

    def close(self) -> None:
        self.reader.close()
