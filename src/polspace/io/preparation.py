"""The steps from a `Table` to `DecisionColumns`: roles, timeline, lags, filters and layout validation."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from polspace.data.dataset import BoolArray
from polspace.errors import InputError
from polspace.io.actions import classify_action, resolve_action_columns
from polspace.io.cleaning.cells import to_column
from polspace.io.columns import ALL_ROWS, Column, RowSelection, factorize
from polspace.io.decisions import DecisionColumns
from polspace.io.episodes import build_timeline
from polspace.io.features import Candidate, assign_per_action_roles, assign_roles, select_candidates
from polspace.io.integer_actions import SAMPLE_SIZE
from polspace.io.lags import add_lags
from polspace.io.leakage import validate_no_action_copies
from polspace.io.long_format import LongLayout
from polspace.io.names import format_names
from polspace.io.table import Table
from polspace.io.validation.interleaving import validate_not_interleaved
from polspace.io.validation.long_detection import validate_not_long_format


def prepare_decisions(table: Table) -> tuple[DecisionColumns, RowSelection]:
    """Run the steps that all subjects share. Lags, derived columns and notes are added to `table`.

    Returns:
        The columns grouped by role, and the indices of the decisions that pass the filters, in time order.

    Raises:
        InputError: The column spec is inconsistent with the table's columns or layout.
    """
    spec = table.spec
    assigned_names = assign_roles(table)
    actions = table.get_columns(spec.action, "action")
    if not actions:
        raise InputError("`action` must name the column that holds the decision.")
    if len(actions) > 1 and spec.has_named_actions:
        raise InputError("`long`, `per_action` and `available` need a single `action` column.")
    layout = None if spec.long is None else LongLayout(table, actions[0])
    if layout is None:
        timeline = build_timeline(table)
        actions = [
            classify_action(column, spec, table.notes, _iter_input_samples(table, assigned_names))
            for column in actions
        ]
    else:
        timeline, actions = layout.timeline, [layout.action]

    lag_source_mask = add_lags(table, timeline, actions, layout)
    filter_mask = _derive_and_filter(table)
    table.mark_categorical(spec.categorical)
    candidates = select_candidates(table, assign_per_action_roles(table, assigned_names), actions[0])
    _report_unused_added_columns(table, candidates)

    availability = {}
    if layout is not None:
        validate_no_action_copies(
            _get_default_columns(candidates), replace(layout.chosen_flag, is_categorical=True), ALL_ROWS
        )
        row_mask = np.ones(table.row_count, dtype=bool) if filter_mask is None else filter_mask
        candidates, row_mask = layout.extract_masks(candidates, row_mask)
        filter_mask = layout.apply_filter(row_mask)
        candidates = [layout.convert_to_wide(candidate) for candidate in candidates]
        availability = layout.build_availability_columns()
    elif spec.available:
        masks = resolve_action_columns(table, spec.available, actions[0], "available")
        availability = {label: column.to_indicator("available") for label, column in masks.items()}
    rows = timeline.compute_time_order()
    if filter_mask is not None:
        rows = np.flatnonzero(filter_mask) if isinstance(rows, slice) else rows[filter_mask[rows]]

    decisions = DecisionColumns(
        timeline=timeline,
        actions=actions,
        availability=availability,
        candidates=candidates,
        has_constant=spec.constant,
        notes=table.notes,
        matrix=table.matrix,
        is_long_format=layout is not None,
        added_columns=frozenset(name for name in table.column_names if not table.is_saved(name)),
        lag_source_mask=lag_source_mask,
        table_rows=None if layout is None else layout.first_row,
    )
    if spec.available:
        _validate_actions_available(decisions, rows, table.describe_row)
    # The columns of an array count as explicitly selected, like those in `features`.
    if table.matrix is None:
        if len(actions) == 1 and actions[0].is_categorical and not spec.has_named_actions:
            validate_not_long_format(table, actions[0], timeline.episode)
        validate_not_interleaved(table, decisions, rows, assigned_names)
        for action in actions:
            validate_no_action_copies(_get_default_columns(candidates), action, rows)
    return decisions, rows


def _iter_input_samples(table: Table, assigned_names: Collection[str]) -> Iterator[Column]:
    """Yield the first rows of each saved column that has no role."""
    for name in list(table.cells):
        if name not in assigned_names:
            # The table is bypassed, so a column that is never used adds no note and raises no error.
            with suppress(InputError):
                yield to_column(name, table.cells[name][:SAMPLE_SIZE], (), "auto")


def _derive_and_filter(table: Table) -> BoolArray | None:
    if not table.spec.list_expressions():
        return None
    from polspace.io.expressions import evaluate_expressions  # imports DuckDB

    return evaluate_expressions(table)


def _get_default_columns(candidates: list[Candidate]) -> list[Column]:
    return [column for candidate in candidates if candidate.is_default for column in candidate.columns]


def _report_unused_added_columns(table: Table, candidates: list[Candidate]) -> None:
    """Add a note if `features` omits lags or derived columns that nothing else uses."""
    spec = table.spec
    if spec.features is None or not (spec.lag or spec.derive):
        return
    used_names = {column.name for candidate in candidates for column in candidate.columns}
    used_names.update(spec.list_per_action_columns())
    expressions = " ".join(spec.list_expressions())
    unused_names = [
        name
        for name in table.column_names
        if not (table.is_saved(name) or name in used_names or name in expressions)
    ]
    if unused_names:
        table.notes.append(f"Not tested, since `features` does not name them: {format_names(unused_names)}.")


def _validate_actions_available(
    decisions: DecisionColumns, rows: RowSelection, describe_row: Callable[[int], str]
) -> None:
    """Reject `rows` in which the chosen action is marked unavailable."""
    action = decisions.actions[0]
    is_unavailable = np.zeros(len(action.values), dtype=bool)
    for level in factorize(action.get_present_values(rows))[0]:
        if (mask := decisions.availability.get(action.format_label(level))) is not None:
            is_unavailable[rows] |= (action.values[rows] == level) & (mask.values[rows] == 0)
    if count := is_unavailable.sum():
        row = int(is_unavailable.argmax())
        label = action.format_label(action.values[row])
        raise InputError(
            f"The chosen action is masked out in {count} {'row' if count == 1 else 'rows'}, first in "
            f"{describe_row(row)}: {action.name!r} is {label} but {decisions.availability[label].name!r} is "
            "0. Correct the mask, or remove such rows with `where`."
        )
