"""A checkpoint survives encoding and chunking, and its stored layout does not change unnoticed."""

import json
import shutil

import numpy as np
import pytest

from connectors.errors import CorruptDataError
from pipeline.storage.checkpoint_chunks import CHUNK_BYTES, CheckpointChunker
from pipeline.storage.checkpoint_codec import convert_to_tree, decode_checkpoint, encode_checkpoint
from tests.storage.helpers import STORES, read_checkpoint
from tests.support import make_rows, run_training, write_csv

pytestmark = pytest.mark.kernels

STRATEGY_SETTINGS = {
    "streaming": {"challengers": [{"optimizer": "ftrl"}], "features.crosses": [["a", "job"]]},
    "epochs": {"train.epochs": 2},
    "join": {"labels.delay": "50"},
}
# As `name:type@offset`, and the item size. A change needs a new format version and a migration.
STORED_DTYPES = {
    "field table": (
        "key:<u8@0 hash:<u4@8 type:|i1@12 declared:|b1@13 sparse:|b1@14 values:|u1@15 slot:<i4@16 "
        "distinct:<i2@20 unit:<u2@22 pending:<i2@24 due:<i2@26 always_sparse:|b1@28 numbers:|u1@29 "
        "codes:|u1@30 dates:|u1@31 fill:<f8@32 inverse:<f8@40 low:<f8@48 high:<f8@56 mean:<f8@64 "
        "reach:<f8@72 sum:<f8@80 squares:<f8@88 present:<i8@96 first:<i8@104 count:<f8@112 "
        "variance:<f8@120 left:<u8@128 right:<u8@136",
        144,
    ),
    "metrics totals": (
        "count:<i8@0 drifts:<i8@8 since_drift:<i8@16 switches:<i8@24 weight:<f8@32 loss:<f8@40 "
        "correct:<f8@48 positive:<f8@56 last_label:<f8@64 drift_mean:<f8@72 drift_sum:<f8@80 "
        "drift_least:<f8@88",
        96,
    ),
    "join counters": (
        "forgotten:<i8@0 expired:<i8@8 entries:<i8@16 since_label:<i8@24 stalled:<i8@32 "
        "waiting:<i8@40 joined:<i8@48 timed_out:<i8@56 early_labels:<i8@64 duplicate_labels:<i8@72 "
        "late_labels:<i8@80 unknown_labels:<i8@88 duplicate_samples:<i8@96 usual_gap:<f8@104 "
        "longest_gap:<f8@112",
        120,
    ),
    "join entries": ("id:<i8@0 time:<f8@8 stream:<i8@16 number:<i8@24", 32),
}


def train_checkpoint(directory, strategy):
    source = write_csv(directory / "rows.csv", make_rows(300))
    run_training(source, directory / "out", **STRATEGY_SETTINGS[strategy])
    return read_checkpoint(directory / "out")


def describe_dtype(dtype):
    fields = (f"{name}:{field[0].str}@{field[1]}" for name, field in dtype.fields.items())
    return " ".join(fields), dtype.itemsize


def describe_checkpoint(checkpoint):
    """Return a text that covers every value, and each array's dtype and shape."""

    def describe_array(array):
        columns = [array[name] for name in array.dtype.names] if array.dtype.names else [array]
        return [array.dtype.descr, array.shape, [column.tobytes().hex() for column in columns]]

    return json.dumps(convert_to_tree(checkpoint), default=describe_array)


def assert_round_trip(checkpoint):
    chunks = CheckpointChunker().compute_changes(encode_checkpoint(checkpoint))
    decoded = decode_checkpoint(CheckpointChunker().load_parts(chunks))
    assert describe_checkpoint(decoded) == describe_checkpoint(checkpoint)


@pytest.mark.parametrize("strategy", STRATEGY_SETTINGS)
def test_a_checkpoint_round_trips(tmp_path, strategy):
    checkpoint = train_checkpoint(tmp_path, strategy)
    assert checkpoint.model_set.main.metrics.totals["count"] == 300
    assert (checkpoint.strategy.join is not None) == (strategy == "join")
    assert (checkpoint.strategy.epoch_round is not None) == (strategy == "epochs")
    assert_round_trip(checkpoint)


def test_a_migrated_checkpoint_with_pending_samples_round_trips(tmp_path):
    checkpoint = read_checkpoint(shutil.copytree(STORES / "join_negative", tmp_path / "stored"))
    checkpoint.settings = train_checkpoint(tmp_path, "streaming").settings
    assert checkpoint.strategy.join.pending_count > 0
    assert_round_trip(checkpoint)


def test_the_stored_dtypes_are_unchanged(tmp_path):
    checkpoint = train_checkpoint(tmp_path, "join")
    model = checkpoint.model_set.main
    entries = checkpoint.strategy.join.entries
    page = entries.pages["0"]
    arrays = {
        "field table": model.encoder.field_table,
        "metrics totals": model.metrics.totals,
        "join counters": entries.counters,
        "join entries": page.entries,
    }
    assert {name: describe_dtype(array.dtype) for name, array in arrays.items()} == STORED_DTYPES
    assert (page.scores.dtype, page.states.dtype) == (np.float64, np.uint8)


def test_a_checkpoint_that_violates_the_schema_is_corrupt():
    with pytest.raises(CorruptDataError, match="does not match its schema"):
        decode_checkpoint({"state": b'{"settings": null, "version": "one"}'})


def test_only_changed_chunks_are_written_and_surplus_ones_are_deleted():
    chunker = CheckpointChunker()
    chunks = chunker.compute_changes({"part": bytes(3 * CHUNK_BYTES)})
    data = bytes(CHUNK_BYTES) + b"changed"
    changes = chunker.compute_changes({"part": data})
    is_deleted = {
        key.rpartition("/")[2]: chunk is None for key, chunk in changes.items() if "/part/" in key
    }
    assert is_deleted == {"1": False, "2": True}
    assert CheckpointChunker().load_parts(chunks | changes) == {"part": data}


def test_chunks_without_a_manifest_are_corrupt():
    with pytest.raises(CorruptDataError, match="2 chunks but no manifest"):
        CheckpointChunker().load_parts({"0123abcd/part/0": b"", "0123abcd/part/1": b""})
