"""Reconstructs the settings of a format-1 checkpoint, which stored none, from its state."""

import glob
import itertools
import re

import numpy as np

from connectors.errors import UserError
from pipeline.config.schema import Settings, SettingValues
from pipeline.config.stored import StoredSettings
from pipeline.features.field_settings import compile_name_matcher
from pipeline.learning.checkpoint import ModelCheckpoint
from pipeline.storage.checkpoint_schema import Checkpoint
from pipeline.storage.update_schema import Update

# The values of a field's `type` in format 1.
IGNORED_TYPE = 0
DECLARED_TYPES = {"numeric": 2, "categorical": 4, "text": 5}
MAX_CROSS_COUNT = 64
MAX_IGNORED_COUNT = 1000  # More than this are expressed by `features.only`, if that is shorter.


def reconstruct_settings(
    checkpoint: Checkpoint, update: Update | None, settings: Settings
) -> StoredSettings:
    """Return the keys that the checkpoint and the newest update determine, and no others."""
    model = checkpoint.model_set
    explicit = settings.explicit_values
    values: SettingValues = {**model.main.fixed_settings, "labels.weight": None}
    if update and update["version"] == checkpoint.version and not checkpoint.is_publish_suppressed:
        values["model.name"] = update["model"]
        values["labels.weight"] = update["weight"]
    reserved = [
        model.labels.field_name,
        values["labels.weight"] or settings.labels.weight,
        settings.labels.key,
        settings.source.time_field,
    ]
    reserved_names = {name.lower() for name in reserved if name}
    features = _reconstruct_features(model.main, model.field_names, reserved_names)
    if "challengers" not in explicit:
        values["challengers"] = [
            _reconstruct_challenger(challenger, model.field_names, reserved_names, features)
            for challenger in model.challengers
        ]
    for key, value in _remove_redeclared_names(features, settings).items():
        if f"features.{key}" not in explicit:
            values[f"features.{key}"] = value
    if len(values.get("features.crosses", ())) > MAX_CROSS_COUNT:
        raise UserError(
            f"the checkpoint in {settings.output} has format 1, which does not store the globs in "
            "features.crosses; set features.crosses once more, or to [] to drop the crosses"
        )
    return StoredSettings(values)


def _reconstruct_features(
    model: ModelCheckpoint, field_names: list[str], reserved_names: set[str]
) -> SettingValues:
    table = model.encoder.field_table

    def select_names(mask: np.ndarray) -> list[str]:
        names = (field_names[index] for index in np.flatnonzero(mask))
        return [glob.escape(name) for name in names if name.lower() not in reserved_names]

    def select_cross_operand(column: str, bit: int) -> list[str]:
        """Bit n of `left` or `right` says that the field is that operand of cross n."""
        mask = (table[column] >> np.uint64(bit)) & np.uint64(1)
        return ["*"] if mask.all() else select_names(mask)

    features: SettingValues = {"scale": model.fixed_settings["features.scale"]}
    ignored = select_names(table["type"] == IGNORED_TYPE)
    if len(ignored) > max(MAX_IGNORED_COUNT, len(table) // 2):
        features["only"] = select_names(table["type"] != IGNORED_TYPE)
    else:
        features["ignore"] = ignored
    for key, field_type in DECLARED_TYPES.items():
        mask = table["declared"] & (table["type"] == field_type)
        is_every_field = mask.sum() > 1 and (mask == (table["type"] != IGNORED_TYPE)).all()
        features[key] = ["*"] if is_every_field else select_names(mask)
    pairs = (
        list(pair)
        for bit in range(MAX_CROSS_COUNT if len(table) else 0)
        for pair in itertools.product(
            select_cross_operand("left", bit), select_cross_operand("right", bit)
        )
    )
    features["crosses"] = list(itertools.islice(pairs, MAX_CROSS_COUNT + 1))
    return features


def _remove_redeclared_names(features: SettingValues, settings: Settings) -> SettingValues:
    """Remove names that the user's own lists cover, since a name would override their globs."""
    result = dict(features)
    patterns = [pattern for key in DECLARED_TYPES for pattern in getattr(settings.features, key)]
    is_declared = compile_name_matcher(patterns)
    for key in DECLARED_TYPES:
        result[key] = [name for name in features[key] if not is_declared(name)]
    if settings.features.only and "ignore" in features:
        result["ignore"] = list(
            filter(compile_name_matcher(settings.features.only), features["ignore"])
        )
    return result


def _reconstruct_challenger(
    challenger: ModelCheckpoint,
    field_names: list[str],
    reserved_names: set[str],
    main_features: SettingValues,
) -> SettingValues:
    optimizer = challenger.fixed_settings["model.optimizer"]
    options: SettingValues = {"name": challenger.name, "optimizer": optimizer}
    # The default name holds the learning rate, which is stored nowhere else.
    default_name = re.fullmatch(rf"{optimizer} (\d+(\.\d+)?(e[+-]\d+)?)", challenger.name)
    if default_name and optimizer != "auto":
        options["learning_rate"] = float(default_name[1])
    features = _reconstruct_features(challenger, field_names, reserved_names)
    if features != main_features:
        options["features"] = features
    return options
