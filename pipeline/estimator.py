"""The learner as a river classifier. Users' pickles contain this module's path."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypedDict

import msgspec
import numpy as np
from river import base

from connectors.data.field_index import FieldIndex
from connectors.data.from_arguments import decode_samples
from pipeline.config.model_schema import FeatureOptions, OptimizerOptions
from pipeline.features.encoder import discard_unused_fields
from pipeline.features.layout import LEARN, SAMPLE_COUNT, SCORE
from pipeline.features.value_types import type_texts
from pipeline.learning.estimator_arguments import (
    LABEL_CLASSES,
    convert_labels,
    convert_weights,
    parse_label,
)
from pipeline.learning.input_monitor import InputMonitor, build_profile
from pipeline.learning.input_report import MIN_VALUES, InputReport
from pipeline.learning.model import LogisticModel
from pipeline.learning.predictor import score_rows
from pipeline.learning.row_buffer import RowBuffer
from pipeline.learning.sample_weights import WEIGHT_RANGE, is_valid_weight
from pipeline.learning.sigmoid import compute_probabilities, compute_probability
from pipeline.learning.training_loop import Mode, Targets, TrainingLoop
from pipeline.storage import update_codec
from pipeline.storage.checkpoint_codec import convert_to_tree, decode_model

if TYPE_CHECKING:
    import pandas as pd


class _PickledState(TypedDict):
    params: dict[str, object]
    names: list[str]
    state: dict[str, Any]


class OnlineLogisticRegression(base.Classifier):
    """Logistic regression that types, scales and hashes its own features, and needs no tuning.

    The parameters are the `model.*` and `features.*` settings of the same names.

    >>> from river import datasets, evaluate, metrics
    >>> model = OnlineLogisticRegression()
    >>> evaluate.progressive_val_score(datasets.Phishing(), model, metrics.Accuracy()).get() > 0.89
    True
    """

    def __init__(
        self,
        optimizer: str = "auto",
        learning_rate: float | None = None,
        schedule: str = "constant",
        power: float = 0.5,
        batch_size: int = 1,
        l1: float = 0.0,
        l2: float = 0.0,
        beta: float = 1.0,
        init: str = "zeros",
        scale: bool = True,
        ignore: list[str] | None = None,
        numeric: list[str] | None = None,
        categorical: list[str] | None = None,
        text: list[str] | None = None,
        crosses: list[list[str]] | None = None,
        seed: int = 0,
    ) -> None:
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.power = power
        self.batch_size = batch_size
        self.l1 = l1
        self.l2 = l2
        self.beta = beta
        self.init = init
        self.scale = scale
        self.seed = seed
        self.ignore = ignore
        self.numeric = numeric
        self.categorical = categorical
        self.text = text
        self.crosses = crosses
        if str(batch_size) == "all":
            raise ValueError("batch_size='all' needs a source that ends; use `sgdstream run`")
        self._build_model([])

    def _build_model(self, field_names: list[str]) -> None:
        settings = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in vars(self).items()
            if value is not None
        }
        self._field_index = FieldIndex(field_names)
        self._model = LogisticModel(
            msgspec.convert(settings, FeatureOptions),
            msgspec.convert(settings, OptimizerOptions),
            self._field_index,
            window_size=1,
            seed=self.seed or 0,
        )
        self._row = RowBuffer()
        self._report = InputReport()
        self._monitor: InputMonitor | None = None
        self._next_profile_sample_count = 0

    def learn_one(self, x: Mapping[Any, object], y: object, w: float = 1.0) -> None:
        """A NaN or None in `x` is missing. Any other invalid value raises, and changes nothing."""
        try:
            label = LABEL_CLASSES.get(y)
        except TypeError:  # Unhashable, as an array is.
            raise TypeError(f"y must be one label, not {type(y).__name__}") from None
        if label is None:
            label = parse_label(y)
        if not is_valid_weight(w):
            raise ValueError(f"the weight must be {WEIGHT_RANGE}")
        field_index = self._field_index
        encoder = self._model.encoder
        first_new_id = len(field_index.names)
        try:
            self._row.load_sample(x, field_index, True)
            if len(field_index.names) > encoder.field_count:
                encoder.register_new_fields()
            self._row.process_sample(self._model, LEARN, label, w)
        except ValueError:
            discard_unused_fields(field_index, [encoder], first_new_id)
            self._row.invalidate_keys()
            raise

    def predict_proba_one(self, x: Mapping[Any, object], **_: object) -> dict[bool, float]:
        row = self._row
        monitor = self._get_monitor()
        if not row.load_sample(x, self._field_index, False):
            monitor.find_missing_fields(row.field_ids)
        probability = compute_probability(row.process_sample(self._model, SCORE, 0.0, 0.0))
        monitor.find_unseen_values(row.cells, row.typed, self._model.encoder.state)
        return {False: 1 - probability, True: probability}

    def learn_many(self, X: object, y: object, w: object = 1.0) -> None:
        """Apply `learn_one` to each row of a data frame, in order.

        Rows with an invalid value are skipped. After the others are learned, a ValueError names
        the first skipped row.
        """
        decoded = decode_samples(X, "X")
        row_count = len(decoded.cells.starts)
        targets = Targets(convert_labels(y, X, row_count), convert_weights(w, X, row_count))
        field_index = self._field_index
        first_new_id = len(field_index)
        cells, problems, _ = field_index.bind_rows(decoded, register=True)
        self._row.invalidate_keys()
        loop = TrainingLoop([self._model], field_index.names)
        result = loop.process(cells, type_texts(cells), problems, Mode.LEARN, targets)
        field_index.count_rows(cells, result.is_counted)
        discard_unused_fields(field_index, [self._model.encoder], first_new_id)
        _raise_first_problem(result.problems)

    def predict_proba_many(self, X: object) -> "pd.DataFrame":
        import pandas as pd

        decoded = decode_samples(X, "X")
        # To a model without fields every field is unknown, which is not worth a warning.
        monitor = self._get_monitor() if len(self._field_index) else None
        typed = type_texts(decoded.cells)
        margins, problems, _ = score_rows(self._model, self._field_index, monitor, decoded, typed)
        _raise_first_problem(problems)
        probabilities = compute_probabilities(margins)
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame({False: 1 - probabilities, True: probabilities}, index=index)

    def _get_monitor(self) -> InputMonitor:
        """Rebuild the profile each time the sample count doubles, for a constant amortized cost."""
        encoder = self._model.encoder
        sample_count = encoder.state.counters.item(SAMPLE_COUNT)
        if not self._monitor or sample_count >= self._next_profile_sample_count:
            names = self._field_index.names
            profile = build_profile(encoder.field_table, names, sample_count, encoder.slot_count, 0)
            self._monitor = InputMonitor(profile, self._field_index, self._report)
            self._next_profile_sample_count = max(2 * sample_count, MIN_VALUES)
            self._row.invalidate_keys()
        return self._monitor

    @property
    def missing_fields(self) -> set[str]:
        """Fields that the training data always had, and some scored input lacked."""
        return self._report.missing_fields

    @property
    def unseen_values(self) -> dict[str, float]:
        """By field, a high share of scored values that never occurred in training."""
        return self._report.unseen_values

    @property
    def weights(self) -> dict[str, float]:
        """By name and in the input's own units, as an update gives them."""
        return update_codec.serialize_snapshot(self._model.take_snapshot(redact=False))["weights"]

    @property
    def intercept(self) -> float:
        return update_codec.serialize_snapshot(self._model.take_snapshot(redact=False))["intercept"]

    def __getstate__(self) -> _PickledState:
        params = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return {
            "params": params,
            "names": self._field_index.names[:],
            "state": convert_to_tree(self._model.get_state()),
        }

    def __setstate__(self, pickled: _PickledState) -> None:
        self.__dict__.update(pickled["params"])
        self._build_model(pickled["names"])
        self._model.restore_state(decode_model(pickled["state"]))


def _raise_first_problem(problems: dict[int, str]) -> None:
    if problems:
        row = min(problems)
        raise ValueError(f"row {row}: {problems[row]}")
