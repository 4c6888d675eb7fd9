"""Scores a source with a published model."""

import logging
import math
import threading
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from connectors.data.block import Block, DecodeHints
from connectors.errors import UserError
from connectors.native.jit import Floats
from connectors.prefetch import Prefetcher
from pipeline import factory
from pipeline.config.schema import Settings
from pipeline.features.labels import MAX_UNRECOGNIZED_LABELS
from pipeline.features.name_errors import format_names
from pipeline.features.value_types import TypedTexts, type_texts
from pipeline.jobs.scoring_input import configure_for_scoring
from pipeline.jobs.subscribe import read_update
from pipeline.learning.input_report import InputReport
from pipeline.learning.metrics import Metrics, compute_probabilities
from pipeline.learning.summaries import LifetimeSummary
from pipeline.storage.update_codec import load_predictor
from pipeline.training.rejects import RejectLog

log = logging.getLogger(__name__)
MAX_HEADER_NAMES = 5000  # How many of the model's field names are used to detect a header.
POLL_SECONDS = 0.2


class EvaluationSummary(LifetimeSummary):
    samples: int
    rejected: int
    version: int


class ScoredBlock(NamedTuple):
    block: Block
    typed: TypedTexts
    margins: Floats  # (row_count,): NaN for a rejected row.
    problems: dict[int, str]
    lines: bytes  # One probability on each line, if they were requested.


class PredictionJob:
    """One pass over `settings.source`, with the model `version` (by default the newest)."""

    def __init__(
        self, settings: Settings, stop_event: threading.Event, version: int | None = None
    ) -> None:
        self.stop_event = stop_event
        self.update = read_update(settings, version)
        settings.labels.field = settings.labels.field or self.update["label"]
        settings.labels.positive = settings.labels.positive or self.update["positive"]
        settings.labels.weight = settings.labels.weight or self.update["weight"]
        settings.challengers = []
        self.settings = settings
        self.predictor = load_predictor(
            self.update | {"label": settings.labels.field}, InputReport()
        )
        header_names = self.predictor.field_names[:MAX_HEADER_NAMES]
        self.source = factory.open_source(
            settings.source.address, settings, stop_event, header_names, until_end=True
        )
        configure_for_scoring(self.source, self.update)
        self.reject_log = RejectLog()
        self.row_count = 0

    def iterate_probability_lines(self) -> Iterator[bytes]:
        """Yield each block's probabilities, one on each line; `nan` for a rejected row."""
        for scored in self._iterate_scored_blocks(format_lines=True):
            yield scored.lines
            self._count_rows(scored.block, scored.problems)
        if reject_count := self.reject_log.reject_count:
            log.warning("%s rows could not be scored; their lines read nan", f"{reject_count:,}")

    def compute_metrics(self) -> EvaluationSummary:
        """Return the log loss, accuracy and AUC of the model on the source's labels."""
        # The published model gives the margins. This one only decodes labels and weights.
        model_set = factory.build_model_set(self.settings)
        metrics = Metrics(1)
        for block, typed, margins, problems, _ in self._iterate_scored_blocks(format_lines=False):
            model_set.field_index.bind_block(block)
            labels, weights, problems = model_set.read_targets(block.cells, typed, problems)
            labels[list(problems)] = math.nan
            metrics.record_samples(margins, labels, weights)
            self._count_rows(block, problems)
        decoder = model_set.labels
        if not metrics.sample_count or decoder.negative is None or decoder.unknown_value_counts:
            decoder.validate_classes()
        return {
            "samples": metrics.sample_count,
            "rejected": self.reject_log.reject_count,
            **metrics.get_lifetime_summary(),
            "version": self.update["version"],
        }

    def check_reject_rate(self) -> None:
        """Raise UserError if most rows of the pass were rejected."""
        self.reject_log.refuse_if_mostly_rejects(self.row_count - self.reject_log.reject_count)

    def _count_rows(self, block: Block, problems: dict[int, str]) -> None:
        self.row_count += len(block)
        self.reject_log.reject_rows(block.origin, problems)
        self.reject_log.take_rejects()  # Only the counts are needed.

    def _iterate_scored_blocks(self, format_lines: bool) -> Iterator[ScoredBlock]:
        def score_block(block: Block) -> ScoredBlock:
            """Score `block` on a prefetch thread: rows do not depend on each other."""
            typed = type_texts(block.cells)
            margins, problems, findings = self.predictor.compute_margins(block.get_decoded(), typed)
            self._check_has_known_field(block, findings.unknown_fields)
            lines = _format_probabilities(compute_probabilities(margins)) if format_lines else b""
            return ScoredBlock(block, typed, margins, problems, lines)

        field_types = zip(self.predictor.field_names, self.update["fields"]["type"], strict=True)
        numeric_fields = frozenset(
            name for name, field_type in field_types if field_type == "numeric"
        )
        prefetcher = Prefetcher(self.source.read({}, DecodeHints(numeric_fields)), score_block)
        while not prefetcher.has_ended and not self.stop_event.is_set():
            if scored := prefetcher.get_block(POLL_SECONDS):
                yield scored

    def _check_has_known_field(self, block: Block, unknown_fields: list[str]) -> None:
        """Refuse a table or a large block with only unknown fields: every score would be equal."""
        model_fields = self.predictor.field_names
        is_conclusive = block.is_table or len(block) >= MAX_UNRECOGNIZED_LABELS
        if not (unknown_fields and model_fields and is_conclusive):
            return
        field_ids = map(self.predictor.field_index.find_id, block.field_names or ())
        if min(field_ids) >= len(model_fields):
            raise UserError(
                f"{self.source.name} has none of the model's fields: it has "
                f"{format_names(unknown_fields)}, and the model {format_names(model_fields)}"
            )


def _format_probabilities(probabilities: Floats) -> bytes:
    """Return one number on each line."""
    if not len(probabilities):
        return b""
    json_items = msgspec.json.encode(probabilities.tolist())[1:-1]
    return json_items.replace(b",", b"\n").replace(b"null", b"nan") + b"\n"
