"""The arguments of one training run."""

import threading
from dataclasses import dataclass

from pipeline.config.schema import Settings


@dataclass(frozen=True)
class RunRequest:
    settings: Settings
    stop_event: threading.Event
    fresh: bool = False  # --fresh
    continue_from_new_source: bool = False  # --continue, which also accepts lost records.
