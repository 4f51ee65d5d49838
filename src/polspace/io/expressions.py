"""Evaluating `derive` and `where`: DuckDB expressions that can access only the table's columns."""

import json
import re
from dataclasses import replace
from decimal import Decimal

import duckdb
import numpy as np

from polspace.data.column_spec import to_string_list
from polspace.data.dataset import BoolArray, IndexArray
from polspace.errors import InputError
from polspace.io import sql
from polspace.io.cleaning.cells import to_column
from polspace.io.cleaning.number_parsing import to_number
from polspace.io.column_references import iter_column_references
from polspace.io.columns import EXACT_INTEGER_LIMIT, Array, Column
from polspace.io.names import create_unknown_column_error, format_parameter, quote_identifier, quote_text
from polspace.io.readers.source import NoRowsError
from polspace.io.table import Table

_QUOTED_OR_SMALL_NUMBER = re.compile(r"""'[^']*'|"[^"]*"|(?<![\w.])(?P<number>\d*\.?\d+[eE]-0?\d)\b""")
_POSITION_COLUMN = '"polspace row"'
"""The SQL name of each row's position among the evaluated rows."""


def evaluate_expressions(table: Table) -> BoolArray:
    """Add the spec's derived columns to `table`, and evaluate its filters.

    Returns:
        (row_count,) whether each row passes every filter.

    Raises:
        NoRowsError: No row passes the filters.
        InputError: An expression is invalid, or a derived column's name is in use.
    """
    spec = table.spec
    definitions = {str(name).strip(): str(text) for name, text in (spec.derive or {}).items()}
    derived_names = {name.casefold() for name in definitions}
    row_mask = np.ones(table.row_count, dtype=bool)
    with sql.open_connection(allow_files=False) as connection:
        conditions = [_Expression(connection, text, "where") for text in to_string_list(spec.where)]
        deferred_conditions = []
        # A filter that uses no derived column runs first, so that `rt > 0` protects `ln(rt)`.
        for condition in conditions:
            if derived_names.intersection(map(str.casefold, condition.references)):
                deferred_conditions.append(condition)
            else:
                row_mask &= condition.evaluate_mask(table, row_mask)
        for name, text in definitions.items():
            column = _Expression(connection, text, "derive", name).evaluate_column(table, row_mask)
            table.add_column(replace(column, name=name), "derive")
        for condition in deferred_conditions:
            row_mask &= condition.evaluate_mask(table, row_mask)
    return row_mask


