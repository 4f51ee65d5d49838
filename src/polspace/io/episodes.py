"""Assignment of rows to episodes, clusters and subjects, and their order in time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from polspace.data.dataset import BoolArray, IndexArray
from polspace.errors import InputError, format_argument
from polspace.io.cleaning.datetimes import rank_datetimes
from polspace.io.cleaning.label_normalization import describe_spelling_variants
from polspace.io.columns import ALL_ROWS, Array, Column, RowSelection, compute_group_indices, find_run_starts
from polspace.io.limits import MAX_SUBJECTS
from polspace.io.table import Table

_END_FLAG_NAME = re.compile(r"(is_)?(done|terminal|terminated|truncated|timeout)s?", re.IGNORECASE)


@dataclass(frozen=True)
class Timeline:
    """The grouping and the time order of the rows. Every array has shape (row_count,), in table order."""

    episode: IndexArray
    """The episode index of each row. Episodes are numbered in order of first appearance."""
    cluster: IndexArray | None = None
    """The cluster index of each row, if `cluster` is set."""
    subject: Column | None = None
    """The column that `by` names."""
    sort_keys: list[Array] = field(default_factory=list)
    """The keys that order the rows within an episode, most significant first."""
    required_columns: list[Column] = field(default_factory=list)
    """The identifier columns, then the columns of `sort_keys`. A row with a missing value is dropped."""
    has_episode_columns: bool = False
    """Whether `episode` is set."""

    @property
    def identifier_columns(self) -> list[Column]:
        """The columns that identify the subject, the cluster and the episode."""
        return self.required_columns[: len(self.required_columns) - len(self.sort_keys)]

    def compute_time_order(self) -> RowSelection:
        """Return the rows stably sorted by cluster, episode and time; a slice if they are sorted already."""
        keys = [*self.sort_keys[::-1], self.episode]
        if self.cluster is not None:
            keys.append(self.cluster)
        is_ordered = np.ones(len(self.episode) - 1, dtype=bool)
        for key in keys:
            is_ordered = (key[1:] > key[:-1]) | (is_ordered & (key[1:] == key[:-1]))
        return ALL_ROWS if is_ordered.all() else np.lexsort(keys)

    def find_lagged_rows(self, max_lag: int, mask: BoolArray | None = None) -> list[IndexArray]:
        """Find the predecessors of each row within its episode.

        Args:
            max_lag: The largest number of steps back.
            mask: If given, the rows where it is False are skipped, and have no predecessor.

        Returns:
            For each lag from 1 to `max_lag`, the row that many steps before each row, or -1 if none exists.
        """
        order = np.arange(len(self.episode))[self.compute_time_order()]
        previous_row = np.full(len(order) + 1, -1)  # the extra entry maps -1 to -1
        if mask is not None:
            order = order[mask[order]]
        is_same_episode = self.episode[order[1:]] == self.episode[order[:-1]]
        previous_row[order[1:][is_same_episode]] = order[:-1][is_same_episode]
        lagged_rows = [previous_row[:-1]]
        while len(lagged_rows) < max_lag:
            lagged_rows.append(previous_row[lagged_rows[-1]])
        return lagged_rows

    def select_rows(self, rows: IndexArray) -> Timeline:
        """Return the timeline of `rows`, with the episodes renumbered."""
        return Timeline(
            compute_group_indices(self.episode[rows]),
            None if self.cluster is None else self.cluster[rows],
            None if self.subject is None else self.subject.select_rows(rows),
            [key[rows] for key in self.sort_keys],
            [column.select_rows(rows) for column in self.required_columns],
        )


def build_timeline(table: Table, decision_column: Column | None = None) -> Timeline:
    """Build the timeline from `by`, `cluster`, `episode`, `episode_end` and `order`.

    An episode never spans two files, clusters or subjects.

    Args:
        table: The table, which receives the notes for the user.
        decision_column: For a long-format table, the column that identifies the decision of each row.

    Raises:
        InputError: One of these parameters names an unknown, empty or unsuitable column.
    """
    spec = table.spec
    subject = None if spec.by is None else table.get_column(spec.by, "by")
    cluster = None if spec.cluster is None else table.get_column(spec.cluster, "cluster")
    episode_columns = table.get_columns(spec.episode, "episode")
    order_columns = table.get_columns(spec.order, "order")
    end_columns = table.get_columns(spec.episode_end, "episode_end")
    columns_by_parameter: dict[str, Sequence[Column | None]] = {
        "by": [subject],
        "cluster": [cluster],
        "episode": episode_columns,
        "order": order_columns,
    }
    for parameter, columns in columns_by_parameter.items():
        for column in filter(None, columns):
            _validate_not_empty(parameter, [column])
    if end_columns:  # one flag, such as `truncated`, may be blank throughout
        _validate_not_empty("episode_end", end_columns)
    if len(episode_columns) == 1:
        _validate_not_end_flag(episode_columns[0], table.sources[0].is_chunk)

    group_columns = [column for column in (subject, cluster) if column is not None]
    identifier_columns = group_columns + episode_columns
    for column in identifier_columns:
        table.notes += describe_spelling_variants(column.name, (column.categories or ())[:MAX_SUBJECTS])
    keys = [column.values for column in identifier_columns]
    if len(table.sources) > 1:
        keys.append(table.get_source_indices())
    episode = compute_group_indices(*keys) if keys else np.zeros(table.row_count, dtype=np.intp)
    if end_columns:
        episode = _split_at_end_flags(episode, end_columns, decision_column)
    cluster_index = (
        None if cluster is None else compute_group_indices(*(column.values for column in group_columns))
    )
    sort_keys = [_build_sort_key(column) for column in order_columns]
    if sort_keys and decision_column is None:
        tie_count = table.row_count - 1 - compute_group_indices(episode, *sort_keys).max()
        if tie_count:
            table.notes.append(
                f"{tie_count} rows tie with another of their episode in `order`, and keep the table's order. "
                "If the count starts again in each session, name that column in `episode`."
            )
    return Timeline(
        episode, cluster_index, subject, sort_keys, identifier_columns + order_columns, bool(episode_columns)
    )


def _validate_not_empty(parameter: str, columns: list[Column]) -> None:
    if all(not column.is_complete and column.get_missing_mask().all() for column in columns):
        raise InputError(
            f"`{parameter}`: column {columns[0].name!r} has no values. Name another column, or omit "
            f"`{parameter}`."
        )


def _split_at_end_flags(
    groups: IndexArray, end_columns: list[Column], decision_column: Column | None
) -> IndexArray:
    """Return the episode of each row. Within each of `groups`, a new one starts after each flagged row."""
    is_end = np.any([column.to_indicator("episode_end").values == 1 for column in end_columns], axis=0)
    order = np.argsort(groups, kind="stable")
    is_end = is_end[order]
    if decision_column is not None:  # a flag on any row of a decision applies to that decision's last row
        decision_starts = find_run_starts(groups[order], decision_column.values[order])
        is_final_decision = np.logical_or.reduceat(is_end, decision_starts)
        is_end = np.zeros_like(is_end)
        is_end[decision_starts[1:] - 1] = is_final_decision[:-1]
    previous_end_count = np.empty_like(groups)
    previous_end_count[order] = is_end.cumsum() - is_end
    return compute_group_indices(groups, previous_end_count)


def _validate_not_end_flag(column: Column, is_chunk: bool) -> None:
    """Reject an `episode` column that flags the last row of each episode instead of identifying it."""
    if column.categories is None and len(column.values) and column.values[-1] > 1:
        return
    try:
        is_set = column.to_indicator("episode").values == 1
    except InputError:
        return
    # Two episodes numbered 0 and 1 form long runs, or alternate. End flags are rare and isolated.
    run_count = int(is_set[:1].sum() + (is_set[1:] & ~is_set[:-1]).sum())
    is_isolated = 0 < is_set.sum() < min(2.0 * run_count, 0.4 * len(is_set))
    # A single run at the edge of a chunk may continue in the adjacent chunk.
    is_truncated_run = is_chunk and run_count == 1 and (is_set[0] or is_set[-1])
    if _END_FLAG_NAME.fullmatch(column.name) or (is_isolated and not is_truncated_run):
        raise InputError(
            f"`episode`: {column.name!r} looks like a flag on each episode's last row, not its name. "
            f"Pass {format_argument('episode_end', column.name)} instead."
        )


def _build_sort_key(column: Column) -> Array:
    """Return numbers that sort in the time order of the column's values, with NaN for a missing value."""
    if column.categories is None:
        return column.values
    codes = np.nan_to_num(column.values, nan=-1).astype(np.intp)
    return np.append(rank_datetimes(column.name, column.categories), np.nan)[codes]
