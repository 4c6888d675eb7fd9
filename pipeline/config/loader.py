"""Loads the settings: the defaults, then a YAML file, then `--set` assignments, then flags."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from connectors.errors import UserError
from pipeline.config.coercion import coerce_settings
from pipeline.config.keys import list_keys, nest_sections
from pipeline.config.schema import Settings, SettingValues
from pipeline.config.yaml_reader import parse_yaml, read_config_file


def load_settings(
    path: str | None,
    assignments: Sequence[str] = (),
    flags: Mapping[str, object] | None = None,
    may_resume: bool = False,
) -> Settings:
    """Return the settings of the config file at `path`, with the overrides applied.

    `assignments` are KEY=VALUE strings. `flags` maps dotted keys to values, or to None if unset.
    With `may_resume`, checks that depend on a stored optimizer are left to `resolve_settings`.
    """
    values: SettingValues = {}
    if path:
        values = coerce_settings(read_config_file(Path(path)), expand_variables=True)
    _apply_assignments(values, assignments)
    for key, value in (flags or {}).items():
        if value not in (None, [], False):
            values |= coerce_settings({key: value})
    if may_resume and values.get("output") and "model.optimizer" not in values:
        settings = build_settings(
            values | {"model.optimizer": "sgd"}
        )  # sgd takes every model.* key.
        settings.model = Settings().model
    else:
        settings = build_settings(values)
    setting_keys = set(list_keys())
    settings.explicit_values = {key: values[key] for key in values if key in setting_keys}
    return settings


def build_settings(values: SettingValues) -> Settings:
    """Validate values by dotted key. None stands for the default."""
    try:
        return msgspec.convert(nest_sections(values), Settings, strict=False)
    except msgspec.ValidationError as error:
        cause, _, key = str(error).partition(" - at `$.")
        cause = cause.replace("`", "").replace("got str", "got other text")
        raise UserError(f"{key.rstrip('`')}: {cause}" if key else cause) from None


def _apply_assignments(values: SettingValues, assignments: Sequence[str]) -> None:
    """Apply each KEY=VALUE to `values`. Repeated assignments to a list accumulate."""
    assigned_keys = set()
    for assignment in assignments:
        for key, value in _parse_assignment(assignment).items():
            previous = values.get(key) if key in assigned_keys else None
            if isinstance(previous, list) and isinstance(value, list) and value:
                value = previous + [item for item in value if item not in previous]
            _assign_value(values, key, value)
            assigned_keys.add(key)


def _parse_assignment(assignment: str) -> SettingValues:
    key, separator, text = assignment.partition("=")
    if not separator:
        raise UserError("--set takes KEY=VALUE, as in --set model.optimizer=sgd")
    is_yaml = text.lstrip().startswith(("[", "{", "'", '"'))
    return coerce_settings({key: parse_yaml(text, f"--set {key}") if is_yaml else text})


def _assign_value(values: SettingValues, key: str, value: object) -> None:
    """Set one key, or reset each key of a section."""
    section_keys = [other for other in list_keys() if other.startswith(f"{key}.")]
    values.update(dict.fromkeys(section_keys or [key], value))
