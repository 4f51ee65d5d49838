"""Extract the columns of pandas, Polars and Arrow tables, by duck typing and without importing them."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import pairwise
from typing import Any

import numpy as np

from polspace.errors import InputError
from polspace.io.columns import EXACT_INTEGER_LIMIT, Array
from polspace.io.limits import validate_column_count
from polspace.io.readers.source import to_object_array

_OBJECT_TYPE_PREFIXES = ("dictionary", "Int128", "UInt128", "String", "Categorical", "Enum")
_NULL_TYPE_NAMES = ("NoneType", "NAType", "NaTType")


def list_named_columns(data: Any) -> list[tuple[object, Any]]:
    """List the name and values of each column. A nested record gives one for each field, as `obs.speed`.

    Raises:
        InputError: `data` is not a supported table, or has too many columns.
    """
    columns: list[tuple[object, Any]] = []
    for key, column in _list_top_level_columns(data):
        name = ".".join(str(level) for level in key if level != "") if isinstance(key, tuple) else key
        columns += _iter_leaves(name, column)
    return columns


def get_index_levels(data: Any) -> dict[str, Any]:
    """Return the named levels of the index, if `data` is a pandas object."""
    if not hasattr(type(data), "iloc"):
        return {}
    levels = enumerate(data.index.names)
    return {str(name): data.index.get_level_values(position) for position, name in levels if name is not None}


def validate_indexes(columns: Mapping[str, Any]) -> None:
    """Check that matching pandas columns by position is the same as matching them by index.

    A default index beside other labels, such as a filtered frame's, only numbers the rows.

    Raises:
        InputError: Two columns have different indexes.
    """
    indexes = {name: column.index for name, column in columns.items() if hasattr(type(column), "iloc")}
    if all(index.equals(previous) for previous, index in pairwise(indexes.values())):
        return
    # Compare with labels where there are any, since two labelled indexes may both differ from a default one.
    first_name = min(indexes, key=lambda name: _is_default_index(indexes[name]))
    first_index = indexes[first_name]
    for name, index in indexes.items():
        if first_index.equals(index) or (_is_default_index(index) and set(index) != set(first_index)):
            continue
        raise InputError(
            f"{name!r} and {first_name!r} have different pandas indexes, or one in another order. "
            "Use .loc[other.index] on one to match rows by index, or .to_numpy() to match them by position."
        )


def get_shape(column: Any) -> tuple[int, ...]:
    """Return the shape of an array, or of a list of arrays, without converting it."""
    if isinstance(column, list | tuple):
        return (len(column), *(getattr(column[0], "shape", ()) if column else ()))
    return tuple(getattr(column, "shape", (len(column),)))


def _is_default_index(index: Any) -> bool:
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def is_categorical(column: Any) -> bool:
    """Return whether `column` has the categorical type of pandas, Polars or Arrow."""
    if isinstance(column, np.ndarray):
        return False
    return _get_type_name(column).startswith(("category", "Categorical", "Enum", "dictionary"))


def to_array(column: Any) -> Array:
    """Convert `column` to an array of shape (row_count, ...), in which NaN or None is a missing value.

    Datetimes become text, and durations become seconds. A numeric NumPy array is not copied.
    """
    if type(column) is np.ndarray and column.dtype.kind in "fiub":
        return column
    if isinstance(column, np.ma.MaskedArray):
        if column.dtype.kind == "f":  # float32 keeps its precision
            return column.filled(np.nan)
        return np.where(np.ma.getmaskarray(column), np.array(None), column.data)
    type_name = _get_type_name(column)
    if type_name == "category":  # as NaN, a missing value could be mistaken for a label
        return np.where(np.asarray(column.isna()), np.array(None), np.asarray(column.astype(object)))
    is_text_sequence = isinstance(column, list | tuple) and str in set(map(type, column))
    if is_text_sequence or type_name.startswith(_OBJECT_TYPE_PREFIXES):
        # NumPy would lose nulls, or make every cell as wide as the longest.
        return to_object_array(_to_list(column))
    try:
        array = np.asarray(column)
    except ValueError:  # lists of different lengths
        return to_object_array(column)
    kind = array.dtype.kind
    if kind == "M":
        return array.astype(str)
    if kind == "m":
        return array / np.timedelta64(1, "s")
    if kind == "O" and isinstance(_get_first_value(array), timedelta):
        return np.array([cell.total_seconds() if isinstance(cell, timedelta) else np.nan for cell in array])
    if kind == "f" and array.ndim == 1 and (np.abs(array) >= np.float64(EXACT_INTEGER_LIMIT)).any():
        # Libraries convert integers to floats to represent NaN, which merges long IDs.
        return to_object_array(_to_list(column))
    return array


def _list_top_level_columns(data: Any) -> list[tuple[object, Any]]:
    data_type = type(data)  # a frame's attributes include its columns, which may have any name
    if (
        hasattr(data_type, "collect_schema")
        and hasattr(data_type, "collect")
        and not hasattr(data_type, "get_columns")
    ):
        return _list_top_level_columns(data.collect())
    if hasattr(data_type, "read_all"):  # a stream of Arrow batches
        return _list_top_level_columns(data.read_all())
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        return list(_transpose_records(data).items())
    if isinstance(data, np.ndarray):
        data = {name: data[name] for name in data.dtype.names or ()}
    if isinstance(data, Mapping):
        validate_column_count(len(data), "The table")
        return list(data.items())
    if hasattr(data_type, "columns"):
        validate_column_count(data.shape[1] if hasattr(data, "shape") else 0, "The table")
        if hasattr(data_type, "iloc"):  # pandas
            return list(data.items())
        if hasattr(data_type, "get_columns"):  # Polars
            return list(zip(data.columns, data.get_columns(), strict=True))
        if hasattr(data_type, "column_names"):  # Arrow
            return list(zip(data.column_names, data.columns, strict=True))
    raise InputError(
        f"Cannot read a {data_type.__name__}. Pass a path, a pandas, Polars or Arrow table, a dict of "
        "columns, or a NumPy array."
    )


def _iter_leaves(name: object, column: Any) -> Iterator[tuple[object, Any]]:
    type_name = _get_type_name(column)
    if isinstance(column, Mapping) and all(hasattr(field, "__len__") for field in column.values()):
        fields = column
    elif type_name.lower().startswith("struct") or (
        (type_name == "object" or isinstance(column, list | tuple))
        and isinstance(_get_first_value(column), Mapping)
    ):
        fields = _transpose_records(_to_list(column))
    else:
        fields = {}
    if not fields:
        yield name, column
    for field, values in fields.items():
        yield from _iter_leaves(f"{name}.{field}", values)


def _transpose_records(cells: Sequence[Any]) -> dict[object, list[Any]]:
    records = [cell if isinstance(cell, Mapping) else {} for cell in cells]
    keys = dict.fromkeys(key for record in records for key in record)
    validate_column_count(len(keys), "The table")
    return {key: [record.get(key) for record in records] for key in keys}


def _get_type_name(column: Any) -> str:
    if isinstance(column, np.ndarray):
        return "object" if column.dtype.kind == "O" else ""
    return str(column.dtype if hasattr(column, "dtype") else getattr(column, "type", ""))


def _to_list(column: Any) -> list[Any]:
    for method in ("to_pylist", "to_list"):
        if hasattr(column, method):
            return getattr(column, method)()
    return list(column)


def _get_first_value(cells: Any) -> object:
    """Return the first cell that is not missing, or None."""
    for cell in cells:
        if type(cell).__name__ not in _NULL_TYPE_NAMES and not (isinstance(cell, float) and cell != cell):
            return cell
    return None
