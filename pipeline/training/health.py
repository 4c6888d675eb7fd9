"""Turns the model's shifts into alarms and holds."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from pipeline.config.schema import PublishOptions
from pipeline.learning.checkpoint import Shift
from pipeline.learning.shift_monitor import FEATURE_SHIFT, HOLDING_SHIFTS, LABEL_LEAK
from pipeline.storage.checkpoint_schema import HealthCheckpoint
from pipeline.storage.update_schema import Alarm, Report, Update
from pipeline.training import alarms
from pipeline.training.context import TrainingContext
from pipeline.training.holds import Hold

log = logging.getLogger(__name__)
MIN_REJECT_WINDOW = 100  # Rows.
REJECT_WINDOW = 1000

# From a first version and a sample count to the last update within both, if there is one.
UpdateFinder = Callable[[int, int], Update | None]


@dataclass
class _RowCounts:
    sample_count: int
    reject_count: int


class HealthSupervisor:
    def __init__(
        self,
        context: TrainingContext,
        options: PublishOptions,
        stored: HealthCheckpoint,
        find_update: UpdateFinder | None,
    ) -> None:
        """`find_update` is None for a run without an output, which only reports."""
        self.context = context
        self.model_set = context.model_set
        self.monitor = self.model_set.main.shift_monitor
        self.max_hold_seconds = options.parse_max_hold()
        self.find_update = find_update if self.max_hold_seconds else None
        self.registry = alarms.AlarmRegistry(stored.alarms)
        self.first_version = stored.first_version
        self.shift_start_time = stored.shift_start_time
        self.hold = Hold(self.model_set, stored.hold) if stored.hold else None
        self._hold_causes: list[Shift] = []  # Those of this run.
        self._is_shift_resumed = self.shift_start_time is not None
        self._release_sample_count: int | None = None  # When the last hold ended.
        self._reject_window_start = self._count_rows(pending_count=0)
        if self.hold:
            self.model_set.served_metrics.frozen_model = self.hold.frozen_model

    def supervise(self, next_version: int) -> bool:
        """Call after each batch of rows. Return whether the last update is now outdated."""
        while self.monitor.new_shifts:
            self._handle_shift(self.monitor.new_shifts.popleft(), next_version)
        if self.shift_start_time is None:
            return False
        reason = self._find_end_reason(self.shift_start_time)
        if reason is None:
            return False
        was_held = self.hold is not None
        is_outdated = was_held or self._is_shift_resumed
        if was_held:
            log.warning("publishing the trainer's weights again: %s", reason)
            self._release_sample_count = self.model_set.sample_count
        self.hold = None
        self.model_set.trial = None
        self.shift_start_time = None
        self._hold_causes = []
        self._is_shift_resumed = False
        return is_outdated

    def _handle_shift(self, shift: Shift, next_version: int) -> None:
        if shift.is_retracted:
            return
        message = alarms.describe_shift(shift)
        if shift.name in HOLDING_SHIFTS:
            self._hold_causes.append(shift)
            self.model_set.trial = None
            if self.shift_start_time is None:
                self.shift_start_time = time.time()
                self._start_hold(shift)
            if self.find_update and not self.hold:
                message += ". No earlier weights can be held, so updates have learned this data"
        self.registry.raise_alarm((shift.name, shift.field), message, next_version)
        self._drop_rescaled_field(shift)

    def _get_active_keys(self) -> set[alarms.AlarmKey]:
        return {(shift.name, shift.field) for shift in self.monitor.active_shifts}

    def _drop_rescaled_field(self, shift: Shift) -> None:
        """Subscribers see a field's new unit, but not the values of a leak."""
        is_rescaled = shift.name == FEATURE_SHIFT and not shift.is_presence
        known_keys = self._get_active_keys() | self.registry.alarms.keys()
        is_leaking = (LABEL_LEAK, shift.field) in known_keys
        if self.hold and shift.field is not None and is_rescaled and not is_leaking:
            self.hold = self.hold.drop_field(shift.field)
            self.model_set.trial = None

    def _start_hold(self, shift: Shift) -> None:
        if not self.find_update:
            return
        update = None
        if self.first_version is not None:
            update = self.find_update(self.first_version, shift.first_sample)
        if update:
            self.hold = Hold.from_update(self.model_set, update)
            log.warning("holding: updates repeat the weights of version %d", update["version"])
            for earlier_shift in self.monitor.active_shifts:
                if earlier_shift.first_sample >= update["samples"]:
                    self._drop_rescaled_field(earlier_shift)

    def _find_end_reason(self, start_time: float) -> str | None:
        """Return why the abnormal period is over, or None. A timeout accepts the shifts."""
        if self._is_shift_resumed and not self.max_hold_seconds:
            self.monitor.accept_shifts()
            return "publish.max_hold is 0"
        is_retracted = all(shift.is_retracted for shift in self._hold_causes)
        if is_retracted and self._hold_causes and not self._is_shift_resumed:
            return "a feature shift explains the loss"
        # With holds disabled, an alarm is still reported for the default duration.
        timeout = self.max_hold_seconds or PublishOptions().parse_max_hold()
        if time.time() - start_time >= timeout and not self._is_caused_by_leak():
            self.monitor.accept_shifts()
            return "publish.max_hold has passed, so the change counts as real"
        if self.monitor.has_holding_shift:
            return None
        if self.hold and not self.hold.has_trainer_recovered():
            return None
        return "the alarm has cleared, and they are as good as the held ones"

    def _is_caused_by_leak(self) -> bool:
        """A leak that has ended is the cause until the trainer recovers or another shift begins."""
        active_names = {shift.name for shift in self.monitor.active_shifts} & set(HOLDING_SHIFTS)
        return LABEL_LEAK in (active_names or {name for name, _ in self.registry.alarms})

    def collect_alarms(self, report: Report, version: int) -> list[Alarm]:
        """Evaluate the remaining conditions, and return the alarms of the update `version`."""
        registry = self.registry
        window_size = len(self.model_set.main.metrics.window)
        release_count = self._release_sample_count
        # Class weights raise the loss on purpose, and a shift or a hold has its own alarm.
        is_suppressed = (
            self.model_set.label_options.positive_weight != 1
            or self.monitor.active_shifts
            or self.hold
            or (release_count is not None and report["samples"] < release_count + window_size)
        )
        baseline_message = None if is_suppressed else alarms.check_baseline(report, window_size)
        registry.set_condition(alarms.WORSE_THAN_BASELINE, baseline_message, version)
        registry.set_condition(alarms.LABELS_STALLED, alarms.check_labels(report), version)
        self._check_reject_rate(report, version)
        active_keys = self._get_active_keys()
        for key, alarm in list(registry.alarms.items()):
            explains_hold = self.hold is not None and key[0] in HOLDING_SHIFTS
            is_over = key[0] in (*HOLDING_SHIFTS, FEATURE_SHIFT) and key not in active_keys
            if is_over and not explains_hold and alarm["since_version"] < version:
                registry.clear_alarm(key)
        return list(registry.alarms.values())

    def _count_rows(self, pending_count: int) -> _RowCounts:
        sample_count = self.model_set.sample_count + pending_count
        return _RowCounts(sample_count, self.context.reject_log.reject_count)

    def _check_reject_rate(self, report: Report, version: int) -> None:
        start = self._reject_window_start
        end = self._count_rows(report.get("join", {}).get("waiting", 0))
        reject_count = end.reject_count - start.reject_count
        row_count = max(end.sample_count - start.sample_count, 0) + reject_count
        if row_count >= MIN_REJECT_WINDOW:
            message = alarms.check_reject_rate(reject_count, row_count, start.sample_count)
            self.registry.set_condition(alarms.HIGH_REJECT_RATE, message, version)
        if row_count >= REJECT_WINDOW:
            self._reject_window_start = end

    def log_end(self) -> None:
        if self.hold:
            log.warning(
                "THE MODEL IS HELD: subscribers keep the weights of version %d, not this run's",
                self.hold.checkpoint.version,
            )

    def record_publish(self, version: int) -> None:
        if self.first_version is None:
            self.first_version = version

    def get_state(self) -> HealthCheckpoint:
        return HealthCheckpoint(
            alarms=list(self.registry.alarms.values()),
            first_version=self.first_version,
            shift_start_time=self.shift_start_time,
            hold=self.hold.checkpoint if self.hold else None,
        )
