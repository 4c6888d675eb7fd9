"""A run resumes its source and its epochs from the checkpoint, or refuses to."""

import pytest

from connectors.errors import UserError
from connectors.files.source import FileSource
from tests.support import (
    make_rows,
    read_json_lines,
    read_latest_update,
    run_cli,
    run_training,
    select_results,
    write_csv,
)

ROWS = make_rows(3000)


def test_only_the_new_rows_of_a_grown_file_are_learned(tmp_path, any_output):
    path = tmp_path / "rows.csv"
    settings = {"model__optimizer": "sgd", "model__batch_size": 64}
    path.write_text(write_csv(path, ROWS[:1000]).read_text().rstrip())
    run_training(path, any_output, **settings)
    summary = run_training(write_csv(path, ROWS), any_output, **settings)
    assert summary["new_samples"] == 2000
    assert select_results(summary) == select_results(run_training(path, **settings))
    idle_run = run_cli("run", path, "-o", any_output, "--set=model.optimizer=sgd")
    assert "no new samples" in idle_run.stderr


def test_a_file_resumes_past_an_oversized_line_and_an_unterminated_one(tmp_path):
    path = tmp_path / "rows.csv"
    output = tmp_path / "out"
    text = write_csv(path, ROWS[:300], lineterminator="\r\n").read_bytes() + b"x" * (30 << 20)
    for suffix in (b"\r\n1,2,cook,1", b"\r\n3,4,cook,0", b"\r\nbad\r\n5,6,cook,1"):
        text += suffix
        path.write_bytes(text)
        assert select_results(run_training(path, output)) == select_results(run_training(path))
    rejects = read_json_lines(output / "rejects.jsonl")
    assert [reject["position"]["line"] for reject in rejects] == [302, 305]
    path.write_bytes(text + b"0\r\n7,8,cook,0\r\n")
    assert run_training(path, output)["new_samples"] == 1  # The extended line is not learned again.


def test_a_run_that_contradicts_the_checkpoint_is_refused(tmp_path):
    path = write_csv(tmp_path / "rows.csv", ROWS)
    output = tmp_path / "out"
    stored = run_training(path, output)
    cases = {
        "--continue.*--fresh": (write_csv(tmp_path / "other.csv", ROWS), {}),
        "model.optimizer=auto": (path, {"model__optimizer": "sgd"}),
        "features.scale=true": (path, {"features__scale": False}),
        "positive class is '1'": (path, {"labels__positive": "0"}),
        "predicts 'y'": (path, {"labels__field": "job"}),
    }
    for message, (source, settings) in cases.items():
        with pytest.raises(UserError, match=message):
            run_training(source, output, **settings)
    for rows in (ROWS[:-1], [ROWS[1], ROWS[0], *ROWS[2:]]):
        with pytest.raises(UserError, match="has changed"):
            run_training(write_csv(path, rows), output)
    assert select_results(read_latest_update(output)) == select_results(stored)


def test_other_weights_survive_a_change_of_fields(tmp_path):
    path = write_csv(tmp_path / "rows.csv", ROWS[:-1])
    output = tmp_path / "out"
    run_training(path, output, features__ignore="b")
    before = read_latest_update(output)["weights"]
    run_training(
        write_csv(path, ROWS),
        output,
        features__ignore="job",
        features__crosses=[["a", "b"]],
        metrics__window=10,
    )
    after = read_latest_update(output)["weights"]
    assert list(after) == ["a", "b"]
    assert after["a"] == pytest.approx(before["a"], rel=0.05)


def test_epochs_resume_at_an_epoch_boundary(tmp_path, any_output):
    path = write_csv(tmp_path / "rows.csv", ROWS)
    run_training(path, any_output, train__epochs=2, train__shuffle=True)
    resumed = run_training(path, any_output, train__epochs=5, train__shuffle=True)
    expected = run_training(path, train__epochs=5, train__shuffle=True)
    assert select_results(resumed) == select_results(expected)
    assert resumed["epoch_losses"] == expected["epoch_losses"]


def test_the_source_decides_whether_it_continues_a_checkpoint(source, output, monkeypatch):
    run_training(source, output)
    monkeypatch.setattr(FileSource, "is_continuation_of", lambda *_: False)
    with pytest.raises(UserError, match="--continue"):
        run_training(source, output)


def test_a_pipe_is_refused_for_several_epochs(source, output):
    arguments = ("run", "-", "-o", output, "--set=train.epochs=2")
    refusal = run_cli(*arguments, input=source.read_text(), status=2)
    assert "standard input cannot be read again" in refusal.stderr
