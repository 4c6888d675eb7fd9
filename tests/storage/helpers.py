"""Reads the checkpoint of an output directory."""

import contextlib
import sqlite3

from pipeline.storage.checkpoint_chunks import CheckpointChunker
from pipeline.storage.checkpoint_codec import decode_checkpoint
from tests.support import ROOT

STORES = ROOT / "tests/stored/0.2.0"


def read_chunks(output_directory):
    with contextlib.closing(sqlite3.connect(output_directory / "checkpoint.db")) as database:
        return dict(database.execute("select key, value from chunks"))


def read_checkpoint(output_directory):
    return decode_checkpoint(CheckpointChunker().load_parts(read_chunks(output_directory)))
