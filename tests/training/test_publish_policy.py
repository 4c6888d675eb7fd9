"""The publish decision, as a table of facts and expected actions."""

import dataclasses
import itertools

import pytest

from pipeline.training.publish_policy import (
    MAX_REJECT_BYTES,
    CommitAction,
    CommitFacts,
    decide_commit,
)

NO_COMMIT = CommitAction.NO_COMMIT
WITHOUT_UPDATE = CommitAction.COMMIT_WITHOUT_UPDATE
PUBLISH = CommitAction.PUBLISH

# A validated run that has learned new samples, between two updates.
TRAINING = CommitFacts(
    is_update_due=False,
    is_run_ending=False,
    can_commit=True,
    has_samples=True,
    has_progress_in_run=True,
    has_uncommitted_progress=True,
    is_caught_up=False,
    reject_bytes=0,
    are_labels_validated=True,
    is_input_validated=True,
    is_validation_bounded=False,
    is_publish_suppressed=False,
    is_ahead_of_update=False,
    has_unstored_start_position=False,
    has_unstored_settings=False,
)
DUE = {"is_update_due": True}
ENDING = {"is_run_ending": True}
CAUGHT_UP = {"is_caught_up": True}
COMMITTED = {"has_uncommitted_progress": False}
IDLE = COMMITTED | CAUGHT_UP | {"has_progress_in_run": False}
AHEAD = COMMITTED | {"is_ahead_of_update": True}
SUPPRESSED = {"is_publish_suppressed": True}
UNTRAINED = {"has_samples": False}
IN_EPOCH = {"can_commit": False}
MANY_REJECTS = {"reject_bytes": MAX_REJECT_BYTES + 1}
UNVALIDATED = {"is_input_validated": False}
LABELS_UNVALIDATED = UNVALIDATED | {"are_labels_validated": False}
UNSTORED_START = {"has_unstored_start_position": True}
UNSTORED_SETTINGS = {"has_unstored_settings": True}

ACTION_CASES = {
    "not due": ({}, NO_COMMIT),
    "due": (DUE, PUBLISH),
    "end of the run": (ENDING, PUBLISH),
    "due without progress": (DUE | COMMITTED, NO_COMMIT),
    "end without progress": (ENDING | COMMITTED, NO_COMMIT),
    "due within an epoch": (DUE | IN_EPOCH, NO_COMMIT),
    "end within an epoch": (ENDING | IN_EPOCH, NO_COMMIT),
    "rejects at the limit": ({"reject_bytes": MAX_REJECT_BYTES}, NO_COMMIT),
    "rejects above the limit": (MANY_REJECTS, WITHOUT_UPDATE),
    "many rejects when due": (MANY_REJECTS | DUE, PUBLISH),
    "many rejects within an epoch": (MANY_REJECTS | IN_EPOCH, NO_COMMIT),
    "unvalidated when due": (UNVALIDATED | DUE, NO_COMMIT),
    "unvalidated at the end": (UNVALIDATED | ENDING, NO_COMMIT),
    "unvalidated with many rejects": (UNVALIDATED | MANY_REJECTS, WITHOUT_UPDATE),
    "bounded validation with many rejects": (
        UNVALIDATED | MANY_REJECTS | {"is_validation_bounded": True},
        NO_COMMIT,
    ),
    "unvalidated labels with many rejects": (
        LABELS_UNVALIDATED | MANY_REJECTS | DUE,
        WITHOUT_UPDATE,
    ),
    "suppressed": (SUPPRESSED | DUE, WITHOUT_UPDATE),
    "suppressed at the end": (SUPPRESSED | ENDING, WITHOUT_UPDATE),
    "suppressed and caught up": (SUPPRESSED | CAUGHT_UP | DUE, PUBLISH),
    "suppressed without samples": (
        SUPPRESSED | CAUGHT_UP | DUE | {"has_samples": False},
        WITHOUT_UPDATE,
    ),
    "untrained when due": (UNTRAINED | DUE, WITHOUT_UPDATE),
    "untrained at the end": (UNTRAINED | ENDING, WITHOUT_UPDATE),
    "untrained with everything committed": (UNTRAINED | AHEAD | DUE, NO_COMMIT),
    "outstanding update, not due": (AHEAD, NO_COMMIT),
    "outstanding update, due": (AHEAD | DUE, PUBLISH),
    "outstanding update, suppressed": (AHEAD | DUE | SUPPRESSED, NO_COMMIT),
    "idle": (IDLE | DUE, NO_COMMIT),
    "idle with an unstored start": (IDLE | UNSTORED_START, WITHOUT_UPDATE),
    "unstored start, unvalidated": (IDLE | UNSTORED_START | UNVALIDATED, WITHOUT_UPDATE),
    "unstored start, not caught up": (IDLE | UNSTORED_START | {"is_caught_up": False}, NO_COMMIT),
    "unstored start after unvalidated rows": (CAUGHT_UP | UNSTORED_START | UNVALIDATED, NO_COMMIT),
    "idle with unstored settings": (IDLE | UNSTORED_SETTINGS, WITHOUT_UPDATE),
    "unstored settings, unvalidated": (IDLE | UNSTORED_SETTINGS | UNVALIDATED, NO_COMMIT),
}


def decide_with(overrides):
    return decide_commit(dataclasses.replace(TRAINING, **overrides))


@pytest.mark.parametrize(("overrides", "expected"), ACTION_CASES.values(), ids=ACTION_CASES)
def test_the_action(overrides, expected):
    assert decide_with(overrides).action is expected


@pytest.mark.parametrize(
    ("overrides", "stays_suppressed"),
    [
        (DUE, True),
        (CAUGHT_UP, True),
        (CAUGHT_UP | DUE, False),
        (CAUGHT_UP | AHEAD, False),
        (CAUGHT_UP | DUE | UNVALIDATED, True),
    ],
)
def test_when_suppression_ends(overrides, stays_suppressed):
    assert decide_with(SUPPRESSED | overrides).is_publish_suppressed == stays_suppressed


@pytest.mark.parametrize(
    ("overrides", "is_pending"),
    [
        ({}, True),
        (AHEAD, True),
        (ENDING | IN_EPOCH, True),
        (DUE, False),
        (COMMITTED, False),
        (UNVALIDATED, False),
    ],
)
def test_when_a_commit_is_pending(overrides, is_pending):
    assert decide_with(overrides).is_commit_pending == is_pending


def test_no_combination_publishes_an_untrained_suppressed_or_unvalidated_model():
    names = [field.name for field in dataclasses.fields(CommitFacts)]
    choices = [
        (0, MAX_REJECT_BYTES + 1) if name == "reject_bytes" else (False, True) for name in names
    ]
    for values in itertools.product(*choices):
        facts = CommitFacts(**dict(zip(names, values, strict=True)))
        decision = decide_commit(facts)
        assert facts.is_publish_suppressed or not decision.is_publish_suppressed
        if decision.action is PUBLISH:
            assert facts.can_commit
            assert facts.has_samples
            assert facts.are_labels_validated
            assert not decision.is_publish_suppressed
