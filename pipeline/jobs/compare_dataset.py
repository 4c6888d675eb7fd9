"""The rows that `compare` holds in memory, so that every model receives the same ones."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from connectors.data.block import Cells
from connectors.errors import UserError
from connectors.native.jit import Floats
from connectors.source import Source
from pipeline import factory
from pipeline.config.schema import Settings
from pipeline.features import field_stats
from pipeline.features.block_reader import TypedBlock, prefetch_blocks
from pipeline.features.columns import read_numbers
from pipeline.features.value_types import TypedTexts
from pipeline.jobs.shuffling import spool_blocks
from pipeline.learning.model_set import ModelSet
from pipeline.learning.training_loop import Mode, Targets
from pipeline.storage.update_codec import serialize_snapshot
from pipeline.training.rejects import RejectLog

MAX_DATASET_BYTES = 4 << 30


class LabelledRows(NamedTuple):
    cells: Cells
    typed: TypedTexts
    targets: Targets

    def select_rows(self, rows: slice | np.ndarray) -> "LabelledRows":
        targets = Targets(self.targets.labels[rows], self.targets.weights[rows])
        return LabelledRows(self.cells.select_rows(rows), self.typed, targets)


class PlanePoints(NamedTuple):
    """The samples of a data set that has exactly two features, both numeric."""

    feature_names: list[str]
    coordinates: Floats  # (2, sample_count)
    labels: Floats  # (sample_count,)


@dataclass
class Dataset:
    blocks: list[LabelledRows]  # Only the accepted rows.
    reference: ModelSet  # Trained once on all rows, which decided the rejects and the field types.

    @property
    def sample_count(self) -> int:
        return sum(len(block.targets.labels) for block in self.blocks)

    def iterate_batches(self, batch_size: int) -> Iterator[LabelledRows]:
        for block in self.blocks:
            for start in range(0, len(block.targets.labels), batch_size):
                yield block.select_rows(slice(start, start + batch_size))

    def concatenate_targets(self) -> Targets:
        return Targets(
            np.concatenate([block.targets.labels for block in self.blocks]),
            np.concatenate([block.targets.weights for block in self.blocks]),
        )

    def get_feature_scales(self) -> dict[str, float]:
        """Return each field's scale by name. A weight's importance is proportional to it."""
        fields = serialize_snapshot(self.reference.main.take_snapshot(redact=False))["fields"]
        return dict(zip(fields["name"], fields["scale"], strict=True))

    def get_plane_points(self) -> PlanePoints | None:
        """Return None unless the data has exactly two features, both numeric."""
        table = self.reference.main.encoder.field_table
        is_feature = (table["type"] != field_stats.IGNORED) & (table["values"] > 0)
        field_ids = np.flatnonzero(is_feature).tolist()
        if len(field_ids) != 2 or (table["numbers"][field_ids] < table["values"][field_ids]).any():
            return None
        return PlanePoints(
            [self.reference.field_index.names[field_id] for field_id in field_ids],
            np.array([self._read_column(field_id) for field_id in field_ids]),
            self.concatenate_targets().labels,
        )

    def _read_column(self, field_id: int) -> Floats:
        return np.concatenate(
            [read_numbers(block.cells, block.typed, field_id) for block in self.blocks]
        )


def load_dataset(settings: Settings, stop_event: threading.Event) -> Dataset:
    """Read `settings.source` into memory, and keep the rows that a training run accepts."""
    reference = factory.build_model_set(settings)
    dataset = Dataset([], reference)
    reject_log = RejectLog()
    byte_count = 0
    source = factory.open_source(settings.source.address, settings, stop_event, until_end=True)
    for block, typed in _read_blocks(source, reference, settings, stop_event):
        result = reference.process(block.cells, typed, block.problems, Mode.LEARN)
        reject_log.reject_rows(block.origin, result.problems)
        reject_log.take_rejects()  # Only the counts are needed.
        rows = LabelledRows(block.cells, typed, result.targets)
        dataset.blocks.append(rows.select_rows(result.is_accepted))
        byte_count += sum(array.nbytes for array in (*block.cells, typed.values))
        if byte_count > MAX_DATASET_BYTES:
            raise UserError(
                "compare holds the data in memory, up to 4 GiB; pass a subset, or name "
                "challengers in the config of `sgdstream run`"
            )
    reference.labels.validate_classes()
    reject_log.refuse_if_mostly_rejects(dataset.sample_count)
    if not dataset.sample_count:
        raise UserError(f"{source.name} holds no samples")
    return dataset


def _read_blocks(
    source: Source, model_set: ModelSet, settings: Settings, stop_event: threading.Event
) -> Iterator[TypedBlock]:
    """Yield the source's blocks, shuffled whenever `sgdstream run` would shuffle them."""
    is_shuffled = settings.train.shuffle or factory.should_shuffle_sorted_file(
        settings, source, stop_event
    )
    prefetcher = prefetch_blocks(source.read({}, model_set.hints), model_set.field_index)
    blocks = prefetcher.iterate_until(stop_event)
    if not is_shuffled:
        yield from blocks
        return
    with spool_blocks(blocks) as spool:
        yield from prefetch_blocks(spool.read((settings.train.seed, 0))).iterate_until(stop_event)
