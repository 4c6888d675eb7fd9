"""Upgrades stored state of format 1, in place, before it is converted to its schema."""

from typing import Any

import numpy as np

from connectors.data.field_index import MIN_PUBLIC_COUNT
from connectors.kafka.position_key import parse_position_key
from connectors.positions import Positions
from pipeline.features.field_stats import FIELD_DTYPE, IGNORED
from pipeline.storage.checkpoint_schema import GAP_COUNTERS_DTYPE

StoredTree = dict[str, Any]  # JSON values and arrays, under their stored keys.


def migrate_checkpoint(checkpoint: StoredTree) -> None:
    """checkpoint_schema.py maps the stored keys, such as `course`, to their attributes."""
    if "settings" in checkpoint:
        return
    if checkpoint.get("version") and not checkpoint["withheld"]:
        checkpoint["health"] = {"first_version": checkpoint["version"]}
    model_set = checkpoint["model"]
    models = [model_set["main"], *model_set["challengers"]]
    model_set["field_row_counts"] = _estimate_row_counts(models, model_set["field_names"])
    for model in models:
        migrate_model(model)
    if "entries" in (join := checkpoint["course"]):
        join["clocks"] = _migrate_clocks(join, checkpoint["positions"])
        join["stale_entry_count"] = int(join["entries"]["clock"]["entries"][0])
        _migrate_entries(join["entries"])
        checkpoint["course"] = {"join": join}


def migrate_model(model: StoredTree) -> None:
    """Copy the field table by column name, since format 1 has another layout and no `unit`."""
    stored_table = model["encoder"]["fields"]
    table = np.zeros(len(stored_table), FIELD_DTYPE)
    for name in stored_table.dtype.names:
        table[name] = stored_table[name]
    model["encoder"]["fields"] = table


def _estimate_row_counts(models: list[StoredTree], field_names: list[str]) -> np.ndarray:
    """Format 1 has only each encoder's count of values, which is 0 for a field that it ignores."""
    if field_names == [f"c{index + 1}" for index in range(len(field_names))]:
        # These are the columns of a table with no header.
        return np.full(len(field_names), MIN_PUBLIC_COUNT, np.uint8)
    counts = np.zeros(len(field_names), np.uint8)
    for model in models:
        table = model["encoder"]["fields"]
        value_counts = np.clip(table["values"], table["type"] == IGNORED, MIN_PUBLIC_COUNT)
        counts[: len(table)] = np.maximum(counts[: len(table)], value_counts)
    return counts


def _migrate_entries(entries: StoredTree) -> None:
    """Format 1 has no served margins, and measures the gap between labels in arrival order."""
    counters = entries["clock"][0]
    gaps = np.zeros(1, GAP_COUNTERS_DTYPE)
    gaps["label_count"] = counters["joined"]
    gaps["next_entry"] = counters["entries"] - counters["since_label"]
    gaps["label_time"] = -np.inf
    entries["gaps"] = gaps
    for page in entries["pages"].values():
        page["scores"] = np.pad(page["scores"], ((0, 0), (0, 1)), constant_values=np.nan)


def _migrate_clocks(join: StoredTree, positions: Positions) -> dict[str, float]:
    """Format 1 has a clock for each partition of a source, and one for all its files."""

    def split_position_key(name: str) -> tuple[str, int]:
        topic_partition = parse_position_key(name) if "offset" in positions[name] else None
        return topic_partition or (name, 0)

    names = [name for name in join["streams"] if name in positions]
    sample_sources = {split_position_key(name)[0] for name in names if name in join["used_to"]}
    clocks = {}
    for name in names:
        source, partition = split_position_key(name)
        source_clocks = dict(join["clocks"][0 if source in sample_sources else -1])
        clock = source_clocks.get(partition)
        if clock is not None:
            clocks[name] = clock
    return clocks
