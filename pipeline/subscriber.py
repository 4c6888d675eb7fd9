"""Score with the latest model of an output, which a background thread keeps current."""

import contextlib
import logging
import os
import threading
import time
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from connectors.address import parse_topic_address
from connectors.errors import BrokerUnavailableError, OperationalError, UserError
from connectors.kafka.options import KafkaOptions
from pipeline.config import loader
from pipeline.learning.input_report import InputReport
from pipeline.storage.update_reader import UpdateReader
from pipeline.storage.update_schema import Update

if TYPE_CHECKING:  # These import numba, which only scoring needs.
    from connectors.native.jit import Floats
    from pipeline.learning.predictor import Predictor


log = logging.getLogger(__name__)
_live_subscribers: "weakref.WeakSet[Subscriber]" = weakref.WeakSet()
# Readers copied by a fork. They share the parent's sockets, so the child must never close them.
_inherited_readers: list[UpdateReader] = []


class NoModelError(OperationalError):
    """The output holds no model yet."""


class _UpdateNode:
    """A node of the linked list of updates. Each iterator holds its own current node."""

    def __init__(self, update: Update | None) -> None:
        self.update = update
        self.next: _UpdateNode | None = None


@dataclass
class _PickledSubscriber:
    address: str
    kafka: dict[str, object]  # Only the settings that the caller passed.
    update: Update | None
    is_closed: bool


