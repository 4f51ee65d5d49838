"""`ChunkedDataset`: a log that is too large for memory, accessed by a sample and by passes over chunks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from polspace.data.dataset import Dataset, IndexArray, compute_cluster_group_starts, get_array_fields
from polspace.data.reduction import split_rows, sum_terms
from polspace.data.sampling import sample_at_least, sample_blocks
from polspace.parallel import threads

MAX_ROW_COUNT = 2_000_000
MAX_CELL_COUNT = 2 * 10**8
"""A log with more values than this, or with more rows than `MAX_ROW_COUNT`, is chunked."""
SAMPLE_DIVISOR = 4
"""The sample of a chunked log is smaller than those limits by this factor."""
SAMPLE_BLOCK_COUNT = 20
CHUNK_CELL_COUNT = 8_000_000
MIN_SPARSE_RATIO = 10
"""Categories use sparse storage if that reduces the number of values by at least this factor."""

type AnyDataset = Dataset | ChunkedDataset
type MapFunction = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


def get_max_row_count(values_per_row: int) -> int:
    """Return the largest number of rows that is processed without chunking."""
    return min(MAX_ROW_COUNT, MAX_CELL_COUNT // max(values_per_row, 1))


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a log. Their episodes and clusters are numbered as in the whole log."""

    select_rows: Callable[[slice], Dataset]
    """Loads a slice of rows, relative to the chunk's first row."""
    first_row_index: int
    """The index of the chunk's first row in the whole log."""
    row_count: int


class ChunkedDataset:
    """A log in chunks. Its attributes have the same meaning as those of `Dataset`.

    Args:
        chunks: Consecutive chunks that cover the log.
        map_function: Applies a function to each chunk, and returns the results in order.

    Attributes:
        sample: A `Dataset` of evenly spaced blocks of consecutive rows.
    """

    def __init__(self, chunks: Sequence[Chunk], map_function: MapFunction = threads.map_in_threads) -> None:
        self._chunks, self._map_function = chunks, map_function
        last_row = chunks[-1].select_rows(slice(-1, None))
        self.row_count = chunks[-1].first_row_index + chunks[-1].row_count
        self.episode_count = int(last_row.episode[0]) + 1
        self._values_per_row = _count_stored_values(last_row)
        cluster_edges, *label_counts = self.map_reduce(
            partial(_count_rows, compute_cluster_group_starts(int(last_row.cluster[0]) + 1))
        )
        self.cluster_edges: IndexArray = cluster_edges
        self.label_counts: list[IndexArray] = label_counts

        self.sample = load_sample_blocks(
            chunks, get_max_row_count(last_row.values_per_row) // SAMPLE_DIVISOR, SAMPLE_BLOCK_COUNT
        )

    def sample_strided_rows(self) -> Dataset:
        """Return about as many rows as `sample` has, selected with a fixed stride over the whole log."""
        step = sample_at_least(self.row_count, self.sample.row_count).step
        dataset = _concatenate_datasets(
            [
                chunk.select_rows(slice(-chunk.first_row_index % step, None, step))
                for chunk in self._chunks
                if -chunk.first_row_index % step < chunk.row_count
            ]
        )
        return replace(
            dataset, episode=_renumber_groups(dataset.episode), cluster=_renumber_groups(dataset.cluster)
        )

    def map_reduce[T](self, function: Callable[[Dataset, int], T]) -> T:
        """Sum `function(dataset, first_row_index)` over consecutive slices of all rows, with `sum_terms`."""
        return sum_terms(
            self._map_function(partial(_reduce_chunk, function, self._values_per_row), self._chunks)
        )


def split_if_large(log: AnyDataset, allow_sparse: bool) -> AnyDataset:
    """Return `log` as a `ChunkedDataset` if it exceeds the size limits, and otherwise unchanged.

    Args:
        log: The decisions.
        allow_sparse: Whether only fits will run. They keep wide categories sparse, so more rows fit in
            memory.
    """
    if isinstance(log, ChunkedDataset):
        return log
    if log.row_count <= get_max_row_count(_count_stored_values(log) if allow_sparse else log.values_per_row):
        return log
    spans = split_rows(log.row_count, log.values_per_row, CHUNK_CELL_COUNT)
    return ChunkedDataset(
        [Chunk(log.select_rows(rows).select_rows, rows.start, rows.stop - rows.start) for rows in spans]
    )


def load_sample_blocks(chunks: Sequence[Chunk], row_count: int, block_count: int) -> Dataset:
    """Load about `row_count` rows of `chunks`, as `block_count` evenly spaced blocks of consecutive rows.

    A block starts with a new episode if one starts in its first half. Episodes and clusters are renumbered.
    """
    blocks = sample_blocks(chunks[-1].first_row_index + chunks[-1].row_count, row_count, block_count)
    sample, block_length = load_row_spans(chunks, blocks), blocks[0].stop
    episode = sample.episode.reshape(block_count, block_length)
    # The rows before a block are missing, so a feature that depends on them would appear to be used.
    is_partial_episode = (episode == episode[:, :1]) & (episode[:, :1] != episode[:, block_length // 2, None])
    sample = replace(sample, episode=(episode + np.arange(block_count)[:, None]).ravel())
    sample = sample.select_rows(np.flatnonzero(~is_partial_episode))
    return replace(sample, episode=_renumber_groups(sample.episode), cluster=_renumber_groups(sample.cluster))


def load_row_spans(chunks: Sequence[Chunk], spans: Iterable[slice]) -> Dataset:
    """Load the rows of `chunks` in each of `spans`, slices of the whole log, and concatenate them."""
    return _concatenate_datasets(
        [
            chunk.select_rows(
                slice(max(rows.start - chunk.first_row_index, 0), rows.stop - chunk.first_row_index)
            )
            for rows in spans
            for chunk in chunks
            if chunk.first_row_index < rows.stop and rows.start < chunk.first_row_index + chunk.row_count
        ]
    )


def _concatenate_datasets(datasets: Sequence[Dataset]) -> Dataset:
    def concatenate_fields(instances: Sequence[Any]) -> Any:
        arrays = {
            name: [getattr(instance, name) for instance in instances]
            for name in get_array_fields(instances[0])
        }
        return replace(
            instances[0], **{name: np.concatenate(values, axis=-1) for name, values in arrays.items()}
        )

    actions = zip(*(dataset.actions for dataset in datasets), strict=True)
    return replace(concatenate_fields(datasets), actions=tuple(map(concatenate_fields, actions)))


def _reduce_chunk[T](function: Callable[[Dataset, int], T], values_per_row: int, chunk: Chunk) -> T:
    return sum_terms(
        function(chunk.select_rows(rows), chunk.first_row_index + rows.start)
        for rows in split_rows(chunk.row_count, values_per_row)
    )


def _count_rows(group_starts: IndexArray, dataset: Dataset, first_row_index: int) -> tuple[IndexArray, ...]:
    """Count the rows before each cluster index in `group_starts`, and the rows with each label."""
    return np.searchsorted(dataset.cluster, group_starts), *dataset.label_counts


def _count_stored_values(dataset: Dataset) -> int:
    return (
        dataset.values_per_row
        if dataset.stored_column_indices is None
        else dataset.values_per_row // MIN_SPARSE_RATIO
    )


def _renumber_groups(groups: IndexArray) -> IndexArray:
    """Renumber the sorted `groups` as 0, 1, 2, … without gaps."""
    return np.cumsum(np.diff(groups, prepend=groups[0]) > 0)
