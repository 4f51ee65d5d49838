"""Standardisation of per-action inputs, relative to the reference label."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from polspace.data.chunked import AnyDataset
from polspace.data.dataset import Dataset, DiscreteAction, FloatArray
from polspace.models.design_matrix import RELATIVE_ROUNDING_ERROR, iter_batches


@dataclass(frozen=True)
class ValueScaling:
    """The location and scale of the per-action inputs of one discrete action."""

    center: FloatArray
    """Shape (input_count, label_count). It is 0 for a model without an intercept."""
    scale: FloatArray
    """The root mean square deviation between the available labels, of shape (input_count,)."""
    multiplier: FloatArray
    """1 / `scale`, or 0 for an input that never differs between the available labels."""

    @classmethod
    def from_log(cls, log: AnyDataset, action: DiscreteAction) -> Self:
        """Estimate the scaling of `action.values` from all rows of `log`."""
        if action.values is None:
            return cls(np.zeros((0, len(action.labels))), np.ones(0), np.ones(0))
        sums, available_counts = log.map_reduce(_sum_values)
        center = log.sample.has_constant * sums / available_counts
        centered_squares, raw_squares = log.map_reduce(partial(_sum_squares, center))
        is_varying = centered_squares > (10 * RELATIVE_ROUNDING_ERROR) ** 2 * raw_squares
        scale = np.where(is_varying, np.sqrt(centered_squares / log.row_count / len(action.labels)), 1.0)
        return cls(center, scale, is_varying / scale)

    def __call__(self, action: DiscreteAction) -> FloatArray:
        """Return the scaled inputs minus the reference label's: (label_count − 1, input_count, row_count)."""
        relative_values = np.empty((len(action.labels) - 1, len(self.multiplier), len(action.action_index)))
        if not self.center.size:
            return relative_values
        for rows in iter_batches(len(action.action_index), self.center.size):
            values = _center_over_labels(action, rows, self.center)
            values *= self.multiplier[:, None, None]
            np.subtract(values[:, 1:], values[:, :1], out=relative_values[..., rows].swapaxes(0, 1))
        return relative_values


def _center_over_labels(action: DiscreteAction, rows: slice, center: FloatArray) -> FloatArray:
    """Subtract each row's mean over the available labels, since only differences affect a softmax."""
    assert action.values is not None
    values = action.values[..., rows] - center[..., None]
    if action.availability_mask is None:
        values -= values.mean(axis=1, keepdims=True)
        return values
    availability_mask = action.availability_mask[:, rows]
    values *= availability_mask
    values -= values.sum(axis=1, keepdims=True) / availability_mask.sum(axis=0)
    return values * availability_mask


def _get_action_and_values(dataset: Dataset) -> tuple[DiscreteAction, FloatArray]:
    (action,) = dataset.actions
    assert isinstance(action, DiscreteAction)
    assert action.values is not None
    return action, action.values


def _sum_values(dataset: Dataset, first_row_index: int) -> tuple[FloatArray, FloatArray]:
    action, values = _get_action_and_values(dataset)
    available_counts = (
        np.array(dataset.row_count)
        if action.availability_mask is None
        else action.availability_mask.sum(axis=1)
    )
    return values.sum(axis=2), available_counts.astype(float)


def _sum_squares(center: FloatArray, dataset: Dataset, first_row_index: int) -> tuple[FloatArray, FloatArray]:
    action, values = _get_action_and_values(dataset)
    squares = np.zeros(len(values))
    for rows in iter_batches(dataset.row_count, center.size):
        differences = _center_over_labels(action, rows, center)
        squares += np.vecdot(differences, differences).sum(axis=1)
    return squares, np.vecdot(values, values).sum(axis=1)
