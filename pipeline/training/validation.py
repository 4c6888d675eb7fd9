"""Checks a new source or changed settings against the first rows, before any is committed."""

import logging
import math

from connectors.data.block import NO_FIELD
from connectors.data.field_index import FieldIndex
from connectors.errors import UserError
from pipeline.config.stored import ResolvedSettings, StoredSettings, format_value
from pipeline.features.name_errors import make_unknown_field_error
from pipeline.training.context import TrainingContext
from pipeline.training.strategy import TrainingStrategy

log = logging.getLogger(__name__)
VALIDATION_ROW_COUNT = 1000
MAX_UNLABELLED_ROW_COUNT = 20
MIN_IDLE_REJECT_COUNT = 100  # On a live topic, fewer rejects may precede valid messages.


class InputValidator:
    """Once the first rows have confirmed the settings, invalid rows are only rejects."""

    def __init__(
        self,
        context: TrainingContext,
        strategy: TrainingStrategy,
        resolved: ResolvedSettings,
        is_new_source: bool,
    ) -> None:
        self.source = context.source
        self.model_set = context.model_set
        self.reject_log = context.reject_log
        self.strategy = strategy
        self.resolved = resolved
        self.is_new_source = is_new_source
        self.is_trained = self.model_set.sample_count > 0
        self.initial_count = self.model_set.sample_count + strategy.pending_count
        self.has_changed_settings = self.is_trained and bool(resolved.unvalidated)
        is_new_file = is_new_source and self.source.is_file
        self.checks_reject_rate = self.has_changed_settings or is_new_file
        self.awaits_first_sample = not self.initial_count and not self.source.is_file
        self._previous_row_count = 0
        self.checks_weight = bool(self.model_set.label_options.weight) and (
            is_new_source or "labels.weight" in resolved.unvalidated
        )

    @property
    def accepted_count(self) -> int:
        """The number of samples that this run has learned or holds as pending."""
        total_count = self.model_set.sample_count + self.strategy.pending_count
        return max(total_count - self.initial_count, 0)

    @property
    def row_count(self) -> int:
        return self.accepted_count + self.reject_log.run_reject_count

    @property
    def is_mostly_rejects(self) -> bool:
        return self.reject_log.run_reject_count > self.accepted_count

    @property
    def are_labels_validated(self) -> bool:
        return self.strategy.is_validated and self.model_set.labels.is_validated

    def get_row_limit(self) -> float:
        """Return the rows to read before `validate_input`, so that block sizes do not affect it."""
        if self.checks_reject_rate or self.checks_weight or self.awaits_first_sample:
            return max(VALIDATION_ROW_COUNT - self.row_count, 1)
        return math.inf

    def is_input_validated(self) -> bool:
        """Return False while a commit could store a wrong setting, or skip rows because of one."""
        if not self.are_labels_validated:
            return False
        if self.model_set.labels.unlabeled_count and not self.model_set.sample_count:
            return False
        if self.has_changed_settings and not self.row_count and not self.strategy.is_caught_up:
            return False
        if (self.checks_reject_rate or self.awaits_first_sample) and self.is_mostly_rejects:
            return False
        return not (self._is_label_missing() or self._is_weight_missing())

    def validate_input(self, at_end: bool) -> None:
        """Raise UserError if the rows so far show that a setting is wrong."""
        self.strategy.validate_input(at_end)
        if at_end:
            self.model_set.labels.validate_classes()
        is_complete = at_end or self.row_count >= VALIDATION_ROW_COUNT
        self.check_field_names(is_complete)
        if self.checks_reject_rate and is_complete:
            self._check_reject_rate()
            self.checks_reject_rate = False
        if self.awaits_first_sample:
            self._check_first_sample(is_complete)
        if at_end and self.source.is_file and not self.row_count and not self.initial_count:
            raise UserError(f"{self.source.name} holds no samples")
        if at_end and self.is_mostly_rejects:
            log.warning("%s", self.reject_log.describe_rejects(self.accepted_count))

    def check_field_names(self, is_complete: bool) -> None:
        """`is_complete` says that no further row may supply a missing field."""
        labels = self.model_set.labels
        has_enough_rows = is_complete or labels.unlabeled_count >= MAX_UNLABELLED_ROW_COUNT
        if has_enough_rows and self._is_label_missing():
            field_names = self.model_set.get_source_field_names()
            other_names = [name for name in field_names if name != labels.name]
            raise make_unknown_field_error(str(labels.name), other_names, "--label")
        if is_complete and self._is_weight_missing():
            weight_name = str(self.model_set.label_options.weight)
            field_names = self.model_set.get_source_field_names()
            raise make_unknown_field_error(weight_name, field_names, "labels.weight")

    def get_stored_settings(self) -> StoredSettings:
        """Return the settings to store. The next run validates changes that no row confirmed."""
        unvalidated = {} if self.row_count else dict(self.resolved.unvalidated)
        if self.checks_weight:
            unvalidated.setdefault("labels.weight", None)
        return StoredSettings(self.resolved.values, unvalidated)

    def _is_label_missing(self) -> bool:
        """Check a trained model only. For an untrained one, `LabelDecoder` does this check."""
        labels = self.model_set.labels
        if not self.is_trained or labels.source_field_name or not labels.name:
            return False
        if "labels.field" in self.resolved.unvalidated:
            return labels.unlabeled_count > 0 or not self._has_field(labels.name)
        return self.is_new_source and labels.unlabeled_count > 0

    def _is_weight_missing(self) -> bool:
        if self.checks_weight and self._has_field(str(self.model_set.label_options.weight)):
            self.checks_weight = False
        return self.checks_weight and (self.is_trained or self.row_count > 0)

    def _has_field(self, name: str) -> bool:
        indices = (self.model_set.field_index, FieldIndex(self.model_set.labels.source_names))
        return any(index.find_id(name) != NO_FIELD for index in indices)

    def _check_first_sample(self, is_complete: bool) -> None:
        """Raise UserError if a new model's topic has only rejects."""
        self.awaits_first_sample = not self.accepted_count
        is_idle = self.strategy.is_caught_up and self.row_count == self._previous_row_count
        self._previous_row_count = self.row_count
        is_conclusive = is_complete or (is_idle and self.row_count >= MIN_IDLE_REJECT_COUNT)
        if self.awaits_first_sample and self.row_count and is_conclusive:
            raise UserError(
                f"{self.source.name} has no valid sample: {self.reject_log.describe_rejects(0)}. "
                "Check source.format and --label with --dry-run, or skip these messages with "
                "source.start"
            )

    def _check_reject_rate(self) -> None:
        if self.has_changed_settings and self.is_mostly_rejects:
            changes = ", ".join(
                f"{key}={format_value(self.resolved.values[key])} (it was {format_value(previous)})"
                for key, previous in self.resolved.unvalidated.items()
            )
            rejects = self.reject_log.describe_rejects(self.accepted_count)
            raise UserError(f"{rejects}. Check {changes}")
        self.reject_log.refuse_if_mostly_rejects(self.accepted_count)
