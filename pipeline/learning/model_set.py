"""Everything that a trainer learns: the label classes, the main model, challengers and metrics."""

import contextlib
import logging
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from connectors.data.block import Cells, Decoded, DecodeHints
from connectors.data.field_index import FieldIndex
from connectors.errors import UserError
from connectors.native.jit import Floats
from pipeline.config.model_schema import (
    ChallengerOptions,
    FeatureOptions,
    LabelOptions,
    OptimizerOptions,
)
from pipeline.features.encoder import discard_unused_fields
from pipeline.features.example_buffers import ExampleBuffers
from pipeline.features.field_settings import find_unmatched_patterns
from pipeline.features.field_stats import CATEGORICAL
from pipeline.features.labels import LabelDecoder
from pipeline.features.value_types import TypedTexts
from pipeline.learning.checkpoint import ModelCheckpoint, ModelSetCheckpoint
from pipeline.learning.frozen_model import FrozenModel
from pipeline.learning.metrics import Metrics
from pipeline.learning.model_trial import ModelTrial
from pipeline.learning.monitored_model import MonitoredModel
from pipeline.learning.sample_weights import correct_downsampling, read_sample_weights
from pipeline.learning.served_metrics import ServedMetrics
from pipeline.learning.training_loop import BlockResult, Mode, RowProcessor, Targets, TrainingLoop

if TYPE_CHECKING:
    from pipeline.learning.river_adapter import RiverChallenger

log = logging.getLogger(__name__)


