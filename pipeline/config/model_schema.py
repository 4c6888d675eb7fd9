"""The settings that define a model. docs/configuration.md explains each."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Positive = Annotated[float, Meta(gt=0, le=1e9)]
Penalty = Annotated[float, Meta(ge=0, le=1e9)]
Count = Annotated[int, Meta(ge=1)]


class FeatureOptions(Struct, kw_only=True):
    only: list[str] = []
    ignore: list[str] = []
    numeric: list[str] = []
    categorical: list[str] = []
    text: list[str] = []
    crosses: Annotated[list[tuple[str, str]], Meta(max_length=64)] = []
    scale: bool = True


class OptimizerOptions(Struct, kw_only=True):
    name: Annotated[str, Meta(min_length=1, max_length=200)] = "default"
    optimizer: Literal["auto", "sgd", "adagrad", "ftrl"] = "auto"
    learning_rate: Positive | None = None
    schedule: Literal["constant", "inverse_power", "decay"] = "constant"
    power: Annotated[float, Meta(ge=0, le=10)] = 0.5
    batch_size: Count | Literal["all"] = 1
    l1: Penalty = 0.0
    l2: Penalty = 0.0
    beta: Positive = 1.0
    init: Literal["zeros", "ones", "random"] = "zeros"

    def __post_init__(self) -> None:
        has_schedule_or_batches = self.schedule != "constant" or self.batch_size != 1
        if self.optimizer in ("auto", "ftrl") and has_schedule_or_batches:
            raise ValueError(
                f"{self.optimizer} takes no schedule or batch_size; set the optimizer to sgd or "
                "adagrad"
            )
        if self.optimizer == "auto" and self.learning_rate is not None:
            raise ValueError(
                "auto finds its own learning_rate; to choose one, set the optimizer to sgd, "
                "adagrad or ftrl"
            )


class ChallengerOptions(OptimizerOptions, kw_only=True):
    name: Annotated[str, Meta(max_length=200)] = ""
    features: FeatureOptions | None = None
    river: str | None = None
    params: dict[str, object] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.params and not self.river:
            raise ValueError("params are for a river classifier; name one with the key river")
        self.name = self.name or self._build_default_name()

    def _build_default_name(self) -> str:
        if self.river:
            return f"river:{self.river}"
        if self.learning_rate:
            return f"{self.optimizer} {self.learning_rate:g}"
        return self.optimizer


class LabelOptions(Struct, kw_only=True):
    field: str | None = None
    positive: str | None = None
    negative: str | None = None
    implicit: bool = False
    weight: str | None = None
    positive_weight: Positive = 1.0
    negative_sample_rate: Annotated[float, Meta(gt=0, le=1)] = 1.0
