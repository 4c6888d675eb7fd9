"""What a checkpoint holds of the encoder and the labels. `name=` gives the stored key."""

import numpy as np
from msgspec import Struct, field


class EncoderCheckpoint(Struct, kw_only=True):
    field_table: np.ndarray = field(name="fields")  # FIELD_DTYPE, (field_count,).
    bucket_of_slot: np.ndarray = field(name="buckets")  # int32, (slot_count,).
    value_counts: np.ndarray = field(name="tally")  # int64, (used_count, 2): index and entry.
    counters: list[int] = field(name="counts")
    value_names: list[tuple[int, int, str]] = field(name="names")  # Bucket, field id and value.


class LabelCheckpoint(Struct, kw_only=True):
    field_name: str | None = field(name="name")
    configured_positive: str | None = field(name="named")
    positive: str | None
    negative: str | None
    unknown_value_counts: dict[str, int] = field(name="unknown")
    negative_key: float | None
    negative_votes: list[tuple[float, int]] = []  # Empty once the negative class is decided.
