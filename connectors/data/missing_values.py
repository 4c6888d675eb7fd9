"""The spellings of a missing value. All are in lower case, except where stated."""

_COMMON = ("?", "na", "n/a", "nan", "null")
_PROGRAM_OUTPUT = ("-nan", "<na>", "nat")  # C's printf and pandas write these.
_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")

# Value typing treats these, and the empty text, as missing. Stored models depend on this list.
# Each spelling has at most 8 bytes, because the typing kernel packs it into one word.
MISSING_SPELLINGS = _COMMON + _PROGRAM_OUTPUT + _SPREADSHEET_ERRORS

# Cells that are ignored when the columns of a headerless file are aligned with a model's fields.
COMMON_MISSING_CELLS = frozenset({"", *_COMMON})

# Cells that are ignored when a column is tested for numbers, to detect a header.
# Value typing treats the two additional spellings as categories.
PLACEHOLDER_CELLS = COMMON_MISSING_CELLS | {"none", "-"}

# The case-sensitive subset of MISSING_SPELLINGS that polars reads as null. It only affects speed.
POLARS_NULL_VALUES = ("NA", "?", "null", "NULL")
