"""Builds a trainer for a new model, or from a recovered checkpoint."""

import contextlib
import functools
from collections import Counter
from dataclasses import replace

from connectors.errors import UserError
from connectors.output import Output
from connectors.source import Source
from pipeline.config.schema import Settings
from pipeline.factory.endpoints import get_consumer_group, open_source
from pipeline.factory.models import build_model_set
from pipeline.factory.request import RunRequest
from pipeline.factory.strategies import build_strategy, check_strategy, has_delayed_labels
from pipeline.storage.checkpoint_schema import Checkpoint, HealthCheckpoint, StrategyCheckpoint
from pipeline.storage.update_reader import UpdateReader
from pipeline.training.committer import Committer
from pipeline.training.context import SourcePositions, TrainingContext
from pipeline.training.health import HealthSupervisor
from pipeline.training.holds import find_last_update
from pipeline.training.recovery import RecoveredOutput, check_resume
from pipeline.training.rejects import RejectLog
from pipeline.training.strategy import TrainingStrategy
from pipeline.training.trainer import Trainer
from pipeline.training.validation import InputValidator


def open_training_source(request: RunRequest) -> Source:
    settings = request.settings
    source = open_source(
        settings.source.address,
        settings,
        request.stop_event,
        group=get_consumer_group(settings),
        accepts_loss=request.continue_from_new_source,
    )
    try:
        check_strategy(settings, source)
    except UserError:
        source.close()
        raise
    return source


def build_trainer(
    request: RunRequest,
    output: Output | None,
    recovered: RecoveredOutput,
    resources: contextlib.ExitStack,
) -> Trainer:
    """The trainer's source and strategy are closed with `resources`."""
    resolved = recovered.merge_settings(request.settings)
    request = replace(request, settings=resolved.settings)
    source = resources.enter_context(contextlib.closing(open_training_source(request)))
    checkpoint = recovered.checkpoint
    context, is_new_source = _restore_context(request, source, checkpoint)
    recovered.log_resume(resolved, context.model_set.sample_count)
    output_state = recovered.restore_output_state(
        context.model_set,
        resolved,
        has_unstored_start_position=is_new_source and not source.is_file,
    )
    stored_strategy = checkpoint.strategy if checkpoint else StrategyCheckpoint()
    strategy = build_strategy(request, context, stored_strategy, is_new_source)
    resources.callback(strategy.close)
    committer = None
    if output:
        callbacks = [source.acknowledge_commit, strategy.acknowledge_commit]
        committer = Committer(output, recovered.chunker, request.settings.publish, callbacks)
    validator = InputValidator(context, strategy, resolved, is_new_source)
    health = _build_health_supervisor(request.settings, context, checkpoint)
    return Trainer(context, strategy, validator, committer, output_state, health)


def _build_health_supervisor(
    settings: Settings, context: TrainingContext, checkpoint: Checkpoint | None
) -> HealthSupervisor:
    find_update = None
    if settings.output:
        open_reader = functools.partial(UpdateReader, settings.output, settings.kafka)
        find_update = functools.partial(find_last_update, open_reader)
    stored = checkpoint.health if checkpoint else HealthCheckpoint()
    return HealthSupervisor(context, settings.publish, stored, find_update)


def check_standby(request: RunRequest, recovered: RecoveredOutput) -> None:
    """Raise now the UserError that taking over the active trainer's checkpoint would raise."""
    checkpoint = recovered.checkpoint
    assert checkpoint
    resolved = recovered.merge_settings(request.settings)
    request = replace(request, settings=resolved.settings)
    with contextlib.closing(open_training_source(request)) as source:
        context, is_new_source = _restore_context(request, source, checkpoint)
        if context.model_set.sample_count and not is_new_source:
            # The stored field names are those of the source.
            validator = InputValidator(context, TrainingStrategy(), resolved, is_new_source)
            validator.check_field_names(is_complete=True)
        if has_delayed_labels(request.settings):
            strict_request = replace(request, continue_from_new_source=False)
            build_strategy(strict_request, context, checkpoint.strategy, is_new_source).close()


def _restore_context(
    request: RunRequest, source: Source, checkpoint: Checkpoint | None
) -> tuple[TrainingContext, bool]:
    """Return the context, and whether `source` is new to its model."""
    settings = request.settings
    if not checkpoint:
        return TrainingContext(source, build_model_set(settings)), True
    is_new_source = not source.is_continuation_of(checkpoint.source_name, checkpoint.positions)
    check_resume(settings, source, checkpoint, is_new_source, request.continue_from_new_source)
    model_set = build_model_set(settings, checkpoint.model_set.field_names)
    model_set.restore_state(checkpoint.model_set)
    reject_log = RejectLog(checkpoint.reject_count, Counter(checkpoint.reject_reasons))
    positions = SourcePositions(checkpoint.positions)
    return TrainingContext(source, model_set, reject_log, positions), is_new_source
