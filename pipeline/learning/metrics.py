"""Progressive metrics, over a model's lifetime and over a window of its latest samples."""

import math
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from connectors.native.jit import Floats, Kernel, jit_inline, make_array_type
from pipeline.learning.checkpoint import MetricsCheckpoint
from pipeline.learning.optimizer_state import FloatMatrix
from pipeline.learning.sigmoid import compute_probabilities
from pipeline.learning.summaries import DriftSummary, LifetimeSummary, RollingSummary

AUC_BIN_COUNT = 1 << 14
MAX_DRIFT_EVENTS = 20

# Checkpoints store these names, so they cannot change.
TOTALS_DTYPE = np.dtype(
    [
        ("count", "i8"),
        ("drifts", "i8"),  # Drift events.
        ("since_drift", "i8"),  # Unused, as are the last three.
        ("switches", "i8"),  # Samples whose label differs from the previous one.
        ("weight", "f8"),  # The sum of the sample weights. The next three are weighted sums.
        ("loss", "f8"),
        ("correct", "f8"),
        ("positive", "f8"),
        ("last_label", "f8"),
        ("drift_mean", "f8"),
        ("drift_sum", "f8"),
        ("drift_least", "f8"),
    ]
)
MARGIN, LABEL, WEIGHT, LOSS = range(4)  # The columns of the window.


@jit_inline
def compute_log_loss(margin: float, label: float) -> float:
    return max(margin * (1 - 2 * label), 0.0) + math.log(1 + math.exp(-abs(margin)))


@Kernel
def _record_samples(
    totals_array: Annotated[NDArray[np.void], make_array_type(TOTALS_DTYPE)],
    bins: FloatMatrix,
    window: FloatMatrix,
    margins: Floats,
    labels: Floats,
    weights: Floats,
) -> None:
    """The last three arrays are (row_count,). `Metrics.__init__` gives the others' shapes."""
    totals = totals_array[0]
    index = totals["count"] % len(window)
    for row in range(len(margins)):
        margin = margins[row]
        label = labels[row]
        weight = weights[row]
        if math.isnan(margin) or math.isnan(label):
            continue
        loss = compute_log_loss(margin, label)
        window[index, MARGIN] = margin
        window[index, LABEL] = label
        window[index, WEIGHT] = weight
        window[index, LOSS] = loss
        index = index + 1 if index + 1 < len(window) else 0
        totals["switches"] += (label != totals["last_label"]) & (totals["count"] > 0)
        totals["last_label"] = label
        totals["count"] += 1
        totals["weight"] += weight
        totals["loss"] += weight * loss
        totals["positive"] += weight * label
        totals["correct"] += weight * ((margin > 0) == (label > 0))
    for row in range(len(margins)):  # In a separate loop, the bins' cache misses overlap.
        if not (math.isnan(margins[row]) or math.isnan(labels[row])):
            softsign = margins[row] / (1 + abs(margins[row]))
            bin_index = min(int((softsign + 1) * (AUC_BIN_COUNT / 2)), AUC_BIN_COUNT - 1)
            bins[bin_index, int(labels[row])] += weights[row]


def _compute_auc(negatives: NDArray[np.number], positives: NDArray[np.number]) -> float | None:
    """Take each class's weight at each score, in ascending order. A tie counts as one half."""
    pair_weight = negatives.sum() * positives.sum()
    if not pair_weight:
        return None
    return float((positives * (np.cumsum(negatives) - negatives / 2)).sum() / pair_weight)


