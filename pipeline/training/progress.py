"""Logs a run's progress: the inferred type of each field, the loss and the throughput."""

import logging
import time

import numpy as np

from pipeline.features import field_stats
from pipeline.features.name_errors import format_names
from pipeline.learning.model_set import ModelSet
from pipeline.training.context import TrainingContext
from pipeline.training.strategy import TrainingStrategy

log = logging.getLogger(__name__)
INITIAL_PERIOD_SECONDS = 60
INITIAL_LOG_INTERVAL_SECONDS = 1
LOG_INTERVAL_SECONDS = 10
MAX_UNCOUNTED_NAMES = 30  # A longer list of fields is logged with its length.


def group_fields_by_type(model_set: ModelSet) -> dict[str, list[int]]:
    """Return the field ids by type description. An undecided field has its provisional type."""
    table = model_set.main.encoder.field_table
    types = table["type"]
    value_counts = table["values"]
    is_undecided = (types == field_stats.UNDETERMINED) | (types == field_stats.MIXED)
    is_numeric = (types == field_stats.NUMERIC) | is_undecided & (table["numbers"] == value_counts)
    is_date = ~table["declared"] & (2 * table["dates"].astype(int) > value_counts)
    is_mostly_numbers = 2 * table["numbers"].astype(int) > value_counts
    is_mixed = is_undecided & ~is_numeric & is_mostly_numbers & ~is_date
    is_categorical = (types == field_stats.CATEGORICAL) | is_undecided & ~is_numeric & ~is_mixed
    masks = {
        "numeric": is_numeric & ~table["sparse"],
        "numeric, absent means zero": is_numeric & table["sparse"],
        "numbers, with some text as categories": is_mixed,
        "categorical": is_categorical & ~is_date,
        "text": types == field_stats.TEXT,
        "dates, not learned": is_date,
    }
    is_used = (value_counts > 0) & (types != field_stats.IGNORED)
    return {
        description: np.flatnonzero(mask & is_used).tolist() for description, mask in masks.items()
    }


class ProgressLogger:
    def __init__(self, context: TrainingContext, strategy: TrainingStrategy) -> None:
        self.context = context
        self.model_set = context.model_set
        self.strategy = strategy
        self.start_time = time.monotonic()
        self.is_resumed = self.model_set.sample_count > 0
        self.last_log_time = self.start_time
        self.logged_sample_count = self.model_set.sample_count
        self.logged_progress_count = 0
        self.logged_field_ids: set[int] = set().union(
            *group_fields_by_type(self.model_set).values()
        )
        self.has_logged_fields = False

    def log_progress(self) -> None:
        """Log one line if the interval has passed and there is progress."""
        now = time.monotonic()
        is_initial_period = now - self.start_time < INITIAL_PERIOD_SECONDS
        interval = INITIAL_LOG_INTERVAL_SECONDS if is_initial_period else LOG_INTERVAL_SECONDS
        sample_count = self.model_set.sample_count
        has_progress = (
            sample_count != self.logged_sample_count
            or self.strategy.progress_count != self.logged_progress_count
        )
        if now - self.last_log_time < interval or not has_progress:
            return
        if self.has_logged_fields or sample_count >= field_stats.TYPE_INFERENCE_SAMPLE_COUNT:
            self._log_new_fields()
        log.info(self._format_progress(now - self.last_log_time))
        self.last_log_time = now
        self.logged_sample_count = sample_count
        self.logged_progress_count = self.strategy.progress_count

    def log_end(self, has_progress: bool) -> None:
        if not has_progress:
            log.info("no new samples in %s", self.context.source.name)
            return
        self._log_new_fields()
        if self.model_set.main.metrics.has_sorted_labels():
            log.warning(
                "the samples seem to be sorted by their label, which gives a misleadingly low loss "
                "and a useless model; run again with --fresh --set train.shuffle=true"
            )

    def _format_progress(self, elapsed_seconds: float) -> str:
        sample_count = self.model_set.sample_count
        parts = [f"{sample_count:,} samples"]
        if losses := self.strategy.get_report().get("epoch_losses"):
            parts.append(f"epoch {len(losses)}, loss over the set {losses[-1] or 0:.4f}")
        else:
            rate = (sample_count - self.logged_sample_count) / elapsed_seconds
            rolling_loss = self.model_set.main.metrics.get_rolling_loss() or 0
            parts.append(f"rolling loss {rolling_loss:.4f}, {rate:,.0f} a second")
        counts = {
            "rejected": self.context.reject_log.reject_count,
            "waiting": self.strategy.pending_count,
            "behind": self.context.get_lag(),
        }
        parts += [f"{count:,} {name}" for name, count in counts.items() if count]
        return ", ".join(parts)

    def _log_new_fields(self) -> None:
        if not self.has_logged_fields and self.model_set.sample_count:
            self._log_label()
            self._log_unmatched_settings()
        prefix = "new field, " if self.has_logged_fields or self.is_resumed else ""
        for description, field_ids in group_fields_by_type(self.model_set).items():
            new_ids = [field_id for field_id in field_ids if field_id not in self.logged_field_ids]
            if not new_ids:
                continue
            count_text = f" ({len(new_ids):,})" if len(new_ids) > MAX_UNCOUNTED_NAMES else ""
            names = [self.model_set.field_index.names[field_id] for field_id in new_ids]
            log.info("%s%s%s: %s", prefix, description, count_text, format_names(names))
            self.logged_field_ids.update(new_ids)
        self.has_logged_fields = True

    def _log_label(self) -> None:
        labels = self.model_set.labels
        if not labels.name:
            log.info("no label field: each label message is a positive")
            return
        log.info(
            "label: %s (positive %s, negative %s)",
            format_names([labels.name]),
            ascii(labels.positive) if labels.positive else "not seen",
            ascii(labels.negative) if labels.negative else "not seen",
        )

    def _log_unmatched_settings(self) -> None:
        for name, close_matches in self.model_set.find_unmatched_settings().items():
            suggestion = "".join(f"; did you mean {match!r}?" for match in close_matches)
            log.warning("the settings name %r, which fits no field so far%s", name, suggestion)
