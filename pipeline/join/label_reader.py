"""Reads the labels of a block from the label source."""

import math

import numpy as np

from connectors.data.block import Block
from connectors.native.jit import Floats
from pipeline.config.schema import Settings
from pipeline.features.columns import read_column
from pipeline.features.value_types import TypedTexts
from pipeline.join.validation import LABELS, MissingField, RequiredFields, UnnamedLabelCheck
from pipeline.learning.model_set import ModelSet

MAX_DISTINCT_VALUES = 3  # Enough to show that a field is not binary.


class LabelMessageReader:
    def __init__(
        self,
        model_set: ModelSet,
        settings: Settings,
        required_fields: RequiredFields,
        non_label_fields: list[str],
    ) -> None:
        self.model_set = model_set
        self.settings = settings
        self.required_fields = required_fields
        self.unnamed_check = UnnamedLabelCheck(non_label_fields)

    def read_labels(
        self, block: Block, typed: TypedTexts, new_row_count: int
    ) -> tuple[Floats, dict[int, str]]:
        """Return each row's label, and the reason for each row that has none."""
        options = self.settings.labels
        decoder = self.model_set.labels
        field_index = self.model_set.field_index
        if options.implicit or not len(block):
            return np.ones(len(block)), {}
        # If a timeout means a negative, a message with no label value means a positive.
        defaults_to_positive = options.on_timeout == "negative"
        has_field = decoder.find_field(block.cells, field_index)
        if has_field or options.field or options.positive or not defaults_to_positive:
            missing = MissingField(decoder.name, new_row_count)
            self.required_fields.record_block(LABELS, "--label", missing, bool(has_field))
        else:
            self._find_label_candidates(block, typed)
        if not has_field and defaults_to_positive:
            return np.ones(len(block)), {}
        if not has_field:
            reason = f"no value in the label field {decoder.name or 'label'!r}"
            return np.full(len(block), math.nan), dict.fromkeys(range(len(block)), reason)
        self.unnamed_check.candidates.clear()
        labels, problems = self.model_set.read_labels(block.cells, typed, len(block.problems))
        if defaults_to_positive:
            field_id = field_index.find_id(str(decoder.source_field_name))
            cell_indices, _ = read_column(block.cells, typed, field_id)
            lacks_field = cell_indices < 0
            labels[lacks_field] = 1.0
            problems = {row: reason for row, reason in problems.items() if not lacks_field[row]}
        return labels, problems

    def _find_label_candidates(self, block: Block, typed: TypedTexts) -> None:
        """Record the values of each unreserved field that at least half of the rows have."""
        options = self.settings.labels
        configured_names = (options.key, options.weight, self.settings.source.time_field)
        reserved_names = {name.lower() for name in configured_names if name}
        cell_counts = np.bincount(block.cells.fields)
        row_count = max(len(block) - len(block.problems), 1)
        for field_id in np.flatnonzero(2 * cell_counts >= row_count).tolist():
            name = self.model_set.field_index.names[field_id]
            if name.lower() in reserved_names or not self.unnamed_check.is_candidate(name):
                continue
            cell_indices, keys = read_column(block.cells, typed, field_id)
            has_value = ~np.isnan(keys)
            _, first_occurrences = np.unique(keys[has_value], return_index=True)
            distinct_cells = cell_indices[has_value][first_occurrences[:MAX_DISTINCT_VALUES]]
            texts = {block.cells.get_cell_text(cell).lower() for cell in distinct_cells}
            self.unnamed_check.add_values(name, texts, int(has_value.sum()))
