"""Parse the addresses of Kafka topics, and distinguish them from paths."""

import os
import re
from dataclasses import dataclass

from connectors.errors import UserError

DEFAULT_PORT = 9092
# Brokers and a topic with no scheme. A port has 3 digits or more, unlike the minutes of a time.
_HOST = r"(\[[0-9a-fA-F:]+\]|[\w.-]+)"
_SCHEMELESS_TOPIC = re.compile(rf"([^/]*@)?({_HOST}(:\d+)?,)*{_HOST}:\d{{3,5}}(/[\w.-]*)?")
_BROKERS_AND_TOPIC = re.compile(r"([^/\s]+)/([\w.-]{1,249})", re.ASCII)
_BROKER = re.compile(r"(\[.+\]|[^:]+)(:\d{1,5})?")


@dataclass(frozen=True)
class TopicAddress:
    brokers: tuple[str, ...]  # Each is "host:port".
    name: str

    def __str__(self) -> str:
        return f"kafka://{','.join(self.brokers)}/{self.name}"


def parse_topic_address(address: str) -> TopicAddress | None:
    """Return the topic that `address` names, or None for any other kind of address.

    >>> parse_topic_address("kafka://localhost/samples")
    TopicAddress(brokers=('localhost:9092',), name='samples')
    """
    scheme, separator, location = address.partition("://")
    if not separator and not address.lower().startswith("kafka:"):
        _reject_schemeless_topic(address)
        return None
    if "@" in location:  # The message omits the address, which contains a secret.
        raise UserError(
            "an address takes no credentials; set SGDSTREAM_KAFKA_USERNAME and "
            "SGDSTREAM_KAFKA_PASSWORD"
        )
    match = _BROKERS_AND_TOPIC.fullmatch(location)
    brokers = match[1].split(",") if match else []
    if scheme.lower() != "kafka" or not match or not all(map(_BROKER.fullmatch, brokers)):
        raise UserError(f"cannot parse the address {address}; write kafka://HOST:PORT/TOPIC")
    return TopicAddress(tuple(map(_add_default_port, brokers)), match[2])


def _reject_schemeless_topic(address: str) -> None:
    """Raise UserError if `address` has the form HOST:PORT/TOPIC and is not an existing path."""
    if _SCHEMELESS_TOPIC.fullmatch(address) and not os.path.exists(address):
        redacted = address.rpartition("@")[2]  # Without any credentials.
        raise UserError(
            f"the address {redacted} has no scheme; write kafka://{redacted} for a topic, or "
            f"./{redacted} for a path"
        )


def _add_default_port(broker: str) -> str:
    return broker if re.search(r":\d+$", broker) else f"{broker}:{DEFAULT_PORT}"
