"""The figures of an identification: effects, partial dependence, fit, drift, collinearity and subjects."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from polspace.data.dataset import FloatArray
from polspace.report.formatting import Document
from polspace.report.plot_data import Collinearity, Drift, GoodnessOfFit, Response
from polspace.report.plotting import (
    BLUE,
    GREY,
    LIGHT_GREY,
    MAX_LABELED_ROW_COUNT,
    ORANGE,
    PANEL_HEIGHT,
    PANEL_WIDTH,
    REFERENCE_LINE_STYLE,
    SERIES_COLORS,
    create_panel,
    set_row_labels,
    truncate_label,
)

DARK_BLUE = "#063f61"
COLORMAP = LinearSegmentedColormap.from_list("polspace", ["#ffffff", "#7db7dc", DARK_BLUE])
PROBABILITY_LIMITS = (-0.03, 1.03)
MAX_Y_LABEL_LENGTH = 30


def plot_effects(features: Sequence[Document]) -> Figure:
    """Plot the effect and confidence interval of each entry of a result's `features`."""
    with create_panel(0.8 + 0.22 * len(features), 1.15 * PANEL_WIDTH) as (figure, axes):
        for verdict, color, fill in (("used", BLUE, BLUE), ("not_detected", GREY, "white")):
            rows = [row for row, feature in enumerate(features) if feature["verdict"] == verdict]
            if rows:
                low, high = np.transpose([features[row]["effect_interval"] for row in rows])
                axes.hlines(rows, low, high, color)
                effects, label = [features[row]["effect"] for row in rows], verdict.replace("_", " ")
                axes.plot(
                    effects, rows, "o", color=color, mfc=fill, ms=5, label=label, clip_on=False, zorder=3
                )
        set_row_labels(axes, [feature["name"] for feature in features])
        axes.set(xlabel="effect", xlim=(0, None))
        _limit_x_ticks(axes)
        axes.grid(axis="x", color=LIGHT_GREY)
        axes.set_axisbelow(True)
        _add_verdict_legend(figure)
    return figure


def plot_response(response: Response) -> Figure:
    """Plot partial dependence, with the binned residuals ± 2 standard errors."""
    curves = response.curves
    style: dict[str, Any] = {"ls": "", "marker": "_", "ms": 14, "mew": 2} if response.levels else {}
    with create_panel() as (figure, axes):
        handles = []
        for curve, color in zip(curves, SERIES_COLORS, strict=False):
            if len(curves) == 1 and not response.levels and len(curve.individual_curves):
                axes.plot(curve.x, curve.individual_curves.T, color=color, alpha=0.18, lw=0.7)
            handles += axes.plot(curve.x, curve.y, color=color, **style)
            margins = 2 * curve.bin_standard_errors
            axes.errorbar(curve.bin_x, curve.bin_y, margins, fmt="o", ms=3.5, lw=1, color=color, mfc="white")
        _label_response_axes(axes, response, response.y_label)
        if len(handles) > 1:
            figure.legend(
                handles,
                [truncate_label(curve.name, 12) for curve in curves],
                loc="outside upper right",
                ncols=4 if len(handles) == 4 else 3,
                handlelength=1,
                columnspacing=1,
                borderpad=0,
            )
    return figure


def plot_subject_responses(responses: Sequence[Response]) -> Figure:
    """Overlay the first curve of each subject's response. All `responses` must have the same axes."""
    with create_panel() as (figure, axes):
        for response in responses:
            axes.plot(response.curves[0].x, response.curves[0].y, color=BLUE, alpha=0.5, lw=1)
        _label_response_axes(axes, responses[0], responses[0].format_curve_label(responses[0].curves[0]))
    return figure


def _label_response_axes(axes: Axes, response: Response, y_label: str) -> None:
    x_label = truncate_label(response.x_label, 36)
    if response.round_number:
        x_label += f"  (round {response.round_number})"
    axes.set(xlabel=x_label, ylabel=truncate_label(y_label, MAX_Y_LABEL_LENGTH))
    x = np.unique(np.concatenate([curve.x for curve in response.curves]))
    if response.levels:
        tick_style: dict[str, Any] = {}
        if sum(map(len, response.levels)) > 24:
            tick_style = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(x, [truncate_label(level, 12) for level in response.levels], **tick_style)
        axes.set_xlim(-0.5, len(x) - 0.5)
    elif len(x) == 2:
        axes.set_xticks(x)
    else:
        _limit_x_ticks(axes)
    if response.discrete_action_name is not None:
        axes.set_ylim(*PROBABILITY_LIMITS)
        axes.yaxis.set_major_formatter(PercentFormatter(1.0))


def plot_fit(fit: GoodnessOfFit) -> Figure:
    """Plot the observed against the predicted values. For a discrete action this is a calibration plot."""
    action_name = truncate_label(fit.action_name)
    with create_panel() as (figure, axes):
        center = float(np.mean(fit.predicted))
        axes.axline((center, center), slope=1, **REFERENCE_LINE_STYLE)
        if fit.accuracy is None:
            axes.plot(fit.predicted, fit.observed, ".", color=BLUE, alpha=0.35, ms=4, mew=0)
            axes.set(xlabel=f"predicted {action_name}", ylabel=action_name)
            _limit_x_ticks(axes)
        else:
            axes.plot(fit.predicted, fit.observed, "o-", color=BLUE, ms=4)
            axes.set(xlim=PROBABILITY_LIMITS, ylim=PROBABILITY_LIMITS)
            axes.set(xlabel=f"predicted P({action_name})", ylabel="observed frequency")
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter(PercentFormatter(1.0))
    return figure


