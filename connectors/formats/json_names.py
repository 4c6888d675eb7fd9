"""The hash table in which the JSON kernel interns a block's dotted field names."""

from typing import NamedTuple

import numpy as np

from connectors.native.jit import Buffer, Int32s, Ints, Kernel, jit_inline
from connectors.native.memory import get_address, load_word

PADDING = b"\xff"  # It never occurs in UTF-8.
TABLE_FULL = -2
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


class NameTable(NamedTuple):
    """Names with ids from 1. Each is padded to whole 8-byte words, by at least one byte."""

    slots: Int32s  # (2 * word_count,) Ids by hash, with linear probing; 0 is an empty slot.
    starts: Int32s  # (word_count + 2,) By id: the index of the name's first word.
    words: Ints  # (word_count,)
    last_row: Int32s  # (word_count + 1,) By id: the last row that had the name, counted from 1.
    has_cell: Buffer  # (word_count + 1,) By id: 0 if only containers have had the name.
    name_count: Ints  # (1,)

    @classmethod
    def allocate_buffers(cls, word_count: int) -> "NameTable":
        """`word_count` must be a power of two."""
        return cls(
            slots=np.zeros(2 * word_count, np.int32),
            starts=np.zeros(word_count + 2, np.int32),
            words=np.empty(word_count, np.int64),
            last_row=np.zeros(word_count + 1, np.int32),
            has_cell=np.zeros(word_count + 1, np.uint8),
            name_count=np.zeros(1, np.int64),
        )

    @property
    def used_word_count(self) -> int:
        return int(self.starts[self.name_count[0] + 1])

    def list_names(self) -> list[bytes]:
        return list(filter(None, self.words[: self.used_word_count].tobytes().split(PADDING)))


@jit_inline
def _matches_name(
    names: NameTable, name_id: int, address: int, full_word_count: int, last_word: int
) -> bool:
    stored = get_address(names.words) + 8 * names.starts[np.uint32(name_id)]
    index = 0
    while index < full_word_count and (
        load_word(stored + 8 * index) == load_word(address + 8 * index)
    ):
        index += 1
    return index == full_word_count and load_word(stored + 8 * full_word_count) == last_word


@jit_inline
def intern_name(names: NameTable, address: int, size: int, predicted_id: int) -> int:
    """Return the id of the `size` bytes at `address`, which is added if new, or TABLE_FULL."""
    full_word_count = size >> 3
    last_word = load_word(address + 8 * full_word_count) | -1 << 8 * (size & 7)
    if predicted_id <= names.name_count[0] and _matches_name(
        names, predicted_id, address, full_word_count, last_word
    ):
        return predicted_id
    digest = 0
    for index in range(full_word_count + 1):
        word = load_word(address + 8 * index) if index < full_word_count else last_word
        digest = (digest ^ word) * _HASH_MULTIPLIER
        digest ^= digest >> 32
    slot = digest * _HASH_MULTIPLIER >> 32
    slot_mask = len(names.slots) - 1
    while True:
        name_id = names.slots[np.uint64(slot & slot_mask)]
        if not name_id:
            break
        if _matches_name(names, name_id, address, full_word_count, last_word):
            return name_id
        slot += 1
    name_id = names.name_count[0] + 1
    start = names.starts[name_id]
    if start + full_word_count >= len(names.words):
        return TABLE_FULL
    for index in range(full_word_count):
        names.words[start + index] = load_word(address + 8 * index)
    names.words[start + full_word_count] = last_word
    names.starts[name_id + 1] = start + full_word_count + 1
    names.name_count[0] = name_id
    names.slots[slot & slot_mask] = name_id
    return name_id


@Kernel
def remap_ids(ids: Int32s, new_ids: Int32s) -> None:
    """Replace each of `ids` (cell_count,) by its entry in `new_ids` (name_count + 1,)."""
    for index in range(len(ids)):
        ids[index] = new_ids[np.uint32(ids[index])]
