"""The training job: recover the output, run a trainer, and start again if it is fenced."""

import contextlib
import functools
import logging
import threading
from typing import TYPE_CHECKING

from connectors.errors import FencedError, UserError
from connectors.output import Output
from pipeline.config.schema import Settings
from pipeline.config.stored import resolve_settings
from pipeline.factory.endpoints import open_output
from pipeline.factory.request import RunRequest
from pipeline.factory.trainers import build_trainer, check_standby, open_training_source
from pipeline.storage.update_schema import RunSummary
from pipeline.training.recovery import RecoveredOutput, recover_output

if TYPE_CHECKING:
    from pipeline.training.monitor import Monitor

log = logging.getLogger(__name__)


def run_training(
    settings: Settings,
    stop_event: threading.Event,
    fresh: bool = False,
    continue_from_new_source: bool = False,
) -> RunSummary:
    """Train until the source ends or `stop_event` is set, and return the summary."""
    if fresh or not settings.output:  # No checkpoint can complete the settings, so fail early.
        resolve_settings(settings, None)
    request = RunRequest(settings, stop_event, fresh, continue_from_new_source)
    with contextlib.ExitStack() as resources:
        monitor = _start_monitor(settings, resources)
        output = None
        while True:
            # An invalid source must create no output. It is reopened with the stored settings.
            open_training_source(request).close()
            if settings.output and not output:
                output = open_output(settings, stop_event)
                resources.callback(output.close)
            if summary := _run_attempt(request, output, monitor):
                return summary
            request = RunRequest(settings, stop_event)


def _start_monitor(settings: Settings, resources: contextlib.ExitStack) -> "Monitor | None":
    if not settings.metrics.port:
        return None
    from pipeline.training.monitor import Monitor

    monitor = Monitor(settings.metrics.host, settings.metrics.port)
    resources.callback(monitor.close)
    return monitor


def _run_attempt(
    request: RunRequest, output: Output | None, monitor: "Monitor | None"
) -> RunSummary | None:
    """Return None if another trainer has taken over the output."""
    if monitor:
        monitor.output = output
        monitor.trainer = None
    with contextlib.ExitStack() as resources:
        # The recovered checkpoint holds a copy of the model, so no variable keeps it.
        trainer = build_trainer(request, output, _recover_output(request, output), resources)
        if monitor:
            monitor.trainer = trainer
        try:
            return trainer.run(request.stop_event)
        except FencedError as error:
            if trainer.context.source.is_pipe:
                raise
            log.warning("%s; resuming from its checkpoint", error)
            return None
        except UserError:
            if trainer.committer:
                trainer.committer.wait()
            raise


def _recover_output(request: RunRequest, output: Output | None) -> RecoveredOutput:
    if not output:
        return RecoveredOutput()
    check = functools.partial(check_standby, request)
    return recover_output(request.settings, output, request.stop_event, request.fresh, check)
