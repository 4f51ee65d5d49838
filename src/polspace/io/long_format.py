"""Conversion of a long-format table, with one row per alternative of each decision, to wide format."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from polspace.data.dataset import BoolArray, IndexArray
from polspace.errors import InputError
from polspace.io.columns import Column, compute_group_indices, factorize, find_first_rows
from polspace.io.episodes import build_timeline
from polspace.io.features import Candidate
from polspace.io.limits import MAX_ACTIONS, MAX_PAIRS
from polspace.io.names import resolve_names
from polspace.io.table import Table

_MASK_NAME = re.compile(
    r"avail|^av$|_av$|offered|in_?stock|sold_?out|mask|legal|allowed|eligible|feasible", re.IGNORECASE
)
_MAX_MASK_P_VALUE = 1e-6


class LongLayout:
    """The mapping between the rows of a long-format table and its (alternative, decision) pairs.

    Args:
        table: A table whose spec sets `long`. It receives the notes for the user.
        action_column: The column that flags the chosen row of each decision.

    Raises:
        InputError: `long` does not name two complete columns, a pair occurs twice, a size limit is exceeded,
            or `action_column` is not a flag.
    """

    def __init__(self, table: Table, action_column: Column) -> None:
        self._table = table
        self._decision_column, alternative_column = _get_key_columns(table)
        row_timeline = build_timeline(table, self._decision_column)
        self._decision_index = compute_group_indices(row_timeline.episode, self._decision_column.values)
        """The decision of each row."""
        self.first_row = find_first_rows(self._decision_index)
        """The first row of each decision."""
        self.timeline = row_timeline.select_rows(self.first_row)
        """The timeline of the decisions."""

        levels, self._alternative_index = factorize(alternative_column.values)
        alternative_count, decision_count = len(levels), len(self.first_row)
        if alternative_count > MAX_ACTIONS:
            raise InputError(
                f"`long`: {alternative_column.name!r} names {alternative_count} alternatives, and the most "
                f"is {MAX_ACTIONS}. Number them within each decision, and give the decision's column first."
            )
        if alternative_count * decision_count > MAX_PAIRS:
            raise InputError(
                f"`long`: {decision_count:,} decisions with {alternative_count} alternatives exceed the "
                f"limit of {MAX_PAIRS:,} pairs. Number the alternatives within each decision, or give fewer "
                "rows."
            )
        self._labels = tuple(alternative_column.format_label(level) for level in levels)
        rows = np.arange(table.row_count)
        self._row_index: IndexArray = np.full((alternative_count, decision_count), -1)
        """The row of each (alternative, decision) pair, or -1 where the alternative is unavailable."""
        self._row_index[self._alternative_index, self._decision_index] = rows
        is_duplicate = self._row_index[self._alternative_index, self._decision_index] != rows
        if is_duplicate.any():
            row = int(is_duplicate.argmax())
            raise InputError(
                f"`long`: {self._describe_decision(row)} has alternative "
                f"{self._labels[self._alternative_index[row]]} twice. If decisions are numbered within a "
                "person or session, name that column in `episode`."
            )

        self.chosen_flag = action_column.to_indicator("action", "with `long`")
        is_chosen = self.chosen_flag.values == 1
        self._chosen_row = np.full(decision_count, -1)
        """The chosen row of each decision, or -1 if it has none."""
        self._chosen_row[self._decision_index[is_chosen]] = rows[is_chosen]
        alternatives = Column(action_column.name, self._alternative_index, self._labels, is_categorical=True)
        self.action = alternatives.gather_rows(self._chosen_row)
        """The chosen alternative of each decision."""

    def build_lagged_column(self, column: Column, lagged_decisions: IndexArray) -> Column:
        """Return, for each row, the value of `column` for the same alternative in an earlier decision.

        Args:
            column: A column of the table. The lag of the action is the alternative that was chosen.
            lagged_decisions: For each decision, the decision to read, or -1 for a missing value.
        """
        source_decisions = lagged_decisions[self._decision_index]
        if column.name == self.action.name:
            return self.action.gather_rows(source_decisions)
        if (shared_column := self._collapse_if_shared(column)) is not None:
            return shared_column.gather_rows(source_decisions)
        source_rows = self._row_index[self._alternative_index, source_decisions]
        return column.gather_rows(np.where(source_decisions < 0, -1, source_rows))

    def find_kept_decisions(self, row_mask: BoolArray) -> BoolArray:
        """Return, for each decision, whether it remains if only the rows in `row_mask` do."""
        has_rows = np.bincount(self._decision_index, row_mask) > 0
        return np.where(self._chosen_row >= 0, row_mask[self._chosen_row], has_rows)

    def extract_masks(
        self, candidates: list[Candidate], row_mask: BoolArray
    ) -> tuple[list[Candidate], BoolArray]:
        """Treat each default candidate with two values, one of them never chosen, as an availability mask.

        With `features`, a column that it omits is a mask only if it also has a mask's name.

        Args:
            candidates: The candidates, in long format.
            row_mask: The rows that pass the filters.

        Returns:
            The other candidates, and `row_mask` without the rows of unavailable alternatives.

        Raises:
            InputError: No candidate remains.
        """
        remaining = list(candidates)
        default_columns = [candidate.columns[0] for candidate in candidates if candidate.is_default]
        for column in [*default_columns, *self._iter_untested_masks(candidates)]:
            if (level := self._find_unavailable_level(column, row_mask)) is None:
                continue
            remaining = [
                candidate
                for candidate in remaining
                if not (candidate.is_default and candidate.name == column.name)
            ]
            row_mask = row_mask & (column.values != level)
            self._table.notes.append(
                f"{column.name!r} is taken as an availability mask, because no alternative is chosen where "
                f"it is {column.format_label(level)}. If the agent could choose those, name it in `features`."
            )
        if all(candidate.is_kept for candidate in remaining):
            raise InputError(f"No column is left to test. {self._table.notes[-1]}")
        return remaining, row_mask

    def apply_filter(self, row_mask: BoolArray) -> BoolArray:
        """Mark the alternatives outside `row_mask` unavailable, and return a mask of the remaining decisions.

        Raises:
            InputError: A remaining decision has several chosen rows, or none and no missing flag.
        """
        self._row_index = np.where(row_mask[self._row_index], self._row_index, -1)
        has_rows = self._row_index.max(axis=0) >= 0
        self._validate_one_chosen(has_rows)
        is_choice_removed = has_rows & (self._chosen_row >= 0) & ~row_mask[self._chosen_row]
        if is_choice_removed.any():
            self._table.notes.append(
                f"`where` removed the chosen alternative of {is_choice_removed.sum()} decisions, and so "
                "those decisions."
            )
        return has_rows & ~is_choice_removed

    def build_availability_columns(self) -> dict[str, Column]:
        """Return, for each alternative, a column that is 1 in the decisions in which it is available."""
        return {
            label: Column("available", (rows >= 0).astype(np.float64), is_complete=True)
            for label, rows in zip(self._labels, self._row_index, strict=True)
        }

    def convert_to_wide(self, candidate: Candidate) -> Candidate:
        """Return `candidate` with one value per decision. A column that varies within one is per-action."""
        columns, per_action = [], []
        for column in candidate.columns:
            if (shared_column := self._collapse_if_shared(column)) is not None:
                columns.append(shared_column)
            else:
                per_action.append(
                    {
                        label: column.gather_rows(rows)
                        for label, rows in zip(self._labels, self._row_index, strict=True)
                    }
                )
        return replace(candidate, columns=columns, per_action=per_action)

    def _iter_untested_masks(self, candidates: list[Candidate]) -> Iterator[Column]:
        """Yield the columns with a mask's name that are in neither `features` nor `ignore`."""
        table = self._table
        if table.spec.features is None:
            return
        known_names = table.column_names | dict.fromkeys(candidate.name for candidate in candidates)
        excluded = {column.name for candidate in candidates for column in candidate.columns}
        excluded |= {
            self.chosen_flag.name,
            *resolve_names(table.spec.ignore, known_names, "ignore", table.components),
        }
        for name in table.get_shared_columns():
            if name in table.column_names and name not in excluded and _MASK_NAME.search(name):
                with suppress(InputError):  # an unused column may be malformed
                    yield table[name]

    def _find_unavailable_level(self, column: Column, row_mask: BoolArray) -> float | None:
        """Return the level of a binary `column` that is never chosen, unless chance explains that."""
        chosen_rows = self._chosen_row[self._chosen_row >= 0]
        chosen_values = column.get_present_values(chosen_rows[row_mask[chosen_rows]])
        if not len(chosen_values) or (chosen_values != chosen_values[0]).any():
            return None
        levels = factorize(column.get_present_values(np.flatnonzero(row_mask)))[0]
        if len(levels) != 2 or not (column.is_categorical or levels.tolist() == [0, 1]):
            return None
        level = float(levels[levels != chosen_values[0]][0])
        row_counts = np.bincount(self._decision_index, row_mask)
        available_counts = np.bincount(self._decision_index, row_mask & (column.values != level))
        is_answered = (self._chosen_row >= 0) & row_mask[self._chosen_row]
        if (available_counts[is_answered] == 1).all():
            return None  # a copy of the action
        # The probability that uniformly random choices avoid this level in every decision.
        p_value = np.prod(available_counts[is_answered] / row_counts[is_answered])
        return level if p_value < (1 if _MASK_NAME.search(column.name) else _MAX_MASK_P_VALUE) else None

    def _collapse_if_shared(self, column: Column) -> Column | None:
        """Return `column` with one value per decision, or None if it differs between alternatives.

        A column that is empty for some alternatives, but not for all, differs between them.
        """
        values = column.gather_rows(self._row_index).values
        is_empty = np.isnan(np.fmax.reduce(values, axis=1))[self._row_index.max(axis=1) >= 0]
        maximum = np.fmax.reduce(values)
        if (values < maximum).any() or (is_empty.any() and not is_empty.all()):
            return None
        return replace(column, values=maximum, is_complete=False)

    def _validate_one_chosen(self, decision_mask: BoolArray) -> None:
        chosen_counts = np.bincount(self._decision_index, self.chosen_flag.values == 1)
        has_missing_flag = np.bincount(self._decision_index, self.chosen_flag.get_missing_mask()) > 0
        is_invalid = decision_mask & ((chosen_counts > 1) | ((chosen_counts == 0) & ~has_missing_flag))
        if is_invalid.any():
            decision = is_invalid.argmax()
            raise InputError(
                f"`long`: {self.chosen_flag.name!r} must flag one row of each decision, and does not in "
                f"{is_invalid.sum()}. The first is {self._describe_decision(int(self.first_row[decision]))}, "
                f"with {int(chosen_counts[decision])} flagged. Correct them, or remove them with `where`."
            )

    def _describe_decision(self, row: int) -> str:
        column = self._decision_column
        return f"decision {column.format_label(column.values[row])} ({self._table.describe_row(row)})"


def _get_key_columns(table: Table) -> list[Column]:
    """Return the columns that identify the decision and the alternative."""
    columns = table.get_columns(table.spec.long, "long")
    if len(columns) != 2:
        raise InputError("`long` takes two columns: the one that names the decision, then the alternative.")
    for column in columns:
        if (is_missing := column.get_missing_mask()).any():
            location = table.describe_row(int(is_missing.argmax()))
            raise InputError(f"`long`: {column.name!r} has no value in {location}.")
    return columns
