"""Timestamp outliers do not move the join's clock, and real gaps do."""

import pytest

from tests.join.helpers import YEAR, get_outcome, make_click_rows, select_before

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("input_index", [0, 1])
@pytest.mark.parametrize("length", [2, 5])
@pytest.mark.parametrize("fraction", [0, 0.5, 1])
@pytest.mark.parametrize("offset", [YEAR, 20 * YEAR])
def test_a_run_of_outliers_moves_no_clock(run_join, input_index, length, fraction, offset):
    rows = make_click_rows(3000)
    first = int(fraction * (len(rows[input_index]) - length))
    for row in rows[input_index][first : first + length]:
        row["t"] += offset
    summary = run_join(*rows)
    assert summary["join"]["joined"] == 1000
    assert summary["samples"] == pytest.approx(2915, abs=20)


@pytest.mark.parametrize("input_index", [0, 1])
def test_outliers_do_not_depend_on_blocks_or_restarts(
    run_join, tmp_path, use_small_blocks, input_index
):
    rows = make_click_rows(6000, interval=0.125)
    # The first run ends within the outliers, before any label that the rest of them precede.
    cuts = [len(select_before(rows[0], 400)), len(select_before(rows[1], 399.6))]
    for row in (
        rows[input_index][cuts[input_index] - 2 : cuts[input_index] + 2]
        + rows[input_index][100:200]
    ):
        row["t"] += YEAR
    expected = get_outcome(run_join(*rows))
    assert expected["joined"] == 2000
    run_join(
        *(stream_rows[:cut] for stream_rows, cut in zip(rows, cuts, strict=True)), tmp_path / "out"
    )
    assert get_outcome(run_join(*rows, tmp_path / "out")) == expected
    use_small_blocks(700)
    assert get_outcome(run_join(*rows)) == expected


@pytest.mark.parametrize(("interval", "gap"), [(1, YEAR), (20_000, 0)])
def test_real_gaps_move_the_clock(run_join, interval, gap):
    samples, labels = make_click_rows(600, interval=interval)
    for row in samples[450:] + labels[150:]:  # Too few labels to confirm their own jump.
        row["t"] += gap
    summary = run_join(samples[:-2], labels)
    assert summary["join"]["joined"] == 200
    assert summary["join"]["waiting"] == (81 if gap else 1)
