"""Reads blocks ahead of their consumer, with their texts typed."""

from collections.abc import Iterator

from connectors.data.block import Block, DecodeTask
from connectors.data.field_index import FieldIndex
from connectors.prefetch import Prefetcher
from pipeline.features.value_types import TypedTexts, type_texts

TypedBlock = tuple[Block, TypedTexts]


def type_block(block: Block) -> TypedBlock:
    return block, type_texts(block.cells)


class _BindingReader(Prefetcher[TypedBlock]):
    """Binds on the caller's thread, so that field field_index follow the order of the rows."""

    def __init__(self, tasks: Iterator[DecodeTask | None], field_index: FieldIndex) -> None:
        super().__init__(tasks, type_block)
        self.field_index = field_index

    def get_block(self, timeout: float) -> TypedBlock | None:
        if typed_block := super().get_block(timeout):
            self.field_index.bind_block(typed_block[0])
        return typed_block


def prefetch_blocks(
    tasks: Iterator[DecodeTask | None], field_index: FieldIndex | None = None
) -> Prefetcher[TypedBlock]:
    """With `field_index`, each block is bound to it before it is returned."""
    return (
        Prefetcher(tasks, type_block) if field_index is None else _BindingReader(tasks, field_index)
    )
