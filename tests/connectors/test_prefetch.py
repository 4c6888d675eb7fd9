"""The prefetcher's ordering, error delivery and cancellation."""

import itertools
import threading
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import pytest

from connectors.errors import StoppedError
from connectors.prefetch import QUEUE_SIZE, Prefetcher
from tests.support import wait_until

TIMEOUT_SECONDS = 60


class ManualExecutor(Executor):
    """Runs nothing. The test completes the futures."""

    def __init__(self):
        self.futures = []
        self.is_shut_down = False

    def submit(self, function, /, *arguments):
        self.futures.append(Future())
        return self.futures[-1]

    def shutdown(self, wait=True, *, cancel_futures=False):
        self.is_shut_down = True


def test_results_keep_the_order_of_the_tasks():
    third_done = threading.Event()

    def run_second():
        assert third_done.wait(TIMEOUT_SECONDS)
        return 2

    def run_third():
        third_done.set()
        return 3

    assert list(Prefetcher(iter([lambda: 1, run_second, run_third]), str)) == ["1", "2", "3"]


def test_task_error_is_raised_after_the_earlier_results():
    results = iter(Prefetcher(iter([lambda: 1, lambda: 2, lambda: 1 / 0]), str))
    assert [next(results), next(results)] == ["1", "2"]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_source_error_is_raised_after_the_earlier_results():
    def generate_tasks():
        yield lambda: 1
        raise OSError("read failed")

    results = iter(Prefetcher(generate_tasks(), str))
    assert next(results) == "1"
    with pytest.raises(OSError, match="read failed"):
        next(results)


def test_idle_and_stopped_sources_have_not_ended():
    def generate_tasks():
        yield None
        yield lambda: 1
        raise StoppedError

    prefetcher = Prefetcher(generate_tasks(), str)
    assert prefetcher.get_block(TIMEOUT_SECONDS) is None
    assert prefetcher.is_idle and prefetcher.is_caught_up
    assert prefetcher.get_block(TIMEOUT_SECONDS) == "1"
    assert prefetcher.is_caught_up and not prefetcher.is_idle
    assert prefetcher.get_block(TIMEOUT_SECONDS) is None
    assert not prefetcher.has_ended
    prefetcher.close()


def test_close_cancels_pending_tasks_and_closes_the_source():
    source_closed = threading.Event()

    def generate_tasks():
        try:
            yield from [None, None]
            yield from itertools.repeat(lambda: 1)
        finally:
            source_closed.set()

    executor = ManualExecutor()
    prefetcher = Prefetcher(generate_tasks(), str, executor)
    prefetcher.get_block(TIMEOUT_SECONDS)
    prefetcher.get_block(TIMEOUT_SECONDS)
    wait_until(lambda: len(executor.futures) > QUEUE_SIZE)
    prefetcher.close()
    assert source_closed.wait(TIMEOUT_SECONDS)
    assert len(executor.futures) == QUEUE_SIZE + 1
    assert all(future.cancelled() for future in executor.futures)
    assert not executor.is_shut_down


def test_tasks_run_on_the_given_executor():
    with ThreadPoolExecutor(1, "given") as executor:
        (thread,) = Prefetcher(iter([threading.current_thread]), repr, executor)
    assert "given" in thread
