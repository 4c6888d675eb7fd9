"""Opens a file's content, whatever its compression, and computes its fingerprints."""

import bz2
import codecs
import contextlib
import gzip
import io
import os
import re
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, cast

import xxhash
from crc32c import crc32c

from connectors.errors import UserError
from connectors.files import chunking
from connectors.formats.csv_dialect import ReadOptions

FINGERPRINT_LINES = 32
FINGERPRINT_BYTES = 1 << 20
READ_BYTES = 1 << 14
NO_FINGERPRINT = ""
PARQUET_MAGIC = b"PAR1"
_COMPRESSION_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bzip2>BZh\d1AY)|(?P<zstd>\x28\xb5\x2f\xfd)"
)


class ByteStream(Protocol):
    def read(self, size: int, /) -> bytes: ...

    def read1(self, size: int, /) -> bytes: ...


@dataclass(eq=False)
class FileInfo:
    path: Path
    inode: tuple[int, int]
    signature: str  # Changes with any write to the file. Empty if that cannot be guaranteed.
    fingerprints: list[str]  # Of the first 0, 1, 2, ... lines, or of a Parquet file's footer.
    footer_crc: int | None = None  # None for text.

    @property
    def fingerprint(self) -> str:
        return self.fingerprints[-1]


def inspect_file(path: Path, file: io.BufferedReader, options: ReadOptions) -> FileInfo:
    """Read the start of `file`, or a Parquet file's footer. The file's offset is then undefined."""
    status = os.fstat(file.fileno())
    info = FileInfo(
        path, (status.st_dev, status.st_ino), compute_signature(status), [NO_FINGERPRINT]
    )
    if file.peek(4).startswith(PARQUET_MAGIC):
        footer, info.footer_crc = read_footer(file)
        info.fingerprints.append(xxhash.xxh3_64_hexdigest(footer, status.st_size))
        return info
    stream = open_content(file, options)
    head = b""
    lines: list[bytes] = []
    while len(lines) <= FINGERPRINT_LINES and len(head) < FINGERPRINT_BYTES:
        if not (data := stream.read(max(len(head), READ_BYTES))):
            break
        head += data
        lines = head[:FINGERPRINT_BYTES].splitlines(keepends=True)
    if lines and not lines[-1].endswith(b"\n"):
        lines.pop()  # It may still grow.
    digest = xxhash.xxh3_64()
    for line in lines[:FINGERPRINT_LINES]:
        digest.update(line)
        info.fingerprints.append(digest.hexdigest())
    return info


def compute_signature(status: os.stat_result) -> str:
    # A second write within one tick of the file system's clock would leave the times unchanged.
    tick_seconds = 0.02 if status.st_ctime_ns % 10**9 else 2
    if time.time() - status.st_ctime < tick_seconds:
        return ""
    fields = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return xxhash.xxh3_64_hexdigest(repr(fields).encode())


def read_footer(file: io.BufferedReader) -> tuple[bytes, int]:
    """Return the end of a Parquet file, which has each column's statistics, and its checksum."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - (1 << 20), 0))
    footer = file.read()
    return footer, crc32c(footer, size & 0xFFFFFFFF)


def compute_checksums(
    info: FileInfo, options: ReadOptions, offsets: Iterable[int] | None = None
) -> dict[int, int]:
    """Return the CRC-32C of the content up to each offset that it reaches, or up to its end."""
    pending = sorted(set(offsets or ()), reverse=True)
    checksums = {}
    size = 0
    crc = 0
    with report_read_errors(str(info.path)), open(info.path, "rb") as file:
        for chunk in _read_content(info, file, options):
            view = memoryview(chunk)
            while pending and pending[-1] <= size + len(view):
                length = pending.pop() - size
                crc = crc32c(view[:length], crc)
                view = view[length:]
                size += length
                checksums[size] = crc
            if offsets is not None and not pending:
                break
            crc = crc32c(view, crc)
            size += len(view)
    return {size: crc} if offsets is None else checksums


def _read_content(info: FileInfo, file: io.BufferedReader, options: ReadOptions) -> Iterator[bytes]:
    if info.footer_crc is not None:
        return iter(lambda: file.read(chunking.CHUNK_BYTES), b"")
    read = get_read_function(file, open_content(file, options))
    head, read = chunking.normalize_stream(chunking.read_head(read), read)
    return (chunk for chunk, _ in chunking.split_chunks(head, read, chunking.CHUNK_BYTES))


def get_read_function(file: io.BufferedReader, stream: ByteStream) -> chunking.Read:
    """Return a `read` that, on a plain file, ends at a newline, to save a copy under the GIL."""

    def read_to_line_end(size: int) -> bytes:
        lookahead = os.pread(file.fileno(), 1 << 14, file.tell() + size)
        return file.read(size + lookahead.find(b"\n") + 1)

    return read_to_line_end if stream is file else stream.read


def open_content(file: io.BufferedReader, options: ReadOptions) -> ByteStream:
    """Return the file's content, decompressed and in UTF-8."""
    stream = _open_decompressed(file)
    if codecs.lookup(options.encoding).name in ("utf-8", "utf-8-sig"):
        return stream
    return _TranscodedStream(stream, options.encoding)


class _TranscodedStream:
    def __init__(self, stream: ByteStream, encoding: str) -> None:
        self._recoder = codecs.EncodedFile(cast(io.BufferedReader, stream), "utf-8", encoding)

    def read(self, size: int, /) -> bytes:
        return self._recoder.read(size)

    read1 = read


def _open_decompressed(file: io.BufferedReader) -> ByteStream:
    match = _COMPRESSION_MAGIC.match(file.peek(4))
    if not match:
        return file
    if match["gzip"]:
        return gzip.GzipFile(fileobj=file)
    if match["bzip2"]:
        return bz2.BZ2File(file)
    import pyarrow as pa  # Unlike zstandard's reader, it reports a truncated file.

    return io.BufferedReader(pa.CompressedInputStream(file, "zstd"))


def is_compressed(file: io.BufferedReader) -> bool:
    return bool(_COMPRESSION_MAGIC.match(file.peek(4)))


@contextlib.contextmanager
def report_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise UserError(f"cannot read {name}: {getattr(error, 'strerror', 0) or error}") from None
