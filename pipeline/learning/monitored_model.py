"""A logistic model that is fit to publish: it has a served mix, and detects shifts in its data."""

import msgspec
import numpy as np

from connectors.data.block import Cells
from connectors.data.field_index import FieldIndex
from connectors.native.jit import Floats, Ints
from pipeline.config.model_schema import FeatureOptions, OptimizerOptions
from pipeline.features.layout import LEARN
from pipeline.features.value_types import TypedTexts
from pipeline.learning.checkpoint import ModelCheckpoint
from pipeline.learning.model import LogisticModel
from pipeline.learning.served_mix import ServedMix
from pipeline.learning.shift_monitor import ShiftMonitor


class MonitoredModel(LogisticModel):
    def __init__(
        self,
        feature_options: FeatureOptions,
        optimizer_options: OptimizerOptions,
        field_index: FieldIndex,
        window_size: int,
        seed: int,
    ) -> None:
        super().__init__(feature_options, optimizer_options, field_index, window_size, seed)
        has_lanes = optimizer_options.optimizer == "auto"
        self.served_mix = ServedMix(self.optimizer) if has_lanes else None
        self.shift_monitor = ShiftMonitor(self.encoder, self.get_served_weights)

    def get_served_weights(self) -> Floats:
        return self.served_mix.get_weights() if self.served_mix else self.optimizer.get_weights()

    def process_rows(
        self, cells: Cells, typed: TypedTexts, actions: Ints, labels: Floats, weights: Floats
    ) -> Floats:
        """Chunks end at the mix's and the monitor's sample counts, whatever the block sizes."""
        learned_rows = np.flatnonzero(actions == LEARN)
        if not len(learned_rows):
            return super().process_rows(cells, typed, actions, labels, weights)
        encoder = self.encoder
        mix = self.served_mix
        monitor = self.shift_monitor

        def limit_chunk(first_row: int) -> int:
            sample_count = encoder.sample_count
            boundary = monitor.counters.window_end
            if mix:
                boundary = min(boundary, mix.get_next_boundary(sample_count))
            last = int(learned_rows.searchsorted(first_row)) + boundary - sample_count - 1
            return learned_rows.item(last) + 1 if last < len(learned_rows) else len(actions)

        margins = np.empty(len(actions))
        for rows, examples in encoder.encode(cells, typed, actions, limit_chunk):
            sample_count = encoder.sample_count
            self.optimizer.ensure_capacity(encoder.slot_count, len(examples.slots))
            monitor.inspect_chunk(
                cells, typed, examples, rows.start, actions[rows], labels[rows], weights[rows]
            )
            if mix:
                mix.evaluate_chunk(
                    examples, actions[rows], labels[rows], weights[rows], sample_count
                )
            self.optimizer.learn_examples(examples, labels[rows], weights[rows], margins[rows])
            if mix:
                mix.advance_schedule(sample_count)
            if sample_count == monitor.counters.window_end:
                self._close_window(sample_count)
        return margins

    def _close_window(self, sample_count: int) -> None:
        monitor = self.shift_monitor
        first_sample = monitor.counters.window_start
        was_abnormal = monitor.has_holding_shift
        shifted_ids = monitor.close_window()
        for field_id in shifted_ids:
            if slot := self.encoder.restart_field(field_id):
                # After a change of unit, the earlier weight on the scaled value is still right.
                weight = monitor.get_reference_weight(slot) if self.encoder.options.scale else 0.0
                self.optimizer.reset_slot(slot, weight)
        is_abnormal = monitor.has_holding_shift
        if shifted_ids or (is_abnormal and not was_abnormal):
            self.metrics.record_drift(first_sample + 1)
        if self.served_mix and (shifted_ids or (was_abnormal and not is_abnormal)):
            self.served_mix.reset_statistics(sample_count)

    def keep_fields(self, first_id: int, kept_ids: Ints) -> None:
        self.encoder.keep_fields(first_id, kept_ids)
        self.shift_monitor.keep_fields(first_id, kept_ids)

    def get_state(self, name: str = "") -> ModelCheckpoint:
        return msgspec.structs.replace(
            super().get_state(name),
            served_mix=self.served_mix.get_state() if self.served_mix else None,
            shift_monitor=self.shift_monitor.get_state(),
        )

    def restore_state(self, checkpoint: ModelCheckpoint) -> None:
        super().restore_state(checkpoint)
        if self.served_mix:
            self.served_mix.restore_state(checkpoint.served_mix, self.encoder.sample_count)
        self.shift_monitor.restore_state(checkpoint.shift_monitor, self.encoder.sample_count)
