"""Which rows a run selects, and in which order."""

import json
import logging

import pytest

from tests.support import make_rows, run_cli, run_training, select_results, write_csv


def get_holdout_loss(output, holdout):
    return json.loads(run_cli("predict", output, holdout, "--metrics").stdout)["log_loss"]


def test_a_file_sorted_by_label_is_shuffled(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    rows = make_rows(6000)
    holdout = write_csv(tmp_path / "holdout.csv", make_rows(4000, seed=1))
    run_training(write_csv(tmp_path / "plain.csv", rows), tmp_path / "plain")
    assert "shuffl" not in caplog.text
    path = write_csv(tmp_path / "sorted.csv", sorted(rows, key=lambda row: row["y"]))
    assert run_training(path, tmp_path / "sorted")["samples"] == 6000
    assert "is sorted by its label" in caplog.text
    expected = get_holdout_loss(tmp_path / "plain", holdout)
    assert get_holdout_loss(tmp_path / "sorted", holdout) == pytest.approx(expected, rel=0.03)
    assert run_training(path, tmp_path / "sorted")["new_samples"] == 0


def test_compare_shuffles_a_sorted_file_as_run_does(tmp_path):
    path = write_csv(tmp_path / "sorted.csv", sorted(make_rows(1000), key=lambda row: row["y"]))

    def get_loss(*flags):
        report = json.loads(run_cli("compare", path, "--models=auto", "--json", *flags).stdout)
        return report["models"][0]["log_loss"]

    assert get_loss() == pytest.approx(run_training(path)["log_loss"])
    assert get_loss("--set=train.shuffle=false") < 0.1


def test_other_files_keep_their_order(tmp_path):
    rows = sorted(make_rows(1000), key=lambda row: row["y"])
    two_changes = write_csv(tmp_path / "two.csv", [*rows, rows[0]])
    unshuffled = run_training(two_changes, train__shuffle=False)
    assert select_results(run_training(two_changes)) == select_results(unshuffled)
    one_change = write_csv(tmp_path / "one.csv", rows)
    assert run_training(one_change, train__shuffle=False)["log_loss"] < 0.1


def test_a_resume_between_epochs_selects_the_same_rows_after_a_file_grew(tmp_path):
    rows = make_rows(900)

    def train_twice(name, is_interrupted):
        first = write_csv(tmp_path / f"{name}1.csv", rows[:300])
        sources = [first, write_csv(tmp_path / f"{name}2.csv", rows[300:600])]
        run_training(sources, tmp_path / name, train__epochs=2 if is_interrupted else 3)
        write_csv(first, rows[:300] + rows[600:])
        return select_results(run_training(sources, tmp_path / name, train__epochs=3))

    assert train_twice("interrupted", True) == train_twice("uninterrupted", False)
