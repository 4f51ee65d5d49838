"""A sparse design matrix for wide categories, whose products cost a few operations per row."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from polspace.data.dataset import Dataset, FloatArray, IndexArray


@dataclass(frozen=True)
class SparseInputs:
    """A substitute for an array of shape (column_count, row_count): sparse values minus each column's `mean`.

    It implements only the operations that `SoftmaxLikelihood` applies. The first column is the constant.
    """

    values: FloatArray
    """Shape (row_count, slot_count)."""
    column_indices: NDArray[np.int32]
    """The column index of each value, in the same shape."""
    mean: FloatArray
    """Shape (column_count,). It is subtracted implicitly, which preserves the sparsity."""
    transposed: bool = False

    __array_ufunc__ = None  # so that NumPy leaves `array @ self` to this class

    @classmethod
    def from_dataset(
        cls,
        dataset: Dataset,
        extra_columns: FloatArray,
        shift: FloatArray,
        multiplier: FloatArray,
        mean: FloatArray,
    ) -> Self:
        """Build the matrix (values − shift)·multiplier − mean.

        Args:
            dataset: A dataset in sparse storage.
            extra_columns: Dense columns to append, of shape (extra_count, row_count).
            shift: Shape (column_count,). It must be 0 for each indicator.
            multiplier: Shape (column_count,).
            mean: Shape (column_count,).
        """
        assert dataset.stored_column_indices is not None
        slot_count = 1 + len(dataset.stored_inputs)
        values = np.ones((dataset.row_count, slot_count + len(extra_columns)))
        column_indices = np.zeros(values.shape, np.int32)
        values[:, 1:slot_count] = dataset.stored_inputs.T
        column_indices[:, 1:slot_count] = dataset.stored_column_indices.T + 1
        values[:, slot_count:] = extra_columns.T
        column_indices[:, slot_count:] = np.arange(len(mean) - len(extra_columns), len(mean))
        values -= shift[column_indices]
        values *= multiplier[column_indices]
        return cls(values, column_indices, mean)

    def __len__(self) -> int:
        return len(self.mean)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def T(self) -> Self:
        return replace(self, transposed=True)

    def astype(self, dtype: DTypeLike, copy: bool) -> Self:
        return replace(self, values=self.values.astype(dtype), mean=self.mean.astype(dtype))

    def __getitem__(self, key: tuple[slice, slice | IndexArray]) -> Self:
        return replace(self, values=self.values[key[1]], column_indices=self.column_indices[key[1]])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> FloatArray:
        return self._matrix.T.toarray(order="C") - self.mean[:, None]

    def __rmatmul__(self, left: FloatArray) -> FloatArray:
        if self.transposed:
            sums = (self._matrix.T @ left.T).T
            return sums - np.outer(sums[:, 0], self.mean)
        weights = left.T.copy()
        weights[0] -= left @ self.mean
        return np.ascontiguousarray((self._matrix @ weights).T)

    def compute_gram(self, weights: FloatArray) -> FloatArray:
        """Return X·diag(weights)·X′, of shape (column_count, column_count), for one weight per row."""
        weighted, column_count = self.values * weights[:, None], len(self)
        # A slot that has the same column index in every row is a dense column.
        is_dense_slot = (self.column_indices == self.column_indices[0]).all(axis=0)
        gram = np.zeros((column_count, column_count))
        dense_columns = self.column_indices[0, is_dense_slot]
        for slot in np.flatnonzero(~is_dense_slot):
            flat_indices = (
                self.column_indices[:, ~is_dense_slot] + column_count * self.column_indices[:, slot, None]
            )
            products = weighted[:, ~is_dense_slot] * self.values[:, slot, None]
            gram += np.bincount(flat_indices.ravel(), products.ravel(), column_count**2).reshape(
                column_count, column_count
            )
        gram[:, dense_columns] = dense_block = self._matrix.T @ weighted[:, is_dense_slot]
        gram[dense_columns] = dense_block.T
        mean_correction = np.outer(gram[0] - gram[0, 0] / 2 * self.mean, self.mean)
        return gram - mean_correction - mean_correction.T

    @cached_property
    def _matrix(self) -> Any:
        row_count, slot_count = self.values.shape
        row_starts = np.arange(0, row_count * slot_count + 1, slot_count, dtype=np.int32)
        return sparse.csr_array(
            (self.values.ravel(), self.column_indices.ravel(), row_starts), (row_count, len(self))
        )
