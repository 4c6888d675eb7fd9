"""Holds a source's rows in a spool, from which a job reads them in a shuffled order."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from pipeline.features.block_reader import TypedBlock

if TYPE_CHECKING:
    from connectors.data.spool import Spool


@contextlib.contextmanager
def spool_blocks(blocks: Iterable[TypedBlock]) -> Iterator["Spool"]:
    """Return a context manager for a spool that holds all of `blocks`."""
    from connectors.data.spool import Spool  # It loads pyarrow.

    with contextlib.closing(Spool()) as spool:
        for block, _ in blocks:
            spool.add_block(block, len(block))
        yield spool
