"""How `predict` reads a file: one row for each data row, in the columns of the training data."""

import dataclasses
import logging
import re

from connectors.data.missing_values import COMMON_MISSING_CELLS
from connectors.errors import UserError
from connectors.files.pipes import StandardInputSource
from connectors.files.source import FileSource
from connectors.formats.locale_numbers import is_number
from connectors.source import Source
from pipeline.storage.update_schema import Update

log = logging.getLogger(__name__)
_POSITIONAL_NAME = re.compile(r"c[1-9]\d*")


def configure_for_scoring(source: Source, update: Update) -> None:
    """Make a file source keep its empty rows, and align headerless columns with `update`."""
    if isinstance(source, FileSource | StandardInputSource):
        columns = TrainingColumns.from_update(update)
        source.options = dataclasses.replace(
            source.options,
            keep_empty_rows=True,
            is_resumable=False,
            name_columns=columns.name_columns if columns else None,
        )


def _list_positional_names(column_count: int) -> list[str]:
    return [f"c{number}" for number in range(1, column_count + 1)]


@dataclasses.dataclass
class TrainingColumns:
    """The columns of the headerless table that a model was trained on."""

    names: list[str]
    label: str
    positive: str
    weight: str | None
    types: dict[str, str]  # Of the columns that are features.

    @classmethod
    def from_update(cls, update: Update) -> "TrainingColumns | None":
        """Return None if the training data had field names."""
        types = dict(zip(update["fields"]["name"], update["fields"]["type"], strict=True))
        label = str(update["label"])
        if not all(map(_POSITIONAL_NAME.fullmatch, [label, *types])):
            return None
        known_names = filter(_POSITIONAL_NAME.fullmatch, [label, *types, *update["ignored"]])
        width = max(int(name[1:]) for name in known_names)
        names = _list_positional_names(width)
        return cls(names, label, update["positive"], update["weight"], types)

    def name_columns(self, source_name: str, rows: list[list[str]]) -> list[str]:
        """Return the training column of each column of `rows`, or raise UserError."""
        width = len(rows[0])
        positional_names = _list_positional_names(width)
        label_index = self.names.index(self.label)
        labels = {row[label_index].lower() for row in rows if label_index < width} - {""}
        last_feature_column = max((int(name[1:]) for name in self.types), default=0)
        ends_in_separator = not any(row[-1] for row in rows)
        if width == len(self.names) and not (ends_in_separator and len(labels) > 2):
            return positional_names
        data_width = width - (ends_in_separator and width >= len(self.names))
        if data_width == len(self.names):
            return positional_names
        omitted_names = [self.label, self.weight][: len(self.names) - data_width]
        names = [name for name in self.names if name not in omitted_names]
        is_label_after_features = last_feature_column <= min(width, label_index)
        if is_label_after_features and width < len(self.names):
            return positional_names  # No feature has moved.
        # The missing column may instead be a last one that the model does not use.
        has_labels = len(labels) <= 2 and self.positive.lower() in labels
        is_ambiguous = has_labels and last_feature_column <= width
        if len(names) != data_width or is_ambiguous or not self._has_matching_types(names, rows):
            raise UserError(
                f"{source_name} has no header and {width} columns, but the model was trained on "
                f"{len(self.names)} columns with the label in {self.label}, and the columns cannot "
                f"be aligned; add a header that names each column as in training "
                f"(c1 to {self.names[-1]})"
            )
        if names != positional_names[:data_width]:
            log.info("%s has no column %s; realigning the others", source_name, self.label)
        return names + [f"c{len(self.names) + 1}"] * (width - data_width)

    def _has_matching_types(self, names: list[str], rows: list[list[str]]) -> bool:
        for index, name in enumerate(names):
            values = [row[index] for row in rows if row[index].lower() not in COMMON_MISSING_CELLS]
            is_text = 2 * sum(map(is_number, values)) < len(values)
            if self.types.get(name) == "numeric" and is_text:
                return False
        return True
