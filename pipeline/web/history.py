"""The dashboard's data: the metrics of recent updates, and the latest model's largest weights."""

import contextlib
import threading
from collections import deque
from typing import TypedDict

from connectors.errors import OperationalError
from connectors.kafka.options import KafkaOptions
from pipeline.storage.update_messages import SPLITTABLE_KEYS
from pipeline.storage.update_reader import UpdateReader
from pipeline.storage.update_schema import Update
from pipeline.subscriber import Subscriber

MAX_POINTS = 600
LARGEST_WEIGHT_COUNT = 12
MAX_BACKFILL_FEATURES = 2_000_000  # Summed over the older updates that are read at start-up.


class WeightSummary(TypedDict):
    name: str
    weight: float
    effect: float  # On the log odds. For a numeric field, that of one standard deviation.


class HistorySnapshot(TypedDict):
    """The response of GET /history."""

    points: list[dict[str, object]]  # Updates without their large keys, oldest first.
    largest: list[WeightSummary]
    age: float | None
    connected: bool


class UpdateHistory:
    """Records a subscriber's updates on a background thread, until the subscriber is closed."""

    def __init__(self, subscriber: Subscriber, address: str, kafka: KafkaOptions) -> None:
        self._subscriber = subscriber
        self._points: deque[dict[str, object]] = deque(maxlen=MAX_POINTS)
        self._sample_count = 0
        self._largest_weights: list[WeightSummary] = []
        threading.Thread(target=self._record_updates, args=(address, kafka), daemon=True).start()

    def get_snapshot(self) -> HistorySnapshot:
        return {
            "points": list(self._points),
            "largest": self._largest_weights,
            "age": self._subscriber.age,
            "connected": self._subscriber.connected,
        }

    def _record_updates(self, address: str, kafka: KafkaOptions) -> None:
        updates = iter(self._subscriber)  # Created first, so that no update is missed.
        if latest := self._subscriber.update:
            with contextlib.suppress(OperationalError):
                self._backfill_points(latest, address, kafka)
        with contextlib.suppress(Exception):  # The subscriber has logged the error.
            for update in updates:
                self._add_point(update)
                self._largest_weights = _find_largest_weights(update)
                self._subscriber.model.warm_up()

    def _backfill_points(self, latest: Update, address: str, kafka: KafkaOptions) -> None:
        update_count = min(MAX_POINTS, MAX_BACKFILL_FEATURES // (latest["features"] + 1))
        if update_count <= 1:
            return
        with contextlib.closing(UpdateReader(address, kafka)) as reader:
            for update in reader.read_recent(update_count):
                if update["version"] < latest["version"]:
                    self._add_point(update)

    def _add_point(self, update: Update) -> None:
        if update["samples"] < self._sample_count:
            self._points.clear()  # A new model has replaced the old one.
        self._sample_count = update["samples"]
        point = {key: value for key, value in update.items() if key not in SPLITTABLE_KEYS}
        self._points.append(point)


def _find_largest_weights(update: Update) -> list[WeightSummary]:
    """Rank by effect, so that a field's unit does not affect its rank."""
    scales = dict(zip(update["fields"]["name"], update["fields"]["scale"], strict=True))
    summaries: list[WeightSummary] = [
        {"name": name, "weight": weight, "effect": weight * scales.get(name, 1)}
        for name, weight in update["weights"].items()
    ]
    summaries.sort(key=lambda summary: -abs(summary["effect"]))
    return summaries[:LARGEST_WEIGHT_COUNT]
