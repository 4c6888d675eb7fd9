"""Process-wide state, which only the command line may change: tuning, logging, signals and exit."""

import contextlib
import ctypes
import gc
import logging
import os
import platform
import signal
import sys
import threading
from types import FrameType
from typing import NoReturn

# Parameters of glibc's mallopt, from malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8


def tune_process() -> None:
    """Tune the allocators and the garbage collector. Call this before NumPy is imported.

    Each gain is the median of five alternating runs of `sgdstream run` on two cores.
    """
    # OpenBLAS's idle threads spin, and nothing uses them.
    # Saves 4% of the CPU time on 1,000 rows.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator retains freed memory. Saves 19 of 282 MiB on 500,000 Parquet rows.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Imports and blocks allocate many objects and few cycles.
    # Saves 4% of the CPU time on 1,000 rows.
    gc.set_threshold(100_000)
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # With one arena, a thread reuses the memory that another has freed. Saves 33 of 454 MiB,
        # and 3% of the CPU time, on 300,000 rows of click data.
        mallopt(M_ARENA_MAX, 1)
        # Reuse each block's memory instead of unmapping it and faulting it in again. The two
        # thresholds save 12% of the CPU time on the same rows.
        mallopt(M_MMAP_THRESHOLD, 16 << 20)
        mallopt(M_TRIM_THRESHOLD, 64 << 20)


class _LogFormatter(logging.Formatter):
    """Prints only the message, with a level prefix from WARNING up."""

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + record.getMessage()


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormatter())
    for package in ("pipeline", "connectors"):
        logging.getLogger(package).addHandler(handler)
        logging.getLogger(package).setLevel(logging.INFO)


def install_signal_handlers() -> threading.Event:
    """Return an event that the first SIGINT or SIGTERM sets. A second one ends the process."""
    stop_event = threading.Event()

    def handle_signal(signal_number: int, _frame: FrameType | None) -> None:
        signal.signal(signal_number, signal.SIG_DFL)
        # The handler runs on the main thread, which may hold the event's lock.
        threading.Thread(target=stop_event.set).start()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handle_signal)
    return stop_event


def exit_immediately(status: int) -> NoReturn:
    """Exit without the interpreter's shutdown: all state is committed by now.

    A reader thread may be blocked indefinitely, so it cannot be joined. Skipping the shutdown also
    saves 0.12 s of CPU time, which is 12% of a run on 1,000 rows.
    """
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(status)
