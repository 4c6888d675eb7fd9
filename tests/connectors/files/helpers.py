"""Rows and a resuming reader, for the tests of file sources."""

import json

from connectors.data.block import DecodeHints
from connectors.files.source import FileSource
from connectors.formats.csv_dialect import ReadOptions
from tests.support import make_rows

ROWS = make_rows(600)
HEADER = "a,b,job,y\n"
CSV_LINES = [",".join(map(str, row.values())) + "\n" for row in ROWS]
JSON_LINES = [json.dumps(row) + "\n" for row in ROWS]


class ResumingReader:
    """Reads a source repeatedly from its positions, as successive runs do."""

    def __init__(self, positions=None):
        self.positions = positions or {}
        self.name = None

    def read_records(self, *patterns):
        source = open_files(*patterns)
        self.name = source.name
        records = []
        for task in source.read(dict(self.positions), DecodeHints()):
            block = task()
            records += [(block.origin.get_record(row) or b"") + b"\n" for row in range(len(block))]
            self.positions |= json.loads(json.dumps(block.origin.get_resume_positions(len(block))))
        return [record.decode() for record in records]

    def is_continued_by(self, *patterns):
        return open_files(*patterns).is_continuation_of(self.name, self.positions)


def open_files(*patterns):
    return FileSource(list(map(str, patterns)), ReadOptions(expected_header_names=frozenset("y")))


def append_text(path, *parts):
    with open(path, "a") as file:
        file.writelines(parts)
    return path
