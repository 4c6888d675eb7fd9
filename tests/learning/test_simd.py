"""The SIMD vector type against NumPy's float32 arithmetic."""

import math

import numba
import numpy as np
import pytest

from pipeline.learning import simd
from pipeline.learning.auto_optimizer import approximate_sigmoid

pytestmark = pytest.mark.kernels


@numba.njit
def apply_operations(operands, scalar, results):
    first = simd.load_vector(operands, 0, 0)
    second = simd.load_vector(operands, 0, 1)
    simd.store_vector(results, 0, 0, first + second)
    simd.store_vector(results, 0, 1, first - second)
    simd.store_vector(results, 1, 0, first * second)
    simd.store_vector(results, 1, 1, first / second)
    simd.store_vector(results, 2, 0, simd.select_minimum(first, second))
    simd.store_vector(results, 2, 1, simd.select_maximum(first, scalar))
    simd.store_vector(results, 3, 0, simd.compute_sqrt(first * first))
    simd.store_vector(results, 3, 1, simd.broadcast_scalar(scalar))
    simd.store_vector(results, 4, 0, scalar - first)
    simd.store_vector(results, 4, 1, first / scalar)
    simd.store_vector(results, 5, 0, approximate_sigmoid(first))
    return simd.compute_dot(first, second)


@pytest.mark.parametrize("magnitude", [1e-6, 1, 10, 1e6])
def test_each_operation_matches_numpy(magnitude):
    operands = np.random.default_rng(0).normal(0, magnitude, (2, simd.LANE_COUNT)).astype("f4")
    first, second = operands
    scalar = np.float32(0.3)
    results = np.zeros((11, simd.LANE_COUNT), np.float32)
    dot_product = apply_operations(operands, 0.3, results)
    expected = [
        first + second,
        first - second,
        first * second,
        first / second,
        np.minimum(first, second),
        np.maximum(first, scalar),
        np.sqrt(first * first),
        np.full_like(first, scalar),
        scalar - first,
        first / scalar,
    ]
    np.testing.assert_array_equal(results[:10], expected)
    assert results[10] == pytest.approx((1 + np.tanh(first.astype(float) / 2)) / 2, abs=1e-5)
    assert dot_product == pytest.approx(math.fsum(first.astype(float) * second), rel=1e-12)
