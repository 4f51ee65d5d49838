"""Converting the cells of a column, as they were saved, to a typed `Column`."""

import math
import re
import unicodedata
from collections.abc import Collection
from dataclasses import replace
from decimal import Decimal
from typing import Literal

import numpy as np

from polspace.data.dataset import IndexArray
from polspace.errors import InputError, format_argument
from polspace.io.cleaning.json_cells import describe_json_objects
from polspace.io.cleaning.label_normalization import correct_typos
from polspace.io.cleaning.missing_markers import (
    AMBIGUOUS_MARKERS,
    EMPTY_LIST,
    infer_marker_labels,
    is_missing_marker,
)
from polspace.io.cleaning.multiselect import describe_multiselect
from polspace.io.cleaning.number_parsing import (
    BOOLEAN_VALUES,
    MAX_INTEGER_LABEL_COUNT,
    PLAIN_NUMBER,
    is_formatted_number,
    parse_numbers,
    to_number,
)
from polspace.io.cleaning.python_literals import unwrap_literal
from polspace.io.columns import EXACT_INTEGER_LIMIT, Array, Column, format_number_label
from polspace.io.limits import MAX_LEVELS
from polspace.io.names import quote_text, truncate_text

type ParseMode = Literal["verbatim", "labels", "action", "auto"]
"""How to parse a column of text.

- "verbatim": identifiers, whose spelling is kept, so that 007 differs from 7.
- "labels": categories, which may mix numbers and words.
- "action": like "auto", but a few integers may be mixed with words.
- "auto": numbers if every cell is one, and otherwise labels. A word among mostly numbers is an error.
"""

_INTEGER = re.compile(r"[-+]?\d+", re.ASCII)
_INTEGER_WITH_SUFFIX = re.compile(r"\d+ ?[^\W\d]+")
_INVISIBLE_CHARACTERS = " \0\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"
_FORMULA_ESCAPE = re.compile(r"^'+(?:(?=[=+\-@])|[\t\r]\s*)")
"""The leading apostrophe that prevents a spreadsheet from evaluating text as a formula."""


def to_column(
    name: str,
    cells: Array,
    missing_codes: Collection[str],
    mode: ParseMode,
    decimal_marks: Collection[str] = (),
    *,
    is_action: bool = False,
    is_category: bool = False,
    has_null_type: bool = False,
) -> Column:
    """Convert saved cells to a typed column.

    Args:
        name: The column's name.
        cells: (row_count,) numbers or objects.
        missing_codes: The user's missing-value codes. The code "" declares that `NA` and `null` are labels.
        mode: How to parse text, which depends on the column's role.
        decimal_marks: The decimal marks that the column's file uses.
        is_action: Whether the column holds the action.
        is_category: Whether the column's type says that every value is a label, `NA` and `null` included.
        has_null_type: Whether the file's format can store a missing value without text.

    Raises:
        InputError: The column mixes numbers and words, or its numbers are ambiguous.
    """
    numeric_codes = [number for number in map(to_number, missing_codes) if number is not None]
    if cells.dtype.kind in "fiub":
        return _create_numeric_column(name, cells, numeric_codes, mode)
    texts, text_indices = factorize_texts(cells)
    texts = ["" if text in missing_codes else text for text in texts]
    marker_labels, marker_note = frozenset[str](), None
    if is_category or "" in missing_codes:
        marker_labels = frozenset(text for text in texts if text.lower() in AMBIGUOUS_MARKERS)
    elif mode != "verbatim":
        marker_labels, marker_note = infer_marker_labels(
            name, texts, text_indices, is_action=is_action, has_null_type=has_null_type
        )
    texts = ["" if is_missing_marker(text) and text not in marker_labels else text for text in texts]
    if mode != "verbatim" and (note := describe_multiselect(name, texts, decimal_marks, mode == "labels")):
        column = _create_label_column(name, texts, text_indices, note)
    else:
        column = _parse_texts(name, texts, text_indices, numeric_codes, mode, decimal_marks)
    if marker_note and column.categories is not None:
        note = f"{column.note} {marker_note}" if column.note else marker_note
        return replace(column, note=note, has_inferred_label=bool(marker_labels))
    return column


