"""Building the JSON document of a cloned policy. docs/cloning.md specifies the format."""

from typing import Any

import numpy as np

from polspace.data.dataset import ContinuousAction, Dataset, DiscreteAction, FloatArray
from polspace.models.predictor import (
    NetworkTerm,
    Predictor,
    get_input_indices,
    get_output_spans,
    stack_inputs,
)

FORMAT_NAME = "polspace policy"
FORMAT_VERSION = 1


def build_document(dataset: Dataset, feature_indices: list[int], predictor: Predictor) -> dict[str, Any]:
    """Describe a fitted policy with JSON-compatible values.

    Args:
        dataset: The decisions that `predictor` was fitted to.
        feature_indices: The features of `dataset` that `predictor` depends on.
        predictor: The fitted policy.
    """
    row_indices = [
        row for index in feature_indices for row in get_input_indices(dataset, dataset.features[index])
    ]
    sources = [dataset.sources[row] for row in row_indices]
    outputs = predictor.compute_outputs(stack_inputs(dataset))
    # Per-action inputs follow the ordinary columns, with one row for each label of the action.
    column_count, label_count = len(dataset.columns), len(getattr(dataset.actions[0], "labels", ()))
    levels_by_column: dict[str | None, dict[str, None]] = {}  # the inner dicts are ordered sets
    for source in sources:
        if source.levels:
            levels_by_column.setdefault(source.column, {}).update(dict.fromkeys(source.levels))
    return {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "rows": [
            {
                "column": source.column,
                "level": source.level,
                "action": (row - column_count) % label_count if row >= column_count else None,
            }
            for row, source in zip(row_indices, sources, strict=True)
        ],
        "levels": {column: list(levels) for column, levels in levels_by_column.items()},
        "actions": [
            _describe_discrete_action(component)
            if isinstance(component, DiscreteAction)
            else _describe_continuous_action(component, outputs[output_slice])
            for component, output_slice in zip(dataset.actions, get_output_spans(dataset), strict=True)
        ],
        "order": list(dataset.action_order),
        "slopes": predictor.slopes[:, row_indices].tolist(),
        "constant": predictor.constant.tolist(),
        "network": None if predictor.network_term is None else _describe_network(predictor.network_term),
    }


def _describe_network(network: NetworkTerm) -> dict[str, Any]:
    return {
        "hidden": list(network.layout.hidden),
        "weights": network.weights.tolist(),
        "centre": network.centre.tolist(),
        "scale": network.scale.tolist(),
        "gains": network.gains.tolist(),
    }


def _describe_discrete_action(action: DiscreteAction) -> dict[str, Any]:
    labels = _restore_label_types(list(action.labels))
    return {"names": [action.name], "labels": labels, "available": list(action.mask_columns) or None}


def _restore_label_types(labels: list[str]) -> list[Any]:
    """Convert `labels` back to booleans, integers or finite floats, if all of them were of that type."""
    if set(labels) == {"false", "true"}:
        return [label == "true" for label in labels]
    for number_type in (int, float):
        try:
            numbers = [number_type(label) for label in labels]
        except ValueError:
            continue
        is_lossless = all(
            label in (str(number), f"{number:g}") for label, number in zip(labels, numbers, strict=True)
        )
        if is_lossless and np.isfinite(np.array(labels, float)).all():
            return numbers
    return labels


def _describe_continuous_action(action: ContinuousAction, means: FloatArray) -> dict[str, Any]:
    """Estimate the clipping limits, and a square root of the residual covariance about `means`.

    `means` has the shape of `action.values`, (dimension_count, row_count).
    """
    limits = [
        [values.min().item(), values.max().item()] if is_clipped else None
        for values, is_clipped in zip(action.values, action.clipped_fractions, strict=True)
    ]
    residuals = action.values - [
        np.clip(mean, *(bounds or (None, None))) for mean, bounds in zip(means, limits, strict=True)
    ]
    eigenvalues, eigenvectors = np.linalg.eigh(residuals @ residuals.T / residuals.shape[1])
    return {
        "names": list(action.names),
        "noise": (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))).tolist(),
        "limits": limits,
    }
