"""A logistic model: an encoder, an optimizer and their metrics."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from connectors.data.block import Cells
from connectors.data.field_index import FieldIndex
from connectors.native.jit import Floats, Int32s, Ints
from pipeline.config.model_schema import FeatureOptions, OptimizerOptions
from pipeline.features.encoder import Encoder
from pipeline.features.layout import SCORE, EncoderState
from pipeline.features.privacy import find_public_fields, redact_fields
from pipeline.features.value_types import TypedTexts
from pipeline.learning.checkpoint import ModelCheckpoint
from pipeline.learning.frozen_model import FrozenModel
from pipeline.learning.metrics import Metrics
from pipeline.learning.weights import Optimizer


@dataclass
class Snapshot:
    """A copy of a model, which another thread can serialize while training continues."""

    frozen_model: FrozenModel
    field_names: list[str]
    bucket_of_slot: Int32s
    value_names: dict[int, tuple[int, str]]  # Field id and value, by bucket.
    crosses: list[tuple[str, str]]
    is_public: NDArray[np.bool_]  # For each field, whether its name may be published.
    sample_count: int


class LogisticModel:
    def __init__(
        self,
        feature_options: FeatureOptions,
        optimizer_options: OptimizerOptions,
        field_index: FieldIndex,
        window_size: int,
        seed: int,
    ) -> None:
        self.encoder = Encoder(feature_options, field_index)
        self.optimizer = Optimizer(optimizer_options, seed)
        self.metrics = Metrics(window_size)

    @property
    def encoder_state(self) -> EncoderState:
        return self.encoder.state

    def process_rows(
        self, cells: Cells, typed: TypedTexts, actions: Ints, labels: Floats, weights: Floats
    ) -> Floats:
        """Return each row's margin before learning it. Write error codes into `actions`."""
        margins = np.empty(len(actions))
        for rows, examples in self.encoder.encode(cells, typed, actions):
            self.optimizer.ensure_capacity(self.encoder.slot_count, len(examples.slots))
            self.optimizer.learn_examples(examples, labels[rows], weights[rows], margins[rows])
        return margins

    def compute_margins(self, cells: Cells, typed: TypedTexts) -> tuple[Floats, Ints]:
        """Score as `FrozenModel.compute_margins` does, with the current weights."""
        zeros = np.zeros(len(cells.starts))
        actions = np.full(len(zeros), SCORE)
        return self.process_rows(cells, typed, actions, zeros, zeros), actions

    def get_served_weights(self) -> Floats:
        return self.optimizer.get_weights()

    def take_snapshot(self, redact: bool = True) -> Snapshot:
        """Copy the model: with `redact`, as subscribers get it; without, as the trainer has it."""
        encoder = self.encoder
        table = encoder.field_table.copy()
        is_public = np.ones(len(table), bool)
        if redact:
            is_public = find_public_fields(table, encoder.field_index.row_counts[: len(table)])
            redact_fields(table, is_public, encoder.options.scale)
        crosses = encoder.options.crosses
        weights = self.get_served_weights() if redact else self.optimizer.get_weights()
        return Snapshot(
            frozen_model=FrozenModel(table, encoder.state.slot_of_bucket, weights, bool(crosses)),
            field_names=encoder.field_index.names[: encoder.field_count],
            bucket_of_slot=encoder.state.bucket_of_slot[: encoder.slot_count],  # Append-only.
            value_names=dict(encoder.value_names),
            crosses=crosses,
            is_public=is_public,
            sample_count=encoder.sample_count,
        )

    def get_fixed_settings(self) -> dict[str, str | bool]:
        """Return the settings that must be unchanged for a checkpoint to be restored."""
        return {
            "model.optimizer": self.optimizer.options.optimizer,
            "features.scale": self.encoder.options.scale,
        }

    def get_state(self, name: str = "") -> ModelCheckpoint:
        return ModelCheckpoint(
            name=name,
            fixed_settings=self.get_fixed_settings(),
            encoder=self.encoder.get_state(),
            optimizer=self.optimizer.get_state(),
            metrics=self.metrics.get_state(),
        )

    def restore_state(self, checkpoint: ModelCheckpoint) -> None:
        self.encoder.restore_state(checkpoint.encoder)
        self.optimizer.restore_state(checkpoint.optimizer)
        self.metrics.restore_state(checkpoint.metrics)
