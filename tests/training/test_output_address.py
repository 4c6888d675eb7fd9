"""A topic's address needs its scheme, and a path may hold a colon."""

import pytest

from connectors.address import parse_topic_address
from connectors.errors import UserError
from tests.support import run_training


@pytest.mark.parametrize(
    "address",
    ["localhost:9092/weights", "a:9092,b:9092/weights", "[::1]:9092/w", "u:secret@a:9092/w"],
)
def test_a_topic_without_its_scheme_is_refused(address, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="write kafka://") as failure:
        run_training(source, address)
    assert "secret" not in str(failure.value)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("path", ["./a:9092/weights", "2026-01-06T12:30/out", "runs/a:9092"])
def test_a_path_may_hold_a_colon(path):
    assert parse_topic_address(path) is None
