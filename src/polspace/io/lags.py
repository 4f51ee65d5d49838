"""Construction of the lagged columns, which may read all rows or only those that `where` keeps."""

import json
import re
from collections.abc import Collection, Iterable
from copy import copy
from dataclasses import replace

import numpy as np

from polspace.data.column_spec import to_string_list
from polspace.data.dataset import BoolArray, IndexArray
from polspace.errors import InputError
from polspace.io.columns import Column
from polspace.io.episodes import Timeline
from polspace.io.limits import MAX_CELLS, validate_column_count
from polspace.io.long_format import LongLayout
from polspace.io.table import Table


def add_lags(
    table: Table, timeline: Timeline, actions: list[Column], layout: LongLayout | None
) -> BoolArray | None:
    """Add the columns that `lag` defines to `table`.

    A condition of `where` that depends on a lag selects decisions afterwards, and never affects the lags.

    Args:
        table: The table, which receives a column `NAME_lagN` for each lagged column and step.
        timeline: The episodes and the time order of the decisions.
        actions: The classified action columns, whose lags have the same type.
        layout: The layout of a long-format table, otherwise None.

    Returns:
        For each decision, whether lags can read it; None if they read every decision.

    Raises:
        InputError: The lags exceed a size limit, or `lag_over` is unset and most would read removed rows.
    """
    depths: dict[str, int] = {}
    for pattern, depth in (table.spec.lag or {}).items():
        depths |= {name: max(depth, depths.get(name, 0)) for name in table.resolve_names(pattern, "lag")}
    if not depths:
        return None
    validate_column_count(
        len(table.column_names) + sum(depths.values()), "With its lags, the table", "Ask for fewer lags."
    )
    if table.row_count * (sum(depths.values()) + max(depths.values())) > MAX_CELLS:
        raise InputError("`lag`: the lags would take over 8 GB. Ask for fewer.")

    kept_mask = None
    if table.spec.lag_over != "all":
        lag_names = [f"{name}_lag{step}" for name, depth in depths.items() for step in range(1, depth + 1)]
        kept_mask = _evaluate_filters_without_lags(table, lag_names)
    if kept_mask is not None and layout is not None:
        kept_mask = layout.find_kept_decisions(kept_mask)
    source_mask = kept_mask if table.spec.lag_over == "kept" else None
    lagged_rows = timeline.find_lagged_rows(max(depths.values()), source_mask)
    if kept_mask is not None and source_mask is None:
        _validate_lag_sources(kept_mask, [rows[kept_mask] for rows in lagged_rows])

    actions_by_name = {action.name: action for action in actions}
    for name, depth in depths.items():
        column = actions_by_name.get(name) or table[name]
        for step, rows in enumerate(lagged_rows[:depth], 1):
            lagged = column.gather_rows(rows) if layout is None else layout.build_lagged_column(column, rows)
            table.add_column(replace(lagged, name=f"{name}_lag{step}"), "lag")
    return source_mask


def _validate_lag_sources(kept_mask: BoolArray, sources_by_step: list[IndexArray]) -> None:
    """Require `lag_over` if most values of the first lag, or of all lags, come from removed rows."""
    removed_masks = [~kept_mask[rows[rows >= 0]] for rows in sources_by_step]
    for is_removed in (removed_masks[0], np.concatenate(removed_masks)):
        if 2 * is_removed.sum() > len(is_removed):
            raise InputError(
                f"{is_removed.mean():.0%} of the lagged values would come from rows that `where` removes. "
                "Pass `lag_over='kept'` to lag over the kept rows only, or `lag_over='all'` if the removed "
                "rows are the intended source."
            )


def _evaluate_filters_without_lags(table: Table, lag_names: Iterable[str]) -> BoolArray | None:
    """Return the rows that pass every condition that is independent of the lags; None if there is none."""
    if not to_string_list(table.spec.where):
        return None
    from polspace.io.expressions import evaluate_expressions  # imports DuckDB

    derive = {str(name).strip(): str(text) for name, text in (table.spec.derive or {}).items()}
    dependent_names = list(lag_names)
    for name, text in derive.items():
        if _contains_any_name(text, dependent_names):
            dependent_names.append(name)
    conditions = [
        condition
        for text in to_string_list(table.spec.where)
        for condition in (_split_conjunction(text) if _contains_any_name(text, dependent_names) else [text])
        if not _contains_any_name(condition, dependent_names)
    ]
    if not conditions:
        return None
    required_columns: dict[str, str] = {}
    for name, text in reversed(derive.items()):
        if any(_contains_any_name(other, [name]) for other in [*conditions, *required_columns.values()]):
            required_columns = {name: text} | required_columns
    # Derived columns are added to a copy, because the table receives them after its lags.
    table_copy = copy(table)
    table_copy.column_names = dict(table.column_names)
    table_copy.spec = replace(table.spec, where=conditions, derive=required_columns)
    return evaluate_expressions(table_copy)


def _contains_any_name(expression: str, names: Collection[str]) -> bool:
    code = re.sub(r"""("[^"]*")|'[^']*'""", r"\1", expression)  # without string literals
    pattern = "|".join(re.escape(name.replace('"', '""')) for name in names)
    return re.search(rf"(?<!\w)({pattern})(?!\w)", code, re.IGNORECASE) is not None


def _split_conjunction(expression: str) -> list[str]:
    """Return the operands of a top-level AND, or else the expression itself."""
    from polspace.io import sql

    with sql.open_connection(allow_files=False) as connection:

        def call_function(name: str, argument: str) -> str:
            return str(connection.execute(f"SELECT {name}({sql.quote_literal(argument)})").fetchall()[0][0])

        tree = json.loads(call_function("json_serialize_sql", f"SELECT ({expression})"))
        # A syntax error is reported when the whole expression is evaluated.
        select_list = [] if tree["error"] else tree["statements"][0]["node"].get("select_list", [])
        if len(select_list) != 1 or select_list[0]["type"] != "CONJUNCTION_AND":
            return [expression]
        operands = []
        for child in select_list[0]["children"]:
            select_list[0] = child
            operands.append(call_function("json_deserialize_sql", json.dumps(tree)).removeprefix("SELECT "))
        return operands
