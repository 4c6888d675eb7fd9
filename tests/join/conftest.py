import sys

import pytest

from tests.join.helpers import SETTINGS
from tests.support import run_training, write_jsonl


@pytest.fixture
def run_join(tmp_path):
    """Write the samples and the labels to files, and train on them with SETTINGS."""

    def train_on_rows(samples, labels, output=None, write=write_jsonl, **overrides):
        label_path = write_jsonl(tmp_path / "labels", labels)
        settings = SETTINGS | {"labels.source": str(label_path)} | overrides
        return run_training(write(tmp_path / "samples", samples), output, **settings)

    return train_on_rows


@pytest.fixture
def use_small_blocks(monkeypatch):
    def set_block_size(byte_count):
        targets = [
            (module, constant)
            for name, module in list(sys.modules.items())
            for constant in ("HEAD_BYTES", "CHUNK_BYTES")
            if name.startswith(("connectors.formats", "connectors.files"))
            and hasattr(module, constant)
        ]
        assert targets
        for module, constant in targets:
            monkeypatch.setattr(module, constant, byte_count)

    return set_block_size
