"""The settings that a checkpoint stores, and how a run's own settings override them."""

import glob
import json
import logging
import os
from dataclasses import dataclass

import msgspec

from connectors.address import parse_topic_address
from connectors.errors import UserError
from pipeline.config.keys import flatten_sections
from pipeline.config.loader import build_settings
from pipeline.config.schema import Settings, SettingValues

log = logging.getLogger(__name__)
# `kafka` holds the credentials, so it is never stored. The time field is, as it is not a feature.
INHERITED_KEY_PREFIXES = ("labels.", "features.", "model.", "challengers", "source.time_")
MACHINE_KEYS = ("labels.memory_mb",)  # Limits of the trainer's machine, which are not stored.
# These describe one source, so they are stored only to detect a change.
COMPARED_KEYS = (
    "source.format",
    "source.separator",
    "source.header",
    "source.decimal",
    "source.encoding",
)
# A wrong value of one of these rejects rows, or leaks a field into the features.
KEYS_TO_VALIDATE = (
    "labels.field",
    "labels.negative",
    "labels.weight",
    "labels.source",
    "labels.key",
    "features.numeric",
    "source.time_field",
    "source.time_format",
    *COMPARED_KEYS,
)


class StoredSettings(msgspec.Struct):
    values: SettingValues
    # For each key that changed after the last row was read: its value when that row was read.
    unvalidated: SettingValues = {}


@dataclass
class ResolvedSettings:
    """A run's effective settings, and how they differ from the checkpoint's."""

    settings: Settings
    values: SettingValues  # To be stored.
    changed: SettingValues  # The stored value of each key that this run changes.
    unvalidated: SettingValues  # As in StoredSettings.

    def log_changes(self) -> None:
        for key, stored_value in self.changed.items():
            log.info(
                "%s changes from %s to %s",
                key,
                format_value(stored_value),
                format_value(self.values[key]),
            )


def format_value(value: object) -> str:
    return f"{json.dumps(value):.500}"


def resolve_settings(settings: Settings, stored: StoredSettings | None) -> ResolvedSettings:
    """Apply the keys that the user gave to the stored settings, or else to the defaults."""
    stored = stored or StoredSettings({})
    overrides = _select_inherited_values(stored.values | settings.explicit_values)
    try:
        effective = build_settings(_flatten_settings(settings) | overrides)
        effective.labels.check_join()
    except ValueError as error:
        raise UserError(f"{error}{_describe_inherited_keys(settings, stored)}") from None
    effective.kafka = settings.kafka
    effective.labels.source = _make_address_absolute(effective.labels.source)
    all_values = _flatten_settings(effective)
    values = _select_inherited_values(all_values) | {key: all_values[key] for key in COMPARED_KEYS}
    changed = {
        key: stored_value
        for key, stored_value in stored.values.items()
        if values.get(key, stored_value) != stored_value
    }
    unvalidated = {
        key: stored_value
        for key, stored_value in (changed | stored.unvalidated).items()
        if key in KEYS_TO_VALIDATE and values[key] != stored_value
    }
    return ResolvedSettings(effective, values, changed, unvalidated)


def _select_inherited_values(values: SettingValues) -> SettingValues:
    return {
        key: value
        for key, value in values.items()
        if key.startswith(INHERITED_KEY_PREFIXES) and key not in MACHINE_KEYS
    }


def _flatten_settings(settings: Settings) -> SettingValues:
    """Return all values but `kafka.*` as JSON types, so that they compare equal to stored ones."""
    tree = msgspec.json.decode(msgspec.json.encode(settings))
    del tree["kafka"]
    return flatten_sections(tree)


def _describe_inherited_keys(settings: Settings, stored: StoredSettings) -> str:
    defaults = _flatten_settings(Settings())
    keys = [
        key
        for key, value in _select_inherited_values(stored.values).items()
        if key not in settings.explicit_values and value != defaults.get(key)
    ]
    if not keys:
        return ""
    return f". The checkpoint sets {', '.join(keys)}; reset one with --set KEY=null"


def _make_address_absolute(address: str | None) -> str | None:
    """Return a file address as an absolute path: a later run may have another working directory."""
    if not address or address == "-":
        return address
    if address.lower().startswith("river:") or parse_topic_address(address):
        return address
    path = os.path.expanduser(address)
    is_glob = glob.escape(path) != path and not os.path.exists(path)
    directory = glob.escape(os.getcwd()) if is_glob else os.getcwd()
    return os.path.normpath(os.path.join(directory, path))
