"""Parquet files, with the durations and categories that their Arrow schema declares."""

from base64 import b64decode
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import duckdb
import nanoarrow

from polspace.io import sql
from polspace.io.limits import (
    MAX_LINE_LENGTH,
    create_line_length_error,
    validate_column_count,
    validate_list_length,
)
from polspace.io.readers.options import ReadOptions
from polspace.io.readers.relations import Field, create_source, get_fields, get_struct_fields
from polspace.io.readers.source import Cells, NoRowsError, Source, add_range_chunking

_ROW_INDEX = "file_row_number"
"""DuckDB gives each Parquet file this column, unless it has its own."""
_TICKS_PER_SECOND = {"tDs": 1, "tDm": 10**3, "tDu": 10**6, "tDn": 10**9}
"""By Arrow's format string for a duration."""


@dataclass(frozen=True)
class _SchemaNode:
    """A node of the Parquet schema. It has the saved name, where DuckDB renames `c` beside `C` to `c_1`."""

    name: str
    children: list[_SchemaNode] = field(default_factory=list)


def open_parquet(path: Path, options: ReadOptions) -> Source:
    """Open a Parquet file. A struct gives a column for each member, and a duration is in seconds.

    Raises:
        NoRowsError: The file has no columns, and so no rows.
        InputError: It exceeds a limit.
    """
    quoted_path = sql.quote_path(path)
    with sql.open_connection(allow_files=True) as connection:
        try:
            nodes = connection.execute(
                f"SELECT name, num_children FROM parquet_schema({quoted_path})"
            ).fetchall()
        except duckdb.InvalidInputException as error:
            if "at least one non-root column" in str(error):
                raise NoRowsError(f"There are no rows in {path}.") from error
            raise
        validate_column_count(sum(not child_count for _, child_count in nodes), str(path))
        [(row_count,)] = connection.execute(
            f"SELECT num_rows FROM parquet_file_metadata({quoted_path})"
        ).fetchall()
        # Compression can hide an image in every cell, but the footer gives their sizes.
        cell_sizes = connection.execute(
            f"""SELECT replace(path_in_schema, ', ', '.'), max(num_values // row_group_num_rows) AS items,
                max(total_uncompressed_size // row_group_num_rows) AS bytes
            FROM parquet_metadata({quoted_path}) WHERE row_group_num_rows > 0
            GROUP BY 1 HAVING items > 1 OR bytes > {MAX_LINE_LENGTH}"""
        ).fetchall()
        encoded_schema = connection.execute(
            f"SELECT value FROM parquet_kv_metadata({quoted_path}) WHERE key = 'ARROW:schema'"
        ).fetchone()

    notes = []
    try:
        arrow_schema = encoded_schema and _decode_arrow_schema(encoded_schema[0])
    except RuntimeError, ValueError:  # such as Polars' Int128, which is not in the Arrow specification
        arrow_schema = None
        notes.append(
            f"{path}: its Arrow schema has an unsupported type, so durations are read in their stored unit "
            "and categories of numbers as quantities. Name such categories in `categorical`."
        )
    relation = f"read_parquet({quoted_path}, hive_partitioning = false)"
    top_fields = get_fields(relation)
    leaves = list(_iter_leaves(top_fields, _build_schema_tree(iter(nodes)), arrow_schema))
    fields = [leaf for leaf, _ in leaves]

    def open_relation(relation: str) -> Source:
        source = create_source(str(path), relation, fields)

        def read_columns(names: Sequence[str], verbatim: Collection[str]) -> Cells:
            for name in names:
                _validate_cell_size(path, name, cell_sizes)
            return source.read_columns(names, verbatim)

        categorical = [
            name for name, (_, is_category) in zip(source.header, leaves, strict=True) if is_category
        ]
        return replace(source, read_columns=read_columns, notes=notes, categorical=categorical)

    if any(top_field.name.casefold() == _ROW_INDEX for top_field in top_fields):
        return replace(open_relation(relation), row_count=row_count)
    return add_range_chunking(
        open_relation(relation),
        row_count,
        lambda rows: open_relation(f"{relation} WHERE {_ROW_INDEX} BETWEEN {rows.start} AND {rows.stop - 1}"),
    )


def _decode_arrow_schema(encoded: bytes) -> Any:
    """Parquet has no duration or category type, so pandas, Polars and pyarrow store them in this message."""
    with nanoarrow.ArrayStream.from_readable(b64decode(encoded)) as stream:
        return nanoarrow.c_schema(stream.schema)


def _build_schema_tree(nodes: Iterator[tuple[str, int | None]]) -> _SchemaNode:
    """`nodes` are (name, child count), in depth-first order."""
    name, child_count = next(nodes)
    return _SchemaNode(name, [_build_schema_tree(nodes) for _ in range(child_count or 0)])


def _iter_leaves(
    fields: Sequence[Field], parent: _SchemaNode, arrow_parent: Any, prefix: str = ""
) -> Iterator[tuple[Field, bool]]:
    """Yield each non-struct column under its saved name, and whether it is a category."""
    arrow_types = {child.name: child for child in arrow_parent.children} if arrow_parent else {}
    for column, node in zip(fields, parent.children, strict=True):
        arrow_type, name = arrow_types.get(node.name), prefix + node.name
        if column.sql_type.id == "struct":
            yield from _iter_leaves(get_struct_fields(column), node, arrow_type, f"{name}.")
        elif arrow_type is None:
            yield column._replace(name=name), False
        else:
            yield (
                _convert_durations(column._replace(name=name), arrow_type),
                arrow_type.dictionary is not None,
            )


def _convert_durations(column: Field, arrow_type: Any) -> Field:
    """Convert a duration, or lists of them, from ticks to seconds."""
    if column.sql_type.id == "list" and arrow_type.n_children == 1:
        item = Field(column.name, "item", column.sql_type.child)
        converted = _convert_durations(item, arrow_type.child(0))
        if converted is item:
            return column
        expression = f"list_transform({column.expression}, lambda item: {converted.expression})"
        return Field(column.name, expression, duckdb.list_type(converted.sql_type))
    if column.sql_type.id == "bigint" and (ticks := _TICKS_PER_SECOND.get(arrow_type.format)):
        return Field(column.name, f"({column.expression} / {ticks})", duckdb.sqltype("DOUBLE"))
    return column


def _validate_cell_size(path: Path, name: str, cell_sizes: Sequence[tuple[str, int, int]]) -> None:
    for column_path, item_count, byte_count in cell_sizes:
        if column_path == name or column_path.startswith(f"{name}."):
            validate_list_length(item_count, name)
            if byte_count > MAX_LINE_LENGTH:
                raise create_line_length_error(f"A cell of {name!r} in {path}")
