"""One of river's binary classification data sets as a source."""

import contextlib
import functools
import itertools
import sys
from collections.abc import Iterator
from difflib import get_close_matches

from connectors.data.block import Block, DecodeHints, DecodeTask
from connectors.data.from_python import decode_dicts
from connectors.errors import UserError
from connectors.files.content import report_read_errors
from connectors.files.origins import NumberedRowOrigin
from connectors.positions import Positions
from connectors.source import Source

BLOCK_ROW_COUNT = 4096


class RiverSource(Source):
    """The data set at an address such as `river:Phishing`, with its label in the field `label`."""

    def __init__(self, address: str) -> None:
        from river import datasets

        class_names = {name.lower(): name for name in datasets.__all__ if name[0].isupper()}
        requested_name = address.partition(":")[2]
        class_name = class_names.get(requested_name.lower())
        if class_name is None:
            matches = get_close_matches(requested_name.lower(), class_names, 1) or ["phishing"]
            raise UserError(
                f"river has no data set {requested_name!r}; "
                f"did you mean river:{class_names[matches[0]]}?"
            )
        self.name = f"river:{class_name}"
        self.dataset = getattr(datasets, class_name)()

    def read(self, positions: Positions, hints: DecodeHints) -> Iterator[DecodeTask]:
        first_row = positions.get(self.name, {}).get("row", 0)
        unread_rows = itertools.islice(self.dataset, first_row, None)
        # The first row may start a download, which river reports on standard output.
        with report_read_errors(self.name), contextlib.redirect_stdout(sys.stderr):
            rows = itertools.chain(list(itertools.islice(unread_rows, 1)), unread_rows)
        all_samples = ({**features, "label": label} for features, label in rows)
        while samples := list(itertools.islice(all_samples, BLOCK_ROW_COUNT)):
            origin = NumberedRowOrigin(self.name, first_row, len(samples))
            yield functools.partial(_decode_samples, samples, origin)
            first_row += len(samples)


def _decode_samples(samples: list[dict[str, object]], origin: NumberedRowOrigin) -> Block:
    return Block.from_decoded(decode_dicts(samples), origin)
