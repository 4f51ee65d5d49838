"""MATLAB .mat files: versions 4 to 7 through SciPy, and version 7.3, which is HDF5, through h5py.

Both are first converted to one tree, in which a struct is a dict, a cell array or struct array is an array of
objects, a row of characters is a string, and anything else is a `StoredArray` or an array of numbers.
"""

import math
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import matlab

from polspace.io.columns import Array
from polspace.io.limits import validate_byte_count
from polspace.io.readers.hdf5 import EXTERNAL_REASON, is_external, list_members
from polspace.io.readers.libraries import import_extra, wrap_library_errors
from polspace.io.readers.named_arrays import open_named_arrays
from polspace.io.readers.options import ReadOptions
from polspace.io.readers.source import Source, to_object_array
from polspace.io.readers.stored_array import StoredArray

type Node = dict[str, Node] | Array | str | StoredArray

_TABLE_ADVICE = "save it with writetable(t, 'log.csv') or parquetwrite('log.parquet', t)"
_COLUMN_CLASS_ADVICE = {
    "string": "convert it with cellstr",
    "categorical": "convert it with cellstr",
    "duration": "convert it with seconds",
}
_HDF5_MAJOR_VERSION = 2


def open_matlab(path: Path, options: ReadOptions) -> Source:
    """Open the vectors, matrices, cell arrays and struct fields that have a row for each decision."""
    open_handle: Any = nullcontext
    with wrap_library_errors(path):
        if matlab.matfile_version(path, appendmat=False)[0] == _HDF5_MAJOR_VERSION:
            h5py = import_extra("h5py", "hdf5", path)
            open_handle = partial(h5py.File, path, "r")
            with open_handle() as file:
                variables = _convert_hdf5_node(h5py, file, is_lazy=True)
        else:
            variables = _read_version_5(path)
        arrays = dict(_list_arrays("", variables))
    return open_named_arrays(path, arrays, options, open_handle)


def _read_version_5(path: Path) -> Node:
    with suppress(TypeError):  # whosmat fails on a file that holds an object
        shapes = [
            shape for _, shape, class_name in matlab.whosmat(path, appendmat=False) if class_name != "sparse"
        ]
        validate_byte_count(8 * sum(map(math.prod, shapes)), str(path))
    variables = matlab.loadmat(path, appendmat=False, spmatrix=False)
    return {
        name: _convert_scipy_value(value) for name, value in variables.items() if not name.startswith("__")
    }


def _convert_scipy_value(value: Any) -> Node:
    if isinstance(value, matlab.MatlabOpaque):
        return _describe_object(str(value["_Class"].item()))
    if isinstance(value, matlab.MatlabObject | matlab.MatlabFunction):
        return _describe_object(getattr(value, "classname", "function handle"))
    if sparse.issparse(value):
        return StoredArray(value.shape, lambda _: value.toarray())
    if value is None:
        return {}
    if value.dtype.names:
        records = [
            {name: _convert_scipy_value(item[name]) for name in value.dtype.names} for item in value.flat
        ]
        return records[0] if len(records) == 1 else to_object_array(records).reshape(value.shape)
    if value.dtype.kind == "O":
        return to_object_array([_convert_scipy_value(cell) for cell in value.flat]).reshape(value.shape)
    return str(value.item()) if value.dtype.kind == "U" and value.size == 1 else value


