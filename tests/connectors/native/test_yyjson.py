"""The self-test of yyjson's value layout."""

import pytest

from connectors.errors import OperationalError
from connectors.native import yyjson

pytestmark = pytest.mark.kernels


def test_installed_library_has_the_expected_layout():
    yyjson.verify_value_layout.__wrapped__()


def test_unexpected_values_raise_an_error(monkeypatch):
    monkeypatch.setattr(yyjson, "_SELF_TEST_DOCUMENT", b'{"key": [true, 3, 0.5, null]}')
    with pytest.raises(OperationalError, match="unexpected value layout"):
        yyjson.verify_value_layout.__wrapped__()
