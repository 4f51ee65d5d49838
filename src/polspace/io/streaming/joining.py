"""Merging of independently read chunks into one log, with common labels and global episode numbers."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import accumulate, pairwise

import numpy as np

from polspace.data.chunked import Chunk
from polspace.data.dataset import Dataset, IndexArray
from polspace.io.assembly import encode_dataset
from polspace.io.cleaning.cells import sort_labels
from polspace.io.columns import ALL_ROWS, Array, Column
from polspace.io.decisions import ColumnKey, DecisionColumns
from polspace.io.episodes import Timeline
from polspace.io.limits import MAX_ACTIONS, MAX_LEVELS
from polspace.io.missing_values import MissingValueSummary
from polspace.io.readers.source import UnsplittableError
from polspace.io.streaming.chunks import (
    CLUSTER_KEY,
    EPISODE_KEY,
    MATRIX_KEY,
    ArrayLoader,
    ChunkResult,
    GroupSummary,
    PreparedChunk,
)
from polspace.io.validation.duplicates import DecisionRows, validate_no_duplicates


@dataclass(frozen=True)
class _ChunkSelector:
    """Encodes rows of one chunk on demand. For a file it holds no values, so it is cheap to pickle."""

    template: DecisionColumns
    missing_summary: MissingValueSummary
    load_arrays: ArrayLoader
    global_codes: Mapping[ColumnKey, IndexArray]
    """For each categorical column, the log's code for each of the chunk's codes."""
    group_offsets: Mapping[ColumnKey, int]
    """The log's index for the chunk's first episode, and for its first cluster."""

    def __call__(self, rows: slice) -> Dataset:
        arrays = {key: array[..., rows] for key, array in self.load_arrays().items()}
        arrays |= {key: codes[arrays[key]] for key, codes in self.global_codes.items()}
        groups = {
            key: np.add(arrays[key], offset, dtype=np.intp) for key, offset in self.group_offsets.items()
        }
        decisions = replace(
            self.template.map_columns(lambda key, column: replace(column, values=arrays[key])),
            timeline=Timeline(groups[EPISODE_KEY], groups.get(CLUSTER_KEY)),
            matrix=arrays.get(MATRIX_KEY),
        )
        return encode_dataset(decisions, ALL_ROWS, self.missing_summary)


def join_chunks(results: Sequence[ChunkResult], requires_same_actions: bool) -> list[Chunk]:
    """Convert the results of `read_chunks` to the chunks of a `ChunkedDataset`.

    Args:
        results: The results, in log order.
        requires_same_actions: Whether every chunk must have the same action labels. With per-action
            columns, the labels that occur determine which rows are complete.

    Raises:
        UnsplittableError: The chunks are inconsistent, or no row passes the filters.
        InputError: No row is complete, or the log has duplicate rows.
    """
    missing_summary = sum((result.missing_summary for result in results), MissingValueSummary())
    missing_summary.validate_rows_remain()
    chunks = [result.chunk for result in results if result.chunk]
    if not chunks:
        raise UnsplittableError("no row is left. Check `where`.")
    _validate_same_column_types(chunks, requires_same_actions)
    labels = {
        key: _merge_labels(key, chunks) for key, column in chunks[0].columns.items() if column.is_categorical
    }
    template = chunks[0].template.map_columns(lambda key, column: replace(column, categories=labels.get(key)))
    template = replace(template, notes=_merge_notes(results))
    code_by_label = {key: {label: code for code, label in enumerate(labels[key])} for key in labels}
    offsets = {
        key: list(_iter_group_offsets(key, [chunk.groups[key] for chunk in chunks]))
        for key in chunks[0].groups
    }

    selectors = []
    for index, chunk in enumerate(chunks):
        global_codes = {
            key: np.array([codes[label] for label in chunk.columns[key].categories or ()])
            for key, codes in code_by_label.items()
        }
        group_offsets = {key: offsets[key][index] for key in offsets}
        selectors.append(
            _ChunkSelector(template, missing_summary, chunk.load_arrays, global_codes, group_offsets)
        )
    edges = list(accumulate((chunk.row_count for chunk in chunks), initial=0))
    _validate_no_duplicates(selectors, edges)
    return [
        Chunk(selector, start, stop - start)
        for selector, (start, stop) in zip(selectors, pairwise(edges), strict=True)
    ]


def _validate_same_column_types(chunks: Sequence[PreparedChunk], requires_same_actions: bool) -> None:
    def get_column_types(columns: Mapping[ColumnKey, Column]) -> set[tuple[ColumnKey, Hashable]]:
        return {
            (
                key,
                column.categories if requires_same_actions and key[0] == "action" else column.is_categorical,
            )
            for key, column in columns.items()
        }

    for chunk in chunks[1:]:
        if differences := get_column_types(chunk.columns) ^ get_column_types(chunks[0].columns):
            name = min(key for key, _ in differences)[-1]
            raise UnsplittableError(
                f"{name!r} holds another kind of values in some of them, or none. Say what it is with "
                "`categorical` or `policy`, or leave it out."
            )


def _merge_labels(key: ColumnKey, chunks: Sequence[PreparedChunk]) -> tuple[str, ...]:
    labels = {label for chunk in chunks for label in chunk.columns[key].categories or ()}
    max_label_count = MAX_ACTIONS if key[0] == "action" else MAX_LEVELS
    if len(labels) > max_label_count:
        raise UnsplittableError(
            f"{key[-1]!r} has over {max_label_count} labels. If it names sessions, give it to `episode` or "
            "`ignore`."
        )
    return tuple(sort_labels(labels))


def _iter_group_offsets(key: ColumnKey, summaries: Sequence[GroupSummary]) -> Iterator[int]:
    """Yield the log's index for the first group of each chunk. Only that group may span two chunks."""
    previous_ids: set[Hashable] = set()
    group_count, last_id = 0, None
    for summary in summaries:
        is_continuation = summary.first_id == last_id
        new_ids = summary.sampled_ids - {last_id} if is_continuation else summary.sampled_ids
        if not previous_ids.isdisjoint(new_ids):
            raise UnsplittableError(f"the rows of one {key[0]} lie far apart. Sort them by {key[0]}.")
        previous_ids |= summary.sampled_ids
        offset = group_count - 1 if is_continuation else group_count
        yield offset
        group_count, last_id = offset + summary.count, summary.last_id


