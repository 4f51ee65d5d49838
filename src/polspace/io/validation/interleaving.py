"""Detection of independent streams, such as vectorised environments, whose rows are interleaved."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np

from polspace.data.dataset import FloatArray, IndexArray
from polspace.errors import InputError, format_argument
from polspace.io.casing import to_snake_case
from polspace.io.cleaning.cells import to_column
from polspace.io.columns import RowSelection, compute_group_indices, factorize
from polspace.io.decisions import DecisionColumns
from polspace.io.table import Table

_SAMPLE_SIZE = 5000
_MIN_STREAM_LENGTH = 5
_MAX_SERIES_COUNT = 50
_MIN_Z_SCORE = 5
_COUNTER_NAME = re.compile(r"trial|step|time|frame|round|question|item|thisn", re.IGNORECASE)
_STREAM_NAME = re.compile(
    r"(vec_?|sub_?)?"
    r"((?P<ambiguous>env|environment|agent|actor|player|instance|stream)"
    r"|worker|thread|process|subj|subject|participant|user|session|episode|eps|traj|trajectory|rollout)"
    r"(?P<suffix>_?(ids?|idx|index|num|number|no|name))?"
)


def validate_not_interleaved(
    table: Table, decisions: DecisionColumns, rows: RowSelection, assigned_names: Collection[str]
) -> None:
    """Reject a column that alternates between independent streams within an episode.

    The column must change in most consecutive rows. It is then a stream if the data are serially correlated
    within its levels and not across rows, and it is cyclic or has a stream's name. With `lag` or
    `episode_end`, which depend on the row order, an unambiguous name suffices.

    Args:
        table: The table. A column that `features` or `keep` names is an input, and is never rejected.
        decisions: Its columns grouped by role.
        rows: The decisions that pass the filters, in time order.
        assigned_names: The columns that have another role.

    Raises:
        InputError: A column interleaves streams.
    """
    spec = table.spec
    episode, table_rows = decisions.timeline.episode, decisions.table_rows
    rows = np.arange(min(len(episode), _SAMPLE_SIZE)) if isinstance(rows, slice) else rows[:_SAMPLE_SIZE]
    columns = [
        column
        for key, column in decisions.get_columns().items()
        if key[0] in ("action", "input") and column.name not in decisions.added_columns
    ][:_MAX_SERIES_COUNT]
    if not spec.lag:  # incomplete rows are dropped, and only a lag would read them
        for column in columns:
            if not column.is_complete and not (is_absent := column.get_missing_mask(rows)).all():
                rows = rows[~is_absent]
    continues_episode = np.diff(episode[rows]) == 0
    if continues_episode.sum() < 2 * _MIN_STREAM_LENGTH:
        return
    declared_names = {*assigned_names, *decisions.added_columns}
    for patterns in (spec.features, spec.keep):
        with suppress(InputError):  # the parameter may also name groups
            declared_names |= {
                name for name, is_explicit in table.resolve_names(patterns, "features").items() if is_explicit
            }

    sampled_table_rows = rows if table_rows is None else table_rows[rows]
    for name, values in _iter_identifier_columns(table, declared_names, sampled_table_rows):
        levels, stream = factorize(values)
        if (
            len(levels) * _MIN_STREAM_LENGTH > len(rows)
            or (np.diff(stream) != 0)[continues_episode].mean() < 0.4
        ):
            continue
        is_cyclic = (stream[len(levels) :] == stream[: -len(levels)]).mean() > 0.9
        match = _STREAM_NAME.fullmatch(to_snake_case(name))
        # A trial counter is cyclic too, and correlated within its levels if subjects share a stimulus list.
        is_counter = (
            len(levels) ** 2 > len(rows)
            or _COUNTER_NAME.search(name) is not None
            or (
                decisions.timeline.has_episode_columns
                and compute_group_indices(episode[rows], stream).max() + 1 == len(rows)
            )
        )
        if match is None and (is_counter or not is_cyclic):
            continue
        is_identifier = match is not None and (is_cyclic or match["suffix"] or not match["ambiguous"])
        all_series = (column.values[rows].astype(np.float64) for column in columns if column.name != name)
        depends_on_order = bool(spec.lag) or spec.episode_end is not None
        if (is_identifier and depends_on_order) or any(
            _is_correlated_within_streams(series, stream) for series in all_series
        ):
            argument = format_argument("episode", [*table.resolve_names(spec.episode, "episode"), name])
            if spec.episode_end is not None:
                argument += " in addition to `episode_end`"
            raise InputError(
                f"Column {name!r} interleaves the rows of {len(levels)} independent streams, so lags and "
                f"episodes would cross from one to another. Pass {argument}. If {name!r} is an input of a "
                "single agent, name it in `features`."
            )


def _iter_identifier_columns(
    table: Table, excluded: Collection[str], rows: IndexArray
) -> Iterator[tuple[str, FloatArray]]:
    """Yield the values in `rows` of each complete column of labels or integers."""
    unread_names = [
        name
        for name in table.get_shared_columns()
        if name in table.column_names
        and name not in table.cells
        and _STREAM_NAME.fullmatch(to_snake_case(name))
    ]
    cells = table.cells
    if unread_names:
        with suppress(InputError):  # an unused column may be malformed
            cells = cells | table.read_saved_cells(unread_names)[0]
    for name, values in cells.items():
        if (
            name in excluded
            or values.ndim > 1
            or (values.dtype.kind == "f" and (values[rows[:20]] % 1).any())
        ):
            continue
        with suppress(InputError):
            column = to_column(name, values[rows], (), "verbatim")
            if not column.get_missing_mask().any():
                yield name, column.values


def _is_correlated_within_streams(values: FloatArray, stream: IndexArray) -> bool:
    """Test whether the lag-1 autocorrelation within streams is significant and far above that across rows."""
    is_present = np.isfinite(values)
    values, stream = values[is_present], stream[is_present]
    with np.errstate(all="ignore"):
        residuals = values - (np.bincount(stream, values) / np.bincount(stream))[stream]
        if not len(values) or not (sum_of_squares := residuals @ residuals) > 1e-9 * (values @ values):
            return False
        sorted_residuals = residuals[np.argsort(stream, kind="stable")]
        products = sorted_residuals[1:] * sorted_residuals[:-1]
        row_covariance = abs(residuals[1:] @ residuals[:-1])
        # The self-normalised z-score is robust to heavy tails.
        threshold = max(0.1 * sum_of_squares, 3 * row_covariance, _MIN_Z_SCORE * np.sqrt(products @ products))
        return bool(abs(products.sum()) > threshold)
