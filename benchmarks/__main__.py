"""Generates the data, starts a broker, and prints the tables of docs/performance.md."""

import argparse
import contextlib
import os
import re
import tempfile
from pathlib import Path

from benchmarks import input_variants, operations
from benchmarks.measure import measure_alternately
from benchmarks.speed import CASES
from benchmarks.workspace import Workspace
from tests.broker import Broker
from tests.support import KafkaCluster

SUITES = {
    "cliffs": input_variants.report_input_variants,
    "freshness": operations.report_freshness,
    "startup": operations.report_startup,
    "memory": operations.report_memory,
    "soak": operations.report_soak,
    "join": operations.report_join,
    "kills": operations.report_kills,
}


def format_pair(value, peer_value, format_spec):
    return " / ".join(
        "-" if item is None else format(item, format_spec) for item in (value, peer_value)
    )


def print_speed_table(workspace, case_names, repeat_count):
    """Measure and print each case. Return the speed ratios by (case title, peer name)."""
    print("| work | beside | ratio | thousand rows a second | peak MiB | log loss |")
    print("|---|---|--:|--:|--:|--:|")
    ratios = {}
    for name in case_names:
        title, prepare_case = CASES[name]
        with prepare_case(workspace) as (measure, peers):
            result, *peer_results = measure_alternately(repeat_count, measure, *peers.values())
        for peer_name, peer_result in zip(peers, peer_results, strict=True):
            ratio = result.rows_per_second / peer_result.rows_per_second
            ratios[title, peer_name] = ratio
            cells = (
                title,
                peer_name,
                f"**{ratio:.2f}x**",
                format_pair(
                    result.rows_per_second / 1e3, peer_result.rows_per_second / 1e3, ",.1f"
                ),
                format_pair(result.peak_mebibytes, peer_result.peak_mebibytes, ",.0f"),
                format_pair(result.log_loss, peer_result.log_loss, ".4f"),
            )
            print(f"| {' | '.join(cells)} |", flush=True)
    return ratios


def plot_ratios(ratios, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 0.3 * len(ratios) + 0.8), dpi=110, layout="constrained")
    axes = figure.subplots()
    names = [f"{title}: {peer_name}".replace("`", "") for title, peer_name in ratios]
    bars = axes.barh(names, [ratio - 1 for ratio in ratios.values()], left=1, color="#0b66c3")
    axes.bar_label(bars, [f"{ratio:.2f}x" for ratio in ratios.values()], padding=3)
    axes.set(xscale="log", xlim=(0.6, 50), xlabel="sgdstream's speed over the peer's")
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1x", "2x", "5x", "10x", "20x", "50x"])
    axes.set_xticks([], minor=True)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        default=list(CASES),
        help=f"of {', '.join([*CASES, *SUITES])}; by default the table",
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of rows")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data", type=Path, help="keep the data (about 25 GB) in this directory")
    parser.add_argument("--chart", help="draw the ratios to this file")
    return parser.parse_args()


def describe_cpu():
    cpu_info = dict(re.findall(r"(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    core_count = len(os.sched_getaffinity(0))
    return f"{cpu_info.get('model name')} (family {cpu_info.get('cpu family')}), {core_count} cores"


def main():
    arguments = parse_arguments()
    print(f"{describe_cpu()}\n")
    with contextlib.ExitStack() as resources:
        temporary_directory = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        address = os.environ.get("SGDSTREAM_TEST_BROKER")
        if not address:
            address = resources.enter_context(Broker(temporary_directory / "kafka")).address
        data_directory = arguments.data or temporary_directory
        data_directory.mkdir(exist_ok=True)
        workspace = Workspace(data_directory, arguments.scale, KafkaCluster(address))
        workspace.train_model()  # Compiles the kernels, so that no timed run does.
        if case_names := [name for name in arguments.names if name not in SUITES]:
            ratios = print_speed_table(workspace, case_names, arguments.repeats)
            if arguments.chart:
                plot_ratios(ratios, arguments.chart)
        for name in arguments.names:
            if name in SUITES:
                SUITES[name](workspace)


if __name__ == "__main__":
    main()
