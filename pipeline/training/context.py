"""The objects that the trainer shares with its strategy, validator and reporter."""

from dataclasses import dataclass, field

from connectors.positions import Positions
from connectors.source import Source
from pipeline.learning.model_set import ModelSet
from pipeline.training.rejects import RejectLog


@dataclass
class SourcePositions:
    """For each file or partition, the position after the last row that was consumed."""

    by_stream: Positions = field(default_factory=dict)

    def take_snapshot(self) -> Positions:
        """Return a copy that later calls of `advance_to` do not change."""
        return dict(self.by_stream)

    def advance_to(self, positions: Positions) -> None:
        self.by_stream.update(positions)

    def differs_from(self, positions: Positions) -> bool:
        """Return whether `positions` would move a stream that already has a position."""
        return any(
            self.by_stream.get(name, position) != position for name, position in positions.items()
        )


@dataclass
class TrainingContext:
    source: Source
    model_set: ModelSet
    reject_log: RejectLog = field(default_factory=RejectLog)
    positions: SourcePositions = field(default_factory=SourcePositions)

    def get_lag(self) -> int | None:
        """Return the number of unconsumed records, if the source can tell."""
        return self.source.get_lag(self.positions.by_stream)
