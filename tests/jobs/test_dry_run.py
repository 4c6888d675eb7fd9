"""The dry run's hints that a numeric field may be a categorical code."""

import numpy as np
import pytest

from pipeline.jobs.dry_run import find_code_evidence


@pytest.mark.parametrize(
    ("field_name", "numbers", "expected"),
    [
        ("zip_code", [1, 2, 3], "its name suggests a code"),
        ("userId", [1, 2, 3], "its name suggests a code"),
        ("row", range(50), "it rises with each row, like an id"),
        ("status", [200, 404, 500] * 10, "3 large integers that repeat"),
        ("grade", [1, 2, 3, 4] * 25, "only 4 integers"),
        ("paid", [1, 2, 3], None),
        ("zip_code", [1, 2, 3.5], None),
        ("zip_code", [0, 1, np.nan], None),
    ],
)
def test_code_evidence(field_name, numbers, expected):
    assert find_code_evidence(field_name, np.array(numbers, float)) == expected
