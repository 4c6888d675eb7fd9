"""Installs, and the compose file's services, as far as they can be run without a Docker engine."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import pytest

from tests import broker
from tests.support import (
    ROOT,
    KafkaCluster,
    connect_http_client,
    read_json_lines,
    require_tool,
    wait_until,
)

COMPOSE_PORTS = ("19092", "19093", "9092", "8000", "9464")


def run_command(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    """Run the Dockerfile's COPY and pip steps. Return the directory of `src/` and `venv/`."""
    directory = tmp_path_factory.mktemp("image")
    run_command(sys.executable, "-m", "venv", directory / "venv")
    (directory / "src").mkdir()
    dockerfile = (ROOT / "Dockerfile").read_text()
    for instruction, text in re.findall(r"^(COPY|RUN) (.*)", dockerfile, re.M):
        arguments = shlex.split(text)
        if instruction == "COPY":
            *names, target = arguments
            for name in names:
                copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
                copy(ROOT / name, directory / "src" / target)
        elif arguments[0] == "pip":
            run_command(directory / "venv/bin/pip", *arguments[1:], cwd=directory / "src")
    return directory


@pytest.fixture(scope="module")
def compose_services():
    require_tool(shutil.which("docker-compose") or shutil.which("docker"), "needs Docker Compose")
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    return json.loads(run_command(*compose, "config", "--format", "json", cwd=ROOT))["services"]


@pytest.mark.parametrize("method", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs_the_main_job_twice(image_directory, tmp_path, method):
    build_outputs = shutil.ignore_patterns("build", "*.egg-info")
    source = shutil.copytree(image_directory / "src", tmp_path / "src", ignore=build_outputs)
    if method == "wheel":
        run_command(sys.executable, "-m", "build", "--outdir", tmp_path, source)
        (package,) = tmp_path.glob("*.whl")
    else:
        author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
        for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
            run_command("git", *author, *step, cwd=source)
        package = f"git+file://{source}"
    bin_directory = image_directory / "venv/bin"
    run_command(bin_directory / "pip", "install", "--force-reinstall", "--no-deps", package)
    shutil.copy(ROOT / "config.yaml", tmp_path)
    command = (bin_directory / "sgdstream", "run", "--fresh", "--json")
    first = json.loads(run_command(*command, cwd=tmp_path))
    second = json.loads(run_command(*command, cwd=tmp_path))
    assert first["checksum"] == second["checksum"]
    assert second["samples"] == 1250
    assert second["version"] > first["version"]
    assert len(read_json_lines(tmp_path / "out/updates.jsonl")) == second["version"]


def test_ports_are_local_and_the_image_is_not_root(compose_services):
    ports = [port for service in compose_services.values() for port in service.get("ports", [])]
    assert len(ports) == 3
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    kafka_service = compose_services["kafka"]
    assert kafka_service["volumes"][0]["target"] == kafka_service["environment"]["KAFKA_LOG_DIRS"]
    assert re.search(r"^USER [1-9]", (ROOT / "Dockerfile").read_text(), re.M)


def generate_broker_settings(environment, directory):
    """Return the server.properties that the Kafka image's entry point makes from `environment`."""
    flags = []
    for name in ("default", "mounted", "final"):
        (directory / name).mkdir()
        flags.append(f"--{name}-configs-dir={directory / name}")
    for name in ("server.properties", "log4j2.yaml", "tools-log4j2.yaml"):
        (directory / "default" / name).touch()
    setup = broker.start_java(
        "kafka.docker.KafkaDockerWrapper", "setup", *flags, env=os.environ | environment
    )
    assert setup.wait() == 0
    lines = (directory / "final/server.properties").read_text().split()
    return dict(line.split("=", 1) for line in lines if "=" in line)


def test_the_services_run_until_the_dashboard_has_a_model(
    compose_services, image_directory, own_broker, start_process, tmp_path
):
    ports = {port: str(broker.find_free_port()) for port in COMPOSE_PORTS}

    def localize_value(text):
        """Replace the containers' hosts, ports and paths with local ones."""
        text = re.sub(r"0\.0\.0\.0|kafka(?=:\d)|(?<=://)(?=:)", "127.0.0.1", text)
        text = re.sub("|".join(ports), lambda match: ports[match[0]], text)
        return text.replace("/var/lib/kafka", str(tmp_path))

    def start_service(name):
        service = compose_services[name]
        cache = {"NUMBA_CACHE_DIR": str(tmp_path / "compiled")}
        return start_process(
            *map(localize_value, service["command"]),
            command=[image_directory / "venv/bin/sgdstream"],
            env=os.environ | service.get("environment", {}) | cache,
            cwd=tmp_path,
        )

    environment = compose_services["kafka"]["environment"]
    local_environment = {key: localize_value(value) for key, value in environment.items()}
    own_broker.settings = generate_broker_settings(local_environment, tmp_path)
    own_broker.start()
    processes = {name: start_service(name) for name in compose_services if name != "kafka"}
    with connect_http_client(ports["8000"]) as dashboard:
        wait_until(lambda: dashboard.get("/history").json()["largest"], 120)
        assert "Largest weights" in dashboard.get("/").text
        assert "samples" in processes["subscriber"].stdout.readline()
        processes["replay"].terminate()
        assert processes["replay"].wait(30) == 0
        kafka = KafkaCluster(f"127.0.0.1:{ports['9092']}")
        sent_count = len(kafka.read_values(kafka.make_url("samples")))
        processes["replay"] = start_service("replay")
        wait_until(lambda: dashboard.get("/history").json()["points"][-1]["samples"] > sent_count)
        assert f"skipping the {sent_count:,} rows" in processes["replay"].read_stderr()
    for process in processes.values():
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0, process.read_stderr()
