"""Finds the header among the first rows of a table, below any title."""

from dataclasses import dataclass

from connectors.data.missing_values import PLACEHOLDER_CELLS
from connectors.formats.locale_numbers import is_number

MAX_TITLE_ROWS = 30
Table = list[list[str]]


@dataclass
class HeaderDetector:
    rows: Table  # The first non-empty rows.
    is_numeric: list[bool]  # For each column.
    expected_names: frozenset[str]  # In lower case.
    is_required: bool  # The user has stated that there is a header.

    def find_header(self) -> int | None:
        """Return the header's index in `rows`, or None if there is no header."""
        column_count = len(self.is_numeric)
        best_index = None
        best_rank = (0, 0, 0)
        for index, cells in enumerate(self.rows[:MAX_TITLE_ROWS]):
            names = set(filter(None, cells))
            expected_count = len(set(map(str.lower, names)) & self.expected_names)
            if expected_count and len(names) > 1 and len(cells) > column_count:
                return index  # The data rows are too short, which their rejects will report.
            has_few_names = 2 * len(names) <= column_count and len(names) < 3
            if len(cells) not in (column_count, column_count - 1) or has_few_names:
                continue
            is_full_width = len(cells) == column_count
            is_forced = self.is_required and best_index is None
            if is_forced or self._resembles_header(index, expected_count > 0):
                rank = (expected_count, len(names), int(is_full_width))
                if rank > best_rank:
                    best_index = index
                    best_rank = rank
            elif is_full_width:
                break
        return best_index

    def _resembles_header(self, index: int, has_expected_name: bool) -> bool:
        cells = self.rows[index]
        data_rows = select_rows_of_width(self.rows[index + 1 :], len(self.is_numeric))
        first_column = int(has_row_names(cells, data_rows))
        data_rows = [row[first_column:] for row in data_rows]

        def is_repeated_below(column: int) -> bool:
            return any(row[column] == cells[column] for row in data_rows)

        distinctive_names = self.expected_names - {"y"}  # "y" is also a common value.
        for column, cell in enumerate(cells):
            if cell.lower() in distinctive_names and not is_repeated_below(column):
                return True
        pairs = zip(cells, self.is_numeric[first_column:], strict=False)
        numeric_column_cells = [cell for cell, is_numeric in pairs if is_numeric]
        if numeric_column_cells:
            has_text = any(map(_is_text, numeric_column_cells))
            has_number = any(map(is_number, numeric_column_cells))
            return has_text and (has_expected_name or not has_number)
        if has_expected_name and cells in data_rows:  # Concatenated files repeat their header.
            return True
        has_repeat = any(cell and is_repeated_below(column) for column, cell in enumerate(cells))
        return not has_repeat and not any(map(is_number, cells))


def select_rows_of_width(rows: Table, cell_count: int) -> Table:
    return [cells for cells in rows if len(cells) == cell_count]


def is_numeric_column(column: list[str]) -> bool:
    values = [cell for cell in column if cell.lower() not in PLACEHOLDER_CELLS]
    return sum(map(is_number, values)) > 0.8 * len(values)


def _is_text(cell: str) -> bool:
    return cell.lower() not in PLACEHOLDER_CELLS and not is_number(cell)


def has_row_names(header: list[str], rows: Table) -> bool:
    """Return whether the header is one name short because the first column has none, as in R.

    The alternative is that the last column has none, because rows end in a separator.
    """
    if not rows or len(header) != len(rows[0]) - 1:
        return False
    filled_count = sum(bool(row[-1]) for row in rows)
    if not header[-1] or 2 * filled_count > len(rows):
        return True
    return filled_count > 0 and _are_row_names([row[0] for row in rows])


def _are_row_names(column: list[str]) -> bool:
    """R's row names are unique, and are either row numbers or text."""
    is_plausible = all(cell.isdecimal() or not is_number(cell) for cell in column)
    return is_plausible and len(set(column)) == len(column)
