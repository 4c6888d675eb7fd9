"""Detects a file that is sorted by its label, on which learning in order gives a useless model."""

import contextlib
import threading

import numpy as np

from connectors.data.block import DecodeHints
from connectors.data.field_index import FieldIndex
from connectors.source import Source
from pipeline.config.model_schema import LabelOptions
from pipeline.features.labels import LabelDecoder
from pipeline.features.value_types import type_texts


def is_sorted_by_label(source: Source, options: LabelOptions, stop_event: threading.Event) -> bool:
    """Return whether the label changes exactly once. Reading ends at the second change."""
    decoder = LabelDecoder(options.field, options.positive, options.negative)
    last_label = np.zeros(0)
    change_count = 0
    with contextlib.closing(source.read({}, DecodeHints())) as tasks:  # type: ignore[type-var]
        for decode_task in filter(None, tasks):
            block = decode_task()
            field_index = FieldIndex()
            field_index.bind_block(block)
            labels, _ = decoder.decode_labels(
                block.cells, type_texts(block.cells), field_index, len(block.problems)
            )
            labels = np.append(last_label, labels[~np.isnan(labels)])
            change_count += int(np.count_nonzero(np.diff(labels)))
            last_label = labels[-1:]
            if change_count > 1 or stop_event.is_set():
                return False
    return change_count == 1
