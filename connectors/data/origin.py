"""The shared implementation of `RowOrigin`."""

from dataclasses import dataclass

from connectors.data.records import Records
from connectors.native.jit import Ints
from connectors.positions import Positions, RowLocation


@dataclass(kw_only=True)
class BaseOrigin:
    """The origin of rows whose locations differ only in a record number.

    A resumable source overrides `get_resume_positions`.

    >>> import numpy as np
    >>> origin = BaseOrigin(location={"source": "a"}, number_key="row", numbers=np.array([7, 8]))
    >>> origin.get_row_position(1)
    {'source': 'a', 'row': 8}
    """

    location: RowLocation  # The items that all rows share.
    number_key: str  # "line", "row" or "offset".
    numbers: Ints  # (row_count,) Each row's value for `number_key`.
    records: Records | None = None  # None if the records must not be copied into a reject.
    is_json: bool = False

    def get_row_position(self, row: int) -> RowLocation:
        return self.location | {self.number_key: int(self.numbers[row])}

    def get_record_numbers(self) -> Ints:
        return self.numbers

    def get_record(self, row: int) -> bytes | None:
        return None if self.records is None else self.records[row]

    def get_copyable_records(self) -> Records | None:
        return self.records

    def get_resume_positions(self, rows: int) -> Positions:
        return {}
