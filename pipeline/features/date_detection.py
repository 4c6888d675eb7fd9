"""Recognizes dates and times in kernels, without parsing them."""

import numpy as np
from numpy.typing import NDArray

from connectors.native.jit import Bytes, jit_function
from pipeline.features.characters import (
    COLON,
    LETTER_T,
    MINUS,
    POINT,
    SLASH,
    contains_word,
    is_digit,
    is_letter,
    pack_words,
    to_lowercase,
)

_MONTHS: NDArray[np.uint64] = pack_words(
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
)


@jit_function
def is_date(text: Bytes, start: int, end: int) -> bool:
    """Match 2024-03-05, 5/3/24, 05.03.2024, 5 Mar 2024 or 12:30:05, with any further time parts."""
    group_count = 0  # Groups of digits.
    lengths = 0  # One hexadecimal digit for each of the first three groups: 0x422 for 2024-03-05.
    separator = 0  # The byte after the first group.
    separator_count = 0  # How many of the next two groups follow that byte.
    letter_count = 0  # Outside month names.
    has_month_name = False
    index = start
    while index < end:
        token_start = index
        while index < end and is_digit(text[index]):
            index += 1
        if index > token_start:
            if group_count < 3:
                lengths = lengths * 16 + min(index - token_start, 15)
                separator_count += group_count > 0 and text[token_start - 1] == separator
            if group_count == 0 and index < end:
                separator = text[index]
            group_count += 1
            continue
        prefix = 0  # The first three letters, packed.
        while index < end and is_letter(text[index]):
            if index - token_start < 3:
                prefix = prefix * 256 + to_lowercase(text[index])
            index += 1
        if index == token_start:
            index += 1
        elif contains_word(_MONTHS, prefix) and index - token_start <= 9:
            has_month_name = True
        else:
            letter_count += index - token_start

    if has_month_name:
        return group_count >= 2 and letter_count <= 14 and lengths & 0xCCC in (0, 4, 0x40, 0x400)
    if group_count == 2:  # 20240305T123005.
        return lengths == 0x86 and to_lowercase(separator) == LETTER_T and letter_count <= 2
    has_long_year = (lengths & 0xF00 == 0x400 and lengths & 0xCC == 0) or lengths & 0xCCF == 4
    has_short_year = (
        lengths & 0xCCF == 2 and (separator != POINT or lengths == 0x222) and group_count != 4
    )
    is_time = separator == COLON and group_count < 5
    is_separated = separator_count == 2 and (MINUS <= separator <= SLASH or separator == COLON)
    has_date_shape = has_long_year or has_short_year or is_time
    return group_count >= 3 and is_separated and letter_count <= 5 and has_date_shape
