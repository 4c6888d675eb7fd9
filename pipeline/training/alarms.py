"""The alarms of a run: their messages, and for how long updates carry them."""

import logging

from pipeline.learning.checkpoint import Shift
from pipeline.learning.shift_monitor import FEATURE_SHIFT, LABEL_LEAK, LABEL_SHIFT, LOSS_JUMP
from pipeline.storage.update_schema import Alarm, Report

log = logging.getLogger(__name__)
WORSE_THAN_BASELINE = "worse_than_baseline"
HIGH_REJECT_RATE = "high_reject_rate"
LABELS_STALLED = "labels_stalled"

MAX_BASELINE_LOSS_RATIO = 1.1
MIN_EXCESS_LOSS = 10.0  # Summed over the window. A smaller excess is within the noise.
MAX_REJECT_RATE = 0.05
MAX_ALARM_COUNT = 100

AlarmKey = tuple[str, str | None]  # The name and the field.
ACCEPT_ADVICE = (
    "Check the producer of the data. If the change is real, wait for publish.max_hold, or "
    "rerun once with --set publish.max_hold=0"
)


def get_alarm_key(alarm: Alarm) -> AlarmKey:
    return alarm["name"], alarm.get("field")


def describe_shift(shift: Shift) -> str:
    """Return what changed, since when, in which field, and what to run."""
    since = f"since sample {shift.first_sample + 1:,}"
    if shift.name == LABEL_SHIFT:
        rates = f"{shift.value:.2%}, where it was {shift.normal_rate:.2%}"
        return f"{since}, the positive rate is {rates}. {ACCEPT_ADVICE}"
    if shift.name == LOSS_JUMP:
        return f"{since}, the loss is {shift.value:.1f} times its usual value. {ACCEPT_ADVICE}"
    if shift.name == LABEL_LEAK:
        return (
            f"{since}, the field {shift.field!r} almost determines the label. Fix its producer, or "
            "add it to features.ignore and rerun. If it is legitimate, rerun once with "
            "--set publish.max_hold=0"
        )
    assert shift.name == FEATURE_SHIFT
    if not shift.is_presence:
        direction = "larger" if shift.value > 1 else "smaller"
        factor = float(f"{max(shift.value, 1 / max(shift.value, 1e-40)):.1g}")
        change = f"has numbers about {factor:,.0f} times {direction} than usual"
    else:
        change = f"is missing far {'more' if shift.value < 1 else 'less'} often"
    return (
        f"{since}, the field {shift.field!r} {change}, so its statistics and numeric weight were "
        "restarted. Check its producer; `sgdstream run --dry-run` shows how it is read"
    )


def check_baseline(report: Report, window_size: int) -> str | None:
    """Return a message if subscribers' loss is clearly above that of the base rate."""
    served_loss = report["served_log_loss"]
    baseline_loss = report["baseline_log_loss"]
    if served_loss is None or baseline_loss is None or report["samples"] < 2 * window_size:
        return None
    is_significant = (served_loss - baseline_loss) * window_size > MIN_EXCESS_LOSS
    if not is_significant or served_loss <= MAX_BASELINE_LOSS_RATIO * baseline_loss:
        return None
    return (
        f"over the {window_size:,} samples up to sample {report['samples']:,}, the served loss "
        f"is {served_loss:.3f}, and the base rate's {baseline_loss:.3f}. Publish more often, or "
        "run `sgdstream compare` on recent data"
    )


def check_reject_rate(reject_count: int, row_count: int, first_sample: int) -> str | None:
    if reject_count <= MAX_REJECT_RATE * row_count:
        return None
    return (
        f"{reject_count:,} of the {row_count:,} rows since sample {first_sample:,} were rejected. "
        "reject_reasons has the causes, and the output's rejects have the rows; "
        "`sgdstream run --dry-run` shows how they are read"
    )


def check_labels(report: Report) -> str | None:
    if not report.get("join", {}).get("stalled"):
        return None
    return (
        f"since sample {report['samples']:,}, samples arrive and labels do not, so nothing is "
        "learned. Check the producer of labels.source"
    )


class AlarmRegistry:
    """An alarm stays until its condition has ended and an update has carried it."""

    def __init__(self, stored: list[Alarm]) -> None:
        self.alarms = {get_alarm_key(alarm): alarm for alarm in stored}
        self.run_alarms = dict(self.alarms)  # Also those that have cleared in this run.

    def raise_alarm(self, key: AlarmKey, message: str, next_version: int) -> None:
        name, field = key
        alarm = Alarm(name=name, message=message, since_version=next_version)
        if field is not None:
            alarm["field"] = field
        if key in self.alarms or len(self.alarms) < MAX_ALARM_COUNT:
            log.warning("alarm %s: %s", name, message)
            self.alarms[key] = alarm
            if key in self.run_alarms or len(self.run_alarms) < MAX_ALARM_COUNT:
                self.run_alarms[key] = alarm

    def set_condition(self, name: str, message: str | None, next_version: int) -> None:
        """Raise or clear an alarm that is evaluated for each update."""
        key = (name, None)
        if message is None:
            self.clear_alarm(key)
        elif key not in self.alarms:
            self.raise_alarm(key, message, next_version)

    def clear_alarm(self, key: AlarmKey) -> None:
        if alarm := self.alarms.pop(key, None):
            if key in self.run_alarms:
                self.run_alarms[key] = {**alarm, "message": f"(cleared) {alarm['message']}"}
            log.info("alarm %s%s has cleared", key[0], f" in {key[1]!r}" if key[1] else "")
