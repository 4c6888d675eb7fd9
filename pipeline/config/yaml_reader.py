"""Parses YAML into dicts, lists and strings. It resolves no scalar to a number or a boolean."""

import re
from collections.abc import Hashable
from pathlib import Path

import yaml

from connectors.errors import UserError

MAX_CONFIG_LENGTH = 1 << 20


class _UniqueKeyLoader(yaml.BaseLoader):
    def construct_mapping(
        self, node: yaml.MappingNode, deep: bool = False
    ) -> dict[Hashable, object]:
        seen_keys = set()
        for key_node, _ in node.value:
            key = str(key_node.value)
            if key in seen_keys:
                problem = f"the key {key} is repeated"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key_node.start_mark)
            seen_keys.add(key)
        return super().construct_mapping(node, deep)


def read_config_file(path: Path) -> object:
    """Return the parsed content of the YAML file at `path`; an empty file gives an empty dict."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_CONFIG_LENGTH + 1)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "not UTF-8")
        raise UserError(f"cannot read the config {path}: {cause}") from None
    if len(text) > MAX_CONFIG_LENGTH:
        raise UserError(f"the config {path} is over 1 MiB; is it a data file?")
    return parse_yaml(_normalize_pasted_text(text), str(path)) or {}


def _normalize_pasted_text(text: str) -> str:
    """Replace no-break spaces and tab indentation, and remove Markdown code fences."""
    text = text.replace("\u00a0", " ")
    text = re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), text)
    return re.sub(r"(?m)^```\w*$", "", text)


def parse_yaml(text: str, origin: str) -> object:
    """Parse `text`. `origin` names its file or flag in an error message."""
    try:
        return yaml.load(text, _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, which may contain a secret.
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        message = f"{origin}, line {line_number}: not YAML: {error.problem}"
        if "alias" in f"{error.context} {error.problem}":
            message += "; put a value that starts with * in quotes"
        raise UserError(message) from None
    except (yaml.YAMLError, RecursionError):
        raise UserError(f"{origin} is not YAML") from None
