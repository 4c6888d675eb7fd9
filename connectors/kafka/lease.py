"""Elect the active trainer of an output: the group member that is assigned partition 0.

The lease only stops trainers from repeatedly fencing each other. Correctness depends on the
transactional id, not on the lease.
"""

import logging
import math
import threading
import time

from kafka import KafkaConsumer, errors
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor

from connectors.errors import OperationalError, UserError
from connectors.kafka.client import CALL_TIMEOUT_SECONDS, Cluster, close_client
from connectors.kafka.retry import call_with_timeout, retry_transient

log = logging.getLogger(__name__)
REJOIN_INTERVAL_SECONDS = 0.5
FAST_POLL_SECONDS = 2  # A new member polls without pausing for this long, to start quickly.
STANDBY_POLL_INTERVAL_SECONDS = 0.25
CLOSE_TIMEOUT_SECONDS = 3

HEARTBEATS_PER_LEASE = 10
RENEWALS_PER_LEASE = 20


class Lease:
    """Membership of a consumer group, maintained by a background thread until `close`."""

    def __init__(self, cluster: Cluster, topic: str, group: str) -> None:
        self.error: Exception | None = None  # The last failure that a retry cannot fix.
        self._cluster = cluster
        self._topic = topic
        self._group = group
        self._duration = cluster.options.lease_seconds
        self._last_renewal_time = -math.inf
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._maintain_membership, name="lease", daemon=True)
        self._thread.start()

    @property
    def is_held(self) -> bool:
        """True if renewed within `lease_seconds`, so False after a long pause of the process."""
        return time.monotonic() - self._last_renewal_time < self._duration

    def _maintain_membership(self) -> None:
        while not self._closed.is_set():
            try:
                retry_transient(
                    self._join_group,
                    f"join the group {self._group}",
                    self._closed,
                    interval=REJOIN_INTERVAL_SECONDS,
                    log_failures=False,  # The source and the output report an outage.
                )
            except (UserError, OperationalError) as error:
                self.error = error
            except Exception as error:  # Without this thread the lease is never acquired again.
                log.debug("rejoining the group %s after %r", self._group, error)
            self._closed.wait(REJOIN_INTERVAL_SECONDS)

    def _join_group(self) -> None:
        """Remain a member until the lease is closed or expires."""
        consumer = self._cluster.create_consumer(
            group_id=self._group,
            partition_assignment_strategy=[CooperativeStickyAssignor],
            session_timeout_ms=int(self._duration * 1000),
            heartbeat_interval_ms=int(self._duration * 1000 / HEARTBEATS_PER_LEASE),
            auto_offset_reset="latest",
        )
        try:
            consumer.subscribe([self._topic])
            # A member that joins without the topic's metadata leaves it permanently unassigned.
            if call_with_timeout(
                lambda: consumer.partitions_for_topic(self._topic), CALL_TIMEOUT_SECONDS
            ):
                self._poll_assignment(consumer)
        except errors.InvalidSessionTimeoutError:
            raise UserError(
                f"the cluster does not allow kafka.lease_seconds={self._duration:g}; choose a "
                "value within its group.min.session.timeout.ms and group.max.session.timeout.ms"
            ) from None
        finally:
            self._last_renewal_time = -math.inf
            close_client(consumer)

    def _poll_assignment(self, consumer: KafkaConsumer) -> None:
        join_time = time.monotonic()
        while not self._closed.is_set():
            poll_time = time.monotonic()
            consumer.poll(timeout_ms=0 if self.is_held else 10)
            assignment = consumer.assignment()
            consumer.pause(*assignment)
            if any(partition.partition == 0 for partition in assignment):
                self._last_renewal_time = poll_time
                self._closed.wait(self._duration / RENEWALS_PER_LEASE)
                if not self.is_held:
                    return  # The session has expired, so the consumer's assignment is stale.
            else:
                self._last_renewal_time = -math.inf
                if poll_time - join_time > FAST_POLL_SECONDS:
                    self._closed.wait(STANDBY_POLL_INTERVAL_SECONDS)

    def close(self) -> None:
        self._closed.set()
        self._thread.join(CLOSE_TIMEOUT_SECONDS)
