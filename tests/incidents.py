"""A synthetic stream with an incident, and holdout losses of the updates that it gives."""

import numpy as np
import polars as pl

from pipeline.learning.input_report import InputReport
from pipeline.storage.update_codec import load_predictor

INCIDENTS = {
    "flip": lambda frame: frame.with_columns(y=1 - pl.col("y")),
    "all negative": lambda frame: frame.with_columns(y=pl.col("y") * 0),
    "leak": lambda frame: frame.with_columns(status=pl.col("y").cast(pl.Float64)),
    "new leaking field": lambda frame: frame.with_columns(
        outcome=pl.col("y").replace_strict({0: "stayed", 1: "left"})
    ),
    "scale": lambda frame: frame.with_columns(amount=pl.col("amount") * 1000),
    "vanish": lambda frame: frame.with_columns(amount=pl.lit(None, pl.Float64)),
}


def make_frame(row_count, seed=0, intercept=0.0, signal=1.0):
    generator = np.random.default_rng(seed)
    numbers = generator.normal(size=(row_count, 6))
    amount = generator.gamma(4, 12, row_count)
    job = generator.integers(0, 8, row_count)
    margins = numbers @ [1.5, -1, 0.8, -0.5, 0.3, 0] + (amount - 48) / 24 + (job % 3 - 1) * 0.7
    probabilities = 1 / (1 + np.exp(-margins * signal - intercept))
    return pl.DataFrame(numbers).with_columns(
        amount=amount,
        job=pl.Series([f"job{index}" for index in range(8)])[job],
        status=generator.integers(0, 2, row_count).astype(float),
        y=(generator.random(row_count) < probabilities).astype(int),
    )


def insert_incident(frame, incident, start, end):
    parts = [frame[:start], INCIDENTS[incident](frame[start:end]), frame[end:]]
    return pl.concat(parts, how="diagonal")


def write_frame(path, frame):
    frame.write_parquet(path, compression="uncompressed")
    return path


def predict_frame(update, frame):
    return load_predictor(update, InputReport()).score_many(frame.drop("y"))[0]


def compute_holdout_loss(update, frame):
    probabilities = predict_frame(update, frame)
    return -np.log(np.where(frame["y"].to_numpy() == 1, probabilities, 1 - probabilities)).mean()
