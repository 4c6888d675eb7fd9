"""The command line: error messages, exit statuses, the default config and signals."""

import json
import signal

import pytest

from tests.broker import find_free_port
from tests.support import read_latest_update, run_cli, wait_until


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["run", "missing.csv"], 2, "no such file: missing.csv"),
        (["run", "river:Phishing", "--label", "lable"], 2, "did you mean 'label'"),
        (["run", "river:Phising"], 2, "river:Phishing"),
        (
            ["run", "river:Phishing", "--set", "model.optimiser=sgd"],
            2,
            "did you mean model.optimizer",
        ),
        (["run", "river:Phishing", "--set", "model.l2=-1"], 2, "model.l2"),
        (["run", "kafka://user:secret@127.0.0.1/topic"], 2, "no credentials"),
        (["run", f"kafka://127.0.0.1:{find_free_port()}/topic"], 1, "cannot reach a Kafka broker"),
        (["run"], 2, "name a source"),
        (["subscribe", "nowhere", "--latest"], 2, "holds no model"),
        (["replay", "river:Phishing", "samples"], 2, "kafka://HOST:PORT/TOPIC"),
    ],
)
def test_an_error_prints_one_line_that_names_the_cause(tmp_path, arguments, status, cause):
    stderr = run_cli(*arguments, status=status, cwd=tmp_path).stderr
    (message,) = [line for line in stderr.splitlines() if not line.startswith("compiling")]
    assert cause in message
    assert "secret" not in stderr


def test_a_mistyped_topic_is_not_created(kafka):
    topic = kafka.make_url()
    assert "there is no topic" in run_cli("run", topic, status=2).stderr
    assert topic.rpartition("/")[2] not in kafka.admin.list_topics().topics


def test_flags_override_the_default_config_which_is_read_only_without_a_source(tmp_path):
    (tmp_path / "config.yaml").write_text(
        "source: river:Phishing\noutput: out\nmodel: {name: file}\nlabels: {positive: no}"
    )
    summary = json.loads(run_cli("run", "river:Phishing", "--json", cwd=tmp_path).stdout)
    assert summary["version"] == 0
    run_cli("run", "--set", "model.name=flag", cwd=tmp_path)
    update = read_latest_update(tmp_path / "out")
    assert update["model"] == "flag"
    assert update["positive"] == "no"


def test_sigint_publishes_what_was_learned(tmp_path, start_process):
    options = ["--rate=100", "--json", "--set=publish.every_seconds=600"]
    trainer = start_process("run", "river:Phishing", "-o", tmp_path, *options)
    wait_until(lambda: "rolling loss" in trainer.read_stderr())
    trainer.send_signal(signal.SIGINT)
    assert trainer.wait(30) == 0
    sample_count = json.load(trainer.stdout)["samples"]
    assert 0 < sample_count < 1250
    assert read_latest_update(tmp_path)["samples"] == sample_count
