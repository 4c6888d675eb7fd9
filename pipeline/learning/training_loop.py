"""The one loop that passes a block of rows through models, and the modes in which it runs."""

import enum
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from connectors.data.block import Cells
from connectors.native.jit import Floats, Ints
from pipeline.features.layout import LEARN, SCORE, SKIP
from pipeline.features.row_errors import collect_row_errors
from pipeline.features.value_types import TypedTexts


class Mode(enum.Enum):
    """What a pass changes. Every mode scores a row before it learns from that row."""

    LEARN = enum.auto()
    """Update the feature statistics and the weights. `ModelSet` also records the metrics."""

    EXTRA_EPOCH = enum.auto()
    """Update only the weights: the rows were already counted by a `LEARN` pass."""

    SCORE = enum.auto()
    """Change nothing. Labels are not read."""

    INFER_TYPES = enum.auto()
    """Update only the field types and the feature statistics. Labels are not read."""

    DELAYED_LABELS = enum.auto()
    """Score the rows whose label is NaN, and learn the others. The caller records the metrics."""


class Targets(NamedTuple):
    labels: Floats  # (row_count,): 1, 0, or NaN for a row without a label.
    weights: Floats  # (row_count,): sample weights, before `labels.positive_weight` is applied.


class BlockResult(NamedTuple):
    margins: list[Floats]  # For each model, (row_count,) log-odds; NaN for a rejected row.
    targets: Targets
    problems: dict[int, str]  # The reason for each rejected row, by row index.
    is_accepted: NDArray[np.bool_]  # (row_count,): False for the rows in `problems`.
    is_counted: NDArray[np.bool_]  # (row_count,): whether the row updated the feature statistics.


class RowProcessor(Protocol):
    def process_rows(
        self, cells: Cells, typed: TypedTexts, actions: Ints, labels: Floats, weights: Floats
    ) -> Floats:
        """Return each row's margin before learning it. Write error codes into `actions`."""


class TrainingLoop(NamedTuple):
    """Models that receive the same rows. The first decides which rows are rejected."""

    models: Sequence[RowProcessor]
    field_names: Sequence[str]  # By field id, for error messages.
    positive_weight: float = 1.0

    def process(
        self,
        cells: Cells,
        typed: TypedTexts,
        problems: dict[int, str],
        mode: Mode,
        targets: Targets | None = None,
    ) -> BlockResult:
        """Process the rows in order, except those in `problems`.

        Without `targets` every weight is 0, as `Mode.SCORE` and `Mode.INFER_TYPES` require.
        """
        row_count = len(cells.starts)
        if targets is None:
            targets = Targets(np.zeros(row_count), np.zeros(row_count))
        labels, weights = targets
        actions = np.full(row_count, SCORE if mode in (Mode.SCORE, Mode.EXTRA_EPOCH) else LEARN)
        if mode is Mode.DELAYED_LABELS:
            is_unlabeled = np.isnan(labels)
            actions[is_unlabeled] = SCORE
            labels = np.where(is_unlabeled, 0.0, labels)
            weights = np.where(is_unlabeled, 0.0, weights)
        if problems:
            actions[list(problems)] = SKIP
        if self.positive_weight != 1:
            weights = np.where(labels == 1, weights * self.positive_weight, weights)

        margins = [self.models[0].process_rows(cells, typed, actions, labels, weights)]
        for model in self.models[1:]:
            margins.append(model.process_rows(cells, typed, actions.copy(), labels, weights))

        errors = collect_row_errors(actions, self.field_names)
        return BlockResult(margins, targets, problems | errors, actions < SKIP, actions == LEARN)
