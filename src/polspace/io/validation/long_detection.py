"""Detection of a long-format table, with one row per alternative, that was passed without `long`."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from polspace.data.dataset import BoolArray, IndexArray
from polspace.errors import InputError, format_argument
from polspace.io.cleaning.cells import factorize_texts
from polspace.io.columns import ALL_ROWS, Array, Column, compute_group_indices, factorize, find_run_starts
from polspace.io.limits import MAX_ACTIONS
from polspace.io.table import Table

_CONTINUOUS_SAMPLE_SIZE = 50
"""A column that starts with this many distinct floats is a measurement, not an identifier."""
_SCREENING_SAMPLE_SIZE = 1000
"""Most columns are ruled out on this many rows, without a full pass."""
_MIN_GROUP_COUNT = 10


def validate_not_long_format(table: Table, action: Column, episode: IndexArray) -> None:
    """Reject a table if a column partitions its rows into groups in each of which `action` flags one row.

    If the groups may be episodes instead of decisions, a note is added to `table` and no error is raised.

    Args:
        table: A table whose spec does not set `long`.
        action: The discrete action.
        episode: The episode index of each row, shape (row_count,).

    Raises:
        InputError: The table is in long format. The message gives the arguments to pass.
    """
    try:
        is_chosen = action.to_indicator("action").values == 1
    except InputError:
        return
    chosen_count = is_chosen.sum()
    if not 3 <= chosen_count <= table.row_count / 2:
        return
    cells = table.cells
    # In a table sorted by decision, three chosen rows are never consecutive. Only then read unused columns.
    if not (is_chosen[2:] & is_chosen[1:-1] & is_chosen[:-2]).any():
        unread_names = [
            name for name in table.get_shared_columns() if name in table.column_names and name not in cells
        ]
        if unread_names:
            with suppress(InputError):  # an unused column may exceed the limits
                cells = cells | table.read_saved_cells(unread_names)[0]
    cells = {name: cells[name] for name in table.column_names if name in cells and name != action.name}
    spec = table.spec
    episode_names = list(table.resolve_names(spec.episode, "episode"))
    for name in cells:
        if (groups := _find_decision_groups(cells[name], is_chosen, episode)) is None:
            continue
        alternative_name, parent_name = _find_key_columns(cells, name, groups)
        grouping_names = table.resolve_names(spec.cluster, "cluster") | table.resolve_names(spec.by, "by")
        parent_names = list(episode_names)
        if parent_name and parent_name not in grouping_names and parent_name not in episode_names:
            parent_names.append(parent_name)
        arguments = format_argument("long", [name, alternative_name or "ALTERNATIVE"])
        if parent_names != episode_names:
            arguments += f" and {format_argument('episode', parent_names)}"
        if not alternative_name:
            arguments += ", with the column that names the alternatives"
        message = (
            f"The table looks long: {action.name!r} flags exactly one row for each {name!r}. If it has a "
            f"row for each alternative, pass {arguments}."
        )
        # In a stopping task the agent also acts once in each group, always in its last row.
        is_last_row = groups[1:] != groups[:-1]
        is_stopping_task = is_last_row[is_chosen[:-1]].all() and len(find_run_starts(groups)) == chosen_count
        if not is_stopping_task and name not in episode_names:
            raise InputError(
                f"{message} If each row is a decision, pass "
                f"{format_argument('episode', [*parent_names, name])}."
            )
        table.notes.append(message)
        return


def _find_key_columns(
    cells: Mapping[str, Array], decision_name: str, groups: IndexArray
) -> tuple[str | None, str | None]:
    """Return the column that identifies the alternatives, and the one within which decision IDs restart."""
    codes = {
        name: factorize(_encode_cells(values))[1] for name, values in cells.items() if _has_scalars(values)
    }
    names = sorted(codes, key=lambda name: codes[name].max())  # fewest levels first
    alternative_names = (
        name
        for name in names
        if codes[name].max() < MAX_ACTIONS
        and compute_group_indices(groups, codes[name]).max() + 1 == len(groups)
    )
    groups = compute_group_indices(groups)
    parent_names = (
        name
        for name in names
        if np.array_equal(compute_group_indices(codes[name], codes[decision_name]), groups)
    )
    has_restarts = codes[decision_name].max() < groups.max()
    return next(alternative_names, None), next(parent_names, None) if has_restarts else None


def _has_scalars(values: Array) -> bool:
    return values.ndim == 1 and np.isscalar(values[0])


def _encode_cells(values: Array) -> Array:
    return values if values.dtype.kind in "fiub" else factorize_texts(values)[1]


def _find_decision_groups(values: Array, is_chosen: BoolArray, episode: IndexArray) -> IndexArray | None:
    """Return the decision index of each row, or None if `values` cannot be decision IDs."""
    if not _has_scalars(values):
        return None
    starts_with_fraction = values.dtype.kind == "f" and values[:1].item() % 1
    if (
        starts_with_fraction
        and len(set(values[:_CONTINUOUS_SAMPLE_SIZE].tolist())) == _CONTINUOUS_SAMPLE_SIZE
    ):
        return None
    ids = _encode_cells(values)
    groups = _group_by_unique_id(ids, is_chosen)
    return _group_by_restarting_id(ids, is_chosen, episode) if groups is None else groups


def _group_by_unique_id(ids: Array, is_chosen: BoolArray) -> IndexArray | None:
    """Return the decision index of each row if every ID has several rows, exactly one of them chosen."""
    chosen_ids = ids[:_SCREENING_SAMPLE_SIZE][is_chosen[:_SCREENING_SAMPLE_SIZE]]
    if len(np.unique(chosen_ids, equal_nan=False)) < len(chosen_ids):
        return None
    starts = find_run_starts(ids)
    if len(starts) == is_chosen.sum() and len(np.unique(ids[starts])) > 2:
        groups = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(ids)))
    elif all((ids[is_chosen] == value).sum() == 1 for value in ids[~is_chosen][:3]):
        groups = factorize(ids)[1]
    else:
        return None
    group_count = groups.max() + 1
    if group_count < _MIN_GROUP_COUNT < len(groups) / group_count:
        return None  # a rare action occurs once in each of a few large groups by chance
    return groups if (np.bincount(groups, is_chosen) == 1).all() and np.bincount(groups).min() > 1 else None


def _group_by_restarting_id(ids: Array, is_chosen: BoolArray, episode: IndexArray) -> IndexArray | None:
    """Like `_group_by_unique_id`, for IDs that restart in each episode or run of an undeclared column."""
    for rows in (slice(_SCREENING_SAMPLE_SIZE), ALL_ROWS):
        starts = find_run_starts(episode[rows], ids[rows])
        if (np.add.reduceat(is_chosen[rows], starts, dtype=np.intp)[:-1] != 1).any():
            break
    else:
        lengths = np.diff(starts, append=len(ids))
        # A state that changes whenever the agent acts also has one flag per run: always the first or last.
        is_state = is_chosen[starts].all() or is_chosen[starts + lengths - 1].all()
        if len(starts) == is_chosen.sum() >= _MIN_GROUP_COUNT and lengths.min() > 1 and not is_state:
            return np.repeat(np.arange(len(starts)), lengths)
    sample_rows = np.flatnonzero(is_chosen[:_SCREENING_SAMPLE_SIZE])
    if (
        not episode.any()
        or not len(sample_rows)
        or compute_group_indices(episode[sample_rows], ids[sample_rows]).max() + 1 < len(sample_rows)
        or is_chosen.sum() < _MIN_GROUP_COUNT
    ):
        return None
    return _group_by_unique_id(compute_group_indices(episode, ids), is_chosen)
