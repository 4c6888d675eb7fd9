"""Rows and assertions that the trainer's tests share."""

from tests.support import make_rows, read_json_lines

# Every 500th record is invalid, which makes 120.
ROWS_WITH_INVALID_RECORDS = [
    b"broken" if index % 500 == 499 else row for index, row in enumerate(make_rows(60_000))
]
# With a field that leaks the label, a sample weight and a time.
RESUME_ROWS = [
    row | {"outcome": "left" if row["y"] else "stayed", "w": 1 + index % 3, "t": 10**9 + index}
    for index, row in enumerate(make_rows(3000))
]


def read_output_logs(output, kafka=None):
    """Return the updates and the rejects of a directory, or of a topic in the cluster `kafka`."""
    if kafka:
        return kafka.read_updates(output), kafka.read_updates(f"{output}.rejects")
    return read_json_lines(output / "updates.jsonl"), read_json_lines(output / "rejects.jsonl")


def assert_exactly_once(updates, rejects, reject_count):
    assert [update["version"] for update in updates] == list(range(1, len(updates) + 1))
    assert len({str(reject["position"]) for reject in rejects}) == len(rejects) == reject_count
