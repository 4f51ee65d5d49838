"""R's .rds and .rda files, through rdata, which parses them and evaluates nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from polspace.io.limits import validate_byte_count
from polspace.io.readers.libraries import import_extra, wrap_library_errors
from polspace.io.readers.named_arrays import open_named_arrays
from polspace.io.readers.options import ReadOptions
from polspace.io.readers.source import Source, to_object_array
from polspace.io.readers.stored_array import StoredArray

type Attributes = Mapping[str, Any]

_SECONDS_PER_UNIT = {"secs": 1, "mins": 60, "hours": 3600, "days": 86400, "weeks": 604800}


class _DataFrame(dict[str, Any]):
    """The columns of a data frame, as opposed to the elements of a list."""


def open_r(path: Path, options: ReadOptions) -> Source:
    """Open the data frame that holds the action, or the vectors and matrices with a row for each decision."""
    rdata = import_extra("rdata", "r", path)
    validate_byte_count(path.stat().st_size, str(path))
    with wrap_library_errors(path):
        parsed = rdata.parser.parse_file(path)
        encoding = options.encoding or parsed.extra.encoding or "utf-8"
        content = rdata.conversion.convert(parsed, constructor_dict=_CONSTRUCTORS, default_encoding=encoding)
        arrays = dict(_list_arrays("", content, None))
    return open_named_arrays(path, arrays, options)


def _list_arrays(name: str, value: Any, table: str | None) -> Iterator[tuple[str, StoredArray]]:
    if isinstance(value, _DataFrame) and table is None:
        table = name
    if getattr(value, "ndim", 0) == 2 and hasattr(value, "coords") and value.dims[1] in value.coords:
        value = dict(zip(value.coords[value.dims[1]].values, value.values.T, strict=True))
    if isinstance(value, list) and table is None and any(isinstance(item, dict) for item in value):
        value = {str(number): item for number, item in enumerate(value, 1)}
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _list_arrays(f"{name}.{key}" if name else str(key), child, table)
    else:
        yield name or "x", replace(_convert_vector(value), table=table)


def _convert_vector(value: Any) -> StoredArray:
    if isinstance(value, StoredArray):
        return value
    if isinstance(value, list) and all(cell is None or isinstance(cell, np.ndarray) for cell in value):
        cells = [cell.tolist()[0] if cell is not None and cell.shape == (1,) else cell for cell in value]
        return StoredArray.from_values(to_object_array(cells))
    if hasattr(value, "__array__"):
        return StoredArray.from_values(np.asanyarray(value))
    shape = (len(value),) if isinstance(value, list) else ()
    return StoredArray(shape, invalid_reason="is an R object that is no vector, matrix or data frame")


def _convert_to_floats(value: Any) -> Any:
    return np.ma.filled(np.asanyarray(value).astype(np.float64), np.nan)


def _construct_data_frame(columns: Any, attributes: Attributes) -> _DataFrame | StoredArray:
    if len(columns) < len(attributes.get("names", ())):  # rdata keeps only the last column of each name
        return StoredArray(None, invalid_reason="has two columns of the same name. In R, apply make.unique")
    return _DataFrame(columns if isinstance(columns, dict) else {})


def _construct_factor(codes: Any, attributes: Attributes) -> StoredArray:
    levels = to_object_array([None, *attributes["levels"].tolist()])
    indices = np.nan_to_num(_convert_to_floats(codes)).astype(np.intp)
    return StoredArray.from_values(levels[indices], is_categorical=True)


def _construct_labelled(codes: Any, attributes: Attributes) -> StoredArray:
    """Convert a column that the haven package imported from Stata or SPSS."""
    named_codes: Any = attributes.get("labels")
    if not hasattr(named_codes, "coords"):  # rdata drops the names of a character vector
        return _convert_vector(codes)
    values = _convert_to_floats(codes)
    low, high = attributes.get("na_range", (np.inf, np.inf))
    values[np.isin(values, attributes.get("na_values", ())) | ((values >= low) & (values <= high))] = np.nan
    labels = dict(
        zip(named_codes.values.tolist(), named_codes[named_codes.dims[0]].values.tolist(), strict=True)
    )
    return replace(StoredArray.from_values(values), value_labels=labels)


def _construct_duration(value: Any, attributes: Attributes) -> Any:
    return _convert_to_floats(value) * _SECONDS_PER_UNIT[attributes["units"][0]]


def _construct_time(seconds: Any, attributes: Attributes) -> Any:
    return (_convert_to_floats(seconds) * 1e6).round().astype("datetime64[us]")


def _construct_date(days: Any, attributes: Attributes) -> Any:
    return _convert_to_floats(days).astype("datetime64[D]")


def _construct_integer64(value: Any, attributes: Attributes) -> Any:
    """The bit64 package keeps each integer in the bits of a double, and the smallest one means NA."""
    return np.ma.masked_equal(np.asarray(value, dtype=np.float64).view(np.int64), np.iinfo(np.int64).min)


_CONSTRUCTORS = {
    "data.frame": _construct_data_frame,
    "factor": _construct_factor,
    "haven_labelled": _construct_labelled,
    "difftime": _construct_duration,
    "POSIXct": _construct_time,
    "Date": _construct_date,
    "integer64": _construct_integer64,
}
