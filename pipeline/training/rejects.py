"""Collects the rejected rows until a commit stores them."""

import ast
import base64
import functools
import logging
import re
from collections import Counter
from dataclasses import dataclass, field

import msgspec

from connectors.data.block import RowOrigin
from connectors.data.field_index import MIN_PUBLIC_COUNT, FieldIndex
from connectors.errors import UserError
from connectors.positions import RowLocation

log = logging.getLogger(__name__)
MAX_RECORD_COPY_BYTES = 64 << 10
MAX_LOGGED_CATEGORIES = 10
MAX_COUNTED_CATEGORIES = 1000
MAX_STORED_REASONS = 200
MAX_PUBLISHED_REASONS = 20
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""


@dataclass
class RejectLog:
    """A reject's category is its reason without digits."""

    reject_count: int = 0  # Includes earlier runs.
    reason_counts: Counter[str] = field(default_factory=Counter)  # Likewise.
    uncommitted_rejects: list[bytes] = field(default_factory=list)
    uncommitted_bytes: int = 0
    category_counts: Counter[str] = field(default_factory=Counter)  # Of this run.
    category_examples: dict[str, str] = field(default_factory=dict)

    @property
    def run_reject_count(self) -> int:
        """The number of rejects in this run."""
        return self.category_counts.total()

    def reject_rows(self, origin: RowOrigin, problems: dict[int, str], first_row: int = 0) -> None:
        """Add a reject for each key of `problems`, which is a row index minus `first_row`."""
        for index in sorted(problems):
            row = first_row + index
            self.add_reject(origin.get_row_position(row), problems[index], origin.get_record(row))

    def add_reject(self, location: RowLocation, reason: str, record: bytes | None = None) -> None:
        encoded = _encode_reject(location, reason, record)
        self.uncommitted_rejects.append(encoded)
        self.uncommitted_bytes += len(encoded)
        self.reject_count += 1
        general_reason = _generalize_reason(reason)
        if general_reason in self.reason_counts or len(self.reason_counts) < MAX_STORED_REASONS:
            self.reason_counts[general_reason] += 1
        has_capacity = len(self.category_counts) < MAX_COUNTED_CATEGORIES
        category = re.sub(r"\d+", "", reason) if has_capacity else ""
        self.category_counts[category] += 1
        if category not in self.category_examples:
            self.category_examples[category] = f"{_format_location(location)}: {reason}"
            if len(self.category_examples) <= MAX_LOGGED_CATEGORIES:
                log.warning("rejected %s", self.category_examples[category])

    def take_rejects(self) -> list[bytes]:
        """Return the uncommitted rejects as JSON, and remove them from the log."""
        rejects = self.uncommitted_rejects
        self.uncommitted_rejects = []
        self.uncommitted_bytes = 0
        return rejects

    def summarize_reasons(self, field_index: FieldIndex) -> dict[str, int]:
        """Return the commonest reasons, without the names of fields that updates must omit."""

        def redact_name(match: re.Match[str]) -> str:
            field_id = field_index.find_id(ast.literal_eval(match[1]))
            is_public = (
                field_id < len(field_index) and field_index.row_counts[field_id] >= MIN_PUBLIC_COUNT
            )
            return match[0] if is_public else "field"

        summary: Counter[str] = Counter()
        for reason, count in self.reason_counts.most_common(MAX_PUBLISHED_REASONS):
            summary[re.sub(rf"field ({_QUOTED})", redact_name, reason)] += count
        return dict(summary)

    def describe_rejects(self, accepted_count: int) -> str:
        """Return this run's reject rate, and an example of the most frequent category."""
        rejected_count = self.run_reject_count
        ((category, _),) = self.category_counts.most_common(1)
        return (
            f"{rejected_count:,} of {rejected_count + accepted_count:,} rows were rejected, most "
            f"like this: {self.category_examples[category]}"
        )

    def refuse_if_mostly_rejects(self, accepted_count: int) -> None:
        if self.run_reject_count > accepted_count:
            raise UserError(
                f"{self.describe_rejects(accepted_count)}. "
                "Check --label and --positive, and see with --dry-run how the file is read"
            )


@functools.lru_cache(maxsize=1024)
def _generalize_reason(reason: str) -> str:
    """Remove the offset within the record, which differs from row to row."""
    return re.sub(r" at (character|byte) \d+", "", reason)


def _encode_reject(location: RowLocation, reason: str, record: bytes | None) -> bytes:
    reject: dict[str, object] = {"position": location, "reason": reason}
    if record is not None:
        reject["truncated"] = len(record) > MAX_RECORD_COPY_BYTES
        record = record[:MAX_RECORD_COPY_BYTES]
        try:
            reject["record"] = record.decode()
        except UnicodeDecodeError:
            reject["record_base64"] = base64.b64encode(record).decode()
    return msgspec.json.encode(reject)


def _format_location(location: RowLocation) -> str:
    return ", ".join(f"{key} {value}".removeprefix("source ") for key, value in location.items())
