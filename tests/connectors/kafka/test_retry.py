"""The retry of transient Kafka errors. No broker is needed."""

import threading
from unittest.mock import Mock

import pytest
from kafka import errors

from connectors.errors import StoppedError, UserError
from connectors.kafka.retry import iterate_with_retries, retry_transient


def test_transient_errors_are_retried_and_logged_once(caplog):
    operation = Mock(side_effect=[errors.KafkaTimeoutError(), TimeoutError(), "result"])
    assert retry_transient(operation, "read clicks", threading.Event(), interval=0) == "result"
    assert caplog.text.count("cannot read clicks") == 1


@pytest.mark.parametrize(
    ("error", "expected_class"),
    [
        (errors.TopicAuthorizationFailedError("clicks"), UserError),
        (errors.KafkaError(f"error state: {errors.ClusterAuthorizationFailedError()}"), UserError),
        (KeyError("clicks"), KeyError),
    ],
)
def test_permanent_errors_are_not_retried(error, expected_class):
    with pytest.raises(expected_class):
        retry_transient(Mock(side_effect=[error, "result"]), "read clicks", threading.Event())


def test_the_stop_event_ends_the_retries():
    stop_event = threading.Event()
    stop_event.set()
    with pytest.raises(StoppedError, match="unable to read clicks"):
        retry_transient(Mock(side_effect=TimeoutError), "read clicks", stop_event)


def test_a_stream_is_reopened_after_an_error_and_closed_with_its_iterator():
    items = iter([1, errors.KafkaConnectionError(), None, 2, 3])
    events = []

    def open_stream():
        events.append("open")
        try:
            for item in items:
                if isinstance(item, Exception):
                    raise item
                yield item
        finally:
            events.append("close")

    iterator = iterate_with_retries(open_stream, "read clicks", threading.Event())
    assert [next(iterator) for _ in range(3)] == [1, None, 2]
    iterator.close()
    assert events == ["open", "close", "open", "close"]
