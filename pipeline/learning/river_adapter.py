"""Runs one of river's classifiers as a challenger."""

import importlib
import logging
import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from river import base, preprocessing

from connectors.data.block import Cells
from connectors.errors import UserError
from connectors.native.jit import Floats, Ints
from pipeline.features import field_stats
from pipeline.features.encoder import Encoder
from pipeline.features.layout import SCORE
from pipeline.features.samples import convert_to_samples
from pipeline.features.value_types import DATE, QUANTITY, TypedTexts, type_text
from pipeline.learning.metrics import Metrics

log = logging.getLogger(__name__)
PROBABILITY_EPSILON = 1e-15
# Unlike `find_next_word`, this keeps underscores in a word and splits at non-ASCII punctuation.
_WORD = re.compile(r"\w+")


class RiverFeatures(NamedTuple):
    scaled: dict[str, float]  # Dense numbers, which pass through the scaler.
    unscaled: dict[str, float]  # Indicators and sparse values.


def build_river_object(path: str, params: Mapping[str, object]) -> base.Base:
    """Instantiate a class under river, such as linear_model.PAClassifier. `params` may nest."""
    module_name, _, class_name = path.removeprefix("river.").rpartition(".")
    try:
        river_class = getattr(importlib.import_module(f"river.{module_name}"), class_name)
    except (ImportError, AttributeError):
        river_class = None
    if not (isinstance(river_class, type) and issubclass(river_class, base.Base)):
        raise UserError(f"river has no class {path}; name one like linear_model.LogisticRegression")
    arguments = {name: _build_argument(value) for name, value in params.items()}
    try:
        return river_class(**arguments)
    except (TypeError, ValueError) as error:
        raise UserError(f"river's {path} rejects its params: {error}") from None


def _build_argument(value: object) -> object:
    if isinstance(value, dict) and "river" in value:
        return build_river_object(value["river"], value.get("params", {}))
    return value


class RiverChallenger:
    def __init__(
        self, path: str, params: Mapping[str, object], encoder: Encoder, window_size: int
    ) -> None:
        self.path = path
        self.classifier = build_river_object(path, params)
        if not isinstance(self.classifier, base.Classifier):
            raise UserError(f"river's {path} is not a classifier")
        self.scaler = preprocessing.StandardScaler()
        self.encoder = encoder  # The main model's, which has the fields' types.
        self.metrics = Metrics(window_size)
        self.has_failed = False

    def process_rows(
        self, cells: Cells, typed: TypedTexts, actions: Ints, labels: Floats, weights: Floats
    ) -> Floats:
        """Return each row's margin before learning it; NaN once the classifier has failed."""
        margins = np.full(len(actions), math.nan)
        if self.has_failed:
            return margins
        rows = np.flatnonzero(actions <= SCORE)
        names = self.encoder.field_index.names
        samples = convert_to_samples(cells.select_rows(rows), typed, names)
        field_types = dict(zip(names, self.encoder.field_table["type"].tolist(), strict=False))
        try:
            for row, sample in zip(rows.tolist(), samples, strict=True):
                features = _extract_features(sample, field_types)
                margins[row] = self._process_sample(features, bool(labels[row] == 1), weights[row])
        except Exception as error:  # A challenger must never stop the main model.
            log.warning(
                "the challenger %s failed and is dropped: %s", self.path, type(error).__name__
            )
            self.has_failed = True
        return margins

    def _process_sample(self, features: RiverFeatures, label: bool, weight: float) -> float:
        scaled, unscaled = features
        sample = self.scaler.transform_one(scaled) | unscaled
        try:
            probabilities = self.classifier.predict_proba_one(sample)
        except NotImplementedError:
            probabilities = {self.classifier.predict_one(sample): 1.0}
        if weight:
            self.scaler.learn_one(scaled)
            self.classifier.learn_one(self.scaler.transform_one(scaled) | unscaled, label)
        probability = probabilities.get(True, 0.0 if False in probabilities else 0.5)
        probability = min(max(probability, PROBABILITY_EPSILON), 1 - PROBABILITY_EPSILON)
        return math.log(probability / (1 - probability))


def _extract_features(sample: dict[str, object], field_types: dict[str, int]) -> RiverFeatures:
    scaled: dict[str, float] = {}
    unscaled: dict[str, float] = {}
    for name, value in sample.items():
        field_type = field_types[name]
        if field_type == field_stats.IGNORED or value is None:
            continue
        may_be_numeric = field_type < field_stats.CATEGORICAL
        if may_be_numeric and isinstance(value, str):
            kind, number, _ = type_text(value)
            if field_type == field_stats.NUMERIC or kind == QUANTITY:
                value = number
        if may_be_numeric and isinstance(value, float | int):
            (unscaled if name[0] == "#" else scaled)[name] = value
        elif field_type == field_stats.TEXT:
            unscaled |= {f"{name}={word}": 1 for word in _WORD.findall(str(value).lower())}
        elif isinstance(value, list):
            unscaled |= {f"{name}={item}": 1 for item in value}
        else:
            text = str(value)
            is_date = text[:1].isdigit() and len(text) > 7 and type_text(text)[0] == DATE
            if not is_date:
                unscaled[f"{name}={text}"] = 1
    return RiverFeatures(scaled, unscaled)
