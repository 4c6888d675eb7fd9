"""Reads an output's checkpoint and last update, and decides whether a run may resume them."""

import contextlib
import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from connectors.errors import BrokerUnavailableError, CorruptDataError, StoppedError, UserError
from connectors.output import Output
from connectors.source import Source
from pipeline.config.schema import Settings
from pipeline.config.stored import ResolvedSettings, format_value, resolve_settings
from pipeline.learning.model_set import ModelSet
from pipeline.storage import update_codec
from pipeline.storage.checkpoint_chunks import CheckpointChunker
from pipeline.storage.checkpoint_codec import decode_checkpoint
from pipeline.storage.checkpoint_schema import Checkpoint
from pipeline.storage.settings_migration import reconstruct_settings
from pipeline.storage.update_reader import UpdateReader
from pipeline.storage.update_schema import Update
from pipeline.training.output_state import OutputState

log = logging.getLogger(__name__)
RETRY_INTERVAL_SECONDS = 5


@dataclass
class RecoveredOutput:
    chunker: CheckpointChunker = field(default_factory=CheckpointChunker)
    checkpoint: Checkpoint | None = None  # None for a new model.
    version: int = 0  # The highest that has been used.
    update: Update | None = None  # The one that subscribers have now.

    def merge_settings(self, settings: Settings) -> ResolvedSettings:
        """Merge the run's settings with the stored ones."""
        checkpoint = self.checkpoint
        if not checkpoint:
            return resolve_settings(settings, None)
        stored = checkpoint.settings or reconstruct_settings(checkpoint, self.update, settings)
        # The label field may have been detected rather than set.
        if settings.labels.field and not stored.values.get("labels.field"):
            stored.values["labels.field"] = checkpoint.model_set.labels.field_name
        return resolve_settings(settings, stored)

    def log_resume(self, resolved: ResolvedSettings, sample_count: int) -> None:
        if not self.checkpoint:
            return
        log.info(
            "resuming version %d, which has learned %s samples", self.version, f"{sample_count:,}"
        )
        if not self.checkpoint.settings:
            feature_settings = ", ".join(
                f"{key}={format_value(value)}"
                for key, value in resolved.values.items()
                if key.startswith("features.") and value
            )
            log.info(
                "upgrading the checkpoint from format 1 with %s. That format does not store "
                "learning rates, penalties, river challengers or late-label settings",
                feature_settings or "no features.* settings",
            )
        resolved.log_changes()

    def restore_output_state(
        self, model_set: ModelSet, resolved: ResolvedSettings, has_unstored_start_position: bool
    ) -> OutputState:
        """If the checkpoint's model was published, also make it `model_set`'s served model."""
        checkpoint = self.checkpoint
        state = OutputState(
            version=self.version,
            is_publish_suppressed=self.version > 0,
            is_ahead_of_update=False,
            has_unstored_start_position=has_unstored_start_position,
            has_unstored_settings=False,
        )
        if not checkpoint:
            return state
        state.is_publish_suppressed = checkpoint.is_publish_suppressed
        state.is_ahead_of_update = checkpoint.is_ahead_of_update
        state.has_unstored_settings = bool(resolved.changed or not checkpoint.settings)
        if checkpoint.version and not (state.is_publish_suppressed or state.is_ahead_of_update):
            snapshot = model_set.main.take_snapshot()
            model_set.served_metrics.frozen_model = snapshot.frozen_model
            state.is_ahead_of_update = (
                bool(resolved.changed)
                or not self.update
                or self.update["version"] != checkpoint.version
                or (
                    not checkpoint.health.hold
                    and self.update["checksum"]
                    != update_codec.serialize_snapshot(snapshot)["checksum"]
                )
            )
        return state


def recover_output(
    settings: Settings,
    output: Output,
    stop_event: threading.Event,
    fresh: bool,
    check_standby: Callable[[RecoveredOutput], None],
) -> RecoveredOutput:
    """Become the output's writer. Until then, `check_standby` gets the active one's checkpoint."""

    def check_chunks(chunks: Mapping[str, bytes]) -> None:
        if parts := CheckpointChunker().load_parts(chunks):
            update, _ = _wait_for_latest_update(settings, stop_event)
            check_standby(RecoveredOutput(checkpoint=decode_checkpoint(parts), update=update))

    chunker = CheckpointChunker()
    try:
        parts = chunker.load_parts(output.recover(None if fresh else check_chunks))
    except CorruptDataError as error:
        if not fresh:
            raise CorruptDataError(
                f"{settings.output} is corrupt: {error}. Restore it from a backup, or start a new "
                "model with --fresh"
            ) from None
        output.archive_corrupt_checkpoint()
        parts = None
    checkpoint = decode_checkpoint(parts) if parts else None
    update, published_version = _wait_for_latest_update(settings, stop_event)
    if published_version and not checkpoint and not fresh:
        raise CorruptDataError(
            f"{settings.output} has updates and no checkpoint; check kafka.state_topic, or "
            "start a new model with --fresh"
        )
    version = max(published_version, checkpoint.version if checkpoint else 0)
    if fresh:
        chunker.start_new_model()
    return RecoveredOutput(chunker, None if fresh else checkpoint, version, update)


def _wait_for_latest_update(
    settings: Settings, stop_event: threading.Event
) -> tuple[Update | None, int]:
    """Call `_read_latest_update` until the broker is available."""
    with contextlib.closing(UpdateReader(str(settings.output), settings.kafka)) as reader:
        while True:
            try:
                return _read_latest_update(reader)
            except BrokerUnavailableError as error:
                log.warning("cannot read %s (%s); retrying", settings.output, error)
                if stop_event.wait(RETRY_INTERVAL_SECONDS):
                    raise StoppedError(f"stopped while unable to read {settings.output}") from None


def _read_latest_update(reader: UpdateReader) -> tuple[Update | None, int]:
    """Return the latest update, unless it is corrupt, and the highest readable version."""
    try:
        update = next(iter(reader.read_recent()), None)
    except CorruptDataError:
        return None, max((retained["version"] for retained in reader.read_retained()), default=0)
    return update, update["version"] if update else 0


def check_resume(
    settings: Settings,
    source: Source,
    checkpoint: Checkpoint,
    is_new_source: bool,
    continue_from_new_source: bool,
) -> None:
    """Raise UserError if the run contradicts the checkpoint."""
    _check_pending_samples(settings, checkpoint, is_new_source)
    if continue_from_new_source:
        return
    if is_new_source:
        raise UserError(
            f"{settings.output} holds a model learned from {checkpoint.source_name}; pass "
            f"--continue to train it on {source.name}, or --fresh to start a new one"
        )
    label = settings.labels.field
    stored_label = checkpoint.model_set.labels.field_name
    if label and stored_label and label.lower() != stored_label.lower():
        raise UserError(
            f"the stored model predicts {stored_label!r}, not {label!r}; pass --continue if the "
            "field was renamed, or --fresh to start a new model"
        )


def _check_pending_samples(settings: Settings, checkpoint: Checkpoint, is_new_source: bool) -> None:
    join = checkpoint.strategy.join
    if not join or not join.pending_count:
        return
    problem = f"the checkpoint has {join.pending_count:,} pending samples"
    if not (settings.labels.source or settings.labels.delay):
        raise UserError(
            f"{problem}, but neither labels.source nor labels.delay is set; restore the labels.* "
            "settings, or pass --fresh"
        )
    if is_new_source:
        raise UserError(f"{problem} of {checkpoint.source_name}; keep that source, or pass --fresh")
