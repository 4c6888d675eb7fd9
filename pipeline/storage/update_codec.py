"""Converts a model to the keys of an update, in the input's own units, and back to a predictor."""

import base64
import json
from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from connectors.native.jit import Floats
from pipeline.features import field_stats
from pipeline.features.field_settings import expand_crosses, set_field_identities
from pipeline.features.field_stats import Fields
from pipeline.features.layout import BUCKET_COUNT
from pipeline.features.units import UNSET, decode_unit, encode_unit
from pipeline.learning.frozen_model import FrozenModel
from pipeline.learning.input_monitor import InputProfile, build_profile
from pipeline.learning.input_report import InputReport
from pipeline.learning.model import Snapshot
from pipeline.learning.predictor import Predictor
from pipeline.storage.update_schema import FieldColumns, ModelKeys, Update

MAX_NAMED_WEIGHTS = 5000
MAX_IGNORED_NAMES = 1000


class _NumericColumns(NamedTuple):
    """The numeric columns of an update's `fields`, in the order in which the checksum has them."""

    weight: Floats
    fill: Floats
    scale: Floats
    low: Floats
    high: Floats


def serialize_snapshot(snapshot: Snapshot) -> ModelKeys:
    """Return the keys of an update that scoring uses, their checksum, and the weights by name."""
    table = snapshot.frozen_model.encoder_state.fields
    weights = snapshot.frozen_model.weights
    is_used = (table["type"] != field_stats.IGNORED) & (table["values"] > 0)
    field_ids = sorted(np.flatnonzero(is_used).tolist(), key=snapshot.field_names.__getitem__)
    names = [snapshot.field_names[field_id] for field_id in field_ids]
    fields = table[field_ids]
    is_numeric = _find_numeric_fields(fields)
    numbers = _compute_numeric_columns(fields, weights)
    columns = _build_columns(fields, names, numbers)
    buckets, bucket_weights, zero_weight_count = _select_hashed_weights(snapshot)
    crosses = expand_crosses(snapshot.crosses, names)
    ignored_ids = np.flatnonzero(~is_used & snapshot.is_public)[:MAX_IGNORED_NAMES]
    profile = build_profile(fields, names, snapshot.sample_count, len(buckets), zero_weight_count)
    return {
        "checksum": _compute_checksum(
            columns, crosses, (weights[:1], *numbers, bucket_weights), buckets
        ),
        "intercept": float(weights[0] - (numbers.weight * numbers.fill).sum()),
        "base": float(weights[0]),
        "features": int(is_numeric.sum()) + len(buckets),
        "weights": _select_named_weights(snapshot, is_used, fields, names),
        "fields": columns,
        "crosses": crosses,
        "ignored": sorted(snapshot.field_names[field_id] for field_id in ignored_ids),
        "units": {
            names[index]: decode_unit(fields["unit"][index])
            for index in np.flatnonzero(fields["unit"])
        },
        "profile": {"required": profile.required, "unseen_rates": profile.unseen_rates},
        "hashed": {"buckets": _encode_base64(buckets), "weights": _encode_base64(bucket_weights)},
    }


def _find_numeric_fields(fields: Fields) -> NDArray[np.bool_]:
    return (fields["slot"] > 0) & (fields["type"] < field_stats.CATEGORICAL)


def _compute_numeric_columns(fields: Fields, weights: Floats) -> _NumericColumns:
    is_numeric = _find_numeric_fields(fields)
    has_scale = is_numeric & (fields["inverse"] > 0)
    return _NumericColumns(
        weight=np.where(is_numeric, weights[fields["slot"]], 0.0) * fields["inverse"],
        fill=np.where(has_scale, fields["fill"], 0.0),
        scale=np.divide(1, fields["inverse"], out=np.zeros(len(fields)), where=has_scale),
        low=np.where(has_scale, fields["low"], 0.0),
        high=np.where(has_scale, fields["high"], 0.0),
    )


def _build_columns(fields: Fields, names: list[str], numbers: _NumericColumns) -> FieldColumns:
    types = np.where(fields["type"] == field_stats.UNDETERMINED, field_stats.MIXED, fields["type"])
    return {
        "name": names,
        "type": [field_stats.TYPE_NAMES[field_type] for field_type in types.tolist()],
        "dates": (fields["declared"] & (fields["type"] >= field_stats.CATEGORICAL)).tolist(),
        "weight": numbers.weight.tolist(),
        "fill": numbers.fill.tolist(),
        "scale": numbers.scale.tolist(),
        "low": numbers.low.tolist(),
        "high": numbers.high.tolist(),
    }


def _select_hashed_weights(snapshot: Snapshot) -> tuple[NDArray[np.uint32], Floats, int]:
    """Return the sorted buckets of non-zero weight, their weights, and the number of others."""
    model = snapshot.frozen_model
    buckets = np.sort(snapshot.bucket_of_slot[snapshot.bucket_of_slot >= 0])
    weights = model.weights[model.encoder_state.slot_of_bucket[buckets]]
    is_nonzero = weights != 0
    kept_buckets = buckets[is_nonzero].astype("<u4")
    return kept_buckets, weights[is_nonzero].astype("<f8"), len(buckets) - len(kept_buckets)


