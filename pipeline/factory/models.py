"""Builds the main model and its challengers."""

from collections.abc import Sequence

from connectors.data.field_index import FieldIndex
from pipeline.config.schema import Settings
from pipeline.learning.model_set import ModelSet


def build_model_set(settings: Settings, field_names: Sequence[str] = ()) -> ModelSet:
    """To restore a checkpoint into the result, pass its `field_names`."""
    model_set = ModelSet(
        settings.labels,
        settings.features,
        settings.model,
        settings.challengers,
        settings.metrics.window,
        settings.train.seed,
        FieldIndex(field_names),
    )
    model_set.reserve_field(settings.labels.key)
    model_set.reserve_field(settings.source.time_field)
    return model_set
