"""When the next update is due. Times are arguments, in seconds of a monotonic clock."""

import math

from pipeline.config.schema import PublishOptions, parse_duration

DEFAULT_INTERVAL_SECONDS = 1.0
MAX_COMMIT_TIME_FRACTION = 0.1
MAX_HISTORY_BYTES = 10e9  # Timed updates slow down rather than exceed this within publish.keep.
BURST_BYTES = 2e9


class CommitSchedule:
    """Applies publish.every_samples and publish.every_seconds.

    Only the timer is rate-limited: by the commits' CPU time, and by a token bucket of update bytes.
    """

    def __init__(self, options: PublishOptions, start_time: float) -> None:
        self.every_samples = options.every_samples
        default_interval = math.inf if options.every_samples else DEFAULT_INTERVAL_SECONDS
        self.interval = options.every_seconds or default_interval
        self.bytes_per_second = MAX_HISTORY_BYTES / parse_duration(options.keep)
        self.rate_limit_deadline = -math.inf  # When the bucket stops being overdrawn.
        self.next_commit_time = start_time + self.interval

    def count_samples_until_due(self, sample_count: int) -> float:
        """Return the distance to the next multiple of publish.every_samples, or infinity."""
        if not self.every_samples:
            return math.inf
        return self.every_samples - sample_count % self.every_samples

    def record_commit(self, start_time: float, cost_seconds: float, update_bytes: int) -> None:
        """Set `next_commit_time` after a commit that began at `start_time`."""
        full_bucket_time = start_time - BURST_BYTES / self.bytes_per_second
        self.rate_limit_deadline = max(self.rate_limit_deadline, full_bucket_time)
        self.rate_limit_deadline += update_bytes / self.bytes_per_second
        interval = max(self.interval, cost_seconds / MAX_COMMIT_TIME_FRACTION)
        self.next_commit_time = max(start_time + interval, self.rate_limit_deadline)
