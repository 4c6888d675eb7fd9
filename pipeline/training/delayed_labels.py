"""The strategy for late labels: score each sample on arrival, and learn it once it is joined."""

import math
import time

import numpy as np

from connectors.positions import Positions, RowLocation
from connectors.source import Source
from pipeline.config.schema import Settings
from pipeline.join.joiner import Joiner, JoinSources
from pipeline.join.kernel import PUBLISHED_COUNTERS, StepPlan
from pipeline.learning.sample_weights import correct_downsampling
from pipeline.learning.training_loop import Mode, Targets
from pipeline.storage.checkpoint_schema import JoinCheckpoint, StrategyCheckpoint
from pipeline.storage.update_schema import StrategyReport
from pipeline.training.context import TrainingContext
from pipeline.training.strategy import TrainingStrategy

FINITE_POLL_SECONDS = 0.001
LIVE_POLL_SECONDS = 0.05


class DelayedLabelStrategy(TrainingStrategy):
    def __init__(
        self,
        context: TrainingContext,
        label_source: Source | None,
        settings: Settings,
        stored: JoinCheckpoint | None,
        accepts_loss: bool,
    ) -> None:
        self.model_set = context.model_set
        self.reject_log = context.reject_log
        self.label_source = label_source
        self.negative_sample_rate = settings.labels.negative_sample_rate
        has_restart_position = context.source.is_file or settings.source.start is not None
        sources = JoinSources(
            samples=context.source,
            labels=label_source,
            positions=context.positions.by_stream,
            reject_rows=context.reject_log.reject_rows,
            accepts_loss=accepts_loss and has_restart_position,
        )
        self.joiner = Joiner(sources, self.model_set, settings, stored or JoinCheckpoint())
        self.poll_seconds = FINITE_POLL_SECONDS if context.source.is_finite else LIVE_POLL_SECONDS
        self._update_status()

    def process_next_rows(self, max_samples: float, timeout: float) -> None:
        joiner = self.joiner
        has_read = joiner.read_blocks()
        has_joined = joiner.is_ready and joiner.join_events(max_samples, self._execute_plan)
        self._update_status()
        if not (has_read or has_joined):
            time.sleep(min(timeout, self.poll_seconds))

    def _update_status(self) -> None:
        joiner = self.joiner
        self.has_ended = joiner.has_ended
        self.is_caught_up = joiner.is_caught_up
        self.is_validated = joiner.extractor.is_validated and joiner.match_check.is_validated
        self.pending_count = joiner.entries.pending_count
        self.progress_count = joiner.progress_count

    def _execute_plan(self, plan: StepPlan) -> None:
        """Score and learn in the planned order. The metrics use each sample's first score."""
        entries = self.joiner.entries
        slots = entries.get_slots(plan.entry_numbers)
        rows = entries.tables.buffer_rows[slots]
        cells, typed, weights = self.joiner.pending_rows.select_rows(rows)
        weights = correct_downsampling(plan.labels, weights, self.negative_sample_rate)
        targets = Targets(plan.labels, weights)
        result = self.model_set.process(cells, typed, {}, Mode.DELAYED_LABELS, targets)
        is_scoring = np.isnan(plan.labels)
        served_metrics = self.model_set.served_metrics
        scoring_steps = np.flatnonzero(is_scoring)
        scoring_slots = slots[scoring_steps]
        entries.scores[scoring_slots, :-1] = np.transpose(result.margins)[scoring_steps]
        entries.scores[scoring_slots, -1] = served_metrics.score_rows(
            cells, typed, scoring_steps, entries.pending_count
        )
        first_scores = entries.scores[slots].T.copy()  # (model_count + 1, step_count)
        for step, reason in result.problems.items():
            was_rejected_before = not is_scoring[step] and math.isnan(first_scores[0, step])
            if not was_rejected_before:
                self.reject_log.add_reject(self._locate_sample(slots[step]), reason)
        first_scores[:, is_scoring | ~result.is_accepted] = math.nan
        *margins, served_margins = first_scores
        self.model_set.record_metrics(cells, typed, margins, plan.labels, weights, served_margins)

    def _locate_sample(self, slot: int) -> RowLocation:
        entry = self.joiner.entries.tables.entries[slot]
        stream_name = self.joiner.state.stream_names[entry["stream"]]
        return {"source": stream_name, "record": int(entry["number"])}

    def validate_input(self, at_end: bool) -> None:
        joiner = self.joiner
        joiner.extractor.validate_fields(at_end, self.is_caught_up)
        is_live = not all(join_input.source.is_finite for join_input in joiner.inputs)
        joiner.match_check.check_matches(at_end, self.is_caught_up and is_live, joiner.clock)

    def acknowledge_commit(self, positions: Positions) -> None:
        if self.label_source:
            self.label_source.acknowledge_commit(positions)

    def get_report(self) -> StrategyReport:
        joiner = self.joiner
        names = ("waiting",) if joiner.options.is_fixed_delay else PUBLISHED_COUNTERS
        counts = {name: int(joiner.entries.counters[name]) for name in names}
        if joiner.state.lost_samples:
            counts["lost_samples"] = joiner.state.lost_samples
        if joiner.state.lost_labels:
            counts["lost_labels"] = joiner.state.lost_labels
        if joiner.entries.outage_sample_count:
            counts["outage_samples"] = joiner.entries.outage_sample_count
        counts["stalled"] = joiner.entries.is_stalled
        return {"join": counts}

    def get_state(self) -> StrategyCheckpoint:
        return StrategyCheckpoint(join=self.joiner.get_state())

    def close(self) -> None:
        self.joiner.close()
