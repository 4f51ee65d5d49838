"""Deterministic sums over the rows of a log, computed one slice of rows at a time."""

from collections.abc import Callable, Iterable
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from polspace.data.dataset import FloatArray, IndexArray

SLICE_CELL_COUNT = 1_000_000
"""The number of values that one thread processes at a time. They fit in the shared CPU cache."""
MIN_SLICE_ROW_COUNT = 2000

type Moments = tuple[FloatArray, FloatArray]
"""A score (the gradient of the log-likelihood) and an information matrix."""


def split_rows(row_count: int, values_per_row: int, max_cell_count: int = SLICE_CELL_COUNT) -> list[slice]:
    """Split `row_count` rows into equal slices of at most about `max_cell_count` values.

    The slices do not depend on the number of cores, so neither does the rounding of a sum over them.
    """
    slice_count = max(-(-row_count // max(max_cell_count // (values_per_row + 4), MIN_SLICE_ROW_COUNT)), 1)
    if slice_count > 1:
        slice_count += slice_count % 2  # With an even count, two threads finish together.
    return [
        slice(*span)
        for span in pairwise(row_count * index // slice_count for index in range(slice_count + 1))
    ]


def sum_terms[T](terms: Iterable[T]) -> T:
    """Sum arrays, or tuples or dicts of arrays, element by element. The fixed order fixes the rounding."""
    return reduce(_add_terms, terms)


def _add_terms(left: Any, right: Any) -> Any:
    if isinstance(left, dict):
        return left | {
            key: _add_terms(left[key], term) if key in left else term for key, term in right.items()
        }
    return tuple(map(_add_terms, left, right, strict=True)) if isinstance(left, tuple) else left + right


def compute_block_moments_by_index(
    compute_moments: Callable[[list[int]], Moments], edges: IndexArray, row_count: int
) -> dict[int, Moments]:
    """Compute the moments of the blocks that overlap one chunk of rows.

    Args:
        compute_moments: Maps edges within the chunk to the stacked scores and information of the blocks
            between them.
        edges: The edges of all blocks of the log, relative to the chunk's first row.
        row_count: The number of rows of the chunk.

    Returns:
        The moments by block index. `sum_terms` merges a block that spans several chunks.
    """
    clipped_edges = np.clip(edges, 0, row_count)
    block_indices = np.flatnonzero(np.diff(clipped_edges))
    scores, information = compute_moments([*clipped_edges[block_indices].tolist(), row_count])
    return dict(zip(block_indices.tolist(), zip(scores, information, strict=True), strict=True))


def stack_block_moments(moments_by_block: dict[int, Moments]) -> Moments:
    """Stack the scores and the information matrices of the blocks along a new first axis."""
    scores, information = zip(*moments_by_block.values(), strict=True)
    return np.array(scores), np.array(information)


def call_likelihood_method[L, T](
    method: Callable[[L, FloatArray], T], parameters: FloatArray, likelihood: L, first_row_index: int
) -> T:
    """Return `method(likelihood, parameters)`. Unlike a lambda, a `partial` of this can be pickled."""
    return method(likelihood, parameters)
