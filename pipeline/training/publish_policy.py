"""Decides whether the trainer commits, and whether that commit publishes an update."""

import enum
from dataclasses import dataclass

MAX_REJECT_BYTES = 16 << 20  # A larger buffer of rejects forces a commit.


class CommitAction(enum.Enum):
    NO_COMMIT = enum.auto()
    COMMIT_WITHOUT_UPDATE = enum.auto()  # Store the checkpoint and the rejects only.
    PUBLISH = enum.auto()  # Also publish an update.


@dataclass(frozen=True, kw_only=True)
class CommitFacts:
    """All the inputs of `decide_commit`."""

    # The schedule.
    is_update_due: bool  # By publish.every_samples or publish.every_seconds.
    is_run_ending: bool
    can_commit: bool  # False within an epoch.

    # The progress.
    has_samples: bool  # The model has learned a sample, in this run or an earlier one.
    has_progress_in_run: bool
    has_uncommitted_progress: bool
    is_caught_up: bool  # The source has had no further record.
    reject_bytes: int  # The size of the uncommitted rejects.

    # The validation of the settings against the first rows.
    are_labels_validated: bool  # The label settings, including those of the join.
    is_input_validated: bool  # All settings. Until then a commit could skip rows permanently.
    is_validation_bounded: bool  # Validation ends within a fixed number of rows.

    # The state of the output.
    is_publish_suppressed: bool  # Subscribers keep an earlier model until this one catches up.
    is_ahead_of_update: bool  # The checkpoint is newer than the last update.
    has_unstored_start_position: bool  # A restart would resolve source.start again.
    has_unstored_settings: bool  # A restart would revert to the earlier settings.


@dataclass(frozen=True)
class CommitDecision:
    action: CommitAction
    is_publish_suppressed: bool  # The value of that fact from now on.
    is_commit_pending: bool = False  # A commit waits for the schedule or for an epoch's end.


def decide_commit(facts: CommitFacts) -> CommitDecision:
    """Return what the trainer does now. This function has no side effects."""
    stays_suppressed = facts.is_publish_suppressed and not (
        facts.is_caught_up and facts.has_samples
    )
    can_publish = facts.has_samples and facts.are_labels_validated and not stays_suppressed
    is_suppressed = facts.is_publish_suppressed
    if _is_blocked_by_validation(facts):
        has_changes = False
    elif facts.has_uncommitted_progress or not facts.is_ahead_of_update:
        has_changes = facts.has_uncommitted_progress
    else:  # All is committed, and only the update is outstanding.
        has_changes = can_publish
        is_suppressed = stays_suppressed

    if has_changes and facts.can_commit:
        if facts.is_update_due or facts.is_run_ending:
            action = CommitAction.PUBLISH if can_publish else CommitAction.COMMIT_WITHOUT_UPDATE
            return CommitDecision(action, stays_suppressed)
        needs_commit = facts.reject_bytes > MAX_REJECT_BYTES
    else:
        needs_commit = _needs_idle_commit(facts)
    if needs_commit:
        return CommitDecision(CommitAction.COMMIT_WITHOUT_UPDATE, is_suppressed)
    return CommitDecision(CommitAction.NO_COMMIT, is_suppressed, is_commit_pending=has_changes)


def _is_blocked_by_validation(facts: CommitFacts) -> bool:
    if facts.is_input_validated:
        return False
    # A bounded validation reads few rows, so their rejects can stay in memory whatever their size.
    return facts.is_validation_bounded or facts.reject_bytes <= MAX_REJECT_BYTES


def _needs_idle_commit(facts: CommitFacts) -> bool:
    """Return whether a run that has found no rows must store its start position or settings."""
    if facts.is_run_ending or facts.has_progress_in_run or not facts.is_caught_up:
        return False
    return facts.has_unstored_start_position or (
        facts.has_unstored_settings and facts.is_input_validated
    )
