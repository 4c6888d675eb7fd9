"""Decodes the label field into 0 and 1, and detects label settings that do not fit the data."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from connectors.data.block import NO_FIELD, Cells, Decoded
from connectors.data.field_index import FieldIndex
from connectors.errors import UserError
from connectors.native.jit import Floats, Ints
from pipeline.features.checkpoint import LabelCheckpoint
from pipeline.features.columns import WORD_KEY_OFFSET, compute_key, list_field_ids, read_column
from pipeline.features.name_errors import MAX_SEARCHED_NAMES, format_names, make_unknown_field_error
from pipeline.features.value_types import TypedTexts

DEFAULT_LABEL_NAMES = ("label", "target", "class", "y")
LABEL_SYNONYMS = {"yes": 1.0, "y": 1.0, "t": 1.0, "no": 0.0, "n": 0.0, "f": 0.0}
MAX_LABEL_LENGTH = 100  # Characters that are stored and shown.
MAX_UNRECOGNIZED_LABELS = 20  # This many unknown or absent labels imply a wrong setting.
MAX_OTHER_LABELS = 5  # This many third values before any positive imply a wrong --positive.
PREVIEW_ROW_COUNT = 1000
MAX_NEGATIVE_CANDIDATES = 100


class LabelDecoder:
    """Compares labels by their keys, as `columns.read_column` defines them."""

    def __init__(self, name: str | None, positive: str | None, negative: str | None = None) -> None:
        self.name = name
        self.source_field_name: str | None = None  # As this run's source spells it.
        self.configured_positive = positive
        self.configured_negative = negative
        self._synonyms = {compute_key(word): key for word, key in LABEL_SYNONYMS.items()}
        self.positive_key = self.compute_label_key(positive or "1")
        self.negative_key = self.compute_label_key(negative) if negative else math.nan
        if self.negative_key == self.positive_key:
            raise UserError(
                f"labels.negative {negative!r} is the positive class; name the other one"
            )
        # None once the negative class is decided.
        self.negative_votes: Counter[float] | None = None if negative else Counter()
        self.positive: str | None = None  # Each class's first spelling in the data.
        self.negative: str | None = None
        self.unknown_value_counts: dict[str, int] = {}
        self.unlabeled_count = 0  # Readable rows before the label field was found.
        self.source_names: list[str] = []  # Their fields, for an error message.

    def compute_label_key(self, text: str) -> float:
        key = compute_key(text)
        return self._synonyms.get(key, key)

    @property
    def is_validated(self) -> bool:
        """Whether a model of these labels may be published."""
        if self.configured_negative and self.negative is None and self.unknown_value_counts:
            return False
        if self.configured_positive:
            return self.positive is not None
        return not self.unknown_value_counts or self._has_both_classes()

    def get_numeric_field_ids(self, field_index: FieldIndex) -> frozenset[int]:
        """Return the label field, if a decoder may read it as plain numbers."""
        is_numeric = {self.positive, self.negative} <= {"0", "1", "-1", "0.0", "1.0"}
        if not (self.source_field_name and is_numeric):
            return frozenset()
        return frozenset([field_index.find_id(self.source_field_name)]) - {NO_FIELD}

    def get_candidate_names(self) -> tuple[str, ...]:
        return (self.name.lower(),) if self.name else DEFAULT_LABEL_NAMES

    def find_field(self, cells: Cells, field_index: FieldIndex) -> bool:
        """Return whether the label field has occurred, in `cells` or earlier."""
        if self.source_field_name is None:
            candidates = self.get_candidate_names()
            names = [field_index.names[field_id] for field_id in list_field_ids(cells)]
            exact_matches = [name for name in names if name == self.name]
            matches = exact_matches or [name for name in names if name.lower() in candidates]
            if len(matches) > 1:
                raise UserError(
                    f"any of {format_names(matches)} may be the label; name it with --label"
                )
            self.source_field_name = matches[0] if matches else None
            self.source_names = list(dict.fromkeys(self.source_names + names))[:MAX_SEARCHED_NAMES]
            self.name = self.source_field_name or self.name
        return self.source_field_name is not None

    def decode_labels(
        self, cells: Cells, typed: TypedTexts, field_index: FieldIndex, unreadable_count: int
    ) -> tuple[Floats, dict[int, str]]:
        """Return 1, 0 or NaN for each row, and the reason for each NaN.

        `unreadable_count` rows could not be decoded, and have no cells.
        """
        if not self.find_field(cells, field_index):
            self.unlabeled_count += len(cells.starts) - unreadable_count
            if self.unlabeled_count >= MAX_UNRECOGNIZED_LABELS:
                self.validate_classes()
        name = self.source_field_name
        field_id = field_index.find_id(name) if name else NO_FIELD
        cell_indices, keys = self._read_keys(cells, typed, field_id)
        labels = np.where(keys == self.positive_key, 1.0, math.nan)
        self._seed_votes(keys)
        # Until both classes are decided, a row's label depends on the rows before it.
        row = 0
        while row < len(keys) and not (self._has_both_classes() and self.negative_votes is None):
            key = keys.item(row)
            if key == self.positive_key:
                self.positive = self.positive or _get_label_text(cells, cell_indices[row])
            elif not math.isnan(key):
                self._register_label_value(key, _get_label_text(cells, cell_indices[row]))
                labels[row] = 0.0 if key == self.negative_key else math.nan
            row += 1
        labels[row:][keys[row:] == self.negative_key] = 0.0
        rejected_rows = np.flatnonzero(np.isnan(labels)).tolist()
        return labels, {row: self._format_reject_reason(keys[row]) for row in rejected_rows}

    @contextlib.contextmanager
    def suspend_voting(self) -> Iterator[None]:
        """Use while rows are decoded again, so that each votes once for the negative class."""
        votes = self.negative_votes
        self.negative_votes = None
        try:
            yield
        finally:
            self.negative_votes = votes

    def _format_reject_reason(self, key: float) -> str:
        if math.isnan(key):
            return f"no value in the label field {self.name or 'label'!r}"
        return f"the label in {self.name!r} is neither of the two classes"

    def preview_block(self, decoded: Decoded, typed: TypedTexts) -> None:
        """Look ahead in a block that will be decoded a few rows at a time."""
        if self._needs_first_votes():
            local_index = FieldIndex(decoded.field_names)
            names = [self.name] if self.name else DEFAULT_LABEL_NAMES
            field_id = min(map(local_index.find_id, names))
            self._seed_votes(self._read_keys(decoded.cells, typed, field_id)[1])

    def _read_keys(self, cells: Cells, typed: TypedTexts, field_id: int) -> tuple[Ints, Floats]:
        cell_indices, keys = read_column(cells, typed, field_id)
        if (keys >= WORD_KEY_OFFSET).any():
            for word_key, number in self._synonyms.items():
                keys[keys == word_key] = number
        return cell_indices, keys

    def _has_both_classes(self) -> bool:
        return self.positive is not None and self.negative is not None

    def _needs_first_votes(self) -> bool:
        votes = self.negative_votes
        return votes is not None and not votes and bool(self.configured_positive)

    def _seed_votes(self, keys: Floats) -> None:
        """Start with the most frequent other value as the negative class, so a typo is a reject."""
        if self._needs_first_votes():
            keys = keys[np.isfinite(keys) & (keys != self.positive_key)][:PREVIEW_ROW_COUNT]
            for key, count in Counter(keys.tolist()).most_common(1):
                self.negative_key = key
                self.negative_votes = Counter({key: count - 1})  # Its first row votes again.

    def _register_label_value(self, key: float, text: str) -> None:
        """Count a value other than the positive class."""
        self._vote_for_negative(key)
        if key == self.negative_key:
            self.negative = self.negative or text
        elif not self.configured_positive or not self._has_both_classes():
            self.unknown_value_counts[text] = self.unknown_value_counts.get(text, 0) + 1
            is_positive_unseen = self.configured_positive and self.positive is None
            limit = MAX_OTHER_LABELS if is_positive_unseen else MAX_UNRECOGNIZED_LABELS
            if sum(self.unknown_value_counts.values()) >= limit:
                self.validate_classes()

    def _vote_for_negative(self, key: float) -> None:
        votes = self.negative_votes
        is_candidate = math.isfinite(key) and (self.configured_positive or key in (0, -1))
        if votes is None or not is_candidate:
            return
        if key not in votes and len(votes) >= MAX_NEGATIVE_CANDIDATES:
            return
        votes[key] += 1
        if math.isnan(self.negative_key) or votes[key] > votes[self.negative_key] + 1:
            self.negative_key = key
            self.negative = None
        if votes[self.negative_key] >= MAX_UNRECOGNIZED_LABELS:
            self.negative_votes = None

    def validate_classes(self) -> None:
        """Raise UserError if the labels so far contradict the settings. `field_index` is unused."""
        classes = [text for text in (self.positive, self.negative) if text is not None]
        values = [*classes, *self.unknown_value_counts]
        if self.unlabeled_count and not self.source_field_name and not values:
            if self.name:
                raise make_unknown_field_error(self.name, self.source_names, "--label")
            names = format_names(self.source_names)
            raise UserError(f"name the label field with --label; the fields are {names}")
        if values and not self.is_validated:
            raise UserError(self._format_class_error(values))

    def _format_class_error(self, values: list[str]) -> str:
        listing = ", ".join(map(repr, values[:10]))
        if len(values) > 10:
            listing += ", ..."
        absent = f"has not occurred in the field {self.name!r}, which holds {listing}"
        if self.configured_negative and self.negative is None and self.positive:
            return f"labels.negative {self.configured_negative!r} {absent}; name one of those"
        if self.configured_positive:
            return f"--positive {self.configured_positive!r} {absent}; name one of those"
        alternative = ", or name a field of two values with --label" if len(values) > 2 else ""
        return (
            f"the label field {self.name!r} holds {listing}; say which is the positive class with "
            f"--positive{alternative}"
        )

    def get_state(self) -> LabelCheckpoint:
        return LabelCheckpoint(
            field_name=self.name,
            configured_positive=self.configured_positive,
            positive=self.positive,
            negative=self.negative,
            unknown_value_counts=dict(self.unknown_value_counts),
            negative_key=self.negative_key if self.negative else None,
            negative_votes=list((self.negative_votes or {}).items()),
        )

    def restore_state(self, checkpoint: LabelCheckpoint) -> None:
        stored_positive = checkpoint.configured_positive or "1"
        stored_key = self.compute_label_key(stored_positive)
        if self.configured_positive and self.positive_key != stored_key:
            raise UserError(
                f"the stored model's positive class is {checkpoint.positive or stored_positive!r}, "
                f"not {self.configured_positive!r}; drop --positive, or start a new model with "
                "--fresh"
            )
        self.name = self.name or checkpoint.field_name
        self.configured_positive = checkpoint.configured_positive
        self.positive_key = stored_key
        self.unknown_value_counts = checkpoint.unknown_value_counts
        self.positive = checkpoint.positive
        if self.configured_negative and self.negative_key != checkpoint.negative_key:
            self.unknown_value_counts = {}
        elif checkpoint.negative_key is not None:
            self.negative = checkpoint.negative
            self.negative_key = checkpoint.negative_key
            is_voting = checkpoint.negative_votes and not self.configured_negative
            self.negative_votes = Counter(dict(checkpoint.negative_votes)) if is_voting else None


def _get_label_text(cells: Cells, cell: int) -> str:
    return cells.get_cell_text(cell)[:MAX_LABEL_LENGTH]
