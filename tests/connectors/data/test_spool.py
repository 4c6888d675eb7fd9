"""Epochs and shuffling through the spool."""

from connectors.data import spool
from tests.support import make_rows, read_latest_update, run_training, select_results, write_csv


def test_epochs_keep_the_spelling_of_the_label(tmp_path):
    rows = [row | {"y": "+1" if row["y"] else "-1"} for row in make_rows(300)]
    run_training(write_csv(tmp_path / "rows.csv", rows), tmp_path / "out", train__epochs=2)
    assert read_latest_update(tmp_path / "out")["positive"] == "+1"


def test_sorted_file_logs_a_warning_and_can_be_shuffled_on_disk(tmp_path, monkeypatch, caplog):
    path = write_csv(tmp_path / "sorted.csv", sorted(make_rows(20_000), key=lambda row: row["y"]))
    assert (
        run_training(path, train__shuffle=False)["log_loss"] < 0.1
        and "train.shuffle" in caplog.text
    )
    caplog.clear()
    in_memory = run_training(path, train__shuffle=True, train__epochs=2)
    assert in_memory["samples"] == 20_000 and in_memory["log_loss"] > 0.4 and not caplog.text
    monkeypatch.setattr(spool, "MEMORY_BYTES", 20_000)
    monkeypatch.setattr(spool, "MAX_BUCKETS", 8)
    assert select_results(
        run_training(path, train__shuffle=True, train__epochs=2)
    ) == select_results(in_memory)
    assert (
        run_training(path, train__shuffle=True, train__epochs=2, train__seed=1)["checksum"]
        != in_memory["checksum"]
    )
