"""Keeps subscribers on the last good weights while the training data is abnormal."""

import contextlib
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

import msgspec
import numpy as np

from pipeline.features.field_stats import IGNORED
from pipeline.learning.frozen_model import FrozenModel
from pipeline.learning.model_set import ModelSet
from pipeline.learning.model_trial import ModelTrial
from pipeline.storage import update_codec
from pipeline.storage.checkpoint_schema import HoldCheckpoint
from pipeline.storage.update_reader import UpdateReader
from pipeline.storage.update_schema import ModelKeys, Update

TRIAL_SAMPLE_COUNT = 4000
MAX_TRIAL_LOSS_RATIO = 1.0075
RECENT_UPDATE_COUNT = 8  # These are searched for the last good update before the whole history is.


class Hold:
    """One period in which updates repeat earlier weights."""

    def __init__(self, model_set: ModelSet, checkpoint: HoldCheckpoint) -> None:
        self.model_set = model_set
        self.checkpoint = checkpoint
        self.model_keys = msgspec.json.decode(checkpoint.model_json.data, type=ModelKeys)
        self.frozen_model = _load_with_trainer_ids(self.model_keys, model_set)
        # A leaking field that the user now ignores would still favour the held model.
        self._trial_model = _load_with_trainer_ids(self.model_keys, model_set)
        is_ignored = model_set.main.encoder.field_table["type"] == IGNORED
        self._trial_model.encoder_state.fields["type"][np.flatnonzero(is_ignored)] = IGNORED
        self._next_trial_sample = 0

    @classmethod
    def from_update(cls, model_set: ModelSet, update: Update) -> "Hold":
        checkpoint = HoldCheckpoint(
            start_time=time.time(),
            version=update["version"],
            model_json=_encode_model(msgspec.convert(update, ModelKeys)),
        )
        return cls(model_set, checkpoint)

    def drop_field(self, field_name: str) -> "Hold":
        """Return this hold without the field's numeric weight, which was fitted to another unit."""
        model_json = _encode_model(update_codec.zero_numeric_weight(self.model_keys, field_name))
        return Hold(self.model_set, msgspec.structs.replace(self.checkpoint, model_json=model_json))

    @property
    def held_since(self) -> str:
        start = datetime.fromtimestamp(self.checkpoint.start_time, UTC)
        return start.isoformat(timespec="microseconds")

    def has_trainer_recovered(self) -> bool:
        """Return whether a snapshot of the trainer has been as good on new samples.

        Call this while no alarm is active. It starts a trial whenever the last one has failed.
        """
        model_set = self.model_set
        trial = model_set.trial
        if trial and trial.remaining_count:
            return False
        if trial and trial.is_candidate_within(MAX_TRIAL_LOSS_RATIO):
            return True
        model_set.trial = None
        if model_set.sample_count >= self._next_trial_sample:
            candidate = model_set.main.take_snapshot().frozen_model
            model_set.trial = ModelTrial(self._trial_model, candidate, TRIAL_SAMPLE_COUNT)
            # A snapshot takes time in proportion to its weights.
            self._next_trial_sample = model_set.sample_count + len(candidate.weights) // 20
        return False


def _encode_model(model_keys: ModelKeys) -> np.ndarray:
    return np.frombuffer(msgspec.json.encode(model_keys), np.uint8)


def _load_with_trainer_ids(model_keys: ModelKeys, model_set: ModelSet) -> FrozenModel:
    """Return the published model, for cells that are bound to the trainer's field index."""
    model = update_codec.load_frozen_model(model_keys)
    published_fields = model.encoder_state.fields
    fields = np.zeros(len(model_set.field_index), published_fields.dtype)
    field_ids = np.array(
        list(map(model_set.field_index.find_id, model_keys["fields"]["name"])), int
    )
    is_known = field_ids < len(fields)
    fields[field_ids[is_known]] = published_fields[is_known]
    has_crosses = bool(model_keys["crosses"])
    return FrozenModel(fields, model.encoder_state.slot_of_bucket, model.weights, has_crosses)


def find_last_update(
    open_reader: Callable[[], UpdateReader], first_version: int, max_sample_count: int
) -> Update | None:
    """Return the latest update from `first_version` on that has at most `max_sample_count`."""

    def select_last(updates: Iterable[Update]) -> Update | None:
        last_update = None
        for update in updates:
            if update["version"] >= first_version and update["samples"] <= max_sample_count:
                last_update = update
        return last_update

    with contextlib.closing(open_reader()) as reader:
        recent_update = select_last(reader.read_recent(RECENT_UPDATE_COUNT))
        return recent_update or select_last(reader.read_retained())
