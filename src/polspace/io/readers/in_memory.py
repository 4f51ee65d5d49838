"""Tables in memory: data frames, dicts and NumPy arrays."""

from collections.abc import Collection, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from polspace.data.column_spec import ColumnSpec
from polspace.errors import InputError
from polspace.io.columns import Array
from polspace.io.limits import validate_column_count
from polspace.io.names import format_names, split_names
from polspace.io.readers.frames import (
    get_index_levels,
    get_shape,
    is_categorical,
    list_named_columns,
    to_array,
    validate_indexes,
)
from polspace.io.readers.options import is_in_expression
from polspace.io.readers.source import Cells, Source, add_range_chunking, create_header
from polspace.io.readers.vector_environment import EPISODE_COLUMN, VectorLayout, find_vector_layout

_ARRAY_PARAMETERS = ("action", "episode", "episode_end", "order", "cluster", "by")
"""The parameters that accept an array of values instead of a column name."""


def open_memory(data: Any, spec: ColumnSpec) -> tuple[Source, ColumnSpec]:
    """Open a data frame, a dict of columns, a list of records or an array.

    Returns:
        The source, and a copy of `spec`. A parameter that was passed as an array becomes a column that
        has the parameter's name, and the copy refers to that column.

    Raises:
        InputError: The type is unsupported, or the columns differ in length or in their pandas index.
    """
    matrix = None
    if isinstance(data, np.ndarray) and data.dtype.names is None:
        _validate_array_shape(data.shape, spec.action)
        matrix = np.moveaxis(to_array(data), -1, 0) if data.ndim > 1 else to_array(data)[None]
        validate_column_count(len(matrix), "The array", "Its shape must be (decisions, features).")
        header, columns = create_array_names(len(matrix)), list(matrix)
    else:
        keyed_columns = list_named_columns(data)
        validate_column_count(len(keyed_columns), "The table")
        header = create_header(key for key, _ in keyed_columns)
        columns = [column for _, column in keyed_columns]
    if not columns:
        raise InputError("The table has no columns.")
    row_count = _get_column_length(header[0], columns[0])

    levels = {name: level for name, level in get_index_levels(data).items() if name not in header}
    array_parameters: dict[str, Any] = {}
    for parameter in _ARRAY_PARAMETERS:
        values = getattr(spec, parameter)
        if _is_column_data(values, [*header, *levels], row_count):
            if parameter in header:
                raise InputError(
                    f"`{parameter}` was given as values, but the table has a column {parameter!r} too."
                )
            header.append(parameter)
            columns.append(values)
            array_parameters[parameter] = parameter
    spec = replace(spec, **array_parameters)
    notes = []
    levels = {name: level for name, level in levels.items() if name not in array_parameters}
    if levels:
        selected_levels = _list_referenced_levels(levels, spec)
        header += selected_levels
        columns += [levels.pop(name) for name in selected_levels]
        if levels:
            notes.append(f"Left out index levels that no option names: {format_names(levels)}.")
    for name, column in zip(header, columns, strict=True):
        if _get_column_length(name, column) != row_count:
            raise InputError(f"{name!r} has {len(column)} values, but {header[0]!r} has {row_count}.")
    column_by_name = dict(zip(header, columns, strict=True))
    validate_indexes(column_by_name)
    categorical = [name for name, column in column_by_name.items() if is_categorical(column)]
    if layout := _find_layout(column_by_name, spec, matrix):
        column_by_name = {
            name: layout.stack_environments(name, to_array(column))
            for name, column in (column_by_name | layout.added_columns).items()
        }
        header += layout.added_columns
        notes += layout.notes
        row_count = len(column_by_name[EPISODE_COLUMN])
        if matrix is not None:
            matrix = np.stack([column_by_name[name] for name in header[: len(matrix)]])
            column_by_name.update(zip(header, matrix, strict=False))

    def open_range(rows: slice | None) -> Source:
        def read_columns(names: Sequence[str], verbatim: Collection[str]) -> Cells:
            cells = {
                name: to_array(column_by_name[name] if rows is None else column_by_name[name][rows])
                for name in names
            }
            for name in array_parameters:
                if name in cells and cells[name].shape[1:] == (1,):  # a column vector
                    cells[name] = cells[name][:, 0]
            return cells

        matrix_rows = matrix if matrix is None or rows is None else matrix[:, rows]
        return Source("the table", header, read_columns, notes, categorical=categorical, matrix=matrix_rows)

    return add_range_chunking(open_range(None), row_count, open_range), spec


def _validate_array_shape(shape: tuple[int, ...], action: Any) -> None:
    if len(shape) in (1, 2):
        return
    action_shape: tuple[int, ...] = () if isinstance(action, str | None) else np.shape(action)
    if len(shape) == 3 and action_shape[1:2] == shape[1:2] and action_shape[0] != shape[0]:
        raise InputError(
            f"The array of features has {shape[0]:,} steps, in shape {shape}, but `action` has "
            f"{action_shape[0]:,}. Pass one step for each decision, without the final observation, and an "
            "`action` of shape (steps, environments)."
        )
    if len(shape) != 3 or not (isinstance(action, str | None) or action_shape[:2] == shape[:2]):
        raise InputError(
            f"The array of features must be (decisions, features), not {shape}; or (steps, environments, "
            "features), with an `action` of shape (steps, environments)."
        )


def _find_layout(columns: Mapping[str, Any], spec: ColumnSpec, matrix: Array | None) -> VectorLayout | None:
    if matrix is not None and matrix.ndim == 2:
        return None
    shapes = {name: get_shape(column) for name, column in columns.items()}
    layout = find_vector_layout(
        shapes, lambda name: to_array(columns[name]), spec, is_known=matrix is not None
    )
    if matrix is not None and layout is None:
        raise InputError("An array of (steps, environments, features) needs an `action` of that many steps.")
    return layout


def create_array_names(count: int) -> list[str]:
    """Return the names `x0`, `x1`, ... of the `count` columns of an unnamed array."""
    return [f"x{index}" for index in range(count)]


def _list_referenced_levels(levels: Collection[str], spec: ColumnSpec) -> list[str]:
    referenced_names = {
        name.casefold()
        for selection in spec.list_required_patterns()
        for name in split_names(selection, levels)
    }
    return [name for name in levels if name.casefold() in referenced_names or is_in_expression(name, spec)]


def _get_column_length(name: str, column: Any) -> int:
    if not isinstance(column, np.ndarray) and (
        isinstance(column, str | Mapping) or not isinstance(column, Sized)
    ):
        raise InputError(f"{name!r} must have one value for each row, but is a {type(column).__name__}.")
    return len(column)


def _is_column_data(argument: Any, header: list[str], row_count: int) -> bool:
    """Return whether `argument` holds a value for each row, as opposed to names of columns."""
    if isinstance(argument, str) or not isinstance(argument, Sized):
        return False
    if len(argument) > len(header) or len(getattr(argument, "shape", ())) > 1:
        return True
    names = list(map(str, argument))  # type: ignore[call-overload]
    return len(argument) == row_count and not set(names) <= set(header)