def _merge_notes(results: Sequence[ChunkResult]) -> list[str]:
    """Merge the notes of all chunks. Of notes that differ only in their numbers, the first is kept."""
    common_notes = set(results[0].notes).intersection(*(result.notes for result in results))
    notes: dict[str, str] = {}
    for result in results:
        for note in result.notes:
            if note in common_notes:
                notes[note] = note
            else:
                notes.setdefault(re.sub(r"\d+", "", note), f"In one chunk of the log: {note}")
    return list(notes.values())


def _validate_no_duplicates(selectors: Sequence[_ChunkSelector], edges: Sequence[int]) -> None:
    """Check for duplicates across chunks. `edges` holds the first row of each, and then the row count."""
    load_arrays = lru_cache(maxsize=4)(lambda index: selectors[index].load_arrays())

    def read_column(key: ColumnKey, rows: slice) -> Array:
        first_index = bisect_right(edges, rows.start) - 1
        stop_index = bisect_left(edges, min(rows.stop, edges[-1]))
        segments = []
        for index in range(first_index, stop_index):
            selector = selectors[index]
            values = load_arrays(index)[key][max(rows.start - edges[index], 0) : rows.stop - edges[index]]
            if key in selector.global_codes:
                values = selector.global_codes[key][values]
            segments.append(np.add(values, selector.group_offsets.get(key, 0), dtype=np.float64))
        return np.concatenate(segments)

    validate_no_duplicates(
        DecisionRows(
            edges[-1],
            selectors[0].template,
            read_column,
            partial(read_column, EPISODE_KEY),
            lambda row: f"decision {row + 1:,} of the log",
        )
    )
