"""How numba is used: one signature a kernel, no GIL, no allocation, and a safe disk cache.

This module uses these numba internals, which tests/connectors/native/test_jit.py exercises:

- The option `_nrt`: without numba's runtime, passing an array counts no references.
- `entry_point`, in `Kernel.unchecked`: 0.7 µs a call, against 6.1.
- `get_call_template`, in `jit_function`: four kernels compile in 11 CPU seconds, against 16.
- `FunctionCache`, in `_FastLoadingCache`: a process that loads those kernels takes 0.6 CPU
  seconds, against 1.0.
- `config.CACHE_DIR`, in `_create_cache`: for correctness. numba has no cache directory for one
  function, and its own cache returns stale code after an edit to a callee in another file.
"""

import functools
import hashlib
import logging
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, cast, get_type_hints

import numba
import numpy as np
from numba import types
from numba.core import caching, event
from numpy.typing import DTypeLike, NDArray

log = logging.getLogger(__name__)
P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., object])
ScalarT = TypeVar("ScalarT", bound=np.generic)


def make_array_type(dtype: DTypeLike, dimensions: int = 1, readonly: bool = False) -> types.Array:
    """Return numba's type for a C-contiguous array, to put in a kernel's `Annotated` hint."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=readonly)


Bytes = Annotated[NDArray[np.uint8], make_array_type(np.uint8, readonly=True)]
Column = Annotated[NDArray[np.float64], make_array_type(np.float64, readonly=True)]
Buffer = Annotated[NDArray[np.uint8], make_array_type(np.uint8)]
Int32s = Annotated[NDArray[np.int32], make_array_type(np.int32)]
Ints = Annotated[NDArray[np.int64], make_array_type(np.int64)]
Floats = Annotated[NDArray[np.float64], make_array_type(np.float64)]

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_SCALAR_TYPES: dict[object, types.Type] = {
    int: numba.int64,
    float: numba.float64,
    bool: numba.boolean,
}
_CONNECTORS_DIRECTORY = Path(__file__).parent.parent
# Matches each module that defines compiled code or, outside connectors/data, a constant for it.
_AFFECTS_KERNELS = re.compile(rb"import numpy|numba|@Kernel|@jit_")
kernels: list["Kernel"] = []
on_first_compile: list[Callable[[], None]] = []


def jit_function(function: F, inline: bool = False) -> F:
    """Compile a function that only kernels call."""
    dispatcher = numba.njit(forceinline=inline, no_cpython_wrapper=True, **_OPTIONS)(function)
    get_call_template = dispatcher.get_call_template

    def get_widened_template(argument_types: tuple[types.Type, ...], keywords: object) -> object:
        """numba would compile again for each constant, and for each variable's first value."""
        return get_call_template(tuple(map(_widen_type, argument_types)), keywords)

    dispatcher.get_call_template = get_widened_template
    return cast(F, dispatcher)


def jit_inline(function: F) -> F:
    """Compile a function that is inlined into the kernels that call it."""
    return jit_function(function, inline=True)


def _widen_type(numba_type: types.Type) -> types.Type:
    is_narrow = isinstance(numba_type, types.Integer) and numba_type.bitwidth < 64
    return numba.int64 if is_narrow else types.unliteral(numba_type)


class Kernel(Generic[P, R]):
    """Decorates a function that Python calls. It compiles on first use, for its annotated types."""

    def __init__(self, function: Callable[P, R]) -> None:
        self.function = function
        kernels.append(self)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.dispatcher(*args, **kwargs)

    @functools.cached_property
    def unchecked(self) -> Callable[P, R]:
        """The machine code with no type check. An argument of the wrong type corrupts memory."""
        return next(iter(self.dispatcher.overloads.values())).entry_point

    @functools.cached_property
    def dispatcher(self) -> Any:
        with numba.core.compiler_lock.global_compiler_lock:
            dispatcher = numba.njit(**_OPTIONS)(self.function)
            dispatcher._cache = _create_cache(self.function)
            with event.install_listener("numba:compile", _CompileListener()):
                dispatcher.compile(tuple(_get_member_types(self.function)))
        dispatcher.disable_compile()
        return dispatcher


class _FastLoadingCache(caching.FunctionCache):
    def load_overload(self, signature: object, context: object) -> object:
        """Skip the base class's import of everything that numba can compile."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def _create_cache(function: Callable[..., object]) -> _FastLoadingCache:
    package_directory = Path(sys.modules[function.__module__.partition(".")[0]].__path__[0])
    original_directory = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(get_cache_directory(package_directory))
    try:
        return _FastLoadingCache(function)
    finally:
        numba.config.CACHE_DIR = original_directory


@functools.cache
def get_cache_directory(package_directory: Path) -> Path:
    """Return a directory that is specific to the source which the package's kernels depend on."""
    digest = hashlib.sha256()
    data_directory = _CONNECTORS_DIRECTORY / "data"
    for directory in sorted({_CONNECTORS_DIRECTORY, package_directory}):
        for path in sorted(directory.rglob("*.py")):
            source = path.read_bytes()
            if path.parent == data_directory or _AFFECTS_KERNELS.search(source):
                digest.update(source)
    # numba's own cache ignores whether bounds are checked.
    digest.update(f"{numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache / "sgdstream")
    return root / digest.hexdigest()[:16]


def _get_member_types(owner: object) -> list[types.Type]:
    """Return numba's types for a function's parameters or a NamedTuple's fields."""
    hints = get_type_hints(owner, include_extras=True)
    return [_convert_hint(hint) for name, hint in hints.items() if name != "return"]


def _convert_hint(hint: object) -> types.Type:
    if hasattr(hint, "__metadata__"):
        return hint.__metadata__[0]
    if hasattr(hint, "_fields"):
        return types.BaseTuple.from_types(_get_member_types(hint), hint)
    return _SCALAR_TYPES[hint]


class _CompileListener(event.Listener):
    has_notified = False

    def on_start(self, compile_event: event.Event) -> None:
        if not _CompileListener.has_notified:
            log.info("compiling for this machine; later runs start at once")
            for callback in on_first_compile:
                callback()
        _CompileListener.has_notified = True

    def on_end(self, compile_event: event.Event) -> None:
        pass


def load_kernels() -> None:
    """Compile, or load from the cache, every kernel that has been imported."""
    for kernel in kernels:
        _ = kernel.dispatcher


def grow_array(array: NDArray[ScalarT], length: int) -> NDArray[ScalarT]:
    """Return `array`, or a zero-padded copy that has at least `length` rows."""
    if len(array) >= length:
        return array
    larger = np.zeros((max(length, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
