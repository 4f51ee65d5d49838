"""Limits on the size of an input. Each is checked before the memory that it bounds is allocated."""

from polspace.errors import InputError
from polspace.io.names import quote_text

MAX_COLUMNS = 10_000
"""Applies to the stored columns, and again with lists split, lags added and categories expanded."""
MAX_LINE_LENGTH = 2_000_000
"""Characters in a line of text or a JSON record. DuckDB's own limit for CSV is the same."""
MAX_CELLS = 10**9
"""Values in the indicator columns, the lags or the split lists: 8 GB of float64."""
MAX_PAIRS = 10**8
"""Decisions times alternatives in a long-format table, which is pivoted to hold every pair."""
MAX_SHEET_CELLS = 5 * 10**7
"""Cells in the bounding rectangle of a worksheet."""
MAX_ACTIONS = 200
"""Levels of a discrete action."""
MAX_LEVELS = 500
"""Levels of a categorical feature."""
MAX_SUBJECTS = 10_000
"""Distinct values of the `by` column."""


def validate_column_count(
    column_count: int, description: str, advice: str = "Keep only the columns that you need."
) -> None:
    """Raise an `InputError` that starts with `description` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{description} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. {advice}"
        )


def validate_list_length(
    length: int,
    name: str,
    row_count: int = 1,
    advice: str = "Log a few features of them instead, or name it in `ignore`.",
) -> None:
    """Raise an `InputError` if column `name`, with `row_count` lists of `length`, is too large to split."""
    if length > MAX_COLUMNS or length * row_count > MAX_CELLS:
        raise InputError(
            f"Column {quote_text(name)} holds lists of {length:,} values, and the limit is {MAX_COLUMNS:,} "
            f"columns or 8 GB. {advice}"
        )


def validate_byte_count(byte_count: int, description: str) -> None:
    """Raise an `InputError` if an array or table that is loaded whole would take more than 8 GB."""
    if byte_count > 8 * MAX_CELLS:
        raise InputError(
            f"{description} would take {byte_count / 1e9:,.1f} GB, and the limit is 8 GB. Save only the "
            "columns that you need, or save it as Parquet, which is read in chunks."
        )


def create_memory_error(description: str) -> InputError:
    """Create the error for the table or file `description`, which did not fit in memory."""
    return InputError(
        f"{description} does not fit in memory. Name fewer columns in `features`, or give fewer rows."
    )


def create_line_length_error(description: str) -> InputError:
    """Create the error for the line, record or cell `description`, which exceeds `MAX_LINE_LENGTH`."""
    return InputError(
        f"{description} is longer than the limit of {MAX_LINE_LENGTH:,} characters. Give each decision a "
        "line of its own, and leave out images and recordings."
    )