class Metrics:
    def __init__(self, window: int) -> None:
        self.totals = np.zeros(1, TOTALS_DTYPE)
        self.bins = np.zeros((AUC_BIN_COUNT, 2))  # Each class's weight, by margin.
        self.window = np.zeros((window, 4))  # A ring buffer.
        self.drift_sample_counts = np.zeros(MAX_DRIFT_EVENTS, np.int64)  # A ring buffer.

    @property
    def sample_count(self) -> int:
        return int(self.totals["count"][0])

    def record_samples(self, margins: Floats, labels: Floats, weights: Floats) -> None:
        """Add the rows, except those whose margin or label is NaN."""
        _record_samples(self.totals, self.bins, self.window, margins, labels, weights)

    def record_drift(self, sample_count: int) -> None:
        if sample_count not in self.drift_sample_counts:  # One change can raise several alarms.
            self.drift_sample_counts[self.totals["drifts"] % MAX_DRIFT_EVENTS] = sample_count
            self.totals["drifts"] += 1

    def get_mean_loss(self) -> float | None:
        totals = self.totals[0]
        return float(totals["loss"] / totals["weight"]) if totals["weight"] else None

    def get_lifetime_summary(self) -> LifetimeSummary:
        totals = self.totals[0]
        weight = totals["weight"]
        return {
            "log_loss": self.get_mean_loss(),
            "accuracy": float(totals["correct"] / weight) if weight else None,
            "auc": _compute_auc(*self.bins.T),
        }

    def _compute_rolling_mean(self, values: Floats | NDArray[np.bool_]) -> float | None:
        weights = self.window[:, WEIGHT]
        total_weight = weights.sum()
        return float((weights * values).sum() / total_weight) if total_weight else None

    def get_rolling_loss(self) -> float | None:
        return self._compute_rolling_mean(self.window[:, LOSS])

    def get_rolling_summary(self) -> RollingSummary:
        margins, labels, weights, _ = self.window.T
        ranks = np.unique(margins, return_inverse=True)[1]
        class_weights = [np.bincount(ranks, weights * (labels == label)) for label in (0, 1)]
        positive_rate = self._compute_rolling_mean(labels)
        entropy = None
        if positive_rate is not None:
            class_rates = (positive_rate, 1 - positive_rate)
            entropy = sum(-rate * math.log(rate) for rate in class_rates if rate > 0)
        return {
            "rolling_log_loss": self.get_rolling_loss(),
            "rolling_accuracy": self._compute_rolling_mean((margins > 0) == labels),
            "rolling_auc": _compute_auc(*class_weights),
            "baseline_log_loss": entropy,
            "predicted_rate": self._compute_rolling_mean(compute_probabilities(margins)),
            "observed_rate": positive_rate,
        }

    def get_drift_summary(self) -> DriftSummary:
        sample_counts = sorted(self.drift_sample_counts[self.drift_sample_counts > 0].tolist())
        return {"events": int(self.totals["drifts"][0]), "at_samples": sample_counts}

    def has_sorted_labels(self) -> bool:
        """Return whether the label changes far less often than it would in a random order."""
        totals = self.totals[0]
        rate = totals["positive"] / totals["weight"] if totals["weight"] else 0
        expected_switches = 2 * totals["count"] * rate * (1 - rate)
        max_switches = max(expected_switches / 50, 2)
        return bool(expected_switches >= 10 and totals["switches"] <= max_switches)

    def get_state(self) -> MetricsCheckpoint:
        used_bins = np.flatnonzero(self.bins.ravel() != 0)
        return MetricsCheckpoint(
            totals=self.totals.copy(),
            window=self.window.copy(),
            drift_sample_counts=self.drift_sample_counts.copy(),
            bin_indices=used_bins.astype(np.int32),
            bin_weights=self.bins.ravel()[used_bins],
        )

    def restore_state(self, checkpoint: MetricsCheckpoint) -> None:
        self.totals = checkpoint.totals
        self.drift_sample_counts = checkpoint.drift_sample_counts
        self.bins.ravel()[checkpoint.bin_indices] = checkpoint.bin_weights
        # The stored window's size may differ, and a sample's index depends on the size.
        stored = checkpoint.window
        kept_count = min(len(stored), len(self.window), self.sample_count)
        samples = np.arange(self.sample_count - kept_count, self.sample_count)
        self.window[samples % len(self.window)] = stored[samples % len(stored)]
