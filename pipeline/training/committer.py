"""Writes commits to the output on a background thread, one at a time."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from connectors.output import Commit, Output
from connectors.positions import Positions
from pipeline.config.schema import PublishOptions, parse_duration
from pipeline.storage.checkpoint_chunks import CheckpointChunker
from pipeline.storage.checkpoint_codec import encode_checkpoint
from pipeline.storage.checkpoint_schema import Checkpoint
from pipeline.storage.update_messages import encode_update
from pipeline.training.reporting import UpdateBuilder
from pipeline.training.schedule import CommitSchedule

BUSY_POLL_SECONDS = 0.05
MIN_SEND_BYTES_PER_SECOND = 1e8  # A slower send is an outage, and no cost of publishing.


class Committer:
    def __init__(
        self,
        output: Output,
        chunker: CheckpointChunker,
        options: PublishOptions,
        commit_callbacks: Sequence[Callable[[Positions], None]],
    ) -> None:
        self.output = output
        self.chunker = chunker
        self.commit_callbacks = commit_callbacks  # Called on the commit thread, after each commit.
        self.schedule = CommitSchedule(options, time.monotonic())
        self.keep_seconds = parse_duration(options.keep)
        self.last_commit_timestamp: float | None = None
        self._executor = ThreadPoolExecutor(1, "commit")
        self._running_commit: Future[None] | None = None

    def get_seconds_until_due(self) -> float:
        """Return 0 if a timed commit is due. Raise the error of a commit that has failed."""
        if self._running_commit and not self._running_commit.done():
            return BUSY_POLL_SECONDS
        self.wait()
        return max(self.schedule.next_commit_time - time.monotonic(), 0)

    def commit(
        self,
        start_time: float,
        checkpoint: Checkpoint,
        build_update: UpdateBuilder | None,
        rejects: list[bytes],
    ) -> None:
        """Start a commit. `start_time` is when the caller began to build `checkpoint`.

        The checkpoint's arrays are copied before this returns, so training can continue.
        """
        if build_update:
            self.chunker.retire_other_models(time.time())
        chunks = self.chunker.compute_changes(encode_checkpoint(checkpoint))
        positions = checkpoint.positions
        copy_seconds = time.monotonic() - start_time

        def write_commit() -> None:
            start_cpu_time = time.thread_time()
            messages = encode_update(build_update()) if build_update else []
            send_seconds = self._send_commit(Commit(chunks, messages, rejects))
            cost_seconds = copy_seconds + time.thread_time() - start_cpu_time + send_seconds
            self.last_commit_timestamp = time.time()
            self.schedule.record_commit(start_time, cost_seconds, sum(map(len, messages)))
            for callback in self.commit_callbacks:
                callback(positions)

        self._running_commit = self._executor.submit(write_commit)

    def _send_commit(self, commit: Commit) -> float:
        """Return the send's cost in wall time, since other threads do part of the work."""
        start_time = time.monotonic()
        byte_count = sum(len(chunk or b"") for chunk in commit.chunks.values())
        self.output.commit(commit)
        return min(time.monotonic() - start_time, byte_count / MIN_SEND_BYTES_PER_SECOND)

    def delete_expired_models(self) -> None:
        """Delete the chunks of models that were replaced more than `publish.keep` ago."""
        if chunks := self.chunker.delete_retired_models(time.time() - self.keep_seconds):
            self.wait()
            self._running_commit = self._executor.submit(self.output.commit, Commit(chunks))

    def wait(self) -> None:
        """Block until the running commit has finished, and raise its error."""
        running_commit = self._running_commit
        self._running_commit = None
        if running_commit:
            running_commit.result()
