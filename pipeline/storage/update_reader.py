"""Read an output's updates: the latest, a given version, or each as it is published."""

import itertools
import logging
import threading
from collections.abc import Iterator
from pathlib import Path

from connectors.address import parse_topic_address
from connectors.errors import BrokerUnavailableError, CorruptDataError, UserError
from connectors.files.feed import DirectoryFeed
from connectors.kafka.options import KafkaOptions
from connectors.output import UpdateFeed
from pipeline.storage.update_messages import UpdateAssembler, is_foreign_message
from pipeline.storage.update_schema import Update

log = logging.getLogger(__name__)
POLL_TIMEOUT_SECONDS = 0.25
RETRY_INTERVAL_SECONDS = 1


def _open_feed(address: str, kafka: KafkaOptions) -> UpdateFeed:
    if topic := parse_topic_address(address):
        from connectors.kafka.feed import TopicFeed  # The Kafka client is slow to import.

        return TopicFeed(topic, kafka)
    if Path(address).is_file():
        raise UserError(f"{address} is a file; an output is a directory or a topic")
    return DirectoryFeed(Path(address).expanduser())


class UpdateReader:
    """Decodes the messages of an `UpdateFeed`. Each read moves the feed's one cursor."""

    def __init__(self, address: str, kafka: KafkaOptions) -> None:
        self.address = address
        self.feed = _open_feed(address, kafka)
        self._assembler = UpdateAssembler()
        self._is_positioned = (
            False  # Whether `feed.poll_messages` can continue from an earlier read.
        )

    @property
    def is_connected(self) -> bool:
        return self._is_positioned and self.feed.exists

    def read_recent(self, history: int = 1) -> list[Update]:
        """Return the complete updates in the last `history` messages, and at least the latest."""
        message_count = history
        while True:
            messages = self.feed.read_tail(message_count)
            updates = self._assemble_tail(messages)
            if updates or len(messages) < message_count:
                self._is_positioned = True
                return updates[-history:]
            message_count = max(2 * message_count, self._assembler.expected_part_count + 1)

    def read_latest(self) -> Update:
        if not (updates := self.read_recent()):
            raise UserError(
                f"{self.address} holds no model; check the address, or wait for the trainer"
            )
        return updates[-1]

    def read_version(self, version: int) -> Update:
        """Return the update with `version`, or raise UserError with the retained range."""
        latest = self.read_latest()
        latest_version = latest["version"]
        if version == latest_version:
            return latest
        oldest_version = latest_version
        for update in self.read_retained():
            oldest_version = min(oldest_version, update["version"])
            if update["version"] == version:
                return update
            if not update["version"] < version < latest_version:
                break
        raise UserError(
            f"{self.address} has no version {version}; "
            f"it retains versions {oldest_version} to {latest_version}"
        )

    def read_retained(self) -> Iterator[Update]:
        """Yield every retained update, oldest first."""
        self.feed.seek_to_start()
        self._is_positioned = True
        while (messages := self.feed.poll_messages(0)) is not None:
            yield from self._assemble_updates(messages)

    def follow_updates(self, stop: threading.Event, last: Update | None) -> Iterator[Update]:
        """Yield each update after `last` until `stop` is set, and retry during any outage.

        The cursor must not have passed an update that is later than `last`.
        """
        last_read = last
        for updates, is_at_end in self._poll_with_retries(stop):
            for update in updates:
                last_read = update
                if not last or _is_later_update(update, last):
                    last = update
                    yield update
            if is_at_end and last and last_read:
                if last_read["time"] != last["time"]:
                    yield last_read  # The output ends in an older update, so it was restored.
                last = last_read

    def close(self) -> None:
        self.feed.close()

    def _poll_with_retries(self, stop: threading.Event) -> Iterator[tuple[list[Update], bool]]:
        """Yield each poll's updates, and whether the cursor is known to be at the end."""
        has_failed = False
        while not stop.is_set():
            try:
                result = self._poll_updates()
            except (BrokerUnavailableError, CorruptDataError) as error:
                if not has_failed:
                    log.warning("cannot read %s (%s); retrying", self.address, error)
                has_failed = True
                self._is_positioned = False
                stop.wait(RETRY_INTERVAL_SECONDS)
                continue
            if has_failed and self.is_connected:
                log.info("%s is available again", self.address)
                has_failed = False
            yield result

    def _poll_updates(self) -> tuple[list[Update], bool]:
        if not self._is_positioned:
            return self.read_recent(), False
        messages = self.feed.poll_messages(POLL_TIMEOUT_SECONDS)
        if messages is None:
            return [], self.feed.detects_end
        return list(self._assemble_updates(messages)), False

    def _assemble_tail(self, messages: list[bytes]) -> list[Update]:
        """Return the complete updates. Raise CorruptDataError if the last message is corrupt."""
        self._assembler = UpdateAssembler()
        updates = []
        last_error = None
        for message in itertools.filterfalse(is_foreign_message, messages):
            try:
                if update := self._assembler.add_message(message):
                    updates.append(update)
                last_error = None
            except CorruptDataError as error:
                last_error = CorruptDataError(f"{self.address}: {error}")
        if last_error:
            raise last_error
        return updates

    def _assemble_updates(self, messages: list[bytes]) -> Iterator[Update]:
        """Yield the complete updates. Log and skip foreign and corrupt messages."""
        for message in messages:
            if is_foreign_message(message):
                log.warning("%s: skipped a message that is not an update", self.address)
                continue
            try:
                if update := self._assembler.add_message(message):
                    yield update
            except CorruptDataError as error:
                log.error("%s: %s; it is skipped", self.address, error)


def _is_later_update(update: Update, previous: Update) -> bool:
    """Compare the times too, because versions restart when an output is deleted and recreated."""
    return update["version"] > previous["version"] or update["time"] > previous["time"]
