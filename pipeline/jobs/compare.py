"""Trains several models on the same rows, and evaluates them beside two baselines."""

import math
import threading
import time
from dataclasses import dataclass, field

import msgspec
import numpy as np

from connectors.errors import StoppedError, UserError
from connectors.native.jit import Floats
from pipeline.config.model_schema import ChallengerOptions, OptimizerOptions
from pipeline.config.schema import Settings
from pipeline.jobs.compare_dataset import Dataset, load_dataset
from pipeline.learning.metrics import Metrics
from pipeline.learning.model import LogisticModel
from pipeline.learning.model_set import ModelSet
from pipeline.learning.optimizers import OPTIMIZERS
from pipeline.learning.summaries import LifetimeSummary
from pipeline.learning.training_loop import Mode
from pipeline.storage.update_codec import serialize_snapshot

DEFAULT_PRESETS = (
    ChallengerOptions(name="batch", optimizer="sgd", learning_rate=1.0, batch_size="all"),
    ChallengerOptions(name="stochastic", optimizer="sgd", learning_rate=0.1),
    ChallengerOptions(
        name="decaying", optimizer="sgd", learning_rate=1.0, schedule="inverse_power"
    ),
    ChallengerOptions(name="mini-batch", optimizer="sgd", learning_rate=0.5, batch_size=16),
    ChallengerOptions(name="auto"),
    ChallengerOptions(name="river", river="linear_model.LogisticRegression"),
)
OPTIONAL_PRESETS = tuple(
    msgspec.convert({"name": name, "optimizer": name}, ChallengerOptions)
    for name in OPTIMIZERS
    if name != "auto"
)
DEFAULT_BATCH_EPOCH_COUNT = 100
CURVE_POINT_COUNT = 300


@dataclass
class Trace:
    """A model's history. Each point starts with the number of samples processed."""

    losses: list[tuple[float, float]] = field(default_factory=list)
    weights: list[tuple[float, dict[str, float]]] = field(default_factory=list)
    final_intercept: float = 0.0

    def record_loss(self, sample_count: int, metrics: Metrics) -> None:
        self.losses.append((sample_count, metrics.get_mean_loss() or math.nan))

    def record_weights(self, sample_count: float, model: LogisticModel) -> None:
        serialized = serialize_snapshot(model.take_snapshot(redact=False))
        self.weights.append((sample_count, serialized["weights"]))
        self.final_intercept = serialized["intercept"]


@dataclass
class ModelResult:
    name: str
    metrics: LifetimeSummary
    trace: Trace
    samples_per_second: float | None = None
    epoch_count: int = 0  # Set for a full-batch model, whose metrics are those of its final fit.


@dataclass
class Comparison:
    dataset: Dataset
    models: list[ModelResult]
    baselines: list[ModelResult]

    @property
    def results(self) -> list[ModelResult]:
        return self.models + self.baselines


def compare_models(
    settings: Settings, stop_event: threading.Event, model_names: list[str], trace_weights: bool
) -> Comparison:
    """Evaluate `model_names`; if it is empty, the default presets and the configured models."""
    selected = _select_models(settings, model_names)
    settings.challengers = []
    dataset = load_dataset(settings, stop_event)
    results = [
        _ModelEvaluator(dataset, settings, options, stop_event, trace_weights).run()
        for options in selected
    ]
    return Comparison(dataset, results, _evaluate_baselines(dataset))


def _select_models(settings: Settings, model_names: list[str]) -> list[ChallengerOptions]:
    available = {
        options.name: options
        for options in (*DEFAULT_PRESETS, *OPTIONAL_PRESETS, *settings.challengers)
    }
    default_names = [preset.name for preset in DEFAULT_PRESETS]
    if settings.model != OptimizerOptions():
        available[settings.model.name] = ChallengerOptions(**msgspec.structs.asdict(settings.model))
        default_names.append(settings.model.name)
    default_names += [challenger.name for challenger in settings.challengers]
    return [_find_model(name, available) for name in dict.fromkeys(model_names or default_names)]


def _find_model(name: str, available: dict[str, ChallengerOptions]) -> ChallengerOptions:
    if options := available.get(name) or available.get(name.lower()):
        return options
    if name.startswith("river:"):
        return ChallengerOptions(river=name.removeprefix("river:"))
    raise UserError(
        f"there is no model {name!r}; choose from {', '.join(available)}, or river:CLASS"
    )


