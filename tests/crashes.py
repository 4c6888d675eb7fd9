"""Kills a trainer repeatedly. The tests run a short form, the benchmarks a long one."""

import contextlib
import json
import random
import subprocess
import time

from connectors.kafka.options import KafkaOptions
from pipeline.storage.update_reader import UpdateReader
from tests.support import COMMAND

OPTIMIZER_SETTINGS = {
    "auto": {},
    "sgd": {"model.optimizer": "sgd", "model.batch_size": 7, "model.schedule": "inverse_power"},
    "adagrad": {"model.optimizer": "adagrad"},
    "ftrl": {"model.optimizer": "ftrl", "model.l1": 0.1},
}
PROGRESS_TIMEOUT_SECONDS = 30
EARLY_KILL_PROBABILITY = 0.15


def run_with_kills(source, output, settings, sample_count, max_kill_count, seed=0):
    """Return the last run's summary, and the number of kills that hit a running trainer."""
    defaults = {
        "publish.every_samples": max(sample_count // (max_kill_count * 20), 1),
        "kafka.lease_seconds": 1,
    }
    command = [*COMMAND, "run", str(source), "-o", str(output), "--until-end", "--json"]
    command += [f"--set={key}={value}" for key, value in (defaults | settings).items()]
    generator = random.Random(seed)
    with contextlib.closing(UpdateReader(str(output), KafkaOptions())) as reader:
        kill_count = sum(start_and_kill(command, reader, generator) for _ in range(max_kill_count))
    last_run = subprocess.run(command, capture_output=True, timeout=600)
    assert last_run.returncode == 0, last_run.stderr
    return json.loads(last_run.stdout), kill_count


def start_and_kill(command, reader, generator):
    """Kill a trainer at start-up or just after it publishes. Return whether it was running."""
    initial_count = read_published_sample_count(reader)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as trainer:
        deadline = time.monotonic() + PROGRESS_TIMEOUT_SECONDS
        if generator.random() < EARLY_KILL_PROBABILITY:
            time.sleep(generator.uniform(0.3, 1))
        else:
            while (
                trainer.poll() is None
                and read_published_sample_count(reader) == initial_count
                and time.monotonic() < deadline
            ):
                reader.feed.poll_messages(0.1)
            time.sleep(generator.uniform(0, 0.02))
        assert trainer.poll() in (None, 0), trainer.stderr.read()
        was_running = trainer.poll() is None
        trainer.kill()
        assert time.monotonic() < deadline, trainer.stderr.read()
    return was_running


def read_published_sample_count(reader):
    return max((update["samples"] for update in reader.read_recent()), default=0)
