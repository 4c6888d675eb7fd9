"""Event times from a field, with and without `source.time_format`."""

import contextlib
import threading
from datetime import UTC, datetime

import pytest

from connectors.errors import UserError
from pipeline import factory
from pipeline.features.block_reader import prefetch_blocks
from pipeline.features.event_time import read_required_times
from tests.support import make_settings, write_jsonl

pytestmark = pytest.mark.kernels


START = datetime(2026, 3, 4, 5, 6, tzinfo=UTC).timestamp()


def read_times(tmp_path, value, **overrides):
    """Return the event time of a row that has `value` in its time field."""
    path = write_jsonl(tmp_path / "rows.jsonl", [{"time": value, "y": 1}])
    settings = make_settings(path, source__time_field="time", source__until_end=True, **overrides)
    stop = threading.Event()
    model = factory.build_model_set(settings)
    with contextlib.closing(factory.open_source([str(path)], settings, stop)) as source:
        times = []
        for block, typed in prefetch_blocks(source.read({}, model.hints), model.field_index):
            times += read_required_times(block, typed, model.field_index, settings.source).tolist()
    return times


@pytest.mark.parametrize(
    "value",
    [
        "2026-03-04T05:06:00Z",
        "2026/03/04 05:06",
        "04.03.2026 05:06",
        "4 Mar 2026 05:06",
        START,
        START * 1e3,
    ],
)
def test_an_unambiguous_time_needs_no_format(tmp_path, value):
    assert read_times(tmp_path, value) == [START]


@pytest.mark.parametrize(
    ("value", "time_format"),
    [
        ("04/03/2026 05:06", "%d/%m/%Y %H:%M"),
        ("03/04/2026 05:06", "%m/%d/%Y %H:%M"),
        ("04/03/2026 07:06 +0200", "%d/%m/%Y %H:%M %z"),
        (202603040506, "%Y%m%d%H%M"),
    ],
)
def test_time_format_decides_how_a_time_is_parsed(tmp_path, value, time_format):
    assert read_times(tmp_path, value, source__time_format=time_format) == [START]


@pytest.mark.parametrize("overrides", [{}, {"source__time_format": "%Y-%m-%d"}])
def test_an_unreadable_time_names_the_setting(tmp_path, overrides):
    with pytest.raises(UserError, match="no readable time in 'time'.*source.time_format"):
        read_times(tmp_path, "04/03/2026 05:06", **overrides)
