"""Reads and decodes blocks in the background, in order, while the caller learns."""

import contextlib
import enum
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Generic, TypeVar

from connectors.data.block import Block, DecodeTask
from connectors.errors import StoppedError

T = TypeVar("T")
QUEUE_SIZE = 4
THREAD_COUNT = 2
POLL_TIMEOUT_SECONDS = 0.2


class _Marker(enum.Enum):
    IDLE = enum.auto()
    END = enum.auto()


class Prefetcher(Generic[T]):
    """Iterates over `tasks` on a thread, and runs each task and then `prepare` on `executor`.

    Results and errors arrive in the order of the tasks. The default executor is a thread pool that
    `close` shuts down. An executor that the caller passes stays open.

    >>> list(Prefetcher(iter([lambda: "ab", None, lambda: "c"]), len))
    [2, 1]
    """

    def __init__(
        self,
        tasks: Iterator[DecodeTask | None],
        prepare: Callable[[Block], T],
        executor: Executor | None = None,
    ) -> None:
        self.has_ended = False
        self.is_caught_up = False  # The source has had no more records at least once.
        self.is_idle = False  # The source had no more records at the last report.
        self._queue: queue.Queue[Future[T] | _Marker | BaseException] = queue.Queue(QUEUE_SIZE)
        self._closed = threading.Event()
        self._has_returned_item = False
        self._first_item_processed = threading.Event()
        self._owns_executor = executor is None
        self._executor = executor or ThreadPoolExecutor(THREAD_COUNT, "decode")
        self._thread = threading.Thread(
            target=self._submit_tasks, args=(tasks, prepare), name="read", daemon=True
        )
        self._thread.start()

    def get_block(self, timeout: float) -> T | None:
        """Return the next block, or None if the source is idle, has ended or `timeout` expires."""
        if self._has_returned_item:
            self._first_item_processed.set()
        try:
            item = _Marker.END if self.has_ended else self._queue.get(timeout=timeout)
        except queue.Empty:
            return None
        if isinstance(item, StoppedError):  # Not the source's end; the caller sees the signal too.
            return None
        if isinstance(item, BaseException):
            raise item
        self._has_returned_item = True
        self.is_idle = isinstance(item, _Marker)
        self.is_caught_up |= self.is_idle
        self.has_ended = item is _Marker.END
        return None if isinstance(item, _Marker) else item.result()

    def __iter__(self) -> Iterator[T]:
        return self.iterate_until(threading.Event())

    def iterate_until(self, stop_event: threading.Event) -> Iterator[T]:
        """Yield blocks until the source ends or `stop_event` is set, and then close."""
        with contextlib.closing(self):
            while not self.has_ended and not stop_event.is_set():
                if (block := self.get_block(POLL_TIMEOUT_SECONDS)) is not None:
                    yield block

    def close(self) -> None:
        """Stop reading, and cancel the tasks that have not started."""
        self._closed.set()
        self._first_item_processed.set()
        if self._owns_executor:
            self._executor.shutdown(cancel_futures=True)
        with contextlib.suppress(queue.Empty):
            while True:
                if isinstance(item := self._queue.get_nowait(), Future):
                    item.cancel()

    def _submit_tasks(
        self, tasks: Iterator[DecodeTask | None], prepare: Callable[[Block], T]
    ) -> None:
        try:
            try:
                for task in tasks:
                    if self._closed.is_set():
                        return
                    self._enqueue_task(task, prepare)
                    # Decoding is faster once the first block has determined the field types.
                    self._first_item_processed.wait()
            finally:
                if hasattr(tasks, "close"):  # A generator releases its file or connection.
                    tasks.close()
            self._queue.put(_Marker.END)
        except BaseException as error:
            self._queue.put(error)

    def _enqueue_task(self, task: DecodeTask | None, prepare: Callable[[Block], T]) -> None:
        if task is None:
            self._queue.put(_Marker.IDLE)
            return
        future = self._executor.submit(_decode_and_prepare, task, prepare)
        self._queue.put(future)
        if self._closed.is_set():  # `close` may have emptied the queue before this `put`.
            future.cancel()


def _decode_and_prepare(task: DecodeTask, prepare: Callable[[Block], T]) -> T:
    return prepare(task())
