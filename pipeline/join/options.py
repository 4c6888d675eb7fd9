"""The join's mode and timeout, as the labels.* settings determine them."""

from dataclasses import dataclass

from pipeline.config.schema import LateLabelOptions, parse_duration
from pipeline.join import kernel

MODES_BY_ON_TIMEOUT = {
    "negative": kernel.TIMEOUT_AS_NEGATIVE,
    "drop": kernel.TIMEOUT_DROPS,
    None: kernel.FIXED_DELAY,
}


@dataclass(frozen=True)
class JoinOptions:
    mode: int
    wait: float  # labels.wait or labels.delay.
    is_count_based: bool  # Times and `wait` are counts of samples, and not seconds.
    max_buffer_bytes: int

    @property
    def is_fixed_delay(self) -> bool:
        return self.mode == kernel.FIXED_DELAY

    @property
    def learns_timeouts(self) -> bool:
        return self.mode == kernel.TIMEOUT_AS_NEGATIVE


def parse_join_options(labels: LateLabelOptions) -> JoinOptions:
    mode = MODES_BY_ON_TIMEOUT[labels.on_timeout]
    duration = str(labels.wait or labels.delay)
    is_count_based = mode == kernel.FIXED_DELAY and duration.isdigit()
    wait = float(duration) if is_count_based else parse_duration(duration)
    return JoinOptions(mode, wait, is_count_based, labels.memory_mb << 20)
