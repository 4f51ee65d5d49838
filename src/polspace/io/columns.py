"""The typed column, and array operations that encode its values and group its rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polspace.data.dataset import BoolArray, IndexArray
from polspace.errors import InputError
from polspace.io.names import format_parameter, quote_text

type Array = NDArray[Any]
type RowSelection = IndexArray | slice
ALL_ROWS = slice(None)
"""Selects every row in the table's order. Unlike an index array, it selects without copying."""

EXACT_INTEGER_LIMIT = 2**53
"""float64 represents every integer of smaller magnitude exactly. Larger integers can collide."""

_INDICATOR_VALUES = {
    **dict.fromkeys(["true", "t", "yes", "y", "1"], 1.0),
    **dict.fromkeys(["false", "f", "no", "n", "0"], 0.0),
}


@dataclass(slots=True)
class Column:
    """A numeric or text column, with one value for each row."""

    name: str
    values: Array
    """(row_count,) numbers, or indices into `categories`. NaN for a missing value, and never infinite."""
    categories: tuple[str, ...] | None = None
    """The sorted distinct values of a text column. None for a numeric column."""
    is_categorical: bool = False
    """Whether the values are labels. Numeric labels stay numbers, so expressions can compute with them."""
    is_boolean: bool = False
    """Whether the values 0 and 1 were saved as false and true."""
    is_complete: bool = False
    """Whether every row is known to have a value."""
    invalid_reason: str | None = None
    """Why the column cannot be an input, if it cannot."""
    note: str | None = None
    """A note for the user on how the cells were parsed."""
    is_chunk: bool = False
    """Whether the rows are one chunk of a log. `categories` then has the labels of all chunks."""
    is_float32: bool = False
    """Whether the values were saved as float32, the precision in which they are compared and labelled."""
    has_inferred_label: bool = False
    """Whether `NA` or `null` is one of `categories` because of its frequency in these rows."""
    label_codes: Array | None = None
    """For a column with value labels, the numeric code of each of `categories`."""

    def get_missing_mask(self, rows: RowSelection = ALL_ROWS) -> BoolArray:
        """Return, for each of `rows`, whether its value is missing."""
        return np.isnan(self.values[rows])

    def get_present_values(self, rows: RowSelection = ALL_ROWS) -> Array:
        """Return the values in `rows`, without the missing values."""
        values = self.values[rows]
        return values if self.is_complete else values[~np.isnan(values)]

    def select_rows(self, rows: RowSelection) -> Column:
        """Return the column restricted to `rows`."""
        return replace(self, values=self.values[rows])

    def gather_rows(self, rows: IndexArray) -> Column:
        """Return a column of the values at the indices `rows`, where -1 gives a missing value."""
        return replace(self, values=np.where(rows < 0, np.nan, self.values[rows]), is_complete=False)

    def convert_to_codes(self) -> Column:
        """Return the numeric codes of a column with value labels, and any other column unchanged."""
        if self.label_codes is None:
            return self
        indices = np.nan_to_num(self.values, nan=-1).astype(np.intp)
        return Column(self.name, np.append(self.label_codes, np.nan)[indices], is_complete=self.is_complete)

    def format_label(self, value: float) -> str:
        """Format one of `values` as the label that users see."""
        if self.categories is not None:
            return self.categories[int(value)]
        if self.is_boolean:
            return "true" if value else "false"
        if self.is_float32 and value % 1:
            value = float(str(np.float32(value)))
        return format_number_label(value)

    def encode_labels(self, rows: RowSelection) -> tuple[tuple[str, ...], IndexArray]:
        """Return the labels in `rows` (for a chunk, in all chunks), and each row's index into them."""
        if self.is_chunk and self.categories:
            return self.categories, self.values[rows]
        levels, codes = factorize(self.values[rows])
        return tuple(map(self.format_label, levels)), codes

    def to_indicator(self, parameter: str, detail: str = "") -> Column:
        """Convert labels such as true and false, or yes and no, to a column of 1 and 0.

        Other value labels are converted by their codes.

        Args:
            parameter: The keyword that named the column, for the error message.
            detail: Text that follows `parameter` in the error message.

        Raises:
            InputError: A label means neither true nor false.
        """
        levels, codes = factorize(self.get_present_values())
        labels = [self.format_label(level) for level in levels]
        for label in labels:
            if label.lower() not in _INDICATOR_VALUES:
                if self.label_codes is not None:
                    return self.convert_to_codes().to_indicator(parameter, detail)
                raise InputError(
                    f"{format_parameter(parameter, detail)}: {self.name!r} must hold 1 and 0, or true and "
                    f"false, not {quote_text(label)}."
                )
        values = np.full(len(self.values), np.nan)
        values[~self.get_missing_mask()] = np.array([_INDICATOR_VALUES[label.lower()] for label in labels])[
            codes
        ]
        return Column(self.name, values, is_complete=self.is_complete)


