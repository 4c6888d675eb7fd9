"""The Prometheus gauges of alarms and holds, which the trainer and the server both export."""

import time
from collections.abc import Iterable, Iterator
from datetime import datetime

from prometheus_client.core import GaugeMetricFamily, Metric

from pipeline.learning.shift_monitor import FEATURE_SHIFT, HOLDING_SHIFTS
from pipeline.storage.update_schema import Alarm
from pipeline.training.alarms import HIGH_REJECT_RATE, LABELS_STALLED, WORSE_THAN_BASELINE

ALARM_NAMES = (
    *HOLDING_SHIFTS,
    FEATURE_SHIFT,
    WORSE_THAN_BASELINE,
    HIGH_REJECT_RATE,
    LABELS_STALLED,
)


def collect_health_gauges(
    prefix: str, alarms: Iterable[Alarm], held_since: str | None
) -> Iterator[Metric]:
    """Yield the gauges `alarm`, `held` and `held_seconds`, with `prefix` before each name.

    `alarm` has a series for each of `ALARM_NAMES`, so that alert rules match before the first
    alarm, and for any other name in `alarms`, which a later release may publish.
    """
    active_names = {alarm["name"] for alarm in alarms}
    alarm_gauge = GaugeMetricFamily(
        f"{prefix}alarm", "1 while the alarm is active", labels=["name"]
    )
    for name in sorted(active_names.union(ALARM_NAMES)):
        alarm_gauge.add_metric([name], name in active_names)
    yield alarm_gauge
    yield GaugeMetricFamily(
        f"{prefix}held", "1 while updates repeat earlier weights", held_since is not None
    )
    yield GaugeMetricFamily(
        f"{prefix}held_seconds",
        "Duration of the current hold, or 0",
        _compute_held_seconds(held_since),
    )


def _compute_held_seconds(held_since: str | None) -> float:
    if held_since is None:
        return 0.0
    # The difference is negative if the trainer's clock is ahead of this host's.
    return max(time.time() - datetime.fromisoformat(held_since).timestamp(), 0.0)
