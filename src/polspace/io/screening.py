"""Removal of candidate columns that cannot be inputs: empty columns, malformed columns and identifiers."""

import re
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from polspace.data.dataset import Feature
from polspace.errors import InputError
from polspace.io.columns import Array, Column, RowSelection, factorize
from polspace.io.features import Candidate
from polspace.io.limits import MAX_LEVELS
from polspace.io.names import format_names

_IDENTIFIER_NAME = re.compile(r"(?i:(.*[\W_])?(uu)?id)|.*[a-z]I[Dd]")


class _Cause(Enum):
    EMPTY = auto()
    MALFORMED = auto()
    TOO_MANY_LEVELS = auto()


class _Rejection(NamedTuple):
    cause: _Cause
    reason: str
    """A clause for messages, which follows "because"."""


def screen_candidate(
    candidate: Candidate, rows: RowSelection, notes: list[str]
) -> Candidate | Feature | None:
    """Remove the columns that cannot be inputs, so that their missing values cause no row to be dropped.

    Args:
        candidate: The candidate feature.
        rows: The rows to inspect.
        notes: Receives the notes for the user.

    Returns:
        The candidate with its valid columns. If it has none, an untestable `Feature`; or None if it is
        empty and was only selected by default.

    Raises:
        InputError: `keep` names an invalid column.
    """
    if candidate.is_default and candidate.columns:
        reason = _describe_numeric_identifier(candidate.columns[0], rows, notes)
        if reason:
            return Feature(candidate.name, untestable_reason=reason)
    per_action_columns = [column for columns in candidate.per_action for column in columns.values()]
    if all(
        column.is_complete and not column.is_categorical for column in candidate.columns + per_action_columns
    ):
        return candidate

    rejections: dict[str, _Rejection] = {}
    columns, per_action = [], []
    for column in candidate.columns:
        if rejection := _find_rejection(column, column.get_present_values(rows)):
            rejections[column.name] = rejection
        else:
            columns.append(column)
    for columns_by_label in candidate.per_action:
        values_by_label = {
            label: column.get_present_values(rows) for label, column in columns_by_label.items()
        }
        first_column = next(iter(columns_by_label.values()))
        if rejection := _find_rejection(first_column, np.concatenate(list(values_by_label.values()))):
            rejections[first_column.name] = rejection
            continue
        empty_labels = [label for label, values in values_by_label.items() if not len(values)]
        per_action.append(
            {label: column for label, column in columns_by_label.items() if len(values_by_label[label])}
        )
        if empty_labels:
            notes.append(
                f"{candidate.name!r} has no values for {format_names(empty_labels)}, where it counts as 0."
            )

    if candidate.is_kept and rejections:
        name, rejection = rejections.popitem()
        raise InputError(
            f"`keep`: {name!r} cannot be in the policy, because {rejection.reason}. Leave it out."
        )
    if columns or per_action:
        notes += [
            f"{name!r} is left out of {candidate.name!r}, because {rejection.reason}."
            for name, rejection in rejections.items()
        ]
        return replace(candidate, columns=columns, per_action=per_action)
    cause, reason = next(iter(rejections.values()))
    if candidate.is_default and cause is _Cause.EMPTY:
        notes.append(f"Left out {candidate.name!r}, because {reason}.")
        return None
    if cause is _Cause.TOO_MANY_LEVELS:
        notes.append(
            f"{candidate.name!r} has too many labels to test. If it names sessions or subjects, give it to "
            "`episode` or `cluster`. Otherwise merge its labels with `derive`, or `ignore` it."
        )
    return Feature(candidate.name, untestable_reason=reason)


def _find_rejection(column: Column, values: Array) -> _Rejection | None:
    """Return why `column`, whose non-missing values are `values`, cannot be an input; None if it can."""
    if column.invalid_reason:
        return _Rejection(_Cause.MALFORMED, column.invalid_reason)
    if not len(values):
        return _Rejection(_Cause.EMPTY, "it has no values")
    level_count = len(factorize(values)[0]) if column.is_categorical else 0
    if reason := _describe_identifier(level_count, len(values)):
        return _Rejection(_Cause.TOO_MANY_LEVELS, reason)
    if level_count > MAX_LEVELS:
        return _Rejection(
            _Cause.TOO_MANY_LEVELS,
            f"it has {level_count} different labels, like an identifier, and a category may have "
            f"{MAX_LEVELS}",
        )
    return None


def _describe_numeric_identifier(column: Column, rows: RowSelection, notes: list[str]) -> str | None:
    """Return a reason if `column` is an integer identifier. Only its name distinguishes it from a count."""
    if column.is_categorical or not _IDENTIFIER_NAME.fullmatch(column.name):
        return None
    values = column.get_present_values(rows)
    if (values % 1).any():
        return None
    level_count = len(factorize(values)[0])
    if reason := _describe_identifier(level_count, len(values)):
        return f"{reason} (name it in `features` to test it as a quantity)"
    if level_count > 2:
        notes.append(
            f"{column.name!r} is tested as a quantity. If its numbers are names, give it to `categorical`, "
            "`episode` or `ignore`."
        )
    return None


def _describe_identifier(level_count: int, row_count: int) -> str | None:
    """Return a reason if nearly every row has a distinct value."""
    if level_count > 10 and level_count > 0.8 * row_count:
        return f"it is an identifier, with {level_count} different values in {row_count} rows"
    return None
