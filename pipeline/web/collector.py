"""The server's Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from pipeline.storage.update_schema import HealthReport
from pipeline.subscriber import Subscriber
from pipeline.training.health_gauges import collect_health_gauges

# The update's keys that are exported, each as the gauge sgdstream_model_KEY.
_MODEL_GAUGE_KEYS = (
    "version",
    "samples",
    "rejected",
    "lag",
    "rolling_log_loss",
    "served_log_loss",
    "baseline_log_loss",
    "rolling_accuracy",
    "rolling_auc",
    "predicted_rate",
    "observed_rate",
)


class ServerCollector:
    """A Prometheus collector. The request handlers increment its two counters."""

    def __init__(self, subscriber: Subscriber) -> None:
        self.prediction_count = 0
        self.rejected_request_count = 0
        self._subscriber = subscriber

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily("sgdstream_predictions", "Samples scored", self.prediction_count)
        yield CounterMetricFamily(
            "sgdstream_refusals", "Requests rejected", self.rejected_request_count
        )
        yield GaugeMetricFamily(
            "sgdstream_connected", "1 while updates can be read", self._subscriber.connected
        )
        yield from self._collect_input_metrics()
        yield from self._collect_model_metrics()
        health = self._subscriber.update or HealthReport()
        yield from collect_health_gauges(
            "sgdstream_model_", health.get("alarms", []), health.get("held_since")
        )

    def _collect_input_metrics(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "sgdstream_unknown_fields",
            "Request fields that the model lacks",
            len(self._subscriber.unknown_fields),
        )
        yield GaugeMetricFamily(
            "sgdstream_missing_fields",
            "Fields of the training data that a request lacked",
            len(self._subscriber.missing_fields),
        )
        unseen_shares = GaugeMetricFamily(
            "sgdstream_unseen_value_share",
            "Share of values that never occurred in training",
            labels=["field"],
        )
        for field_name, share in list(self._subscriber.unseen_values.items()):
            unseen_shares.add_metric([field_name], share)
        yield unseen_shares

    def _collect_model_metrics(self) -> Iterator[Metric]:
        if not (update := self._subscriber.update):
            return
        yield GaugeMetricFamily(
            "sgdstream_model_age_seconds", "Time since it was published", self._subscriber.age
        )
        for key in _MODEL_GAUGE_KEYS:
            if isinstance(value := update.get(key), int | float):
                yield GaugeMetricFamily(f"sgdstream_model_{key}", f"The update's {key}", value)
