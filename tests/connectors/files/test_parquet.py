"""Parquet files."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from connectors.errors import UserError
from connectors.files import parquet_reader
from tests.support import run_training, select_results, write_jsonl


def test_a_null_among_long_integers_in_parquet_is_missing(tmp_path):
    rows = [{"id": id, "y": int(id == 2**62)} for id in [2**62, None, 2**62 + 1] * 100]
    pl.DataFrame(rows).write_parquet(tmp_path / "rows.parquet")
    expected = select_results(run_training(write_jsonl(tmp_path / "rows.jsonl", rows)))
    assert select_results(run_training(tmp_path / "rows.parquet")) == expected


@pytest.mark.parametrize(
    "dtypes", ["int32 float32", "int8 uint64", "int64 uint64", "int16 float32", "uint32 int8"]
)
def test_parquet_of_numbers_keeps_each_value_and_resumes(tmp_path, dtypes, monkeypatch):
    monkeypatch.setattr(parquet_reader, "BATCH_CELL_COUNT", 30)
    random = np.random.default_rng(0)
    columns = {}
    for dtype in dtypes.split():
        limits = np.iinfo("int16" if dtype == "float32" else dtype)
        values = random.integers(max(limits.min, -(2**40)), min(limits.max, 2**40), 205)
        columns[dtype] = pa.array(values.astype(dtype), mask=random.random(205) < 0.2)
    table = pa.table(columns)
    path = tmp_path / "rows.parquet"
    pq.write_table(table, path, row_group_size=90)
    for skip_count in (0, 7, 60, 131, 205):
        position = {"row": skip_count, "crc32c": 0}
        blocks = [task().cells for task in parquet_reader.read_parquet(path, "rows", 0, position)]
        actual = [None if np.isnan(x) else x for cells in blocks for x in cells.numbers.tolist()]
        assert actual == [x for row in table.to_pylist()[skip_count:] for x in row.values()]


def test_parquet_with_a_duplicate_column_name_is_refused(tmp_path):
    pq.write_table(pa.table([[1], [2], [1]], names=["a", "a", "y"]), tmp_path / "rows.parquet")
    with pytest.raises(UserError, match="2 columns named 'a'"):
        run_training(tmp_path / "rows.parquet")
