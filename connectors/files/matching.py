"""Matches files to stored positions, and to each other, by content.

Fingerprints of the first lines select the candidates, so the work is linear in the number of
files. A checksum of all the content before a position then confirms a candidate.
"""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from connectors.files.chunking import make_changed_error
from connectors.files.content import NO_FINGERPRINT, FileInfo, compute_checksums
from connectors.files.positions import StoredFile
from connectors.formats.csv_dialect import ReadOptions

log = logging.getLogger(__name__)
Matches = dict[FileInfo, StoredFile]
_ROTATION_SUFFIX = re.compile(r"([.-]\d[\d_-]*)?(\.(gz|bz2|zst))?$")


def remove_copies(files: list[FileInfo], options: ReadOptions) -> list[FileInfo]:
    """Drop each file whose whole content is that of an earlier file, or begins a longer one."""
    by_inode: dict[tuple[int, int], FileInfo] = {}
    for info in files:
        by_inode.setdefault(info.inode, info)
    files = list(by_inode.values())
    counts = Counter(fingerprint for info in files for fingerprint in info.fingerprints)
    # Possible copies: by fingerprint, then by size, then by checksum.
    candidates: dict[str, dict[int, dict[int, list[FileInfo]]]] = {}
    for info in files:
        if counts[info.fingerprint] > 1:
            ((size, crc),) = compute_checksums(info, options).items()
            if size:
                by_size = candidates.setdefault(info.fingerprint, {})
                by_size.setdefault(size, {}).setdefault(crc, []).append(info)
    copies = set()
    for info in files:
        groups = [candidates[prefix] for prefix in info.fingerprints if prefix in candidates]
        if info in copies or not groups:
            continue
        offsets = [size for by_size in groups for size in by_size]
        for size, crc in compute_checksums(info, options, offsets).items():
            for by_size in groups:
                members = by_size.get(size, {}).get(crc, [])
                for copy in members:
                    if copy is not info and copy not in copies:
                        log.info("skipping %s: its content is in %s", copy.path, info.path)
                        copies.add(copy)
                members[:] = [info] if info in members else []
    return [info for info in files if info not in copies]


def match_files(files: list[FileInfo], stored: list[StoredFile], options: ReadOptions) -> Matches:
    """Give each file at most one stored position, and each position to at most one file."""
    matches = _match_unmoved_files(files, stored)
    # Positions of 0.2.0 have no fingerprint. Trying names first avoids comparing all pairs.
    for get_name in (str, os.path.basename):
        by_name = defaultdict(list)
        for entry in _get_unmatched(stored, matches):
            if entry.fingerprint == NO_FINGERPRINT:
                by_name[get_name(entry.path)].append(entry)
        pairs = ((info, by_name[get_name(str(info.path))]) for info in files)
        _match_verified(pairs, matches, options)
    by_fingerprint = defaultdict(list)
    by_path = defaultdict(list)
    for entry in _get_unmatched(stored, matches):
        by_path[entry.path].append(entry)
        if entry.fingerprint or entry.position.get("byte") != 0:
            by_fingerprint[entry.fingerprint].append(entry)

    def list_candidates(info: FileInfo) -> list[StoredFile]:
        # By path too: lines after the position, though within the fingerprint, may be edited.
        entries = [
            entry for prefix in info.fingerprints for entry in by_fingerprint.get(prefix, ())
        ]
        return entries + by_path[str(info.path)]

    _match_verified(((info, list_candidates(info)) for info in files), matches, options)
    return matches


def _get_unmatched(stored: list[StoredFile], matches: Matches) -> list[StoredFile]:
    matched = set(matches.values())
    return [entry for entry in stored if entry not in matched]


