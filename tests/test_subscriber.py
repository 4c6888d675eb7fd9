"""Reading published updates: with `Subscriber`, `predict` and `subscribe`."""

import doctest
import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from connectors.errors import UserError
from connectors.kafka.options import KafkaOptions
from pipeline import Subscriber
from pipeline.storage import update_messages
from pipeline.storage.update_reader import UpdateReader
from pipeline.subscriber import NoModelError
from tests.support import (
    ROOT,
    make_rows,
    read_json_lines,
    read_latest_update,
    run_cli,
    run_training,
    write_csv,
)

ROWS = make_rows(2000)
LAZY_IMPORT_SCRIPT = """
import sys
import pipeline

with pipeline.Subscriber(sys.argv[1]) as subscriber:
    print(subscriber.wait(60), "numba" in sys.modules)
    subscriber.predict_proba_one({"a": 6})
    print("numba" in sys.modules)
"""


@pytest.fixture
def source(tmp_path):
    return write_csv(tmp_path / "rows.csv", ROWS)


@pytest.fixture
def output(tmp_path, source):
    """A directory with the versions 1 and 2."""
    run_training(source, tmp_path / "out", publish__every_samples=1000)
    return tmp_path / "out"


def test_the_docstring_example_runs():
    (example,) = doctest.DocTestFinder(recurse=False).find(Subscriber, globs={})
    result = doctest.DocTestRunner().run(example)
    assert result.failed == 0
    assert result.attempted == len(example.examples) > 0


def test_numba_is_loaded_only_by_the_first_score(output):
    stdout = subprocess.check_output([sys.executable, "-c", LAZY_IMPORT_SCRIPT, output], text=True)
    assert stdout.splitlines() == ["True False", "True"]


def test_an_incomplete_update_is_never_applied(output, monkeypatch):
    monkeypatch.setattr(update_messages, "MAX_MESSAGE_BYTES", 700)
    update = read_latest_update(output)
    for wire_key in ("schema", "parts", "crc32"):
        del update[wire_key]
    version_3 = update_messages.encode_update(update | {"version": 3})
    version_4 = update_messages.encode_update(update | {"version": 4})
    assert len(version_3) > 2
    schema = json.loads((ROOT / "docs/update.schema.json").read_text())
    for message in version_3:
        jsonschema.validate(json.loads(message), schema)
    with open(output / "updates.jsonl", "ab") as log:
        log.write(b"\n".join([*version_3, *version_4[1:], version_4[0][:50]]))
    with Subscriber(output) as subscriber:
        assert subscriber.version == 3
        assert subscriber.update["fields"] == update["fields"]


def test_updates_are_applied_atomically_while_threads_score(tmp_path, source):
    with Subscriber(tmp_path / "out") as subscriber, ThreadPoolExecutor(3) as executor:
        assert subscriber.version is None
        assert not subscriber.wait(0.1)
        with pytest.raises(NoModelError):
            subscriber.predict_proba_one({})
        update_iterator = iter(subscriber)

        def collect_scores(sample):
            subscriber.wait(30)
            return {subscriber.predict_proba_one(sample)[True] for _ in range(20_000)}

        samples = ROWS[:3]
        futures = [executor.submit(collect_scores, sample) for sample in samples]
        run_training(source, tmp_path / "out", publish__every_samples=100)
        updates = [next(update_iterator) for _ in range(20)]
        assert [update["version"] for update in updates] == list(range(1, 21))
        assert 0 < subscriber.age < 60
        predictors = [subscriber._load_predictor(update) for update in updates]
        for sample, future in zip(samples, futures, strict=True):
            assert future.result() <= {predictor.score_one(sample)[0] for predictor in predictors}


def test_a_misspelled_field_is_reported(output, caplog):
    with Subscriber(output) as subscriber:
        subscriber.predict_proba_one(ROWS[0])
        assert not subscriber.unknown_fields
        subscriber.predict_proba_one({"a": 1, "jbo": "cook"})
        subscriber.predict_proba_many([{"bb": 1}])
        assert subscriber.unknown_fields == {"jbo", "bb"}
        assert "'jbo'" in caplog.text
        with pytest.raises(ValueError, match="numeric field 'a'"):
            subscriber.predict_proba_one({"a": "lots"})


def test_predict_prints_one_line_for_each_row(output, tmp_path):
    text = "B,a,job\n1,2,cook\nshort\n1,lots,cook\n-50,7,pilot\n9,9,cook\n"
    (tmp_path / "new.csv").write_text(text)
    valid_samples = [{"b": 1, "a": 2, "job": "cook"}, {"b": -50, "a": 7, "job": "pilot"}]
    with Subscriber(output) as subscriber:
        first_score, fourth_score = subscriber.predict_proba_many(valid_samples)
    expected = pytest.approx([first_score, math.nan, math.nan, fourth_score], nan_ok=True)
    file_result = run_cli("predict", output, tmp_path / "new.csv")
    stdin_result = run_cli("predict", output, "-", input=text)
    for result in (file_result, stdin_result):
        assert list(map(float, result.stdout.split()))[:4] == expected
        assert "line 3" in result.stderr
    result = run_cli("predict", output, "-", input="p,q\n1,2\n", status=2)
    assert "none of the model's fields" in result.stderr


def test_predict_reads_an_older_version(kafka, source):
    output = kafka.make_url()
    run_training(source, output, publish__every_samples=10)
    oldest = json.loads(run_cli("predict", output, source, "--metrics", "--version", 1).stdout)
    latest = json.loads(run_cli("predict", output, source, "--metrics").stdout)
    assert oldest["version"] == 1
    assert latest["version"] == 200
    assert latest["samples"] == 2000
    assert latest["log_loss"] < oldest["log_loss"]
    stderr = run_cli("predict", output, source, "--version", 201, status=2).stderr
    assert stderr.endswith(f"{output} has no version 201; it retains versions 1 to 200\n")


def test_a_missing_version_reports_the_retained_range(tmp_path, source):
    run_training(source, tmp_path / "out", publish__every_samples=400)
    log = tmp_path / "out/updates.jsonl"
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[2:]))
    reader = UpdateReader(str(tmp_path / "out"), KafkaOptions())
    assert [reader.read_version(version)["version"] for version in (3, 4, 5)] == [3, 4, 5]
    for version in (2, 6):
        with pytest.raises(UserError, match=f"no version {version}; it retains versions 3 to 5$"):
            reader.read_version(version)
    reader.close()


def test_subscribe_from_the_start_does_not_load_numba(output, start_process):
    command = [sys.executable, "-X", "importtime", "-m", "pipeline"]
    process = start_process("subscribe", output, "--from-start", "--json", command=command)
    updates = [json.loads(process.stdout.readline()) for _ in range(2)]
    assert updates == read_json_lines(output / "updates.jsonl")
    assert "msgspec" in process.read_stderr()
    assert "numba" not in process.read_stderr()
