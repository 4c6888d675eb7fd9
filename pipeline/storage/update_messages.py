"""The wire format of an update: JSON that ends in its own CRC, split if too large for Kafka.

An update is sent as zero or more parts, followed by a head. docs/messages.md defines the keys.
"""

import re
import zlib
from collections.abc import Mapping
from typing import Any

import msgspec

from connectors.errors import CorruptDataError, UserError
from pipeline.storage.update_schema import Update

SCHEMA_VERSION = 1
MAX_MESSAGE_BYTES = 900_000
# The keys that move from the head to the parts, in this order, until the head is small enough.
SPLITTABLE_KEYS = ("hashed", "fields", "ignored", "crosses", "weights", "positions")
_CRC_KEY = b',"crc32":'
_MESSAGE_START = re.compile(rb'\{"schema":\d+,"(model|version)":')
_MESSAGE_END = re.compile(rb',"crc32":\d+\}\Z')


def encode_update(update: Update) -> list[bytes]:
    """Return the messages of `update`: its parts, if any, and then its head."""
    head = {key: msgspec.Raw(msgspec.json.encode(value)) for key, value in update.items()}
    overflow = {}
    for key in SPLITTABLE_KEYS:
        if sum(map(len, head.values())) > MAX_MESSAGE_BYTES:
            overflow[key] = head.pop(key)
    fragments = _split_text(msgspec.json.encode(overflow).decode()) if overflow else []
    parts = [
        _encode_message({"version": update["version"], "part": number, "data": fragment})
        for number, fragment in enumerate(fragments, 1)
    ]
    return [*parts, _encode_message({**head, "parts": len(parts)})]


def _split_text(text: str) -> list[str]:
    """Split `text` so that each fragment fits a message after escaping and UTF-8 encoding."""
    length = MAX_MESSAGE_BYTES // (2 if text.isascii() else 4)
    return [text[start : start + length] for start in range(0, len(text), length)]


def _encode_message(content: Mapping[str, object]) -> bytes:
    """Return `content` as JSON, preceded by the schema version and followed by the CRC."""
    body = msgspec.json.encode({"schema": SCHEMA_VERSION, **content})[:-1]
    return b"%b%b%d}" % (body, _CRC_KEY, zlib.crc32(body))


def is_foreign_message(message: bytes) -> bool:
    """Return True for another producer's message. A corrupt update keeps its start or its end."""
    return not _MESSAGE_START.match(message) and not _MESSAGE_END.search(message[-32:])


def _decode_message(message: bytes) -> dict[str, Any]:
    body, _, crc_suffix = message.rpartition(_CRC_KEY)
    if crc_suffix != b"%d}" % zlib.crc32(body):
        raise CorruptDataError("an update is corrupt: it does not match its crc32")
    content = msgspec.json.decode(message)
    if content["schema"] > SCHEMA_VERSION:
        raise UserError(f"an update has schema {content['schema']}; upgrade sgdstream")
    return content


class UpdateAssembler:
    """Reassembles updates from their messages, which must be added in order."""

    def __init__(self) -> None:
        self.expected_part_count = 0  # As stated by the last head.
        self._parts: dict[int, dict[str, Any]] = {}

    def add_message(self, message: bytes) -> Update | None:
        """Return the update that `message` completes, or None for a part or an incomplete update.

        Raise CorruptDataError if `message` does not match its CRC.
        """
        content = _decode_message(message)
        if "part" in content:
            self._parts[content["part"]] = content
            return None
        self.expected_part_count = content["parts"]
        parts = [self._parts.get(number, {}) for number in range(1, content["parts"] + 1)]
        self._parts = {}
        if any(part.get("version") != content["version"] for part in parts):
            return None
        overflow_json = "".join(part["data"] for part in parts) or "{}"
        update: Update = content | msgspec.json.decode(overflow_json)
        return update
