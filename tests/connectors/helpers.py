"""Helpers for the tests of decoders and cells."""

from connectors.data.block import DecodeHints
from connectors.formats.framing import create_batch


def decode_lines(decoder, lines):
    batch = create_batch(b"".join(line + b"\n" for line in lines))
    return decoder.decode(batch, DecodeHints()).get_decoded()


def list_cells(cells, names):
    """Return each row as a list of (name, number, text), before value typing."""

    def describe_cell(cell):
        text = cells.get_text(cells.texts[cell]) if cells.texts[cell] >= 0 else None
        field = cells.fields[cell]
        return names[field] if field >= 0 else f"#{~field}", repr(cells.numbers[cell] + 0.0), text

    spans = zip(cells.starts, cells.ends, strict=True)
    return [list(map(describe_cell, range(start, end))) for start, end in spans]
