"""A resumed run keeps the stored settings, unless it overrides them."""

import logging

import pytest

from connectors.errors import UserError
from pipeline.storage.checkpoint_chunks import CheckpointChunker
from tests.storage.helpers import read_checkpoint, read_chunks
from tests.support import (
    read_latest_update,
    run_cli,
    run_training,
    select_results,
    write_csv,
    write_jsonl,
)
from tests.training.helpers import RESUME_ROWS

SETTINGS = {
    "features.ignore": ["outcome"],
    "features.crosses": [["a", "job"]],
    "labels.weight": "w",
    "labels.positive_weight": 2,
    "model.name": "churn",
    "model.optimizer": "sgd",
    "model.learning_rate": 0.05,
    "source.time_field": "t",
    "challengers": [{"optimizer": "ftrl", "l1": 1}],
}


def test_omitted_settings_keep_their_stored_values(source, output, caplog):
    caplog.set_level(logging.INFO)
    run_training(source, output, **SETTINGS)
    resumed = run_training(write_csv(source, RESUME_ROWS), output)
    expected = run_training(source, **SETTINGS)
    assert select_results(resumed) == select_results(expected)
    assert resumed["challengers"] == expected["challengers"]
    assert read_latest_update(output)["model"] == "churn"
    assert "outcome" in read_latest_update(output)["ignored"]
    assert run_training(source, output, **SETTINGS)["version"] == resumed["version"]
    assert "changes from" not in caplog.text


def test_a_change_is_logged_and_stored_and_resets_are_explicit(source, output, caplog):
    caplog.set_level(logging.INFO)
    run_training(source, output, **SETTINGS)
    resets = {"features.ignore": [], "challengers": [], "labels.positive_weight": "null"}
    run_training(source, output, **resets)
    assert 'features.ignore changes from ["outcome"] to []' in caplog.text
    assert "labels.positive_weight changes from 2.0 to 1.0" in caplog.text
    assert run_training(write_csv(source, RESUME_ROWS), output)["challengers"] == {}
    assert "outcome=left" in read_latest_update(output)["weights"]
    assert read_latest_update(output)["weight"] == "w"


def test_a_config_file_overrides_only_its_own_keys(source, output, tmp_path):
    run_training(source, output, **SETTINGS)
    path = tmp_path / "config.yaml"
    path.write_text("features:\nlabels: {weight: null}\nmodel: {learning_rate: 0.2}\n")
    run_cli("run", source, "-o", output, "-c", path)
    values = read_checkpoint(output).settings.values
    assert values["features.ignore"] == ["outcome"]
    assert values["labels.weight"] is None
    assert (values["model.optimizer"], values["model.learning_rate"]) == ("sgd", 0.2)
    failure = run_cli("run", source, "-o", tmp_path / "new", "-c", path, status=2)
    assert "auto finds its own learning_rate" in failure.stderr


def test_fresh_inherits_no_settings(source, output):
    run_training(source, output, **SETTINGS)
    assert select_results(run_training(source, output, fresh=True)) == select_results(
        run_training(source)
    )


def test_no_credential_is_stored(source, output, monkeypatch):
    monkeypatch.setenv("SGDSTREAM_KAFKA_PASSWORD", "secret-1")
    run_training(source, output, kafka__key_password="secret-2", **SETTINGS)
    state = CheckpointChunker().load_parts(read_chunks(output))["state"]
    assert b"features.ignore" in state
    assert b"secret" not in state


def test_a_join_resumes_from_its_stored_settings(tmp_path, output, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples = [{"id": index, "t": row["t"], "a": row["a"]} for index, row in enumerate(RESUME_ROWS)]
    labels = [
        {"id": index, "t": row["t"] + 9, "y": row["y"]} for index, row in enumerate(RESUME_ROWS)
    ]
    settings = {
        "labels.source": "labels.jsonl",
        "labels.key": "id",
        "labels.wait": "60s",
        "labels.on_timeout": "drop",
        "source.time_field": "t",
    }
    source = write_jsonl(tmp_path / "samples.jsonl", samples[:1000])
    write_jsonl(tmp_path / "labels.jsonl", labels[:990])
    assert run_training(source, output, **settings)["join"]["waiting"] == 10
    monkeypatch.chdir(output)
    with pytest.raises(UserError, match="The checkpoint sets .*labels.source"):
        run_training(source, output, labels__delay="5")
    write_jsonl(source, samples)
    write_jsonl(tmp_path / "labels.jsonl", labels)
    assert run_training(source, output, labels__wait="90s")["samples"] == len(RESUME_ROWS)
