"""What follows from field names alone: their keys, their crosses and their declared types."""

import fnmatch
import re
import zlib
from collections.abc import Callable, Collection, Sequence
from difflib import get_close_matches

import numpy as np
import xxhash

from connectors.data.field_index import FieldIndex
from pipeline.config.model_schema import FeatureOptions
from pipeline.features import field_stats
from pipeline.features.field_stats import Fields
from pipeline.features.name_errors import MAX_SEARCHED_NAMES

_SPARSE_INDEX = re.compile(r"#(0|[1-9][0-9]{0,17})")

Crosses = list[list[list[str]]]  # For each cross, the field names of its two operands.


def compile_name_matcher(patterns: Sequence[str]) -> Callable[[str], re.Match[str] | None]:
    """Return a case-insensitive matcher. Each pattern is tried as a literal and as a glob."""
    expressions = []
    for pattern in patterns:
        expressions += [re.escape(pattern) + r"\Z", fnmatch.translate(pattern)]
    return re.compile("|".join(expressions) or "(?!)", re.IGNORECASE).match


def _compile_glob_matcher(patterns: Sequence[str]) -> Callable[[str], re.Match[str] | None]:
    return compile_name_matcher([pattern for pattern in patterns if re.search(r"[*?\[]", pattern)])


def expand_crosses(crosses: Sequence[tuple[str, str]], names: Sequence[str]) -> Crosses:
    """Replace each operand's pattern with the `names` that it matches."""
    return [
        [list(filter(compile_name_matcher([pattern]), names)) for pattern in cross]
        for cross in crosses
    ]


def set_field_identities(table: Fields, names: Sequence[str], crosses: Crosses) -> None:
    """Set the keys, hashes and cross masks of the fields that have these names."""
    sparse_indices = [int(name[1:]) if _SPARSE_INDEX.fullmatch(name) else -1 for name in names]
    table["always_sparse"] = [index >= 0 for index in sparse_indices]
    table["key"] = [
        index if index >= 0 else xxhash.xxh3_64_intdigest(name.encode())
        for index, name in zip(sparse_indices, names, strict=True)
    ]
    table["hash"] = [zlib.crc32(name.encode()) for name in names]
    table["left"] = 0
    table["right"] = 0
    for bit, cross in enumerate(crosses):
        for column, operand_names in zip(("left", "right"), map(set, cross), strict=True):
            is_operand = np.array([name in operand_names for name in names], np.uint64)
            table[column] |= is_operand << np.uint64(bit)


def find_declared_types(
    options: FeatureOptions,
    field_index: FieldIndex,
    names: Sequence[str],
    reserved_names: Collection[str],
) -> list[int]:
    """Return the type that the settings give each of `names`, or UNSETTLED if they give none."""
    declarations = (  # In order of precedence.
        (options.ignore, field_stats.IGNORED),
        (options.text, field_stats.TEXT),
        (options.categorical, field_stats.CATEGORICAL),
        (options.numeric, field_stats.NUMERIC),
    )
    find_id = field_index.find_id
    # A setting that resolves to a field names only that one, and takes precedence over a glob.
    type_by_id = {
        find_id(name): field_type
        for patterns, field_type in reversed(declarations)
        for name in patterns
    }
    glob_matchers = [
        (_compile_glob_matcher(patterns), field_type)
        for patterns, field_type in declarations
        if patterns
    ]
    only_ids = set(map(find_id, options.only))
    matches_only = _compile_glob_matcher(options.only or ["*"])
    reserved_ids = set(map(find_id, reserved_names))

    def find_type(name: str) -> int:
        field_id = find_id(name)
        if field_id in reserved_ids or not (field_id in only_ids or matches_only(name)):
            return field_stats.IGNORED
        if field_id in type_by_id:
            return type_by_id[field_id]
        for matches_glob, field_type in glob_matchers:
            if matches_glob(name):
                return field_type
        return field_stats.UNDETERMINED

    return [find_type(name) for name in names]


def find_unmatched_patterns(options: FeatureOptions, names: list[str]) -> dict[str, list[str]]:
    """Return the patterns that match none of `names`, each with the closest name, if any."""
    settings = options.only, options.ignore, options.numeric, options.categorical, options.text
    return {
        pattern: get_close_matches(pattern, names[:MAX_SEARCHED_NAMES], 1)
        for patterns in (*settings, *options.crosses)
        for pattern in patterns
        if not any(map(compile_name_matcher([pattern]), names))
    }
