"""Row subsampling. Every function returns row indices, so it applies to any array or dataset."""

import numpy as np

from polspace.data.dataset import IndexArray


def sample_rows(row_count: int, max_row_count: int) -> slice:
    """Select at most `max_row_count` of `row_count` rows with a fixed stride.

    The stride is odd, so that it does not alias with trials that alternate between two conditions.
    """
    return slice(0, row_count, -(-row_count // max_row_count) | 1)


def sample_at_least(row_count: int, min_row_count: int) -> slice:
    """Select about `min_row_count` of `row_count` rows with an odd stride, rounded down where possible."""
    return slice(0, row_count, row_count // min_row_count | 1)


def sample_exact_count(row_count: int, sample_row_count: int) -> IndexArray | slice:
    """Select exactly `sample_row_count` evenly spaced rows, or all rows if that would save under a third."""
    if row_count <= 1.5 * sample_row_count:
        return slice(None)
    return np.linspace(0, row_count - 1, sample_row_count).astype(np.intp)


def sample_blocks(row_count: int, sample_row_count: int, block_count: int) -> list[slice]:
    """Select about `sample_row_count` rows, as `block_count` evenly spaced blocks of consecutive rows."""
    block_length = max(sample_row_count // block_count, 1)
    starts = np.linspace(0, row_count - block_length, block_count).astype(np.intp).tolist()
    return [slice(start, start + block_length) for start in starts]
