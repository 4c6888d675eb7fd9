"""The update, as subscribers get it. docs/messages.md defines each key."""

from typing import NotRequired, TypedDict

from connectors.positions import Positions
from pipeline.learning.summaries import (
    ChallengerSummary,
    DriftSummary,
    LifetimeSummary,
    RollingSummary,
)


class FieldColumns(TypedDict):
    name: list[str]
    type: list[str]
    dates: list[bool]
    weight: list[float]
    fill: list[float]
    scale: list[float]
    low: list[float]
    high: list[float]


class HashedWeights(TypedDict):
    buckets: str
    weights: str


class Profile(TypedDict):
    required: list[str]
    unseen_rates: dict[str, float]


class ModelKeys(TypedDict):
    """The model itself. Updates of 0.2.0 lack the optional keys."""

    checksum: str
    intercept: float
    base: float
    features: int
    weights: dict[str, float]
    fields: FieldColumns
    crosses: list[list[list[str]]]
    ignored: list[str]
    hashed: HashedWeights
    units: NotRequired[dict[str, str]]
    profile: NotRequired[Profile]


class StrategyReport(TypedDict, total=False):
    epoch_losses: list[float | None]
    join: dict[str, int]


class Alarm(TypedDict):
    name: str
    message: str
    since_version: int
    field: NotRequired[str]


class HealthReport(TypedDict, total=False):
    """Updates of 0.2.0 lack these keys."""

    alarms: list[Alarm]
    held_since: str | None
    reject_reasons: dict[str, int]


class Report(LifetimeSummary, RollingSummary, StrategyReport, HealthReport):
    """The counts and metrics, which an update shares with a run's summary."""

    samples: int
    rejected: int
    served_log_loss: float | None
    challengers: dict[str, ChallengerSummary]
    drift: DriftSummary
    samples_per_second: float
    lag: int | None


class RunSummary(Report):
    new_samples: int
    version: int
    checksum: str


class UpdateHeader(Report):
    model: str
    version: int
    time: str
    label: str | None
    positive: str
    weight: str | None
    positions: Positions


class Update(UpdateHeader, ModelKeys):
    """A whole update. The three keys below are added on the wire."""

    schema: NotRequired[int]
    parts: NotRequired[int]
    crc32: NotRequired[int]
