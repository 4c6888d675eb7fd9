"""The join over several files, which are merged by event time."""

import threading

import pytest

from connectors.errors import UserError
from pipeline import factory
from pipeline.join.merged_files import MergedFilesInput
from pipeline.training.delayed_labels import DelayedLabelStrategy
from tests.join.helpers import (
    SETTINGS,
    YEAR,
    get_outcome,
    make_click_rows,
    select_before,
    write_parts,
)
from tests.support import make_settings, run_training, write_jsonl

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("block_size", [4000, 1 << 19])
def test_overlapping_files_are_merged_by_time(run_join, tmp_path, use_small_blocks, block_size):
    samples, labels = make_click_rows(12_000)
    expected = get_outcome(run_join(samples, labels))
    use_small_blocks(block_size)
    for seconds in (5000, 5001, 20_000):
        source = write_parts(
            tmp_path, "host", select_before(samples, seconds), lambda index: index % 3
        )
        clicks = write_parts(
            tmp_path, "clicks", select_before(labels, seconds), lambda index: index % 2
        )
        summary = run_training(source, tmp_path / "out", labels__source=clicks, **SETTINGS)
    assert get_outcome(summary) == expected
    assert get_outcome(run_training(source, labels__source=clicks, **SETTINGS)) == expected


def test_consecutive_files_are_opened_in_turn(run_join, tmp_path, monkeypatch):
    samples, labels = make_click_rows(6000)
    for row in samples[498:500]:  # At the end of a file.
        row["t"] += YEAR
    expected = get_outcome(run_join(samples, labels))
    open_counts = []
    open_next_stream = MergedFilesInput.open_next_stream

    def record_open(join_input):
        open_next_stream(join_input)
        open_counts.append(len(join_input.streams))

    monkeypatch.setattr(MergedFilesInput, "open_next_stream", record_open)
    source = write_parts(tmp_path, "day", samples, lambda index: 99 - index // 250)
    summary = run_training(source, labels__source=str(tmp_path / "labels"), **SETTINGS)
    assert get_outcome(summary) == expected
    assert len(open_counts) == 24
    assert max(open_counts) <= 2


def test_a_slow_file_does_not_retain_the_rows_of_others(run_join, tmp_path, use_small_blocks):
    samples, labels = make_click_rows(60_000)
    expected = get_outcome(run_join(samples, labels))
    use_small_blocks(40_000)
    settings = SETTINGS | {"labels.source": str(tmp_path / "labels"), "labels.memory_mb": 7}
    for count in (50_010, 60_000):
        source = write_parts(tmp_path, "host", samples[:count], lambda index: int(index % 200 == 0))
        write_jsonl(tmp_path / "labels", select_before(labels, count + 100 * (count == 60_000)))
        summary = run_training(source, tmp_path / "out", **settings)
    assert get_outcome(summary) == expected


def test_a_stopped_merge_of_files_resumes_exactly(run_join, tmp_path, monkeypatch):
    samples, labels = make_click_rows(9000)
    expected = get_outcome(run_join(samples, labels))
    source = write_parts(tmp_path, "host", samples, lambda index: index // 2000 * 2 + index % 2)
    settings = SETTINGS | {"labels.source": str(tmp_path / "labels"), "publish.every_samples": 1300}
    stop_event = threading.Event()
    process_next_rows = DelayedLabelStrategy.process_next_rows

    def process_then_stop(strategy, max_samples, timeout):
        sample_count = strategy.model_set.sample_count
        process_next_rows(strategy, max_samples, timeout)
        if strategy.model_set.sample_count > sample_count:
            stop_event.set()

    with monkeypatch.context() as patch:
        patch.setattr(DelayedLabelStrategy, "process_next_rows", process_then_stop)
        for _ in range(6):
            stop_event.clear()
            partial = factory.run_training(
                make_settings(source, tmp_path / "out", **settings), stop_event
            )
    assert 0 < partial["samples"] < expected["samples"]
    assert get_outcome(run_training(source, tmp_path / "out", **settings)) == expected


def test_a_deleted_file_of_pending_samples_can_be_accepted(tmp_path):
    samples, labels = make_click_rows(900)
    settings = SETTINGS | {"labels.source": str(write_jsonl(tmp_path / "labels", labels[:-7]))}
    source = write_parts(tmp_path, "host", samples, lambda index: int(index >= 890))
    before = run_training(source, tmp_path / "out", **settings)
    (tmp_path / "host1.jsonl").unlink()
    with pytest.raises(UserError, match="10 pending samples.*pass --continue"):
        run_training(source, tmp_path / "out", **settings)
    summary = run_training(source, tmp_path / "out", continue_from_new_source=True, **settings)
    assert (summary["join"]["lost_samples"], summary["checksum"]) == (10, before["checksum"])
