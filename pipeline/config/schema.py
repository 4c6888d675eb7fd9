"""Every setting, its type and its default. docs/configuration.md explains each."""

import codecs
import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from connectors.kafka.options import KafkaOptions
from pipeline.config.model_schema import (
    ChallengerOptions,
    Count,
    FeatureOptions,
    LabelOptions,
    OptimizerOptions,
    Positive,
)

SettingValues = dict[str, Any]  # By dotted key, as in {"model.l1": 0.5}.

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SEPARATORS_BY_NAME = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_UNIT_PATTERN = r"(ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?|w(?:eeks?)?)"


def parse_duration(duration: str) -> float:
    """Return the seconds in a duration such as `90s`, `30m` or `7 days`."""
    match = re.fullmatch(rf"(\d+\.?\d*)\s*{_UNIT_PATTERN}?\.?", duration.strip().lower())
    if not match or not 0 < float(match[1]) < 1e9:
        raise ValueError(f"{duration!r} is not a duration; write one like 90s, 30m, 12h or 7d")
    unit = match[2] or "s"
    return float(match[1]) * _SECONDS_PER_UNIT[unit if unit == "ms" else unit[0]]


def _parse_separator(text: str) -> str:
    separator = _SEPARATORS_BY_NAME.get(text.lower(), text)
    if len(separator.encode()) != 1 or separator in '"\r\n':
        raise ValueError(f"the separator must be one ASCII character, tab or space, not {text!r}")
    return separator


class SourceOptions(Struct, kw_only=True):
    address: list[str] = []
    format: Literal["csv", "json", "libsvm"] | None = None
    separator: str | None = None
    header: bool | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str = "utf-8"
    start: str | None = None
    until_end: bool = False
    rate: Positive | None = None
    speed: Positive | None = None
    time_field: str | None = None
    time_format: str | None = None
    copy_rejects: bool = False

    def __post_init__(self) -> None:
        if self.separator is not None:
            self.separator = _parse_separator(self.separator)
        try:
            b"".decode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise ValueError(
                f"there is no encoding {self.encoding!r}; try cp1252 or utf-16"
            ) from None
        if self.rate and self.speed:
            raise ValueError("source.rate and source.speed are both set; unset one")
        if self.speed and not self.time_field:
            raise ValueError("source.speed needs the field with each row's time; pass --time-field")
        self.parse_start()

    def parse_start(self) -> str | datetime | None:
        """Return `start` as "earliest", "latest" or a datetime, which is in UTC by default."""
        if self.start is None or self.start.lower() in ("earliest", "latest"):
            return self.start and self.start.lower()
        try:
            time = datetime.fromisoformat(self.start)
        except ValueError:
            raise ValueError(
                "start must be earliest, latest or a time like 2026-03-05T12:00Z, "
                f"not {self.start!r}"
            ) from None
        return time if time.tzinfo else time.replace(tzinfo=UTC)


class LateLabelOptions(LabelOptions, kw_only=True):
    source: str | None = None
    key: str | None = None
    wait: str | None = None
    on_timeout: Literal["negative", "drop"] | None = None
    delay: str | None = None
    memory_mb: Count = 2048

    def __post_init__(self) -> None:
        for duration in (self.wait, self.delay):
            if duration and duration != "0":
                parse_duration(duration)

    def check_join(self) -> None:
        """Raise ValueError if the join's settings are incomplete or contradictory."""
        required_keys = {
            "key": "the id field that samples and labels share",
            "wait": "how long a sample waits for its label, such as 30m",
            "on_timeout": "negative (as for clicks) or drop (as for fraud)",
        }
        for name, description in required_keys.items():
            if self.source and not getattr(self, name):
                raise ValueError(f"labels.source needs labels.{name}: {description}")
        if (self.wait or self.on_timeout) and not self.source:
            raise ValueError("labels.wait and labels.on_timeout need labels.source")
        if self.implicit and self.on_timeout != "negative":
            raise ValueError("labels.implicit needs labels.source and labels.on_timeout=negative")
        if self.implicit and (self.field or self.positive):
            raise ValueError(
                "labels.implicit declares that there is no label field; unset it, or unset "
                "labels.field and labels.positive"
            )
        if self.source and self.delay:
            raise ValueError(
                "labels.delay delays the source's own labels; unset it, or unset labels.source"
            )


class TrainOptions(Struct, kw_only=True):
    epochs: Count | None = None
    shuffle: bool | None = None  # None: only a new model's file that is sorted by its label.
    seed: Annotated[int, Meta(ge=0)] = 0
    tolerance: Positive | None = None


class PublishOptions(Struct, kw_only=True):
    every_seconds: Positive | None = None
    every_samples: Count | None = None
    keep: str = "1d"
    max_hold: str = "1h"

    def __post_init__(self) -> None:
        parse_duration(self.keep)
        self.parse_max_hold()

    def parse_max_hold(self) -> float:
        """Return `max_hold` in seconds. Unlike other durations, it may be 0."""
        is_zero = re.fullmatch(rf"0+\.?0*\s*{_UNIT_PATTERN}?", self.max_hold.strip().lower())
        return 0.0 if is_zero else parse_duration(self.max_hold)


class MetricsOptions(Struct, kw_only=True):
    window: Annotated[int, Meta(ge=1, le=10_000_000)] = 1000
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None


class Settings(Struct, kw_only=True, dict=True):
    source: SourceOptions = field(default_factory=SourceOptions)
    output: str | None = None
    labels: LateLabelOptions = field(default_factory=LateLabelOptions)
    features: FeatureOptions = field(default_factory=FeatureOptions)
    model: OptimizerOptions = field(default_factory=OptimizerOptions)
    challengers: list[ChallengerOptions] = []
    train: TrainOptions = field(default_factory=TrainOptions)
    publish: PublishOptions = field(default_factory=PublishOptions)
    metrics: MetricsOptions = field(default_factory=MetricsOptions)
    kafka: KafkaOptions = field(default_factory=KafkaOptions)

    def __post_init__(self) -> None:
        # The keys that the user gave, which override a checkpoint's. None resets a key.
        self.explicit_values: SettingValues = {}
        names = [challenger.name for challenger in self.challengers]
        if len(set(names)) < len(names):
            raise ValueError(
                f"two challengers have the same name, among {names}; set a unique `name` on each"
            )

    @property
    def uses_epochs(self) -> bool:
        batch_sizes = [options.batch_size for options in (self.model, *self.challengers)]
        return bool(self.train.epochs or self.train.shuffle or "all" in batch_sizes)