def _convert_hdf5_node(h5py: Any, node: Any, is_lazy: bool) -> Node:
    """MATLAB stores its axes in reverse order. With `is_lazy`, numbers are loaded only when used."""
    if node is None or is_external(h5py, node):
        return StoredArray(None, invalid_reason=EXTERNAL_REASON)
    class_name = np.asarray(node.attrs.get("MATLAB_class", "")).astype(str).item()
    if "MATLAB_object_decode" in node.attrs:
        return _describe_object(class_name)
    if "MATLAB_sparse" in node.attrs:
        return StoredArray(None, invalid_reason="is a sparse matrix. In MATLAB, convert it with full")
    if isinstance(node, h5py.Group):
        members = {name: member for name, member in list_members(h5py, node) if not name.startswith("#")}
        fields = {name: _convert_hdf5_node(h5py, member, is_lazy) for name, member in members.items()}
        # The fields of a struct array are arrays of references that have no class.
        if (
            class_name == "struct"
            and members
            and all("MATLAB_class" not in member.attrs for member in members.values())
        ):
            columns = [np.ravel(field) for field in fields.values()]  # type: ignore[arg-type]
            return to_object_array(
                [dict(zip(fields, row, strict=True)) for row in zip(*columns, strict=True)]
            )
        return fields
    if node.attrs.get("MATLAB_empty"):
        return np.empty((0, 0))
    if is_lazy and node.dtype.kind in "fiu" and class_name != "char":
        location = node.name
        return StoredArray(node.shape[::-1], lambda file: file[location][...].T)
    validate_byte_count(8 * node.size, f"{node.name} in {node.file.filename}")
    values = node[...].T
    if h5py.check_ref_dtype(node.dtype):
        cells = [_convert_hdf5_node(h5py, node.file[reference], is_lazy=False) for reference in values.flat]
        return to_object_array(cells).reshape(values.shape)
    if class_name == "char":
        rows = [row.astype("<u2").tobytes().decode("utf-16-le") for row in values]
        return rows[0] if len(rows) == 1 else np.array(rows)
    return values["real"] + 1j * values["imag"] if values.dtype.names else values


def _describe_object(class_name: str) -> StoredArray:
    is_table = class_name in ("table", "timetable")
    advice = _TABLE_ADVICE if is_table else _COLUMN_CLASS_ADVICE.get(class_name, "save its values as arrays")
    return StoredArray(
        None if is_table or class_name in _COLUMN_CLASS_ADVICE else (),
        invalid_reason=f"is a MATLAB {class_name} object, which only MATLAB can read. There, {advice}",
    )


def _list_arrays(name: str, node: Node) -> Iterator[tuple[str, StoredArray]]:
    if isinstance(node, dict):
        for field, child in node.items():
            yield from _list_arrays(f"{name}.{field}" if name else field, child)
    elif isinstance(node, StoredArray):
        yield name, node
    elif isinstance(node, str):
        characters = StoredArray((len(node),), lambda _: np.array(list(node))) if len(node) > 1 else None
        yield name, replace(StoredArray.from_values(np.asarray(node)), characters=characters)
    elif node.dtype.kind != "O":
        yield name, StoredArray.from_values(node)
    elif node.size == 1:
        yield from _list_arrays(name, node.item())
    elif records := [cell for cell in node.flat if isinstance(cell, dict)]:
        for field in dict.fromkeys(field for record in records for field in record):
            cells = [cell.get(field) if isinstance(cell, dict) else None for cell in node.flat]
            yield from _list_arrays(f"{name}.{field}", to_object_array(cells).reshape(node.shape))
    else:
        yield name, _convert_cell_array(node)


def _convert_cell_array(node: Array) -> StoredArray:
    """Each cell is a string, a number, a vector of numbers, or empty."""
    cells: list[object] = []
    for cell in node.flat:
        reason = None
        if isinstance(cell, StoredArray):
            reason = cell.invalid_reason or "holds sparse matrices. In MATLAB, convert them with full"
        elif not isinstance(cell, np.ndarray):
            cells.append(cell)
        elif cell.size > node.size:
            reason = (
                f"has {node.size:,} elements of up to {cell.size:,} values, such as one for each session. "
                "Concatenate them, with one row for each decision and a column that names the session"
            )
        elif cell.size and cell.dtype.kind not in "fiub":
            reason = "holds nested cells or complex numbers. Save one number or string in each cell"
        else:
            cells.append(cell.ravel() if cell.size > 1 else cell.ravel()[0] if cell.size else None)
        if reason:
            return StoredArray(node.shape, invalid_reason=reason)
    number_types = {type(cell) for cell in cells if cell is not None}
    if number_types == {np.float32}:  # keep the precision, which `where` compares in
        return StoredArray.from_values(np.array(cells, dtype=np.float32).reshape(node.shape))
    return StoredArray.from_values(to_object_array(cells).reshape(node.shape))
