"""Samples, labels and settings that the join's tests share."""

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import select_results, write_jsonl

SETTINGS = {
    "labels.key": "id",
    "labels.wait": "100s",
    "labels.on_timeout": "negative",
    "source.time_field": "t",
}
START_TIME = 1_000_000_000
YEAR = 365 * 86400
LONG_ID = 1_700_000_000_000_000_000


def make_click_rows(count, make_id="s{}".format, interval=1):
    """Return samples, and a click 20 s after every third one."""
    samples = [
        {
            "id": make_id(index),
            "t": START_TIME + index * interval,
            "x": (index % 3 == 0) + index % 7 / 7,
        }
        for index in range(count)
    ]
    return samples, [{"id": row["id"], "t": row["t"] + 20} for row in samples[::3]]


def write_parquet(path, rows):
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def select_before(rows, seconds):
    return [row for row in rows if row["t"] < START_TIME + seconds]


def get_outcome(summary):
    return select_results(summary) | summary["join"]


def write_parts(directory, prefix, rows, get_index):
    parts = {}
    for number, row in enumerate(rows):
        parts.setdefault(get_index(number), []).append(row)
    for index, part in parts.items():
        write_jsonl(directory / f"{prefix}{index}.jsonl", part)
    return str(directory / f"{prefix}*.jsonl")
