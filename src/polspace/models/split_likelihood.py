"""A softmax likelihood as a sum over slices of rows, which threads or worker processes evaluate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

from polspace.data.chunked import MIN_SPARSE_RATIO, ChunkedDataset
from polspace.data.dataset import Dataset, FloatArray, IndexArray
from polspace.data.reduction import (
    call_likelihood_method,
    compute_block_moments_by_index,
    split_rows,
    stack_block_moments,
    sum_terms,
)
from polspace.models.multinomial_likelihood import SoftmaxLikelihood
from polspace.parallel import threads

type LikelihoodFactory = Callable[[Dataset, bool], SoftmaxLikelihood]
"""Builds the likelihood of a dataset, in float32 if the second argument is True."""
type SliceFunction = Callable[[SoftmaxLikelihood, int], Any]
"""Receives the likelihood of a slice of rows, and the index of its first row."""


@dataclass(frozen=True)
class SplitLikelihood:
    """The softmax likelihood of a whole log.

    Attributes:
        in_memory: The likelihood of all rows, or of `log.sample` if `log` is set.
        log: The chunked log, or None if all rows are in memory.
        build_likelihood: Applied to each slice of `log`.
        is_float32: A float32 pass takes half the time. It only guides the search: reported log-likelihoods
            are always float64.
    """

    in_memory: SoftmaxLikelihood
    log: ChunkedDataset | None = None
    build_likelihood: LikelihoodFactory | None = None
    is_float32: bool = False

    @property
    def row_count(self) -> int:
        return self.log.row_count if self.log else self.in_memory.row_count

    @property
    def total_weight(self) -> float:
        """The number of decisions that the rows represent."""
        return self.log.row_count if self.log else self.in_memory.total_weight

    def to_float32(self) -> Self:
        """Return the same likelihood, evaluated in float32."""
        converted = replace(self, is_float32=True)
        if not self.log:
            # Fill the cached property, so that each slice is converted only once.
            vars(converted)["_slices"] = list(
                threads.map_in_threads(lambda pair: (pair[0].to_float32(), pair[1]), self._slices)
            )
        return converted

    @cached_property
    def _slices(self) -> list[tuple[SoftmaxLikelihood, int]]:
        values_per_row = (
            self.in_memory.parameter_count
            if self.in_memory.is_dense
            else self.in_memory.parameter_count // (2 * MIN_SPARSE_RATIO)
        )
        return [
            (self.in_memory.select_rows(rows), rows.start)
            for rows in split_rows(self.in_memory.row_count, values_per_row)
        ]

    def _map_reduce(self, function: SliceFunction) -> Any:
        if self.log and self.build_likelihood:
            return self.log.map_reduce(
                partial(_apply_to_chunk, self.build_likelihood, self.is_float32, function)
            )
        return sum_terms(threads.map_in_threads(lambda pair: function(*pair), self._slices))

    def compute_log_likelihoods(self, theta: FloatArray) -> FloatArray:
        """Return the log-likelihood of each vector of `theta`, of shape (vector_count, parameter_count)."""
        return self._map_reduce(
            partial(call_likelihood_method, SoftmaxLikelihood.compute_log_likelihoods, theta)
        )

    def compute_gradients(self, theta: FloatArray) -> FloatArray:
        """Return the gradient for each vector of `theta`, in the shape of `theta`."""
        return self._map_reduce(partial(call_likelihood_method, SoftmaxLikelihood.compute_gradients, theta))

    def compute_derivatives(self, theta: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        """Return the log-likelihood, its gradient and the information matrix at one vector `theta`."""
        return self._map_reduce(partial(call_likelihood_method, SoftmaxLikelihood.compute_derivatives, theta))

    def compute_block_moments(self, theta: FloatArray, edges: IndexArray) -> tuple[FloatArray, FloatArray]:
        """Return the gradient and the information at `theta` of each block between consecutive `edges`."""
        return stack_block_moments(self._map_reduce(partial(_compute_block_moments, theta, edges)))

    @cached_property
    def sufficient_statistic(self) -> FloatArray:
        """The sufficient statistic. For a chunked log only its magnitude is needed, so it is estimated."""
        if self.log:
            return self.in_memory.sufficient_statistic * (self.row_count / self.in_memory.row_count)
        return sum_terms(likelihood.sufficient_statistic for likelihood, _ in self._slices)


def _apply_to_chunk(
    build_likelihood: LikelihoodFactory,
    is_float32: bool,
    function: SliceFunction,
    dataset: Dataset,
    first_row_index: int,
) -> Any:
    return function(build_likelihood(dataset, is_float32), first_row_index)


def _compute_block_moments(
    theta: FloatArray, edges: IndexArray, likelihood: SoftmaxLikelihood, first_row_index: int
) -> Any:
    return compute_block_moments_by_index(
        lambda chunk_edges: likelihood.compute_block_derivatives(theta, chunk_edges)[1:],
        edges - first_row_index,
        likelihood.row_count,
    )
