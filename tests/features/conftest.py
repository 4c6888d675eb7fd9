"""Fixtures of the feature tests."""

import pytest

from tests.learning.checked_kernels import check_kernel_arguments  # noqa: F401
from tests.support import read_latest_update, run_training, write_jsonl


@pytest.fixture
def learn_rows(tmp_path):
    """Return a function that trains on rows as JSON lines, and returns the last update."""

    def train_model(rows, **overrides):
        source = write_jsonl(tmp_path / "rows.jsonl", rows)
        run_training(source, tmp_path / "out", fresh=True, **overrides)
        return read_latest_update(tmp_path / "out")

    return train_model
