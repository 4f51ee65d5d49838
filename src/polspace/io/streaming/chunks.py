"""Preparation of a large table one chunk at a time, with the metadata that `joining` needs."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from polspace.data.column_spec import ColumnSpec
from polspace.data.dataset import BoolArray, IndexArray
from polspace.errors import InputError, format_argument
from polspace.io.assembly import screen_candidates
from polspace.io.columns import Array, Column, RowSelection, find_run_starts
from polspace.io.decisions import ColumnKey, DecisionColumns
from polspace.io.episodes import Timeline
from polspace.io.missing_values import MissingValueSummary, select_complete_rows
from polspace.io.preparation import prepare_decisions
from polspace.io.readers.source import ChunkOptions, NoRowsError, Source, UnsplittableError
from polspace.io.streaming.spill import SpillFile
from polspace.io.table import Table

EPISODE_KEY: ColumnKey = ("episode",)
CLUSTER_KEY: ColumnKey = ("cluster",)
MATRIX_KEY: ColumnKey = ("matrix",)
_MAX_SAMPLED_ID_COUNT = 256
_OVERLAP_ROWS_PER_LAG = 1000
"""With `lag_over='kept'`, a lag may skip any number of rows, so chunks overlap by this many per step."""

type ArrayLoader = Callable[[], Mapping[ColumnKey, Array]]


@dataclass(frozen=True)
class GroupSummary:
    """The episodes, or the clusters, of one chunk. IDs are comparable between chunks."""

    count: int
    first_id: Hashable
    last_id: Hashable
    sampled_ids: frozenset[Hashable]
    """The first, the last and the lowest IDs. If many groups recur in another chunk, so do some of these."""


@dataclass(frozen=True)
class PreparedChunk:
    """The complete rows of a chunk. Its label codes, episodes and clusters are numbered locally."""

    row_count: int
    template: DecisionColumns
    """The columns grouped by role, without values."""
    columns: dict[ColumnKey, Column]
    """The columns of `template`. A categorical column has the labels that occur in this chunk."""
    load_arrays: ArrayLoader
    """Returns the values of `columns`, and the arrays of `EPISODE_KEY`, `CLUSTER_KEY` and `MATRIX_KEY`."""
    groups: dict[ColumnKey, GroupSummary]


@dataclass(frozen=True)
class ChunkResult:
    """The result of reading one chunk."""

    missing_summary: MissingValueSummary
    notes: list[str]
    chunk: PreparedChunk | None
    """None if no row is complete."""


def read_chunks(sources: list[Source], spec: ColumnSpec, chunking: ChunkOptions) -> Iterator[ChunkResult]:
    """Yield the result of each chunk in which some row passes the filters.

    Args:
        sources: One source, which is split into chunks, or several small files, which form one chunk.
        spec: The roles of the columns.
        chunking: The length and the overlap of the chunks. The overlap must be the largest lag, or 1.

    Raises:
        UnsplittableError: A chunk is invalid, or its result might differ from that of the entire log.
    """
    if spec.episode is not None and spec.episode_end is not None:
        raise UnsplittableError(
            "`episode` with `episode_end` needs it whole. Save one column of episode names."
        )
    max_lag = chunking.overlap
    if spec.lag_over == "kept" and spec.where is not None and spec.lag:
        overlap = max(max_lag, min(_OVERLAP_ROWS_PER_LAG * max_lag, chunking.row_count // 4))
        chunking = chunking._replace(overlap=overlap)
    has_lag_sources = False
    last_episode = 0  # the index, within `sources`, of the episode in which the previous chunk ended
    for chunk_number, chunk_sources in enumerate(_iter_chunk_sources(sources, chunking), 1):
        try:
            decisions, rows = prepare_decisions(Table(chunk_sources, spec))
        except NoRowsError:
            if spec.episode_end is not None:
                last_episode += 1
            # A condition on a lag may have removed rows that later lags read.
            has_lag_sources |= any("_lag" in text.casefold() for text in spec.list_expressions())
            continue
        except UnsplittableError:
            raise
        except InputError as error:
            raise UnsplittableError(
                f"its chunk {chunk_number} is refused, with rows counted from there: {error}"
            ) from error
        timeline, overlap = decisions.timeline, chunk_sources[0].overlap
        _validate_sorted(timeline)
        if (source_mask := decisions.lag_source_mask) is not None:
            if has_lag_sources:
                _validate_lag_overlap(timeline, source_mask, overlap, max_lag)
            has_lag_sources |= bool(source_mask.any())
        rows = slice(overlap, None) if isinstance(rows, slice) else rows[rows >= overlap]
        episode_offset = last_episode - int(timeline.episode[overlap - 1] if overlap else 0)
        last_episode = episode_offset + int(timeline.episode[-1])
        if not len(timeline.episode[rows]):
            continue
        decisions = screen_candidates(decisions, rows)
        rows, missing_summary = select_complete_rows(decisions, rows)
        chunk = None
        if missing_summary.row_count > missing_summary.dropped_count:
            rows = _convert_to_slice(rows)
            chunk = _build_chunk(
                decisions, rows, chunk_sources[0].name, episode_offset, chunking.scratch_directory
            )
        yield ChunkResult(missing_summary, decisions.notes, chunk)


def _iter_chunk_sources(sources: list[Source], chunking: ChunkOptions) -> Iterator[list[Source]]:
    split_source = sources[0].iter_chunks
    if len(sources) == 1 and split_source:
        yield from ([replace(chunk_source, is_chunk=True)] for chunk_source in split_source(chunking))
    else:
        yield sources


def _validate_lag_overlap(timeline: Timeline, source_mask: BoolArray, overlap: int, max_lag: int) -> None:
    """Validate that the overlap holds `max_lag` kept rows of the episode that continues into the chunk."""
    is_source = source_mask & (timeline.episode == timeline.episode[0])
    if is_source[overlap:].any() and is_source[:overlap].sum() < max_lag:
        raise UnsplittableError(
            "with `lag_over='kept'`, its kept rows lie too far apart. Save only the rows that `where` keeps."
        )


def _validate_sorted(timeline: Timeline) -> None:
    rows = timeline.compute_time_order()
    if isinstance(rows, slice):
        return
    for column in timeline.required_columns:  # rows that will be dropped may be in any order
        rows = rows[~column.get_missing_mask(rows)]
    if (rows[1:] < rows[:-1]).any():
        raise UnsplittableError("its rows are not sorted by cluster, episode and time. Sort them.")


def _convert_to_slice(rows: RowSelection) -> RowSelection:
    """Return sorted `rows` as a slice if they are contiguous, because a slice selects without copying."""
    if isinstance(rows, slice) or rows[-1] - rows[0] >= len(rows):
        return rows
    return slice(int(rows[0]), int(rows[-1]) + 1)


def _build_chunk(
    decisions: DecisionColumns,
    rows: RowSelection,
    source_name: str,
    episode_offset: int,
    scratch_directory: Path | None,
) -> PreparedChunk:
    """Separate the values in `rows` from their metadata, and spill them if there is a scratch directory."""
    arrays: dict[ColumnKey, Array] = {}
    columns: dict[ColumnKey, Column] = {}

    def extract_values(key: ColumnKey, column: Column) -> Column:
        if column.is_categorical and key[0] == "per action":
            raise UnsplittableError(
                f"{column.name!r} is a per-action category. Give a column for each level."
            )
        if column.has_inferred_label:  # the inference depends on a frequency, which differs between chunks
            argument = format_argument("missing", {column.name: ""})
            raise UnsplittableError(f"{column.name!r} may use NA or null as a label. If so, pass {argument}.")
        labels, arrays[key] = (
            column.encode_labels(rows) if column.is_categorical else (None, column.values[rows])
        )
        columns[key] = Column(column.name, np.zeros(0), labels, column.is_categorical, is_chunk=True)
        return columns[key]

    template = replace(
        decisions.map_columns(extract_values),
        timeline=Timeline(np.zeros(0, np.intp)),
        matrix=None,
        notes=[],
        lag_source_mask=None,
    )
    if decisions.matrix is not None and isinstance(rows, slice):
        arrays[MATRIX_KEY] = decisions.matrix[:, rows]

    timeline = decisions.timeline
    identifier_columns = timeline.identifier_columns

    def get_episode_id(row: int) -> Hashable:
        if timeline.has_episode_columns:
            return source_name, _get_row_labels(identifier_columns, row)
        return source_name, episode_offset + int(timeline.episode[row])

    row_indices = np.arange(len(timeline.episode))[rows]
    groups = {}
    arrays[EPISODE_KEY], groups[EPISODE_KEY] = _summarize_groups(
        timeline.episode, row_indices, identifier_columns, get_episode_id
    )
    if timeline.cluster is not None:
        cluster_columns = identifier_columns[:1]  # there is no subject column, since `by` is unsupported
        arrays[CLUSTER_KEY], groups[CLUSTER_KEY] = _summarize_groups(
            timeline.cluster, row_indices, cluster_columns, lambda row: _get_row_labels(cluster_columns, row)
        )
    load_arrays = (
        arrays.copy if scratch_directory is None else SpillFile(arrays, scratch_directory).map_arrays
    )
    return PreparedChunk(len(row_indices), template, columns, load_arrays, groups)


def _summarize_groups(
    group_index: IndexArray,
    rows: IndexArray,
    identifier_columns: Sequence[Column],
    get_id: Callable[[int], Hashable],
) -> tuple[Array, GroupSummary]:
    """Return the group index of `rows`, renumbered from 0, and a summary of their groups."""
    starts = find_run_starts(group_index[rows])
    start_rows = rows[starts]
    sampled_rows = [start_rows[0], start_rows[-1]]
    if identifier_columns:
        order = np.lexsort([column.values[start_rows] for column in identifier_columns])
        sampled_rows.extend(start_rows[order[:_MAX_SAMPLED_ID_COUNT]])
    local_index = np.repeat(np.arange(len(starts), dtype=np.int32), np.diff(starts, append=len(rows)))
    summary = GroupSummary(
        len(starts), get_id(start_rows[0]), get_id(start_rows[-1]), frozenset(map(get_id, sampled_rows))
    )
    return local_index, summary


def _get_row_labels(columns: Sequence[Column], row: int) -> tuple[str, ...]:
    return tuple(column.format_label(column.values[row]) for column in columns)
