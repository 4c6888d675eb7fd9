"""The public data sets that tests train on, with their settings and recorded results."""

from typing import NamedTuple

from tests.support import get_public_dataset


class BenchmarkDataset(NamedTuple):
    overrides: dict[str, str]  # keyword arguments of `run_training`
    row_count: int
    vowpal_wabbit_loss: float  # log loss with Vowpal Wabbit's defaults
    tuned_peer_loss: float  # log loss of the best tuned peer


class Dataset(NamedTuple):
    overrides: dict[str, str]
    row_count: int


ADULT_OVERRIDES = {"labels__field": "c15", "labels__positive": ">50K"}
BENCHMARK_DATASETS = {
    "electricity.csv": BenchmarkDataset({"labels__positive": "UP"}, 45312, 0.5515, 0.2720),
    "weather.csv": BenchmarkDataset({}, 18159, 0.5126, 0.4579),
    "adult.data": BenchmarkDataset(ADULT_OVERRIDES, 32561, 0.3508, 0.3279),
    "bank-additional.csv": BenchmarkDataset({}, 4119, 0.2787, 0.2158),
    "criteo_train.csv": BenchmarkDataset({"labels__field": "c1"}, 7200, 0.4835, 0.4783),
    "avazu_train.csv": BenchmarkDataset({"labels__field": "click"}, 8087, 0.4275, 0.4255),
    "Telco-Customer-Churn.csv": BenchmarkDataset({"labels__field": "Churn"}, 7043, 0.4301, 0.4269),
    "a9a": BenchmarkDataset({}, 32561, 0.3322, 0.3322),
    "reuters.trn.bz2": BenchmarkDataset({}, 7770, 0.0891, 0.0748),
    "river:Phishing": BenchmarkDataset({}, 1250, 0.3680, 0.2664),
}
OTHER_DATASETS = {
    "adult.test": Dataset(ADULT_OVERRIDES, 16281),
    "a9a.t": Dataset({}, 16281),
    "mammography.csv": Dataset({"labels__field": "c7", "labels__positive": "'1'"}, 11183),
    "testSet.txt": Dataset({"labels__field": "c3"}, 100),
    "horseColicTraining.txt": Dataset({"labels__field": "c22"}, 299),
    "horseColicTest.txt": Dataset({"labels__field": "c22"}, 67),
}
ALL_DATASETS = BENCHMARK_DATASETS | OTHER_DATASETS
# The preprocessing that the peers had when their losses were recorded.
PEER_PREPROCESSING = {
    "avazu_train.csv": {"features__ignore": "id", "features__categorical": "*"},
    "Telco-Customer-Churn.csv": {"features__ignore": "customerID"},
}


def get_dataset_address(name):
    """Return the source address of a data set: `river:NAME` as it is, otherwise its path."""
    return name if name.startswith("river:") else get_public_dataset(name)
