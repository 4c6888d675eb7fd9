"""The arrays that the encoding kernel reads, writes and uses as scratch space."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from connectors.native.jit import Floats, Int32s, Ints, make_array_type
from pipeline.features.field_stats import Fields

BUCKET_COUNT = 1 << 22
VALUE_TABLE_SIZE = 1 << 18

# A row's action. The kernel replaces LEARN or SCORE with an error code if it rejects the row.
LEARN = 0
SCORE = 1
SKIP = 2
NOT_A_NUMBER = 3
OUT_OF_RANGE = 4
TOO_MANY_FEATURES = 5
OTHER_UNIT = 6

# Indices of `EncoderState.counters`. Checkpoints store the first STORED_COUNTER_COUNT.
SAMPLE_COUNT = 0
SLOT_COUNT = 1
TRACKED_VALUE_COUNT = 2  # Used entries of `value_counts`.
PENDING_NAME_COUNT = 3  # Used rows of `EncoderScratch.pending_names`.
IS_SCALED = 4
HAS_CROSSES = 5
COUNTER_COUNT = 6
STORED_COUNTER_COUNT = 3

ROW_LAYOUT_DTYPE = np.dtype(
    [
        ("cell_count", "i4"),  # -1 if no row has been ordered.
        ("active_cell_count", "i4"),  # Cells whose field is not ignored.
    ]
)

Index = int | np.uint64  # With an unsigned index, numba omits its test for a negative one.
IntMatrix = Annotated[NDArray[np.int64], make_array_type(np.int64, 2)]
RowLayouts = Annotated[NDArray[np.void], make_array_type(ROW_LAYOUT_DTYPE)]


class EncoderState(NamedTuple):
    """What the encoder has learned.

    A slot is an index into the weights. Slot 0 is the intercept; each numeric field and each
    hash bucket gets the next slot when it is first learned.
    """

    fields: Fields  # (>= field_count,), by field id.
    slot_of_bucket: Int32s  # (BUCKET_COUNT,): 0 for a bucket without a slot.
    bucket_of_slot: Int32s  # (>= slot_count,): -1 for the intercept and for numeric fields.
    value_counts: Ints  # (VALUE_TABLE_SIZE,): by value, since a rare one may share its bucket.
    counters: Ints  # (COUNTER_COUNT,).


class Examples(NamedTuple):
    """Sparse rows. Row r has the features from starts[r] to starts[r + 1]; none if rejected."""

    starts: Ints  # (capacity + 1,).
    slots: Int32s  # (capacity,).
    values: Floats  # (capacity,).


class EncoderScratch(NamedTuple):
    """The actions of one call, and the layout of the row that was ordered last."""

    # (row_count,). An error code has its field id from bit 8. OTHER_UNIT also has the value's
    # unit from bit 32 and the field's unit from bit 48.
    actions: Ints
    row_layout: RowLayouts  # (1,).
    cell_order: Int32s  # (capacity,): offsets of the row's active cells, sorted by field key.
    needs_validation: Int32s  # (capacity,): by offset, whether a text or an overflow matters.
    cross_operands: IntMatrix  # (capacity, 3): field id, hash, and a list of right operands.
    pending_names: IntMatrix  # (capacity, 4): cell, bucket, word start (or -1) and word end.
