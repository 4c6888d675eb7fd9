"""A corrupt checkpoint or update is reported, and never loaded."""

import os
import sqlite3

import kafka as kafka_python
import pytest

from connectors.errors import CorruptDataError
from tests.support import get_topic_name, make_rows, run_cli, run_training, write_csv

ROWS = make_rows(3000)


@pytest.mark.parametrize("corruption", ["truncated", "empty", "altered", "deleted"])
def test_a_corrupt_checkpoint_file_is_reported(tmp_path, corruption):
    path = write_csv(tmp_path / "rows.csv", ROWS)
    database_path = tmp_path / "out/checkpoint.db"
    run_training(path, database_path.parent)
    if corruption == "altered":
        with sqlite3.connect(database_path) as database:
            database.execute(
                "update chunks set value = substr(value, 2) where key like '%learner.state/0'"
            )
        database.close()
    elif corruption == "deleted":
        database_path.unlink()
    elif corruption == "truncated":
        os.truncate(database_path, database_path.stat().st_size // 2)
    else:
        os.truncate(database_path, 0)
    with pytest.raises(CorruptDataError, match="--fresh"):
        run_training(path, database_path.parent)
    assert run_training(path, database_path.parent, fresh=True)["version"] == 2


def test_corrupt_kafka_records_are_reported(kafka):
    output = kafka.make_url()
    run_training("river:Phishing", output)
    producer = kafka_python.KafkaProducer(bootstrap_servers=kafka.address)
    for topic, key in ((f"{output}.state", b"head"), (output, b"update")):
        altered = kafka.read_values(topic)[-1].replace(b"1", b"2", 5)
        producer.send(get_topic_name(topic), altered, key).get()
    producer.close()
    with pytest.raises(CorruptDataError):
        run_training("river:Phishing", output)
    assert "does not match its crc32" in run_cli("subscribe", output, "--latest", status=1).stderr
    assert run_training("river:Phishing", output, fresh=True)["version"] == 2
