"""Parse the columns of a delimited file whose layout is known: with DuckDB if possible, else with `csv`.

DuckDB is given the layout and the types and never infers them. From a sample of rows it would round a later
1.5 to 2, and one ragged row can make it infer a single column.
"""

import csv
import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TextIO

import duckdb
import numpy as np

from polspace.errors import InputError
from polspace.io import sql
from polspace.io.cleaning import header_footer
from polspace.io.cleaning.cells import to_text
from polspace.io.cleaning.missing_markers import MISSING_MARKERS
from polspace.io.columns import EXACT_INTEGER_LIMIT, Array
from polspace.io.limits import MAX_LINE_LENGTH, create_line_length_error, validate_column_count
from polspace.io.readers.source import (
    HEAD_ROW_COUNT,
    Cells,
    Row,
    count_filled_cells,
    create_header,
    extract_columns,
)
from polspace.io.readers.text_files import is_gzipped, open_bytes, open_text

_TAIL_BYTES = 2**16
_MAX_UNSTACKED_COLUMNS = 100
"""Above this count, DuckDB spends more time and memory on one expression per column than on the rows."""


@dataclass(frozen=True)
class DelimitedParser:
    """The layout of a delimited file, and the methods that read its columns.

    Attributes:
        path: The file, which may be gzipped.
        encoding: None for UTF-8.
        separator: The character between cells.
        header_index: The number of rows above the header.
        header_cells: The header row as stored.
        has_decimal_comma: Whether numbers are written as 1,5.
        text_columns: The columns whose first cell is text, which are not parsed as numbers.
        supports_duckdb: Whether DuckDB can read the file, as far as its first rows show.
        notes: The source's notes, to which reading appends.
    """

    path: Path
    encoding: str | None
    separator: str
    header_index: int
    header_cells: list[str]
    has_decimal_comma: bool
    text_columns: Collection[str]
    supports_duckdb: bool
    notes: list[str]

    def read_columns(self, names: Sequence[str], verbatim: Collection[str]) -> Cells:
        """Implement `Source.read_columns`.

        Raises:
            InputError: A row is ragged, has a misplaced quote or exceeds a limit.
        """
        if self.supports_duckdb and not header_footer.count_footer_rows(
            self._tail_rows, len(self.header_cells)
        ):
            try:
                cells = self._read_with_duckdb(names, verbatim)
                if not self._has_repeated_header(cells):
                    return cells
            except duckdb.OutOfMemoryException:
                with open_text(self.path, self.encoding) as file:
                    deque(iter_lines(self.path, file), maxlen=0)  # raises if an overlong line is the cause
                raise
            except duckdb.Error:
                pass  # `csv` accepts mixed line ends and blank lines, and locates a ragged row
        return self._read_with_csv(names)

    @cached_property
    def _tail_rows(self) -> list[list[str]]:
        """The last rows. They are read lazily, since reaching them decompresses all of a gzipped file."""
        with open_bytes(self.path) as file:
            if not is_gzipped(self.path):
                file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            last_blocks = deque(iter(partial(file.read, 16 * _TAIL_BYTES), b""), maxlen=2)
        tail = b"".join(last_blocks)[-_TAIL_BYTES:]
        lines = [line.decode(errors="replace") for line in tail.splitlines()[-HEAD_ROW_COUNT:]]
        return [row for row in parse_rows(lines, self.separator) if any(map(str.strip, row))]

    def _has_repeated_header(self, cells: Cells) -> bool:
        """Return whether a data row may be the header again, which makes every column text."""
        if any(column.dtype.kind != "O" for column in cells.values()):
            return False
        header_names = {name.casefold() for name in create_header(self.header_cells)}
        first_column = next(iter(cells.values()))
        return any(to_text(cell).casefold() in header_names for cell in set(first_column.tolist()))

    def _read_with_duckdb(self, names: Sequence[str], verbatim: Collection[str]) -> Cells:
        fields = [f"c{index}" for index in range(len(self.header_cells))]
        field_by_name = dict(zip(create_header(self.header_cells), fields, strict=True))
        from_clause = self._build_from_clause(fields)
        cells: Cells = {}
        with sql.open_connection(allow_files=True) as connection:
            connection.execute("PRAGMA disable_optimizer")  # it takes half a minute over 3,000 columns
            numeric_names = [name for name in names if name not in self.text_columns and name not in verbatim]
            if len(numeric_names) > _MAX_UNSTACKED_COLUMNS:
                field_list = ", ".join(field_by_name[name] for name in numeric_names)
                stacked = f"FROM (SELECT unnest([{field_list}]) AS cell {from_clause})"
                [numbers] = sql.fetch_arrays(
                    connection, [self._build_number_expression("cell", False)], stacked
                )
                cells.update(
                    zip(numeric_names, numbers.reshape(-1, len(numeric_names)).T.copy(), strict=True)
                )
            expressions = {
                name: field_by_name[name]
                if name in self.text_columns
                else self._build_number_expression(field_by_name[name], name in verbatim)
                for name in names
                if name not in cells
            }
            if expressions:
                arrays = sql.fetch_arrays(connection, list(expressions.values()), from_clause)
                cells.update(zip(expressions, arrays, strict=True))
            # A column that did not parse exactly is read again as text, for `io.cleaning` to interpret.
            unparsed_names = [
                name for name in names if name not in self.text_columns and _has_unparsed_cells(cells[name])
            ]
            if unparsed_names:
                arrays = sql.fetch_arrays(
                    connection, [field_by_name[name] for name in unparsed_names], from_clause
                )
                cells.update(zip(unparsed_names, arrays, strict=True))
        return {name: sql.fill_nulls(cells[name]) for name in names}

    def _build_from_clause(self, fields: list[str]) -> str:
        """Build the SQL that selects the non-blank rows, with every cell as text."""
        column_types = ", ".join(f"{field}: 'VARCHAR'" for field in fields)
        # DuckDB's parallel reader silently drops a last line that exceeds its buffer.
        is_parallel = len(self._tail_rows) > 1
        return f"""FROM read_csv({sql.quote_path(self.path)}, auto_detect = false, header = true,
            skip = {self.header_index}, delim = {sql.quote_literal(self.separator)}, quote = '"',
            escape = '"', columns = {{{column_types}}}, strict_mode = true, hive_partitioning = false,
            compression = '{"gzip" if is_gzipped(self.path) else "none"}', parallel = {is_parallel})
            WHERE coalesce(nullif(trim(c0), ''), trim(concat({", ".join(fields)}))) <> '' """

    def _build_number_expression(self, field: str, is_verbatim: bool) -> str:
        """Build the SQL that parses `field`. It gives NaN for a missing value, and NULL for other text."""
        if is_verbatim:
            number = f"TRY_CAST({field} AS BIGINT)"
            is_exact = f"CAST({number} AS VARCHAR) = {field}"
        else:
            text = f"translate({field}, ',.', '.,')" if self.has_decimal_comma else field
            number = f"TRY_CAST({text} AS DOUBLE)"
            is_exact = f"NOT contains({field}, '_')"  # DuckDB parses the label 1_2 as 12
        missing_pattern = sql.quote_literal("|".join(sorted(MISSING_MARKERS)))
        return f"""coalesce(CASE WHEN {is_exact} THEN {number} END,
            CASE WHEN {field} IS NULL OR regexp_full_match({field}, {missing_pattern}, 'i')
            THEN 'nan'::DOUBLE END)"""

    def _read_with_csv(self, names: Sequence[str]) -> Cells:
        rows, line_numbers = self._read_data_rows()
        body_indices, notes = header_footer.find_data_rows(str(self.path), self.header_cells, rows)
        self.notes.extend(note for note in notes if note not in self.notes)
        width = len(self.header_cells)
        # A row may omit the cells below trailing empty header cells.
        min_width = max(position for position, name in enumerate(self.header_cells, 1) if name.strip())
        for index in body_indices:
            cell_count = len(rows[index])
            if cell_count < min_width or count_filled_cells(rows[index][width:]):
                advice = f"Complete or remove the line, and quote cells that hold {self.separator!r}."
                if all(len(rows[other_index]) == min_width + 1 for other_index in body_indices):
                    advice = "So has every row. If the first is a row name, save with row.names=FALSE."
                raise InputError(
                    f"{self.path}: line {line_numbers[index]} has {cell_count} cells, but the header has "
                    f"{min_width}. {advice}"
                )
            if cell_count < width:
                rows[index] = [*rows[index], *[""] * (width - cell_count)]
        return extract_columns(
            [rows[index] for index in body_indices], create_header(self.header_cells), names
        )

    def _read_data_rows(self) -> tuple[list[Row], list[int]]:
        """Return the non-blank rows below the header, and the number of the line on which each ends."""
        rows: list[Row] = []
        line_numbers = []
        with open_text(self.path, self.encoding) as file:
            lines = iter_lines(self.path, file)
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
            line_number = 1
            try:
                for row in islice(reader, self.header_index + 1, None):
                    line_number = reader.line_num
                    if any(map(str.strip, row)):
                        validate_column_count(len(row), f"Line {line_number} of {self.path}")
                        rows.append(row)
                        line_numbers.append(line_number)
            except csv.Error as error:
                raise create_cell_error(self.path, error, f"after line {line_number}") from error
        return rows, line_numbers


def iter_lines(path: Path, file: TextIO) -> Iterator[str]:
    """Yield the lines of `file`, which was opened from `path`, without loading an overlong line whole.

    Raises:
        InputError: A line exceeds `MAX_LINE_LENGTH`.
    """
    for line_number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 1), ""), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise create_line_length_error(f"Line {line_number} of {path}")
        yield line


def parse_rows(lines: Iterable[str], separator: str) -> Iterable[list[str]]:
    """Split `lines` into cells. Unbalanced quotes are accepted, since a sample may end inside a cell."""
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def create_cell_error(path: Path, error: csv.Error, location: str) -> InputError:
    """Convert an error of `csv` to an `InputError`. `location` is a phrase such as "after line 3"."""
    if "field limit" in str(error):
        return InputError(
            f"{path}: a cell {location} is longer than the limit of {csv.field_size_limit():,} characters. "
            "Close any open quote, and leave out images and recordings."
        )
    return InputError(f"{path}: a quote {location} is out of place ({error}).")


def _has_unparsed_cells(numbers: Array) -> bool:
    """Return whether a cell was not a number, or was an integer that float64 may have rounded."""
    return np.ma.is_masked(numbers) or bool((np.abs(numbers) >= EXACT_INTEGER_LIMIT).any())
