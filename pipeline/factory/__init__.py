"""Builds sources, outputs, models and trainers from the settings."""

from pipeline.factory.endpoints import open_source
from pipeline.factory.job import run_training
from pipeline.factory.models import build_model_set
from pipeline.factory.strategies import should_shuffle_sorted_file

__all__ = ["build_model_set", "open_source", "run_training", "should_shuffle_sorted_file"]
