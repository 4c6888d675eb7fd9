"""Synthetic data sets, in sgdstream's formats and in the peers'."""

from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

CHUNK_ROW_COUNT = 250_000
DENSE_COLUMN_COUNT = 30


def _draw_labels(rng, margins):
    return (rng.random(len(margins)) < 1 / (1 + np.exp(-margins))).astype(np.int8)


def generate_dense_rows(row_count, rng, column_count=DENSE_COLUMN_COUNT):
    """Return `column_count` standard normal numbers in each row, and the label `y`."""
    features = rng.normal(size=(row_count, column_count))
    weights = np.random.default_rng(0).normal(size=column_count) * (6 / column_count) ** 0.5
    frame = pl.DataFrame(features.round(4), schema=[f"f{i}" for i in range(column_count)])
    return frame.with_columns(y=_draw_labels(rng, features @ weights))


def generate_click_rows(row_count, rng):
    """Return 13 numbers, and 26 skewed categories of 10 to 1M values."""
    model_rng = np.random.default_rng(0)  # Every chunk has the same true model.
    counts = np.floor(np.exp(rng.normal(2, 1, size=(row_count, 13))))
    margins = (counts - 12) / 16 @ model_rng.normal(size=13) * 0.2 - 1
    columns = {f"n{i}": counts[:, i].astype(np.int32) for i in range(13)}
    for i, cardinality in enumerate(np.geomspace(10, 1e6, 26).astype(int)):
        values = (cardinality ** rng.random(row_count)).astype(int) - 1  # Zipf's law.
        margins += model_rng.normal(size=cardinality)[values] * 0.3
        ids = model_rng.integers(0, 2**32, cardinality, np.uint32)[values]
        hex_ids = np.frombuffer(ids.tobytes().hex().encode(), "S8")
        columns[f"c{i}"] = pl.Series(hex_ids).cast(pl.String)
    return pl.DataFrame(columns).with_columns(y=_draw_labels(rng, margins))


def generate_sparse_rows(row_count, rng):
    """Return 75 non-zeros of 50,000 in each row, as the columns `y` and `pairs`."""
    range_starts = (np.geomspace(200, 50_200, 76)[:-1] - 199).astype(int)
    range_sizes = np.diff(range_starts, append=50_000)
    indices = range_starts + (rng.random((row_count, 75)) * range_sizes).astype(int)
    values = rng.random((row_count, 75)).round(4)
    margins = (np.random.default_rng(0).normal(size=50_000)[indices] * values).sum(axis=1) / 3
    index_frame = pl.DataFrame(indices, schema=[f"i{i}" for i in range(75)])
    value_frame = pl.DataFrame(values, schema=[f"v{i}" for i in range(75)])
    pairs = pl.concat_str([pl.format("{}:{}", f"i{i}", f"v{i}") for i in range(75)], separator=" ")
    return index_frame.hstack(value_frame).select(y=_draw_labels(rng, margins), pairs=pairs)


def _write_text_chunk(frame, file_format, file, include_header):
    signed_label = pl.col("y") * 2 - 1
    features = [name for name in frame.columns if name != "y"]

    def write_lines(*tokens):
        lines = frame.select(pl.concat_str(tokens, separator=" "))
        lines.write_csv(file, include_header=False, quote_style="never")

    if file_format == "csv":
        frame.write_csv(file, include_header=include_header)
    elif file_format == "jsonl":
        frame.write_ndjson(file)
    elif file_format == "vwjson":
        frame.select(signed_label.alias("_label"), *features).write_ndjson(file)
    elif file_format == "libsvm":
        write_lines(signed_label, "pairs")
    elif features == ["pairs"]:
        write_lines(signed_label, pl.lit("|"), "pairs")
    else:  # Vowpal Wabbit takes an integer for a name without hashing it.
        tokens = [
            pl.col(name) if frame[name].dtype == pl.String else pl.format(f"{index}:{{}}", name)
            for index, name in enumerate(features)
        ]
        write_lines(signed_label, pl.lit("|"), *tokens)


def _write_parquet(frames, file):
    first_table = next(frames).to_arrow()
    with pq.ParquetWriter(file, first_table.schema) as writer:
        writer.write_table(first_table)
        for frame in frames:
            writer.write_table(frame.to_arrow())


def prepare_dataset(directory, generate_rows, row_count, file_format, **shape):
    """Return the path of the data set, which is written unless it exists."""
    name = generate_rows.__name__.removeprefix("generate_").removesuffix("_rows")
    shape_suffix = "".join(map(str, shape.values()))
    path = Path(directory) / f"{name}{shape_suffix}-{row_count}.{file_format}"
    if path.exists():
        return path
    rng = np.random.default_rng(1)
    column_count = shape.get("column_count", DENSE_COLUMN_COUNT)
    chunk_size = min(CHUNK_ROW_COUNT, CHUNK_ROW_COUNT * DENSE_COLUMN_COUNT // column_count)
    frames = (
        generate_rows(min(chunk_size, row_count - start), rng, **shape)
        for start in range(0, row_count, chunk_size)
    )
    partial_path = path.with_name("partial")
    with open(partial_path, "wb", buffering=0) as file:
        if file_format == "parquet":
            _write_parquet(frames, file)
        else:
            for index, frame in enumerate(frames):
                _write_text_chunk(frame, file_format, file, include_header=index == 0)
    return partial_path.rename(path)
