"""The key of a partition's position. This module does not import the Kafka client.

The format, "topic/partition", is stored in checkpoints and published in updates.
"""


def format_position_key(topic: str, partition: int) -> str:
    """Return the key under which the position of `partition` of `topic` is stored."""
    return f"{topic}/{partition}"


def parse_position_key(key: str) -> tuple[str, int] | None:
    """Return the topic and the partition index, or None if `key` has another format."""
    topic, separator, partition = key.rpartition("/")
    if not separator or not partition.isdecimal():
        return None
    return topic, int(partition)
