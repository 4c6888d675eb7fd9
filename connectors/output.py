"""The contracts of an output: `Output` for the trainer, `UpdateFeed` for subscribers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

MANIFEST_KEY = "head"  # The stored key of the checkpoint's manifest, which lists the other chunks.
Chunks = dict[str, bytes | None]  # By key. None deletes the chunk.
StandbyCheck = Callable[[Mapping[str, bytes]], None]


@dataclass
class Commit:
    """Records that become visible atomically."""

    chunks: Chunks  # The checkpoint chunks that changed. Always includes `HEAD`.
    messages: list[bytes] = field(default_factory=list)  # An update's parts, then its head.
    rejects: list[bytes] = field(default_factory=list)


class Output(Protocol):
    """The store of updates, rejects and the checkpoint. It treats all three as opaque bytes.

    The trainer calls `recover`, then `commit` any number of times, then `close`. These calls
    may come from different threads, but never concurrently. An implementation guarantees:

    - Single writer: after `recover` returns, no earlier trainer can commit.
    - Atomicity: after a crash at any point, a commit is stored completely or not at all.
    - Isolation: an `UpdateFeed` returns only committed messages, in commit order.
    """

    @property
    def is_standing_by(self) -> bool:
        """True while this trainer waits to become the writer. Any thread may read it."""

    def recover(self, check_standby: StandbyCheck | None = None) -> Mapping[str, bytes]:
        """Become the only writer, and return all stored chunks by key.

        If another trainer is the writer, either raise UserError or wait. While waiting, pass
        that trainer's chunks to `check_standby`, which may raise to end the wait.
        """

    def commit(self, commit: Commit) -> None:
        """Store `commit` durably before returning.

        Raise FencedError if another trainer has committed since `recover`. The caller then
        discards its model and recovers again.
        """

    def archive_corrupt_checkpoint(self) -> None:
        """Allow a new model to be committed although the checkpoint is corrupt. Delete nothing."""

    def close(self) -> None:
        """Give up the writer role and release all resources."""


class UpdateFeed(Protocol):
    """A read-only cursor over an output's update messages, for use by one thread at a time.

    Messages are opaque bytes, in commit order. They may include corrupt messages and those of
    other producers, and a message may be returned again after the output is rewritten. An output
    that does not exist yet is not an error: it has no messages, and `poll` detects its creation.

    Any method except `close` may raise BrokerUnavailableError. The cursor is then undefined
    until the next `read_tail` or `seek_to_start`.
    """

    @property
    def exists(self) -> bool:
        """True if the output existed at the last check. Any thread may read it."""

    @property
    def detects_end(self) -> bool:
        """True if None from `poll` proves, for any timeout, that no unread message exists."""

    def read_tail(self, count: int) -> list[bytes]:
        """Return at least the last `count` messages, or all if there are fewer.

        Move the cursor past them.
        """

    def seek_to_start(self) -> None:
        """Move the cursor to the oldest retained message."""

    def poll_messages(self, timeout: float) -> list[bytes] | None:
        """Return the next messages, or None if none arrived within `timeout` seconds.

        An empty list means that the caller should poll again. With a `timeout` of 0, None
        means that the cursor is at the end.
        """

    def close(self) -> None:
        """Release all resources."""