class _ModelEvaluator:
    """Trains one model on the data set, as the only challenger of a model set."""

    def __init__(
        self,
        dataset: Dataset,
        settings: Settings,
        options: ChallengerOptions,
        stop_event: threading.Event,
        trace_weights: bool,
    ) -> None:
        self.dataset = dataset
        self.name = options.name
        self.stop_event = stop_event
        self.model_set = _build_model_set(dataset.reference, settings, options)
        self.model = self.model_set.challengers[options.name]
        self.trace_weights = trace_weights
        self.epoch_count = 0
        if options.batch_size == "all":
            self.epoch_count = settings.train.epochs or DEFAULT_BATCH_EPOCH_COUNT
        self.trace = Trace()
        self.elapsed_seconds = 0.0

    def run(self) -> ModelResult:
        sample_count = self.dataset.sample_count
        metrics = self._run_pass(Mode.LEARN)
        # A full-batch model steps after each pass, so the next pass measures that step.
        for epoch in range(1, self.epoch_count + 1):
            if isinstance(self.model, LogisticModel):
                self.model.optimizer.end_epoch()
            self._record_weights(sample_count * epoch / self.epoch_count)
            metrics = self._run_pass(Mode.EXTRA_EPOCH)
        samples_per_second = sample_count / self.elapsed_seconds
        return ModelResult(
            self.name,
            metrics.get_lifetime_summary(),
            self.trace,
            samples_per_second,
            self.epoch_count,
        )

    def _run_pass(self, mode: Mode) -> Metrics:
        is_progressive = not self.epoch_count
        batch_size = self.dataset.sample_count
        if self.trace_weights and is_progressive:
            batch_size = _get_curve_step(self.dataset)
        metrics = Metrics(window=1)
        processed_count = 0
        for cells, typed, targets in self.dataset.iterate_batches(batch_size):
            if self.stop_event.is_set():
                raise StoppedError("stopped before the comparison was done")
            start_time = time.perf_counter()
            margins = self.model_set.process_challenger(self.name, cells, typed, mode, targets)
            self.elapsed_seconds += time.perf_counter() - start_time
            processed_count += len(margins)
            metrics.record_samples(margins, targets.labels, targets.weights)
            if is_progressive:
                self.trace.record_loss(processed_count, metrics)
                self._record_weights(processed_count)
        return metrics

    def _record_weights(self, sample_count: float) -> None:
        if self.trace_weights and isinstance(self.model, LogisticModel):
            self.trace.record_weights(sample_count, self.model)


def _build_model_set(
    reference: ModelSet, settings: Settings, options: ChallengerOptions
) -> ModelSet:
    """Return a model set with the one challenger `options` and the fields of `reference`."""
    model_set = ModelSet(
        settings.labels,
        settings.features,
        settings.model,
        [options],
        1,
        settings.train.seed,
        reference.field_index,
    )
    for name in reference.main.encoder.reserved_names:
        model_set.reserve_field(name)
    challenger = model_set.challengers[options.name]
    if not isinstance(challenger, LogisticModel):
        # A river model takes its field types from the main encoder, which is not trained here.
        challenger.encoder = reference.main.encoder
    return model_set


def _evaluate_baselines(dataset: Dataset) -> list[ModelResult]:
    """Evaluate two predictors that use only the earlier labels: their mean, and the last one."""
    labels, weights = dataset.concatenate_targets()
    previous_labels = np.append(0.5, labels[:-1])
    repeat_rates = _compute_running_rates((labels == previous_labels).astype(float))
    confidences = np.maximum(repeat_rates, 0.5 + 1e-9)
    probabilities_by_name = {
        "base rate": _compute_running_rates(labels),
        "last label": 0.5 + (2 * previous_labels - 1) * (confidences - 0.5),
    }
    step = _get_curve_step(dataset)
    results = []
    for name, probabilities in probabilities_by_name.items():
        margins = np.log(probabilities / (1 - probabilities))
        metrics = Metrics(window=1)
        trace = Trace()
        for start in range(0, len(labels), step):
            rows = slice(start, start + step)
            metrics.record_samples(margins[rows], labels[rows], weights[rows])
            trace.record_loss(metrics.sample_count, metrics)
        results.append(ModelResult(name, metrics.get_lifetime_summary(), trace))
    return results


def _compute_running_rates(events: Floats) -> Floats:
    """Return, for each index, the mean of the earlier `events` and a prior of 0.5."""
    return (np.cumsum(events) - events + 0.5) / (np.arange(len(events)) + 1)


def _get_curve_step(dataset: Dataset) -> int:
    return max(dataset.sample_count // CURVE_POINT_COUNT, 1)
