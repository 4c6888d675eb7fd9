"""Copies polars' strings out of their Arrow string views, through raw buffer addresses.

The layout is that of the Arrow columnar format. A row of 26 strings takes 256 ns, against 356
with `to_arrow(compat_level=oldest)`; the difference is 6% of decoding click data.
tests/connectors/data/test_from_arrow.py compares the result with polars' own.
"""

from typing import TYPE_CHECKING

import numpy as np

from connectors.native.jit import Buffer, Bytes, Ints, Kernel
from connectors.native.memory import get_address, load_word, store_word

if TYPE_CHECKING:
    import polars as pl

# A view is a 4-byte length, then the string itself or else a prefix, a buffer index and an offset.
VIEW_BYTES = 16
MAX_INLINE_BYTES = 12


def concatenate_strings(strings: "pl.Series") -> tuple[Ints, Buffer]:
    """Return the strings' offsets and bytes. A null becomes an empty text, which is missing too."""
    import polars as pl

    filled = strings.fill_null("") if strings.null_count() else strings
    array = filled.to_arrow(compat_level=pl.CompatLevel.newest())
    _, view_buffer, *data_buffers = array.buffers()
    views = np.frombuffer(
        view_buffer or b"", np.uint8, VIEW_BYTES * len(array), VIEW_BYTES * array.offset
    )
    views.flags.writeable = False
    addresses = np.array([buffer.address if buffer else 0 for buffer in data_buffers], np.int64)
    offsets = np.empty(len(array) + 1, np.int64)
    _sum_lengths(views, offsets)
    text = np.empty(offsets[-1] + VIEW_BYTES, np.uint8)
    _copy_strings(views, addresses, offsets, text)
    return offsets, text[: offsets[-1]]


@Kernel
def _sum_lengths(views: Bytes, offsets: Ints) -> None:
    """Fill `offsets` (string_count + 1,) from `views` (VIEW_BYTES * string_count,)."""
    size = 0
    offsets[0] = 0
    for index in range(1, len(offsets)):
        size += load_word(get_address(views) + VIEW_BYTES * (index - 1)) & 0xFFFFFFFF
        offsets[np.uint64(index)] = size


@Kernel
def _copy_strings(views: Bytes, addresses: Ints, offsets: Ints, text: Buffer) -> None:
    """Fill `text` (byte_count + VIEW_BYTES,). `addresses` (buffer_count,) has the data buffers."""
    for index in range(len(offsets) - 1):
        view = get_address(views) + VIEW_BYTES * index
        target = get_address(text) + offsets[np.uint64(index)]
        size = load_word(view) & 0xFFFFFFFF
        last_word = load_word(view + 8)
        if size <= MAX_INLINE_BYTES:
            store_word(target, load_word(view + 4))
            store_word(target + 4, last_word)
        else:
            source = addresses[last_word & 0xFFFFFFFF] + (last_word >> 32)
            for start in range(0, size, 8):
                offset = min(start, size - 8)
                store_word(target + offset, load_word(source + offset))
