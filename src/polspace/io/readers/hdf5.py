"""HDF5 files. Groups give nested names. Nothing outside the file is read, and nothing is unpickled."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from polspace.io.limits import validate_column_count
from polspace.io.readers.libraries import import_extra, wrap_library_errors
from polspace.io.readers.named_arrays import Arrays, open_named_arrays
from polspace.io.readers.options import ReadOptions
from polspace.io.readers.source import Source
from polspace.io.readers.stored_array import StoredArray, split_fields

EXTERNAL_REASON = "is stored in another file, which polspace does not open. Copy it into this file"
_PANDAS_REASON = (
    "was saved by pandas or PyTables, whose blocks may be pickled, so polspace does not load it. If you "
    "trust the file, open it with pandas.read_hdf and pass the data frame, or save that as Parquet"
)


def open_hdf5(path: Path, options: ReadOptions) -> Source:
    """Open the data sets that have a row for each decision."""
    h5py = import_extra("h5py", "hdf5", path)
    arrays: Arrays = {}
    with wrap_library_errors(path), h5py.File(path, "r") as file:
        for name, array in _list_arrays(h5py, file, "", {file.id}, options.encoding):
            arrays[name] = array
            validate_column_count(len(arrays), str(path))
    return open_named_arrays(path, arrays, options, partial(h5py.File, path, "r"))


def list_members(h5py: Any, group: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and object of each member of `group`, or None for one stored in another file."""
    for name in group:
        link = group.get(name, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            yield name, None
        elif isinstance(link, h5py.HardLink):  # a soft link is another name for an object, or leads outside
            member = group[name]
            yield name, None if is_external(h5py, member) else member


def is_external(h5py: Any, member: Any) -> bool:
    """Return whether reading `member` could open another file."""
    return isinstance(member, h5py.Dataset) and bool(member.is_virtual or member.external)


def _list_arrays(
    h5py: Any, group: Any, prefix: str, visited: set[Any], encoding: str | None
) -> Iterator[tuple[str, StoredArray]]:
    for key, member in list_members(h5py, group):
        name = prefix + key
        if member is None:
            yield name, StoredArray(None, invalid_reason=EXTERNAL_REASON)
        elif "pandas_type" in member.attrs or member.attrs.get("PSEUDOATOM") == b"object":
            yield name, StoredArray((), invalid_reason=_PANDAS_REASON)
        elif isinstance(member, h5py.Group) and member.id not in visited:  # hard links can form a cycle
            visited.add(member.id)
            yield from _list_arrays(h5py, member, f"{name}.", visited, encoding)
        elif isinstance(member, h5py.Dataset) and member.shape is not None:
            yield from _list_fields(h5py, name, member, encoding)


def _list_fields(
    h5py: Any, name: str, dataset: Any, encoding: str | None
) -> Iterator[tuple[str, StoredArray]]:
    location, dtype = dataset.name, dataset.dtype

    def load_dataset(file: Any) -> Any:
        is_text = h5py.check_string_dtype(dtype) and dtype.kind == "O"
        return file[location].asstr(encoding or "utf-8")[...] if is_text else file[location][...]

    for field_name, array in split_fields(name, dataset.shape, dtype, load_dataset):
        field = field_name.removeprefix(f"{name}.")
        field_dtype = dtype[field] if field in (dtype.names or ()) else dtype
        if h5py.check_ref_dtype(field_dtype):
            array = replace(array, invalid_reason="holds references to other objects. Save their values")
        elif (codes := h5py.check_enum_dtype(field_dtype)) and array.shape is not None:
            labels = {code: label for label, code in codes.items()}
            array = replace(array, value_labels=labels, is_categorical=True)
        yield field_name, array
