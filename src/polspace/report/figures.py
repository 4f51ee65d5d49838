"""The figures of configurations, task choices and experiments. See `result_figures` for identifications."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from polspace.data.dataset import FloatArray, IndexArray
from polspace.report.applications import compute_path_positions, get_position_label
from polspace.report.formatting import Document
from polspace.report.plotting import (
    BLUE,
    GREY,
    LIGHT_GREY,
    MAX_LABELED_ROW_COUNT,
    ORANGE,
    PANEL_HEIGHT,
    PANEL_WIDTH,
    RC_PARAMS,
    REFERENCE_LINE_STYLE,
    SERIES_COLORS,
    create_panel,
    set_row_labels,
    truncate_label,
)

MAX_TRIAL_POINT_COUNT = 1500


def plot_config(
    draw_config: Callable[[Axes, Sequence[float]], None], config: Sequence[float], title: str
) -> Figure:
    """Return a panel named `title`, on which `draw_config(axes, config)` has drawn."""
    with create_panel() as (figure, axes):
        draw_config(axes, config)
        axes.set_title(truncate_label(title, 44))
    return figure


def plot_config_bars(
    axes: Axes, config: Sequence[float], low: Sequence[float], high: Sequence[float]
) -> None:
    """Draw each entry of `config` between its bounds `low` and `high`, for an environment with no drawing."""
    rows = np.arange(len(config))
    fractions = np.subtract(config, low) / np.maximum(np.subtract(high, low), 1e-300)
    axes.hlines(rows, 0, 1, LIGHT_GREY, lw=4)
    axes.plot(fractions, rows, "o", color=BLUE)
    labels = [f"ω{row + 1} = {value:.3g}" for row, value in enumerate(config)]
    set_row_labels(axes, labels[:MAX_LABELED_ROW_COUNT])
    axes.set_xticks([0, 1], ["lowest", "highest"])


def plot_selected_trials(axes: Axes, columns: Mapping[str, FloatArray], rows: IndexArray) -> None:
    """Draw a scatter plot of the candidate trials, and highlight the selected ones.

    Args:
        axes: The axes to draw on.
        columns: One or two columns of the candidates. A single column is plotted against the row number.
        rows: The indices of the selected candidates.
    """
    (x_name, x), *other_columns = columns.items()
    y_name, y = other_columns[0] if other_columns else ("candidate", np.arange(1, len(x) + 1))
    stride, selected_rows = math.ceil(len(x) / MAX_TRIAL_POINT_COUNT), rows[:MAX_TRIAL_POINT_COUNT]
    axes.plot(x[::stride], y[::stride], ".", color=LIGHT_GREY, ms=4, mew=0)
    axes.plot(x[selected_rows], y[selected_rows], ".", color=BLUE, ms=4, mew=0)
    axes.set(xlabel=truncate_label(x_name), ylabel=truncate_label(y_name))


def plot_returns(document: Document) -> Figure:
    """Plot the mean return along a task choice's path of configurations, and mark the chosen one."""
    points = document["curve"]
    x = compute_path_positions(document, points)
    (chosen_x,) = compute_path_positions(document, [document])
    with create_panel(1.2 * PANEL_HEIGHT, 1.3 * PANEL_WIDTH) as (figure, axes):
        low, high = np.transpose([point["interval"] for point in points])
        axes.fill_between(x, low, high, color=BLUE, alpha=0.2, lw=0)
        axes.plot(x, [point["mean_return"] for point in points], ".-", color=BLUE)
        axes.vlines(chosen_x, *document["interval"], color=ORANGE)
        axes.plot(chosen_x, document["mean_return"], "o", color=ORANGE, label="chosen")
        if document["target"] is not None:
            axes.axhline(document["target"], label="target", **REFERENCE_LINE_STYLE)
        axes.set(xlabel=get_position_label(document), ylabel="mean return")
        axes.legend()
    return figure


def plot_experiment(rows: Sequence[Document], x_label: str, log_scale_titles: Sequence[str]) -> Figure:
    """Plot an experiment's means with their intervals, and the published values as crosses.

    Args:
        rows: The experiment's result rows. Each distinct value of their `figure` is the title of a panel.
        x_label: The label of a numeric horizontal axis.
        log_scale_titles: The panels whose vertical axis is logarithmic.
    """
    titles = list(dict.fromkeys(row["figure"] for row in rows))
    series_names = list(dict.fromkeys(row["series"] for row in rows))
    handles: dict[str, Any] = {}

    def draw_panel(axes: Axes, panel_index: int) -> None:
        title = titles[panel_index]
        for name, color in zip(series_names, SERIES_COLORS, strict=False):
            series_rows = [row for row in rows if row["figure"] == title and row["series"] == name]
            if not series_rows:
                continue
            x, mean, low, high, published = (
                [row[key] for row in series_rows] for key in ("x", "mean", "low", "high", "published")
            )
            is_categorical = isinstance(x[0], str)
            margins = np.abs(np.subtract([low, high], mean))
            handles[name] = axes.errorbar(
                x, mean, margins, fmt="o" if is_categorical else "o-", ms=3, lw=1, color=color
            )
            if any(value is not None for value in published):
                axes.plot(x, np.array(published, float), "x", color=color)
                (handles["as published"],) = axes.plot([], [], "x", color=GREY)
            if is_categorical:
                axes.tick_params(axis="x", labelsize=7)
            else:
                axes.set(xlabel=x_label, xscale="log" if x[0] >= 10 else "linear")
                axes.tick_params(axis="x", which="minor", labelbottom=False)
        axes.set(title=title, yscale="log" if title in log_scale_titles else "linear")

    figure = plot_panel_sequence(draw_panel, len(titles))
    figure.legend(
        [*handles.values()], [*handles], loc="outside lower center", ncols=3, frameon=False, fontsize=8
    )
    return figure


def plot_panel_sequence(draw_panel: Callable[[Axes, int], None], panel_count: int) -> Figure:
    """Return a grid of `panel_count` panels, each drawn by `draw_panel(axes, panel_index)`."""
    column_count = 4 if panel_count % 4 == 0 else min(panel_count, 3)
    row_count = math.ceil(panel_count / column_count)
    with matplotlib.rc_context(RC_PARAMS):
        size = (0.9 * PANEL_WIDTH * column_count, 0.4 + PANEL_HEIGHT * row_count)
        figure = Figure(size, layout="constrained")
        for panel_index in range(panel_count):
            draw_panel(figure.add_subplot(row_count, column_count, panel_index + 1), panel_index)
    return figure
