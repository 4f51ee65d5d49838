"""The standardised design matrix and its cross-products, computed in batches that fit the CPU cache."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from polspace.data.chunked import AnyDataset
from polspace.data.dataset import BoolArray, ContinuousAction, Dataset, FloatArray
from polspace.data.reduction import split_rows, sum_terms
from polspace.data.sampling import sample_rows
from polspace.errors import InputError
from polspace.parallel import threads

BATCH_CELL_COUNT = 250_000
"""The floats in one batch's working arrays. They fit the cache, and threads seldom wait for the GIL."""
RELATIVE_ROUNDING_ERROR = 1e-14
"""A standard deviation below this fraction of the mean is rounding error, not variation."""


def iter_batches(stop: int, values_per_row: int, start: int = 0, min_row_count: int = 256) -> Iterator[slice]:
    """Split the rows from `start` to `stop` into slices whose working arrays fit the cache.

    Each slice but the last has at least `min_row_count` rows.
    """
    batch_length = max(BATCH_CELL_COUNT // values_per_row // 16 * 16, min_row_count)
    return (
        slice(batch_start, min(batch_start + batch_length, stop))
        for batch_start in range(start, stop, batch_length)
    )


def find_binary_columns(series: FloatArray) -> BoolArray:
    """Return whether each of `series`, of shape (column_count, row_count), has at most two values."""
    return (
        (series == series.min(axis=1, keepdims=True)) | (series == series.max(axis=1, keepdims=True))
    ).all(1)


def standardize(series: FloatArray) -> FloatArray:
    """Scale each row of `series`, of shape (column_count, row_count), to mean 0 and variance 1.

    A constant series becomes 0.
    """
    centered = series - series[:, :1]
    centered -= centered.mean(axis=1, keepdims=True)
    std = np.sqrt(np.vecdot(centered, centered) / series.shape[1])[:, None]
    return centered / np.where(std > 0, std, 1.0)


@dataclass(frozen=True)
class Scaling:
    """The map (value − center)·multiplier from any rows of a log to their design matrix.

    Each array has one entry per design column: the constant, the inputs, then the continuous actions.
    """

    center: FloatArray
    multiplier: FloatArray
    """1 / standard deviation, or 0 for a column that does not vary."""
    shift: FloatArray
    """An approximation of `center` that is 0 for the indicators of wide categories, so they stay sparse."""

    def build_sparse_inputs(self, dataset: Dataset) -> FloatArray:
        """Return the constant and the inputs of `dataset` as `SparseInputs`, typed as an array."""
        mean = ((self.center - self.shift) * self.multiplier)[: 1 + len(dataset.columns)]
        return _build_sparse_inputs(dataset, dataset.stored_inputs[:0], self.shift, self.multiplier, mean)

    def __call__(self, dataset: Dataset, dtype: type = float) -> FloatArray:
        """Return the dense design matrix of `dataset`, of shape (design_column_count, row_count)."""
        matrix: FloatArray = np.empty((len(self.center), dataset.row_count), dtype)

        def fill_span(span: slice) -> None:
            for rows in iter_batches(span.stop, len(matrix), span.start, min_row_count=4096):
                _write_shifted_rows(dataset, rows, self.center, matrix[:, rows])
                matrix[:, rows] *= self.multiplier.astype(dtype)[:, None]

        list(threads.map_in_threads(fill_span, split_rows(dataset.row_count, len(matrix))))
        return matrix


class DesignMatrix:
    """The design matrix: a constant, the standardised inputs, then any standardised continuous actions.

    A model without an intercept must not be centred, so its scales are root mean squares. The moments are
    those of the whole log, while `matrix` contains the rows of `log.sample`.

    Args:
        log: The decisions.

    Attributes:
        input_count: The number of design columns before the actions, including the constant.
        center: The mean of each design column; 0 for the constant and without an intercept.
        scale: The standard deviation of each design column; 1 where `is_varying` is False.
        moments: The mean cross-products of the standardised columns; 0 for a column that does not vary.

    Raises:
        InputError: The cross-products overflow.
    """

    def __init__(self, log: AnyDataset) -> None:
        self.log, self.row_count = log, log.row_count
        dataset, is_centered = log.sample, log.sample.has_constant
        self.input_count = 1 + len(dataset.columns)

        # Subtracting a typical value first preserves the precision of a column with an offset such as 1e9.
        shift = np.zeros(self.input_count + len(_get_continuous_actions(dataset)))
        with np.errstate(over="ignore", invalid="ignore"):
            if is_centered:
                sampled_rows = dataset.select_rows(sample_rows(dataset.row_count, 64))
                shift[1:] = np.vstack([sampled_rows.inputs, _get_continuous_actions(sampled_rows)]).mean(
                    axis=1
                )
                if dataset.stored_column_indices is not None:
                    shift[1 : self.input_count] *= [
                        source.level is None for source in dataset.sources[: self.input_count - 1]
                    ]
            moments = log.map_reduce(partial(_compute_cross_products, shift)) / self.row_count
        if not np.isfinite(moments).all():
            raise InputError(
                "A column holds values beyond 1e150. Rescale it, or declare them with `missing`."
            )

        mean = moments[0].copy() if is_centered else np.zeros(len(shift))
        mean[0] = 0.0
        moments -= np.outer(mean, mean)
        if is_centered:
            moments[0, 1:] = moments[1:, 0] = 0.0
        self.center: FloatArray = shift + mean
        std = np.sqrt(np.maximum(np.diag(moments), 0.0))
        self.is_varying = std > RELATIVE_ROUNDING_ERROR * np.abs(self.center)
        self.scale: FloatArray = np.where(self.is_varying, std, 1.0)
        multiplier = self.is_varying / self.scale
        self.scaling = Scaling(self.center, multiplier, shift)
        self.moments: FloatArray = moments * np.outer(multiplier, multiplier)
        """Mean cross-products of the standardised rows; all 0 for one that never varies."""

    @cached_property
    def matrix(self) -> FloatArray:
        """Shape (design_column_count, row_count). Lazy, as a Gaussian likelihood ratio never needs it."""
        return self.scaling(self.log.sample)

    @property
    def inputs(self) -> FloatArray:
        """The constant and the inputs, of shape (input_count, row_count)."""
        return self.matrix[: self.input_count]

    @property
    def actions(self) -> FloatArray:
        """The continuous actions, of shape (action_count, row_count)."""
        return self.matrix[self.input_count :]

    def build_user_unit_transform(self) -> FloatArray:
        """Return the matrix from weights on `inputs` to an intercept and weights in the user's units."""
        multiplier = self.scaling.multiplier[: self.input_count]
        transform = np.diag(multiplier)
        transform[0] -= self.center[: self.input_count] * multiplier
        return transform


def _get_continuous_actions(dataset: Dataset) -> FloatArray:
    return (
        dataset.actions[-1].values
        if isinstance(dataset.actions[-1], ContinuousAction)
        else dataset.stored_inputs[:0]
    )


def _write_shifted_rows(dataset: Dataset, rows: slice, shift: FloatArray, block: FloatArray) -> FloatArray:
    """Fill `block` with the constant, and with the inputs and actions of `rows` minus `shift`."""
    input_count = 1 + len(dataset.columns)
    block[0] = 1.0
    inputs = (
        dataset.stored_inputs[:, rows]
        if dataset.stored_column_indices is None
        else dataset.select_rows(rows).inputs
    )
    np.subtract(inputs, shift[1:input_count, None], out=block[1:input_count])
    np.subtract(_get_continuous_actions(dataset)[:, rows], shift[input_count:, None], out=block[input_count:])
    return block


def _build_sparse_inputs(
    dataset: Dataset, extra_columns: FloatArray, shift: FloatArray, multiplier: FloatArray, mean: FloatArray
) -> Any:
    from polspace.models.sparse import SparseInputs  # imports more of SciPy

    return SparseInputs.from_dataset(dataset, extra_columns, shift, multiplier, mean)


def _compute_cross_products(shift: FloatArray, dataset: Dataset, first_row_index: int) -> FloatArray:
    if dataset.stored_column_indices is not None:
        rows = _build_sparse_inputs(
            dataset, _get_continuous_actions(dataset), shift, np.ones(len(shift)), np.zeros(len(shift))
        )
        return rows.compute_gram(np.ones(dataset.row_count))

    @np.errstate(over="ignore", invalid="ignore")
    def sum_span(span: slice) -> FloatArray:
        products = np.zeros((len(shift), len(shift)))
        for rows in iter_batches(span.stop, len(shift), span.start, min_row_count=1024):
            block = _write_shifted_rows(dataset, rows, shift, np.empty((len(shift), rows.stop - rows.start)))
            products += block @ block.T
        return products

    return sum_terms(threads.map_in_threads(sum_span, split_rows(dataset.row_count, len(shift))))
