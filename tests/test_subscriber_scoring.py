"""A published model scores as the trainer's does, in Python and in JavaScript."""

import json
import shutil
import subprocess
import threading

import jsonschema
import numpy as np
import pytest

from connectors.data.from_python import decode_dicts
from pipeline import Subscriber, factory
from pipeline.features.block_reader import prefetch_blocks
from pipeline.features.layout import SCORE
from pipeline.features.samples import convert_to_samples
from pipeline.features.value_types import type_texts
from pipeline.learning.frozen_model import score_examples
from pipeline.learning.metrics import compute_probabilities
from tests.datasets import BENCHMARK_DATASETS
from tests.support import (
    ROOT,
    get_public_dataset,
    make_rows,
    make_settings,
    read_latest_update,
    require_tool,
    run_training,
    write_jsonl,
)

ROWS = make_rows(2000)
HASHED_OVERRIDES = {
    "features__crosses": [["job", "*"], ["a", "b"]],
    "features__text": "note",
    "features__categorical": "n",
}


def score_with_trainer(source, overrides, make_variants):
    """Train on `source`. Return variants of its first samples, and the training loop's scores."""
    settings = make_settings(source, **overrides)
    model_set = factory.build_model_set(settings)
    field_index = model_set.field_index
    decode_tasks = factory.open_source([str(source)], settings, threading.Event()).read(
        {}, model_set.hints
    )
    samples = []
    for block, typed in prefetch_blocks(decode_tasks, field_index):
        model_set.process(block.cells, typed, block.problems)
        samples = samples or convert_to_samples(block.cells, typed, field_index.names)[:100]
    variants = [variant for sample in samples for variant in make_variants(sample)]
    cells = field_index.bind_rows(decode_dicts(variants), register=False).cells
    # The trainer's own encoder and the weights of its served mix, with no update in between.
    margins = np.empty(len(variants))
    weights = model_set.main.get_served_weights()
    actions = np.full(len(variants), SCORE)
    for rows, examples in model_set.main.encoder.encode(cells, type_texts(cells), actions):
        score_examples(examples, weights, margins[rows])
    return variants, compute_probabilities(margins)


def make_irregular_variants(sample):
    """Yield the sample, then copies with nulls, with absent fields and with outliers."""
    items = list(sample.items())
    yield sample
    yield {key: None if index % 2 else value for index, (key, value) in enumerate(items)}
    yield dict(items[::3])
    yield {
        key: "unseen" if isinstance(value, str) else value and value * -1e6 for key, value in items
    }


def make_fixed_variants(sample):
    return [sample, sample | {"a": 1e9, "b": "NA", "job": " COOK."}, {"job": "new"}]


def add_hashed_fields(index, row):
    return row | {
        "user": f"Ü{index % 1500}",
        "zip": f"0{index % 30}",
        "n": index % 4,
        "note": f"It's {row['job']}, no {index % 9}!",
        "tags": ["x", row["job"]],
        "in": {"a": row["a"] ** 2},
    }


@pytest.mark.parametrize("name", [name for name in BENCHMARK_DATASETS if ":" not in name])
def test_a_subscriber_scores_as_the_trainer_does(tmp_path, name):
    source = get_public_dataset(name)
    overrides = BENCHMARK_DATASETS[name].overrides
    run_training(source, tmp_path, **overrides)
    samples, expected = score_with_trainer(source, overrides, make_irregular_variants)
    with Subscriber(tmp_path) as subscriber:
        single_scores = [subscriber.predict_proba_one(sample)[True] for sample in samples]
        assert single_scores == pytest.approx(expected, abs=1e-6)
        assert subscriber.predict_proba_many(samples) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("is_hashed", [False, True])
def test_an_update_matches_the_schema_and_the_javascript_scorer(tmp_path, is_hashed):
    require_tool(shutil.which("node"), "the JavaScript scorer needs Node")
    rows = [add_hashed_fields(index, row) for index, row in enumerate(ROWS)] if is_hashed else ROWS
    overrides = HASHED_OVERRIDES if is_hashed else {}
    source = write_jsonl(tmp_path / "rows.jsonl", rows)
    run_training(source, tmp_path / "out", **overrides)
    update = read_latest_update(tmp_path / "out")
    schema = json.loads((ROOT / "docs/update.schema.json").read_text())
    jsonschema.validate(update, schema)
    assert set(update) <= set(schema["$defs"]["update"]["properties"])

    samples, expected = score_with_trainer(source, overrides, make_fixed_variants)
    (tmp_path / "update.json").write_text(json.dumps(update))
    command = ["node", ROOT / "docs/examples/score.mjs", tmp_path / "update.json"]
    lines = "".join(json.dumps(sample) + "\n" for sample in samples)
    scores = subprocess.check_output(command, input=lines, text=True)
    assert list(map(float, scores.split())) == pytest.approx(expected, abs=1e-6)
