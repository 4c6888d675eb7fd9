"""Converts texts that are plain numbers into numbers, so that later epochs need not type them."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from connectors.data.block import LIST_ITEM, NO_TEXT, Cells
from connectors.native.jit import Buffer, Floats, Int32s, Kernel
from pipeline.features.characters import NINE
from pipeline.features.value_types import NUMBER, TypedTexts


class TextFieldFinder(Protocol):
    def find_text_fields(self) -> NDArray[np.bool_]:
        """Return a new mask, by field id, of the fields whose original texts must be kept."""


def convert_numeric_texts(cells: Cells, typed: TypedTexts, model: TextFieldFinder) -> Cells:
    if not len(typed.values):
        return cells
    numbers = cells.numbers.copy()
    texts = cells.texts.copy()
    _convert_cells(cells, typed, model.find_text_fields().view(np.uint8), numbers, texts)
    return cells._replace(numbers=numbers, texts=texts).make_read_only()


@Kernel
def _convert_cells(
    cells: Cells, typed: TypedTexts, keeps_text: Buffer, numbers: Floats, texts: Int32s
) -> None:
    """Edit `numbers` and `texts`, of shape (cell_count,). `keeps_text` is (field_count,)."""
    for cell in range(len(texts)):
        text_index = texts[cell]
        if text_index >= 0:
            kind = typed.values[np.uint32(text_index)]["kind"]
            start = typed.text_starts[np.uint32(text_index)]
            # A NUMBER that starts with a letter is `true`, `false` or `inf`.
            is_word = kind > NUMBER or (kind == NUMBER and typed.text[np.uint64(start)] > NINE)
            if is_word or numbers[cell] == LIST_ITEM:
                keeps_text[cells.fields[cell]] = True
    for cell in range(len(texts)):
        if texts[cell] >= 0 and not keeps_text[np.uint32(cells.fields[cell])]:
            numbers[cell] = typed.values[np.uint32(texts[cell])]["number"]
            texts[cell] = NO_TEXT
