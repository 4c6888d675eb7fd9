"""The HTTP routes, the trainer's metrics, and the dashboard in a real browser."""

import json
import shutil
import signal
import subprocess
import time
from datetime import datetime

import pytest
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from pipeline import Subscriber
from tests.broker import find_free_port
from tests.flipped_labels import FLIP_INDEX, make_flipped_rows
from tests.support import (
    ROOT,
    connect_http_client,
    make_rows,
    read_latest_update,
    require_tool,
    run_training,
    wait_until,
    write_jsonl,
)

ROWS = make_rows(2000)
OFFLINE_BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]
HTML_NAME = "<img src=x onerror=alert(1)>"  # The dashboard must display it as text.
ALARM_NAMES = [
    *("label_shift", "loss_jump", "label_leak", "feature_shift"),
    *("worse_than_baseline", "high_reject_rate", "labels_stalled"),
]
NORMAL_GAUGES = dict.fromkeys([*ALARM_NAMES, "held", "held_seconds"], 0)
# By request body, the expected status and a fragment of the reason.
INVALID_REQUESTS = {
    b"{": (400, "JSON"),
    b"[1]": (400, "object"),
    b'{"a":' + b"[" * 9000: (400, "JSON"),
    b'{"a": "lots"}': (422, "numeric field 'a'"),
    b'[{}, {"a": 1e308}]': (422, "sample 1"),
    b"[" + b"{}," * 100_000 + b"{}]": (413, "100,000"),
    b" " * (17 << 20): (413, "16 MiB"),
}


@pytest.fixture
def client(tmp_path, start_process):
    """An HTTP client of a server for `tmp_path / "out"`, with the attribute `server_process`."""
    port = find_free_port()
    process = start_process("serve", tmp_path / "out", "--port", port)
    with connect_http_client(port) as http_client:
        http_client.server_process = process
        yield http_client


@pytest.fixture
def page():
    require_tool(shutil.which("chromium"), "the dashboard's test needs Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=OFFLINE_BROWSER_FLAGS
        )
        yield browser.new_page()


def train_with_drift_and_late_labels(directory):
    rows = list(enumerate(make_rows(30_000)))
    samples = [
        {HTML_NAME: row["a"] * (9 if index < 25_000 else -9), "id": index, "t": index}
        for index, row in rows
    ]
    labels = [{"id": index, "t": index + 1, "y": row["a"] > 5} for index, row in rows]
    run_training(
        write_jsonl(directory / "samples", samples),
        directory / "out",
        publish__every_samples=500,
        challengers=[{"name": HTML_NAME, "optimizer": "sgd"}],
        labels__source=str(write_jsonl(directory / "labels", labels)),
        labels__key="id",
        labels__wait="5s",
        labels__on_timeout="drop",
        source__time_field="t",
    )


def read_health_gauges(client, prefix):
    """Return each alarm's gauge by alarm name, and the gauges `held` and `held_seconds`."""
    return {
        sample.labels.get("name", sample.name.removeprefix(prefix)): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
        if sample.name.startswith((f"{prefix}alarm", f"{prefix}held"))
    }


def train_until_held(directory):
    """Return the last update of a run that ends held."""
    source = write_jsonl(directory / "rows.jsonl", make_flipped_rows())
    run_training(source, directory / "out", publish__every_samples=1000)
    return read_latest_update(directory / "out")


def test_the_routes_before_and_after_the_first_model(client, tmp_path):
    assert client.post("/predict", json={}).status_code == 503
    assert client.get("/health").status_code == 503
    run_training(write_jsonl(tmp_path / "rows.jsonl", ROWS), tmp_path / "out")
    wait_until(lambda: client.get("/health").status_code == 200)
    with Subscriber(tmp_path / "out") as subscriber:
        expected = subscriber.predict_proba_many(ROWS).tolist()
    assert client.post("/predict", json=ROWS[0] | {"jbo": 1}).json() == {
        "probability": pytest.approx(expected[0]),
        "version": subscriber.version,
        "unknown_fields": ["jbo"],
    }
    assert client.post("/predict", json=ROWS).json()["probabilities"] == expected
    for body, (status, reason) in INVALID_REQUESTS.items():
        response = client.post("/predict", content=body)
        assert response.status_code == status
        assert reason in response.json()["detail"]
    metrics = client.get("/metrics").text
    assert "sgdstream_predictions_total 2001" in metrics
    assert f"sgdstream_refusals_total {len(INVALID_REQUESTS) + 1}" in metrics
    assert "sgdstream_model_age_seconds" in metrics
    assert read_health_gauges(client, "sgdstream_model_") == NORMAL_GAUGES
    assert client.get("/health").json()["alarms"] == []
    assert client.get("/health").json()["held_since"] is None
    operation = client.get("/openapi.json").json()["paths"]["/predict"]["post"]
    assert "requestBody" in operation
    assert operation["operationId"] == "predict_predict_post"
    client.server_process.send_signal(signal.SIGTERM)
    assert client.server_process.wait(30) == 0


def test_health_and_metrics_report_alarms_and_a_hold(client, tmp_path):
    assert read_health_gauges(client, "sgdstream_model_") == NORMAL_GAUGES
    update = train_until_held(tmp_path)
    wait_until(lambda: client.get("/health").json()["version"] == update["version"])
    alarm_names = sorted(alarm["name"] for alarm in update["alarms"])
    assert "loss_jump" in alarm_names
    response = client.get("/health")
    assert response.status_code == 200
    assert response.json()["alarms"] == alarm_names
    assert response.json()["held_since"] == update["held_since"]

    hold_start_time = datetime.fromisoformat(update["held_since"]).timestamp()
    min_held_seconds = time.time() - hold_start_time
    gauges = read_health_gauges(client, "sgdstream_model_")
    assert min_held_seconds <= gauges.pop("held_seconds") <= time.time() - hold_start_time
    assert gauges == {name: name in alarm_names for name in ALARM_NAMES} | {"held": 1}


