"""For backtests: replays a labelled file as a topic of samples and a topic of late labels."""

import heapq
import logging
import math
import threading
import time

import numpy as np
from msgspec.json import encode

from connectors.data.block import Block
from connectors.data.field_index import FieldIndex
from connectors.kafka.producer import ReplayProducer
from connectors.native.jit import Floats
from pipeline.config.schema import Settings, parse_duration
from pipeline.features.event_time import read_required_times
from pipeline.features.labels import LabelDecoder
from pipeline.features.samples import convert_to_samples
from pipeline.features.value_types import TypedTexts
from pipeline.join import outliers

log = logging.getLogger(__name__)
LabelMessage = dict[str, object]


class LabelSplitter:
    """Sends each row's label to a second topic, `labels.delay` later, stamped with event time."""

    def __init__(
        self,
        settings: Settings,
        field_index: FieldIndex,
        sample_producer: ReplayProducer,
        label_producer: ReplayProducer,
    ) -> None:
        self.settings = settings
        self.field_index = field_index
        self.sample_producer = sample_producer
        self.label_producer = label_producer
        self.label_decoder = LabelDecoder(settings.labels.field, settings.labels.positive)
        self.key_field = settings.labels.key or "id"
        delay = str(settings.labels.delay)
        self.delay_rows = int(delay) if delay.isdigit() else None
        self.delay_seconds = 0 if delay.isdigit() else parse_duration(delay)
        # A heap of (due, row number, message). `due` is a row number or a time, like the delay.
        self.pending_labels: list[tuple[float, int, LabelMessage]] = []
        self.row_count = 0
        self.latest_time = -math.inf
        # For each row of the current block: its event time, and its label message if it has one.
        self.event_times: Floats | None = None
        self.label_messages: list[LabelMessage | None] = []

    @property
    def uses_wall_clock(self) -> bool:
        return self.event_times is None and self.delay_rows is None

    def split_block(self, block: Block, typed: TypedTexts) -> list[bytes]:
        """Return the block's sample messages, and keep its labels for `send_rows`."""
        labels, _ = self.label_decoder.decode_labels(
            block.cells, typed, self.field_index, len(block.problems)
        )
        if self.settings.source.time_field:
            self.event_times = read_required_times(
                block, typed, self.field_index, self.settings.source
            )
            self._correct_timestamp_outliers(self.event_times)
        sends_only_positives = self.settings.labels.on_timeout == "negative"
        has_message = labels == 1 if sends_only_positives else ~np.isnan(labels)
        label_field = str(self.label_decoder.source_field_name)
        samples = convert_to_samples(block.cells, typed, self.field_index.names)
        self.label_messages = []
        for row, sample in enumerate(samples):
            key = sample.setdefault(self.key_field, self.row_count + row)
            message = {self.key_field: key, label_field: sample.pop(label_field, None)}
            self.label_messages.append(message if has_message[row] else None)
        return list(map(encode, samples))

    def _correct_timestamp_outliers(self, times: Floats) -> None:
        """Correct `times` in place. An outlier would become the time of every later label."""
        has_time = ~np.isnan(times)
        valid_times = times[has_time]
        wait_seconds = self.delay_seconds or outliers.DAY_SECONDS
        outliers.correct_times(
            valid_times, self.latest_time, wait_seconds, is_complete=True, is_final=True
        )
        times[has_time] = valid_times

    def send_rows(self, messages: list[bytes], start: int, end: int) -> None:
        """Send the current block's `messages[start:end]`, and the labels that become due."""
        for row in range(start, end):
            timestamp = time.time() if self.event_times is None else float(self.event_times[row])
            self.latest_time = max(self.latest_time, timestamp)
            now = self.latest_time if self.delay_rows is None else self.row_count
            self._send_due_labels(now)
            self.sample_producer.send_timestamped_message(messages[row], self.latest_time)
            if message := self.label_messages[row]:
                due = now + (self.delay_seconds if self.delay_rows is None else self.delay_rows)
                heapq.heappush(self.pending_labels, (due, self.row_count, message))
            self.row_count += 1
        if self.uses_wall_clock:
            self._send_due_labels(time.time())

    def _send_due_labels(self, now: float) -> None:
        while self.pending_labels and self.pending_labels[0][0] <= now:
            due, _, message = heapq.heappop(self.pending_labels)
            timestamp = due if self.delay_rows is None else self.latest_time
            if time_field := self.settings.source.time_field:
                message[time_field] = timestamp
            self.label_producer.send_timestamped_message(encode(message), timestamp)

    def send_remaining_labels(self, stop_event: threading.Event) -> None:
        """Send and flush the pending labels. With wall-clock time, wait until each is due."""
        if self.pending_labels and self.uses_wall_clock:
            log.info("waiting to send the last labels")
            while self.pending_labels and not stop_event.wait(0.05):
                self._send_due_labels(time.time())
        if not stop_event.is_set():
            self._send_due_labels(math.inf)
        self.label_producer.flush_messages()
        self.label_decoder.validate_classes()
