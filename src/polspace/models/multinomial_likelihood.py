"""The softmax log-likelihood and its derivatives, for many parameter vectors in one pass over the rows.

Label 0 is the reference. A parameter vector θ holds the weights β_k of each other label k on the inputs x,
then one shared weight in γ for each per-action input v (the conditional logit of McFadden, 1974):

    η_k = β_k′x + γ′v_k, with η_0 = 0
    ℓ(θ) = Σ_rows (η_chosen − log Σ_k exp η_k) = θ′s − Σ_rows log Σ_k exp η_k

Here s is the sufficient statistic, and the sum over k includes only the available labels.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from polspace.data.dataset import FloatArray, IndexArray
from polspace.data.sampling import sample_rows
from polspace.models.design_matrix import iter_batches

MAX_SAFE_LOGIT = 70.0
"""Up to this logit a sum of exponentials is finite, even in float32."""
MIN_SPARSE_BATCH_ROW_COUNT = 16_384
FACTORS_PER_LOG = 8
"""In float64 the product of this many such sums is also finite, and needs only one logarithm."""


@dataclass(frozen=True)
class SoftmaxLikelihood:
    """The log-likelihood of rows in memory. `logit_count` is the number of labels minus 1."""

    inputs: FloatArray
    """Shape (input_count, row_count). May be `SparseInputs`."""
    values: FloatArray
    """Per-action inputs minus the reference label's, of shape (logit_count, per_action_count, row_count)."""
    logit_mask: FloatArray | None
    """Added to the logits: −∞ where a label is unavailable, else 0. Shape (label_count, row_count)."""
    action_index: IndexArray
    """The chosen label of each row."""
    row_weights: FloatArray | None = None
    """The number of decisions that each row represents. None means 1."""

    @property
    def row_count(self) -> int:
        return len(self.action_index)

    @property
    def total_weight(self) -> float:
        """The number of decisions that the rows represent."""
        return self.row_count if self.row_weights is None else float(self.row_weights.sum())

    @property
    def logit_count(self) -> int:
        return len(self.values)

    @property
    def parameter_count(self) -> int:
        return self.logit_count * len(self.inputs) + self.values.shape[1]

    @property
    def is_dense(self) -> bool:
        return isinstance(self.inputs, np.ndarray)

    def select_rows(self, rows: slice | IndexArray, row_weights: FloatArray | None = None) -> Self:
        """Return the likelihood of `rows`, with new `row_weights` if they are given."""
        if row_weights is None and self.row_weights is not None:
            row_weights = self.row_weights[rows]
        logit_mask = None if self.logit_mask is None else self.logit_mask[:, rows]
        skip_copy = not self.is_dense or (isinstance(rows, slice) and rows.step is None)
        inputs = self.inputs[:, rows] if skip_copy else np.ascontiguousarray(self.inputs[:, rows])
        return type(self)(inputs, self.values[..., rows], logit_mask, self.action_index[rows], row_weights)

    def to_float32(self) -> Self:
        """Return the same likelihood with float32 arrays."""
        converted = replace(
            self,
            inputs=self.inputs.astype("f", copy=False),
            values=self.values.astype("f", copy=False),
            logit_mask=None if self.logit_mask is None else self.logit_mask.astype("f", copy=False),
            row_weights=None if self.row_weights is None else self.row_weights.astype("f", copy=False),
        )
        # Fill the cached property with the float64 value.
        vars(converted)["sufficient_statistic"] = self.sufficient_statistic
        return converted

    def collapse_duplicates(self) -> Self:
        """Merge duplicate rows into weighted rows, or return `self` if duplicates are rare."""
        if self.row_count < 700 or not self.is_dense:
            return self
        sample_hashes = self.select_rows(sample_rows(self.row_count, 1000))._hash_rows()
        if len(np.unique(sample_hashes)) > 0.85 * len(sample_hashes):
            return self
        _, first_indices, group_indices, row_weights = np.unique(
            self._hash_rows(), return_index=True, return_inverse=True, return_counts=True
        )
        representatives = first_indices[group_indices]
        is_exact = all((field[representatives] == field).all() for field in self._list_row_fields())
        return (
            self.select_rows(first_indices, row_weights.astype(float))
            if is_exact and len(first_indices) < 0.7 * self.row_count
            else self
        )

    def _list_row_fields(self) -> list[FloatArray]:
        """Return the arrays, each of shape (row_count,), in which duplicate rows must be equal."""
        masks = [] if self.logit_mask is None else list(np.exp(self.logit_mask))
        return [
            self.action_index.astype(float),
            *self.inputs,
            *self.values.reshape(-1, self.row_count),
            *masks,
        ]

    def _hash_rows(self) -> FloatArray:
        fields = self._list_row_fields()
        return sum(
            (np.log(index + np.pi) * field for index, field in enumerate(fields)), np.zeros(self.row_count)
        )

    def get_indicators(self, rows: slice) -> FloatArray:
        """Return the one-hot action without the reference label, of shape (logit_count, row_count)."""
        return (self.action_index[rows] == np.arange(1, self.logit_count + 1)[:, None]).astype(
            self.inputs.dtype
        )

    def _sum_weighted_inputs(self, weights: FloatArray, rows: slice) -> FloatArray:
        """Map `weights`, (logit_count, vector_count, row_count), to sums, (vector_count, parameter_count)."""
        vector_count = weights.shape[1]
        input_sums = weights.reshape(self.logit_count * vector_count, -1) @ self.inputs[:, rows].T
        input_sums = (
            input_sums.reshape(self.logit_count, vector_count, -1).swapaxes(0, 1).reshape(vector_count, -1)
        )
        if not self.values.size:
            return input_sums
        return np.hstack([input_sums, (weights @ self.values[..., rows].mT).sum(axis=0)])

    def _apply_row_weights(self, values: FloatArray, rows: slice) -> FloatArray:
        return values if self.row_weights is None else values * self.row_weights[rows]

    @cached_property
    def sufficient_statistic(self) -> FloatArray:
        """The sum of the chosen labels' inputs, of shape (parameter_count,)."""
        statistic = np.zeros(self.parameter_count)
        for rows in self._iter_batches(len(self.inputs)):
            statistic += self._sum_weighted_inputs(
                self._apply_row_weights(self.get_indicators(rows), rows)[:, None], rows
            )[0]
        return statistic

    def compute_logits(self, theta: FloatArray, rows: slice) -> FloatArray:
        """Return the logits η of `rows`, of shape (logit_count, vector_count, row_count).

        Args:
            theta: Shape (vector_count, parameter_count).
            rows: The rows to evaluate.
        """
        shared_start = self.logit_count * len(self.inputs)
        theta = theta.astype(self.inputs.dtype, copy=False)
        label_weights = theta[:, :shared_start].reshape(len(theta), self.logit_count, -1).swapaxes(0, 1)
        logits = label_weights.reshape(-1, len(self.inputs)) @ self.inputs[:, rows]
        logits = logits.reshape(self.logit_count, len(theta), -1)
        if self.values.size:
            logits += theta[:, shared_start:] @ self.values[..., rows]
        return logits

    def _compute_odds(
        self, theta: FloatArray, rows: slice
    ) -> tuple[FloatArray, FloatArray, FloatArray | None]:
        """Return exp(η − shift) without the reference label, the sum over all labels, and the shift.

        The shift prevents overflow, and is None if that is unnecessary.
        """
        odds = self.compute_logits(theta, rows)
        shift: FloatArray | None = None
        reference_odds: FloatArray | float = 1.0
        if self.logit_mask is not None or odds.max() > MAX_SAFE_LOGIT:
            logit_mask = (
                np.zeros((self.logit_count + 1, 1), odds.dtype)
                if self.logit_mask is None
                else self.logit_mask[:, rows]
            )
            odds += logit_mask[1:, None]
            shift = np.maximum(odds.max(axis=0), logit_mask[0])
            odds -= shift
            reference_odds = np.exp(logit_mask[0] - shift)
        np.exp(odds, out=odds)
        normalizer = odds[0] + reference_odds
        for label_odds in odds[1:]:
            normalizer += label_odds
        return odds, normalizer, shift

    def _sum_log_normalizers(
        self, normalizer: FloatArray, shift: FloatArray | None, rows: slice
    ) -> FloatArray:
        if (
            self.row_weights is None
            and shift is None
            and normalizer.dtype == float
            and not normalizer.shape[1] % FACTORS_PER_LOG
        ):
            return np.log(normalizer.reshape(len(normalizer), FACTORS_PER_LOG, -1).prod(axis=1)).sum(axis=1)
        logs = np.log(normalizer) if shift is None else np.log(normalizer) + shift
        return self._apply_row_weights(logs, rows).sum(axis=1, dtype=float)

    def compute_probabilities(self, theta: FloatArray, rows: slice) -> FloatArray:
        """Return the probability of each label but the reference. The shapes are as for `compute_logits`."""
        odds, normalizer, _ = self._compute_odds(theta, rows)
        odds /= normalizer
        return odds

    def _iter_batches(self, values_per_row: int) -> Iterator[slice]:
        # With many inputs, a small batch would spend more time on its results than on its rows.
        min_row_count = (
            min(max(2 * len(self.inputs), 256), 2048) if self.is_dense else MIN_SPARSE_BATCH_ROW_COUNT
        )
        return iter_batches(
            self.row_count,
            max(values_per_row * self.inputs.dtype.itemsize // 8, 1),
            min_row_count=min_row_count,
        )

    def compute_log_likelihoods(self, theta: FloatArray) -> FloatArray:
        """Return ℓ for each vector of `theta`, which has the shape (vector_count, parameter_count)."""
        log_likelihoods = theta @ self.sufficient_statistic
        for rows in self._iter_batches(len(theta) * (self.logit_count + 1) + len(self.inputs) // 2):
            log_likelihoods -= self._sum_log_normalizers(*self._compute_odds(theta, rows)[1:], rows)
        return log_likelihoods

    def compute_gradients(self, theta: FloatArray) -> FloatArray:
        """Return the gradient of ℓ for each vector of `theta`, in the shape of `theta`."""
        gradient = np.tile(self.sufficient_statistic, (len(theta), 1))
        theta = theta.astype(self.inputs.dtype)
        for rows in self._iter_batches(len(theta) * (self.logit_count + 1) + len(self.inputs) // 2):
            gradient -= self._sum_weighted_inputs(
                self._apply_row_weights(self.compute_probabilities(theta, rows), rows), rows
            )
        return gradient

    def compute_derivatives(self, theta: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        """Return ℓ, its gradient and the information matrix at one vector `theta`."""
        log_likelihood, gradient, information = self.compute_block_derivatives(theta, [0, self.row_count])
        return log_likelihood, gradient[0], information[0]

    def compute_block_derivatives(
        self, theta: FloatArray, edges: list[int]
    ) -> tuple[float, FloatArray, FloatArray]:
        """Return ℓ, and the gradient and the information of each block of rows.

        With the one-hot action y, the probabilities p and the Jacobian J = ∂η/∂θ of a row:

            gradient = Σ_rows J′(y − p)
            information = Σ_rows J′(diag(p) − pp′)J

        Args:
            theta: Shape (parameter_count,).
            edges: Increasing row indices from 0 to `row_count` that delimit the blocks.

        Returns:
            The total log-likelihood, and arrays of the shapes (block_count, parameter_count) and
            (block_count, parameter_count, parameter_count).
        """
        input_count = len(self.inputs)
        logit_count = self.logit_count
        per_action_count = self.values.shape[1]
        block_count = len(edges) - 1
        first, second, _ = _get_pair_indices(logit_count)
        is_diagonal, shared_start = (first == second)[:, None], logit_count * input_count
        log_likelihood = float(theta @ self.sufficient_statistic)
        use_input_pairs = len(first) > input_count and self.is_dense
        product_sums = np.zeros(
            (block_count, len(first), len(_get_pair_indices(input_count)[0]))
            if use_input_pairs
            else (block_count, len(first) * input_count, input_count)
        )
        gradient = np.zeros((block_count, self.parameter_count))
        information = np.zeros((block_count, self.parameter_count, self.parameter_count))
        for rows in self._iter_batches(sum(product_sums.shape[1:]) // (1 if use_input_pairs else 2)):
            inputs, values = self.inputs[:, rows], self.values[..., rows]
            odds, normalizer, shift = self._compute_odds(theta[None], rows)
            log_likelihood -= self._sum_log_normalizers(normalizer, shift, rows)[0]
            probability = odds[:, 0] / normalizer
            # Products of tiny probabilities are subnormal, which is many times slower to compute.
            probability *= probability > np.finfo(probability.dtype).eps ** 2
            expected = self._apply_row_weights(probability, rows)
            residual = self._apply_row_weights(self.get_indicators(rows), rows) - expected
            hessian_weights = expected[first] * (is_diagonal - probability[second])
            sum_products = _prepare_block_products(hessian_weights, inputs, use_input_pairs)
            if per_action_count:
                weighted_deviations = values - np.einsum("ar,avr->vr", probability, values)
                weighted_deviations *= expected[:, None]
            for block_index in range(bisect_right(edges, rows.start) - 1, bisect_left(edges, rows.stop)):
                span = slice(max(edges[block_index] - rows.start, 0), edges[block_index + 1] - rows.start)
                product_sums[block_index] += sum_products(span)
                gradient[block_index, :shared_start] += (residual[:, span] @ inputs[:, span].T).ravel()
                if per_action_count:
                    gradient[block_index, shared_start:] += (values[..., span] @ residual[:, span, None]).sum(
                        axis=0
                    )[:, 0]
                    information[block_index, :shared_start, shared_start:] += (
                        inputs[:, span] @ weighted_deviations[..., span].mT
                    ).reshape(shared_start, per_action_count)
                    information[block_index, shared_start:, shared_start:] += (
                        values[..., span] @ weighted_deviations[..., span].mT
                    ).sum(axis=0)
        product_sums = (
            product_sums[..., _get_pair_indices(input_count)[2]]
            if use_input_pairs
            else product_sums.reshape(block_count, -1, input_count, input_count)
        )
        label_blocks = product_sums[:, _get_pair_indices(logit_count)[2]]
        information[:, :shared_start, :shared_start] = label_blocks.swapaxes(2, 3).reshape(
            block_count, shared_start, shared_start
        )
        information[:, shared_start:, :shared_start] = information[:, :shared_start, shared_start:].mT
        return log_likelihood, gradient, information


@cache
def _get_pair_indices(count: int) -> tuple[IndexArray, IndexArray, IndexArray]:
    """Return both members of each unordered pair below `count`, and the matrix of each pair's index."""
    first, second = np.tril_indices(count)
    pair_indices = np.empty((count, count), np.intp)
    pair_indices[first, second] = pair_indices[second, first] = np.arange(len(first))
    return first, second, pair_indices


def _prepare_block_products(
    hessian_weights: FloatArray, inputs: Any, use_input_pairs: bool
) -> Callable[[slice], FloatArray]:
    """Return a function that sums hessian_weight × input × input over a slice of rows.

    `use_input_pairs` multiplies the inputs first, which is cheaper if there are more label pairs than inputs.
    """
    if not isinstance(inputs, np.ndarray):
        return lambda span: np.vstack(
            [inputs[:, span].compute_gram(weights[span]) for weights in hessian_weights]
        )
    if use_input_pairs:
        first, second, _ = _get_pair_indices(len(inputs))
        left, right = hessian_weights, inputs[first] * inputs[second]
    elif len(hessian_weights) == 1:
        # BLAS computes the product of a matrix and its own transpose in half the time.
        left = right = inputs * np.sqrt(np.maximum(hessian_weights, 0))
    else:
        left, right = (hessian_weights[:, None] * inputs).reshape(-1, inputs.shape[1]), inputs
    return lambda span: left[:, span] @ right[:, span].T
