"""Detects abrupt changes of the labels, the loss and the fields, one window of samples at a time.

The windows are counted in samples, so what is detected depends on neither timing nor block sizes.
"""

import copy
import math
from collections import deque
from collections.abc import Callable

import numpy as np

from connectors.data.block import Cells
from connectors.native.jit import Floats, Ints, grow_array
from pipeline.features.encoder import Encoder
from pipeline.features.layout import Examples
from pipeline.features.value_types import TypedTexts
from pipeline.learning import shift_kernel
from pipeline.learning.checkpoint import Shift, ShiftCounters, ShiftMonitorCheckpoint
from pipeline.learning.normal_range import RANGE_DTYPE, Ranges, has_pending_shifted
from pipeline.learning.shift_kernel import CANDIDATE, REFERENCE, Window

LABEL_SHIFT = "label_shift"
LOSS_JUMP = "loss_jump"
LABEL_LEAK = "label_leak"
FEATURE_SHIFT = "feature_shift"
HOLDING_SHIFTS = (LABEL_SHIFT, LOSS_JUMP, LABEL_LEAK)

WINDOW_UNIT = 1000
# To save time, a window gains a unit for each this many samples, up to MAX_GROWN_UNIT_COUNT.
SAMPLES_PER_GROWN_UNIT = 250_000
MAX_GROWN_UNIT_COUNT = 4
MAX_WINDOW_LENGTH = 100_000
MIN_CLASS_COUNT = 30  # A window is long enough to expect this many samples of the rarer class.
INSPECTED_CLASS_COUNT = 50  # About this many rows of each class are inspected in a window.
WARM_UP_WINDOW_COUNT = 20
FEATURE_SHIFT_WINDOW_COUNT = 20  # How long a feature shift is reported.
MIN_RATE_MARGIN = 1.0  # In log-odds.
MIN_LOSS_MARGIN = 0.35  # In the logarithm of the loss.
MIN_LOSS_RATIO = 0.3  # Below this, the logarithm of a few rows' loss is mostly noise.
MAX_CANDIDATE_LOSS_RATIO = 1.05
MAX_CANDIDATE_PERIOD = 16_000  # Samples, unless the model has more weights.
CLASS_DECAY = 0.9  # Of the class totals, for each normal window.
RATE, LOSS = range(2)  # The indices of `label_ranges`.


