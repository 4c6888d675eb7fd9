"""The contract that every decoder meets."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from connectors.data.block import DecodeHints
from connectors.files.source import FileSource
from connectors.formats.csv import CsvDecoder
from connectors.formats.csv_dialect import Dialect, ReadOptions
from connectors.formats.framing import create_batch
from connectors.formats.json import JsonDecoder
from connectors.formats.libsvm import LibsvmDecoder
from tests.connectors.helpers import list_cells

pytestmark = pytest.mark.kernels

DIALECT = Dialect(",", ["a", "b"], 0)
ROW_NAMES_DIALECT = Dialect(",", ["a", "b"], 0, has_row_names=True)
# A decoder and the arguments of `create_batch`. In each, the second of three records is invalid.
CASES = {
    "json": (JsonDecoder(), [b'{"a": 1, "b": "x"}\n{"a"\n{"a": 1, "a": 2}\n']),
    "libsvm": (LibsvmDecoder(), [b"1 3:0.5\n1 3\nspam 2:?\n"]),
    "numeric csv": (CsvDecoder(DIALECT), [b"1,2\n3\n4.5,6\n", ",", 2]),
    "mixed csv": (CsvDecoder(DIALECT), [b'1,x\n3\nNA, "y"\n', ",", 2]),
    "row names": (CsvDecoder(ROW_NAMES_DIALECT), [b"r1,1,2\nr2,3\nr3,4,5\n", ",", 3]),
}


@pytest.fixture(scope="module")
def worker_process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        yield executor


def describe_block(block):
    rows = list_cells(block.cells, block.field_names)
    return rows, block.problems, block.origin.get_row_position(2), block.times.tolist()


def decode_read_only(decoder, batch, hints):
    records = batch.records
    for array in (records.data, records.starts, records.ends, batch.cell_counts, batch.times):
        array.flags.writeable = False
    return decoder.decode(batch, hints)


@pytest.mark.parametrize("case", CASES)
def test_decoder_runs_in_another_process_on_read_only_arrays(worker_process, case):
    decoder, arguments = CASES[case]
    batch = create_batch(*arguments)
    batch.times = np.arange(3.0)
    hints = DecodeHints(frozenset("ab"), min_table_bytes=0)
    block = worker_process.submit(decode_read_only, decoder, batch, hints).result()
    assert describe_block(block) == describe_block(decoder.decode(batch, hints))
    assert len(block) == 3 and list(block.problems) == [1]


@pytest.mark.parametrize("case", CASES)
def test_decoding_does_not_modify_the_decoder_or_the_batch(case):
    decoder, arguments = CASES[case]
    batch = create_batch(*arguments)
    serialized = pickle.dumps((decoder, batch))
    decoder.decode(batch, DecodeHints(frozenset("ab"), min_table_bytes=0))
    assert pickle.dumps((decoder, batch)) == serialized


def test_task_of_a_file_source_is_picklable(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("a,y\n1.5,1\n2.5,0\n")
    (task,) = FileSource([str(path)], ReadOptions()).read({}, DecodeHints())
    actual = pickle.loads(pickle.dumps(task))()
    expected = task()
    assert list_cells(actual.cells, ["a", "y"]) == list_cells(expected.cells, ["a", "y"])
    assert actual.origin.get_resume_positions(2) == expected.origin.get_resume_positions(2)
