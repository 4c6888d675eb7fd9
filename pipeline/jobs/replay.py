"""Sends a data set to a topic."""

import contextlib
import itertools
import logging
import math
import threading
import time
from collections.abc import Iterator

import msgspec

from connectors.address import parse_topic_address
from connectors.data.block import Block, DecodeHints, DecodeTask
from connectors.data.field_index import FieldIndex
from connectors.errors import UserError
from connectors.kafka.producer import ReplayProducer
from connectors.source import Source
from pipeline import factory
from pipeline.config.schema import Settings
from pipeline.features.block_reader import TypedBlock, prefetch_blocks
from pipeline.features.samples import convert_to_samples
from pipeline.features.value_types import TypedTexts
from pipeline.jobs.label_splitter import LabelSplitter
from pipeline.jobs.shuffling import spool_blocks
from pipeline.training.pacer import Pacer

log = logging.getLogger(__name__)
LOG_INTERVAL_SECONDS = 10
POLL_SECONDS = 0.2
MAX_INVALID_RECORD_BYTES = 64 << 10
_encode_json = msgspec.json.Encoder().encode


def replay_source(
    settings: Settings, stop_event: threading.Event, topic: str, loop: bool, resume: bool
) -> None:
    """Send each row of `settings.source` to `topic` as a JSON message.

    `loop` repeats the source until `stop_event` is set. `resume` skips as many rows as the topic
    has received.
    """
    settings.source.copy_rejects = True  # A topic's messages are forwarded unchanged.
    source = factory.open_source(settings.source.address, settings, stop_event, until_end=True)
    if loop and source.is_pipe:
        raise UserError(f"{source.name} cannot be looped; save it to a file")
    if settings.labels.source and (loop or resume or not settings.labels.delay):
        raise UserError("--labels-to needs --set labels.delay=..., and takes no --loop or --resume")
    replayer = _Replayer(source, settings, topic, stop_event)
    replayer.run(loop, resume)
    log.info("sent %s messages to %s", f"{replayer.sent_count:,}", topic)


class _Replayer:
    def __init__(
        self, source: Source, settings: Settings, topic: str, stop_event: threading.Event
    ) -> None:
        self.source = source
        self.settings = settings
        self.stop_event = stop_event
        self.field_index = FieldIndex()
        is_paced = settings.source.rate or settings.source.speed
        self.pacer = Pacer(settings.source) if is_paced else None
        self.producer = _create_producer(topic, settings)
        self.splitter = None
        if settings.labels.source:
            label_producer = _create_producer(settings.labels.source, settings)
            self.splitter = LabelSplitter(settings, self.field_index, self.producer, label_producer)
        self.sent_count = 0
        self.last_log_time = time.monotonic()

    def run(self, loop: bool, resume: bool) -> None:
        skip_count = self.producer.count_received_messages() if resume else 0
        if skip_count:
            log.info("skipping the %s rows that the topic has received", f"{skip_count:,}")
        for block, typed in self._iterate_passes(loop):
            first_row = min(skip_count, len(block))
            skip_count -= first_row
            if first_row < len(block):
                self._send_block(block, typed, first_row)
        self.producer.flush_messages()
        if self.splitter:
            self.splitter.send_remaining_labels(self.stop_event)

    def _iterate_passes(self, loop: bool) -> Iterator[TypedBlock]:
        """Yield the blocks of one pass over the source, or with `loop` of endless passes."""
        with contextlib.ExitStack() as resources:
            spool = None
            if self.settings.train.shuffle:
                blocks = self._prefetch_blocks(self.source.read({}, DecodeHints()))
                spool = resources.enter_context(spool_blocks(blocks))
            for pass_index in itertools.count() if loop else [0]:
                if spool:
                    tasks = spool.read((self.settings.train.seed, pass_index))
                    blocks = self._prefetch_blocks(tasks)
                else:
                    blocks = self._prefetch_blocks(self.source.read({}, DecodeHints()))
                row_count = 0
                for block, typed in blocks:
                    row_count += len(block)
                    yield block, typed
                if self.stop_event.is_set():
                    return
                if not row_count:
                    raise UserError(f"{self.source.name} holds no samples")
                if self.pacer:
                    self.pacer.last_event_time = math.nan  # Event time restarts with each pass.

    def _prefetch_blocks(self, tasks: Iterator[DecodeTask | None]) -> Iterator[TypedBlock]:
        return prefetch_blocks(tasks, self.field_index).iterate_until(self.stop_event)

    def _send_block(self, block: Block, typed: TypedTexts, first_row: int) -> None:
        """Send the rows from `first_row` on, each when the pacer allows it."""
        if self.splitter:
            messages = self.splitter.split_block(block, typed)
        else:
            messages = _encode_messages(block, typed, self.field_index)
        if self.pacer:
            self.pacer.schedule_block(block, typed, self.field_index, first_row)
        start = first_row
        while start < len(block) and not self.stop_event.is_set():
            end = len(block)
            if self.pacer:
                end = first_row + self.pacer.wait_for_row(
                    start - first_row, POLL_SECONDS, self.stop_event
                )
            if self.splitter:
                self.splitter.send_rows(messages, start, end)
            else:
                self.producer.send_messages(messages[start:end])
            self.sent_count += end - start
            start = end
            if time.monotonic() - self.last_log_time > LOG_INTERVAL_SECONDS:
                log.info("%s messages", f"{self.sent_count:,}")
                self.last_log_time = time.monotonic()


def _create_producer(address: str, settings: Settings) -> ReplayProducer:
    topic = parse_topic_address(address)
    if not topic:
        raise UserError(f"{address} is not a topic; write kafka://HOST:PORT/TOPIC")
    return ReplayProducer(topic, settings.kafka)


def _encode_messages(block: Block, typed: TypedTexts, field_index: FieldIndex) -> list[bytes]:
    """Return one message for each row. An invalid row is sent raw, for the trainer to reject."""
    if block.origin.is_json:
        return [block.origin.get_record(row) or b"" for row in range(len(block))]
    messages = list(map(_encode_json, convert_to_samples(block.cells, typed, field_index.names)))
    for row in block.problems:
        messages[row] = (block.origin.get_record(row) or b"")[:MAX_INVALID_RECORD_BYTES]
    return messages
