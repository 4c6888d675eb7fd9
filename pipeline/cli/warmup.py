"""Compiles every kernel in a machine's first run, so that no later run compiles.

A child process shares the work. On two cores, that cuts the first run's own CPU time from 25 s
to 15 s, for 4 s more in total.
"""

import contextlib
import importlib
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import connectors
import pipeline
import pipeline.factory  # Registers the kernels that a run needs before all others.
from connectors.native import jit
from pipeline.features.kernel import encode_rows


@contextlib.contextmanager
def precompile_on_cache_miss(stop_event: threading.Event) -> Iterator[None]:
    """If a kernel misses the disk cache inside the block, compile all the others too."""
    children: list[subprocess.Popen[bytes]] = []
    jit.on_first_compile.append(lambda: children.append(_start_compiler_process()))
    try:
        yield
        sys.stdout.flush()  # The command's output must not wait for the compiler.
        if children and not stop_event.is_set():
            compile_all_kernels()
    finally:
        for child in children:
            child.kill()
            child.wait()


def _start_compiler_process() -> subprocess.Popen[bytes]:
    # -P keeps the working directory off sys.path: it may contain another `pipeline` package.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def find_kernel_modules() -> list[str]:
    """Return the name of each module whose source mentions the `Kernel` decorator."""
    decorator_name = jit.Kernel.__name__.encode()
    module_names = []
    for package in (connectors, pipeline):
        directory = Path(package.__path__[0])
        for path in sorted(directory.rglob("*.py")):
            if decorator_name in path.read_bytes():
                parts = path.relative_to(directory.parent).with_suffix("").parts
                module_names.append(".".join(parts).removesuffix(".__init__"))
    return module_names


def compile_all_kernels() -> None:
    for module_name in find_kernel_modules():
        importlib.import_module(module_name)
    # The parent compiles the first registered kernels first, and `encode_rows` takes it longest.
    # The child goes in the opposite order, so that the two rarely compile the same kernel.
    other_kernels = [kernel for kernel in reversed(jit.kernels) if kernel is not encode_rows]
    for kernel in (*other_kernels, encode_rows):
        _ = kernel.dispatcher


if __name__ == "__main__":
    compile_all_kernels()