def test_an_update_of_0_2_0_has_no_alarms_and_no_hold(client, tmp_path):
    shutil.copytree(ROOT / "tests/stored/0.2.0/auto", tmp_path / "out")
    wait_until(lambda: client.get("/health").status_code == 200)
    assert client.get("/health").json()["alarms"] == []
    assert client.get("/health").json()["held_since"] is None
    assert read_health_gauges(client, "sgdstream_model_") == NORMAL_GAUGES


def test_the_trainer_exports_alarms_and_a_hold(tmp_path, start_process):
    port = find_free_port()
    options = [f"--set=metrics.port={port}", "--set=publish.every_samples=1000"]
    trainer = start_process("run", "-", "-o", tmp_path / "out", *options, stdin=subprocess.PIPE)

    def send_rows(rows):
        trainer.stdin.write("".join(f"{json.dumps(row)}\n" for row in rows))
        trainer.stdin.flush()

    rows = make_flipped_rows()
    with connect_http_client(port) as client:
        assert read_health_gauges(client, "sgdstream_trainer_") == NORMAL_GAUGES
        send_rows(rows[:FLIP_INDEX])
        expected_line = f"sgdstream_trainer_samples_total {FLIP_INDEX}.0"
        wait_until(lambda: expected_line in client.get("/metrics").text)
        assert read_health_gauges(client, "sgdstream_trainer_") == NORMAL_GAUGES
        send_rows(rows[FLIP_INDEX:])
        wait_until(lambda: read_health_gauges(client, "sgdstream_trainer_")["held"])
        gauges = read_health_gauges(client, "sgdstream_trainer_")
    assert gauges["loss_jump"] == 1
    assert gauges["label_leak"] == 0
    assert 0 < gauges["held_seconds"] < 60


def test_active_and_standby_trainers_export_metrics(kafka, start_process):
    source = kafka.create_filled_topic([*ROWS, b"invalid"])
    output = kafka.make_url()

    def start_trainer_and_wait_for_metrics(*expected_lines):
        port = find_free_port()
        start_process("run", source, "-o", output, f"--set=metrics.port={port}")
        with connect_http_client(port) as client:
            for line in expected_lines:
                wait_until(
                    lambda line=line: f"sgdstream_trainer_{line}" in client.get("/metrics").text
                )

    start_trainer_and_wait_for_metrics(
        "standby 0.0", "rejects_total 1.0", "lag 0.0", "last_commit_timestamp_seconds 1"
    )
    start_trainer_and_wait_for_metrics("standby 1.0")


def test_the_dashboard_renders_each_state(page, client, tmp_path):
    request_urls = []
    page_errors = []
    page.on("request", lambda request: request_urls.append(request.url))
    page.on("pageerror", lambda error: page_errors.append(error))
    page.goto(str(client.base_url))
    status = page.locator("#status")
    expect(status).to_contain_text("Waiting for the first model")

    train_with_drift_and_late_labels(tmp_path)
    expect(page.locator("#summary")).to_contain_text("30,000", timeout=30_000)
    expect(status).to_contain_text("Live")
    expect(page.locator("#weights")).to_contain_text(HTML_NAME)
    expect(page.locator("#legend")).to_contain_text(HTML_NAME)
    expect(page.locator("#join")).to_contain_text("Late labels")
    assert page.locator("#loss path").count() == 4
    assert page.locator("#loss line.drift").count()

    page.route("**/history", lambda route: route.fulfill(json=route.fetch().json() | {"age": 600}))
    expect(status).to_contain_text("Stale · published 10 min ago")
    page.unroute_all(behavior="ignoreErrors")
    client.server_process.kill()
    expect(status).to_contain_text("does not respond")
    assert not page_errors
    assert not page.locator("img").count()
    assert all(url.startswith(str(client.base_url)) for url in request_urls)


def test_the_dashboard_banner_shows_alarms_and_a_hold_as_text(page, client, tmp_path):
    page_errors = []
    page.on("pageerror", lambda error: page_errors.append(error))
    update = train_until_held(tmp_path)
    page.goto(str(client.base_url))
    banner = page.locator("#banner")
    hold = page.locator("#hold")
    alarm_items = page.locator("#alarms li")
    expected_texts = [f"{alarm['name']}: {alarm['message']}" for alarm in update["alarms"]]
    expect(alarm_items).to_have_text(expected_texts, timeout=30_000)
    expect(hold).to_be_visible()
    expect(hold).to_contain_text(f"held since {update['held_since'][:19].replace('T', ' ')} UTC")

    snapshot = client.get("/history").json()
    legacy_point = snapshot["points"][-1]  # As in 0.2.0.
    del legacy_point["alarms"], legacy_point["held_since"]
    page.route("**/history", lambda route: route.fulfill(json=snapshot))
    expect(banner).to_be_hidden()

    snapshot["points"][-1] = legacy_point | {"join": {"stalled": True}}
    expect(banner).to_be_visible()
    expect(alarm_items).to_contain_text(["labels have stopped arriving"])

    alarm = {"name": "feature_shift", "message": HTML_NAME, "since_version": 1}
    snapshot["points"][-1] = legacy_point | {"alarms": [alarm], "held_since": None}
    expect(alarm_items).to_have_text([f"feature_shift: {HTML_NAME}"])
    expect(hold).to_be_hidden()
    assert not page.locator("img").count()

    snapshot["points"][-1] = legacy_point | {"alarms": [], "held_since": None}
    expect(banner).to_be_hidden()
    page.unroute_all(behavior="ignoreErrors")
    assert not page_errors
