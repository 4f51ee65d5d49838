"""A writer of MATLAB's version 7.3 layout, for tests."""

from uuid import uuid4

import h5py
import numpy as np


def save_matlab73(path, variables):
    """A dict is a struct, a list a cell array, and a tuple of dicts a struct array."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            write_variable(file, name, value)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_variable(group, name, value):
    if isinstance(value, dict):
        node, class_name = group.create_group(name), "struct"
        for field, child in value.items():
            write_variable(node, field, child)
    elif isinstance(value, tuple):
        node, class_name = group.create_group(name), "struct"
        for field in value[0]:
            write_references(node, field, [record[field] for record in value])
    elif isinstance(value, list):
        node, class_name = write_references(group, name, value), "cell"
    elif value is None:
        node, class_name = group.create_dataset(name, data=np.zeros(2, np.uint64)), "double"
        node.attrs["MATLAB_empty"] = np.uint8(1)
    elif isinstance(value, str):
        characters = np.frombuffer(value.encode("utf-16-le"), "<u2")[:, None]
        node, class_name = group.create_dataset(name, data=characters), "char"
    else:
        node = group.create_dataset(name, data=np.atleast_2d(value).T)
        class_name = "single" if node.dtype == np.float32 else "double"
    node.attrs["MATLAB_class"] = np.bytes_(class_name)
    return node


def write_references(group, name, values):
    store = group.file.require_group("#refs#")
    references = [[write_variable(store, uuid4().hex, value).ref for value in values]]
    return group.create_dataset(name, data=references, dtype=h5py.ref_dtype)
