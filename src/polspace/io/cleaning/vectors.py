"""Splitting cells that hold vectors: text such as `(0.1, 0.2)` or `[0.1 0.2]`, lists, or arrays."""

import math
import re
from typing import Any

import numpy as np

from polspace.io.cleaning.cells import to_text
from polspace.io.cleaning.missing_markers import MISSING_MARKERS
from polspace.io.cleaning.number_parsing import BOOLEAN_VALUES, is_formatted_number
from polspace.io.cleaning.python_literals import split_vector_literal, unwrap_literal
from polspace.io.columns import Array
from polspace.io.limits import MAX_LINE_LENGTH, create_line_length_error, validate_list_length

_BRACKETED = re.compile(r"\[.*\]|\(.*[,\s].*\)|([aA]rray|tensor)\(.*\)", re.DOTALL)
_MISSING_ITEMS = MISSING_MARKERS | {"none"}


class IrregularVectorsError(Exception):
    """The cells are lists of numbers, but cannot be split into columns. The message gives the reason."""


def split_vectors(name: str, cells: Array) -> Array | None:
    """Convert a column of numeric vectors to a matrix. The text `[0.2]` counts as a scalar.

    Args:
        name: The column's name, for messages.
        cells: (row_count, ...) the column's saved cells.

    Returns:
        (row_count, component_count), with NaN for missing values, or None if the cells are not vectors.

    Raises:
        IrregularVectorsError: The vectors differ in length, are truncated, or are mixed with other cells.
        InputError: A cell or the matrix exceeds a size limit.
    """
    if cells.ndim > 1:
        component_count = math.prod(cells.shape[1:])
        validate_list_length(component_count, name)
        return cells.reshape(len(cells), component_count)
    if cells.dtype.kind not in "OUT":
        return None
    vectors: dict[int, Array] = {}
    for row_index, cell in enumerate(cells):
        if isinstance(cell, str) and len(cell) > MAX_LINE_LENGTH:
            raise create_line_length_error(f"A cell of {name!r}")
        vector = _parse_vector(cell)
        if vector is None:
            if any(len(vector) > 1 for vector in vectors.values()) and not _is_accounting_format(cells):
                raise IrregularVectorsError(
                    f"most of its cells are lists of numbers, but not that of data row {row_index + 1}"
                )
            return None
        if len(vector):
            validate_list_length(len(vector), name)
            vectors[row_index] = vector
    # A cell of nulls alone, such as [null, null] among lists of lists, does not show the length.
    non_null_vectors = {
        row_index: vector
        for row_index, vector in vectors.items()
        if not (math.isnan(vector[0]) and np.isnan(vector).all())
    }
    vectors = non_null_vectors or vectors
    lengths = {len(vector) for vector in vectors.values()}
    if len(lengths) > 1:
        raise IrregularVectorsError(
            f"its cells are lists of different lengths ({min(lengths)} to {max(lengths)})"
        )
    if not lengths or (lengths == {1} and all(_is_scalar_text(cells[row_index]) for row_index in vectors)):
        return None
    validate_list_length(max(lengths), name, len(cells))
    is_float32 = all(vector.dtype == np.float32 for vector in vectors.values())
    matrix = np.full((len(cells), lengths.pop()), np.nan, np.float32 if is_float32 else np.float64)
    matrix[list(vectors)] = list(vectors.values())
    return matrix


def _is_scalar_text(cell: object) -> bool:
    if not isinstance(cell, str):
        return False
    text = to_text(cell)
    return unwrap_literal(text) != text


def _is_accounting_format(cells: Array) -> bool:
    """Return whether cells such as (1,200.50) are negative amounts, as shown by unbracketed numbers."""
    texts = {to_text(cell) for cell in cells if isinstance(cell, str)}
    return sum(is_formatted_number(text) and not text.startswith("(") for text in texts) > 2


def _parse_vector(cell: object) -> Array | None:
    """Return the cell as a flat vector, which is empty for a missing value, or None if it is no vector."""
    try:
        if isinstance(cell, list | tuple | np.ndarray):
            return _convert_nested(cell).ravel()
        text = to_text(cell)
        if text.lower() in _MISSING_ITEMS:
            return np.empty(0)
        if not _BRACKETED.fullmatch(text):
            return None
        if "..." in text:
            raise IrregularVectorsError(
                "its cells are lists that were cut short with '...' when they were saved"
            )
        items = map(str.lower, split_vector_literal(text))
        return np.array(
            [np.nan if item in _MISSING_ITEMS else float(BOOLEAN_VALUES.get(item, item)) for item in items]
        )
    except TypeError, ValueError:
        return None


def _convert_nested(items: Any) -> Array:
    """Convert nested lists or masked arrays to floats, with NaN for each number that a null replaces.

    Raises:
        IrregularVectorsError: The inner lists differ in shape.
        ValueError: An item is not a number.
    """
    if isinstance(items, np.ndarray) and items.dtype.kind != "O":
        numbers = items.astype(np.float32 if items.dtype == np.float32 else np.float64, copy=False)
        return numbers.filled(np.nan) if isinstance(numbers, np.ma.MaskedArray) else numbers
    items = items.tolist() if isinstance(items, np.ndarray) else items  # a masked item becomes None
    if not any(issubclass(item_type, list | tuple | np.ndarray) for item_type in set(map(type, items))):
        return np.asarray(items, dtype=np.float64)
    inner_arrays = {
        index: _convert_nested(item)
        for index, item in enumerate(items)
        if isinstance(item, list | tuple | np.ndarray)
    }
    has_scalars = any(
        to_text(item).lower() not in _MISSING_ITEMS
        for index, item in enumerate(items)
        if index not in inner_arrays
    )
    if has_scalars or len({array.shape for array in inner_arrays.values()}) > 1:
        raise IrregularVectorsError("its cells hold inner lists of different lengths")
    stacked = np.array(list(inner_arrays.values()))
    nested = np.full((len(items), *stacked.shape[1:]), np.nan, stacked.dtype)
    nested[list(inner_arrays)] = stacked
    return nested