class ModelSet:
    def __init__(
        self,
        labels: LabelOptions,
        features: FeatureOptions,
        optimizer: OptimizerOptions,
        challengers: Sequence[ChallengerOptions] = (),
        window: int = 1000,
        seed: int = 0,
        ids: FieldIndex | None = None,
    ) -> None:
        self.label_options = labels
        self.field_index = FieldIndex() if ids is None else ids
        self.hints = DecodeHints()
        self.labels = LabelDecoder(labels.field, labels.positive, labels.negative)
        self.main = MonitoredModel(features, optimizer, self.field_index, window, seed)
        self.challengers = {
            options.name: self._build_challenger(options, window, seed) for options in challengers
        }
        self.served_metrics = ServedMetrics(window)
        self.trial: ModelTrial | None = None  # Set by a hold, to learn when it can end.
        self.expected_numeric_ids: frozenset[int] = frozenset()  # Field ids to add to the hints.
        self._evaluation_buffers = ExampleBuffers()
        self.reserve_field(labels.weight)

    def _build_challenger(
        self, options: ChallengerOptions, window: int, seed: int
    ) -> "MonitoredModel | RiverChallenger":
        if options.river:
            from pipeline.learning.river_adapter import RiverChallenger  # river is slow to import.

            return RiverChallenger(options.river, options.params, self.main.encoder, window)
        features = options.features or self.main.encoder.options
        return MonitoredModel(features, options, self.field_index, window, seed)

    @property
    def sample_count(self) -> int:
        return self.main.metrics.sample_count

    @property
    def native_models(self) -> list[MonitoredModel]:
        models = (self.main, *self.challengers.values())
        return [model for model in models if isinstance(model, MonitoredModel)]

    def get_source_field_names(self) -> list[str]:
        """Return all field names, including those of the first rows even if they were rejected."""
        return list(dict.fromkeys(self.labels.source_names + self.field_index.names))

    def reserve_field(self, name: str | None) -> None:
        """Exclude a field from the features."""
        if name:
            for model in self.native_models:
                model.encoder.reserve_field(name)

    def process(
        self,
        cells: Cells,
        typed: TypedTexts,
        problems: dict[int, str],
        mode: Mode = Mode.LEARN,
        targets: Targets | None = None,
    ) -> BlockResult:
        """Pass a block's rows, in order, through the main model and every challenger.

        `problems` holds the rows that are already rejected, which are skipped. The result's
        `problems` adds the rows with an invalid label, weight or feature. Its `margins` has the
        main model's array first.

        `Mode.LEARN` and `Mode.EXTRA_EPOCH` read the labels and weights from the rows, unless
        `targets` is given. `Mode.DELAYED_LABELS` requires `targets`; the other modes take none.
        Only `Mode.LEARN` records metrics.
        """
        if targets is None and mode in (Mode.LEARN, Mode.EXTRA_EPOCH):
            is_repeated = mode is Mode.EXTRA_EPOCH
            with self.labels.suspend_voting() if is_repeated else contextlib.nullcontext():
                labels, weights, problems = self.read_targets(cells, typed, problems)
            targets = Targets(labels, weights)
        loop = self._build_loop(self.main, *self.challengers.values())
        result = loop.process(cells, typed, problems, mode, targets)
        self.field_index.count_rows(cells, result.is_counted)
        self._update_decode_hints(len(cells.starts))
        if mode is Mode.LEARN:
            self.record_metrics(cells, typed, result.margins, *result.targets)
        return result

    def process_challenger(
        self, name: str, cells: Cells, typed: TypedTexts, mode: Mode, targets: Targets
    ) -> Floats:
        """Pass accepted rows through one challenger only, and return its margins.

        No metrics are recorded, so the caller can time the model alone.
        """
        loop = self._build_loop(self.challengers[name])
        return loop.process(cells, typed, {}, mode, targets).margins[0]

    def _build_loop(self, *models: RowProcessor) -> TrainingLoop:
        return TrainingLoop(models, self.field_index.names, self.label_options.positive_weight)

    def learn_decoded(self, decoded: Decoded, typed: TypedTexts) -> dict[int, str]:
        """Bind and learn unbound rows, and return the problems. A rejected row adds no field."""
        field_index = self.field_index
        first_id = len(field_index)
        cells, problems, _ = field_index.bind_rows(decoded, register=True)
        labels, weights, problems = self.read_targets(cells, typed, problems)
        if problems and len(field_index) > first_id:
            # Bind again without the rejected rows, which must not decide a name's spelling.
            field_index.keep_fields(first_id, np.zeros(0, np.int64))
            accepted_cells = decoded.cells.clear_rows(list(problems)).compact_rows()
            accepted = decoded._replace(cells=accepted_cells)
            cells, binding_problems, _ = field_index.bind_rows(accepted, register=True)
            problems |= binding_problems
        if decoded.is_table:
            field_index.mark_table_columns(decoded.field_names)
        result = self.process(cells, typed, problems, Mode.LEARN, Targets(labels, weights))
        self._discard_unused_fields(first_id)
        return result.problems

    def _discard_unused_fields(self, first_id: int) -> None:
        discard_unused_fields(self.field_index, self.native_models, first_id)

    def read_targets(
        self, cells: Cells, typed: TypedTexts, problems: dict[int, str]
    ) -> tuple[Floats, Floats, dict[int, str]]:
        """Return the labels, the sample weights, and `problems` with the invalid ones added."""
        labels, label_problems = self.read_labels(cells, typed, len(problems))
        weights, weight_problems = self.read_weights(cells, typed)
        weights = correct_downsampling(labels, weights, self.label_options.negative_sample_rate)
        return labels, weights, weight_problems | label_problems | problems

    def read_labels(
        self, cells: Cells, typed: TypedTexts, unreadable_count: int
    ) -> tuple[Floats, dict[int, str]]:
        """Decode the labels, and exclude the label field from the features once it is found."""
        result = self.labels.decode_labels(cells, typed, self.field_index, unreadable_count)
        if self.labels.source_field_name not in self.main.encoder.reserved_names:
            self.reserve_field(self.labels.source_field_name)
        return result

    def read_weights(self, cells: Cells, typed: TypedTexts) -> tuple[Floats, dict[int, str]]:
        return read_sample_weights(cells, typed, self.field_index, self.label_options.weight)

    def _update_decode_hints(self, row_count: int) -> None:
        """Tell a table's decoder which columns every model reads as numbers."""
        if self.field_index.has_table_columns and (row_count > 50 or self.sample_count < 1000):
            id_sets = [model.encoder.get_numeric_field_ids() for model in self.native_models]
            field_ids = frozenset.intersection(*id_sets) | self.expected_numeric_ids
            field_ids |= self.labels.get_numeric_field_ids(self.field_index)
            names = self.field_index.names
            self.hints.numeric_fields = frozenset(names[field_id] for field_id in field_ids)

    def record_metrics(
        self,
        cells: Cells,
        typed: TypedTexts,
        margins: Sequence[Floats],
        labels: Floats,
        weights: Floats,
        served_margins: Floats | None = None,
    ) -> None:
        """Record one array of `margins` for each model. Rows whose margin is NaN are skipped.

        Without `served_margins`, the model that is published now scores the rows.
        """
        models = (self.main, *self.challengers.values())
        for model, model_margins in zip(models, margins, strict=True):
            model.metrics.record_samples(model_margins, labels, weights)
        rows = np.flatnonzero(~np.isnan(margins[0]))
        if served_margins is None:
            self.served_metrics.add_rows(cells, typed, rows, labels, weights)
        else:
            self.served_metrics.record_margins(served_margins, labels, weights)
        if self.trial:
            class_weights = np.where(labels == 1, self.label_options.positive_weight, 1.0)
            self.trial.add_rows(cells, typed, rows, labels, weights * class_weights)

    def evaluate_frozen_model(
        self,
        model: FrozenModel,
        metrics: Metrics,
        cells: Cells,
        typed: TypedTexts,
        problems: dict[int, str],
    ) -> None:
        """Record the scores that `model` gives rows that were learned before."""
        with self.labels.suspend_voting():
            labels, weights, problems = self.read_targets(cells, typed, problems)
        labels[list(problems)] = math.nan
        margins = model.compute_margins(cells, typed, self._evaluation_buffers)[0]
        metrics.record_samples(margins, labels, weights)

    def find_unmatched_settings(self) -> dict[str, list[str]]:
        """Return the `features.*` patterns that match no field, each with the closest name."""
        return find_unmatched_patterns(self.main.encoder.options, self.field_index.names)

    def find_text_fields(self) -> NDArray[np.bool_]:
        """Return a mask of the label and category fields, whose spellings updates show."""
        self.main.encoder.register_new_fields()
        is_text = self.main.encoder.field_table["type"] >= CATEGORICAL
        label_ids = map(self.field_index.find_id, self.labels.get_candidate_names())
        is_text[[field_id for field_id in label_ids if field_id < len(is_text)]] = True
        return is_text

    def get_state(self) -> ModelSetCheckpoint:
        return ModelSetCheckpoint(
            field_names=self.field_index.names[:],
            field_row_counts=self.field_index.row_counts.copy(),
            labels=self.labels.get_state(),
            main=self.main.get_state(),
            challengers=[
                model.get_state(name)
                for name, model in self.challengers.items()
                if isinstance(model, MonitoredModel)
            ],
            served_metrics=self.served_metrics.flush_pending_metrics().get_state(),
        )

    def restore_state(self, checkpoint: ModelSetCheckpoint) -> None:
        """Restore a model set that was built with the checkpoint's field names."""
        settings = self.main.get_fixed_settings()
        for key, stored_value in checkpoint.main.fixed_settings.items():
            if stored_value != settings[key]:
                raise UserError(
                    f"the stored model has {key}={str(stored_value).lower()}, and cannot continue "
                    f"with {str(settings[key]).lower()}; set it as before, or start a new model "
                    "with --fresh"
                )
        self.labels.restore_state(checkpoint.labels)
        self.reserve_field(self.labels.name)
        self.main.restore_state(checkpoint.main)
        self.served_metrics.flush_pending_metrics().restore_state(checkpoint.served_metrics)
        self._restore_challengers({stored.name: stored for stored in checkpoint.challengers})
        self.field_index.row_counts[:] = checkpoint.field_row_counts
        self._discard_unused_fields(0)

    def _restore_challengers(self, checkpoints: dict[str, ModelCheckpoint]) -> None:
        for name, challenger in self.challengers.items():
            if (
                name in checkpoints
                and isinstance(challenger, MonitoredModel)
                and checkpoints[name].fixed_settings == challenger.get_fixed_settings()
            ):
                challenger.restore_state(checkpoints[name])
            else:
                log.info("the challenger %s has no stored state and starts cold", name)
