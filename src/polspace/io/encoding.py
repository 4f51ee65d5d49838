"""Numeric encoding of candidate features. A categorical column becomes one indicator per level."""

from collections.abc import Mapping

import numpy as np

from polspace.data.chunked import MIN_SPARSE_RATIO
from polspace.data.dataset import (
    DiscreteAction,
    Feature,
    FloatArray,
    IndexArray,
    InputSource,
    build_dense_matrix,
)
from polspace.errors import InputError
from polspace.io.cleaning.label_normalization import describe_spelling_variants
from polspace.io.columns import Array, Column, RowSelection, factorize
from polspace.io.features import Candidate
from polspace.io.limits import MAX_CELLS, MAX_COLUMNS

_MIN_SPARSE_COLUMN_COUNT = 100


def validate_encoded_size(candidates: list[Candidate], rows: RowSelection, action_count: int = 1) -> None:
    """Validate the size of the indicator columns before they are allocated.

    Args:
        candidates: The screened candidates.
        rows: The rows to encode.
        action_count: The number of action labels, which multiplies the size of a per-action column.

    Raises:
        InputError: There is a categorical column, and the inputs would exceed `MAX_COLUMNS` or `MAX_CELLS`.
    """
    column_count = cell_count = 0
    largest_category = (0, "")
    for candidate in candidates:
        blocks = [(1, [column]) for column in candidate.columns]
        blocks += [(action_count, list(columns.values())) for columns in candidate.per_action]
        for copy_count, block in blocks:
            level_count = 1
            if block[0].is_categorical:
                level_count = len(
                    factorize(np.concatenate([column.get_present_values(rows) for column in block]))[0]
                )
                cell_count += level_count * copy_count * len(block[0].values[rows])
                largest_category = max(largest_category, (level_count, block[0].name))
            column_count += level_count
    max_level_count, category_name = largest_category
    if max_level_count and (column_count > MAX_COLUMNS or cell_count > MAX_CELLS):
        raise InputError(
            f"With categories expanded, the inputs would take {column_count:,} columns and "
            f"{8e-9 * cell_count:.1f} GB, and the limit is {MAX_COLUMNS:,} or 8 GB. Merge levels, or "
            f"`ignore` categories such as {category_name!r} ({max_level_count} levels)."
        )


class Encoder:
    """Accumulates the encoded input columns, one candidate at a time.

    Args:
        rows: The rows to encode.
        has_constant: Whether the policy has an intercept, which replaces the first level of each category.
        notes: Receives the notes for the user.
        is_long_format: Whether the table has one row per alternative.
    """

    def __init__(
        self, rows: RowSelection, has_constant: bool, notes: list[str], is_long_format: bool = False
    ) -> None:
        self.rows = rows
        self._has_constant = has_constant
        self._notes = notes
        self._is_long_format = is_long_format
        self.column_names: list[str] = []
        """The names of the encoded columns that all actions share."""
        self.sources: list[InputSource] = []
        """For each item of `column_names`, the table column and the level that it encodes."""
        self.per_action_values: list[FloatArray] = []
        """The encoded per-action columns, each of shape (label_count, row_count)."""
        self.per_action_sources: list[InputSource] = []
        """One item for each item of `per_action_values` and each action label, in that order."""
        self._entries: list[tuple[Array, IndexArray | int]] = []
        """For each table column, its values and their index in `column_names` (per row for a category)."""

    def add_candidate(self, candidate: Candidate, action: DiscreteAction | None) -> Feature:
        """Encode `candidate`, and return the feature that refers to its encoded columns.

        Its per-action columns are encoded only if there is a discrete `action`.
        """
        start, per_action_start = len(self.column_names), len(self.per_action_values)
        levels: tuple[str, ...] = ()
        for column in candidate.columns:
            if column.is_categorical:
                levels = self._add_indicators(column)
            else:
                self._entries.append((column.values[self.rows], len(self.column_names)))
                self.column_names.append(column.name)
                self.sources.append(InputSource(column.name))
        if action is not None:
            for columns_by_label in candidate.per_action:
                self._add_per_action(columns_by_label, action)
        return Feature(
            candidate.name,
            tuple(range(start, len(self.column_names))),
            tuple(range(per_action_start, len(self.per_action_values))),
            candidate.is_kept,
            levels=levels if len(candidate.columns) == 1 else (),
        )

    def build_input_matrix(self, row_count: int) -> FloatArray:
        """Build the dense input matrix, shape (column_count, row_count)."""
        return build_dense_matrix(self._entries, len(self.column_names), row_count)

    def build_storage(self, row_count: int) -> tuple[FloatArray, IndexArray | None]:
        """Build the inputs as a `Dataset` stores them.

        Returns:
            The dense matrix and None. If most columns are indicators, the sparse form instead: the values
            and their column indices, both of shape (table_column_count, row_count).
        """
        if len(self.column_names) < max(_MIN_SPARSE_COLUMN_COUNT, MIN_SPARSE_RATIO * len(self._entries)):
            return self.build_input_matrix(row_count), None
        values, column_indices = zip(*self._entries, strict=True)
        index_rows = [np.broadcast_to(indices, row_count) for indices in column_indices]
        return np.array(values, float), np.array(index_rows, np.int32)

    def _add_indicators(self, column: Column) -> tuple[str, ...]:
        labels, codes = column.encode_labels(self.rows)
        self._notes += describe_spelling_variants(column.name, labels)
        # The intercept represents the first level. A single level is kept, to be reported as constant.
        first_level = 1 if self._has_constant and len(labels) > 1 else 0
        self._entries.append(
            (codes >= first_level, len(self.column_names) + np.maximum(codes - first_level, 0))
        )
        self.column_names += [f"{column.name}={label}" for label in labels[first_level:]]
        self.sources += [InputSource(column.name, label, labels) for label in labels[first_level:]]
        return labels

    def _add_per_action(self, columns_by_label: Mapping[str, Column], action: DiscreteAction) -> None:
        values = np.full((len(action.labels), len(action.action_index)), np.nan)
        for index, label in enumerate(action.labels):
            if label in columns_by_label:
                values[index] = columns_by_label[label].values[self.rows]
        if action.availability_mask is not None:
            values[~action.availability_mask] = np.nan
        first_column = next(iter(columns_by_label.values()))
        is_present = ~np.isnan(values)
        names = get_per_action_names(columns_by_label, action.labels, self._is_long_format)
        if first_column.is_categorical and is_present.any():
            levels = factorize(values[is_present])[0]
            # If every action has the column, the indicators sum to 1 for each, so one level is redundant.
            covers_all_actions = all(label in columns_by_label for label in action.labels)
            first_level = 1 if len(levels) > 1 and covers_all_actions else 0
            self.per_action_values += [(values == level).astype(np.float64) for level in levels[first_level:]]
            labels = tuple(first_column.format_label(level) for level in levels)
            self.per_action_sources += [
                InputSource(name, label, labels) if name else InputSource(None)
                for label in labels[first_level:]
                for name in names
            ]
        else:
            values[~is_present] = 0.0
            self.per_action_values.append(values)
            self.per_action_sources += map(InputSource, names)


def get_per_action_names(
    columns_by_label: Mapping[str, Column], labels: tuple[str, ...], is_long_format: bool
) -> list[str | None]:
    """Return the column name for each action label, or None where the label has no column.

    In long format all actions share one column, so the name is `column:label`.
    """
    names = {
        label: f"{column.name}:{label}" if is_long_format else column.name
        for label, column in columns_by_label.items()
    }
    return [names.get(label) for label in labels]