def plot_drift(drift: Drift, feature_index: int) -> Figure:
    """Plot the relative weight of `drift.feature_names[feature_index]` in each block, ± 2 standard errors."""
    title, color = truncate_label(drift.feature_names[feature_index], 28), BLUE
    if drift.drifts[feature_index]:
        title, color = f"{title}: drifts", ORANGE
    with create_panel(0.75 * PANEL_HEIGHT) as (figure, axes):
        axes.axhline(1, **REFERENCE_LINE_STYLE)
        margins = 2 * drift.standard_errors[feature_index]
        axes.errorbar(drift.x, drift.multipliers[feature_index], margins, fmt="o-", ms=3.5, lw=1, color=color)
        low, high = axes.get_ylim()
        axes.set(
            title=title, xlabel=drift.x_label, ylabel="relative weight", ylim=(min(low, 0), max(high, 2))
        )
    return figure


def plot_collinearity(collinearity: Collinearity) -> Figure:
    """Plot the correlations between features as a heat map without its diagonal."""
    names = collinearity.feature_names
    height = 1.5 + 0.17 * len(names) + 0.07 * min(max(map(len, names)), 16)
    with create_panel(height, height + 0.7) as (figure, axes):
        off_diagonal = np.ma.masked_array(collinearity.correlations, np.eye(len(names), dtype=bool))
        _draw_heat_map(figure, axes, off_diagonal, names, "|correlation|", 1.0)
        set_row_labels(axes, names)
    return figure


def plot_subject_verdicts(results: Mapping[str, Document], feature_names: Sequence[str]) -> Figure:
    """Plot a grid of the subjects in `results` by `feature_names`, shaded by the effects of used features."""
    rows = [{feature["name"]: feature for feature in result["features"]} for result in results.values()]
    verdicts = np.array(
        [[row.get(name, {}).get("verdict", "not_testable") for name in feature_names] for row in rows]
    )
    effects = np.array([[row.get(name, {}).get("effect") or 0.0 for name in feature_names] for row in rows])
    used_effects = np.ma.masked_array(effects, verdicts != "used")
    max_effect = float(used_effects.filled(0).max()) or 1.0
    height = 1.6 + 0.18 * min(len(rows), MAX_LABELED_ROW_COUNT)
    with create_panel(height, 2.6 + 0.22 * len(feature_names)) as (figure, axes):
        _draw_heat_map(figure, axes, used_effects, feature_names, "effect, where used", max_effect)
        if len(rows) <= MAX_LABELED_ROW_COUNT:
            set_row_labels(axes, list(results))
            axes.plot(*np.nonzero(verdicts.T == "used"), "o", color="white", mec=DARK_BLUE, mew=0.6, ms=4)
            axes.plot(*np.nonzero(verdicts.T == "not_testable"), "x", color=GREY, ms=4)
        else:
            axes.set_ylabel("subjects, in the table's order")
    return figure


def plot_subject_effects(results: Mapping[str, Document], feature_names: Sequence[str]) -> Figure:
    """Plot one row for each of `feature_names`, with a point for its effect in each subject of `results`."""
    rows_by_name = {name: row for row, name in enumerate(feature_names)}
    subject_offsets = np.linspace(-0.25, 0.25, len(results) + 2)[1:-1]
    with create_panel(0.8 + 0.3 * len(feature_names), 1.15 * PANEL_WIDTH) as (figure, axes):
        for verdict, color, fill in (("used", BLUE, BLUE), ("not_detected", GREY, "none")):
            points = [
                (feature["effect"], rows_by_name[feature["name"]] + offset)
                for offset, result in zip(subject_offsets, results.values(), strict=True)
                for feature in result["features"]
                if feature["verdict"] == verdict
                and feature["name"] in rows_by_name
                and feature["effect"] is not None
            ]
            x, y = np.reshape(points, (-1, 2)).T
            label = verdict.replace("_", " ")
            axes.plot(x, y, "o", color=color, mfc=fill, ms=3.5, mew=0.6, alpha=0.7, label=label)
        set_row_labels(axes, feature_names)
        axes.set_xlabel("effect in each subject")
        _add_verdict_legend(figure)
    return figure


def _draw_heat_map(
    figure: Figure, axes: Axes, values: FloatArray, column_names: Sequence[str], label: str, max_value: float
) -> None:
    """Draw `values` from the top left, with masked cells in grey and a colour bar named `label`."""
    edges = [np.arange(size + 1) - 0.5 for size in values.shape[::-1]]
    is_large = len(values) > MAX_LABELED_ROW_COUNT
    mesh = axes.pcolormesh(
        *edges,
        values,
        cmap=COLORMAP.with_extremes(bad="#eceff2"),
        vmin=0,
        vmax=max_value,
        ec="white",
        lw=0.0 if is_large else 0.5,
        rasterized=is_large,
    )
    colorbar = figure.colorbar(mesh, label=label, shrink=min(2.4 / figure.get_figheight(), 1.0), aspect=18)
    colorbar.outline.set_visible(False)
    axes.set_xticks(
        range(len(column_names)), [truncate_label(name, 16) for name in column_names], rotation=90
    )
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _limit_x_ticks(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=(1, 2, 5, 10)))


def _add_verdict_legend(figure: Figure) -> None:
    figure.legend(loc="outside upper right", ncols=2, handletextpad=0, borderpad=0)
