"""Detection of a log that holds the same decisions twice, which would halve every estimated variance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from polspace.data.dataset import FloatArray, IndexArray
from polspace.errors import InputError
from polspace.io.columns import Array, Column, RowSelection, compute_group_indices, find_first_rows
from polspace.io.decisions import ColumnKey, DecisionColumns
from polspace.io.row_hashes import hash_rows
from polspace.io.table import Table
from polspace.io.validation.action_entropy import estimate_action_entropy
from polspace.io.validation.repeats import MIN_REPEAT_LENGTH, Repeat, RepeatFinder, RowReader

_MAX_FITTED_ROW_COUNT = 1000
_MAX_FITTED_COLUMN_COUNT = 200
_MAX_SCREENED_COLUMN_COUNT = 10
_MAX_TESTED_REPEAT_COUNT = 4
_MIN_RECURRENCE_COUNT = 3
"""This many repeats of one episode, or scattered repeats of similar length, show that decisions recur."""
_MAX_MERGED_LENGTH = 200
_MAX_SORTED_ROW_COUNT = 20_000_000
_MAX_SCATTERED_ROW_COUNT = 2_000_000
_TIE_SAMPLE_SIZE = 100_000
_MAX_COPY_COUNT = 3
"""Inputs that occur more often than this are a design's repetitions or an agent's cycle."""
_MIN_EXCESS_TIE_RATIO = 10
_ENTROPY_MARGIN = 3.0
_REMEDY = (
    "Counting them again would give false findings. Remove the repeated rows or files, or exclude them with "
    "`where`."
)


@dataclass(frozen=True)
class DecisionRows:
    """A log's decisions in their saved order, read on demand."""

    row_count: int
    template: DecisionColumns
    """The columns grouped by role. Their values are not used."""
    read_column: Callable[[ColumnKey, slice], Array]
    read_episodes: Callable[[slice], Array]
    describe_row: Callable[[int], str]
    """Returns the location of a row, for an error message."""
    file_edges: Sequence[int] = ()
    """With several files, the first row of each, and then `row_count`."""


def validate_table_has_no_duplicates(table: Table, decisions: DecisionColumns, rows: RowSelection) -> None:
    """Apply `validate_no_duplicates` to the `rows` of `decisions`, which were prepared from `table`."""
    row_count = len(decisions.timeline.episode)
    is_complete = isinstance(rows, slice) or len(rows) == row_count
    kept_rows = None if is_complete else np.sort(np.arange(row_count)[rows])
    columns = decisions.get_columns()

    def select_rows(values: Array, row_range: slice) -> Array:
        return values[row_range if kept_rows is None else kept_rows[row_range]]

    table_rows = decisions.table_rows
    if kept_rows is not None:
        row_count = len(kept_rows)
        table_rows = kept_rows if table_rows is None else table_rows[kept_rows]
    file_edges = []
    if len(table.sources) > 1:
        file_index = (
            table.get_source_indices() if table_rows is None else table.get_source_indices()[table_rows]
        )
        file_edges = np.searchsorted(file_index, np.arange(len(table.sources) + 1)).tolist()
    validate_no_duplicates(
        DecisionRows(
            row_count,
            decisions,
            lambda key, row_range: select_rows(columns[key].values, row_range),
            lambda row_range: select_rows(decisions.timeline.episode, row_range),
            lambda row: table.describe_row(row if table_rows is None else int(table_rows[row])),
            file_edges,
        )
    )


