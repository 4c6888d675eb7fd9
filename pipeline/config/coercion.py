"""Coerces strings from YAML and flags to the types that the schema declares.

Each key's type decides what its string means, so `positive: no` and `positive: 01` stay strings.
"""

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from msgspec import inspect

from connectors.errors import UserError
from pipeline.config.keys import SETTINGS_TYPE, flatten_sections, suggest_key
from pipeline.config.schema import SettingValues

MAX_LIST_LENGTH = 100_000
MAX_PARAMS_DEPTH = 5
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_VARIABLE_PATTERN = r"\$\{(\w+)(?::-([^}]*))?\}"  # ${NAME} or ${NAME:-default}


def coerce_settings(tree: object, expand_variables: bool = False) -> SettingValues:
    """Return the typed values of `tree` by dotted key. None stands for a key's default."""
    coerced = _Coercer(expand_variables).coerce_value(tree, SETTINGS_TYPE, "")
    return flatten_sections(coerced) if isinstance(coerced, dict) else {}


@dataclass
class _Coercer:
    expand_variables: bool

    def coerce_value(self, value: object, declared_type: inspect.Type, key: str) -> object:
        """Return `value` as `declared_type`, or None for the default."""
        types = _list_union_members(declared_type)
        primary_type = types[0]
        if isinstance(value, str):
            if self.expand_variables:
                value = _expand_variables(value, key)
            if value in ("", "~") or value.lower() == "null":
                return None
        if isinstance(primary_type, inspect.StructType):
            return self._coerce_section(value, primary_type, key)
        if isinstance(primary_type, inspect.ListType | inspect.TupleType):
            return self._coerce_sequence(value, primary_type, key)
        if isinstance(primary_type, inspect.DictType):
            return _infer_types(value, depth=0)
        if not isinstance(value, str) or isinstance(primary_type, inspect.StrType):
            return value
        return _parse_scalar(value, types, key)

    def _coerce_section(
        self, value: object, section_type: inspect.StructType, key: str
    ) -> dict[str, object]:
        if key == "source" and not isinstance(value, dict):
            value = {"address": value}
        if not isinstance(value, dict):
            raise UserError(
                f"{key or 'the config'} must hold keys and values, such as "
                f"{section_type.fields[0].name}: ..."
            )
        member_types = {member.name: member.type for member in section_type.fields}
        section: dict[str, object] = {}
        for raw_name, item in value.items():
            name, dot, subkey = _normalize_name(str(raw_name)).partition(".")
            member_key = f"{key}.{name}".lstrip(".")
            if name not in member_types:
                unknown_key = member_key + dot + subkey
                hint = suggest_key(unknown_key, member_types)
                raise UserError(f"unknown setting {unknown_key}; {hint}")
            member_value = {subkey: item} if dot else item
            coerced = self.coerce_value(member_value, member_types[name], member_key)
            # Inside a list there is no stored or earlier value for None to reset.
            if coerced is not None or not key.startswith("challengers"):
                _merge_trees(section, {name: coerced})
        return section

    def _coerce_sequence(
        self, value: object, sequence_type: inspect.ListType | inspect.TupleType, key: str
    ) -> list[object]:
        if isinstance(sequence_type, inspect.ListType):
            item_type = sequence_type.item_type
        else:
            item_type = sequence_type.item_types[0]
        # An address may contain commas; any other list of strings may be comma-separated.
        is_splittable = key != "source.address" and isinstance(item_type, inspect.StrType)
        if isinstance(value, str) and is_splittable:
            value = [part.strip() for part in value.split(",")]
        items = value if isinstance(value, list) else [value]
        if len(items) > MAX_LIST_LENGTH:
            raise UserError(f"{key} has {len(items):,} items; the limit is {MAX_LIST_LENGTH:,}")
        if isinstance(sequence_type, inspect.TupleType) and len(items) != 2:
            raise UserError(f"{key} takes pairs of fields, as in [[job, country]]")
        coerced_items = [self.coerce_value(item, item_type, key) for item in items]
        return [item for item in coerced_items if item is not None]


def _list_union_members(declared_type: inspect.Type) -> list[inspect.Type]:
    """Return the members of a union apart from None, or else `declared_type` alone."""
    if not isinstance(declared_type, inspect.UnionType):
        return [declared_type]
    return [member for member in declared_type.types if not isinstance(member, inspect.NoneType)]


def _parse_scalar(text: str, types: Sequence[inspect.Type], key: str) -> object:
    """Parse a boolean, a literal or a number. `types` are the members of the key's union."""
    choices: dict[str, object] = {}
    for option in types:
        if isinstance(option, inspect.BoolType):
            choices.update(_BOOLEANS)
        elif isinstance(option, inspect.LiteralType):
            choices |= {_normalize_name(str(literal)): literal for literal in option.values}
    name = _normalize_name(text)
    if name in choices:
        return choices[name]
    if isinstance(types[0], inspect.IntType | inspect.FloatType):
        return _parse_number(text, key)
    raise UserError(f"{key} must be one of {', '.join(choices)}; not {text!r}")


def _parse_number(text: str, key: str) -> int | float:
    try:
        number = float(unicodedata.normalize("NFKC", text))
    except ValueError:
        raise UserError(f"{key} must be a number, such as 1000 or 0.5, not {text!r}") from None
    return int(number) if number.is_integer() else number


def _infer_types(value: object, depth: int) -> object:
    """Read each string as JSON where it is valid JSON. A challenger's `params` have no schema."""
    if depth > MAX_PARAMS_DEPTH:
        raise UserError(f"a challenger's params are nested more than {MAX_PARAMS_DEPTH} deep")
    if isinstance(value, dict):
        return {key: _infer_types(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_infer_types(item, depth + 1) for item in value]
    try:
        return msgspec.json.decode(str(value).lower())
    except msgspec.DecodeError:
        return value


def _expand_variables(text: str, key: str) -> str:
    def resolve_variable(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name not in os.environ and default is None:
            raise UserError(f"{key} names the environment variable {name}, which is not set")
        return os.environ.get(name) or default or ""

    return re.sub(_VARIABLE_PATTERN, resolve_variable, text)


def _merge_trees(tree: dict[str, object], overrides: dict[str, object]) -> None:
    for key, value in overrides.items():
        existing = tree.get(key)
        if isinstance(value, dict) and isinstance(existing, dict):
            _merge_trees(existing, value)
        else:
            tree[key] = value


def _normalize_name(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower().removesuffix(".").replace("-", "_")
