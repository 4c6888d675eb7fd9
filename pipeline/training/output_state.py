"""How the output's checkpoint and last update relate to the trainer's state."""

from dataclasses import dataclass


@dataclass(kw_only=True)
class OutputState:
    """`CommitFacts` describes the flags."""

    version: int  # The highest update version that has been used.
    is_publish_suppressed: bool
    is_ahead_of_update: bool
    has_unstored_start_position: bool
    has_unstored_settings: bool

    def record_commit(self, publishes: bool, has_rows: bool) -> None:
        """`has_rows` says that the checkpoint includes a sample or a reject."""
        if publishes:
            self.version += 1
        self.is_ahead_of_update = has_rows and not publishes
        self.has_unstored_start_position = False
        self.has_unstored_settings = False
