"""Plots a comparison: losses, weight paths and, for two features, the decision boundaries."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from connectors.errors import UserError
from pipeline.jobs.compare import Comparison, ModelResult
from pipeline.jobs.compare_dataset import Dataset, PlanePoints

COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#111111", "#56b4e9", "#6b4c9a", "#8c6d31")
WEIGHT_PLOT_COUNT = 2
MAX_SCATTER_POINTS = 2000


def plot_comparison(comparison: Comparison, path: str) -> None:
    """Write the figure to `path`, in the format that its suffix names."""
    figure = build_figure(comparison)
    try:
        figure.savefig(path)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot write the plot {path}: {error}") from None


def build_figure(comparison: Comparison) -> Figure:
    models = comparison.models
    colors = {model.name: COLORS[index % len(COLORS)] for index, model in enumerate(models)}
    traced_models = [model for model in models if model.trace.weights]
    feature_names = _select_top_features(comparison.dataset, traced_models)
    points = comparison.dataset.get_plane_points()
    extra_panels = ["plane"] if points else []
    layout = [["loss", f"weight {index}", *extra_panels] for index in range(len(feature_names))]
    layout = layout or [["loss"]]
    figure = Figure(figsize=(4.8 * len(layout[0]), 5), dpi=110, layout="constrained")
    panels = figure.subplot_mosaic(layout)  # type: ignore[arg-type]
    _plot_losses(panels["loss"], comparison, colors)
    for index, name in enumerate(feature_names):
        _plot_weight_paths(panels[f"weight {index}"], name, traced_models, colors)
    if points and feature_names:
        _plot_samples(panels["plane"], points)
        _plot_boundaries(panels["plane"], points.feature_names, traced_models, colors)
    for axes in panels.values():
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
    handles, labels = panels["loss"].get_legend_handles_labels()
    figure.legend(
        handles, map(_escape_label, labels), loc="outside lower center", ncols=4, frameon=False
    )
    return figure


def _select_top_features(dataset: Dataset, traced_models: list[ModelResult]) -> list[str]:
    """Return the features with the largest scaled weights in the last traced model."""
    if not traced_models:
        return []
    scales = dataset.get_feature_scales()
    _, weights = traced_models[-1].trace.weights[-1]
    ranked = sorted(weights, key=lambda name: -abs(weights[name]) * scales.get(name, 0.5))
    return ranked[:WEIGHT_PLOT_COUNT]


def _escape_label(text: str) -> str:
    """Truncate `text` and escape its dollar signs, between which matplotlib parses a formula."""
    return text[:60].replace("$", r"\$")


def _plot_losses(axes: Axes, comparison: Comparison, colors: dict[str, str]) -> None:
    for model in comparison.models:
        color = colors[model.name]
        if model.epoch_count:
            label = f"{model.name} (fit after {model.epoch_count} epochs)"
            axes.axhline(model.metrics["log_loss"] or 0, color=color, label=label)
        else:
            sample_counts, losses = zip(*model.trace.losses, strict=True)
            axes.plot(sample_counts, losses, color=color, label=model.name)
    for baseline, line_style in zip(comparison.baselines, ("--", ":"), strict=True):
        sample_counts, losses = zip(*baseline.trace.losses, strict=True)
        axes.plot(sample_counts, losses, line_style, color="grey", label=baseline.name)
    final_losses = [result.metrics["log_loss"] or 0 for result in comparison.results]
    y_limits = (0.8 * min(final_losses), 1.25 * max(final_losses))
    axes.set(title="Log loss so far", xlabel="samples", ylim=y_limits)


def _plot_weight_paths(
    axes: Axes, feature_name: str, models: list[ModelResult], colors: dict[str, str]
) -> None:
    visible_weights = [0.0]  # The y range ignores the first tenth of each path.
    for model in models:
        sample_counts = [sample_count for sample_count, _ in model.trace.weights]
        path = [weights.get(feature_name, 0.0) for _, weights in model.trace.weights]
        axes.plot(sample_counts, path, color=colors[model.name], linewidth=1.1)
        visible_weights += path[len(path) // 10 :]
    low = min(visible_weights)
    high = max(visible_weights)
    axes.set(
        title=f"Weight of {_escape_label(feature_name)}", xlabel="samples (for batch, its epochs)"
    )
    if high > low:
        padding = 0.1 * (high - low)
        axes.set_ylim(low - padding, high + padding)


def _plot_samples(axes: Axes, points: PlanePoints) -> None:
    step = len(points.labels) // MAX_SCATTER_POINTS + 1
    coordinates = points.coordinates[:, ::step]
    labels = points.labels[::step]
    x, y = coordinates[:, labels == 1]
    axes.scatter(x, y, s=12, color="#333333", label="positive", alpha=0.7, linewidths=0)
    x, y = coordinates[:, labels == 0]
    axes.scatter(
        x, y, s=12, facecolors="none", edgecolors="#999999", label="negative", linewidths=0.7
    )


def _plot_boundaries(
    axes: Axes, feature_names: list[str], models: list[ModelResult], colors: dict[str, str]
) -> None:
    x_name, y_name = feature_names
    x, y = np.meshgrid(axes.get_xlim(), axes.get_ylim())
    for model in models:
        _, weights = model.trace.weights[-1]
        margins = (
            model.trace.final_intercept
            + weights.get(x_name, 0.0) * x
            + weights.get(y_name, 0.0) * y
        )
        if margins.min() < 0 < margins.max():
            axes.contour(x, y, margins, [0], colors=colors[model.name], linewidths=1.5)
    axes.set(
        title="Decision boundaries", xlabel=_escape_label(x_name), ylabel=_escape_label(y_name)
    )
    axes.legend(loc="upper right")
