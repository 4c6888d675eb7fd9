"""Fixtures of the learning tests."""

from tests.learning.checked_kernels import check_kernel_arguments  # noqa: F401
