"""A checkpoint as stored: named parts split into chunks, and a manifest of their digests."""

import json
import re
import uuid
from collections.abc import Mapping
from typing import NotRequired, TypedDict

import lz4.block
import xxhash

from connectors.errors import CorruptDataError, UserError
from connectors.output import MANIFEST_KEY, Chunks

FORMAT_VERSION = 2  # Format 1 has no settings in its state, and no `retired` in its manifest.
CHUNK_BYTES = 1 << 19
_MODEL_ID_PATTERN = re.compile(r"([0-9a-f]{8})/")


class Manifest(TypedDict):
    """Stored under the key `HEAD`, as its digest, a space and its JSON."""

    format: int
    model: str  # The model's id, which is the prefix of its chunks' keys.
    commit: str  # Random, so that each commit's manifest is unique.
    parts: dict[str, list[str]]  # By part name, the digest of each chunk.
    retired: NotRequired[dict[str, float]]  # By model id, when its successor was published.


class CheckpointChunker:
    """Writes only the chunks that changed. Each model has its own keys, so none is overwritten."""

    def __init__(self) -> None:
        self.loaded_keys: dict[str, list[str]] = {}  # By model id.
        self.retired_times: dict[str, float] = {}
        self.start_new_model()

    def start_new_model(self) -> None:
        self.model_id = uuid.uuid4().hex[:8]
        self.digests: dict[str, list[str]] = {}

    def load_parts(self, chunks: Mapping[str, bytes]) -> dict[str, bytes] | None:
        """Verify and join the chunks of the current model. Return None if there are no chunks."""
        if not chunks:
            return None
        for key in chunks:
            if match := _MODEL_ID_PATTERN.match(key):
                self.loaded_keys.setdefault(match[1], []).append(key)
        manifest = _decode_manifest(chunks)
        self.model_id = manifest["model"]
        self.digests = manifest["parts"]
        self.retired_times = manifest.get("retired", {})
        return {
            name: b"".join(self._decode_chunk(chunks, name, index) for index in range(len(digests)))
            for name, digests in self.digests.items()
        }

    def compute_changes(self, parts: Mapping[str, bytes | memoryview]) -> Chunks:
        """Return the writes and deletions that turn the last checkpoint into `parts`."""
        changes: Chunks = {}
        digests: dict[str, list[str]] = {}
        for name, data in parts.items():
            chunks = _split_part(data)
            digests[name] = list(map(_compute_digest, chunks))
            old_digests = self.digests.get(name, [])
            for index, chunk in enumerate(chunks):
                if index >= len(old_digests) or old_digests[index] != digests[name][index]:
                    changes[self._format_key(name, index)] = _compress_chunk(chunk)
        for name, old_digests in self.digests.items():
            for index in range(len(digests.get(name, [])), len(old_digests)):
                changes[self._format_key(name, index)] = None
        self.digests = digests
        return changes | self._encode_manifest()

    def retire_other_models(self, now: float) -> None:
        """Start the retention period of replaced models. The next manifest stores the time."""
        for model_id in self.loaded_keys.keys() - {self.model_id}:
            self.retired_times.setdefault(model_id, now)

    def delete_retired_models(self, cutoff_time: float) -> Chunks:
        """Return the changes that delete the models retired before `cutoff_time`, if any."""
        expired_ids = [
            model_id for model_id, time in self.retired_times.items() if time < cutoff_time
        ]
        if not expired_ids or not self.digests:  # A new model has no manifest before it commits.
            return {}
        changes: Chunks = {}
        for model_id in expired_ids:
            changes |= dict.fromkeys(self.loaded_keys.pop(model_id, []))
            del self.retired_times[model_id]
        return changes | self._encode_manifest()

    def _format_key(self, part_name: str, index: int) -> str:
        return f"{self.model_id}/{part_name}/{index}"

    def _decode_chunk(self, chunks: Mapping[str, bytes], part_name: str, index: int) -> bytes:
        try:
            chunk = lz4.block.decompress(chunks[self._format_key(part_name, index)], CHUNK_BYTES)
        except (KeyError, lz4.block.LZ4BlockError):
            chunk = None
        if chunk is None or _compute_digest(chunk) != self.digests[part_name][index]:
            raise CorruptDataError(
                f"chunk {index} of the checkpoint's part {part_name} is missing or does not match "
                "its checksum"
            )
        return chunk

    def _encode_manifest(self) -> Chunks:
        manifest: Manifest = {
            "format": FORMAT_VERSION,
            "model": self.model_id,
            "commit": uuid.uuid4().hex,
            "parts": self.digests,
            "retired": self.retired_times,
        }
        text = json.dumps(manifest).encode()
        encoded = _compute_digest(text).encode() + b" " + text
        return {f"{self.model_id}/{MANIFEST_KEY}": encoded, MANIFEST_KEY: encoded}


def _decode_manifest(chunks: Mapping[str, bytes]) -> Manifest:
    if MANIFEST_KEY not in chunks:
        raise CorruptDataError(f"the checkpoint has {len(chunks):,} chunks but no manifest")
    digest, _, text = chunks[MANIFEST_KEY].partition(b" ")
    if digest != _compute_digest(text).encode():
        raise CorruptDataError("the checkpoint's manifest does not match its checksum")
    manifest: Manifest = json.loads(text)
    if manifest["format"] > FORMAT_VERSION:
        raise UserError(f"the checkpoint has format {manifest['format']}; upgrade sgdstream")
    return manifest


def _split_part(data: bytes | memoryview) -> list[memoryview]:
    view = memoryview(data)
    return [view[start : start + CHUNK_BYTES] for start in range(0, len(view), CHUNK_BYTES)]


def _compress_chunk(chunk: memoryview) -> bytes:
    return lz4.block.compress(chunk, "fast", acceleration=8, store_size=False)


def _compute_digest(data: bytes | memoryview) -> str:
    return xxhash.xxh3_64_hexdigest(data)
