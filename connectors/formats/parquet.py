"""Decodes the Arrow record batches of a Parquet file."""

import numpy as np
import pyarrow as pa

from connectors.data.block import Decoded
from connectors.data.from_arrow import convert_matrix, decode_arrow
from connectors.data.from_python import has_long_integers

FLOAT_TYPES = (pa.float32(), pa.float64())


def decode_record_batch(batch: pa.RecordBatch) -> Decoded:
    """Decode `batch`. A table of numbers does not import polars."""
    column_types = batch.schema.types
    is_integer = list(map(pa.types.is_integer, column_types))
    float_count = sum(column_type in FLOAT_TYPES for column_type in column_types)
    if column_types and sum(is_integer) + float_count == len(column_types):
        pool = pa.mimalloc_memory_pool()  # Aligned blocks this large fragment the system's heap.
        tensor = batch.to_tensor(null_to_nan=True, memory_pool=pool)
        matrix = np.asarray(tensor.to_numpy(), np.float64)
        if not has_long_integers(matrix[:, is_integer]):
            return Decoded(convert_matrix(matrix), batch.schema.names, {}, is_table=True)
    return decode_arrow(batch)
