"""Scores samples with a published model, from any thread, and reports unusual input."""

import math
import threading
from collections.abc import Mapping
from typing import Any

from connectors.data.block import Decoded
from connectors.data.field_index import FieldIndex
from connectors.data.from_arguments import decode_samples
from connectors.data.from_python import MAX_FLATTENED_LENGTH
from connectors.native.jit import Floats
from pipeline.features.row_errors import collect_row_errors
from pipeline.features.value_types import TypedTexts, type_texts
from pipeline.learning.frozen_model import FrozenModel
from pipeline.learning.input_monitor import InputMonitor, InputProfile
from pipeline.learning.input_report import Findings, InputReport
from pipeline.learning.model import LogisticModel
from pipeline.learning.row_buffer import RowBuffer
from pipeline.learning.sigmoid import compute_probabilities


def score_rows(
    model: FrozenModel | LogisticModel,
    field_index: FieldIndex,
    monitor: InputMonitor | None,
    decoded: Decoded,
    typed: TypedTexts,
) -> tuple[Floats, dict[int, str], Findings]:
    """Return the margins, the reason for each NaN among them, and what was unusual in the input.

    This is the batch path of both `Predictor` and the estimator.
    """
    cells, problems, unknown_names = field_index.bind_rows(decoded, register=False)
    margins, actions = model.compute_margins(cells, typed)
    problems = collect_row_errors(actions, field_index.names) | problems
    margins[list(problems)] = math.nan
    if monitor is None:
        return margins, problems, Findings([], [], {})
    return margins, problems, monitor.check_batch(cells, typed, model.encoder_state, unknown_names)


class Predictor:
    """Each call returns the positive class's probability, and what was unusual in the input."""

    def __init__(
        self,
        version: int,
        frozen_model: FrozenModel,
        field_names: list[str],
        profile: InputProfile,
        report: InputReport,
    ) -> None:
        """`field_names` has the model's fields in order, then any that are not features."""
        self.version = version
        self.frozen_model = frozen_model
        self.field_names = field_names[: len(frozen_model.encoder_state.fields)]
        self.field_index = FieldIndex(dict.fromkeys(field_names))
        self.monitor = InputMonitor(profile, self.field_index, report)
        self._thread_state = threading.local()

    def warm_up(self) -> None:
        """Load the kernels, so that the first call is as fast as later ones."""
        self.score_one(dict.fromkeys(self.monitor.profile.required))

    def score_one(self, sample: Mapping[Any, object]) -> tuple[float, Findings]:
        thread_state = self._thread_state
        try:
            row = thread_state.row_buffer
        except AttributeError:
            row = RowBuffer()
            thread_state.row_buffer = row
        monitor = self.monitor
        if not row.load_sample(sample, self.field_index, False):
            thread_state.findings = Findings(
                monitor.report.add_unknown_fields(row.unknown_names),
                monitor.find_missing_fields(row.field_ids),
                {},
            )
        model = self.frozen_model
        probability = row.score_sample(model, self.field_names)
        findings = thread_state.findings
        if unseen_values := monitor.find_unseen_values(row.cells, row.typed, model.encoder_state):
            findings = findings._replace(unseen_values=unseen_values)
        return probability, findings

    def score_many(self, samples: object) -> tuple[Floats, Findings]:
        """Score a data frame or a list of dicts. Raise ValueError for the first invalid sample."""
        decoded = decode_samples(samples, "samples", MAX_FLATTENED_LENGTH)
        margins, problems, findings = self.compute_margins(decoded, type_texts(decoded.cells))
        if problems:
            raise ValueError(f"sample {min(problems)}: {problems[min(problems)]}")
        return compute_probabilities(margins), findings

    def compute_margins(
        self, decoded: Decoded, typed: TypedTexts
    ) -> tuple[Floats, dict[int, str], Findings]:
        """Return what `score_rows` returns."""
        return score_rows(self.frozen_model, self.field_index, self.monitor, decoded, typed)
