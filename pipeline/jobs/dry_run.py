"""Infers the field types from the first rows of a source, for `sgdstream run --dry-run`."""

import contextlib
import re
import threading

import numpy as np

from connectors.data.block import Cells
from connectors.errors import UserError
from connectors.native.jit import Floats
from connectors.source import Source
from pipeline import factory
from pipeline.config.schema import Settings
from pipeline.features.block_reader import prefetch_blocks
from pipeline.features.columns import read_numbers
from pipeline.features.value_types import TypedTexts
from pipeline.jobs.config_template import MAX_LISTED_FIELDS, format_config
from pipeline.jobs.join_preview import JoinPreview
from pipeline.learning.model_set import ModelSet
from pipeline.learning.training_loop import Mode
from pipeline.training.progress import group_fields_by_type
from pipeline.training.rejects import RejectLog

PREVIEW_ROW_COUNT = 5000


def describe_source(settings: Settings, stop_event: threading.Event) -> str:
    """Return a YAML config that states how each field of `settings.source` would be read."""
    try:
        settings.labels.check_join()
    except ValueError as error:
        raise UserError(error) from None
    settings.source.until_end = True
    settings.challengers = []
    model_set = factory.build_model_set(settings)
    with contextlib.ExitStack() as resources:

        def open_source(addresses: list[str]) -> Source:
            source = factory.open_source(addresses, settings, stop_event)
            resources.callback(source.close)
            return source

        source = open_source(settings.source.address)
        join = None
        if settings.labels.source:
            join = JoinPreview(source, open_source([settings.labels.source]), model_set, settings)
            join.read_labels(PREVIEW_ROW_COUNT)
        summary, code_hints = _process_first_rows(source, model_set, join)
    comments = [summary, *(join.build_report() if join else [])]
    model_set.labels.validate_classes()
    settings.labels.field = model_set.labels.name
    settings.labels.positive = model_set.labels.configured_positive or model_set.labels.positive
    settings.source.until_end = False
    return format_config(settings, model_set, comments, code_hints)


def _process_first_rows(
    source: Source, model_set: ModelSet, join: JoinPreview | None
) -> tuple[str, dict[int, str]]:
    """Return a summary line, and the result of `_find_code_fields` on the first block."""
    reject_log = RejectLog()
    code_hints: dict[int, str] = {}
    total_row_count = 0
    for block, typed in prefetch_blocks(source.read({}, model_set.hints), model_set.field_index):
        row_count = min(len(block), PREVIEW_ROW_COUNT)
        cells = block.cells.select_rows(slice(row_count))
        if join:  # The samples have no labels of their own.
            problems = join.add_samples(block, typed, row_count)
            model_set.process(cells, typed, {}, Mode.INFER_TYPES)
        else:
            problems = {row: reason for row, reason in block.problems.items() if row < row_count}
            problems = model_set.process(cells, typed, problems, Mode.LEARN).problems
        reject_log.reject_rows(block.origin, problems)
        if row_count and not total_row_count:
            code_hints = _find_code_fields(model_set, cells, typed)
        total_row_count += row_count
        if total_row_count >= PREVIEW_ROW_COUNT:
            break
    summary = (
        f"Read from the first {total_row_count:,} rows ({reject_log.reject_count:,} rejected). "
        "Edit it, and pass it with -c."
    )
    return summary, code_hints


def _find_code_fields(model_set: ModelSet, cells: Cells, typed: TypedTexts) -> dict[int, str]:
    """Return, by field id, the reason why a numeric field may be a categorical code."""
    code_hints = {}
    for field_id in group_fields_by_type(model_set)["numeric"][:MAX_LISTED_FIELDS]:
        name = model_set.field_index.names[field_id]
        if reason := find_code_evidence(name, read_numbers(cells, typed, field_id)):
            code_hints[field_id] = reason
    return code_hints


def find_code_evidence(field_name: str, numbers: Floats) -> str | None:
    """Return why `numbers` look like categorical codes, or None if they look like quantities."""
    numbers = numbers[np.isfinite(numbers)]
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(distinct) < 3 or (distinct != np.floor(distinct)).any():
        return None
    if re.search(r"(?i)(\b|_)(id|code|zip|type|key)$", field_name) or field_name.endswith(
        ("Id", "ID")
    ):
        return "its name suggests a code"
    if len(distinct) == len(numbers) >= 50 and (np.diff(numbers) > 0).all():
        return "it rises with each row, like an id"
    has_repeats = len(distinct) <= len(numbers) / 10 and counts.max() >= 0.1 * len(numbers)
    if has_repeats and np.median(numbers) >= 100 and distinct[0] != 0:
        return f"{len(distinct)} large integers that repeat"
    if len(distinct) <= 12 and len(numbers) >= 100:
        return f"only {len(distinct)} integers"
    return None
