"""The one codec of training state: each array in NumPy's format, and the rest as JSON."""

import io
import json
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from connectors.errors import CorruptDataError
from pipeline.learning.checkpoint import ModelCheckpoint
from pipeline.storage.checkpoint_schema import Checkpoint
from pipeline.storage.migrations import StoredTree, migrate_checkpoint, migrate_model

ROOT_PART = "state"
Parts = dict[str, bytes | memoryview]


def encode_checkpoint(checkpoint: Checkpoint) -> Parts:
    """Return named parts. They may share memory with the checkpoint's arrays."""
    parts: Parts = {}
    tree = _extract_arrays(convert_to_tree(checkpoint), ROOT_PART, parts)
    parts[ROOT_PART] = json.dumps(tree).encode()
    return parts


def decode_checkpoint(parts: Mapping[str, bytes]) -> Checkpoint:
    """Read a checkpoint of any released format."""

    def load_array(value: StoredTree) -> StoredTree | np.ndarray:
        if not isinstance(path := value.get("$array"), str):
            return value
        return np.load(io.BytesIO(parts[f"{path}.header"] + parts[path]), allow_pickle=False)

    tree = json.loads(parts[ROOT_PART], object_hook=load_array)
    migrate_checkpoint(tree)
    try:
        return msgspec.convert(tree, Checkpoint)
    except msgspec.ValidationError as error:
        raise CorruptDataError(f"the checkpoint does not match its schema: {error}") from None


def convert_to_tree(value: object) -> Any:
    """Replace each struct by a dict under its stored keys, so that no class name is stored."""
    if isinstance(value, msgspec.Struct):
        items = zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
        return {key: convert_to_tree(item) for key, item in items}
    if isinstance(value, dict):
        return {key: convert_to_tree(item) for key, item in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], msgspec.Struct):
        return list(map(convert_to_tree, value))
    return value


def decode_model(tree: StoredTree) -> ModelCheckpoint:
    """Read one model, as a pickled estimator of any release holds it."""
    migrate_model(tree)
    return msgspec.convert(tree, ModelCheckpoint)


def _extract_arrays(value: object, path: str, parts: Parts) -> object:
    """Move each array into `parts`, and return the tree with references in their place.

    An array's header is a separate part, so that growing the array moves none of its bytes.
    """
    if isinstance(value, np.ndarray):
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(
            header, np.lib.format.header_data_from_array_1_0(value)
        )
        parts[f"{path}.header"] = header.getvalue()
        parts[path] = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
        return {"$array": path}
    if isinstance(value, dict):
        return {key: _extract_arrays(item, f"{path}.{key}", parts) for key, item in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [_extract_arrays(item, f"{path}.{index}", parts) for index, item in enumerate(value)]
    return value
