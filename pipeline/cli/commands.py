"""One handler for each command: it calls a job and prints the result.

Each handler imports its own job, so that a command loads only what it uses. `subscribe`, for
example, loads neither NumPy nor numba.
"""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from threading import Event
from typing import TYPE_CHECKING

from pipeline.cli import formatting

if TYPE_CHECKING:
    from pipeline.config.schema import Settings


def handle_run(settings: Settings, arguments: Namespace, stop_event: Event) -> None:
    from pipeline.cli.warmup import precompile_on_cache_miss
    from pipeline.factory import run_training

    with precompile_on_cache_miss(stop_event):
        if arguments.dry_run:
            from pipeline.jobs.dry_run import describe_source

            print(describe_source(settings, stop_event), end="")
            return
        summary = run_training(
            settings, stop_event, arguments.fresh, arguments.continue_from_new_source
        )
        if arguments.json:
            print(json.dumps(summary))
        else:
            print(formatting.format_run_summary(summary, settings.output))


def handle_replay(settings: Settings, arguments: Namespace, stop_event: Event) -> None:
    from pipeline.cli.warmup import precompile_on_cache_miss
    from pipeline.jobs.replay import replay_source

    with precompile_on_cache_miss(stop_event):
        replay_source(settings, stop_event, arguments.topic, arguments.loop, arguments.resume)


def handle_subscribe(settings: Settings, arguments: Namespace, stop_event: Event) -> None:
    import msgspec

    from pipeline.jobs.subscribe import follow_output, read_update

    if arguments.latest:
        updates = iter([read_update(settings)])
    else:
        updates = follow_output(settings, stop_event, arguments.from_start)
    for update in updates:
        if arguments.json:
            line = msgspec.json.encode(update)
        else:
            line = formatting.format_update(update).encode()
        _write_stdout(line + b"\n")


def handle_predict(settings: Settings, arguments: Namespace, stop_event: Event) -> None:
    from pipeline.cli.warmup import precompile_on_cache_miss
    from pipeline.jobs.predict import PredictionJob

    with precompile_on_cache_miss(stop_event):
        job = PredictionJob(settings, stop_event, arguments.version)
        if arguments.metrics:
            print(json.dumps(job.compute_metrics()))
        else:
            for lines in job.iterate_probability_lines():
                _write_stdout(lines)
        job.check_reject_rate()


def handle_compare(settings: Settings, arguments: Namespace, stop_event: Event) -> None:
    from pipeline.cli.warmup import precompile_on_cache_miss
    from pipeline.jobs.compare import compare_models

    model_names = [name.strip() for name in (arguments.models or "").split(",") if name.strip()]
    with precompile_on_cache_miss(stop_event):
        comparison = compare_models(settings, stop_event, model_names, bool(arguments.plot))
        if arguments.json:
            print(formatting.format_comparison_json(comparison))
        else:
            print(formatting.format_comparison_table(comparison))
        if arguments.plot:
            from pipeline.jobs.plots import plot_comparison

            plot_comparison(comparison, arguments.plot)


def handle_serve(settings: Settings, arguments: Namespace, stop_event: Event) -> None:
    from pipeline.jobs.serve import serve_output

    serve_output(settings, stop_event, arguments.host, arguments.port)


def _write_stdout(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.flush()
