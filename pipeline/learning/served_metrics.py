"""The loss that subscribers see: the latest samples, scored by the model published before them."""

from collections.abc import Callable

import numpy as np

from connectors.data.block import Cells
from connectors.native.jit import Floats, Ints
from pipeline.features.example_buffers import ExampleBuffers
from pipeline.features.value_types import TypedTexts
from pipeline.learning.frozen_model import FrozenModel
from pipeline.learning.metrics import Metrics

MAX_PENDING_WINDOWS = 4


class ServedMetrics:
    """Scores rows lazily, because on a backlog most leave the window before it is read."""

    def __init__(self, window_size: int) -> None:
        self.frozen_model: FrozenModel | None = None
        self._metrics = Metrics(window_size)
        self._buffers = ExampleBuffers()
        self._pending_task: Callable[[], None] | None = None

    def add_rows(
        self, cells: Cells, typed: TypedTexts, rows: Ints, labels: Floats, weights: Floats
    ) -> None:
        """The cells must not change until the next call of this or of `flush_pending_metrics`."""
        model = self.frozen_model
        window_size = len(self._metrics.window)
        if not model:
            return
        if len(rows) < window_size:
            self.flush_pending_metrics()
        last_rows = rows[-window_size:]

        def score_last_rows() -> None:
            margins = model.compute_margins(cells.select_rows(last_rows), typed, self._buffers)[0]
            self._metrics.record_samples(margins, labels[last_rows], weights[last_rows])

        self._pending_task = score_last_rows

    def score_rows(self, cells: Cells, typed: TypedTexts, rows: Ints, pending_count: int) -> Floats:
        """Return the published model's margins of `rows`, whose labels come later.

        On a backlog, only the last window of rows is scored, and the others get NaN. If there are
        few pending samples, `pending_count` more are scored: then no later window lacks a margin.
        """
        margins = np.full(len(rows), np.nan)
        if self.frozen_model and len(rows):
            row_count = len(self._metrics.window)
            if pending_count <= MAX_PENDING_WINDOWS * row_count:
                row_count += pending_count
            last = slice(-row_count, None)
            last_cells = cells.select_rows(rows[last])
            margins[last] = self.frozen_model.compute_margins(last_cells, typed, self._buffers)[0]
        return margins

    def record_margins(self, margins: Floats, labels: Floats, weights: Floats) -> None:
        """Add the results of `score_rows` with their labels. NaN margins are skipped."""
        self.flush_pending_metrics().record_samples(margins, labels, weights)

    def flush_pending_metrics(self) -> Metrics:
        """Score the pending rows, and return the metrics."""
        task = self._pending_task
        self._pending_task = None
        if task:
            task()
        return self._metrics
