"""Selects and builds the training strategy. Each optional one is imported only when it is used."""

import logging
import threading

from connectors.errors import UserError
from connectors.files.source import FileSource
from connectors.source import Source
from pipeline.config.schema import Settings
from pipeline.factory.endpoints import get_consumer_group, open_source
from pipeline.factory.request import RunRequest
from pipeline.storage.checkpoint_schema import StrategyCheckpoint
from pipeline.training.context import TrainingContext
from pipeline.training.label_order import is_sorted_by_label
from pipeline.training.pacer import Pacer
from pipeline.training.strategy import StreamingStrategy, TrainingStrategy

log = logging.getLogger(__name__)


def has_delayed_labels(settings: Settings) -> bool:
    return bool(settings.labels.source or settings.labels.delay)


def _is_paced(settings: Settings) -> bool:
    return bool(settings.source.rate or settings.source.speed)


def check_strategy(settings: Settings, source: Source) -> None:
    """Raise UserError if no strategy supports these settings on this source."""
    is_delayed = has_delayed_labels(settings)
    if settings.uses_epochs and not source.is_finite:
        raise UserError(
            "epochs, shuffling and batch_size all need a source that ends; add --until-end"
        )
    if settings.uses_epochs and (is_delayed or _is_paced(settings)):
        raise UserError("epochs, shuffling and batch_size all cannot be paced or wait for labels")
    if is_delayed and _is_paced(settings):
        raise UserError("late labels are joined by event time; pace them with `sgdstream replay`")
    rereads_rows = is_delayed or (settings.train.epochs or 1) > 1
    if rereads_rows and settings.output and source.is_pipe:
        raise UserError(f"{source.name} cannot be read again after a crash; save it to a file")


def should_shuffle_sorted_file(
    settings: Settings, source: Source, stop_event: threading.Event
) -> bool:
    """Return whether train.shuffle is unset and `source` is a file sorted by its label."""
    is_ordered_by_time = has_delayed_labels(settings) or _is_paced(settings)
    is_rereadable_file = isinstance(source, FileSource) and not source.is_pipe
    if settings.train.shuffle is not None or is_ordered_by_time or not is_rereadable_file:
        return False
    if is_sorted := is_sorted_by_label(source, settings.labels, stop_event):
        log.info(
            "%s is sorted by its label, so it is shuffled; train.shuffle=false keeps its order",
            source.name,
        )
    return is_sorted


def build_strategy(
    request: RunRequest, context: TrainingContext, stored: StrategyCheckpoint, is_new_source: bool
) -> TrainingStrategy:
    settings = request.settings
    is_sorted = not context.model_set.sample_count and should_shuffle_sorted_file(
        settings, context.source, request.stop_event
    )
    if settings.uses_epochs or is_sorted:
        from pipeline.training.epochs import EpochStrategy

        stored_round = None if is_new_source else stored.epoch_round
        return EpochStrategy(context, settings.train, stored_round, is_sorted)
    if has_delayed_labels(settings):
        from pipeline.training.delayed_labels import DelayedLabelStrategy

        label_source = _open_label_source(request, until_end=context.source.is_finite)
        return DelayedLabelStrategy(
            context, label_source, settings, stored.join, request.continue_from_new_source
        )
    pacer = Pacer(settings.source) if _is_paced(settings) else None
    return StreamingStrategy(context, pacer, request.stop_event)


def _open_label_source(request: RunRequest, until_end: bool) -> Source | None:
    settings = request.settings
    if not settings.labels.source:
        return None
    return open_source(
        [settings.labels.source],
        settings,
        request.stop_event,
        until_end=until_end,
        group=get_consumer_group(settings),
        accepts_loss=request.continue_from_new_source,
    )
