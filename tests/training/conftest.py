import pytest

from tests.support import write_csv
from tests.training.helpers import RESUME_ROWS


@pytest.fixture
def source(tmp_path):
    """A file with the first half of RESUME_ROWS."""
    return write_csv(tmp_path / "rows.csv", RESUME_ROWS[:1500])


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


@pytest.fixture(params=["directory", "topic"])
def output_cluster(request):
    """The Kafka cluster of `any_output`, or None for a directory."""
    return request.getfixturevalue("kafka") if request.param == "topic" else None


@pytest.fixture
def any_output(output_cluster, output):
    """Runs the test once with a directory, and once with a topic."""
    return output_cluster.make_url() if output_cluster else output
