"""Helpers that the tests of features and of learning share."""

import polars as pl
from fastapi.testclient import TestClient

from connectors.data.from_python import decode_dicts
from pipeline import factory
from pipeline.features.value_types import type_texts
from pipeline.web.app import create_app
from tests.support import make_settings, write_csv, write_jsonl


def write_parquet(path, rows):
    pl.DataFrame(rows).write_parquet(path)
    return path


WRITERS = {"csv": write_csv, "jsonl": write_jsonl, "parquet": write_parquet}


def drop_labels(rows):
    return [{key: value for key, value in row.items() if key != "y"} for row in rows]


def make_client(subscriber):
    return TestClient(create_app(subscriber, None))


def post_samples(subscriber, body):
    return make_client(subscriber).post("/predict", json=body).json()


def score_samples(model, samples):
    return [model.predict_proba_one(sample)[True] for sample in samples]


def learn_in_blocks(samples, block_size, **overrides):
    """Return a model set that has learned `samples`, `block_size` at a time."""
    model = factory.build_model_set(make_settings("-", **overrides))
    for start in range(0, len(samples), block_size):
        decoded = decode_dicts(samples[start : start + block_size])
        model.learn_decoded(decoded, type_texts(decoded.cells))
    return model