class ShiftMonitor:
    """The loss is that of a reference model, since the trainer adapts even to flipped labels.

    A copy of the published weights becomes the candidate, and replaces the reference after a period
    in which it was as good and no window was abnormal.
    """

    def __init__(self, encoder: Encoder, get_weights: Callable[[], Floats]) -> None:
        self.encoder = encoder
        self.get_weights = get_weights
        self.counters = ShiftCounters(window_end=WINDOW_UNIT)
        self.active_shifts: list[Shift] = []
        self.new_shifts: deque[Shift] = deque(maxlen=1000)  # For the caller to take.
        self.label_ranges = np.zeros(2, RANGE_DTYPE)
        self.field_ranges = np.zeros((0, 3), RANGE_DTYPE)
        self.verdicts = np.zeros(0, shift_kernel.VERDICT_DTYPE)
        self.window = Window(
            classes=np.zeros(2, shift_kernel.CLASS_DTYPE),
            moments=np.zeros((0, 2), shift_kernel.MOMENTS_DTYPE),
            references=np.zeros((0, 2), np.float32),
        )
        self.window.classes["stride"] = 1
        self._matched_field_count = -1

    @property
    def has_holding_shift(self) -> bool:
        return any(shift.name in HOLDING_SHIFTS for shift in self.active_shifts)

    def get_reference_weight(self, slot: int) -> float:
        references = self.window.references
        return references.item(slot, REFERENCE) if slot < len(references) else 0.0

    def inspect_chunk(
        self,
        cells: Cells,
        typed: TypedTexts,
        examples: Examples,
        first_row: int,
        actions: Ints,
        labels: Floats,
        weights: Floats,
    ) -> None:
        """Add rows that do not go past `counters.window_end`."""
        self._match_field_count()
        fields = self.encoder.state.fields
        negative_weight, positive_weight = self.counters.class_weights
        base_margin = math.log((positive_weight + 0.5) / (negative_weight + 0.5))
        shift_kernel.inspect_rows(
            self.window,
            cells,
            typed,
            fields,
            examples,
            first_row,
            actions,
            labels,
            weights,
            base_margin,
        )

    def close_window(self) -> list[int]:
        """Test the window and start the next. Return the ids of the fields that have shifted."""
        counters = self.counters
        counters.window_count += 1
        shifts, shifted_ids = self._check_fields()
        if shifted_ids:
            self._retract_loss_jump()
        shifts += self._check_labels(has_leak=any(shift.name == LABEL_LEAK for shift in shifts))
        self._update_active_shifts(shifts)
        if counters.window_end >= counters.next_candidate_sample:
            self._replace_candidate()
        self._start_window()
        return shifted_ids

    def accept_shifts(self) -> None:
        """Take the present labels, loss and leaking fields as normal."""
        self.label_ranges[:] = 0
        leaking_ids = np.flatnonzero(self.verdicts["leak"])
        self.field_ranges["high"][leaking_ids, shift_kernel.EXPLAINED_SHARE] = 1
        self.field_ranges["count"][leaking_ids, shift_kernel.EXPLAINED_SHARE] = 1
        self.verdicts["leak"] = 0
        self.active_shifts = [s for s in self.active_shifts if s.name not in HOLDING_SHIFTS]
        self.window = self.window._replace(references=np.zeros((0, 2), np.float32))
        self.counters.next_candidate_sample = 0
        self.counters.first_loss_window = self.counters.window_count + 2
        self.counters.class_counts = [0.0, 0.0]
        self.counters.class_weights = [0.0, 0.0]

    def _check_fields(self) -> tuple[list[Shift], list[int]]:
        verdicts = self.verdicts
        is_warm = self.counters.window_count > WARM_UP_WINDOW_COUNT
        fields = self.encoder.state.fields
        if not shift_kernel.check_fields(self.window, fields, self.field_ranges, verdicts, is_warm):
            return [], []
        names = self.encoder.field_index.names
        shifts = []
        for field_id in np.flatnonzero(verdicts["leak"]).tolist():
            leak = self._make_shift(LABEL_LEAK, verdicts["leak"].item(field_id), names[field_id])
            ranges = self.field_ranges[field_id]
            shifts.append(self._backdate_shift(leak, ranges, shift_kernel.EXPLAINED_SHARE, 1.0))
        is_shifted = (verdicts["magnitude_shift"] != 0) | (verdicts["presence_shift"] != 0)
        shifted_ids = np.flatnonzero(is_shifted).tolist()
        for field_id in shifted_ids:
            magnitude_shift, presence_shift, _ = verdicts[field_id].item()
            ratio = math.exp(min(presence_shift or magnitude_shift, 100))
            shifts.append(self._make_shift(FEATURE_SHIFT, ratio, names[field_id]))
            shifts[-1].is_presence = presence_shift != 0
        return shifts, shifted_ids

    def _retract_loss_jump(self) -> None:
        """A shifted field changes the loss, also in the window in which the shift began."""
        counters = self.counters
        for shift in self.active_shifts:
            if shift.name == LOSS_JUMP and shift.window >= counters.window_count - 1:
                shift.is_retracted = True
        if not any(s.name == LOSS_JUMP and not s.is_retracted for s in self.active_shifts):
            counters.first_loss_window = counters.window_count + 2
            self.label_ranges["needs_centering"][LOSS] = self.label_ranges["count"][LOSS] > 0

    def _check_labels(self, has_leak: bool) -> list[Shift]:
        counters = self.counters
        counts = self.window.classes["count"].tolist()
        log_odds = math.log((counts[1] + 0.5) / (counts[0] + 0.5))
        losses = self._compute_losses()
        log_loss_ratio = math.log(max(losses[REFERENCE], MIN_LOSS_RATIO))
        has_loss = counters.window_count >= counters.first_loss_window
        shifts = []
        if counters.window_count > WARM_UP_WINDOW_COUNT:
            ranges = self.label_ranges
            names = [shift.name for shift in self.active_shifts]
            if change := shift_kernel.check_statistic(
                ranges, RATE, log_odds, MIN_RATE_MARGIN, LABEL_SHIFT in names
            ):
                shift = self._make_shift(LABEL_SHIFT, counts[1] / sum(counts))
                shifts.append(self._backdate_shift(shift, ranges, RATE, change))
            jump = shift_kernel.check_statistic(
                ranges, LOSS, log_loss_ratio, MIN_LOSS_MARGIN, LOSS_JUMP in names
            )
            if has_loss and jump > 0:
                shift = self._make_shift(LOSS_JUMP, math.exp(jump))
                shifts.append(self._backdate_shift(shift, ranges, LOSS, jump))
        if shifts or has_leak:
            self.label_ranges["has_pending"] = False
            counters.has_abnormal_window = True
            return shifts
        shift_kernel.record_statistic(self.label_ranges, RATE, log_odds)
        if has_loss:
            shift_kernel.record_statistic(self.label_ranges, LOSS, log_loss_ratio)
        for label, weight in enumerate(self.window.classes["weight"].tolist()):
            counters.class_weights[label] = CLASS_DECAY * counters.class_weights[label] + weight
            counters.class_counts[label] = (
                CLASS_DECAY * counters.class_counts[label] + counts[label]
            )
        counters.reference_loss += losses[REFERENCE]
        counters.candidate_loss += losses[CANDIDATE]
        return shifts

    def _compute_losses(self) -> list[float]:
        """Return the reference's and the candidate's class-balanced loss, relative to chance."""
        classes = [totals for totals in self.window.classes.tolist() if totals[0]]
        losses = [0.0, 0.0]
        for _, _, inspected_count, *sums in classes:
            for model in (REFERENCE, CANDIDATE):
                losses[model] += sums[model] / inspected_count / len(classes) / math.log(2)
        return losses

    def _get_normal_rate(self) -> float:
        negative_count, positive_count = self.counters.class_counts
        return (positive_count + 0.5) / (negative_count + positive_count + 1)

    def _make_shift(self, name: str, value: float, field: str | None = None) -> Shift:
        return Shift(
            name=name,
            field=field,
            first_sample=self.counters.window_start,
            window=self.counters.window_count,
            value=value,
            normal_rate=self._get_normal_rate(),
        )

    def _backdate_shift(self, shift: Shift, ranges: Ranges, index: int, direction: float) -> Shift:
        """A partly abnormal window raises no alarm, but weights from its end must not be held."""
        if has_pending_shifted(ranges, index, direction):
            shift.first_sample = self.counters.previous_window_start
        return shift

    def _update_active_shifts(self, shifts: list[Shift]) -> None:
        """A shift that continues keeps its start. A feature shift is an event, so it never does."""
        earlier = {(shift.name, shift.field): shift for shift in self.active_shifts}
        oldest_window = self.counters.window_count - FEATURE_SHIFT_WINDOW_COUNT
        active = {
            key: shift
            for key, shift in earlier.items()
            if shift.name == FEATURE_SHIFT and shift.window > oldest_window
        }
        for shift in shifts:
            key = (shift.name, shift.field)
            active[key] = shift if shift.name == FEATURE_SHIFT else earlier.get(key, shift)
            if active[key] is shift:
                self.new_shifts.append(shift)
        self.active_shifts = list(active.values())

    def _replace_candidate(self) -> None:
        counters = self.counters
        weights = self.get_weights()
        is_as_good = counters.candidate_loss <= MAX_CANDIDATE_LOSS_RATIO * counters.reference_loss
        kept = CANDIDATE if is_as_good and not counters.has_abnormal_window else REFERENCE
        references = np.zeros((len(weights), 2), np.float32)
        references[: len(self.window.references), REFERENCE] = self.window.references[:, kept]
        references[:, CANDIDATE] = np.clip(weights, -1e30, 1e30, out=weights)
        if not len(self.window.references):
            references[:, REFERENCE] = references[:, CANDIDATE]
        self.window = self.window._replace(references=references)
        counters.reference_loss = 0.0
        counters.candidate_loss = 0.0
        counters.has_abnormal_window = self.has_holding_shift
        # The period grows with the model, so that the copies cost little for each sample.
        period = max(min(counters.window_end // 8, MAX_CANDIDATE_PERIOD), len(weights))
        counters.next_candidate_sample = counters.window_end + period

    def _start_window(self) -> None:
        counters = self.counters
        rate = self._get_normal_rate()
        unit_count = math.ceil(MIN_CLASS_COUNT / min(rate, 1 - rate) / WINDOW_UNIT)
        grown_count = min(counters.window_end // SAMPLES_PER_GROWN_UNIT + 1, MAX_GROWN_UNIT_COUNT)
        unit_count = max(unit_count, grown_count)
        length = min(unit_count * WINDOW_UNIT, MAX_WINDOW_LENGTH)
        classes = self.window.classes
        expected_counts = classes["count"] * length // (counters.window_end - counters.window_start)
        classes[:] = 0
        classes["stride"] = np.maximum(expected_counts // INSPECTED_CLASS_COUNT, 1)
        self.window.moments.view(np.uint8).fill(0)
        counters.previous_window_start = counters.window_start
        counters.window_start = counters.window_end
        counters.window_end += length

    def keep_fields(self, first_id: int, kept_ids: Ints) -> None:
        """Renumber as `FieldIndex.keep_fields` does."""
        field_ids = np.concatenate([np.arange(first_id), kept_ids])
        field_ids = field_ids[field_ids < len(self.verdicts)]
        self._select_fields(field_ids, len(field_ids))
        self._matched_field_count = -1

    def _match_field_count(self) -> None:
        """Have a row for each field up to the last one that is not a sparse index."""
        table = self.encoder.field_table[: shift_kernel.MAX_MONITORED_FIELDS]
        if len(table) != self._matched_field_count:
            self._matched_field_count = len(table)
            field_count = int(np.flatnonzero(~table["always_sparse"]).max(initial=-1)) + 1
            self._select_fields(np.arange(min(field_count, len(self.verdicts))), field_count)

    def _select_fields(self, field_ids: Ints, field_count: int) -> None:
        """Keep the rows of `field_ids`, and append empty ones up to `field_count`."""

        def resize_rows(array: np.ndarray) -> np.ndarray:
            return grow_array(array[field_ids], field_count)[:field_count]

        self.field_ranges = resize_rows(self.field_ranges)
        self.verdicts = resize_rows(self.verdicts)
        self.window = self.window._replace(moments=resize_rows(self.window.moments))

    def get_state(self) -> ShiftMonitorCheckpoint:
        self._match_field_count()
        return ShiftMonitorCheckpoint(
            counters=copy.deepcopy(self.counters),
            active_shifts=copy.deepcopy(self.active_shifts),
            label_ranges=self.label_ranges.copy(),
            field_ranges=self.field_ranges.copy(),
            verdicts=self.verdicts.copy(),
            classes=self.window.classes.copy(),
            moments=self.window.moments.copy(),
            references=self.window.references,  # Replaced, and never changed in place.
        )

    def restore_state(self, checkpoint: ShiftMonitorCheckpoint | None, sample_count: int) -> None:
        if checkpoint is None:  # Format 1.
            self.counters.window_start = sample_count
            self.counters.window_end = sample_count + WINDOW_UNIT
            return
        self.counters = checkpoint.counters
        self.active_shifts = checkpoint.active_shifts
        # NumPy's file format loses a dtype's alignment flag, which numba checks.
        self.label_ranges = checkpoint.label_ranges.astype(RANGE_DTYPE)
        self.field_ranges = checkpoint.field_ranges.astype(RANGE_DTYPE)
        self.verdicts = checkpoint.verdicts
        self.window = Window(checkpoint.classes, checkpoint.moments, checkpoint.references)
