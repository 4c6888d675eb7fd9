"""The buffer of pending rows keeps each row's contents through growth and compaction."""

import numpy as np
import pytest

from connectors.data.from_python import decode_dicts
from pipeline.features.value_types import type_texts
from pipeline.join import pending
from pipeline.join.pending import PendingRowBuffer

pytestmark = pytest.mark.kernels

BLOCK_ROW_COUNT = 10
BLOCK_COUNT = 6
ROW_COUNT = BLOCK_COUNT * BLOCK_ROW_COUNT


def make_block(block_index):
    """Return the cells, texts and weights of rows with numbers, texts and varying widths."""
    rows = range(block_index * BLOCK_ROW_COUNT, (block_index + 1) * BLOCK_ROW_COUNT)
    samples = [
        {"number": row, "word": f" Wörd {row}"} | ({"digits": f"{row}.5"} if row % 3 else {})
        for row in rows
    ]
    cells = decode_dicts(samples).cells
    return cells, type_texts(cells), np.array(rows, float)


def describe_cell(cells, typed, cell):
    text = cells.texts[cell]
    if text < 0:
        return cells.fields[cell], cells.numbers[cell]
    normalized = typed.text[typed.text_starts[text] : typed.text_starts[text + 1]]
    value = repr(typed.values[text])
    return cells.fields[cell], cells.get_cell_text(cell), normalized.tobytes(), value


def describe_rows(cells, typed, weights):
    return [
        (weight, [describe_cell(cells, typed, cell) for cell in range(start, end)])
        for start, end, weight in zip(cells.starts, cells.ends, weights, strict=True)
    ]


def read_rows(buffer, start, end):
    return describe_rows(*buffer.select_rows(np.arange(start, end)))


@pytest.fixture
def blocks():
    return [make_block(index) for index in range(BLOCK_COUNT)]


@pytest.fixture
def expected_rows(blocks):
    return [row for block in blocks for row in describe_rows(*block)]


@pytest.fixture
def buffer(blocks, monkeypatch):
    """Holds `blocks`, which alternate between two streams."""
    monkeypatch.setattr(pending, "MOVE_CHUNK_LENGTH", 7)
    buffer = PendingRowBuffer(max_bytes=0)
    for index, block in enumerate(blocks):
        first_row = buffer.add_block(*block, {f"stream {index % 2}": {"line": index}})
        assert first_row == index * BLOCK_ROW_COUNT
    return buffer


def test_rows_are_selected_in_any_order(buffer, expected_rows):
    rows = [59, 0, 31, 31, 9, 10]
    assert describe_rows(*buffer.select_rows(np.array(rows))) == [expected_rows[i] for i in rows]


def test_compaction_drops_whole_blocks_and_keeps_the_other_rows(buffer, blocks, expected_rows):
    for oldest_row, first_row in ((9, 0), (15, 10), (40, 40)):
        buffer.drop_blocks_before(oldest_row, eager=True)
        assert buffer.first_row == first_row
        assert read_rows(buffer, first_row, ROW_COUNT) == expected_rows[first_row:]
    uncompacted = PendingRowBuffer(max_bytes=0)
    for block in blocks[4:]:
        uncompacted.add_block(*block, {})
    assert buffer.used_bytes == uncompacted.used_bytes


@pytest.mark.parametrize(("oldest_row", "first_row"), [(19, 0), (20, 20)])
def test_lazy_compaction_needs_to_free_a_third_of_the_rows(buffer, oldest_row, first_row):
    buffer.drop_blocks_before(oldest_row, eager=False)
    assert buffer.first_row == first_row


@pytest.mark.parametrize("oldest_row", [30, ROW_COUNT])
def test_row_numbers_continue_after_compaction(buffer, blocks, expected_rows, oldest_row):
    buffer.drop_blocks_before(oldest_row, eager=True)
    assert (buffer.used_bytes == 0) == (oldest_row == ROW_COUNT)
    assert buffer.add_block(*blocks[0], {}) == ROW_COUNT
    expected = expected_rows[oldest_row:] + expected_rows[:BLOCK_ROW_COUNT]
    assert read_rows(buffer, oldest_row, buffer.end_row) == expected


def test_rewind_positions_are_each_streams_first_needed_block(buffer):
    buffer.drop_blocks_before(20, eager=True)
    assert buffer.get_rewind_positions(35) == {"stream 1": {"line": 3}, "stream 0": {"line": 4}}
    assert buffer.get_rewind_positions(ROW_COUNT) == {}


def test_a_moved_block_keeps_its_rows_and_its_position(buffer, blocks, expected_rows):
    cells, typed, _ = blocks[1]
    assert buffer.move_block_to_end(10, cells, typed) == ROW_COUNT
    buffer.drop_blocks_before(ROW_COUNT, eager=True)
    assert read_rows(buffer, ROW_COUNT, buffer.end_row) == expected_rows[10:20]
    assert buffer.get_rewind_positions(ROW_COUNT) == {"stream 1": {"line": 1}}
