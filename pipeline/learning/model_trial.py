"""Compares two frozen models on the same new samples."""

import numpy as np

from connectors.data.block import Cells
from connectors.native.jit import Floats, Ints
from pipeline.features.example_buffers import ExampleBuffers
from pipeline.features.value_types import TypedTexts
from pipeline.learning.frozen_model import FrozenModel
from pipeline.learning.metrics import Metrics


class ModelTrial:
    def __init__(self, incumbent: FrozenModel, candidate: FrozenModel, sample_count: int) -> None:
        self.models = (incumbent, candidate)
        self.remaining_count = sample_count
        self._metrics = (Metrics(1), Metrics(1))
        self._buffers = ExampleBuffers()

    def add_rows(
        self, cells: Cells, typed: TypedTexts, rows: Ints, labels: Floats, weights: Floats
    ) -> None:
        """Score `rows` with both models, until the trial has its samples."""
        rows = rows[: self.remaining_count]
        selected = cells.select_rows(rows)
        margins = [
            model.compute_margins(selected, typed, self._buffers)[0] for model in self.models
        ]
        shared_labels = np.where(np.isnan(margins).any(axis=0), np.nan, labels[rows])
        for metrics, model_margins in zip(self._metrics, margins, strict=True):
            metrics.record_samples(model_margins, shared_labels, weights[rows])
        self.remaining_count -= len(rows)

    def is_candidate_within(self, max_loss_ratio: float) -> bool:
        incumbent_loss, candidate_loss = (metrics.get_mean_loss() or 0 for metrics in self._metrics)
        return candidate_loss <= max_loss_ratio * incumbent_loss