def validate_no_duplicates(log: DecisionRows) -> None:
    """Reject a log in which a run of decisions, or every decision, is a copy of another.

    Equal rows are a copy only if chance does not explain them. The entropy H of their actions must exceed
    2 log(row_count) + 3, so that the expected number of chance matches, row_count² exp(-H) / 2, is below
    1 / 40; and the log must not show that such runs recur by themselves.

    Raises:
        InputError: The log has duplicate rows. The message locates them.
    """
    if log.row_count < 2 * MIN_REPEAT_LENGTH:
        return
    columns = log.template.get_columns()
    # The lags in the first rows of a copy may differ from the original's.
    keys = [key for key in columns if key[-1] not in log.template.added_columns]
    reader = RowReader(
        log.row_count,
        len(keys),
        len(log.template.actions),
        lambda index, rows: log.read_column(keys[index], rows),
    )
    finder = RepeatFinder(reader)
    repeats = finder.find_repeats()
    unexplained_repeats = [repeat for repeat in repeats if not _is_natural_recurrence(log, repeat, repeats)]
    for repeat in unexplained_repeats[:_MAX_TESTED_REPEAT_COUNT]:
        source_start = repeat.start - repeat.offset
        fitted_row_count = min(repeat.length, repeat.offset, _MAX_FITTED_ROW_COUNT)
        if _has_high_entropy(log, slice(source_start, source_start + fitted_row_count)):
            raise InputError(
                f"The same decisions appear twice: the {repeat.length:,} from "
                f"{log.describe_row(repeat.start)} repeat those from {log.describe_row(source_start)}. "
                f"{_REMEDY} Of cumulative exports, give the last."
            )
    if not repeats and finder.is_multiplicity_even and log.row_count <= _MAX_SORTED_ROW_COUNT:
        _validate_not_doubled(log, keys)
    if not repeats and log.row_count <= _MAX_SCATTERED_ROW_COUNT:
        _validate_no_scattered_duplicates(log, keys)


def _is_natural_recurrence(log: DecisionRows, repeat: Repeat, repeats: Sequence[Repeat]) -> bool:
    """Return whether the agent or the task, and not a copy of the data, can explain `repeat`."""
    if repeat.length >= _MIN_RECURRENCE_COUNT * repeat.offset:
        # A deterministic agent from a fixed start repeats one episode, or one cycle, many times.
        episodes = log.read_episodes(slice(repeat.start - repeat.offset, repeat.start + 1))
        return bool(np.count_nonzero(np.diff(episodes)) <= 1)
    if _is_whole_file(log, repeat):
        return False
    if repeat.length < min(repeat.offset, _MAX_MERGED_LENGTH) and repeat.start > repeat.offset:
        # Deterministic trajectories that merge share the rest of an episode, but not its first row.
        episodes = log.read_episodes(slice(repeat.start - 1, repeat.stop))
        if episodes[0] == episodes[-1]:
            return True
    # The lengths of chance repeats have a geometric tail, so the longest has others of similar length.
    # Exports that follow one another, or that are files, are not chance repeats.
    scattered_count = sum(
        (6 if _is_whole_episodes(log, other) else 3) * other.length >= min(repeat.length, repeat.offset)
        and other.length // other.offset != 1
        and not _is_whole_file(log, other)
        for other in repeats
    )
    return scattered_count >= _MIN_RECURRENCE_COUNT


def _is_whole_episodes(log: DecisionRows, repeat: Repeat) -> bool:
    """Return whether the repeat starts and stops at episode boundaries."""
    return all(
        row == log.row_count or np.diff(log.read_episodes(slice(row - 1, row + 1))).any()
        for row in (repeat.start, repeat.stop)
    )


def _is_whole_file(log: DecisionRows, repeat: Repeat) -> bool:
    """Return whether the repeat, or its source, covers a whole file."""
    edges = np.unique(log.file_edges)
    return any(
        np.count_nonzero((edges >= repeat.start - shift) & (edges <= repeat.stop - shift)) > 1
        for shift in (0, repeat.offset)
    )


def _has_high_entropy(log: DecisionRows, rows: slice, subset: IndexArray | None = None) -> bool:
    """Return whether the actions in `rows`, or in their `subset`, are too random to recur by chance."""
    actions: list[Column] = []
    inputs: list[Column] = []
    for key, column in list(log.template.get_columns().items())[:_MAX_FITTED_COLUMN_COUNT]:
        values = log.read_column(key, rows)
        sample = replace(column, values=values if subset is None else values[subset], is_complete=False)
        (actions if key[0] == "action" else inputs).append(sample)
    return bool(estimate_action_entropy(actions, inputs) > 2 * np.log(log.row_count) + _ENTROPY_MARGIN)


