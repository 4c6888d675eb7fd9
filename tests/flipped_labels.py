"""A data set that raises `loss_jump`, and on which a run with periodic updates ends held."""

from tests.support import make_rows

FLIP_INDEX = 25_000  # After the shift monitor's 20 warm-up windows of 1,000 samples.
ROW_COUNT = 28_000


def make_flipped_rows():
    """Return `ROW_COUNT` rows whose labels are inverted from `FLIP_INDEX` on."""
    rows = make_rows(ROW_COUNT)
    return rows[:FLIP_INDEX] + [row | {"y": 1 - row["y"]} for row in rows[FLIP_INDEX:]]
