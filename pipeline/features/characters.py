"""Byte-level helpers for kernels: character classes, word splitting and FNV-1a hashes."""

import numpy as np
from numpy.typing import NDArray

from connectors.native.jit import Bytes, jit_inline

ZERO = ord("0")
NINE = ord("9")
POINT = ord(".")
PLUS = ord("+")
MINUS = ord("-")
SLASH = ord("/")
COLON = ord(":")
SPACE = ord(" ")
QUOTE = ord('"')
APOSTROPHE = ord("'")
LETTER_A = ord("a")
LETTER_E = ord("e")
LETTER_T = ord("t")

FNV_OFFSET_BASIS = 0x811C9DC5
_FNV_PRIME = 0x01000193
_LOWERCASE = np.frombuffer(bytes(range(256)).lower(), np.uint8).astype(np.int64)


def pack_words(*words: str) -> NDArray[np.uint64]:
    """Pack each word, of at most 8 bytes, into one integer."""
    return np.array([int.from_bytes(word.encode()) for word in words], np.uint64)


@jit_inline
def contains_word(packed_words: NDArray[np.uint64], word: int) -> bool:
    is_found = False
    for packed_word in packed_words:
        is_found |= np.int64(packed_word) == word
    return is_found


@jit_inline
def to_lowercase(byte: int) -> int:
    return _LOWERCASE[byte]


@jit_inline
def is_digit(byte: int) -> bool:
    return ZERO <= byte <= NINE


@jit_inline
def is_letter(byte: int) -> bool:
    return 0 <= to_lowercase(byte) - LETTER_A < 26


@jit_inline
def find_next_word(text: Bytes, start: int, end: int) -> tuple[int, int]:
    """Return the span of the next run of letters, digits and non-ASCII bytes; empty if none."""
    word_start = -1
    for index in range(start, end):
        byte = text[index]
        is_word_byte = byte >= 0x80 or is_digit(byte) or is_letter(byte)
        if is_word_byte and word_start < 0:
            word_start = index
        elif not is_word_byte and word_start >= 0:
            return word_start, index
    return (end if word_start < 0 else word_start), end


@jit_inline
def update_hash(digest: int, byte: int) -> int:
    """Apply one step of FNV-1a. Only the low 32 bits of the result are significant."""
    return (digest ^ byte) * _FNV_PRIME


@jit_inline
def hash_text(text: Bytes, start: int, end: int) -> int:
    """Hash `text[start:end]` in lower case."""
    digest = FNV_OFFSET_BASIS
    for index in range(np.uint64(start), np.uint64(end)):
        digest = update_hash(digest, _LOWERCASE[text[index]])
    return digest & 0xFFFFFFFF


@jit_inline
def hash_number(number: float) -> int:
    """Hash the number's eight bytes, least significant first."""
    bits = int(np.float64(number + 0.0).view(np.int64))
    digest = FNV_OFFSET_BASIS
    for shift in range(0, 64, 8):
        digest = update_hash(digest, (bits >> shift) & 0xFF)
    return digest & 0xFFFFFFFF
