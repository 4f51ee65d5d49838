"""An array in a file, whose shape is known before it is loaded."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from polspace.io.columns import Array
from polspace.io.limits import validate_byte_count, validate_column_count


@dataclass(frozen=True)
class StoredArray:
    """One variable of a file.

    Attributes:
        shape: None for an unreadable variable of unknown shape, which may be a column of the table.
        load: Takes the open file, and returns the values.
        item_size: Bytes for each value.
        is_categorical: Whether the file's own type says that the values are labels.
        invalid_reason: Why it cannot be read, as a clause with advice that follows its name.
        table: The name of the data frame or record array that it is a column of, if any.
        value_labels: If the values are codes, the label of each code that has one.
        characters: For a MATLAB char vector, which may be one string or a column, its characters.
    """

    shape: tuple[int, ...] | None
    load: Callable[[Any], Any] = lambda _: None
    item_size: int = 8
    is_categorical: bool = False
    invalid_reason: str | None = None
    table: str | None = None
    value_labels: Mapping[Any, str] | None = None
    characters: StoredArray | None = None

    @classmethod
    def from_values(cls, values: Array, is_categorical: bool = False) -> StoredArray:
        """Wrap an array that is already in memory."""
        if values.dtype.kind == "c":
            return cls(values.shape, invalid_reason="holds complex numbers. Save their parts separately")
        return cls(values.shape, lambda _: values, values.itemsize, is_categorical)

    @property
    def byte_count(self) -> int:
        """The memory that it takes as a table's numbers or text."""
        return math.prod(self.shape or ()) * max(self.item_size, 8)

    def transform(self, shape: tuple[int, ...], function: Callable[[Any], Any]) -> StoredArray:
        """Return the array that `function` computes from this one, whose result has `shape`."""
        return replace(self, shape=shape, load=lambda file: function(self.load(file)))


def split_fields(
    name: str, shape: tuple[int, ...], dtype: np.dtype[Any], load: Callable[[Any], Any]
) -> Iterator[tuple[str, StoredArray]]:
    """Yield an array under its `name`, or each field of a record array as `name.field`."""
    if dtype.names is None:
        is_supported = dtype.base.kind not in "cV"
        invalid_reason = (
            None if is_supported else f"has the type {dtype.base}. Save it as real numbers or text"
        )
        yield name, StoredArray(shape + dtype.shape, load, dtype.base.itemsize, invalid_reason=invalid_reason)
        return
    validate_column_count(len(dtype.names), f"The array {name!r}")
    records = None

    def load_field(field: str, file: Any) -> Any:
        nonlocal records
        if records is None:  # the fields share one read
            validate_byte_count(math.prod(shape) * dtype.itemsize, f"The array {name!r}")
            records = load(file)
        return records[field]

    for field in dtype.names:
        field_name = f"{name}.{field}" if name else field
        for leaf_name, array in split_fields(field_name, shape, dtype[field], partial(load_field, field)):
            yield leaf_name, replace(array, table=name)