class Subscriber:
    """Scores with the latest model that a trainer has published to a directory or a topic.

    `address` is the trainer's output. `kafka` holds `kafka.*` settings, whose defaults are the
    SGDSTREAM_KAFKA_* variables. A subscriber can be shared between threads, forked and pickled.

    >>> import subprocess, sys, tempfile
    >>> from pipeline import Subscriber
    >>> output = tempfile.TemporaryDirectory()
    >>> command = [sys.executable, "-m", "pipeline", "run", "river:Phishing", "-o", output.name]
    >>> subprocess.run(command, capture_output=True).returncode
    0
    >>> with Subscriber(output.name) as subscriber:
    ...     probabilities = subscriber.predict_proba_one({"https": 1, "popup_window": 1})
    ...     print(subscriber.update["samples"], probabilities[True] < 0.5)
    1250 True
    >>> output.cleanup()
    """

    def __init__(
        self,
        address: str | os.PathLike[str],
        kafka: Mapping[str, object] | KafkaOptions | None = None,
    ) -> None:
        self._open_output(os.fspath(address), kafka)
        self._latest_node = _UpdateNode(self._read_latest_update())
        self._start_following()

    def _open_output(self, address: str, kafka: Mapping[str, object] | KafkaOptions | None) -> None:
        if isinstance(kafka, KafkaOptions):
            self._explicit_options = kafka.get_explicit_values()
            self._kafka_options = kafka
        else:
            self._explicit_options = dict(kafka or {})
            settings = loader.load_settings(None, flags={"kafka": self._explicit_options})
            self._kafka_options = settings.kafka
        # A forked or unpickled copy may have another working directory.
        is_topic = parse_topic_address(address) is not None
        self._address = address if is_topic else os.path.abspath(os.path.expanduser(address))
        self._input_report = InputReport()
        self._reader = UpdateReader(address, self._kafka_options)
        self._predictor: Predictor | None = None
        self._error: Exception | None = None

    def _read_latest_update(self) -> Update | None:
        updates = self._reader.read_recent()
        return updates[-1] if updates else None

    def _start_following(self, is_closed: bool = False) -> None:
        self._condition = threading.Condition()
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._follow_updates, name="subscriber", daemon=True)
        if is_closed:
            self._stop_event.set()
        else:
            self._thread.start()
        _live_subscribers.add(self)

    def _restart_after_fork(self) -> None:
        """Replace the thread, which a fork does not copy, and the locks, which may be held."""
        _inherited_readers.append(self._reader)
        is_closed = self._stop_event.is_set()
        try:
            if not is_closed:
                self._reader = UpdateReader(self._address, self._kafka_options)
        except UserError as error:  # Python discards an exception raised by a fork handler.
            log.error("no longer following %s: %s", self._address, error)
            self._error = error
            is_closed = True
        self._start_following(is_closed)

    def __getstate__(self) -> _PickledSubscriber:
        is_closed = self._stop_event.is_set()
        return _PickledSubscriber(self._address, self._explicit_options, self.update, is_closed)

    def __setstate__(self, state: _PickledSubscriber) -> None:
        self._open_output(state.address, state.kafka)
        update = state.update
        if not state.is_closed:
            # During an outage, the pickled model scores.
            with contextlib.suppress(BrokerUnavailableError):
                update = self._read_latest_update() or update
        self._latest_node = _UpdateNode(update)
        self._start_following(state.is_closed)

    @property
    def update(self) -> Update | None:
        """The latest update, with its parts reassembled."""
        return self._latest_node.update

    @property
    def version(self) -> int | None:
        """The latest update's version, or None if there is no model yet."""
        return update["version"] if (update := self.update) else None

    @property
    def age(self) -> float | None:
        """Seconds since the model was published."""
        if not (update := self.update):
            return None
        return time.time() - datetime.fromisoformat(update["time"]).timestamp()

    @property
    def connected(self) -> bool:
        """True while the output exists and can be read."""
        return self._reader.is_connected and not self._stop_event.is_set()

    @property
    def model(self) -> "Predictor":
        """The predictor of the latest version. Later updates do not change that object."""
        if not self._predictor:
            with self._condition:
                if not self.update:
                    address = self._reader.address
                    raise NoModelError(f"{address} holds no model yet; call wait() first")
                self._predictor = self._predictor or self._load_predictor(self.update)
        return self._predictor

    def predict_proba_one(self, x: Mapping[Any, Any]) -> dict[bool, float]:
        """Return each class's probability, in river's format. True is the positive class."""
        probability = (self._predictor or self.model).score_one(x)[0]
        return {False: 1 - probability, True: probability}

    def predict_proba_many(self, samples: Any) -> "Floats":
        """Return the positive class's probability for each dict, or each row of a data frame."""
        return self.model.score_many(samples)[0]

    @property
    def unknown_fields(self) -> set[str]:
        """Fields that were sent for scoring, and that the model has never seen."""
        return self._input_report.unknown_fields

    @property
    def missing_fields(self) -> set[str]:
        """Fields that the training data always had, and some scored input lacked."""
        return self._input_report.missing_fields

    @property
    def unseen_values(self) -> dict[str, float]:
        """By field, a high share of scored values that never occurred in training."""
        return self._input_report.unseen_values

    def wait(self, timeout: float | None = None, version: int = 1) -> bool:
        """Block until the model has at least `version`. Return False on timeout or `close`."""
        with self._condition:
            self._condition.wait_for(
                lambda: (self.version or 0) >= version or self._stop_event.is_set(), timeout
            )
        if self._error:
            raise self._error
        return (self.version or 0) >= version

    def __iter__(self) -> Iterator[Update]:
        """Yield the latest update, then each later one, until the subscriber is closed."""
        return self._iterate_updates(self._latest_node)

    def _iterate_updates(self, node: _UpdateNode) -> Iterator[Update]:
        while True:
            if node.update:
                yield node.update
            with self._condition:
                while not node.next and not self._stop_event.is_set():
                    self._condition.wait()
            if self._error:
                raise self._error
            if not node.next:
                return
            node = node.next

    def _load_predictor(self, update: Update) -> "Predictor":
        # Imported here because it loads numba, which only scoring needs.
        from pipeline.storage.update_codec import load_predictor

        return load_predictor(update, self._input_report)

    def _follow_updates(self) -> None:
        try:
            for update in self._reader.follow_updates(self._stop_event, self.update):
                self._apply_update(update)
        except Exception as error:
            self._error = error
            log.error("no longer following %s: %s", self._reader.address, error)
        finally:
            self._stop_event.set()
            with self._condition:
                self._condition.notify_all()
            self._reader.close()

    def _apply_update(self, update: Update) -> None:
        with self._condition:
            if self._predictor:  # Otherwise the first score loads it.
                self._predictor = self._load_predictor(update)
            node = _UpdateNode(update)
            self._latest_node.next = node
            self._latest_node = node
            self._condition.notify_all()

    def close(self) -> None:
        """Stop following the output. The last model can still score."""
        self._stop_event.set()
        if self._thread.is_alive():
            self._thread.join(5)

    def __enter__(self) -> "Subscriber":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _restart_subscribers() -> None:
    for subscriber in list(_live_subscribers):
        subscriber._restart_after_fork()


os.register_at_fork(after_in_child=_restart_subscribers)
