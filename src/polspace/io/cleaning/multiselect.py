"""Answers to a multiple-selection question, such as 1,3, which look like numbers with a decimal comma."""

import re
from collections.abc import Collection, Iterable

from polspace.errors import InputError, format_argument
from polspace.io.names import quote_text

_OPTION_LIST = re.compile(r"[1-9]\d?(?:,[1-9]\d?)+", re.ASCII)


def find_option_lists(texts: Iterable[str]) -> list[str]:
    """Return the cells with a comma if the column may hold lists of option numbers, and otherwise none.

    Every such cell must be an ascending list, unless one has three items and so cannot be a decimal. Halves
    alone (1,5 and 2,5) are decimals.
    """
    option_lists = []
    for text in texts:
        if _OPTION_LIST.fullmatch(text):
            option_lists.append(text)
        elif "," in text or "." in text:
            return []
    options = [[int(item) for item in text.split(",")] for text in option_lists]
    if any(len(items) > 2 for items in options):
        return option_lists
    if all(first < second for first, second in options) and any(second != 5 for _, second in options):
        return option_lists
    return []


def describe_multiselect(
    name: str, texts: list[str], decimal_marks: Collection[str], is_categorical: bool
) -> str | None:
    """Return a note if the column's cells are lists of option numbers, and None if they are not.

    Args:
        name: The column's name.
        texts: The column's distinct cells.
        decimal_marks: The decimal marks that the column's file uses elsewhere.
        is_categorical: Whether the user declared the column categorical.

    Raises:
        InputError: Neither the column nor the file shows whether the cells are lists or decimals.
    """
    if not (option_lists := find_option_lists(texts)):
        return None
    example = quote_text(option_lists[0])
    if not is_categorical and all(text.count(",") == 1 for text in option_lists):
        if "," in decimal_marks:
            return None
        options = {item for text in option_lists for item in text.split(",")}
        if len(option_lists) < 2 or not ("." in decimal_marks or options.issubset(texts)):
            raise InputError(
                f"Column {name!r} has cells such as {example}, which may be decimals or lists of selected "
                f"options. For lists, pass {format_argument('categorical', name)}. For decimals, save them "
                "with a decimal point."
            )
    return f"In {name!r}, cells such as {example} are read as labels: lists of selected options."
