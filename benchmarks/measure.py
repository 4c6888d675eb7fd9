"""Measures whole processes: throughput, peak memory and the loss that they report."""

import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

SGDSTREAM_COMMAND = [sys.executable, "-m", "pipeline"]
PEER_COMMAND = [sys.executable, "-m", "benchmarks.peers"]
VW_COMMAND = [sys.executable, "-m", "vowpalwabbit", "--loss_function", "logistic"]


@dataclass
class Measurement:
    rows_per_second: float
    peak_mebibytes: float | None = None
    log_loss: float | None = None


def read_peak_mebibytes(process):
    """Return the peak resident size from /proc. A child's rusage would start at its parent's."""
    try:
        with open(f"/proc/{process.pid}/status") as status:
            return int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) / 1024
    except (OSError, TypeError):
        return 0


@contextlib.contextmanager
def run_in_background(*command):
    """Start `command`, and kill it when the block ends."""
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def measure_process(row_count, *command, stdin=None):
    """Run `command`, which processes `row_count` rows. Its Path arguments are cached first."""
    _fill_page_cache(command)
    with tempfile.TemporaryFile() as stdout_file, tempfile.TemporaryFile() as stderr_file:
        start_time = time.perf_counter()
        peak_mebibytes = 0
        process = subprocess.Popen(
            list(map(str, command)), stdout=stdout_file, stderr=stderr_file, stdin=stdin
        )
        while process.poll() is None:
            peak_mebibytes = max(peak_mebibytes, read_peak_mebibytes(process))
            time.sleep(0.01)
        elapsed_seconds = time.perf_counter() - start_time
        stdout_file.seek(0)
        stderr_file.seek(0)
        stdout = stdout_file.read(1 << 16)
        stderr = stderr_file.read()
    assert process.returncode == 0, stderr.decode()
    log_loss = _parse_log_loss(stdout, stderr, row_count)
    return Measurement(row_count / elapsed_seconds, peak_mebibytes, log_loss)


def _fill_page_cache(command):
    for argument in command:
        if isinstance(argument, Path) and argument.is_file():
            subprocess.run(["cat", argument], stdout=subprocess.DEVNULL)
    os.sync()


def _parse_log_loss(stdout, stderr, row_count):
    """Return the loss in Vowpal Wabbit's log, or in a JSON summary of all `row_count` rows."""
    if not stdout.startswith(b"{"):
        match = re.search(rb"average loss = (\S+)", stderr)
        return float(match[1]) if match else None
    summary = json.loads(stdout)
    if "models" not in summary:
        pending_count = summary.get("join", {}).get("waiting", 0)
        assert summary["samples"] + summary.get("rejected", 0) + pending_count == row_count, summary
    return summary.get("log_loss")


def measure_alternately(repeat_count, *measure_functions):
    """Call the functions in turn. Return each one's median speed, peak memory and loss."""
    rounds = [[measure() for measure in measure_functions] for _ in range(repeat_count)]
    return [_summarize_runs(runs) for runs in zip(*rounds, strict=True)]


def _summarize_runs(runs):
    return Measurement(
        statistics.median(run.rows_per_second for run in runs),
        runs[0].peak_mebibytes and max(run.peak_mebibytes for run in runs),
        runs[0].log_loss,
    )
