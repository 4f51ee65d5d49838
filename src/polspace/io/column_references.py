"""The column references in DuckDB's syntax tree, and whether each uses a column's codes or its labels."""

from collections.abc import Iterator
from typing import Any

_TEXT_FUNCTIONS = frozenset(["||", "concat", "lcase", "len", "length", "lower", "trim", "ucase", "upper"])
_NUMERIC_CLASSES = ("BETWEEN", "COMPARISON", "CONJUNCTION")
_NUMERIC_OPERATORS = ("COMPARE_IN", "COMPARE_NOT_IN", "OPERATOR_NOT")
_NULL_OPERATORS = ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL")
_USE_BY_KEY = {"when_expr": True, "orders": True, "partitions": None}


def iter_column_references(node: Any, uses_codes: bool | None) -> Iterator[tuple[str, bool | None]]:
    """Yield the name of each reference in `node`, and whether it needs codes (None if labels are equivalent).

    Args:
        node: A part of the output of `json_serialize_sql`.
        uses_codes: Whether the value of `node` is used as a number or a condition.
    """
    if isinstance(node, list):
        for child in node:
            yield from iter_column_references(child, uses_codes)
    elif isinstance(node, dict) and node.get("class") == "COLUMN_REF":
        yield ".".join(node["column_names"]), uses_codes
    elif isinstance(node, dict):
        uses_codes = _infer_operand_use(node, uses_codes)
        for key, child in node.items():
            yield from iter_column_references(child, _USE_BY_KEY.get(key, uses_codes))


def _infer_operand_use(node: dict[str, Any], uses_codes: bool | None) -> bool | None:
    """CASE, `coalesce` and `lag` return an operand, which therefore inherits `uses_codes`."""
    arguments = [argument.get("expression") for argument in node.get("arguments", ())]
    if any(map(_is_text_constant, [*node.values(), *node.get("children", ()), *arguments])):
        return False
    if node.get("class") == "CAST":
        return node["type_expr"].get("type_name", "").upper() not in ("STRING", "TEXT", "VARCHAR")
    if node.get("class") == "FUNCTION":
        return node["function_name"] not in _TEXT_FUNCTIONS
    if node.get("class") in _NUMERIC_CLASSES or node.get("type") in (*_NUMERIC_OPERATORS, "WINDOW_AGGREGATE"):
        return True
    return None if node.get("type") in _NULL_OPERATORS else uses_codes


def _is_text_constant(node: Any) -> bool:
    return isinstance(node, dict) and node.get("literal", {}).get("kind") == "STRING"
