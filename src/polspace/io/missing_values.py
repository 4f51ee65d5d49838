"""Removal of rows with a missing value. They are dropped from every model, so all fits are comparable."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from polspace.data.dataset import BoolArray
from polspace.errors import InputError, format_argument
from polspace.io.columns import RowSelection, factorize
from polspace.io.decisions import DecisionColumns
from polspace.io.names import format_names
from polspace.io.validation.disjoint_columns import diagnose_disjoint_columns

_MIN_NOTED_FRACTION = 0.1
"""A column gets a note if omitting it might recover this fraction of the rows."""
_MAX_NOTE_COUNT = 3


@dataclass(frozen=True)
class MissingValueSummary:
    """Counts of the rows that were dropped for missing values. The summaries of chunks can be added."""

    row_count: int = 0
    """The number of rows before any were dropped."""
    dropped_count: int = 0
    missing_counts: Counter[str] = field(default_factory=Counter)
    """For each column, the number of rows in which a required value is missing."""
    recoverable_counts: Counter[str] = field(default_factory=Counter)
    """Like `missing_counts`, but only the rows that have an action and a position in the timeline."""
    diagnosis: str | None = None
    """If no row is complete because of the table's layout, the cause and the remedy."""

    def __add__(self, other: MissingValueSummary) -> MissingValueSummary:
        return MissingValueSummary(
            self.row_count + other.row_count,
            self.dropped_count + other.dropped_count,
            self.missing_counts + other.missing_counts,
            self.recoverable_counts + other.recoverable_counts,
            self.diagnosis or other.diagnosis,
        )

    def validate_rows_remain(self) -> None:
        """Raise `InputError` if every row was dropped."""
        if not self.dropped_count or self.dropped_count != self.row_count:
            return
        if self.diagnosis:
            raise InputError(f"No row is complete: {self.diagnosis}")
        descriptions = [f"{name} ({count})" for name, count in self.missing_counts.most_common()]
        raise InputError(
            f"No row is complete. Of {self.row_count} rows, values are missing in: "
            f"{format_names(descriptions, 5)}. Leave out inputs with `ignore`, or check `missing` and `lag`."
        )

    def build_notes(self) -> list[str]:
        """Return a note for each of the inputs that caused the most rows to be dropped."""
        return [
            f"{name!r} has no value in {count} of {self.row_count} rows, which are dropped from every model. "
            f"To keep them, leave it out ({format_argument('ignore', name)}, or take it out of the option "
            "that names it)."
            for name, count in self.missing_counts.most_common()
            if self.recoverable_counts[name] >= _MIN_NOTED_FRACTION * self.row_count
        ][:_MAX_NOTE_COUNT]


def select_complete_rows(
    decisions: DecisionColumns, rows: RowSelection
) -> tuple[RowSelection, MissingValueSummary]:
    """Return those of `rows` that have every required value, in the same order, and a summary of the rest."""
    missing_masks: dict[str, BoolArray] = {}
    for name, is_missing in _iter_missing_masks(decisions, rows):
        if is_missing.any():
            missing_masks[name] = missing_masks.get(name, False) | is_missing
    if not missing_masks:
        return rows, MissingValueSummary(len(decisions.timeline.episode[rows]))
    is_dropped = np.any(list(missing_masks.values()), axis=0)
    is_unrecoverable = np.zeros_like(is_dropped)
    for column in decisions.actions + decisions.timeline.required_columns:
        is_unrecoverable |= missing_masks.get(column.name, False)
    summary = MissingValueSummary(
        len(is_dropped),
        int(is_dropped.sum()),
        Counter({name: int(mask.sum()) for name, mask in missing_masks.items()}),
        Counter({name: int((mask & ~is_unrecoverable).sum()) for name, mask in missing_masks.items()}),
        diagnose_disjoint_columns(decisions, rows) if is_dropped.all() else None,
    )
    if isinstance(rows, slice):
        return np.flatnonzero(~is_dropped) + (rows.start or 0), summary
    return rows[~is_dropped], summary


def _iter_missing_masks(decisions: DecisionColumns, rows: RowSelection) -> Iterator[tuple[str, BoolArray]]:
    """Yield column names, each with a mask of the `rows` in which its value is required and missing."""
    candidates = decisions.get_testable_candidates()
    inputs = [column for candidate in candidates for column in candidate.columns]
    for column in decisions.actions + decisions.timeline.required_columns + inputs:
        if not column.is_complete:
            yield column.name, column.get_missing_mask(rows)
    per_action = [columns for candidate in candidates for columns in candidate.per_action]
    if not per_action and not decisions.availability:
        return
    # A per-action value is not required where the action is unavailable, or if the action is never taken.
    action = decisions.actions[0]
    for label in map(action.format_label, factorize(action.get_present_values(rows))[0]):
        mask = decisions.availability.get(label)
        if mask is not None:
            yield mask.name, mask.get_missing_mask(rows)
        for column in (columns[label] for columns in per_action if label in columns):
            if not column.is_complete:
                yield column.name, column.get_missing_mask(rows) & (mask is None or mask.values[rows] == 1)
