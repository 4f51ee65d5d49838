"""JSON lines, and JSON arrays of records."""

import json
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from shutil import copyfileobj
from tempfile import gettempdir
from typing import Any

import duckdb

from polspace.errors import InputError
from polspace.io import sql
from polspace.io.limits import MAX_LINE_LENGTH, create_line_length_error, validate_column_count
from polspace.io.readers.json_batches import flatten_batches
from polspace.io.readers.options import ReadOptions
from polspace.io.readers.relations import Field, create_source, flatten_structs, get_fields
from polspace.io.readers.source import Source
from polspace.io.readers.text_files import Utf8Reader, is_gzipped, open_text
from polspace.io.temporary import create_temporary_directory, remove_stale_directories

_COPY_PREFIX = "polspace-json-"


def open_json(path: Path, options: ReadOptions) -> Source:
    """Open a file of JSON records. A nested record gives a column for each field.

    Raises:
        InputError: The text does not decode, or it exceeds a limit.
    """
    if options.encoding is None:
        try:
            return _open_utf8(path, str(path), options)
        except duckdb.InvalidInputException:
            # DuckDB reports undecodable text as malformed JSON.
            with open_text(path, None) as text:
                deque(iter(lambda: text.read(MAX_LINE_LENGTH), ""), maxlen=0)
            raise
    # DuckDB reads JSON only as UTF-8, so it gets a private copy that lasts as long as the source.
    parent = Path(gettempdir())
    remove_stale_directories(parent, _COPY_PREFIX)
    with ExitStack() as stack:
        copy_path = stack.enter_context(create_temporary_directory(parent, _COPY_PREFIX)) / "records.json"
        with open_text(path, options.encoding) as text, copy_path.open("wb") as copy:
            copyfileobj(Utf8Reader(text), copy)
        try:
            source = _open_utf8(copy_path, str(path), options)
        except duckdb.InvalidInputException as error:
            reason = sql.get_error_reason(error).replace(str(copy_path), str(path))
            raise InputError(f"Cannot read {path}: {reason}. Check `encoding`.") from error
        weakref.finalize(source.read_columns, stack.pop_all().close)
    return source


def _open_utf8(path: Path, name: str, options: ReadOptions) -> Source:
    arguments = f"""{sql.quote_path(path)}, hive_partitioning = false,
        compression = '{"gzip" if is_gzipped(path) else "uncompressed"}'"""
    objects_relation = f"read_json_objects({arguments}, format = 'auto')"
    keys = _read_keys(objects_relation, name)
    # DuckDB's names ignore letter case: it renames or rejects keys that differ only in that.
    if len({key.casefold() for key in keys}) < len(keys):
        relation, fields = _select_by_pointer(objects_relation)
    else:
        relation, fields = _select_by_name(arguments, keys)
    validate_column_count(len(fields), name)
    if batches := flatten_batches(name, relation, fields, options.column_spec):
        note = f"{name}: each record is read as a batch, with one decision for each item of its lists."
        return replace(create_source(name, *batches), notes=[note])
    return create_source(name, relation, fields)


def _read_keys(objects_relation: str, name: str) -> list[str]:
    """Return the keys at every depth, as `"key":`. Type inference costs memory for each, so limit them."""
    with sql.open_connection(allow_files=True) as connection:
        try:
            [(max_record_size, keys)] = connection.execute(
                f"""WITH shapes AS (
                    SELECT CASE WHEN strlen(json) <= {MAX_LINE_LENGTH} THEN json_structure(json)::VARCHAR END
                        AS shape, max(strlen(json)) AS size FROM {objects_relation} GROUP BY 1)
                SELECT (SELECT coalesce(max(size), 0) FROM shapes), (SELECT coalesce(list(DISTINCT key), [])
                    FROM (SELECT unnest(regexp_extract_all(shape, '"[^"]*":')) AS key FROM shapes))"""
            ).fetchall()
        except duckdb.Error as error:
            if "maximum_object_size" in str(error):
                raise create_line_length_error(f"A record of {name}") from error
            raise
    if max_record_size > MAX_LINE_LENGTH:
        raise create_line_length_error(f"A record of {name}")
    validate_column_count(len(keys), name)
    return keys


def _select_by_name(arguments: str, keys: list[str]) -> tuple[str, list[Field]]:
    arguments += ", dateformat = 'iso', timestampformat = 'iso'"
    relation = f"""read_json({arguments}, sample_size = -1, map_inference_threshold = -1,
        field_appearance_threshold = 0)"""
    fields = get_fields(relation)
    # Type inference takes a pass of its own, which need not be repeated unless DuckDB renamed a key.
    if set(keys).issuperset(f'"{field.name}":' for field in fields):
        columns = ", ".join(
            f"{sql.quote_literal(field.name)}: {sql.quote_literal(str(field.sql_type))}" for field in fields
        )
        relation = f"read_json({arguments}, columns = {{{columns}}}, format = 'auto', records = true)"
    return relation, list(flatten_structs(fields))


def _select_by_pointer(objects_relation: str) -> tuple[str, list[Field]]:
    """Select each leaf by its JSON pointer (RFC 6901), which is case-sensitive."""
    with sql.open_connection(allow_files=True) as connection:
        [(structure,)] = connection.execute(
            f"SELECT json_group_structure(json) FROM {objects_relation}"
        ).fetchall()
    leaves = list(_iter_leaves(json.loads(structure), ()))
    pointers = ", ".join(
        sql.quote_literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys))
        for keys, _ in leaves
    )
    columns = ", ".join(
        f"CAST(nullif(leaves[{position}], 'null') AS {sql_type}) AS c{position}"
        for position, (_, sql_type) in enumerate(leaves, 1)
    )
    relation = (
        f"(SELECT {columns} FROM (SELECT json_extract(json, [{pointers}]) AS leaves FROM {objects_relation}))"
    )
    fields = []
    for field, (keys, _) in zip(get_fields(relation), leaves, strict=True):
        fields.append(field._replace(name=".".join(keys)))
    return relation, fields


def _iter_leaves(structure: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the keys and the SQL type of each leaf of a result of `json_group_structure`."""
    if isinstance(structure, Mapping) and structure:
        for key, member in structure.items():
            yield from _iter_leaves(member, (*keys, key))
    else:
        yield keys, _get_sql_type(structure)


def _get_sql_type(structure: Any) -> str:
    if isinstance(structure, list):
        return "VARCHAR[]" if structure == ["VARCHAR"] else f"{_get_sql_type(structure[0])}[]"
    # Text stays JSON, which `sql.cast_for_numpy` unquotes.
    return structure if structure in ("BOOLEAN", "BIGINT", "UBIGINT", "HUGEINT", "DOUBLE") else "JSON"
