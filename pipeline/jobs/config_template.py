"""Formats the settings and the inferred field types of a dry run as a YAML config to edit."""

import glob
import json
import re
from collections.abc import Collection

import msgspec

from pipeline.config.schema import Settings
from pipeline.learning.model_set import ModelSet
from pipeline.training.progress import group_fields_by_type

MAX_LISTED_FIELDS = 500


def format_config(
    settings: Settings, model_set: ModelSet, comments: list[str], code_hints: dict[int, str]
) -> str:
    """Return the YAML. `code_hints` says, by field id, why a numeric field may be a code."""
    names = model_set.field_index.names
    field_ids = group_fields_by_type(model_set)

    def list_entries(field_type: str, comment: str = "") -> list[tuple[str, str]]:
        return [(glob.escape(names[field_id]), comment) for field_id in field_ids[field_type]]

    numeric_entries = []
    for field_id in field_ids["numeric"]:
        hint = code_hints.get(field_id)
        comment = f"may be a code, to move to categorical: {hint}" if hint else ""
        numeric_entries.append((glob.escape(names[field_id]), comment))
    ignored_entries = [(pattern, "") for pattern in settings.features.ignore]
    entries_by_key = {
        "numeric": numeric_entries
        + list_entries("numeric, absent means zero", "absent means zero"),
        "categorical": list_entries("categorical"),
        "text": list_entries("text"),
        "ignore": list_entries("dates, not learned", "dates") + ignored_entries,
    }
    lines = [f"# {comment}" for comment in comments]
    lines += _format_section("source", settings.source)
    lines += _format_section("labels", settings.labels)
    lines += _format_section("features", settings.features, omitted_keys=entries_by_key)
    for key, entries in entries_by_key.items():
        lines += _format_field_list(key, entries)
    for field_id in field_ids["numbers, with some text as categories"]:
        name = _format_value(names[field_id])
        lines.append(f"  # {name} holds numbers, and some text that is read as categories")
    return "\n".join(lines) + "\n"


def _format_section(
    name: str, options: msgspec.Struct, omitted_keys: Collection[str] = ()
) -> list[str]:
    """Return the section's heading, and a line for each value that differs from its default."""
    defaults = msgspec.to_builtins(type(options)())
    lines = [f"{name}:"]
    for key, value in msgspec.to_builtins(options).items():
        if value != defaults[key] and key not in omitted_keys:
            lines.append(f"  {key}: {_format_value(value)}")
    return lines


def _format_field_list(key: str, entries: list[tuple[str, str]]) -> list[str]:
    """Return the lines of one list. Each entry is a name pattern and a comment, possibly empty."""
    if len(entries) > MAX_LISTED_FIELDS:
        return [f"  # {key}: {len(entries):,} fields, too many to list"]
    lines = [f"  {key}:"] if entries else []
    for pattern, comment in entries:
        suffix = f"  # {comment}" if comment else ""
        lines.append(f"    - {_format_value(pattern)}{suffix}")
    return lines


def _format_value(value: object) -> str:
    """Return an identifier as it is, and any other value as JSON, which is valid YAML."""
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z]\w*", value):
        return value
    return json.dumps(value, ensure_ascii=not str(value).isprintable())
