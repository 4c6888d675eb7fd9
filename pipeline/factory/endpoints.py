"""Opens sources and outputs by their addresses. Kafka's client is imported only for a topic."""

import threading
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import TypedDict, Unpack

from connectors.address import parse_topic_address
from connectors.errors import UserError
from connectors.files.output import DirectoryOutput
from connectors.files.pipes import StandardInputSource
from connectors.files.river_source import RiverSource
from connectors.files.source import FileSource
from connectors.formats.csv_dialect import ReadOptions
from connectors.output import Output
from connectors.source import Source
from pipeline.config.schema import Settings, parse_duration
from pipeline.features.labels import DEFAULT_LABEL_NAMES

DECIMAL_SEPARATORS = {"point": ".", "comma": ",", None: None}


class TopicOptions(TypedDict, total=False):
    """Keyword arguments of `TopicSource`."""

    start: str | datetime | None
    until_end: bool
    copy: bool
    group: str | None
    accepts_loss: bool


def open_source(
    addresses: list[str],
    settings: Settings,
    stop_event: threading.Event,
    known_field_names: Iterable[str] = (),
    **topic_overrides: Unpack[TopicOptions],
) -> Source:
    """`known_field_names` help to detect a file's header. Files ignore `topic_overrides`."""
    if not addresses:
        raise UserError("name a source: a file, -, river:Phishing or kafka://HOST:PORT/TOPIC")
    non_file_addresses = [address for address in addresses if not _is_file_address(address)]
    if non_file_addresses and len(addresses) > 1:
        raise UserError(f"only files can be read one after another, not {non_file_addresses[0]}")
    if topic := parse_topic_address(addresses[0]):
        from connectors.kafka.source import TopicSource

        topic_options: TopicOptions = {
            "start": settings.source.parse_start(),
            "until_end": settings.source.until_end,
            "copy": settings.source.copy_rejects,
        }
        topic_options.update(topic_overrides)
        return TopicSource(topic, settings.kafka, stop_event, **topic_options)
    read_options = _build_read_options(settings, known_field_names)
    if not non_file_addresses:
        return FileSource(addresses, read_options)
    return StandardInputSource(read_options) if addresses == ["-"] else RiverSource(addresses[0])


def _is_file_address(address: str) -> bool:
    is_river_dataset = address.lower().startswith("river:")
    return not (parse_topic_address(address) or address == "-" or is_river_dataset)


def _build_read_options(settings: Settings, known_field_names: Iterable[str]) -> ReadOptions:
    options = settings.source
    label_names = [settings.labels.field] if settings.labels.field else DEFAULT_LABEL_NAMES
    names = (*label_names, settings.labels.key, options.time_field, *known_field_names)
    return ReadOptions(
        options.format,
        options.separator,
        options.header,
        DECIMAL_SEPARATORS[options.decimal],
        options.encoding,
        frozenset(name.lower() for name in names if name),
    )


def open_output(settings: Settings, stop_event: threading.Event) -> Output:
    assert settings.output
    keep_seconds = parse_duration(settings.publish.keep)
    if topic := parse_topic_address(settings.output):
        from connectors.kafka.output import TopicOutput

        if topic in map(parse_topic_address, settings.source.address):
            raise UserError("the source and the output are one topic; choose another output")
        return TopicOutput(topic, settings.kafka, keep_seconds, stop_event)
    if settings.output == "-":
        raise UserError(
            "the output must be a directory or a topic, not -; use `sgdstream subscribe` to print "
            "updates"
        )
    return DirectoryOutput(Path(settings.output).expanduser(), keep_seconds)


def get_consumer_group(settings: Settings) -> str | None:
    """Return kafka.group, or else a name derived from the output's."""
    if settings.kafka.group or not settings.output:
        return settings.kafka.group
    topic = parse_topic_address(settings.output)
    output_name = topic.name if topic else Path(settings.output).resolve().name
    return f"sgdstream.{output_name}"
