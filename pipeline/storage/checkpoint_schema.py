"""The checkpoint: everything that a trainer needs to resume. `name=` gives the stored key."""

import numpy as np
from msgspec import Struct, field

from connectors.positions import Positions
from pipeline.config.stored import StoredSettings
from pipeline.learning.checkpoint import ModelSetCheckpoint
from pipeline.storage.update_schema import Alarm

GAP_COUNTERS_DTYPE = np.dtype(  # The state of pipeline/join/label_gaps.py.
    [
        ("label_count", "i8"),
        ("next_entry", "i8"),  # The number of the first entry that is later than every label.
        ("sample_count", "i8"),  # The samples before `next_entry` that are after `label_time`.
        ("outage_end", "i8"),  # Samples with a lower entry number are dropped at their timeout.
        ("dropped_count", "i8"),
        ("label_time", "f8"),  # The latest event time of a label.
        ("warmup_max_gap", "f8"),  # The longest gap of the warm-up, except the first.
    ]
)


class EpochRound(Struct, kw_only=True):
    """All the epochs over the rows that were new when the round began."""

    start_positions: Positions = field(name="start", default_factory=dict)
    row_count: int = field(name="rows", default=0)
    row_counts: dict[str, int] | None = None  # By stream. Format 1 has only the total.
    losses: list[float | None] = []  # One for each finished epoch.
    is_sorted: bool = False  # Whether the rows are shuffled because they were sorted by label.


class EntryPage(Struct, kw_only=True):
    """Consecutive entries of the join. Once a page is full, only its `states` change."""

    entries: np.ndarray  # ENTRY_DTYPE, (entry_count,).
    scores: np.ndarray  # float64, (entry_count, model_count + 1). The last is the served margin.
    states: np.ndarray  # uint8, (entry_count,).


class EntriesCheckpoint(Struct, kw_only=True):
    counters: np.ndarray = field(name="clock")  # JOIN_COUNTERS_DTYPE, (1,).
    gaps: np.ndarray  # GAP_COUNTERS_DTYPE, (1,).
    pages: dict[str, EntryPage]  # By page number.


class JoinCheckpoint(Struct, kw_only=True):
    pending_count: int = field(name="waiting", default=0)
    # Whether labels.delay is set, and whether it is a count of samples.
    delay_flags: list[bool] = field(name="kind", default_factory=list)
    # One for each column of the scores but the last. The main model's name is empty.
    model_names: list[str] = field(name="models", default_factory=list)
    entries: EntriesCheckpoint | None = None
    # Position keys. An entry holds an index into them, and the next three fields use them as keys.
    stream_names: list[str] = field(name="streams", default_factory=list)
    last_consumed_records: dict[str, int] = field(name="used_to", default_factory=dict)
    # Where to read the pending samples again.
    rewind_positions: Positions = field(name="rewind", default_factory=dict)
    stream_clocks: dict[str, float] = field(name="clocks", default_factory=dict)
    key: str | None = None  # labels.key
    match_count_before_key: int = 0  # Matches under an earlier labels.key do not validate this one.
    confirmed_fields: list[str] = []
    non_label_fields: list[str] = []
    # Entries below this number have the hashes of `previous_key`, or else those of format 1.
    stale_entry_count: int = 0
    previous_key: str | None = None
    lost_samples: int = 0
    lost_labels: int = 0

    def set_key(self, key: str | None, match_count: int, entry_count: int) -> None:
        """If `key` replaces another, mark the existing matches and entries as the other's."""
        if self.key not in (None, key):
            self.previous_key = self.key
            self.match_count_before_key = match_count
            self.stale_entry_count = entry_count
        self.key = key


class StrategyCheckpoint(Struct, kw_only=True):
    epoch_round: EpochRound | None = field(name="round", default=None)
    join: JoinCheckpoint | None = None


class HoldCheckpoint(Struct, kw_only=True):
    start_time: float  # In seconds since 1970.
    version: int  # Of the update whose weights are held.
    model_json: np.ndarray  # uint8: that update's `ModelKeys`.


class HealthCheckpoint(Struct, kw_only=True):
    alarms: list[Alarm] = []
    first_version: int | None = None  # This model's first update. Earlier ones cannot be held.
    shift_start_time: float | None = None  # When the current abnormal period was detected.
    hold: HoldCheckpoint | None = None


class Checkpoint(Struct, kw_only=True):
    source_name: str = field(name="source")
    settings: StoredSettings | None = None  # Format 1 has none.
    version: int
    is_publish_suppressed: bool = field(name="withheld")  # Until a new model has caught up.
    is_ahead_of_update: bool = field(name="unpublished")
    positions: Positions
    reject_count: int = field(name="rejected")
    model_set: ModelSetCheckpoint = field(name="model")
    strategy: StrategyCheckpoint = field(name="course")
    health: HealthCheckpoint = field(default_factory=HealthCheckpoint)
    reject_reasons: dict[str, int] = {}
