"""Detects join settings that do not fit the data, before a commit could skip rows."""

import logging
import math
from dataclasses import dataclass, field
from difflib import get_close_matches

from connectors.errors import UserError
from pipeline.features.name_errors import format_names
from pipeline.join.kernel import NO_ROW, Events

log = logging.getLogger(__name__)
SAMPLES = "sample"
LABELS = "label"
MIN_ROW_COUNT = 20  # Fewer rows may be invalid records, and not a wrong setting.
MIN_TWO_VALUE_COUNT = 100
CONSTANT_AFTER_COUNT = 1000
MAX_TRACKED_FIELDS = 1000
TRUE_TEXTS = {"1", "1.0", "true", "yes", "y", "t"}
FALSE_TEXTS = {"0", "0.0", "-1", "-1.0", "false", "no", "n", "f"}


@dataclass
class MissingField:
    name: str | None
    row_count: int = 0
    unreadable_reason: str = "no value"


class RequiredFields:
    """The id, time and label fields must each have had a value in their own source."""

    def __init__(self, source_names: dict[str, str], confirmed: list[str]) -> None:
        self.source_names = source_names  # By role: SAMPLES or LABELS.
        self.confirmed = set(confirmed)
        self.field_names: dict[str, dict[str, None]] = {}  # An ordered set for each role.
        self.missing: dict[tuple[str, str], MissingField] = {}  # By role and setting.

    def add_field_names(self, role: str, names: list[str]) -> None:
        self.field_names.setdefault(role, {}).update(dict.fromkeys(names[:MAX_TRACKED_FIELDS]))

    def record_block(self, role: str, setting: str, missing: MissingField, has_value: bool) -> None:
        """Confirm the field if any row of a block `has_value`. Otherwise count it as `missing`."""
        confirmation = f"{role} {setting}={missing.name}"
        if has_value:
            self.confirmed.add(confirmation)
            self.missing.pop((role, setting), None)
        elif missing.row_count > 0 and confirmation not in self.confirmed:
            if earlier := self.missing.get((role, setting)):
                missing.row_count += earlier.row_count
            self.missing[role, setting] = missing

    def check_fields(self, at_end: bool, caught_up: bool) -> None:
        # The message is better once the fields of both sources are known.
        is_ready = caught_up or len(self.field_names) == len(self.source_names)
        for (role, setting), missing in self.missing.items():
            if at_end or (is_ready and missing.row_count >= MIN_ROW_COUNT):
                raise UserError(self._format_error(role, setting, missing))

    def _format_error(self, role: str, setting: str, missing: MissingField) -> str:
        name = missing.name
        source = f"the {role} source ({self.source_names[role]})"
        names = list(self.field_names.get(role, ()))
        if name is None:
            return (
                f"name the label field with --label; the fields of {source} are "
                f"{format_names(names)}"
            )
        if name.lower() in map(str.lower, names):
            return f"{setting} names {name!r}, but {source} has {missing.unreadable_reason}"
        message = f"{setting} names {name!r}, which is no field of {source}"
        other_role = LABELS if role == SAMPLES else SAMPLES
        if name.lower() in map(str.lower, self.field_names.get(other_role, ())):
            message += f", only of the {other_role} source ({self.source_names[other_role]})"
        close_matches = get_close_matches(name, names, 1)
        if close_matches:
            return f"{message}; did you mean {close_matches[0]!r}?"
        message += f"; the fields of the {role} source are {format_names(names)}"
        if setting == "--label":
            message += ". Name one, or drop --label if every label message is a positive"
        return message


@dataclass
class FieldValues:
    texts: set[str] = field(default_factory=set)
    row_count: int = 0

    def is_boolean_with_false(self) -> bool:
        is_boolean = self.texts <= TRUE_TEXTS | FALSE_TEXTS
        return is_boolean and bool(self.texts & FALSE_TEXTS)


class UnnamedLabelCheck:
    """Label messages count as positives only while none of their fields looks like a label."""

    def __init__(self, non_label_fields: list[str]) -> None:
        self.non_label_fields = set(non_label_fields)
        self.candidates: dict[str, FieldValues] = {}

    @property
    def is_validated(self) -> bool:
        return not any(values.is_boolean_with_false() for values in self.candidates.values())

    def is_candidate(self, name: str) -> bool:
        has_capacity = len(self.candidates) + len(self.non_label_fields) < MAX_TRACKED_FIELDS
        return name in self.candidates or (has_capacity and name not in self.non_label_fields)

    def add_values(self, name: str, texts: set[str], row_count: int) -> None:
        values = self.candidates.setdefault(name, FieldValues())
        values.texts |= texts
        values.row_count += row_count
        is_constant = len(values.texts) == 1 and values.row_count >= CONSTANT_AFTER_COUNT
        is_boolean = values.texts <= TRUE_TEXTS | FALSE_TEXTS
        if len(values.texts) > 2 or (is_constant and not is_boolean):
            del self.candidates[name]
            self.non_label_fields.add(name)

    def check_candidates(self, at_end: bool, source_name: str) -> None:
        for name, values in self.candidates.items():
            if values.is_boolean_with_false():
                min_count = 1 if at_end else MIN_ROW_COUNT
            elif len(values.texts) == 2:
                min_count = MIN_ROW_COUNT if at_end else MIN_TWO_VALUE_COUNT
            else:
                continue
            if values.row_count >= min_count:
                values_text = " and ".join(repr(text[:100]) for text in sorted(values.texts))
                raise UserError(
                    f"the field {name!r} of the label source ({source_name}) holds "
                    f"{values_text}, and may be the label; name the label field with --label, or "
                    "pass --set labels.implicit=true if every label message is a positive"
                )


class MatchCheck:
    """Until some label has matched a sample, labels.key may name different ids in each source."""

    def __init__(self, key: str | None, wait: float, example_ids: dict[str, str]) -> None:
        self.key = key
        self.wait = wait
        self.has_match = False
        self.example_ids = example_ids  # By role. `EventExtractor` adds them.
        self.first_sample_time = math.inf
        self.label_times: list[float] = []
        self.has_warned = False

    @property
    def is_validated(self) -> bool:
        return self.has_match or LABELS not in self.example_ids

    def add_events(self, events: Events) -> None:
        """Record the first labels that are too late to belong to samples before the first one."""
        is_label = events["row"] == NO_ROW
        self.first_sample_time = events["time"][~is_label].min(initial=self.first_sample_time)
        times = events["time"][is_label]
        times = times[times > self.first_sample_time + self.wait]
        self.label_times += times[: MIN_ROW_COUNT - len(self.label_times)].tolist()

    def check_matches(self, at_end: bool, caught_up: bool, clock: float) -> None:
        if self.has_match or len(self.example_ids) < 2:
            return
        id_examples = (
            f"labels.key {self.key!r} is {self.example_ids[SAMPLES]!r} in a sample and "
            f"{self.example_ids[LABELS]!r} in a label"
        )
        have_expired = (
            len(self.label_times) == MIN_ROW_COUNT and clock > self.label_times[-1] + self.wait
        )
        if at_end or (caught_up and have_expired):
            raise UserError(
                f"labels arrived, but none matches a sample: {id_examples}. Check that both "
                "sources hold the same ids, and that their times are within labels.wait of "
                "each other"
            )
        if caught_up and not self.has_warned:
            log.warning(
                "no label has matched a sample yet, so nothing is published: %s", id_examples
            )
            self.has_warned = True
