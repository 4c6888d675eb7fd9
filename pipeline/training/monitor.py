"""The trainer's Prometheus metrics, which distinguish a dead trainer from an idle source."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from connectors.errors import UserError
from connectors.output import Output
from pipeline.training.health_gauges import collect_health_gauges
from pipeline.training.trainer import Trainer

METRIC_PREFIX = "sgdstream_trainer_"


class Monitor:
    """Serves the metrics of `output` and `trainer`, which the caller sets once they exist."""

    def __init__(self, host: str, port: int) -> None:
        self.output: Output | None = None
        self.trainer: Trainer | None = None
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self.server, _ = start_http_server(port, host, registry)
        except OSError as error:
            raise UserError(
                f"cannot serve metrics on {host}:{port}: {error.strerror}; change metrics.port"
            ) from None

    def collect(self) -> Iterator[Metric]:
        is_standby = bool(self.output and self.output.is_standing_by)
        yield GaugeMetricFamily(
            f"{METRIC_PREFIX}standby", "1 while it lacks the output's lease", is_standby
        )
        if trainer := self.trainer:
            yield from _collect_counters(trainer)
            yield from _collect_gauges(trainer)
            yield from _collect_health(trainer)
        else:
            yield from collect_health_gauges(METRIC_PREFIX, [], None)

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()


def _collect_counters(trainer: Trainer) -> Iterator[Metric]:
    sample_count = trainer.context.model_set.sample_count
    reject_count = trainer.context.reject_log.reject_count
    yield CounterMetricFamily(f"{METRIC_PREFIX}samples", "Samples learned", sample_count)
    yield CounterMetricFamily(f"{METRIC_PREFIX}rejects", "Records rejected", reject_count)


def _collect_health(trainer: Trainer) -> Iterator[Metric]:
    # The main thread mutates both attributes, so each is read once, in one atomic operation.
    alarms = trainer.health.registry.alarms.copy()
    hold = trainer.health.hold
    return collect_health_gauges(METRIC_PREFIX, alarms.values(), hold.held_since if hold else None)


def _collect_gauges(trainer: Trainer) -> Iterator[Metric]:
    commit_timestamp = trainer.committer.last_commit_timestamp if trainer.committer else None
    join_counters = trainer.strategy.get_report().get("join", {})
    gauges: list[tuple[str, str, float | None]] = [
        ("lag", "Messages not yet learned", trainer.context.get_lag()),
        ("version", "The last version published", trainer.output_state.version),
        ("last_commit_timestamp_seconds", "When it last committed", commit_timestamp),
        ("waiting", "Samples that wait for a label", trainer.strategy.pending_count),
        ("labels_stalled", "1 while timeouts are held", join_counters.get("stalled")),
    ]
    for name, description, value in gauges:
        if value is not None:
            yield GaugeMetricFamily(f"{METRIC_PREFIX}{name}", description, value)
