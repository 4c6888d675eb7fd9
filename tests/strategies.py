"""Hypothesis strategies for samples, and the view of them that the encoder gets."""

from hypothesis import strategies as st

from connectors.data.field_index import FieldIndex
from pipeline.features.samples import convert_to_samples
from pipeline.features.value_types import type_texts

TEXTS = st.text(max_size=8) | st.sampled_from(
    ["007", "1e5", " 2.5 ", "NA", "true", "a:b", '"', "[", "2026-01-02", "12e45678"]
)
SCALARS = (
    st.none() | st.booleans() | st.integers(-(10**21), 10**21) | st.floats(-1e14, 1e14) | TEXTS
)
# SCALARS is repeated so that most values are scalars.
VALUES = st.one_of(
    SCALARS,
    SCALARS,
    SCALARS,
    st.lists(TEXTS, max_size=2),
    st.dictionaries(st.sampled_from("pq"), SCALARS),
)
SAMPLES = st.lists(st.dictionaries(st.sampled_from("abcd"), VALUES), min_size=2, max_size=30)


def convert_to_typed_samples(decoded):
    """Return the rows of `decoded` as dicts, with the values that type inference gives them."""
    field_index = FieldIndex()
    cells = field_index.bind_rows(decoded, register=True).cells
    return convert_to_samples(cells, type_texts(cells), field_index.names)
