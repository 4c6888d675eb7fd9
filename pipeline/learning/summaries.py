"""The metrics as updates and run summaries state them. docs/messages.md defines each key."""

from typing import TypedDict


class LifetimeSummary(TypedDict):
    log_loss: float | None
    accuracy: float | None
    auc: float | None


class RollingSummary(TypedDict):
    rolling_log_loss: float | None
    rolling_accuracy: float | None
    rolling_auc: float | None
    baseline_log_loss: float | None
    predicted_rate: float | None
    observed_rate: float | None


class DriftSummary(TypedDict):
    events: int
    at_samples: list[int]


class ChallengerSummary(TypedDict):
    rolling_log_loss: float | None
    log_loss: float | None
