"""Timeouts and retries for Kafka calls."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from typing import TypeVar

from kafka import errors

from connectors.errors import BrokerUnavailableError, StoppedError
from connectors.kafka.diagnosis import format_error, raise_if_access_denied

log = logging.getLogger(__name__)
T = TypeVar("T")
TRANSIENT_ERRORS = (errors.KafkaError, BrokerUnavailableError, TimeoutError, ConnectionError)
LOG_INTERVAL_SECONDS = 60


def call_with_timeout(operation: Callable[[], T], timeout: float) -> T:
    """Return `operation()`, or raise TimeoutError after `timeout` seconds.

    Several of kafka-python's calls take no timeout. The call runs on a daemon thread, which is
    abandoned on timeout.
    """
    result: Future[T] = Future()

    def run_operation() -> None:
        try:
            result.set_result(operation())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run_operation, daemon=True).start()
    return result.result(timeout)


def retry_transient(
    operation: Callable[[], T],
    description: str,
    stop_event: threading.Event,
    *,
    interval: float = 1.0,
    log_failures: bool = True,
) -> T:
    """Call `operation` every `interval` seconds until it raises no transient Kafka error.

    `description` is a verb phrase for messages, such as "read samples". Raise UserError if access
    is denied, and StoppedError if `stop_event` is set.
    """
    last_log_time: float | None = None
    while True:
        try:
            result = operation()
        except TRANSIENT_ERRORS as error:
            raise_if_access_denied(error)
            now = time.monotonic()
            is_log_due = last_log_time is None or now - last_log_time >= LOG_INTERVAL_SECONDS
            if log_failures and is_log_due:
                cause = format_error(error)
                log.warning("cannot %s (%s); waiting for the broker", description, cause)
                last_log_time = now
            if stop_event.wait(interval):
                raise StoppedError(f"stopped while unable to {description}") from None
            continue
        if last_log_time is not None:
            log.info("the broker is available again")
        return result


def iterate_with_retries(
    open_stream: Callable[[], Generator[T, None, None]],
    description: str,
    stop_event: threading.Event,
) -> Iterator[T]:
    """Yield the items of `open_stream()`, and open it again after each transient Kafka error.

    `open_stream` must resume after the last item that it yielded.
    """
    stream = open_stream()

    def read_item() -> T:
        nonlocal stream
        try:
            return next(stream)
        except TRANSIENT_ERRORS:
            stream = open_stream()  # A generator does nothing until its first item is requested.
            raise

    try:
        with contextlib.suppress(StopIteration):
            while True:
                yield retry_transient(read_item, description, stop_event)
    finally:
        stream.close()
