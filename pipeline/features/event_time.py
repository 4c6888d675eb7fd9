"""Reads each row's event time from a field or from its record."""

import contextlib
import copy
import functools
import math
from datetime import UTC, datetime

import numpy as np

from connectors.data.block import NO_FIELD, Block
from connectors.data.field_index import FieldIndex
from connectors.errors import UserError
from connectors.native.jit import Floats
from connectors.source import Source
from pipeline.config.schema import SourceOptions
from pipeline.features.columns import read_column
from pipeline.features.labels import MAX_UNRECOGNIZED_LABELS
from pipeline.features.name_errors import make_unknown_field_error
from pipeline.features.value_types import DATE, TypedTexts

# Unambiguous formats, which need no `source.time_format`.
_DATE_FORMATS = (
    "%d.%m.%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%d-%b-%Y",
    "%Y-%m-%d",
)
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_DEFAULT_FORMATS = [date + time for date in _DATE_FORMATS for time in _TIME_FORMATS]


def read_event_times(
    block: Block, typed: TypedTexts, field_index: FieldIndex, options: SourceOptions
) -> Floats:
    """Return Unix times from `source.time_field`, or else the records; NaN for a row with none."""
    if not options.time_field:
        return np.full(len(block), math.nan) if block.times is None else block.times
    block, field_index = _bind_if_unbound(block, field_index)
    cell_indices, times = read_column(block.cells, typed, field_index.find_id(options.time_field))
    rows = np.flatnonzero(~np.isnan(times))
    if not options.time_format:
        texts = block.cells.texts[cell_indices[rows]]
        rows = rows[texts >= 0][typed.values["kind"][texts[texts >= 0]] >= DATE]
        for threshold in (1e17, 1e14, 1e11):  # Nanoseconds, microseconds, milliseconds.
            times[np.abs(times) >= threshold] /= 1000
    times[rows] = [
        _parse_time(block.cells.get_cell_text(cell), options.time_format)
        for cell in cell_indices[rows]
    ]
    return np.where(np.isfinite(times), times, math.nan)


def _bind_if_unbound(block: Block, field_index: FieldIndex) -> tuple[Block, FieldIndex]:
    """Bind an unbound block to a new index, so that any thread may read its times."""
    if block.field_names is not None:
        field_index = FieldIndex()
        block = copy.copy(block)
        field_index.bind_block(block)
    return block, field_index


@functools.lru_cache(maxsize=1024)
def _parse_time(text: str, time_format: str | None) -> float:
    """Return a Unix time, or NaN. A time without a zone is in UTC."""
    if not time_format:
        text = text.replace("/", "-").removesuffix(" UTC")
    for candidate in [time_format] if time_format else [None, *_DEFAULT_FORMATS]:
        with contextlib.suppress(ValueError, OverflowError):
            parsed = (
                datetime.strptime(text, candidate) if candidate else datetime.fromisoformat(text)
            )
            return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
    return math.nan


def check_time_field(sources: list[Source], options: SourceOptions) -> None:
    if not options.time_field and any(source.is_file for source in sources):
        raise UserError("a file's rows have no timestamps; name their field with --time-field")


def format_time_error(options: SourceOptions) -> str:
    return (
        f"no readable time in {options.time_field!r}; a date that may have its day or its month "
        "first needs source.time_format, such as '%d/%m/%Y %H:%M'"
    )


def read_required_times(
    block: Block, typed: TypedTexts, field_index: FieldIndex, options: SourceOptions
) -> Floats:
    """Call `read_event_times`, and raise UserError if the block shows that no row has a time."""
    block, field_index = _bind_if_unbound(block, field_index)
    times = read_event_times(block, typed, field_index, options)
    if (
        len(block) > len(block.problems)
        and np.isnan(times).all()
        and (block.times is None or len(block) >= MAX_UNRECOGNIZED_LABELS)
    ):
        if field_index.find_id(options.time_field or "") == NO_FIELD:
            raise make_unknown_field_error(
                options.time_field or "", field_index.names, "--time-field"
            )
        raise UserError(format_time_error(options))
    return times
