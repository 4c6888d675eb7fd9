"""`compare`: its agreement with a training run, and what its figure shows."""

import threading

import pytest

from connectors.errors import UserError
from pipeline.jobs.compare import compare_models
from pipeline.jobs.plots import build_figure
from tests.support import make_rows, make_settings, run_training, write_csv


@pytest.fixture
def source(tmp_path):
    rows = [{key: row[key] for key in ("a", "b", "y")} for row in make_rows(600)]
    rows[100]["y"] = ""
    return write_csv(tmp_path / "rows.csv", rows)


def test_a_preset_scores_as_the_same_model_does_in_a_run(source):
    settings = make_settings(source, labels__positive_weight=2)
    comparison = compare_models(settings, threading.Event(), ["stochastic"], trace_weights=False)
    expected = run_training(
        source, labels__positive_weight=2, model__optimizer="sgd", model__learning_rate=0.1
    )
    assert comparison.dataset.sample_count == expected["samples"] == 599
    assert comparison.models[0].metrics["log_loss"] == expected["log_loss"]


def test_an_unknown_model_is_refused_with_the_choices(source):
    with pytest.raises(UserError, match="no model 'adam'; choose from batch, .*ftrl"):
        compare_models(make_settings(source), threading.Event(), ["adam"], trace_weights=False)


def test_the_figure_shows_losses_weights_and_boundaries(source):
    settings = make_settings(source, train__epochs=5)
    comparison = compare_models(settings, threading.Event(), ["batch", "auto"], trace_weights=True)
    panels = {axes.get_title(): axes for axes in build_figure(comparison).axes}
    assert set(panels) == {"Log loss so far", "Weight of a", "Weight of b", "Decision boundaries"}
    final_losses = [line.get_ydata()[-1] for line in panels["Log loss so far"].lines]
    expected = [result.metrics["log_loss"] for result in comparison.results]
    assert final_losses == pytest.approx(expected, abs=1e-6)
    for name, sign in (("a", 1), ("b", -1)):
        final_weights = [line.get_ydata()[-1] for line in panels[f"Weight of {name}"].lines]
        assert len(final_weights) == 2
        assert all(sign * weight > 0 for weight in final_weights)
    positives, negatives, *boundaries = panels["Decision boundaries"].collections
    assert len(positives.get_offsets()) + len(negatives.get_offsets()) == 599
    assert len(boundaries) == 2
