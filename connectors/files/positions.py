"""A file's stored position: how far it was read, and what identifies the file in a later run."""

import os
import re
from dataclasses import dataclass

from connectors.files.content import NO_FINGERPRINT, FileInfo
from connectors.positions import Position, Positions

DESCRIPTOR_PATH = re.compile(r"/dev/stdin|/(dev|proc/[^/]+)/fd/\d+")


@dataclass(eq=False)
class StoredFile:
    key: str  # The path at which the file was first read, with #2, #3, ... if that was taken.
    position: Position
    path: str  # Where the file was last seen.
    fingerprint: str

    @property
    def first_path(self) -> str:
        return re.sub(r"#\d+$", "", self.key)

    @property
    def is_parquet(self) -> bool:
        return "row" in self.position


def load_stored_files(positions: Positions) -> list[StoredFile]:
    """Return the positions of files. Those of 0.2.0 have a path as key, and no fingerprint."""
    return [
        StoredFile(key, position, position.get("path", key), position.get("head", NO_FINGERPRINT))
        for key, position in positions.items()
        if os.path.isabs(key) and "crc32c" in position and not DESCRIPTOR_PATH.fullmatch(key)
    ]


def create_key(path: str, positions: Positions) -> str:
    key = path
    generation = 1
    while key in positions:
        generation += 1
        key = f"{path}#{generation}"
    return key


def add_identity(position: Position, key: str, info: FileInfo, signature: str | None) -> Position:
    """`signature` is None unless the position is as far as the file could be read."""
    result = position.copy()
    result.pop("path", None)
    result.pop("signature", None)
    result["head"] = info.fingerprint
    if str(info.path) != key:
        result["path"] = str(info.path)
    if signature is not None:
        result["signature"] = signature
    return result


@dataclass
class FileIdentity:
    """What a block's positions need in order to identify its file in a later run."""

    key: str
    info: FileInfo
    signature: str | None  # None unless this is the file's last block.
