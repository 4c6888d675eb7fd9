"""Builds updates and the run's summary from the trainer's state."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from pipeline.learning.frozen_model import FrozenModel
from pipeline.learning.summaries import ChallengerSummary
from pipeline.storage import update_codec
from pipeline.storage.update_schema import ModelKeys, Report, RunSummary, Update, UpdateHeader
from pipeline.training.context import TrainingContext
from pipeline.training.health import HealthSupervisor
from pipeline.training.strategy import TrainingStrategy

MAX_EPOCH_LOSSES_IN_UPDATE = 1000
UpdateBuilder = Callable[[], Update]


class _RateOrigin(NamedTuple):
    """The start of the interval over which `samples_per_second` is measured."""

    time: float
    sample_count: int


class Reporter:
    def __init__(
        self, context: TrainingContext, strategy: TrainingStrategy, health: HealthSupervisor
    ) -> None:
        self.health = health
        self.context = context
        self.model_set = context.model_set
        self.strategy = strategy
        self._run_start = self._get_rate_origin()
        self._last_update = self._run_start
        self._published_checksum: str | None = None

    def prepare_update(self, version: int) -> UpdateBuilder:
        """Snapshot the model now. The result does the slow serialization, on the commit thread."""
        frozen_model, get_model_keys = self._select_model()
        self.model_set.served_metrics.frozen_model = frozen_model
        header = self._build_header(version)
        self.health.record_publish(version)
        self._last_update = self._get_rate_origin()

        def build_update() -> Update:
            model_keys = get_model_keys()
            self._published_checksum = model_keys["checksum"]
            return {**header, **model_keys}

        return build_update

    def _select_model(self) -> tuple[FrozenModel, Callable[[], ModelKeys]]:
        """Return the model that subscribers get now, and the function that serializes it."""
        if hold := self.health.hold:
            return hold.frozen_model, lambda: hold.model_keys
        snapshot = self.model_set.main.take_snapshot()
        return snapshot.frozen_model, lambda: update_codec.serialize_snapshot(snapshot)

    def build_summary(self, version: int, is_model_published: bool) -> RunSummary:
        """`is_model_published` says that the model has not changed since the last update."""
        checksum = self._published_checksum if is_model_published else None
        if checksum is None:
            _, get_model_keys = self._select_model()
            checksum = get_model_keys()["checksum"]
        report = self._build_report(self._run_start, version)
        report["alarms"] = list(self.health.registry.run_alarms.values())
        return {
            **report,
            "new_samples": self.model_set.sample_count - self._run_start.sample_count,
            "version": version,
            "checksum": checksum,
        }

    def _get_rate_origin(self) -> _RateOrigin:
        return _RateOrigin(time.monotonic(), self.model_set.sample_count)

    def _build_header(self, version: int) -> UpdateHeader:
        labels = self.model_set.labels
        header: UpdateHeader = {
            "model": self.model_set.main.optimizer.options.name,
            "version": version,
            "time": datetime.now(UTC).isoformat(timespec="microseconds"),
            **self._build_report(self._last_update, version),
            "label": labels.name,
            "positive": labels.configured_positive or labels.positive or "1",
            "weight": self.model_set.label_options.weight,
            "positions": self.context.positions.take_snapshot(),
        }
        if "epoch_losses" in header:
            header["epoch_losses"] = header["epoch_losses"][-MAX_EPOCH_LOSSES_IN_UPDATE:]
        return header

    def _build_report(self, rate_origin: _RateOrigin, version: int) -> Report:
        model_set = self.model_set
        metrics = model_set.main.metrics
        elapsed_seconds = max(time.monotonic() - rate_origin.time, 1e-6)
        new_sample_count = model_set.sample_count - rate_origin.sample_count
        hold = self.health.hold
        report: Report = {
            "samples": model_set.sample_count,
            "rejected": self.context.reject_log.reject_count,
            **metrics.get_lifetime_summary(),
            **metrics.get_rolling_summary(),
            "served_log_loss": model_set.served_metrics.flush_pending_metrics().get_rolling_loss(),
            "challengers": self._summarize_challengers(),
            "drift": metrics.get_drift_summary(),
            "samples_per_second": new_sample_count / elapsed_seconds,
            "lag": self.context.get_lag(),
            "held_since": hold.held_since if hold else None,
            "reject_reasons": self.context.reject_log.summarize_reasons(model_set.field_index),
            **self.strategy.get_report(),
        }
        report["alarms"] = self.health.collect_alarms(report, version)
        return report

    def _summarize_challengers(self) -> dict[str, ChallengerSummary]:
        return {
            name: {
                "rolling_log_loss": challenger.metrics.get_rolling_loss(),
                "log_loss": challenger.metrics.get_mean_loss(),
            }
            for name, challenger in self.model_set.challengers.items()
        }
