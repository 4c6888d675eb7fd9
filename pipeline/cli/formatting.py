"""Formats the jobs' results for standard output."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.jobs.compare import Comparison
    from pipeline.storage.update_schema import Alarm, RunSummary, Update


def format_run_summary(summary: RunSummary, output: str | None) -> str:
    """Return the aligned lines that `run` prints when it ends."""
    rows = _list_metric_rows(summary)
    rows += [("alarm", _format_alarm(alarm)) for alarm in summary.get("alarms", [])]
    location = "not stored (name an output with -o)"
    if output:
        location = f"version {summary['version']} in {output}"
    rows.append(("model", f"{location}, checksum {summary['checksum']}"))
    rows = [(_escape_text(name), _escape_text(text)) for name, text in rows]
    width = max(len(name) for name, _ in rows)
    lines = [f"{name:{width}}  {text}" for name, text in rows]
    if held_since := summary.get("held_since"):
        lines += [
            "",
            f"THE RUN ENDED WITH THE MODEL HELD (since {_format_time(held_since)}).",
            "Subscribers keep the weights from before the alarm, not the trainer's latest weights.",
        ]
    return "\n".join(lines)


def _list_metric_rows(summary: RunSummary) -> list[tuple[str, str]]:
    """Return the name and the text of each line of counts and metrics."""
    rows = {
        "samples": f"{summary['samples']:,} ({summary['new_samples']:,} in this run, "
        f"{summary['rejected']:,} rejected)",
        "log loss": f"{_format_metric(summary['log_loss'])} "
        f"(rolling {_format_metric(summary['rolling_log_loss'])}; "
        f"the base rate gives {_format_metric(summary['baseline_log_loss'])})",
    }
    if (served_loss := summary["served_log_loss"]) is not None:
        rows["served loss"] = f"{served_loss:.4f} (rolling, with the published weights)"
    rows["accuracy"] = _format_metric(summary["accuracy"])
    rows["AUC"] = _format_metric(summary["auc"])
    if losses := summary.get("epoch_losses"):
        final_loss = losses[-1] or 0
        rows["epochs"] = f"{len(losses):,}, ending at a loss of {final_loss:.4f} over the whole set"
    if join_counters := summary.get("join"):
        rows["join"] = ", ".join(
            f"{count:,} {name.replace('_', ' ')}" for name, count in join_counters.items() if count
        )
    challenger_rows = [
        (name, f"log loss {_format_metric(challenger['log_loss'])}")
        for name, challenger in summary["challengers"].items()
    ]
    return [*rows.items(), *challenger_rows]


def _format_alarm(alarm: Alarm) -> str:
    return f"{alarm['name']}: {alarm['message']}"


def format_update(update: Update) -> str:
    """Return the line that `subscribe` prints for `update`."""
    metrics = {
        "rolling loss": update["rolling_log_loss"],
        "served": update["served_log_loss"],
        "base rate": update["baseline_log_loss"],
        "accuracy": update["rolling_accuracy"],
    }
    for name, challenger in update["challengers"].items():
        escaped_name = ascii(name)[1:-1]
        metrics[escaped_name] = challenger["rolling_log_loss"]
    parts = [
        _format_time(update["time"]),
        f"version {update['version']}",
        f"{update['samples']:,} samples",
    ]
    parts += [f"{name} {value:.4f}" for name, value in metrics.items() if value is not None]
    parts += [f"{key} {update[key]:,}" for key in ("rejected", "lag") if update[key]]
    if held_since := update.get("held_since"):
        parts.append(f"HELD since {_format_time(held_since)}")
    if alarms := update.get("alarms"):
        parts.append(f"alarms {', '.join(map(_format_alarm_name, alarms))}")
    return _escape_text("  ".join(parts))


def _format_alarm_name(alarm: Alarm) -> str:
    return f"{alarm['name']} in {alarm['field']!r}" if "field" in alarm else alarm["name"]


def format_comparison_json(comparison: Comparison) -> str:
    models = [
        {
            "name": result.name,
            **result.metrics,
            "samples_per_second": result.samples_per_second,
            "progressive": not result.epoch_count,
        }
        for result in comparison.results
    ]
    return json.dumps({"samples": comparison.dataset.sample_count, "models": models})


def format_comparison_table(comparison: Comparison) -> str:
    results = comparison.results
    width = max(len(result.name) for result in results) + 2
    lines = [f"{'model':{width}}{'log loss':>10}{'accuracy':>10}{'AUC':>10}{'samples/s':>13}"]
    for result in results:
        name = f"{result.name} *" if result.epoch_count else result.name
        metrics = (result.metrics["log_loss"], result.metrics["accuracy"], result.metrics["auc"])
        columns = "".join(f"{_format_metric(value):>10}" for value in metrics)
        throughput = f"{result.samples_per_second:,.0f}" if result.samples_per_second else "-"
        lines.append(f"{name:{width}}{columns}{throughput:>13}")
    sample_count = comparison.dataset.sample_count
    lines.append(f"\n{sample_count:,} samples, each scored before it was learned.")
    if epoch_count := max(result.epoch_count for result in results):
        lines.append(
            f"* Scored after {epoch_count} epochs on the same samples, so it has seen the labels."
        )
    return "\n".join(lines)


def _escape_text(text: str) -> str:
    """Replace each non-printable character, such as ESC or a newline, with its escape sequence."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )


def _format_time(timestamp: str) -> str:
    """Truncate an ISO 8601 `timestamp` in UTC to whole seconds."""
    return f"{timestamp[:19]}Z"


def _format_metric(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
