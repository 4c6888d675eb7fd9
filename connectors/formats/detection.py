"""The registry of text formats, and the detection of a stream's format from its first lines.

To add a format, write a module with a `TextFormat` subclass and its `Decoder`, add an entry to
`TEXT_FORMATS`, and add its name to the setting `source.format`.
"""

import re

from connectors.errors import UserError
from connectors.formats.csv import CsvFormat
from connectors.formats.csv_dialect import ReadOptions
from connectors.formats.json import JsonFormat
from connectors.formats.libsvm import LibsvmFormat
from connectors.formats.text_format import TextFormat

# By the value of `source.format`. The first entry whose `matches_lines` is true is selected.
TEXT_FORMATS: dict[str, type[TextFormat]] = {
    "json": JsonFormat,
    "libsvm": LibsvmFormat,
    "csv": CsvFormat,  # It matches any text, so it must be last.
}

DETECTION_LINE_COUNT = 50
COMMENT = re.compile(rb"\s*(#|//|```)")
_JSON_DOCUMENT_START = re.compile(rb"\[\s*(\{|$)|\{$")
_UNSUPPORTED_BY_MAGIC = {
    b"\xff\xfe": "UTF-16; add --set source.encoding=utf-16",
    b"\xfe\xff": "UTF-16; add --set source.encoding=utf-16",
    b"PK\x03\x04": "a zip archive or a workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"Obj\x01": "Avro; convert it to JSON lines, CSV or Parquet",
    b"PAR1": "Parquet, which can only be read from an uncompressed file",
}


def check_magic_bytes(head: bytes, source_name: str) -> None:
    """Raise UserError if `head` starts a stream that cannot be read as UTF-8 text."""
    for magic, description in _UNSUPPORTED_BY_MAGIC.items():
        if head.startswith(magic):
            raise UserError(f"{source_name} is {description}")


def count_required_lines(head: bytes, options: ReadOptions) -> int:
    """Return how many lines detection needs. One line of a table may or may not be its header."""
    if options.format and not TEXT_FORMATS[options.format].may_have_header:
        return 1
    first_line = head.strip().partition(b"\n")[0].strip()
    has_keys = any(
        not text_format.may_have_header and text_format.matches_lines([first_line])
        for text_format in TEXT_FORMATS.values()
    )
    return 1 if has_keys or options.header is not None else 2


def create_format(sample: bytes, source_name: str, options: ReadOptions) -> TextFormat:
    """Return the format that `options` names, or else the one that `sample` is in."""
    format_name = options.format or detect_format(sample, source_name)
    return TEXT_FORMATS[format_name](sample, source_name, options)


def detect_format(sample: bytes, source_name: str) -> str:
    """Return the name of the format of a stream that starts with `sample`.

    >>> detect_format(b"+1 3:0.5 7:1", "rows")
    'libsvm'
    """
    first_lines = sample.split(b"\n", DETECTION_LINE_COUNT)[:DETECTION_LINE_COUNT]
    lines = [line for line in map(bytes.strip, first_lines) if line and not COMMENT.match(line)]
    if not lines:
        return "csv"
    if _JSON_DOCUMENT_START.match(lines[0]):
        raise UserError(
            f"{source_name} is one JSON document, not an object on each line; "
            "convert it with: jq -c 'if type == \"array\" then .[] else . end'"
        )
    return next(name for name, candidate in TEXT_FORMATS.items() if candidate.matches_lines(lines))
