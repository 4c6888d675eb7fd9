"""Self-tests of the numba internals that `connectors.native.jit` uses."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from connectors.native.jit import Ints, Kernel, jit_function
from tests.support import ROOT

pytestmark = pytest.mark.kernels

KERNEL_SOURCE = """
from connectors.native.jit import Kernel
from example.callee import get_constant

@Kernel
def call_callee() -> int:
    return get_constant()
"""
CALLEE_SOURCE = """
from connectors.native.jit import jit_inline

@jit_inline
def get_constant():
    return {}
"""
MAIN_SOURCE = """
from example.kernel import call_callee
print(call_callee(), len(call_callee.dispatcher.stats.cache_hits))
"""


@jit_function
def double_value(value):
    return 2 * value


def sum_doubles(values: Ints) -> int:
    return double_value(1) + double_value(np.int32(values[0])) + double_value(values[1])


@pytest.fixture
def uncached_kernel(monkeypatch, tmp_path):
    monkeypatch.setattr("connectors.native.jit.get_cache_directory", lambda package: tmp_path)
    monkeypatch.setattr("connectors.native.jit.kernels", [])
    return Kernel(sum_doubles)


def test_callee_compiles_once_for_literals_and_narrow_integers(uncached_kernel):
    assert uncached_kernel(np.array([2, 3])) == 12
    assert double_value.signatures == [(numba.int64,)]


def test_unchecked_call_matches_the_checked_call(uncached_kernel):
    values = np.array([2, 3])
    assert uncached_kernel.unchecked(values) == uncached_kernel(values)
    with pytest.raises(TypeError):
        uncached_kernel(values.astype(np.float64))


def test_global_cache_directory_is_restored(uncached_kernel, tmp_path):
    original_directory = numba.config.CACHE_DIR
    uncached_kernel(np.array([2, 3]))
    assert original_directory == numba.config.CACHE_DIR
    assert list(tmp_path.rglob("*.nbi"))


def test_cache_is_reused_until_a_callee_in_another_file_changes(tmp_path):
    package = tmp_path / "example"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "kernel.py").write_text(KERNEL_SOURCE)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(ROOT)}
    outputs = []
    for constant in (1, 1, 2):
        (package / "callee.py").write_text(CALLEE_SOURCE.format(constant))
        command = [sys.executable, "-B", "-c", MAIN_SOURCE]
        outputs.append(subprocess.check_output(command, cwd=tmp_path, env=environment, text=True))
    assert outputs == ["1 0\n", "1 1\n", "2 0\n"]