def format_number_label(value: float) -> str:
    """Format a number as a label: `1` rather than `1.0`."""
    if isinstance(value, int | np.integer) or (abs(value) < EXACT_INTEGER_LIMIT and value == int(value)):
        return str(int(value))
    return repr(float(value))


def factorize(values: Array) -> tuple[Array, IndexArray]:
    """Return the sorted distinct values of a 1-D array, and each value's index into them.

    This is `np.unique(values, return_inverse=True)`, but integers in a narrow range are counted, not sorted.
    """
    if len(values):
        minimum, maximum = values.min().item(), values.max().item()
        if maximum - minimum <= len(values) and max(maximum, -minimum) < EXACT_INTEGER_LIMIT:
            integers = values.astype(np.intp, copy=False)
            if values.dtype.kind != "f" or (integers == values).all():
                return _factorize_integers(integers, int(minimum), int(maximum))
    return np.unique(values, return_inverse=True)


def _factorize_integers(integers: IndexArray, minimum: int, maximum: int) -> tuple[Array, IndexArray]:
    offsets = integers - minimum if minimum else integers
    if maximum - minimum <= 1:
        return np.arange(minimum, maximum + 1), offsets
    is_present = np.bincount(offsets) > 0
    codes = offsets if is_present.all() else (is_present.cumsum() - 1)[offsets]
    return np.flatnonzero(is_present) + minimum, codes


def find_run_starts(*keys: Array) -> IndexArray:
    """Return the first row of each run of consecutive rows that are equal in every (row_count,) key."""
    is_start = np.zeros(len(keys[0]), dtype=bool)
    is_start[:1] = True
    for key in keys:
        is_start[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(is_start)


def compute_group_indices(*keys: Array) -> IndexArray:
    """Return each row's group index, where a group is a distinct combination of the (row_count,) keys.

    Groups are numbered from 0 in order of first occurrence. NaN counts as one more value of a key.
    """
    start_rows = find_run_starts(*keys)
    # Only the first row of each run is sorted, so contiguous groups cost one pass.
    run_keys = keys[0][start_rows]
    for key in keys[1:]:
        run_keys = factorize(run_keys)[1] * len(start_rows) + factorize(key[start_rows])[1]
    if (run_keys[1:] > run_keys[:-1]).all():
        run_groups = np.arange(len(start_rows))
    else:
        _, first_runs, codes = np.unique(run_keys, return_index=True, return_inverse=True)
        run_groups = first_runs.argsort().argsort()[codes]
    run_lengths = np.concatenate([start_rows[1:], [len(keys[0])]]) - start_rows
    return np.repeat(run_groups, run_lengths)


def find_first_rows(group_indices: IndexArray) -> IndexArray:
    """Return the first row of each group, for groups numbered in order of first occurrence."""
    return find_run_starts(np.maximum.accumulate(group_indices))
