"""A fixture that restores numba's argument checks on the single-row path."""

import pytest

from pipeline.learning import row_buffer


@pytest.fixture(autouse=True, scope="module")
def check_kernel_arguments():
    """Make an argument of the wrong type raise TypeError, instead of corrupting memory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(row_buffer, "skip_type_checks", lambda kernel: kernel)
        yield
