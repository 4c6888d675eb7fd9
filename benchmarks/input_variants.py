"""The `cliffs` suite: inputs and settings that nothing was tuned for, beside the dense CSV."""

import gzip
import subprocess
from functools import partial

import numpy as np
import polars as pl

from benchmarks.data import generate_dense_rows
from benchmarks.measure import SGDSTREAM_COMMAND, measure_process


def report_input_variants(workspace):
    variants = InputVariants(workspace)
    print("| input or setting | thousand rows a second | peak MiB |\n|---|--:|--:|")
    for name, measure in (variants.list_csv_cases() | variants.list_json_cases()).items():
        result = measure()
        print(
            f"| {name} | {result.rows_per_second / 1e3:,.0f} | {result.peak_mebibytes:.0f} |",
            flush=True,
        )


class InputVariants:
    """Variants of one dense data set. Each case is a function that returns a Measurement."""

    def __init__(self, workspace):
        self.workspace = workspace
        self.row_count = workspace.scale_row_count(2e6)
        self.rng = np.random.default_rng(3)
        self.csv_path = workspace.prepare_dense_csv(self.row_count)
        self.jsonl_path = workspace.prepare_dataset(generate_dense_rows, self.row_count, "jsonl")
        self.frame = pl.read_csv(self.csv_path)
        self.feature_names = self.frame.columns[:-1]

    def list_csv_cases(self):
        frame = self.frame
        measure_csv = partial(self.workspace.measure_training, self.row_count, self.csv_path)
        measure_file = self.measure_file
        id_column = pl.format("u{}", pl.int_range(self.row_count))
        return {
            "dense CSV": measure_csv,
            "3 columns": lambda: self.measure_shape(self.row_count * 5, 3),
            "3,000 columns": lambda: self.measure_shape(self.row_count // 100, 3000),
            "20% empty cells": lambda: measure_file(self.insert_nulls(0.2).write_csv),
            "20% NA": lambda: measure_file(
                partial(self.insert_nulls(0.2).write_csv, null_value="NA")
            ),
            "all cells quoted": lambda: measure_file(
                partial(frame.write_csv, quote_style="always")
            ),
            "decimal commas": lambda: measure_file(
                partial(frame.write_csv, separator=";", decimal_comma=True)
            ),
            "1% bad rows": lambda: measure_file(
                partial(_write_with_truncated_lines, self.csv_path)
            ),
            "a text of 30 words": lambda: measure_file(
                self.write_text_csv, "--set=features.text=note"
            ),
            "29 crosses": lambda: measure_csv('--set=features.crosses=[[f0, "*"]]'),
            "gzip": lambda: measure_file(self.write_gzip_csv),
            "standard input": self.measure_standard_input,
            "sgd": lambda: measure_csv("--set=model.optimizer=sgd"),
            "adagrad": lambda: measure_csv("--set=model.optimizer=adagrad"),
            "ftrl": lambda: measure_csv("--set=model.optimizer=ftrl"),
            "an ignored column of text": lambda: measure_file(
                frame.with_columns(id=id_column).write_csv, "--set=features.ignore=id"
            ),
            "3 epochs": lambda: measure_csv("--set=train.epochs=3"),
            "shuffled": lambda: measure_csv("--set=train.shuffle=true"),
            "`compare`, 100,000 rows": self.measure_compare,
        }

    def list_json_cases(self):
        measure_file = self.measure_file
        nested_frame = self.frame.select("y", x=pl.struct(self.feature_names))
        lines = self.jsonl_path.read_bytes().splitlines()
        return {
            "JSON lines": lambda: self.workspace.measure_training(self.row_count, self.jsonl_path),
            "JSON, 1% broken": lambda: measure_file(
                partial(_write_with_truncated_lines, self.jsonl_path)
            ),
            "JSON, 20% null": lambda: measure_file(self.insert_nulls(0.2).write_ndjson),
            "JSON, keys vary": lambda: measure_file(self.write_json_with_absent_keys),
            "JSON, nested": lambda: measure_file(nested_frame.write_ndjson),
            "topic": lambda: self.measure_topic(lines),
            "topic, lz4": lambda: self.measure_topic(lines, compression_type="lz4"),
            "topic, gzip": lambda: self.measure_topic(lines, compression_type="gzip"),
            "topic, batches of one": lambda: self.measure_topic(
                lines[: self.row_count // 2], batch_num_messages=1
            ),
        }

    def measure_file(self, write_file, *flags):
        write_file(self.workspace.scratch_path)
        return self.workspace.measure_training(self.row_count, self.workspace.scratch_path, *flags)

    def measure_shape(self, row_count, column_count):
        path = self.workspace.prepare_dense_csv(row_count, column_count=column_count)
        return self.workspace.measure_training(row_count, path)

    def measure_standard_input(self):
        with subprocess.Popen(["cat", self.csv_path], stdout=subprocess.PIPE) as writer:
            return self.workspace.measure_training(self.row_count, "-", stdin=writer.stdout)

    def measure_compare(self):
        path = self.workspace.prepare_dense_csv(100_000)
        return measure_process(100_000, *SGDSTREAM_COMMAND, "compare", path, "--json")

    def measure_topic(self, messages, **producer_config):
        topic = self.workspace.kafka.create_filled_topic(messages, linger_ms=50, **producer_config)
        return self.workspace.measure_topic_training(len(messages), topic)

    def insert_nulls(self, null_fraction):
        """Return the frame with a random `null_fraction` of its feature values set to null."""
        return self.frame.with_columns(
            pl.when(pl.Series(self.rng.random(self.row_count) > null_fraction))
            .then(name)
            .alias(name)
            for name in self.feature_names
        )

    def write_text_csv(self, path):
        word_ids = pl.DataFrame((50_000 ** self.rng.random((self.row_count, 30))).astype(int))
        words = [pl.format("w{}", name) for name in word_ids.columns]
        notes = word_ids.select(pl.concat_str(words, separator=" ")).to_series()
        self.frame.select("y", note=notes).write_csv(path)

    def write_gzip_csv(self, path):
        path.write_bytes(gzip.compress(self.csv_path.read_bytes(), 1))

    def write_json_with_absent_keys(self, path):
        lines = pl.Series(self.insert_nulls(0.3).write_ndjson().splitlines())
        path.write_text("\n".join(lines.str.replace_all(r'"f\d+":null,', "")))


def _write_with_truncated_lines(source_path, path):
    """Copy `source_path` to `path`, with every hundredth line cut to 50 bytes."""
    lines = source_path.read_bytes().splitlines()
    lines[99::100] = [line[:50] for line in lines[99::100]]
    path.write_bytes(b"\n".join(lines) + b"\n")  # An unterminated invalid line is deferred.