def _compute_checksum(
    columns: FieldColumns,
    crosses: list[list[list[str]]],
    arrays: Iterable[Floats],
    buckets: NDArray[np.uint32],
) -> str:
    structure = {"name": columns["name"], "type": columns["type"], "dates": columns["dates"]}
    digest = xxhash.xxh3_64(json.dumps([structure, crosses]).encode())
    for array in arrays:
        digest.update((array + 0.0).astype("<f8").data)  # Adding 0.0 turns -0.0 into 0.0.
    digest.update(buckets.data)
    return digest.hexdigest()


def _select_named_weights(
    snapshot: Snapshot, is_used: NDArray[np.bool_], fields: Fields, names: list[str]
) -> dict[str, float]:
    """Return the weights by name; if there are too many, those that affect the margin most.

    `is_used` is by field id. `fields` and `names` are the used fields, in the update's order.
    """
    state = snapshot.frozen_model.encoder_state
    weights = snapshot.frozen_model.weights
    may_name_values = (is_used & (state.fields["distinct"] <= field_stats.MAX_DISTINCT)).tolist()
    category_keys = {
        bucket: f"{snapshot.field_names[field_id]}={value}"
        for bucket, (field_id, value) in snapshot.value_names.items()
        if may_name_values[field_id]
    }
    category_weights = weights[state.slot_of_bucket[np.array(list(category_keys), np.int64)]]
    numeric_indices = np.flatnonzero(_find_numeric_fields(fields))
    scaled_weights = weights[fields["slot"][numeric_indices]]
    unscaled_weights = scaled_weights * fields["inverse"][numeric_indices]
    keys = [*(names[index] for index in numeric_indices), *category_keys.values()]
    values = np.concatenate([unscaled_weights, category_weights])
    magnitudes = np.abs(np.concatenate([scaled_weights, category_weights]))
    selected = np.sort(np.argsort(-magnitudes, kind="stable")[:MAX_NAMED_WEIGHTS])
    return dict(zip([keys[index] for index in selected], values[selected].tolist(), strict=True))


def _encode_base64(array: NDArray[np.number]) -> str:
    return base64.b64encode(array.data).decode()


def _decode_hashed_weights(update: ModelKeys) -> tuple[NDArray[np.uint32], Floats]:
    buckets = np.frombuffer(base64.b64decode(update["hashed"]["buckets"]), "<u4")
    return buckets, np.frombuffer(base64.b64decode(update["hashed"]["weights"]), "<f8")


def zero_numeric_weight(model_keys: ModelKeys, field_name: str) -> ModelKeys:
    """Return a copy in which every number of the field scores as a missing one does."""
    columns = model_keys["fields"].copy()
    columns["weight"] = [
        0.0 if name == field_name else weight
        for name, weight in zip(columns["name"], columns["weight"], strict=True)
    ]
    numbers = _NumericColumns(*map(np.array, itemgetter(*_NumericColumns._fields)(columns)))
    buckets, bucket_weights = _decode_hashed_weights(model_keys)
    arrays = (np.array([model_keys["base"]]), *numbers, bucket_weights)
    return {
        **model_keys,
        "checksum": _compute_checksum(columns, model_keys["crosses"], arrays, buckets),
        "intercept": float(model_keys["base"] - (numbers.weight * numbers.fill).sum()),
        "weights": {
            key: 0.0 if key == field_name else weight
            for key, weight in model_keys["weights"].items()
        },
        "fields": columns,
    }


def load_predictor(update: Update, report: InputReport) -> Predictor:
    other_names = filter(None, [*update["ignored"], update["label"], update["weight"]])
    field_names = [*update["fields"]["name"], *other_names]
    return Predictor(
        update["version"], load_frozen_model(update), field_names, _load_profile(update), report
    )


def _load_profile(update: Update) -> InputProfile:
    if profile := update.get("profile"):
        return InputProfile(profile["required"], profile["unseen_rates"])
    # Without the key, a non-zero fill shows a number that was always present.
    columns = zip(update["fields"]["name"], update["fields"]["fill"], strict=True)
    return InputProfile([name for name, fill in columns if fill], {})


def load_frozen_model(update: ModelKeys) -> FrozenModel:
    """Build the model. A field's id is its index in the update's `fields`."""
    columns = update["fields"]
    scale = np.array(columns["scale"], np.float64)
    table = _load_field_table(update, scale)
    buckets, bucket_weights = _decode_hashed_weights(update)
    slot_of_bucket = np.zeros(BUCKET_COUNT, np.int32)
    slot_of_bucket[buckets] = np.arange(len(buckets)) + len(table) + 1
    weights = np.concatenate([[update["base"]], columns["weight"] * scale, bucket_weights])
    return FrozenModel(table, slot_of_bucket, weights, bool(update["crosses"]))


def _load_field_table(update: ModelKeys, scale: Floats) -> Fields:
    columns = update["fields"]
    names = columns["name"]
    table = np.zeros(len(names), field_stats.FIELD_DTYPE)
    set_field_identities(table, names, update["crosses"])
    table["type"] = [field_stats.TYPE_NAMES.index(type_name) for type_name in columns["type"]]
    table["values"] = field_stats.TYPE_INFERENCE_SAMPLE_COUNT
    table["declared"] = columns["dates"]
    if units := update.get("units"):
        table["unit"] = [encode_unit(units[name]) if name in units else UNSET for name in names]
    table["fill"] = columns["fill"]
    table["low"] = columns["low"]
    table["high"] = columns["high"]
    table["inverse"] = np.divide(1, scale, out=np.zeros(len(scale)), where=scale > 0)
    table["slot"] = np.arange(1, len(table) + 1)
    return table
