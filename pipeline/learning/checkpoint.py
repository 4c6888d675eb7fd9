"""What a checkpoint holds of the models. `name=` gives the stored key."""

import numpy as np
from msgspec import Struct, field

from pipeline.features.checkpoint import EncoderCheckpoint, LabelCheckpoint


class MetricsCheckpoint(Struct, kw_only=True):
    totals: np.ndarray  # (1,), structured.
    window: np.ndarray  # float64, (window_size, 4).
    drift_sample_counts: np.ndarray = field(name="drifts")
    bin_indices: np.ndarray = field(name="used_bins")
    bin_weights: np.ndarray = field(name="bins")


class OptimizerCheckpoint(Struct, kw_only=True):
    slot_states: np.ndarray = field(name="state")  # float64, (slot_count, 8).
    batch_slots: np.ndarray = field(name="touched")  # Those of a partial batch.
    lane_shares: list[float] = field(name="shares")
    counters: dict[str, int | float] = field(name="progress")


class ServedMixCheckpoint(Struct, kw_only=True):
    """`ServedMix` describes each attribute."""

    statistics: list[float]
    coefficients: list[float]
    class_weights: list[float]
    origin: int
    horizon_start: int
    horizon_end: int
    copied_slots: np.ndarray  # int32, (copy_count,).
    copies: np.ndarray  # float32, (copy_count, LANE_COUNT).
    shares: list[float]
    base_margin: float


class Shift(Struct, kw_only=True):
    """An abrupt change of the data."""

    name: str  # That of its alarm.
    field: str | None
    first_sample: int  # The sample count at the start of the window in which it began.
    window: int  # The number of the window that detected it.
    value: float  # A positive rate, an explained share, or a ratio to the normal value.
    normal_rate: float  # The positive rate before it.
    is_presence: bool = False  # Whether a feature shift is in how often the field has a value.
    is_retracted: bool = False  # Whether a later feature shift has explained this loss jump.


class ShiftCounters(Struct, kw_only=True):
    window_count: int = 0
    window_start: int = 0  # A sample count, as is `window_end`.
    window_end: int
    previous_window_start: int = 0
    first_loss_window: int = 5  # Earlier losses are those of an untrained model.
    class_counts: list[float] = field(default_factory=lambda: [0.0, 0.0])  # In normal windows.
    class_weights: list[float] = field(default_factory=lambda: [0.0, 0.0])
    next_candidate_sample: int = 0
    reference_loss: float = 0.0  # Summed since the candidate was taken, as is `candidate_loss`.
    candidate_loss: float = 0.0
    has_abnormal_window: bool = False  # In that time.


class ShiftMonitorCheckpoint(Struct, kw_only=True):
    """The arrays are those of `ShiftMonitor` and its `Window`."""

    counters: ShiftCounters
    active_shifts: list[Shift]
    label_ranges: np.ndarray
    field_ranges: np.ndarray
    verdicts: np.ndarray
    classes: np.ndarray
    moments: np.ndarray
    references: np.ndarray


class ModelCheckpoint(Struct, kw_only=True):
    name: str = ""  # A challenger's.
    fixed_settings: dict[str, str | bool] = field(name="shape")
    encoder: EncoderCheckpoint
    optimizer: OptimizerCheckpoint = field(name="learner")
    metrics: MetricsCheckpoint
    served_mix: ServedMixCheckpoint | None = None
    shift_monitor: ShiftMonitorCheckpoint | None = None


class ModelSetCheckpoint(Struct, kw_only=True):
    field_names: list[str]
    field_row_counts: np.ndarray  # uint8, (field_count,).
    labels: LabelCheckpoint
    main: ModelCheckpoint
    challengers: list[ModelCheckpoint]
    served_metrics: MetricsCheckpoint = field(name="served")
