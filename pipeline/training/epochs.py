"""The strategy for several epochs over a finite source. It commits only between epochs."""

import copy
from collections import Counter
from collections.abc import Generator, Iterable, Iterator

from connectors.data.spool import Spool
from connectors.positions import Positions
from pipeline.config.schema import TrainOptions
from pipeline.features.block_reader import TypedBlock, prefetch_blocks, type_block
from pipeline.features.retyping import convert_numeric_texts
from pipeline.learning.metrics import Metrics
from pipeline.learning.training_loop import Mode
from pipeline.storage.checkpoint_schema import EpochRound, StrategyCheckpoint
from pipeline.storage.update_schema import StrategyReport
from pipeline.training.context import TrainingContext
from pipeline.training.strategy import TrainingStrategy


class EpochStrategy(TrainingStrategy):
    """A round is all the epochs over the rows that were new when it began.

    The private methods are generators that yield to the main loop after each block.
    """

    def __init__(
        self,
        context: TrainingContext,
        options: TrainOptions,
        stored_round: EpochRound | None,
        is_sorted: bool,
    ) -> None:
        self.source = context.source
        self.model_set = context.model_set
        self.reject_log = context.reject_log
        self.positions = context.positions
        self.options = options
        self.round = stored_round or EpochRound()
        self.is_sorted = is_sorted
        self.spool = Spool()
        self._steps = self._run_rounds()

    def process_next_rows(self, max_samples: float, timeout: float) -> None:
        try:
            next(self._steps)
        except StopIteration:
            self.has_ended = True
            self.is_caught_up = True

    def _run_rounds(self) -> Iterator[None]:
        """Finish the stored round, if any, and then run one over the new rows."""
        stored = self.round
        if stored.row_count and not self._is_round_finished():
            yield from self._fill_spool(stored.start_positions, stored.row_count, stored.row_counts)
            if self.spool.row_count:
                yield from self._run_epochs()
        start_positions = self.positions.take_snapshot()
        end_positions, row_counts = yield from self._fill_spool(start_positions)
        if self.spool.row_count:
            self.can_commit = False
            self.round = EpochRound(
                start_positions=start_positions,
                row_count=self.spool.row_count,
                row_counts=row_counts,
                is_sorted=self.is_sorted,
            )
            self.positions.advance_to(end_positions)
            yield from self._run_epochs()

    def _fill_spool(
        self,
        start_positions: Positions,
        max_row_count: int | None = None,
        max_stream_row_counts: dict[str, int] | None = None,
    ) -> Generator[None, None, tuple[Positions, dict[str, int]]]:
        """Spool the rows after `start_positions`. Return each stream's end position and row count.

        The limits select a stored round's rows again, after any file or partition has grown.
        """
        self.spool.close()
        self.spool = Spool()
        end_positions: Positions = {}
        row_counts: Counter[str] = Counter()
        decode_tasks = self.source.read(start_positions, self.model_set.hints)
        for block, typed in prefetch_blocks(decode_tasks, self.model_set.field_index):
            positions = block.origin.get_resume_positions(len(block))
            (stream,) = positions
            count = len(block)
            if max_row_count is not None:
                count = min(count, max_row_count - self.spool.row_count)
            if max_stream_row_counts is not None:
                count = min(count, max_stream_row_counts.get(stream, 0) - row_counts[stream])
            if count:
                block.cells = convert_numeric_texts(block.cells, typed, self.model_set)
                self.spool.add_block(block, count)
            row_counts[stream] += count
            end_positions |= positions
            yield
            if self.spool.row_count == max_row_count:
                break
        return end_positions, dict(row_counts)

    def _run_epochs(self) -> Iterator[None]:
        while not self._is_round_finished():
            self.can_commit = False
            yield from self._train_epoch()
            loss = yield from self._evaluate_model()
            self.round.losses.append(loss)
            self.can_commit = True
            self.progress_count += 1
            yield

    def _train_epoch(self) -> Iterator[None]:
        epoch_index = len(self.round.losses)
        is_shuffled = self.options.shuffle or self.round.is_sorted
        shuffle_seed = (self.options.seed, epoch_index) if is_shuffled else None
        mode = Mode.EXTRA_EPOCH if epoch_index else Mode.LEARN
        for block, typed in self._read_spool(shuffle_seed):
            result = self.model_set.process(block.cells, typed, block.problems, mode)
            if mode is Mode.LEARN:
                self.reject_log.reject_rows(block.origin, result.problems)
            yield
        for model in self.model_set.native_models:
            model.optimizer.end_epoch()

    def _evaluate_model(self) -> Generator[None, None, float | None]:
        """Return the main model's mean loss over the round's rows."""
        frozen_model = self.model_set.main.take_snapshot(redact=False).frozen_model
        metrics = Metrics(1)
        for block, typed in self._read_spool(None):
            self.model_set.evaluate_frozen_model(
                frozen_model, metrics, block.cells, typed, block.problems
            )
            yield
        return metrics.get_mean_loss()

    def _read_spool(self, shuffle_seed: tuple[int, int] | None) -> Iterable[TypedBlock]:
        decode_tasks = self.spool.read(shuffle_seed)
        if self.spool.spill_paths:
            return prefetch_blocks(decode_tasks)
        return (type_block(decode_task()) for decode_task in decode_tasks)

    def _is_round_finished(self) -> bool:
        losses = self.round.losses
        if len(losses) >= (self.options.epochs or 1):
            return True
        if not self.options.tolerance or len(losses) < 2:
            return False
        return abs((losses[-1] or 0) - (losses[-2] or 0)) < self.options.tolerance

    def get_report(self) -> StrategyReport:
        return {"epoch_losses": list(self.round.losses)}

    def get_state(self) -> StrategyCheckpoint:
        return StrategyCheckpoint(epoch_round=copy.deepcopy(self.round))

    def close(self) -> None:
        self.spool.close()
