"""The C library yyjson as kernels call it: no GIL, and no Python object for a value.

This is the only user of the C symbols in cyyjson's wheel and of yyjson's value layout. With them
a JSON row takes 1,127 ns, against 3,391 for the best public API (polars with a known schema).
`verify_value_layout` is the self-test.

A value is identified by its address. As in yyjson.h, it is a word of tag and length, then a word
of payload. The members of a container follow it in document order, keys included.
"""

import functools

import cyyjson
import numpy as np
from llvmlite import binding
from numba import types

from connectors.errors import OperationalError
from connectors.native.jit import Buffer, Bytes, Kernel, jit_inline
from connectors.native.memory import get_address, load_word, reinterpret_as_float

binding.load_library_permanently(cyyjson.__file__)

VALUE_BYTES = 16
# Types.
NULL, BOOLEAN, NUMBER, STRING, LIST, OBJECT = range(2, 8)
# Tags: a type and a subtype.
TRUE = BOOLEAN | 8
UNSIGNED = NUMBER
SIGNED = NUMBER | 8
REAL = NUMBER | 16
_ALLOW_INF_AND_NAN = 1 << 4  # Python and pandas write NaN.
_BIGNUM_AS_RAW = 1 << 7  # A number of over 64 bits gets a type below NULL.
_ALLOCATOR_BYTES = 32
_SELF_TEST_DOCUMENT = b'{"key": [true, -3, 0.5, null]}'
_SELF_TEST_KEY = int.from_bytes(b"key", "little")

_word = types.int64
_flags = types.uint32
_init_pool = types.ExternalFunction("yyjson_alc_pool_init", types.uint8(_word, _word, _word))
_read_signature = _word(_word, _word, _flags, _word, _word)
_read_document = types.ExternalFunction("yyjson_read_opts", _read_signature)
_read_number = types.ExternalFunction("yyjson_read_number", _read_signature)


def allocate_pool(max_length: int) -> Buffer:
    """Return memory to parse any text of `max_length` bytes; see yyjson_read_max_memory_usage."""
    return np.empty(13 * max_length + 1024, np.uint8)


@functools.cache
def verify_value_layout() -> None:
    """Raise OperationalError unless a known document parses to the expected values.

    Decoders call it before their first kernel. At import it would compile or load a kernel in
    processes that parse no JSON.
    """
    text = np.frombuffer(_SELF_TEST_DOCUMENT, np.uint8)
    if not _has_expected_layout(text, allocate_pool(len(text))):
        raise OperationalError(
            f"the yyjson library in {cyyjson.__file__} has an unexpected value layout; "
            "reinstall sgdstream, to get the version of cyyjson that it requires"
        )


@jit_inline
def parse_document(address: int, size: int, pool: Buffer) -> int:
    """Return the root value, or 0 for invalid JSON. It is valid until the next use of `pool`."""
    allocator = get_address(pool)
    _init_pool(allocator, allocator + _ALLOCATOR_BYTES, len(pool) - _ALLOCATOR_BYTES)
    document = _read_document(address, size, _ALLOW_INF_AND_NAN | _BIGNUM_AS_RAW, allocator, 0)
    return load_word(document) if document else 0


@jit_inline
def parse_number(address: int, value: int) -> int:
    """Parse a number into `value`, and return its end address or 0. A delimiter must follow it."""
    return _read_number(address, value, 0, 0, 0)


@jit_inline
def get_tag(value: int) -> int:
    return load_word(value) & 0xFF


@jit_inline
def get_type(value: int) -> int:
    return load_word(value) & 7


@jit_inline
def get_length(value: int) -> int:
    """Return the count of a string's bytes, a list's items or an object's pairs."""
    return load_word(value) >> 8


@jit_inline
def get_payload(value: int) -> int:
    """Return an integer's bits, or the address of a string's bytes."""
    return load_word(value + 8)


@jit_inline
def get_float(value: int) -> float:
    bits = get_payload(value)
    if get_tag(value) == REAL:
        return reinterpret_as_float(bits)
    return float(np.uint64(bits)) if bits < 0 and get_tag(value) == UNSIGNED else float(bits)


@Kernel
def _has_expected_layout(text: Bytes, pool: Buffer) -> bool:
    """Check the values of _SELF_TEST_DOCUMENT, which is in `text` (byte_count,)."""
    root = parse_document(get_address(text), len(text), pool)
    if not root or get_type(root) != OBJECT or get_length(root) != 1:
        return False
    key = root + VALUE_BYTES
    items = root + 2 * VALUE_BYTES
    return (
        get_type(key) == STRING
        and get_length(key) == 3
        and load_word(get_payload(key)) & 0xFFFFFF == _SELF_TEST_KEY
        and get_type(items) == LIST
        and get_length(items) == 4
        and get_tag(items + VALUE_BYTES) == TRUE
        and get_tag(items + 2 * VALUE_BYTES) == SIGNED
        and get_float(items + 2 * VALUE_BYTES) == -3
        and get_float(items + 3 * VALUE_BYTES) == 0.5
        and get_type(items + 4 * VALUE_BYTES) == NULL
    )
