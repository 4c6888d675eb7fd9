"""The served loss with late labels, untrained models, and downsampled negatives."""

import csv
import json
import socket

import numpy as np
import pytest

from connectors.errors import UserError
from tests.join.helpers import SETTINGS, make_click_rows
from tests.storage.helpers import read_chunks
from tests.support import (
    connect_http_client,
    get_public_dataset,
    make_rows,
    read_json_lines,
    read_latest_update,
    run_cli,
    run_training,
    write_csv,
    write_jsonl,
)

UNDECODABLE_MESSAGES = [b"\xff\xfe broken %d" % index for index in range(500)]


def compute_margin(update, row):
    """Apply the scoring rule of docs/messages.md to a row of numbers."""
    fields = update["fields"]
    assert set(fields["type"]) == {"numeric"}
    values = np.clip([float(row[name]) for name in fields["name"]], fields["low"], fields["high"])
    return update["base"] + (values - fields["fill"]) @ fields["weight"]


def recompute_served_loss(updates, rows, labels, delay, end):
    """Return the loss of the 1,000 samples before `end`, under the updates at their arrival."""
    sample_counts = [update["samples"] for update in updates]
    losses = []
    for index in range(end - 1000, end):
        update = updates[np.searchsorted(sample_counts, index - delay + 1, "right") - 1]
        margin = compute_margin(update, rows[index])
        losses.append(np.logaddexp(0, -margin if labels[index] else margin))
    return np.mean(losses)


@pytest.mark.parametrize("interval", [250, 10_000])
def test_the_served_loss_uses_the_model_published_at_arrival(output, interval):
    path = get_public_dataset("electricity.csv")
    run_training(
        path, output, labels__positive="UP", labels__delay=2000, publish__every_samples=interval
    )
    updates = read_json_lines(output / "updates.jsonl")
    with open(path, newline="") as file:
        rows = list(csv.DictReader(file))
    labels = [row[updates[-1]["label"]] == "UP" for row in rows]
    for update in updates[:: -1 - len(updates) // 20]:
        if update["samples"] < interval + 3000:  # The window has samples from before any update.
            continue
        expected = recompute_served_loss(updates, rows, labels, 2000, update["samples"])
        assert update["served_log_loss"] == pytest.approx(expected, abs=1e-9)


def test_the_served_margins_of_a_join_survive_a_restart(tmp_path, output):
    samples, clicks = make_click_rows(3000)
    settings = SETTINGS | {
        "labels.source": str(write_jsonl(tmp_path / "labels", clicks)),
        "labels.wait": "499.5s",
        "publish.every_samples": 250,
    }
    for count in (2000, 3000):
        write_jsonl(tmp_path / "labels", clicks[: (count - 20) // 3])
        run_training(write_jsonl(tmp_path / "samples", samples[:count]), output, **settings)
    updates = read_json_lines(output / "updates.jsonl")
    labels = [index % 3 == 0 for index in range(3000)]
    expected = recompute_served_loss(updates, samples, labels, 500, updates[-1]["samples"])
    assert updates[-1]["served_log_loss"] == pytest.approx(expected, rel=0.01)


def test_a_join_publishes_nothing_during_its_first_wait(tmp_path, output, start_process):
    def run_join(count):
        samples, labels = make_click_rows(count)
        settings = SETTINGS | {"labels.source": str(write_jsonl(tmp_path / "labels", labels))}
        return run_training(write_jsonl(tmp_path / "samples", samples), output, **settings)

    summary = run_join(60)
    assert (summary["version"], summary["join"]["waiting"]) == (0, 60)
    assert read_chunks(output)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    start_process("serve", output, "--port", port)
    with connect_http_client(port) as client:
        assert client.post("/predict", json={"x": 1}).status_code == 503
    assert run_join(300)["samples"] == read_latest_update(output)["samples"] > 0


@pytest.mark.parametrize("flags", [["--until-end"], []], ids=["finite", "live"])
def test_a_topic_of_undecodable_messages_is_refused(kafka, output, flags):
    topic = kafka.create_filled_topic(UNDECODABLE_MESSAGES)
    result = run_cli("run", topic, "-o", output, "--set=publish.every_samples=7", *flags, status=2)
    assert "500 of 500 rows were rejected" in result.stderr
    assert not read_chunks(output)
    assert not any(path.stat().st_size for path in output.glob("*.jsonl"))


def test_invalid_messages_before_valid_ones_or_after_training_are_rejects(kafka, output):
    topic = kafka.create_filled_topic(UNDECODABLE_MESSAGES[:150] + make_rows(50))
    summary = run_training(topic, output, publish__every_samples=7)
    assert (summary["samples"], summary["rejected"]) == (50, 150)
    summary = run_training(kafka.send_rows(topic, UNDECODABLE_MESSAGES * 3), output)
    assert (summary["samples"], summary["rejected"]) == (50, 1650)


def make_downsampled_rows(count, seed):
    """Return rows with 5% of the negatives kept, the unsampled features, and the true rate."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(count, 3))
    probabilities = 1 / (1 + np.exp(3 - x @ [1, -0.5, 0.25]))
    labels = generator.random(count) < probabilities
    is_kept = labels | (generator.random(count) < 0.05)
    rows = [
        dict(zip("abc", features, strict=True)) | {"y": int(label)}
        for features, label in zip(x[is_kept].tolist(), labels[is_kept], strict=True)
    ]
    return rows, dict(zip("abc", x.T, strict=True)), probabilities.mean()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("mode", ["direct", "delay", "join"])
def test_downsampled_negatives_are_corrected(tmp_path, output, mode, seed):
    rows, columns, true_rate = make_downsampled_rows(1_000_000, seed)
    settings = {"labels.delay": 100} if mode == "delay" else {}
    if mode == "join":
        rows = [row | {"id": index, "t": 1e9 + index} for index, row in enumerate(rows)]
        clicks = [{"id": row["id"], "t": row["t"] + 5} for row in rows if row.pop("y")]
        settings = SETTINGS | {"labels.source": str(write_jsonl(tmp_path / "labels", clicks))}
    path = write_jsonl(tmp_path / "rows.jsonl", rows)
    run_training(
        path, output, labels__negative_sample_rate=0.05, metrics__window=20_000, **settings
    )
    update = read_latest_update(output)
    margins = update["intercept"] + sum(update["weights"][name] * columns[name] for name in columns)
    assert np.mean(1 / (1 + np.exp(-margins))) == pytest.approx(true_rate, rel=0.07)
    assert update["observed_rate"] == pytest.approx(true_rate, rel=0.07)


def test_predict_corrects_its_metrics_only_if_the_rate_is_given(tmp_path, output):
    rows, _, _ = make_downsampled_rows(20_000, seed=0)
    path = write_csv(tmp_path / "rows.csv", rows)
    run_training(path, output, labels__negative_sample_rate=0.05)
    update = read_latest_update(output)
    labels = np.array([row["y"] for row in rows])
    margins = np.array([compute_margin(update, row) for row in rows])
    losses = np.logaddexp(0, margins * (1 - 2 * labels))
    for flags, negative_weight in (([], 1), (["--set=labels.negative_sample_rate=0.05"], 20)):
        result = run_cli("predict", output, path, "--metrics", *flags)
        expected = np.average(losses, weights=np.where(labels, 1, negative_weight))
        assert json.loads(result.stdout)["log_loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("rate", [0, -0.5, 1.5])
def test_an_invalid_negative_sample_rate_is_refused(source, rate):
    with pytest.raises(UserError, match="labels.negative_sample_rate"):
        run_training(source, labels__negative_sample_rate=rate)
