"""Reads the updates of an output. This module must import neither NumPy nor numba."""

import contextlib
import logging
import threading
from collections.abc import Iterator

from pipeline.config.schema import Settings
from pipeline.storage.update_reader import UpdateReader
from pipeline.storage.update_schema import Update

log = logging.getLogger(__name__)


def read_update(settings: Settings, version: int | None = None) -> Update:
    """Return the update `version` of `settings.output`, by default the newest."""
    with _open_reader(settings) as reader:
        return reader.read_latest() if version is None else reader.read_version(version)


def follow_output(
    settings: Settings, stop_event: threading.Event, from_start: bool
) -> Iterator[Update]:
    """Yield the newest update, or with `from_start` all retained ones, and then each new one."""
    with _open_reader(settings) as reader:
        last_update = None
        for last_update in reader.read_retained() if from_start else reader.read_recent():
            yield last_update
        if not last_update:
            log.info("waiting for the first model in %s", settings.output)
        yield from reader.follow_updates(stop_event, last_update)


def _open_reader(settings: Settings) -> contextlib.closing[UpdateReader]:
    return contextlib.closing(UpdateReader(str(settings.output), settings.kafka))