class _Expression:
    """The parsed SQL expression `text`. Its error messages begin with `parameter` and `detail`."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, text: str, parameter: str, detail: str = ""
    ) -> None:
        self.connection = connection
        self.text = text
        self.parameter = parameter
        self.detail = detail
        try:
            self.normalized_sql = f"({duckdb.SQLExpression(text)})"
        except duckdb.Error as error:
            raise self._create_error(
                f"{sql.get_error_reason(error)}. Put text in 'single' and odd names in \"double\" quotes"
            ) from error
        [(syntax_tree,)] = connection.execute(
            f"SELECT json_serialize_sql({sql.quote_literal('SELECT ' + self.normalized_sql)})"
        ).fetchall()
        self._reference_uses = list(iter_column_references(json.loads(syntax_tree), parameter == "where"))
        self.references = list(dict.fromkeys(name for name, _ in self._reference_uses))
        """The column names in the expression, as the user spelled them."""

    def evaluate_mask(self, table: Table, row_mask: BoolArray) -> BoolArray:
        """Return the rows of `row_mask` in which the condition is true. NULL counts as false, as in SQL."""
        column = self.evaluate_column(table, row_mask)
        if column.categories is not None or not np.isin(column.get_present_values(), (0, 1)).all():
            raise self._create_error("it must be true or false in each row, as in 'block > 1'")
        is_true = column.values == 1
        if not is_true.any():
            raise NoRowsError(self._create_error("no row is left"))
        return is_true

    def evaluate_column(self, table: Table, row_mask: BoolArray) -> Column:
        """Return the expression's value in the rows of `row_mask`, and a missing value in the other rows."""
        column_names, unknown_names = self._resolve_references(table)
        row_indices = np.flatnonzero(row_mask)
        from_clause = self._register_columns(table, column_names, row_indices)
        expression = self.normalized_sql
        if any(table[name].is_float32 for name in column_names):
            expression = _expand_exponents(expression)
        try:
            result_type = self.connection.sql(f"SELECT {expression} {from_clause}").types[0]
            values, positions, *extra_columns = sql.fetch_arrays(
                self.connection, [sql.cast_for_numpy(expression, result_type), _POSITION_COLUMN], from_clause
            )
        except duckdb.Error as error:
            raise self._translate_error(error, table, unknown_names) from error
        is_nested = result_type.id in ("list", "array", "struct")
        if extra_columns or len(positions) != len(row_indices) or is_nested:
            raise self._create_error("it must give one value for each row")
        # A window function may reorder the rows.
        result_indices = np.full(table.row_count, -1)
        result_indices[row_indices[positions]] = np.arange(len(positions))
        # SQL has its own NULL, so any text that an expression returns is a label.
        is_text = result_type.id in ("varchar", "enum")
        column = to_column(
            self.text, sql.fill_nulls(values), (), "labels" if is_text else "auto", is_category=is_text
        )
        return column.gather_rows(result_indices)

    def _resolve_references(self, table: Table) -> tuple[list[str], list[str]]:
        """Return the columns that the references name, in any letter case, and the unknown references."""
        names_by_casefold = {name.casefold(): name for name in table.column_names}
        column_names, unknown_names = [], []
        for reference in self.references:
            name = (
                reference if reference in table.column_names else names_by_casefold.get(reference.casefold())
            )
            if name is None:
                unknown_names.append(reference)
            elif name not in column_names:
                column_names.append(name)
        if len({name.casefold() for name in column_names}) < len(column_names):
            raise self._create_error(
                "two of its columns differ only in letter case, which SQL cannot tell apart"
            )
        return column_names, unknown_names

    def _register_columns(self, table: Table, column_names: list[str], row_indices: IndexArray) -> str:
        """Register the columns' values in `row_indices` with DuckDB, and return a FROM clause for them."""
        arrays = {"row_position": np.arange(len(row_indices))}
        select_list = [f"row_position AS {_POSITION_COLUMN}"]
        for index, name in enumerate(column_names):
            column = self._select_codes_or_labels(table[name].select_rows(row_indices))
            arrays[f"c{index}"], sql_type = _to_sql_array(column)
            select_list.append(f"CAST(c{index} AS {sql_type}) AS {quote_identifier(name)}")
        self.connection.register("arrays", arrays)
        return f"FROM (SELECT {', '.join(select_list)} FROM arrays)"

    def _select_codes_or_labels(self, column: Column) -> Column:
        """Return a column with value labels as codes if the expression uses it as a number."""
        uses = {use for name, use in self._reference_uses if name.casefold() == column.name.casefold()}
        if column.label_codes is not None and {True, False} <= uses:
            raise self._create_error(
                f"it uses both the codes and the value labels of {column.name!r}. Write only codes or "
                "only labels"
            )
        return column.convert_to_codes() if True in uses else column

    def _translate_error(self, error: duckdb.Error, table: Table, unknown_names: list[str]) -> InputError:
        if isinstance(error, duckdb.BinderException):
            if unknown_names:
                return create_unknown_column_error(
                    unknown_names[0], table.column_names, self.parameter, self.detail
                )
            for name in self.references:
                if "." in name and quote_identifier(name) not in self.text:
                    return self._create_error(f"write the name in double quotes, as {quote_identifier(name)}")
        if isinstance(error, duckdb.PermissionException):
            return self._create_error("an expression cannot read files")
        return self._create_error(sql.get_error_reason(error))

    def _create_error(self, reason: str) -> InputError:
        return InputError(
            f"{format_parameter(self.parameter, self.detail)} {quote_text(self.text)}: {reason}."
        )


def _expand_exponents(expression: str) -> str:
    """Rewrite 1e-3 as 0.001. DuckDB types the first as DOUBLE, to which it would widen a FLOAT."""
    return _QUOTED_OR_SMALL_NUMBER.sub(
        lambda match: format(Decimal(match["number"]), "f") if match["number"] else match[0], expression
    )


def _to_sql_array(column: Column) -> tuple[Array, str]:
    """Return the column as an array that DuckDB can scan, and the SQL type to cast it to.

    Booleans become numbers, so that they can be multiplied. Whole numbers become integers, for `//`.
    """
    values = column.values
    if column.categories is None:
        present_values = column.get_present_values()
        if (
            values.dtype.kind != "f"
            or ((present_values % 1 == 0) & (np.abs(present_values) < EXACT_INTEGER_LIMIT)).all()
        ):
            return np.ascontiguousarray(values), "HUGEINT" if values.dtype == np.uint64 else "BIGINT"
        # As a DOUBLE, the float32 0.1 would exceed the literal 0.1.
        return np.ascontiguousarray(values), "FLOAT" if column.is_float32 else "DOUBLE"
    labels = np.array([*column.categories, None], dtype=object)[np.nan_to_num(values, nan=-1).astype(np.intp)]
    # IDs keep their spelling (007, 1.0), yet `subject < 8` should work if they are distinct numbers.
    numbers = {None if label.isalpha() else to_number(label) for label in column.categories}
    return labels, "DOUBLE" if None not in numbers and len(numbers) == len(column.categories) else "VARCHAR"
