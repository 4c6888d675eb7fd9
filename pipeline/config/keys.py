"""The settings' dotted keys, such as `model.l1`."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import cast

from msgspec import inspect

from pipeline.config.schema import Settings, SettingValues

SETTINGS_TYPE = cast(inspect.StructType, inspect.type_info(Settings))
_KEYS_BY_FLAG = {"label": "labels.field", "positive": "labels.positive"}


def list_keys() -> list[str]:
    """Return the dotted key of every setting."""
    keys = []
    for section in SETTINGS_TYPE.fields:
        if isinstance(section.type, inspect.StructType):
            keys += [f"{section.name}.{member.name}" for member in section.type.fields]
        else:
            keys.append(section.name)
    return keys


def flatten_sections(tree: Mapping[str, object]) -> SettingValues:
    """Return the values of a tree of sections by dotted key."""
    values: SettingValues = {}
    for name, value in tree.items():
        if isinstance(value, dict):
            values |= {f"{name}.{key}": item for key, item in value.items()}
        else:
            values[name] = value
    return values


def nest_sections(values: SettingValues) -> dict[str, object]:
    """Return the tree of sections for values by dotted key, without the values that are None."""
    tree: dict[str, object] = {}
    sections: dict[str, dict[str, object]] = {}
    for key, value in values.items():
        if value is None:
            continue
        section, _, name = key.rpartition(".")
        if section:
            tree[section] = sections.setdefault(section, {})
            sections[section][name] = value
        else:
            tree[name] = value
    return tree


def suggest_key(unknown_key: str, section_members: Collection[str]) -> str:
    """Return a hint that names the closest known key, or else all of `section_members`."""
    section, _, name = unknown_key.rpartition(".")
    if name in _KEYS_BY_FLAG:
        return f"did you mean {_KEYS_BY_FLAG[name]}?"
    matches = [key for key in list_keys() if key.endswith(f".{name}")]
    if not matches:
        sibling_keys = [f"{section}.{member}".lstrip(".") for member in section_members]
        matches = get_close_matches(unknown_key, list_keys() + sibling_keys, 1)
    if matches:
        return f"did you mean {matches[0]}?"
    return f"the keys here are {', '.join(section_members)}"