def _validate_not_doubled(log: DecisionRows, keys: Sequence[ColumnKey]) -> None:
    """Reject a log in which every row occurs twice in any order, as after a sort or a join."""
    all_rows, groups = slice(0, log.row_count), _group_equal_rows(log, keys)
    counts = np.bincount(groups)
    # By chance, each count is even with probability 1/2.
    if len(counts) < 2 * MIN_REPEAT_LENGTH or np.gcd.reduce(counts) != 2:
        return
    if _has_high_entropy(log, all_rows, find_first_rows(groups)[:_MAX_FITTED_ROW_COUNT]):
        raise InputError(
            f"The same decisions appear twice: every row has a duplicate, such as {log.describe_row(0)} in "
            f"{log.describe_row(int(np.flatnonzero(groups == 0)[1]))}. {_REMEDY}"
        )


def _validate_no_scattered_duplicates(log: DecisionRows, keys: Sequence[ColumnKey]) -> None:
    """Reject a log in which some rows recur in any order, as when overlapping exports are merged and sorted.

    The evidence is a continuous input with far more ties than its resolution explains, and rows with equal
    inputs whose actions always agree although they are random.
    """
    input_keys = keys[len(log.template.actions) :]
    if not _has_excess_ties(log, input_keys[:_MAX_SCREENED_COLUMN_COUNT]):
        return
    groups = _group_equal_rows(log, input_keys)
    counts = np.bincount(groups)
    original_rows = find_first_rows(groups)[counts > 1]
    if len(original_rows) < MIN_REPEAT_LENGTH or counts.max() > _MAX_COPY_COUNT:
        return
    if _group_equal_rows(log, keys).max() != groups.max():
        return
    if _has_high_entropy(log, slice(0, log.row_count), original_rows[:_MAX_FITTED_ROW_COUNT]):
        original_row, copied_row = np.flatnonzero(groups == groups[original_rows[0]])[:2].tolist()
        raise InputError(
            f"The same decisions appear twice: {len(original_rows):,} rows have a duplicate, such as "
            f"{log.describe_row(original_row)} in {log.describe_row(copied_row)}. {_REMEDY}"
        )


def _has_excess_ties(log: DecisionRows, keys: Sequence[ColumnKey]) -> bool:
    """Return whether the column with the finest resolution has many more equal values than chance gives."""
    tie_probabilities = {}
    for key in keys:
        values = np.unique(log.read_column(key, slice(0, _MAX_FITTED_ROW_COUNT)).astype(np.float64))
        values = values[~np.isnan(values)]
        if len(values) >= MIN_REPEAT_LENGTH:
            tie_probabilities[key] = _estimate_tie_probability(values)
    if not tie_probabilities:
        return False
    values = log.read_column(
        min(tie_probabilities, key=tie_probabilities.__getitem__), slice(0, log.row_count)
    )
    if log.row_count > _TIE_SAMPLE_SIZE:
        # A sample by value keeps both members of a tie, and is faster to sort.
        spaced_values = np.sort(values[:: log.row_count // _MAX_FITTED_ROW_COUNT])
        values = values[values <= spaced_values[len(spaced_values) * _TIE_SAMPLE_SIZE // log.row_count]]
    values = np.sort(values[~np.isnan(values)]).astype(np.float64)
    tie_count = np.count_nonzero(values[1:] == values[:-1])
    if tie_count < MIN_REPEAT_LENGTH or len(values) - tie_count < MIN_REPEAT_LENGTH:
        return False
    return bool(tie_count >= _MIN_EXCESS_TIE_RATIO * _estimate_tie_probability(values) * len(values) ** 2 / 2)


def _estimate_tie_probability(sorted_values: FloatArray) -> float:
    """Return h / (2 √π σ), the probability that two normal values are equal when rounded to a step h.

    The step is estimated as the smallest positive gap between `sorted_values`, which must not all be equal.
    """
    gaps = np.diff(sorted_values)
    with np.errstate(all="ignore"):
        return float(gaps[gaps > 0].min() / (2 * np.sqrt(np.pi) * sorted_values.std()))


def _group_equal_rows(log: DecisionRows, keys: Sequence[ColumnKey]) -> IndexArray:
    """Return each row's group, shape (row_count,), where rows in a group are equal in the columns `keys`."""
    all_rows = slice(0, log.row_count)
    hashes = sum(hash_rows({str(key): log.read_column(key, all_rows)}) for key in keys)
    return compute_group_indices(np.asarray(hashes))
