"""Encoding a user's table as the input matrix of a cloned policy."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from polspace.data.dataset import BoolArray, FloatArray
from polspace.errors import InputError
from polspace.io.cleaning.cells import factorize_texts, to_column
from polspace.io.cleaning.number_parsing import to_number
from polspace.io.columns import Array, format_number_label
from polspace.io.names import format_names, quote_text

InputTable = Any
"""A dict, or a pandas, Polars or Arrow table, with a scalar or a column for each input."""


class InputEncoder:
    """Encodes inputs as they were encoded when the policy in `document` was fitted.

    Attributes:
        column_names: The input columns that the policy requires.
    """

    def __init__(self, document: Mapping[str, Any]) -> None:
        self._sources = document["rows"]
        self._mask_names = document["actions"][0].get("available") or []
        self._levels = {column: list(levels) for column, levels in document["levels"].items()}
        self.column_names: list[str] = list(
            dict.fromkeys(source["column"] for source in self._sources if source["column"] is not None)
        )

    def encode_table(
        self, inputs: InputTable, impute_unknown: bool
    ) -> tuple[FloatArray, BoolArray | None, tuple[int, ...]]:
        """Broadcast the columns of `inputs` against each other, and encode them.

        Args:
            inputs: The table. An action whose mask column is absent is available.
            impute_unknown: Encode an unknown category as the mean of the known ones, instead of raising.

        Returns:
            The input matrix (input_count, row_count); the availability mask (action_count, row_count), or
            None if the policy has no masks; and the broadcast shape of a column, whose size is row_count.

        Raises:
            InputError: A column is absent or has an invalid value, the columns' lengths differ, or a row
                has no available action.
        """
        columns = {name: _get_column(inputs, name) for name in self.column_names}
        columns |= {
            name: _get_column(inputs, name, default=True) for name in self._mask_names if name is not None
        }
        column_shapes = [column.shape for column in columns.values()] or [_infer_column_shape(inputs)]
        try:
            shape = np.broadcast_shapes(*column_shapes)
        except ValueError as error:
            raise InputError("The policy's inputs must all have the same length.") from error
        columns = {name: np.broadcast_to(column, shape).ravel() for name, column in columns.items()}
        row_count = int(np.prod(shape))
        availability_mask = None
        if self._mask_names:
            availability_mask = np.array(
                [
                    _parse_mask(columns[name], name) if name else np.ones(row_count, bool)
                    for name in self._mask_names
                ]
            )
            if not availability_mask.any(axis=0).all():
                raise InputError("In some row no action is available.")
        matrix = self._build_matrix(columns, availability_mask, row_count, impute_unknown)
        return matrix, availability_mask, shape

    def _build_matrix(
        self,
        columns: dict[str, Array],
        availability_mask: BoolArray | None,
        row_count: int,
        impute_unknown: bool,
    ) -> FloatArray:
        labels = {name: _match_levels(columns[name], levels) for name, levels in self._levels.items()}
        matrix = np.zeros((len(self._sources), row_count))
        for values, source in zip(matrix, self._sources, strict=True):
            name, level = source["column"], source["level"]
            if name is None:
                continue
            if level is None:
                values[:] = _parse_floats(columns[name], name)
            else:
                values[:] = labels[name] == level
                values[labels[name] == ""] = 1 / len(self._levels[name]) if impute_unknown else np.nan
            # A per-action input may be missing where its action is unavailable.
            if availability_mask is not None and source["action"] is not None:
                values[~availability_mask[source["action"]]] = 0.0
            is_invalid = ~np.isfinite(values)
            if is_invalid.any():
                expected = f"one of {format_names(self._levels[name])}" if level else "a number"
                raise InputError(
                    f"{name!r} must be {expected}, not {quote_text(str(columns[name][is_invalid.argmax()]))}."
                )
        return matrix


def _match_levels(column: Array, levels: list[str]) -> Array:
    """Normalise each cell as the log's reader does. Return its entry in `levels`, or "" if it has none."""
    texts, text_indices = factorize_texts(column.astype(str) if column.dtype.kind == "M" else column)
    matched_levels = []
    for text in texts:
        candidates = [text, text.lower()]
        number = to_number(text)
        if number is not None and np.isfinite(number):
            candidates += [format_number_label(number), {0.0: "false", 1.0: "true"}.get(number, text)]
        matched_levels.append(next((candidate for candidate in candidates if candidate in levels), ""))
    return np.array(matched_levels, str)[text_indices]


def _parse_mask(column: Array, name: str) -> BoolArray:
    mask = to_column(name, column, (), "auto").to_indicator("available")
    if mask.get_missing_mask().any():
        raise InputError(f"The mask {name!r} has a missing value.")
    return mask.values == 1


def _get_column(inputs: InputTable, name: str, default: object = None) -> Array:
    """Return the column `name`. If it is absent, return `default`, or raise if that is None."""
    column_names = getattr(inputs, "column_names", None) or getattr(inputs, "columns", None)
    if column_names is None and not hasattr(inputs, "keys"):
        raise InputError(
            "A policy takes its inputs by name, in a dict or a table. For Gymnasium, use its `agent`."
        )
    if name in list(inputs.keys() if column_names is None else column_names):
        return np.asarray(inputs[name])
    if default is None:
        raise InputError(f"The policy needs the input {name!r}.")
    return np.asarray(default)


def _infer_column_shape(inputs: InputTable) -> tuple[int, ...]:
    """Return the shape of a column of `inputs`, for a policy that reads none of them."""
    return np.shape(next(iter(inputs.values()), 0)) if isinstance(inputs, Mapping) else (len(inputs),)


def _parse_floats(column: Array, name: str) -> FloatArray:
    try:
        return column.astype(float)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name!r} must hold numbers.") from error
