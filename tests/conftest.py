"""Shared fixtures, the Hypothesis profile, and the rule for skips in CI."""

import os
import subprocess

import pytest
from hypothesis import HealthCheck, settings

from tests import broker
from tests.support import COMMAND, NO_PUBLIC_DATA_REASON, KafkaCluster, require_tool

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def fail_if_skipped_in_ci(report):
    """Under CI=true, turn a skip into a failure, unless the public data's directory is absent."""
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if NO_PUBLIC_DATA_REASON not in reason:
            report.outcome = "failed"
            report.longrepr = f"no test may skip under CI=true. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """The cluster at SGDSTREAM_TEST_BROKER, or else a broker that the whole test run shares."""
    if address := os.environ.get("SGDSTREAM_TEST_BROKER"):
        yield KafkaCluster(address)
        return
    require_tool(not broker.find_missing_tool(), broker.find_missing_tool())
    with broker.Broker(tmp_path_factory.mktemp("kafka")) as shared_broker:
        yield KafkaCluster(shared_broker.address)


@pytest.fixture
def own_broker(tmp_path):
    """A broker that the test may configure, start and kill."""
    require_tool(not broker.find_missing_tool(), broker.find_missing_tool())
    private_broker = broker.Broker(tmp_path / "kafka")
    yield private_broker
    if private_broker.process:
        private_broker.kill()


@pytest.fixture
def start_process(tmp_path):
    """Start the command in the background. `read_stderr()` returns its standard error so far."""
    processes = []

    def spawn_process(*arguments, command=COMMAND, **options):
        stderr_path = tmp_path / f"stderr-{len(processes)}"
        with open(stderr_path, "w") as stderr:
            process = subprocess.Popen(
                [*command, *map(str, arguments)],
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                **options,
            )
        process.read_stderr = stderr_path.read_text
        processes.append(process)
        return process

    yield spawn_process
    for process in processes:
        process.kill()
        process.wait()
