"""How the join compares ids, also across a change of labels.key or of the stored format."""

from decimal import Decimal

import pytest

from connectors.errors import UserError
from pipeline.features.value_types import type_texts
from pipeline.join import identity
from pipeline.storage.checkpoint_codec import convert_to_tree, encode_checkpoint
from pipeline.training import committer
from tests.join.helpers import (
    LONG_ID,
    START_TIME,
    get_outcome,
    make_click_rows,
    select_before,
    write_parquet,
)
from tests.support import read_latest_update, write_csv, write_jsonl

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(
    ("write", "convert"),
    [
        *((write, convert) for write in (write_jsonl, write_parquet) for convert in (int, str)),
        (write_csv, str),
        (write_parquet, Decimal),
    ],
)
def test_consecutive_19_digit_ids_are_distinct(run_join, write, convert):
    expected = run_join(*make_click_rows(3000))
    samples = make_click_rows(3000, lambda index: convert(LONG_ID + index))[0]
    summary = run_join(
        samples, make_click_rows(3000, lambda index: LONG_ID + index)[1], write=write
    )
    assert get_outcome(summary) == get_outcome(expected)
    assert summary["samples"] + summary["join"]["waiting"] == 3000


@pytest.mark.parametrize(
    ("sample_id", "label_id", "is_equal"),
    [
        (7, "7", True),
        (-7, " -7 ", True),
        ("7.0", 7, True),
        (0, "0", True),
        (1.5, "1.5", True),
        (10**15, str(10**15), True),
        (10**30, str(10**30), True),
        ("007", 7, False),
        ("+7", 7, False),
        ("1e3", 1000, False),
        ("1.10", "1.1", False),
        ("aB", "ab", False),
        ("a b", "ab", False),
        ("true", 1, False),
        ("\uff17", 7, False),
    ],
)
def test_ids_are_compared_as_text(run_join, sample_id, label_id, is_equal):
    samples = [{"id": "first", "t": 1, "x": 1}, {"id": sample_id, "t": 2, "x": 1}]
    summary = run_join(samples, [{"id": "first", "t": 3}, {"id": label_id, "t": 4}])
    assert summary["join"]["joined"] == 1 + is_equal


@pytest.mark.parametrize("make_id", [lambda index: LONG_ID + 4096 * index, "order {}".format])
def test_format_1_pending_samples_and_early_labels_join(run_join, tmp_path, monkeypatch, make_id):
    samples, labels = make_click_rows(900, make_id)
    labels = [label | {"t": label["t"] - 40 * (index % 2)} for index, label in enumerate(labels)]
    labels.sort(key=lambda label: label["t"])
    expected = run_join(samples, labels)
    hash_ids = identity.hash_ids

    def convert_to_format_1(checkpoint):
        tree = convert_to_tree(checkpoint)
        join = tree["course"]["join"]
        names = ("waiting", "kind", "models", "entries", "streams", "used_to", "rewind")
        clocks = [[[0, join["clocks"][str(tmp_path / name)]]] for name in ("samples", "labels")]
        tree["course"] = {name: join[name] for name in names} | {"clocks": clocks}
        del tree["settings"]
        return tree

    def encode_as_format_1(checkpoint):
        return encode_checkpoint(convert_to_format_1(checkpoint))

    def hash_as_format_1(cells, indices):
        with monkeypatch.context() as patch:
            patch.setattr(identity, "hash_ids", hash_ids)
            return identity.hash_ids_as_format_1(cells, type_texts(cells), indices)

    with monkeypatch.context() as patch:
        patch.setattr(committer, "encode_checkpoint", encode_as_format_1)
        patch.setattr(identity, "hash_ids", hash_as_format_1)
        run_join(select_before(samples, 450), select_before(labels, 450), tmp_path / "out")
    assert get_outcome(run_join(samples, labels, tmp_path / "out")) == get_outcome(expected)


@pytest.mark.parametrize("is_renamed", [False, True])
def test_pending_samples_join_after_the_key_changes(run_join, tmp_path, is_renamed):
    samples, labels = make_click_rows(900)
    if not is_renamed:  # Some labels precede their samples across the restart.
        labels = [
            label | {"t": label["t"] - 40 * (index % 2)} for index, label in enumerate(labels)
        ]
        labels.sort(key=lambda label: label["t"])
    for row in samples + labels:
        is_new = row["t"] >= START_TIME + 450
        if not is_renamed:
            row["request"] = f"request-{row['id']}"
        elif is_new:
            row["request"] = row.pop("id")
    settings = {"output": tmp_path / "out", "features.only": "x"}
    run_join(select_before(samples, 450), select_before(labels, 450), **settings)
    summary = run_join(samples, labels, **settings | {"labels.key": "request"})
    assert (summary["join"]["joined"], summary["rejected"]) == (300, 0)


def test_a_changed_key_that_matches_nothing_consumes_nothing(run_join, tmp_path):
    samples, labels = make_click_rows(900)
    samples = [row | {"user": f"a{index}"} for index, row in enumerate(samples)]
    labels = [row | {"user": f"b{index}"} for index, row in enumerate(labels)]
    settings = {"output": tmp_path / "out", "features.only": "x", "publish.every_samples": 10}
    before = run_join(select_before(samples, 450), select_before(labels, 450), **settings)
    with pytest.raises(UserError, match="none matches"):
        run_join(samples, labels, **settings | {"labels.key": "user"})
    assert read_latest_update(tmp_path / "out")["samples"] == before["samples"]
    assert run_join(samples, labels, **settings)["join"]["joined"] == 300
