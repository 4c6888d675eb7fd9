"""What a dry run reports of a join: how the first rows are read, and which ids match."""

import numpy as np

from connectors.data.block import Block
from connectors.source import Source
from pipeline.config.schema import Settings
from pipeline.features.block_reader import prefetch_blocks
from pipeline.features.event_time import check_time_field
from pipeline.features.value_types import TypedTexts
from pipeline.join.events import EventExtractor
from pipeline.join.pending import PendingRowBuffer
from pipeline.join.validation import LABELS, SAMPLES
from pipeline.learning.model_set import ModelSet
from pipeline.storage.checkpoint_schema import JoinCheckpoint
from pipeline.training.rejects import RejectLog


class JoinPreview:
    def __init__(
        self, sample_source: Source, label_source: Source, model_set: ModelSet, settings: Settings
    ) -> None:
        check_time_field([sample_source, label_source], settings.source)
        self.label_source = label_source
        self.model_set = model_set
        source_names = {SAMPLES: sample_source.name, LABELS: label_source.name}
        self.event_extractor = EventExtractor(
            model_set, settings, PendingRowBuffer(0), source_names, JoinCheckpoint()
        )
        self.id_hashes = {role: np.zeros(0, np.int64) for role in source_names}
        self.label_count = 0
        self.label_reject_log = RejectLog()

    def read_labels(self, max_row_count: int) -> None:
        for block, typed in prefetch_blocks(self.label_source.read({}, self.model_set.hints)):
            row_count = min(len(block), max_row_count - self.label_count)
            problems = self._add_rows(LABELS, block, typed, row_count)
            self.label_reject_log.reject_rows(block.origin, problems)
            self.label_count += row_count
            if self.label_count >= max_row_count:
                break

    def add_samples(self, block: Block, typed: TypedTexts, row_count: int) -> dict[int, str]:
        """Return the reason for each of the first `row_count` rows that the join rejects."""
        return self._add_rows(SAMPLES, block, typed, row_count)

    def _add_rows(
        self, role: str, block: Block, typed: TypedTexts, row_count: int
    ) -> dict[int, str]:
        batch = self.event_extractor.extract_events(block, typed, 0, role == SAMPLES, -1)[0]
        hashes = batch.events["id"][batch.rows < row_count]
        self.id_hashes[role] = np.append(self.id_hashes[role], hashes)
        return {row: reason for row, reason in batch.problems.items() if row < row_count}

    def build_report(self) -> list[str]:
        """Return the report's lines. Raise UserError where a run would."""
        self.event_extractor.validate_fields(at_end=True, caught_up=True)
        match_count = int(np.isin(self.id_hashes[LABELS], self.id_hashes[SAMPLES]).sum())
        lines = [
            f"Read the first {self.label_count:,} labels ({self.label_reject_log.reject_count:,} "
            f"rejected); {match_count:,} match one of those rows."
        ]
        examples = self.event_extractor.example_ids
        if not match_count and len(examples) == 2:
            lines.append(f"A sample's id is {examples[SAMPLES]!r}, a label's {examples[LABELS]!r}.")
        if self.label_count and not self.model_set.labels.name:
            lines.append("No label field: each label message is a positive.")
        return lines
