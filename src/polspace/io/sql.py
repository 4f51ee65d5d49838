"""Offline DuckDB connections, SQL quoting, and conversion of query results to NumPy arrays."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from polspace.io.columns import EXACT_INTEGER_LIMIT, Array
from polspace.parallel import threads

_OFFLINE_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
_SANDBOX_SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "python_enable_replacements": False,
    "lock_configuration": True,
}


def _create_database(thread_count: int) -> duckdb.DuckDBPyConnection:
    # An empty temp_directory keeps DuckDB from spilling into the working directory.
    config: dict[str, Any] = {
        "temp_directory": "",
        "threads": thread_count,
        "enable_external_file_cache": False,
    }
    return duckdb.connect(config=_OFFLINE_SETTINGS | config)


@lru_cache(maxsize=2)
def _get_shared_database(thread_count: int, process_id: int) -> duckdb.DuckDBPyConnection:
    """Return a cached database, since starting one takes longer than reading a small file.

    `process_id` is part of the cache key, because DuckDB's threads do not survive a fork.
    """
    return _create_database(thread_count)


@contextmanager
def open_connection(*, allow_files: bool) -> Iterator[duckdb.DuckDBPyConnection]:
    """Open a connection that loads no extension and writes no temporary file.

    Args:
        allow_files: Whether queries may access files. If False, the connection has a private database with
            a locked configuration, for evaluating the user's expressions.
    """
    thread_count = threads.get_thread_count()
    if allow_files:
        connection = _get_shared_database(thread_count, os.getpid()).cursor()
    else:
        connection = _create_database(thread_count)
    with connection:
        try:
            connection.execute("SET enable_progress_bar = false")  # it writes to standard output
            if not allow_files:
                for setting, value in _SANDBOX_SETTINGS.items():
                    connection.execute(f"SET {setting} = {value}")
            yield connection
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # how DuckDB reports a signal
                raise KeyboardInterrupt from None
            raise


def quote_literal(text: str) -> str:
    """Quote `text` as a SQL string."""
    return "'" + text.replace("'", "''") + "'"


def quote_path(path: Path) -> str:
    """Quote `path` as a SQL string, with glob characters escaped: `run[1].csv` would match `run1.csv`."""
    return quote_literal(re.sub(r"([*?[])", r"[\1]", str(path.absolute())))


def fetch_arrays(
    connection: duckdb.DuckDBPyConnection, expressions: list[str], from_clause: str
) -> list[Any]:
    """Run `SELECT expressions from_clause`. Return an array for each expression, masked where it is NULL."""
    selection = ", ".join(f"{expression} AS r{index}" for index, expression in enumerate(expressions))
    return list(connection.execute(f"SELECT {selection} {from_clause}").fetchnumpy().values())


def fill_nulls(array: Any) -> Array:
    """Replace masked values by NaN if float64 holds the other values exactly, and otherwise by None."""
    values, mask = np.asarray(array), np.ma.getmaskarray(array)
    if not mask.any():
        return values
    kind = values.dtype.kind
    if kind == "f" or (kind in "iu" and (np.abs(values[~mask]) < EXACT_INTEGER_LIMIT).all()):
        return np.where(mask, np.nan, values)
    values = values.astype(object)
    values[mask] = None
    return values


def cast_for_numpy(expression: str, sql_type: Any) -> str:
    """Cast `expression`, of DuckDB type `sql_type`, to a number, boolean, list or text for NumPy."""
    if sql_type.id == "decimal" and dict(sql_type.children)["scale"]:
        return f"CAST({expression} AS DOUBLE)"
    if sql_type.id == "interval":
        return f"epoch({expression})"
    if str(sql_type) == "JSON":
        return f"({expression} ->> '$')"
    is_native = re.fullmatch(
        r"u?(tinyint|smallint|integer|bigint)|float|double|boolean|list|array", sql_type.id
    )
    return expression if is_native else f"CAST({expression} AS VARCHAR)"


def get_error_reason(error: Exception) -> str:
    """Return the first line of DuckDB's message, without the name of the error's class."""
    return re.sub(r"^[\w ]+ Error: ", "", str(error).strip().partition("\n")[0]).rstrip(". ")
