"""Diagnosis of a table with no complete row, because some columns never have values in the same row."""

from collections.abc import Sequence

import numpy as np

from polspace.data.dataset import BoolArray
from polspace.errors import format_argument
from polspace.io.columns import Column, RowSelection
from polspace.io.decisions import DecisionColumns
from polspace.io.names import format_names, quote_identifier

_MAX_COLUMN_COUNT = 100


def diagnose_disjoint_columns(decisions: DecisionColumns, rows: RowSelection) -> str | None:
    """Return the cause and the remedy, or None if no such columns exist. `rows` are in time order."""
    inputs = [
        column
        for candidate in decisions.get_testable_candidates()
        for column in candidate.columns
        if not column.is_complete and column.name not in decisions.added_columns
    ][:_MAX_COLUMN_COUNT]
    has_action = ~np.any([column.get_missing_mask(rows) for column in decisions.actions], axis=0)
    if not has_action.any():
        return None
    is_filled = {column.name: ~column.get_missing_mask(rows) for column in inputs}
    stimuli = {name: mask for name, mask in is_filled.items() if mask.any() and not (mask & has_action).any()}
    if stimuli:
        return _describe_event_rows(decisions.actions[0].name, has_action, stimuli)
    for index, first_column in enumerate(inputs):
        disjoint_columns, is_covered = [first_column], is_filled[first_column.name] & has_action
        for column in inputs[index + 1 :]:
            if not (is_filled[column.name] & is_covered).any():
                disjoint_columns.append(column)
                is_covered = is_covered | (is_filled[column.name] & has_action)
        if len(disjoint_columns) > 1:
            return _describe_disjoint_inputs(disjoint_columns)
    return None


def _describe_event_rows(action_name: str, has_action: BoolArray, stimuli: dict[str, BoolArray]) -> str:
    """Suggest the lags that pair each response with its stimulus: the most frequent distance in rows."""
    is_event = np.any([has_action, *stimuli.values()], axis=0)
    response_rows = np.flatnonzero(has_action[is_event])
    depths = {}
    for name, is_filled in stimuli.items():
        filled_rows = np.flatnonzero(is_filled[is_event])
        previous_index = np.searchsorted(filled_rows, response_rows) - 1
        distances = (response_rows - filled_rows[previous_index])[previous_index >= 0]
        depths[name] = int(np.bincount(distances).argmax()) if len(distances) else 1
    arguments = [
        format_argument("lag", depths),
        format_argument("features", [f"{name}_lag{depth}" for name, depth in depths.items()]),
    ]
    if not is_event.all():
        condition = " OR ".join(f"{quote_identifier(name)} IS NOT NULL" for name in [*stimuli, action_name])
        arguments += [format_argument("where", condition), "`lag_over='kept'`"]
    return (
        f"the stimulus ({format_names(stimuli)}) and the response ({action_name}) are on different rows. To "
        f"pair each response with the preceding stimulus, pass {' '.join(arguments)}."
    )


def _describe_disjoint_inputs(columns: Sequence[Column]) -> str:
    """Suggest the `derive` expressions that merge or fill `columns`."""
    names = [column.name for column in columns]
    terms = [quote_identifier(name) for name in names]
    if any(column.is_categorical for column in columns):
        purpose = "join them into one input"
        derive = {"joined": f"coalesce({', '.join(f'CAST({term} AS VARCHAR)' for term in terms)})"}
    elif len(columns) == 2:
        purpose = "join them into their difference, with an empty cell as 0"
        derive = {"joined": f"coalesce({terms[1]}, 0) - coalesce({terms[0]}, 0)"}
    else:
        purpose = "read an empty cell as 0"
        derive = {f"{name}_filled": f"coalesce({term}, 0)" for name, term in zip(names, terms, strict=True)}
    return (
        f"the columns {format_names(names)} are never filled together. To {purpose}, pass "
        f"{format_argument('derive', derive)} {format_argument('ignore', names)}. With `features`, replace "
        f"them there by {format_names(derive)}."
    )
