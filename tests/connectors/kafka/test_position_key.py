"""The key of a partition's position."""

import pytest

from connectors.kafka.position_key import format_position_key, parse_position_key


def test_the_stored_format_round_trips():
    assert format_position_key("clicks.v2", 11) == "clicks.v2/11"
    assert parse_position_key("clicks.v2/11") == ("clicks.v2", 11)


@pytest.mark.parametrize("key", ["rows.csv", "data/rows.csv", "clicks/", "7"])
def test_other_keys_are_not_parsed(key):
    assert parse_position_key(key) is None