def _parse_texts(
    name: str,
    texts: list[str],
    text_indices: IndexArray,
    numeric_codes: list[float],
    mode: ParseMode,
    decimal_marks: Collection[str],
) -> Column:
    """Create the column whose rows are `texts[text_indices]`, where "" is a missing value."""
    numbers, example_index = parse_numbers(texts, decimal_marks, allow_formatting=mode in ("action", "auto"))
    note = None
    if example_index is not None:
        note = (
            f"In {name!r}, cells such as {quote_text(texts[example_index])} are read as numbers: "
            f"{numbers[example_index]:.15g}."
        )
    if numeric_codes:
        for index, number in enumerate(numbers):
            if number in numeric_codes:
                texts[index], numbers[index] = "", math.nan

    if mode == "verbatim":
        return _create_label_column(name, texts, text_indices, None)
    if None in numbers:
        if mode != "labels":
            _validate_not_mixed(name, texts, numbers, text_indices, mode)
        texts = [
            format_number_label(float(text)) if "." in text and PLAIN_NUMBER.fullmatch(text) else text
            for text in texts
        ]
    elif (values := _to_exact_array(texts, numbers)) is not None:
        has_boolean_text = any(text.lower() in BOOLEAN_VALUES for text in texts)
        is_boolean = has_boolean_text and set(values[~np.isnan(values)]) <= {0, 1}
        column = _create_numeric_column(name, values[text_indices], [], mode)
        return replace(column, is_boolean=is_boolean, note=note)

    texts, note = correct_typos(name, texts, text_indices)
    column = _create_label_column(name, texts, text_indices, note)
    if reason := describe_json_objects(name, texts):
        # A few objects that recur can serve as labels.
        if len(texts) > min(MAX_LEVELS, max(len(text_indices) // 2, 10)):
            return replace(column, invalid_reason=reason)
        return replace(column, note=f"{name!r} is read as labels, but {reason}.")
    return column


def _create_label_column(name: str, texts: list[str], text_indices: IndexArray, note: str | None) -> Column:
    labels = sort_labels(dict.fromkeys(filter(None, texts)))
    label_codes = {label: float(index) for index, label in enumerate(labels)}
    values = np.array([label_codes.get(text, math.nan) for text in texts])[text_indices]
    return Column(name, values, tuple(labels), is_categorical=True, is_complete="" not in texts, note=note)


def _create_numeric_column(name: str, cells: Array, missing_codes: list[float], mode: ParseMode) -> Column:
    kind = cells.dtype.kind
    # Integers stay integers: long IDs and timestamps do not fit in float64.
    values = cells if kind in "iu" else cells.astype(np.float64, copy=False)
    is_complete = kind != "f" and not missing_codes
    if not is_complete:
        is_valid = np.isfinite(cells)
        with np.errstate(over="ignore"):  # NumPy rounds the code to the precision of the cells
            for code in missing_codes:
                is_valid &= cells != code
        is_complete = bool(is_valid.all())
        if not is_complete:
            values = np.where(is_valid, values, np.nan)
    return Column(
        name,
        values,
        is_categorical=mode == "labels",
        is_boolean=kind == "b",
        is_complete=is_complete,
        is_float32=cells.dtype == np.float32,
    )


def _to_exact_array(texts: list[str], numbers: list[float | None]) -> Array | None:
    """Return the numbers as an array, or None for integers that no array holds exactly: those are IDs."""
    values = np.array(numbers, dtype=np.float64)
    has_large_value = (np.abs(values) >= EXACT_INTEGER_LIMIT).any()
    if not has_large_value or not all(_INTEGER.fullmatch(text) for text in texts if text):
        return values
    if all(texts) and np.abs(values).max() < 2**63:
        return np.array([int(text) for text in texts], dtype=np.int64)
    return None


def _validate_not_mixed(
    name: str, texts: list[str], numbers: list[float | None], text_indices: IndexArray, mode: ParseMode
) -> None:
    """Raise an `InputError` if a column with unparsed cells (None in `numbers`) is mostly numeric."""
    has_value = np.array([text not in ("", "None") for text in texts])
    is_unparsed = np.array([number is None for number in numbers])
    is_unparsed_number = is_unparsed & np.array([is_formatted_number(text) for text in texts])
    is_numeric = (has_value & ~is_unparsed) | is_unparsed_number
    has_few_numbers = is_numeric.sum() <= MAX_INTEGER_LABEL_COUNT
    if has_few_numbers and all(
        _INTEGER_WITH_SUFFIX.fullmatch(texts[index]) for index in np.flatnonzero(is_unparsed_number)
    ):
        # These are labels, such as 10 mg.
        is_numeric &= ~is_unparsed_number
        is_unparsed_number[:] = False
    if mode == "action" and has_few_numbers and not is_unparsed_number.any():
        has_fraction = any(number is not None and number % 1 > 0 for number in numbers)
        if not has_fraction:
            return  # response keys such as 1, 2 and skip
    row_counts = np.bincount(text_indices)
    has_numeric_row_majority = 2 * row_counts[is_numeric].sum() > row_counts[has_value].sum()
    has_numeric_value_majority = not has_few_numbers and 2 * is_numeric.sum() > has_value.sum()
    if has_numeric_row_majority or has_numeric_value_majority:
        # If a word prevented the parsing of cells such as 5% or $5, report the word.
        is_word = is_unparsed & ~is_unparsed_number
        is_invalid = is_word if is_word.any() else is_unparsed
        row_index = int(is_invalid[text_indices].argmax())
        text = texts[text_indices[row_index]]
        raise InputError(
            f"Column {name!r} holds numbers, but data row {row_index + 1} has {quote_text(text)}. Write it "
            f"as a plain number, or pass {format_argument('missing', {name: truncate_text(text)})} if it "
            f"means no value. If the values are labels, pass {format_argument('categorical', name)} (for a "
            "study, when you create it)."
        )


def to_text(cell: object) -> str:
    """Convert a cell to NFC text without padding or a spreadsheet's formula escape. None gives ""."""
    if type(cell) is not str and isinstance(cell, float | np.floating):
        return format_number_label(float(str(cell)) if isinstance(cell, np.float32) else float(cell))
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    if cell is None:
        return ""
    text = unicodedata.normalize("NFC", str(cell)).strip().strip(_INVISIBLE_CHARACTERS)
    return _FORMULA_ESCAPE.sub("", text) if text.startswith("'") else text


def factorize_texts(cells: Array) -> tuple[list[str], IndexArray]:
    """Return the text of each distinct cell, and each row's index into these texts.

    Each distinct cell can then be parsed once, however many rows hold it. Two cells can have the same text.
    """
    items = list(cells) if cells.dtype == np.float32 else cells.tolist()
    try:
        distinct_items = dict.fromkeys(items)
    except TypeError:  # lists or dicts in the cells
        items = [to_text(_unwrap_sequence(item)) for item in items]
        distinct_items = dict.fromkeys(items)
    item_indices = {item: index for index, item in enumerate(distinct_items)}
    texts = [text if text == EMPTY_LIST else unwrap_literal(text) for text in map(to_text, distinct_items)]
    return texts, np.fromiter(map(item_indices.__getitem__, items), np.intp, len(items))


def _unwrap_sequence(cell: object) -> object:
    """Return the only item of a list or an array, `EMPTY_LIST` if it is empty, or else the cell."""
    if isinstance(cell, np.ndarray) and cell.size <= 1:
        cell = cell.ravel().tolist()
    return next(iter(cell), EMPTY_LIST) if isinstance(cell, list) and len(cell) <= 1 else cell


def widen_float32(cells: Array) -> Array:
    """Convert float32 values to the float64 values of their shortest decimals, as a CSV file would."""
    distinct_values, value_indices = np.unique(cells, return_inverse=True)
    return distinct_values.astype(str).astype(np.float64)[value_indices].reshape(cells.shape)


def sort_labels(labels: Collection[str]) -> list[str]:
    """Sort distinct labels: first the numbers by value, and then the others by code point."""
    numeric_labels = set(filter(PLAIN_NUMBER.fullmatch, labels))
    other_labels = sorted(label for label in labels if label not in numeric_labels)
    return sorted(numeric_labels, key=lambda label: (Decimal(label), label)) + other_labels
