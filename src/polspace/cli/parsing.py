"""Parsers from the values of command-line options to the library's keyword arguments.

Each takes the values of a repeatable option, and raises InputError if one is malformed. Lists of columns are
not split here, as only the table shows whether a comma is part of a name.
"""

import ast
import re
from collections.abc import Iterable, Sequence

from polspace.errors import InputError


def get_single_value(values: Sequence[str] | None, option: str) -> str | None:
    """Return the only value of `option`. Click would let a second value silently replace the first."""
    if values and len(set(values)) > 1:
        raise InputError(f"{option} takes one column, but was given {len(values)}.")
    return values[0] if values else None


def parse_numbers(values: Sequence[str] | None) -> list[float] | None:
    """Parse X,X,… Brackets and spaces are accepted, so that a list can be pasted from JSON output."""
    if not values:
        return None
    text = ",".join(values)
    try:
        return [float(item) for item in re.findall(r"[^\s,[\]]+", text)]
    except ValueError:
        raise _create_syntax_error("--config", "numbers", "0.5,-1", text) from None


def parse_lags(values: Iterable[str] | None) -> dict[str, int]:
    """Parse COL:K,… to the largest lag of each column."""
    max_lags: dict[str, int] = {}
    for text in values or ():
        for item in re.sub(r"(:\s*\d+)\s*,", "\\1\0", text).split("\0"):
            match = re.fullmatch(r"\s*(.+):\s*(\d{1,9})\s*", item)
            if match is None:
                raise _create_syntax_error("--lag", "COL:K", "choice:2", item)
            max_lags[match[1]] = max(int(match[2]), max_lags.get(match[1], 0))
    return max_lags


def parse_missing_codes(values: Iterable[str] | None) -> list[str | dict[str, str]]:
    """Parse [COL:]VALUE,… to missing-value codes, for all columns or for one."""
    items = [item.strip().rpartition(":") for text in values or () for item in text.split(",")]
    return [{column: code} if column else code for column, _, code in items]


def parse_groups(values: Iterable[str] | None) -> dict[str, list[str]]:
    """Parse NAME=COL,… to the columns of each group."""
    members: dict[str, list[str]] = {}
    for text in values or ():
        name, columns = _split_definition(text, "--group", "NAME=COL,COL", "position=x,y")
        members.setdefault(name, []).append(columns)
    return members


def parse_derived_columns(values: Iterable[str] | None) -> dict[str, str]:
    """Parse NAME=EXPR to the expression of each derived column."""
    expressions: dict[str, str] = {}
    for text in values or ():
        name, expression = _split_definition(text, "--derive", "NAME=EXPR", "gap=left-right")
        if expressions.setdefault(name, expression) != expression:
            raise InputError(f"--derive defines {name!r} twice.")
    return expressions


def parse_keywords(values: Iterable[str] | None) -> dict[str, object]:
    """Parse NAME=VALUE. A value is a Python literal if it parses as one, and otherwise a string."""
    arguments: dict[str, object] = {}
    for text in values or ():
        name, value = _split_definition(text, "--make-with", "NAME=VALUE", "g=5.0")
        try:
            arguments[name] = ast.literal_eval(value.title() if value.lower() in ("true", "false") else value)
        except ValueError, SyntaxError:
            arguments[name] = value
    return arguments


def parse_per_action(values: Iterable[str] | None) -> dict[str, dict[str, str]]:
    """Parse NAME=ACTION:COL,… to each feature's column for each action."""
    definitions: dict[str, list[str]] = {}
    for text in values or ():
        name, pairs = _split_definition(
            text, "--per-action", "NAME=ACTION:COL,...", "price=bus:fare,car:fuel"
        )
        definitions.setdefault(name, []).append(pairs)
    return {name: parse_action_columns(pairs, f"--per-action {name}") for name, pairs in definitions.items()}


def parse_action_columns(values: Iterable[str] | None, option: str) -> dict[str, str]:
    """Parse the ACTION:COL,… values of `option` to the column of each action."""
    columns: dict[str, str] = {}
    for text in values or ():
        # A comma starts a new pair only if a colon follows before the next comma.
        for pair in re.split(r",(?=[^,:]*:)", text):
            action, _, column = (part.strip() for part in pair.partition(":"))
            if not action or not column:
                raise _create_syntax_error(option, "ACTION:COL,...", "left:left_col,right:right_col", pair)
            if columns.setdefault(action, column) != column:
                raise InputError(f"{option} names the action {action!r} twice.")
    return columns


def _split_definition(text: str, option: str, syntax: str, example: str) -> tuple[str, str]:
    name, _, definition = (part.strip() for part in text.partition("="))
    if not name or not definition:
        raise _create_syntax_error(option, syntax, example, text)
    return name, definition


def _create_syntax_error(option: str, syntax: str, example: str, text: str) -> InputError:
    return InputError(f"{option} takes {syntax}, as in {example}, not {text!r}.")


def parse_layer_sizes(text: str | None) -> list[int] | None:
    """Parse N,N,… to the sizes of the hidden layers."""
    if text is None:
        return None
    try:
        return [int(size) for size in text.split(",")]
    except ValueError as error:
        raise InputError(f"--hidden takes whole numbers, such as 16 or 16,16, not {text!r}.") from error
