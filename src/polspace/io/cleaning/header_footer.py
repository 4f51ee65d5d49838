"""Detecting rows below a header that are not decisions: units, repeated headers, totals and footnotes."""

import re
from collections.abc import Sequence
from math import isclose

import numpy as np

from polspace.errors import InputError
from polspace.io.cleaning.cells import to_text
from polspace.io.cleaning.missing_markers import MISSING_MARKERS
from polspace.io.cleaning.number_parsing import is_formatted_number, to_number
from polspace.io.cleaning.python_literals import unwrap_literal
from polspace.io.names import quote_text
from polspace.io.readers.source import HEAD_ROW_COUNT, Cells, Row, count_filled_cells

_SUMMARY_LABEL = re.compile(
    r"((grand|overall|sub)[ -]?)?(totals?|sums?|means?|averages?|avg|median|std|stdev|sd|summe|gesamt):?"
    r"|.+ total",
    re.IGNORECASE,
)
_SUBTOTAL_LABEL = re.compile(r".+ total|sub[ -]?total:?", re.IGNORECASE)
_MAX_UNIT_ROW_COUNT = 2
_MAX_FOOTER_ROW_COUNT = 20
_MAX_SUMMED_COLUMN_COUNT = 8
"""An unlabelled totals row is searched for in this many numeric columns."""
_MIN_SUMMED_ROW_COUNT = 10
"""With fewer rows above it, a last row can equal their sum by coincidence."""


def find_data_rows(source_name: str, header: Row, rows: list[Row]) -> tuple[list[int], list[str]]:
    """Find the rows that hold decisions.

    Args:
        source_name: The name of the file or sheet, for messages.
        header: The header row.
        rows: The non-empty rows below the header.

    Returns:
        The indices into `rows` of the decisions, and a note for each kind of skipped row.

    Raises:
        InputError: The header is repeated with its columns in another order.
    """
    start, end = count_unit_rows(rows[:HEAD_ROW_COUNT]), len(rows) - count_footer_rows(rows, len(header))
    header_indices = _find_repeated_headers(source_name, header, rows)
    summary_indices = (set(range(end, len(rows))) - header_indices) | _find_subtotals(rows, start, end)
    header_description = "that repeat the header" if len(header_indices) > 1 else "that repeats the header"
    skipped_indices = {
        "of units or descriptions below the header": set(range(start)) - header_indices,
        header_description: header_indices,
        "of totals or notes": summary_indices,
    }
    notes = []
    for description, indices in skipped_indices.items():
        if indices:
            noun = "rows" if len(indices) > 1 else "row"
            example = quote_text(", ".join(filter(None, _get_row_texts(rows[min(indices)]))))
            notes.append(f"{source_name}: skipped {len(indices)} {noun} {description} ({example}).")
    data_indices = [
        index for index in range(start, end) if index not in header_indices and index not in summary_indices
    ]
    return data_indices, notes


def count_unit_rows(leading_rows: Sequence[Row]) -> int:
    """Count the rows of units or descriptions among the first rows below the header.

    Such a row has no number, no text that recurs in its column, and a word above a numeric column.
    """
    data_rows = leading_rows[_MAX_UNIT_ROW_COUNT:]
    for unit_row_count, row in enumerate(leading_rows[:_MAX_UNIT_ROW_COUNT]):
        if len(data_rows) < 2 or not _is_unit_row(row, data_rows):
            return unit_row_count
    return min(len(leading_rows), _MAX_UNIT_ROW_COUNT)


def _is_unit_row(row: Row, data_rows: Sequence[Row]) -> bool:
    texts = {
        index: text for index, text in enumerate(_get_row_texts(row)) if text.lower() not in MISSING_MARKERS
    }
    if any(map(_is_number, texts.values())):
        return False
    has_word_above_numbers = False
    for column_index, word in texts.items():
        column = [
            text for text in _get_column_texts(data_rows, column_index) if text.lower() not in MISSING_MARKERS
        ]
        if word in column:
            return False
        if word != "None" and column and all(map(_is_number, column)):
            has_word_above_numbers = True
    return has_word_above_numbers


def count_footer_rows(rows: Sequence[Row], column_count: int) -> int:
    """Count the last rows that summarise or annotate the others, under a label that no decision has.

    A row whose label recurs, as `Total` does below each session, counts only if its values are the sums or
    means of the rows since the previous occurrence.
    """
    max_footer_count = min(_MAX_FOOTER_ROW_COUNT, len(rows) - 1)
    for footer_count in range(max_footer_count):
        row_index = len(rows) - 1 - footer_count
        row = rows[row_index]
        summary_column = _find_summary_label(row)
        if summary_column is not None:
            label_column = summary_column
        elif column_count > 1 and (count_filled_cells(row) == 1 or 2 * len(row) <= column_count):
            label_column = 0  # a short row may be a footnote
        else:
            return footer_count
        label = unwrap_literal(to_text(row[label_column]))
        if label.lower() in MISSING_MARKERS or _is_number(label):
            return footer_count
        block = _get_rows_since_label(rows[:row_index], label, label_column)
        is_recurring = len(block) < row_index
        if is_recurring and (summary_column is None or not _is_aggregate_row(row, block)):
            return footer_count
    return max(max_footer_count, 0)


