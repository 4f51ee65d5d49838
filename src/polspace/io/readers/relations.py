"""A DuckDB relation with typed columns as a source, for the Parquet and JSON readers."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from polspace.io import sql
from polspace.io.limits import validate_column_count
from polspace.io.names import quote_identifier
from polspace.io.readers.source import Cells, Source, create_header


class Field(NamedTuple):
    """One column of a relation.

    Attributes:
        name: The name as saved. DuckDB's own name for it may differ.
        expression: The SQL expression that selects it.
        sql_type: The DuckDB type of `expression`.
    """

    name: str
    expression: str
    sql_type: Any


def get_fields(relation: str) -> list[Field]:
    """Return the top-level columns of the SQL table expression `relation`, under DuckDB's names."""
    with sql.open_connection(allow_files=True) as connection:
        result = connection.sql(f"FROM {relation}")
        return [
            Field(name, quote_identifier(name), sql_type)
            for name, sql_type in zip(result.columns, result.types, strict=True)
        ]


def get_struct_fields(struct: Field) -> list[Field]:
    """Return the members of a struct column, under DuckDB's names and without a prefix."""
    return [
        Field(name, f"struct_extract({struct.expression}, {sql.quote_literal(name)})", sql_type)
        for name, sql_type in struct.sql_type.children
    ]


def flatten_structs(fields: Sequence[Field], prefix: str = "") -> Iterator[Field]:
    """Replace each struct column by a column for each member, named as in `obs.speed`."""
    for field in fields:
        if field.sql_type.id == "struct":
            yield from flatten_structs(get_struct_fields(field), f"{prefix}{field.name}.")
        else:
            yield field._replace(name=prefix + field.name)


def create_source(name: str, relation: str, fields: Sequence[Field]) -> Source:
    """Create a source that selects `fields`, which hold no structs, from `relation` on demand.

    Raises:
        InputError: There are too many fields.
    """
    validate_column_count(len(fields), name)
    header = create_header(field.name for field in fields)
    field_by_name = dict(zip(header, fields, strict=True))

    def read_columns(names: Sequence[str], verbatim: Collection[str]) -> Cells:
        selected = [field_by_name[name] for name in names]
        expressions = [sql.cast_for_numpy(field.expression, field.sql_type) for field in selected]
        with sql.open_connection(allow_files=True) as connection:
            arrays = sql.fetch_arrays(connection, expressions, f"FROM {relation}")
        return dict(zip(names, map(sql.fill_nulls, arrays), strict=True))

    return Source(name, header, read_columns)
