"""Numbers as spreadsheets print them: 1.234,5 and (1,234.50) and $12 and 7%."""

import functools
import re
from collections.abc import Iterable

from connectors.errors import UserError

_CURRENCY = "[$€£¥₹]"
_UNIT = rf"(?P<unit>\s?(?:{_CURRENCY}|%)|\s(?:[A-Z]{{3}}|[kmc]?[gm]|lbs?|ms|s))?"
_GROUPED = r"[1-9]\d{{0,2}}(?:[{0}'\s]\d{{3}})+|[1-9]\d?(?:{0}\d\d)+{0}\d{{3}}"
_NUMBER_BY_MARK = {
    mark: re.compile(
        rf"(?P<open>\()?(?P<lead>[-−+])?(?:(?P<currency>{_CURRENCY})\s?)?(?P<inner>[-−])?"
        rf"(?P<whole>{_GROUPED.format(group)}|\d+)(?:\{mark}(?P<fraction>\d+))?"
        rf"(?P<exponent>[eE][-+]?\d+)?(?P<trail>-)?{_UNIT}(?(open)\))"
    )
    for mark, group in ((".", ","), (",", r"\."))
}
DECIMAL_MARK_PATTERN = "[.,]"  # Only such a cell depends on the decimal mark.
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def is_number(cell: str) -> bool:
    cell = cell.strip()
    if _PLAIN_NUMBER.fullmatch(cell):
        return True
    return any(pattern.fullmatch(cell) for pattern in _NUMBER_BY_MARK.values())


def split_unit(text: str, decimal: str = ".") -> tuple[str, str] | None:
    """Return the number in plain notation and its unit (or ""), or None if `text` is not one."""
    match = _NUMBER_BY_MARK[decimal].fullmatch(text.strip())
    if not match:
        return None
    is_negative = match["open"] or match["inner"] or match["trail"] or match["lead"] in ("-", "−")
    whole = re.sub(r"\D", "", match["whole"])
    fraction = f".{match['fraction']}" if match["fraction"] else ""
    unit = (match["unit"] or match["currency"] or "").strip()
    return f"{'-' if is_negative else ''}{whole}{fraction}{match['exponent'] or ''}", unit


@functools.lru_cache(maxsize=1 << 14)
def convert_decimal_comma(cell: str) -> str:
    """Rewrite a number with a decimal point, and keep its unit. Other text is unchanged."""
    parts = split_unit(cell, ",") if "," in cell or "." in cell else None
    return " ".join(parts).strip() if parts else cell


def detect_decimal_mark(cells: Iterable[str], source_name: str) -> str:
    """Return the mark that most of the unambiguous `cells` use, or "." if none has a mark."""
    votes = {".": 0, ",": 0}
    ambiguous_cell = None
    for cell in cells:
        if "," in cell or "." in cell:
            marks = [mark for mark in votes if _NUMBER_BY_MARK[mark].fullmatch(cell.strip())]
            if len(marks) == 1:
                votes[marks[0]] += 1
            elif marks and "," in cell:
                ambiguous_cell = cell
    if ambiguous_cell and not any(votes.values()):
        raise UserError(
            f"{source_name}: the comma in {ambiguous_cell.strip()} may mark thousands or decimals; "
            "set the decimal mark with --set source.decimal=point or comma"
        )
    return max(votes, key=votes.__getitem__)
