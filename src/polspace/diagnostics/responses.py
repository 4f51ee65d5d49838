"""Partial dependence: the mean prediction as one feature varies and the others keep their logged values."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from polspace.data.dataset import BoolArray, DiscreteAction, Feature, FloatArray, IndexArray
from polspace.data.sampling import sample_rows
from polspace.diagnostics.evaluation import CLUSTER_COUNT, PolicyEvaluation
from polspace.models.predictor import get_input_indices
from polspace.report.plot_data import MAX_CURVE_COUNT, MAX_LEVEL_COUNT, Response, ResponseCurve

AVERAGED_ROW_COUNT = 300
INDIVIDUAL_CURVE_COUNT = 15
GRID_SIZE = 33
BIN_COUNT = 8
MAX_COLUMNS_PER_FEATURE = 2
MAX_ACTION_COUNT = 3
"""The limit on the plotted action components, and on the plotted columns of a continuous component."""


@dataclass(frozen=True)
class _Grid:
    """The values at which partial dependence is evaluated, and the bins of the residuals.

    Attributes:
        x_label: The label of the horizontal axis.
        input_indices: The stacked inputs that vary.
        x: The positions of the grid points on that axis, of shape (grid_size,).
        input_values: The varied inputs at each grid point, of shape (grid_size, len(input_indices)).
        bin_indices: The bin of each row of the sample, or -1 for a row that is excluded.
        row_x: The position of each row of the sample on the axis.
        levels: For a categorical feature, the level at each grid point.
        label_index: For a per-action feature, the action label whose value varies.
    """

    x_label: str
    input_indices: list[int]
    x: FloatArray
    input_values: FloatArray
    bin_indices: IndexArray
    row_x: FloatArray
    levels: tuple[str, ...] = ()
    label_index: int | None = None


def iter_responses(evaluation: PolicyEvaluation, feature: Feature) -> Iterator[Response]:
    """Yield the panels of the actions' partial dependence on `feature`.

    The partial dependence at x is the mean over rows i of f(x, z_i), where f is the predicted mean action and
    z_i are the other inputs (Friedman, 2001).
    """
    dataset, input_indices = evaluation.dataset, get_input_indices(evaluation.dataset, feature)
    if feature.per_action:
        yield _compute_per_action_response(evaluation, feature, input_indices)
        return
    if feature.levels:
        grids = [_build_categorical_grid(evaluation, feature, input_indices)]
    else:
        grids = [
            _build_numeric_grid(evaluation, dataset.columns[index], index)
            for index in _select_strongest_inputs(evaluation, input_indices)
        ]
    for grid in grids:
        for component_index, component in enumerate(dataset.actions[:MAX_ACTION_COUNT]):
            curves = _compute_curves(evaluation, grid, component_index)
            if isinstance(component, DiscreteAction):
                yield Response(feature.name, grid.x_label, component.name, curves, grid.levels)
            else:
                # Continuous actions have different units, so each needs its own panel.
                yield from (
                    Response(feature.name, grid.x_label, None, [curve], grid.levels) for curve in curves
                )


def _compute_per_action_response(
    evaluation: PolicyEvaluation, feature: Feature, input_indices: list[int]
) -> Response:
    """Compute each label's probability against that label's value of `feature`, where it is available."""
    action = evaluation.dataset.actions[0]
    assert isinstance(action, DiscreteAction)
    availability = (
        np.ones_like(evaluation.observed[0], bool)
        if action.availability_mask is None
        else action.availability_mask
    )
    grids = [
        _build_numeric_grid(evaluation, feature.name, input_index, label_index, availability[label_index])
        for label_index, input_index in enumerate(input_indices[-len(action.labels) :])
        if availability[label_index].any()
        and np.ptp(evaluation.inputs[input_index, availability[label_index]])
    ]
    curves = [curve for grid in grids[:MAX_CURVE_COUNT] for curve in _compute_curves(evaluation, grid, 0)]
    return Response(feature.name, f"{feature.name} of that action", action.name, curves)


def _select_strongest_inputs(evaluation: PolicyEvaluation, input_indices: list[int]) -> list[int]:
    """Return the `MAX_COLUMNS_PER_FEATURE` of `input_indices` that have the largest standardised weights."""
    predictor = evaluation.predictor
    weights = np.abs(predictor.slopes[:, input_indices]).sum(axis=0) if predictor else 0.0
    ranking = np.argsort(-weights * evaluation.inputs[input_indices].std(axis=1), kind="stable")
    return sorted(input_indices[index] for index in ranking[:MAX_COLUMNS_PER_FEATURE])


def _build_numeric_grid(
    evaluation: PolicyEvaluation,
    x_label: str,
    input_index: int,
    label_index: int | None = None,
    row_mask: BoolArray | slice = slice(None),
) -> _Grid:
    """Build an evenly spaced grid and quantile bins for one input, from the rows in `row_mask`."""
    row_x = evaluation.inputs[input_index]
    values = row_x[row_mask]
    x = bin_edges = distinct_values = np.unique(values)
    has_many_values = len(distinct_values) > BIN_COUNT
    if len(distinct_values) > 2:
        low, high = np.quantile(values, [0.01, 0.99])
        if not (has_many_values and low < high):
            low, high = distinct_values[0], distinct_values[-1]
        x = np.linspace(low, high, GRID_SIZE)
    if has_many_values:
        bin_edges = np.unique(np.quantile(values, np.arange(BIN_COUNT) / BIN_COUNT))
    bin_indices = np.full(len(row_x), -1)
    bin_indices[row_mask] = np.searchsorted(bin_edges, values, side="right") - 1
    return _Grid(x_label, [input_index], x, x[:, None], bin_indices, row_x, label_index=label_index)


def _build_categorical_grid(
    evaluation: PolicyEvaluation, feature: Feature, input_indices: list[int]
) -> _Grid:
    """Build a grid with one point and one bin for each of the most frequent levels of `feature`."""
    # The reference level has no indicator column if the model has an intercept.
    indicators = np.eye(len(feature.levels))[:, -len(input_indices) :]
    row_levels = (indicators.T.argmax(axis=1) @ evaluation.inputs[input_indices]).astype(int)
    level_counts = np.bincount(row_levels, minlength=len(indicators))
    plotted_levels = np.sort(np.argsort(-level_counts, kind="stable")[:MAX_LEVEL_COUNT])
    bin_by_level = np.full(len(indicators), -1)
    bin_by_level[plotted_levels] = np.arange(len(plotted_levels))
    bin_indices = bin_by_level[row_levels]
    return _Grid(
        x_label=feature.name,
        input_indices=input_indices,
        x=np.arange(len(plotted_levels), dtype=float),
        input_values=indicators[plotted_levels],
        bin_indices=bin_indices,
        row_x=bin_indices.astype(float),
        levels=tuple(feature.levels[level] for level in plotted_levels),
    )


def _compute_curves(evaluation: PolicyEvaluation, grid: _Grid, component_index: int) -> list[ResponseCurve]:
    """Compute the curve on `grid` for each plotted label or column of one action component."""
    rows = np.flatnonzero(grid.bin_indices >= 0)
    rows = rows[sample_rows(len(rows), AVERAGED_ROW_COUNT)]
    sample, inputs, grid_predictions = evaluation.dataset.select_rows(rows), evaluation.inputs[:, rows], []
    for input_values in grid.input_values:
        inputs[grid.input_indices] = input_values[:, None]
        grid_predictions.append(evaluation.predict_components(sample, inputs)[component_index])
    predictions = np.stack(grid_predictions, axis=-1)  # (column, row, grid point)
    observed = evaluation.observed[component_index]
    residuals = observed - evaluation.predicted[component_index]

    component = evaluation.dataset.actions[component_index]
    if isinstance(component, DiscreteAction):
        names, columns = component.labels, _select_labels(observed, grid)
    else:
        names, columns = component.names, list(range(min(len(component.names), MAX_ACTION_COUNT)))
    curves = []
    for column in columns:
        y = predictions[column].mean(axis=0)
        individual_curves = np.zeros((0, len(y)))
        if not evaluation.is_linear:
            individual_curves = predictions[column, sample_rows(len(rows), INDIVIDUAL_CURVE_COUNT)]
        bin_x, mean_residuals, standard_errors = _aggregate_residuals(
            grid, residuals[column], evaluation.cluster_indices
        )
        bin_y = np.interp(bin_x, grid.x, y) + mean_residuals
        curves.append(
            ResponseCurve(names[column], grid.x, y, individual_curves, bin_x, bin_y, standard_errors)
        )
    return curves


def _select_labels(indicators: FloatArray, grid: _Grid) -> list[int]:
    """Return the indices of the labels to plot, given `indicators` of shape (label_count, row_count)."""
    if grid.label_index is not None:
        return [grid.label_index]
    if len(indicators) == 2:
        return [1]
    return sorted(np.argsort(-indicators.sum(axis=1), kind="stable")[:MAX_CURVE_COUNT].tolist())


def _aggregate_residuals(
    grid: _Grid, residuals: FloatArray, cluster_indices: IndexArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each non-empty bin's mean x, its mean residual, and the standard error of that mean."""
    is_binned = grid.bin_indices >= 0
    cell_indices = (grid.bin_indices * CLUSTER_COUNT + cluster_indices)[is_binned]
    cell_count = (grid.bin_indices.max() + 1) * CLUSTER_COUNT
    cell_sums = [
        np.bincount(cell_indices, values[is_binned], cell_count).reshape(-1, CLUSTER_COUNT)
        for values in (np.ones(len(residuals)), grid.row_x, residuals, residuals**2)
    ]
    is_nonempty = cell_sums[0].any(axis=1)
    cell_sizes, x_sums, residual_sums, square_sums = (sums[is_nonempty] for sums in cell_sums)
    bin_sizes = cell_sizes.sum(axis=1)
    means = residual_sums.sum(axis=1) / bin_sizes
    # Residuals can be autocorrelated, so use the larger of the cluster-robust and the i.i.d. variance.
    clustered_squares = ((residual_sums - cell_sizes * means[:, None]) ** 2).sum(axis=1)
    independent_squares = square_sums.sum(axis=1) - bin_sizes * means**2
    standard_errors = np.sqrt(np.maximum(clustered_squares, independent_squares)) / bin_sizes
    return x_sums.sum(axis=1) / bin_sizes, means, standard_errors
