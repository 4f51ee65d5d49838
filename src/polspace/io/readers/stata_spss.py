"""Stata and SPSS files, through pyreadstat. Value labels stay labels, and user-missing values are missing."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from polspace.errors import InputError
from polspace.io.columns import Array
from polspace.io.limits import validate_byte_count, validate_column_count
from polspace.io.readers.libraries import import_extra, wrap_library_errors
from polspace.io.readers.options import ReadOptions
from polspace.io.readers.source import Cells, Source, to_object_array

_FUNCTION_NAMES = {".dta": "read_dta", ".sav": "read_sav", ".zsav": "read_sav", ".por": "read_por"}
_DURATION_FORMAT = re.compile(r"[DM]?TIME[\d.]*")
"""SPSS stores these as seconds. As a time of day they would wrap after 24 hours."""


def open_stata_or_spss(path: Path, options: ReadOptions) -> Source:
    """Open a .dta, .sav, .zsav or .por file."""
    pyreadstat = import_extra("pyreadstat", "stata" if path.suffix.lower() == ".dta" else "spss", path)
    read_file = partial(getattr(pyreadstat, _FUNCTION_NAMES[path.suffix.lower()]), path, output_format="dict")
    if options.encoding and path.suffix.lower() != ".por":
        read_file = partial(read_file, encoding=options.encoding)
    with _wrap_readstat_errors(path, options.encoding):
        metadata = read_file(metadataonly=True)[1]
    header = list(metadata.column_names)
    validate_column_count(len(header), str(path))
    row_count = max(metadata.number_rows or 0, 0)
    durations = {
        name for name in header if _DURATION_FORMAT.fullmatch(metadata.original_variable_types[name] or "")
    }

    def read_columns(names: Sequence[str], verbatim: Collection[str]) -> Cells:
        validate_byte_count(8 * row_count * len(names), f"The table in {path}")
        cells = {}
        with _wrap_readstat_errors(path, options.encoding):
            for is_duration in {name in durations for name in names}:
                selected = [name for name in names if (name in durations) == is_duration]
                columns = read_file(usecols=selected, disable_datetime_conversion=is_duration)[0]
                for name in selected:
                    cells[name] = _convert_column(columns[name], metadata.readstat_variable_types[name])
        return cells

    return Source(
        str(path), header, read_columns, row_count=row_count, value_labels=metadata.variable_value_labels
    )


@contextmanager
def _wrap_readstat_errors(path: Path, encoding: str | None) -> Iterator[None]:
    """ReadStat decodes with iconv, which rejects some names that Python accepts, such as 'latin-1'."""
    with wrap_library_errors(path):
        try:
            yield
        except Exception as error:
            if encoding and re.search("unsupported character set|Unable to convert string", str(error)):
                raise InputError(
                    f"{path} cannot be decoded as {encoding!r}. Pass the iconv name of its encoding, as in "
                    "`encoding='cp1252'` or `encoding='iso-8859-1'`, or omit `encoding`."
                ) from error
            raise


def _convert_column(values: Sequence[Any], storage_type: str) -> Array:
    first_value = next((value for value in values if value is not None and value == value), 0)
    if not isinstance(first_value, int | float | np.number):
        return to_object_array([None if value is None or value != value else str(value) for value in values])
    return np.array(values, dtype=np.float32 if storage_type == "float" else np.float64)