def validate_no_totals_row(source_name: str, cells: Cells) -> None:
    """Check the last row's values, since a totals row without a label shows in nothing else.

    Raises:
        InputError: In two columns, the last value is the sum of the others.
    """
    numeric_names = [name for name, values in cells.items() if values.ndim == 1 and values.dtype.kind in "fi"]
    summed_names = []
    for name in numeric_names[:_MAX_SUMMED_COLUMN_COUNT]:
        other_values = cells[name][:-1]
        if len(other_values) < _MIN_SUMMED_ROW_COUNT:
            continue
        last_value = float(cells[name][-1])
        with np.errstate(all="ignore"):
            is_sum = last_value != 0 and abs(other_values.sum() - last_value) < 1e-6 * abs(last_value)
        if is_sum and last_value not in other_values:
            summed_names.append(name)
    if len(summed_names) > 1:
        raise InputError(
            f"The last row of {source_name} holds the sums of {summed_names[0]!r} and {summed_names[1]!r}, "
            "like a row of totals. Remove it."
        )


def _find_subtotals(rows: list[Row], start: int, end: int) -> set[int]:
    """Return the indices of the subtotals in `rows[start:end]`, if the footer after `end` has a summary."""
    footer_labels = set()
    for row in rows[end:]:
        if (label_column := _find_summary_label(row)) is not None:
            footer_labels.add(to_text(row[label_column]))
    if not footer_labels:
        return set()
    subtotal_indices = set()
    block_start = start
    for index in range(start, end):
        texts = _get_row_texts(rows[index])
        has_subtotal_label = any(map(_SUBTOTAL_LABEL.fullmatch, texts))
        has_footer_label = not footer_labels.isdisjoint(texts)
        # A label such as `std` or `mean` may also be a condition of real trials.
        if has_subtotal_label or (
            has_footer_label and _is_aggregate_row(rows[index], rows[block_start:index])
        ):
            subtotal_indices.add(index)
        if has_subtotal_label or has_footer_label:
            block_start = index + 1
    return subtotal_indices


def _find_repeated_headers(source_name: str, header: Row, rows: list[Row]) -> set[int]:
    """Return the indices of the rows that repeat `header`, as they do in concatenated files."""
    column_names = [text.casefold() for text in _get_row_texts(header) if text]
    distinct_names = set(column_names)
    if len(distinct_names) < 2 or all(map(_is_number, column_names)):
        return set()
    possible_first_cells = distinct_names | {""}
    header_indices = set()
    for index, row in enumerate(rows):
        if to_text(row[0]).casefold() in possible_first_cells:
            texts = [text.casefold() for text in _get_row_texts(row) if text]
            if texts == column_names:
                header_indices.add(index)
            elif len(texts) == len(column_names) > 2 and set(texts) == distinct_names:
                raise InputError(
                    f"{source_name}: data row {index + 1} is the header again, with the columns in another "
                    "order. Split the file there, and name both parts."
                )
    return header_indices


def _find_summary_label(row: Row) -> int | None:
    """Return the column index of a label such as `Total`, if it is the row's first cell or its only word."""
    words = [
        (index, text)
        for index, text in enumerate(_get_row_texts(row))
        if any(map(str.isalpha, text)) and text.lower() not in MISSING_MARKERS and not _is_number(text)
    ]
    if not words:
        return None
    index, text = words[0]
    return index if (len(words) == 1 or index == 0) and _SUMMARY_LABEL.fullmatch(text) else None


def _get_rows_since_label(rows: Sequence[Row], label: str, column_index: int) -> list[Row]:
    """Return, last first, the rows after the last one with `label` in that column, or all if none has it."""
    block = []
    for row in reversed(rows):
        if _get_column_texts([row], column_index) == [label]:
            break
        block.append(row)
    return block


def _is_aggregate_row(row: Row, block: Sequence[Row]) -> bool:
    """Return whether a cell of `row` is the sum or mean of its column in `block`, and not a value in it."""
    if len(block) <= 2:
        return False
    for column_index, text in enumerate(_get_row_texts(row)):
        if value := to_number(text.replace(",", ".")):
            terms = [
                to_number(cell.replace(",", ".")) or 0 for cell in _get_column_texts(block, column_index)
            ]
            total = sum(terms)
            is_sum = isclose(total, value, rel_tol=1e-5)
            is_mean = isclose(total, len(block) * value, rel_tol=1e-5)
            if (is_sum or is_mean) and value not in terms:
                return True
    return False


def _is_number(text: str) -> bool:
    return to_number(text) is not None or is_formatted_number(text)


def _get_row_texts(row: Row) -> list[str]:
    return [unwrap_literal(to_text(cell)) for cell in row]


def _get_column_texts(rows: Sequence[Row], column_index: int) -> list[str]:
    return [unwrap_literal(to_text(row[column_index])) for row in rows if column_index < len(row)]
