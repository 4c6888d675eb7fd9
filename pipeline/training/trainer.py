"""The main loop: process rows, validate the settings, and commit when the publish policy says."""

import logging
import math
import threading
import time
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.storage.checkpoint_schema import Checkpoint
from pipeline.storage.update_schema import RunSummary
from pipeline.training.committer import Committer
from pipeline.training.context import TrainingContext
from pipeline.training.health import HealthSupervisor
from pipeline.training.output_state import OutputState
from pipeline.training.progress import ProgressLogger
from pipeline.training.publish_policy import CommitAction, CommitFacts, decide_commit
from pipeline.training.reporting import Reporter
from pipeline.training.strategy import TrainingStrategy
from pipeline.training.validation import InputValidator

log = logging.getLogger(__name__)
POLL_TIMEOUT_SECONDS = 0.2


class ProgressCounters(NamedTuple):
    sample_count: int
    reject_count: int
    strategy_progress_count: int


@dataclass
class Trainer:
    context: TrainingContext
    strategy: TrainingStrategy
    validator: InputValidator
    committer: Committer | None  # None if the run has no output.
    output_state: OutputState
    health: HealthSupervisor

    def __post_init__(self) -> None:
        self.reporter = Reporter(self.context, self.strategy, self.health)
        self.progress_logger = ProgressLogger(self.context, self.strategy)
        self._initial_counters = self._get_progress_counters()
        self._committed_counters = self._initial_counters
        self._published_counters: ProgressCounters | None = None
        self._is_commit_pending = self.output_state.is_ahead_of_update

    def run(self, stop_event: threading.Event) -> RunSummary:
        """Train until the source ends or `stop_event` is set."""
        committer = self.committer
        while not self.strategy.has_ended and not stop_event.is_set():
            if committer:
                self._train_and_commit(committer)
            else:
                self._process_rows(math.inf, POLL_TIMEOUT_SECONDS)
                self.context.reject_log.take_rejects()
        if committer:
            self._apply_policy(committer, is_run_ending=True)
            if self._is_commit_pending:
                log.warning("stopped within an epoch; the next run starts that epoch again")
            committer.wait()
        self.health.log_end()
        counters = self._get_progress_counters()
        self.progress_logger.log_end(has_progress=counters != self._initial_counters)
        return self.reporter.build_summary(
            self.output_state.version, is_model_published=counters == self._published_counters
        )

    def _train_and_commit(self, committer: Committer) -> None:
        model_set = self.context.model_set
        initial_count = model_set.sample_count
        max_samples = committer.schedule.count_samples_until_due(initial_count)
        timeout = POLL_TIMEOUT_SECONDS
        seconds_until_due = committer.get_seconds_until_due()
        if self._is_commit_pending and self.strategy.can_commit:
            timeout = min(timeout, seconds_until_due)
        self._process_rows(max_samples, timeout)
        is_at_boundary = model_set.sample_count - initial_count >= max_samples
        is_update_due = is_at_boundary or not committer.get_seconds_until_due()
        self._apply_policy(committer, is_update_due=is_update_due)
        committer.delete_expired_models()

    def _process_rows(self, max_samples: float, timeout: float) -> None:
        self.strategy.process_next_rows(min(max_samples, self.validator.get_row_limit()), timeout)
        self.validator.validate_input(self.strategy.has_ended)
        self._supervise_health()
        self.progress_logger.log_progress()

    def _supervise_health(self) -> None:
        if self.committer and self.health.monitor.new_shifts:
            self.committer.wait()  # A hold reads the output's last updates.
        if self.health.supervise(next_version=self.output_state.version + 1):
            self.output_state.is_ahead_of_update = True

    def _apply_policy(
        self, committer: Committer, *, is_update_due: bool = False, is_run_ending: bool = False
    ) -> None:
        decision = decide_commit(self._collect_facts(is_update_due, is_run_ending))
        self.output_state.is_publish_suppressed = decision.is_publish_suppressed
        self._is_commit_pending = decision.is_commit_pending
        if decision.action is not CommitAction.NO_COMMIT:
            self._start_commit(committer, publishes=decision.action is CommitAction.PUBLISH)

    def _collect_facts(self, is_update_due: bool, is_run_ending: bool) -> CommitFacts:
        counters = self._get_progress_counters()
        return CommitFacts(
            is_update_due=is_update_due,
            is_run_ending=is_run_ending,
            can_commit=self.strategy.can_commit,
            has_samples=counters.sample_count > 0,
            has_progress_in_run=counters != self._initial_counters,
            has_uncommitted_progress=counters != self._committed_counters,
            is_caught_up=self.strategy.is_caught_up,
            reject_bytes=self.context.reject_log.uncommitted_bytes,
            is_validation_bounded=self.validator.get_row_limit() < math.inf,
            are_labels_validated=self.validator.are_labels_validated,
            is_input_validated=self.validator.is_input_validated(),
            is_publish_suppressed=self.output_state.is_publish_suppressed,
            is_ahead_of_update=self.output_state.is_ahead_of_update,
            has_unstored_start_position=self.output_state.has_unstored_start_position,
            has_unstored_settings=self.output_state.has_unstored_settings,
        )

    def _start_commit(self, committer: Committer, publishes: bool) -> None:
        committer.wait()
        start_time = time.monotonic()
        counters = self._get_progress_counters()
        has_rows = counters.sample_count + counters.reject_count > 0
        self.output_state.record_commit(publishes, has_rows)
        self._committed_counters = counters
        self._published_counters = counters if publishes else None
        version = self.output_state.version
        build_update = self.reporter.prepare_update(version) if publishes else None
        rejects = self.context.reject_log.take_rejects()
        committer.commit(start_time, self._build_checkpoint(), build_update, rejects)

    def _build_checkpoint(self) -> Checkpoint:
        return Checkpoint(
            source_name=self.context.source.name,
            settings=self.validator.get_stored_settings(),
            version=self.output_state.version,
            is_publish_suppressed=self.output_state.is_publish_suppressed,
            is_ahead_of_update=self.output_state.is_ahead_of_update,
            positions=self.context.positions.take_snapshot(),
            reject_count=self.context.reject_log.reject_count,
            model_set=self.context.model_set.get_state(),
            strategy=self.strategy.get_state(),
            health=self.health.get_state(),
            reject_reasons=dict(self.context.reject_log.reason_counts),
        )

    def _get_progress_counters(self) -> ProgressCounters:
        return ProgressCounters(
            self.context.model_set.sample_count,
            self.context.reject_log.reject_count,
            self.strategy.progress_count,
        )
