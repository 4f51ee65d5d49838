"""Writing tables, and recognising the ones that polspace wrote."""

import csv
import gzip
import json
import os
import zlib
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from io import StringIO
from pathlib import Path

import numpy as np

from polspace.errors import InputError
from polspace.io.atomic import Destination
from polspace.io.cleaning.cells import to_text
from polspace.io.cleaning.number_parsing import to_number
from polspace.io.columns import Array
from polspace.io.names import quote_identifier

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_TYPED_FORMATS = {".parquet": "parquet", ".jsonl": "json"}
_FORMULA_STARTS = tuple("=+-@\t\r")


def parse_format(path: Path) -> tuple[str, bool]:
    """Return the suffix that names the table format of `path`, and whether the file is gzipped.

    Raises:
        InputError: polspace does not write this format.
    """
    name = path.name.lower()
    suffix = os.path.splitext(name.removesuffix(".gz"))[1]
    suffixes = [*_DELIMITERS, *_TYPED_FORMATS]
    if suffix not in suffixes:
        raise InputError(f"`out` must end in {', '.join(suffixes)} or .csv.gz, not {path.name!r}.")
    return suffix, name.endswith(".gz")


def create_log_destination(
    out: str | os.PathLike[str], columns: Sequence[str] | None, overwrite: bool
) -> Destination:
    """Create the destination of a log, which replaces only an unedited log with exactly these `columns`.

    With `columns=None`, for a first check before they are known, any content passes.
    """
    path = Path(out)
    suffix, is_gzipped = parse_format(path)

    def is_unedited_log(existing_file: Path) -> bool:
        if columns is None:
            return True
        with (
            _wrap_parse_errors(existing_file),
            closing(_iter_raw_rows(existing_file, suffix, is_gzipped)) as rows,
        ):
            if list(map(to_text, next(rows, ()))) != list(map(to_text, columns)):
                return False
            if suffix == ".parquet":  # not edited by hand
                return True
            # A row of a log starts with its episode number, unlike a comment that a user added.
            return all(len(row) == len(columns) and str(row[0]).isdigit() for row in rows if row)

    return Destination(path, "out", "a log with these columns and no edits", is_unedited_log, overwrite)


def write_table(table: Mapping[str, Array], destination: Destination) -> None:
    """Write columns of equal length, in the format that the destination's name gives.

    Raises:
        InputError: The destination may not be replaced, or cannot be written.
    """
    with destination.write_file() as temporary_file:
        export_table(table, temporary_file, destination.path)


def export_table(table: Mapping[str, Array], file: Path, final_path: Path) -> None:
    """Write `table` directly to the new `file`, in the format that the name of `final_path` gives."""
    import duckdb

    from polspace.io import sql

    suffix, is_gzipped = parse_format(final_path)
    escape = escape_formula if suffix in _DELIMITERS else str
    columns = {
        f"c{index}": np.array([escape(cell) for cell in cells], object)
        if cells.dtype.kind in "OU"
        else cells.copy()
        for index, cells in enumerate(table.values())
    }
    if delimiter := _DELIMITERS.get(suffix):
        # DuckDB would rename the second of two columns whose names differ only in case.
        header = StringIO()
        csv.writer(header, delimiter=delimiter).writerow(map(escape, table))
        prefix = sql.quote_literal(header.getvalue().removesuffix("\r\n") + "\n")
        selection = "*"
        options = f"FORMAT csv, DELIMITER '{delimiter}', HEADER false, PREFIX {prefix}, SUFFIX '\n'"
    elif len({column.lower() for column in table}) < len(table):
        raise InputError(
            f"Cannot write {final_path}: two column names differ only in case. Write a .csv file."
        )
    else:
        aliases = zip(columns, map(quote_identifier, table), strict=True)
        selection = ", ".join(f"{column} AS {alias}" for column, alias in aliases)
        options = f"FORMAT {_TYPED_FORMATS[suffix]}"
    if is_gzipped:
        options += ", COMPRESSION gzip"
    try:
        with sql.open_connection(allow_files=True) as connection:
            connection.register("decisions", columns)
            connection.execute(
                f"COPY (SELECT {selection} FROM decisions) TO {sql.quote_literal(str(file))} ({options})"
            )
    except duckdb.Error as error:
        raise InputError(f"Cannot write {final_path}: {sql.get_error_reason(error)}.") from error


def escape_formula(cell: object) -> str:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula. `to_text` removes it."""
    text = str(cell)
    return f"'{text}" if text.startswith(_FORMULA_STARTS) and to_number(text) is None else text


def iter_rows(file: Path, final_path: Path) -> Generator[list[str]]:
    """Yield the header and then each row of `file`, in the format that the name of `final_path` gives.

    Unlike the readers, it skips no title, note or footer, since those are a user's edits.

    Raises:
        OSError, ValueError: The file is not such a table.
    """
    with _wrap_parse_errors(file):
        for row in _iter_raw_rows(file, *parse_format(final_path)):
            yield list(map(to_text, row))


@contextmanager
def _wrap_parse_errors(file: Path) -> Iterator[None]:
    import duckdb

    try:
        yield
    except (EOFError, zlib.error, csv.Error, duckdb.Error, RecursionError) as error:
        raise ValueError(f"{file} is not a table") from error


def _iter_raw_rows(file: Path, suffix: str, is_gzipped: bool) -> Generator[Sequence[object]]:
    if suffix == ".parquet":
        from polspace.io import sql

        with sql.open_connection(allow_files=True) as connection:
            connection.execute(f"FROM read_parquet({sql.quote_path(file)}, hive_partitioning = false)")
            yield [column[0] for column in connection.description]
            yield from iter(connection.fetchone, None)
        return
    with (gzip.open if is_gzipped else open)(file, "rt", encoding="utf-8-sig", newline="") as lines:
        if suffix in _DELIMITERS:
            yield from csv.reader(lines, delimiter=_DELIMITERS[suffix])
            return
        header = None
        for record in map(json.loads, lines):
            if not isinstance(record, dict) or header not in (None, list(record)):
                raise ValueError(f"the records of {file} have different keys")
            if header is None:
                header = list(record)
                yield header
            yield list(record.values())
