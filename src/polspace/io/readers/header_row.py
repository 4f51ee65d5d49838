"""Locate and validate the header row of a delimited file or a worksheet."""

from collections import Counter
from collections.abc import Collection, Sequence

from polspace.errors import InputError
from polspace.io.cleaning.cells import to_text
from polspace.io.cleaning.number_parsing import to_number
from polspace.io.names import quote_text
from polspace.io.readers.source import Row, count_filled_cells


def count_expected_names(row: Row, expected_names: Collection[str]) -> int:
    """Count the `expected_names` that occur in `row`, ignoring case."""
    return len({to_text(cell).casefold() for cell in row}.intersection(map(str.casefold, expected_names)))


def find_header(head: Sequence[Row], expected_names: Collection[str]) -> int:
    """Return the index of the header among the first rows `head`, which may start with titles.

    The candidates have more than half as many filled cells as the most common row. The header is the first
    candidate with the most `expected_names`.
    """
    cell_counts = [count_filled_cells(row) for row in head]
    modal_count = Counter(count for count in cell_counts if count).most_common(1)[0][0]
    return max(
        range(len(head)),
        key=lambda index: (
            2 * cell_counts[index] > modal_count,
            count_expected_names(head[index], expected_names),
        ),
    )


def validate_header(
    source_name: str, head: Sequence[Row], header_index: int, expected_names: Collection[str]
) -> None:
    """Check that row `header_index` of the first rows `head` holds names, and not one more row of values.

    Raises:
        InputError: Each of its cells is a number, or a label that also occurs in its column.
    """
    rows = [[to_text(cell) for cell in row] for row in head[header_index:]]
    header, body = rows[0], [row for row in rows[1:] if row != rows[0]]
    numbers = {index: to_number(text.replace(",", ".")) for index, text in enumerate(header) if text}
    labels = {index: header[index] for index, number in numbers.items() if number is None}
    if not expected_names or not body or count_expected_names(list(labels.values()), expected_names):
        return
    if not all(any(row[index : index + 1] == [label] for row in body) for index, label in labels.items()):
        return
    values = [number for number in numbers.values() if number is not None]
    # Columns may be named by distinct numbers: pandas saves an array under 0, 1, 2.
    if not labels and len(set(values)) == len(values):
        is_integral = all(value.is_integer() for value in values)
        is_range = values == list(range(len(values)))
        if is_range or (is_integral and count_expected_names(header, expected_names)):
            return
    first_row = ", ".join(to_text(cell) for cell in next(filter(count_filled_cells, head)))
    raise InputError(
        f"{source_name} has no header: its first row holds values ({quote_text(first_row)}). Add a first row "
        "that names the columns."
    )


def describe_skipped_rows(source_name: str, rows_above_header: Sequence[Row]) -> list[str]:
    """Return a note on the non-blank rows above the header, or no note if there are none."""
    row_count = sum(count_filled_cells(row) > 0 for row in rows_above_header)
    if not row_count:
        return []
    noun = "row" if row_count == 1 else "rows"
    return [f"{source_name}: skipped {row_count} {noun} above the header."]
