"""What every benchmark uses: a data directory, a scale, a Kafka cluster, and training runs."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from benchmarks import data
from benchmarks.measure import SGDSTREAM_COMMAND, measure_process
from tests.support import KafkaCluster


@dataclass
class Workspace:
    directory: Path
    scale: float
    kafka: KafkaCluster

    @property
    def output_directory(self):
        return self.directory / "out"

    @property
    def scratch_path(self):
        """A file that any benchmark may overwrite."""
        return self.directory / "scratch"

    def scale_row_count(self, row_count):
        return int(row_count * self.scale)

    def prepare_dataset(self, generate_rows, row_count, file_format, **shape):
        return data.prepare_dataset(self.directory, generate_rows, row_count, file_format, **shape)

    def prepare_dense_csv(self, row_count, **shape):
        return self.prepare_dataset(data.generate_dense_rows, row_count, "csv", **shape)

    def clear_output(self):
        shutil.rmtree(self.output_directory, ignore_errors=True)

    def measure_training(self, row_count, source, *flags, stdin=None):
        """Measure `sgdstream run` from `source` into an empty output directory."""
        self.clear_output()
        arguments = ("run", source, "-o", self.output_directory, "--json", *flags)
        return measure_process(row_count, *SGDSTREAM_COMMAND, *arguments, stdin=stdin)

    def measure_topic_training(self, row_count, topic):
        """Measure `sgdstream run` to the end of `topic`, into a new topic."""
        arguments = ("run", topic, "-o", self.kafka.make_url(), "--until-end", "--json")
        return measure_process(row_count, *SGDSTREAM_COMMAND, *arguments)

    def train_model(self):
        """Train on 100,000 dense rows, and return the output directory."""
        self.measure_training(100_000, self.prepare_dense_csv(100_000))
        return self.output_directory
