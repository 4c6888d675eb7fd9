"""A new source or a changed setting is validated before any row is consumed."""

import pytest

from connectors.errors import UserError
from tests.storage.helpers import read_chunks
from tests.support import read_json_lines, run_training, select_results, write_csv, write_jsonl
from tests.training.helpers import RESUME_ROWS


@pytest.mark.parametrize("new_row_count", [0, 5, 1500])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels.field": "lable"}, "--label names 'lable'"),
        ({"labels.weight": "ww"}, "labels.weight names 'ww'.*did you mean 'w'"),
    ],
)
def test_a_mistyped_field_consumes_nothing_of_a_topic(
    kafka, output, settings, message, new_row_count
):
    topic = kafka.create_filled_topic(RESUME_ROWS[:1500])
    run_training(topic, output, labels__weight="w")
    kafka.send_rows(topic, RESUME_ROWS[1500 : 1500 + new_row_count])
    chunks = read_chunks(output)
    with pytest.raises(UserError, match=message):
        run_training(
            topic, output, continue_from_new_source=True, publish__every_samples=2, **settings
        )
    assert read_chunks(output) == chunks
    expected = select_results(run_training(topic, labels__weight="w"))
    assert select_results(run_training(topic, output)) == expected


@pytest.mark.parametrize("key", ["labels.field", "features.numeric"])
def test_a_change_that_rejects_the_backlog_is_refused(kafka, output, key):
    topic = kafka.create_filled_topic(RESUME_ROWS[:1500])
    run_training(topic, output)
    kafka.send_rows(topic, RESUME_ROWS[1500:])
    chunks = read_chunks(output)
    with pytest.raises(UserError, match=f"1,000 of 1,000 rows were rejected.*Check {key}="):
        run_training(
            topic,
            output,
            continue_from_new_source=True,
            publish__every_seconds=0.001,
            **{key: "job"},
        )
    assert read_chunks(output) == chunks


def test_a_change_with_no_new_rows_is_validated_by_the_next_run(source, output):
    run_training(source, output)
    run_training(source, output, features__numeric="job")
    with pytest.raises(UserError, match="Check features.numeric="):
        run_training(write_csv(source, RESUME_ROWS), output)
    summary = run_training(source, output, features__numeric=[], features__categorical="job")
    assert summary["rejected"] == 0


def test_clearing_a_type_list_restores_type_detection(source, output):
    run_training(source, output)
    run_training(source, output, features__numeric="job")
    assert (
        run_training(write_csv(source, RESUME_ROWS), output, features__numeric=[])["rejected"] == 0
    )


def test_a_changed_format_option_is_validated(source, output):
    run_training(source, output)
    with pytest.raises(UserError, match="Check source.format="):
        run_training(write_csv(source, RESUME_ROWS), output, source__format="json")
    assert select_results(run_training(source, output)) == select_results(run_training(source))


def test_a_new_topic_must_hold_the_label_field(kafka, source, output):
    run_training(source, output)
    renamed = kafka.create_filled_topic(
        [{"a": row["a"], "clicked": row["y"]} for row in RESUME_ROWS[:100]]
    )
    with pytest.raises(UserError, match="--label names 'y'"):
        run_training(renamed, output, continue_from_new_source=True)
    summary = run_training(renamed, output, continue_from_new_source=True, labels__field="clicked")
    assert summary["new_samples"] == 100


@pytest.mark.parametrize("runs_between", [False, True])
def test_appended_invalid_rows_do_not_block_later_ones(tmp_path, output, runs_between):
    path = tmp_path / "rows.jsonl"
    head = RESUME_ROWS[:1500] + [b"broken"] * 100_000
    run_training(write_jsonl(path, RESUME_ROWS[:1500]), output)
    if runs_between:
        assert run_training(write_jsonl(path, head), output)["rejected"] == 100_000
    summary = run_training(write_jsonl(path, head + RESUME_ROWS[1500:]), output)
    assert (summary["samples"], summary["rejected"]) == (3000, 100_000)
    assert select_results(summary) == select_results(run_training(path))
    assert len(read_json_lines(output / "rejects.jsonl")) == 100_000


def test_a_new_file_that_starts_with_invalid_rows_is_refused(tmp_path, output):
    path = write_jsonl(tmp_path / "rows.jsonl", RESUME_ROWS[:400] + [b"broken"] * 600 + RESUME_ROWS)
    with pytest.raises(UserError, match="600 of 1,000 rows were rejected"):
        run_training(path, output)
