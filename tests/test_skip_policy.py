"""Under CI=true, conftest.py fails every skip except that for an absent public data directory."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

READS_DATASET = "def test_case(): support.get_public_dataset('missing.csv')"
NEEDS_TOOL = "def test_case(): support.require_tool(False, 'needs a tool')"
HAS_SKIP_MARK = "@pytest.mark.skip\ndef test_case(): pass"
SKIPS_MODULE = "pytest.skip('whole module', allow_module_level=True)"


@pytest.mark.parametrize(
    ("source", "ci", "data_directory", "expected"),
    [
        (READS_DATASET, "true", "absent", "1 skipped"),
        (READS_DATASET, "true", ".", "1 failed"),
        (READS_DATASET, "", ".", "1 skipped"),
        (NEEDS_TOOL, "true", "absent", "1 failed"),
        (NEEDS_TOOL, "", "absent", "1 skipped"),
        (HAS_SKIP_MARK, "true", "absent", "1 error"),
        (SKIPS_MODULE, "true", "absent", "1 error"),
    ],
)
def test_outcome_of_a_skip(tmp_path, source, ci, data_directory, expected):
    (tmp_path / "test_case.py").write_text(f"import pytest\nfrom tests import support\n{source}\n")
    environment = os.environ | {
        "CI": ci,
        "SGDSTREAM_TEST_DATA": str(tmp_path / data_directory),
        "PYTHONPATH": str(ROOT),
    }
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.conftest"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.stdout.splitlines()[-1].startswith(expected), result.stdout
    assert (result.returncode == 0) == ("skipped" in expected)
