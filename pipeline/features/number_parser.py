"""Parses decimal numbers in kernels, and tells them from identifiers that look like numbers."""

import math

import numpy as np
from numba import types

from connectors.native.jit import Buffer, Bytes, jit_function, jit_inline
from pipeline.features.characters import LETTER_E, MINUS, PLUS, POINT, ZERO, is_digit, to_lowercase

MAX_DIGIT_COUNT = 400
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
_strtod = types.ExternalFunction("strtod", types.float64(types.uintp, types.uintp))


def allocate_number_scratch() -> Buffer:
    return np.empty(MAX_DIGIT_COUNT + 32, np.uint8)


@jit_inline
def parse_number(text: Bytes, start: int, end: int, scratch: Buffer) -> tuple[float, bool]:
    """Return the number in `text[start:end]`, or NaN, and whether it looks like a code.

    A code is an integer with a leading zero, an integer of over 15 digits that is not an epoch
    time, or a hexadecimal identifier such as 123456e7.
    """
    mantissa_start = start + (text[start] == PLUS or text[start] == MINUS)
    index = mantissa_start
    mantissa = 0
    digit_count = 0
    power = 0
    has_point = False
    while index < end and (is_digit(text[index]) or (text[index] == POINT and not has_point)):
        if text[index] == POINT:
            has_point = True
        else:
            mantissa = mantissa * 10 + (text[index] - ZERO)
            digit_count += 1
            power -= has_point
        index += 1
    mantissa_end = index
    is_alphanumeric = mantissa_start == start and not has_point

    if digit_count and index + 1 < end and to_lowercase(text[index]) == LETTER_E:
        sign = text[index + 1]
        exponent = 0
        has_sign = (sign == PLUS or sign == MINUS) and index + 2 < end  # noqa: SIM109
        index += 1 + has_sign
        is_alphanumeric = is_alphanumeric and not has_sign
        while index < end and is_digit(text[index]):
            exponent = min(exponent * 10 + (text[index] - ZERO), 9000)
            index += 1
        power += -exponent if sign == MINUS else exponent
    if index < end or not digit_count or digit_count > MAX_DIGIT_COUNT:
        return math.nan, False

    if digit_count > 15 or abs(power) > 22:
        number = _parse_with_strtod(text, mantissa_start, mantissa_end, power, scratch)
    elif power > 0:  # Both operands are exact, so the result is correctly rounded.
        number = mantissa * _POWERS_OF_TEN[power]
    else:
        number = mantissa / _POWERS_OF_TEN[-power]
    number = -number if text[start] == MINUS else number

    if is_alphanumeric and mantissa_end < end and end - start >= 6:  # Hexadecimal.
        return (number if 0 < number < 1e15 else math.nan), True
    if has_point or mantissa_end < end:
        return number, False
    is_epoch_time = digit_count in (16, 19) and 1 <= number / _POWERS_OF_TEN[digit_count - 1] < 2.2
    has_leading_zero = is_alphanumeric and digit_count > 1 and text[start] == ZERO
    return number, (digit_count > 15 and not is_epoch_time) or has_leading_zero


@jit_function
def _parse_with_strtod(text: Bytes, start: int, end: int, power: int, scratch: Buffer) -> float:
    """Pass the digits and an exponent to the C library. The point would depend on the locale."""
    length = 0
    for index in range(start, end):
        scratch[length] = text[index]
        length += text[index] != POINT
    scratch[length] = LETTER_E
    scratch[length + 1] = MINUS if power < 0 else PLUS
    power = abs(power)
    for digit_index in range(4):
        scratch[length + 5 - digit_index] = ZERO + power % 10
        power //= 10
    scratch[length + 6] = 0
    return _strtod(scratch.ctypes.data, 0)