def _match_unmoved_files(files: list[FileInfo], stored: list[StoredFile]) -> Matches:
    """Match the files that are unchanged, or unambiguous. The reader verifies the latter."""
    by_signature = {entry.position.get("signature"): entry for entry in stored}
    by_identity = {(entry.path, entry.fingerprint): entry for entry in stored if entry.fingerprint}
    file_counts = Counter(prefix for info in files for prefix in info.fingerprints[1:])
    stored_counts = Counter(entry.fingerprint for entry in stored)
    matches = {}
    for info in files:
        known = [prefix for prefix in info.fingerprints[1:] if prefix in stored_counts]
        entry = by_signature.get(info.signature) if info.signature else None
        if entry and entry.fingerprint == info.fingerprint:
            matches[info] = entry
        elif len(known) == 1 and (entry := by_identity.get((str(info.path), known[0]))):
            is_unambiguous = file_counts[known[0]] == stored_counts[known[0]] == 1
            if is_unambiguous:
                matches[info] = entry
    return matches


def _match_verified(
    pairs: Iterable[tuple[FileInfo, list[StoredFile]]], matches: Matches, options: ReadOptions
) -> None:
    """Add the candidates whose checksum agrees to `matches`, the best supported first."""
    ranked = []
    for info, entries in pairs:
        if info in matches:
            continue
        for entry in _verify_candidates(info, entries, options):
            has_head = entry.fingerprint in info.fingerprints
            head_lines = info.fingerprints.index(entry.fingerprint) if has_head else 0
            rank = (
                max(entry.position.get("line", 0), head_lines),
                entry.position.get("byte", 0),
                entry.path == str(info.path),
                os.path.basename(entry.path) == info.path.name,
            )
            ranked.append((rank, info, entry))
    matched = set(matches.values())
    for _, info, entry in sorted(ranked, key=lambda item: item[0], reverse=True):
        if info not in matches and entry not in matched:
            matches[info] = entry
            matched.add(entry)


def _verify_candidates(
    info: FileInfo, entries: list[StoredFile], options: ReadOptions
) -> list[StoredFile]:
    if info.footer_crc is not None:
        return [
            entry
            for entry in entries
            if entry.is_parquet and entry.position["crc32c"] == info.footer_crc
        ]
    entries = [entry for entry in entries if not entry.is_parquet]
    if not entries:
        return []
    checksums = compute_checksums(info, options, [entry.position["byte"] for entry in entries])
    return [
        entry
        for entry in entries
        if checksums.get(entry.position["byte"]) == entry.position["crc32c"]
    ]


def check_rewrites(files: list[FileInfo], stored: list[StoredFile], matches: Matches) -> None:
    """Raise UserError if a file's learned content was replaced, other than by log rotation."""
    moves = {os.path.dirname(entry.path): info.path.parent for info, entry in matches.items()}

    def apply_move(path: str) -> str:
        directory, name = os.path.split(path)
        is_moved = directory in moves and not os.path.isdir(directory)
        return str(moves[directory] / name) if is_moved else path

    newest_generation = {entry.first_path: entry for entry in stored}
    missing = {
        apply_move(entry.path): entry
        for entry in _get_unmatched(stored, matches)
        if entry.path != entry.first_path or newest_generation[entry.path] is entry
    }
    families = defaultdict(list)
    for info in files:
        families[_get_base_path(info)].append(info)
    for info in files:
        entry = missing.get(str(info.path))
        if entry and info not in matches:
            is_edited = entry.fingerprint in info.fingerprints[2:]  # More than a header is shared.
            if is_edited or not _is_rotated_out(info, families[_get_base_path(info)], matches):
                raise make_changed_error(str(info.path), entry.position)


def _get_base_path(info: FileInfo) -> str:
    return _ROTATION_SUFFIX.sub("", str(info.path), count=1)


def _is_rotated_out(info: FileInfo, family: list[FileInfo], matches: Matches) -> bool:
    """Return whether rotation can have deleted the file that had the path of `info`."""
    current = next((member for member in family if str(member.path) == _get_base_path(info)), None)
    if current is info:
        # Rotation deletes the oldest file first, so no known file would remain.
        return len(family) > 1 and not any(member in matches for member in family)
    return os.path.exists(_get_base_path(info)) and current not in matches
