"""Excel and OpenDocument workbooks, through calamine."""

import re
from collections.abc import Collection, Sequence
from functools import reduce
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

from python_calamine import CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from polspace.errors import InputError
from polspace.io.cleaning import header_footer
from polspace.io.limits import MAX_SHEET_CELLS, validate_column_count
from polspace.io.names import format_names
from polspace.io.readers.header_row import (
    count_expected_names,
    describe_skipped_rows,
    find_header,
    validate_header,
)
from polspace.io.readers.options import ReadOptions
from polspace.io.readers.source import (
    HEAD_ROW_COUNT,
    Cells,
    Row,
    Source,
    count_filled_cells,
    create_header,
    extract_columns,
)

_LAST_CELL = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"')


def open_workbook(path: Path, options: ReadOptions) -> Source:
    """Open the visible sheet whose header holds the most expected names.

    A hidden sheet is read only if no visible one has any of them.

    Raises:
        InputError: The workbook is empty, has no header or exceeds a limit.
    """
    expected_names = options.expected_names
    _validate_sheet_sizes(path)
    sheets: dict[str, list[Row]] = {}
    with CalamineWorkbook.from_path(path) as workbook:
        hidden_names = {
            sheet.name for sheet in workbook.sheets_metadata if sheet.visible != SheetVisibleEnum.Visible
        }
        for name in workbook.sheet_names:
            rows = _read_sheet_rows(
                workbook.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods")
            )
            sheets[name] = [row for row in rows if float in map(type, row) or count_filled_cells(row)]
    sheets = {name: rows for name, rows in sheets.items() if rows}
    if not sheets:
        raise InputError(f"{path} is empty.")
    header_indices = {
        name: find_header(rows[:HEAD_ROW_COUNT], expected_names) for name, rows in sheets.items()
    }
    match_counts = {
        name: count_expected_names(sheets[name][header_indices[name]], expected_names) for name in sheets
    }
    sheet_name = max(
        sheets, key=lambda name: (match_counts[name] > 0, name not in hidden_names, match_counts[name])
    )
    sheet, header_index = sheets.pop(sheet_name), header_indices[sheet_name]
    validate_column_count(len(sheet[header_index]), str(path))
    validate_header(str(path), sheet[:HEAD_ROW_COUNT], header_index, expected_names)
    notes = describe_skipped_rows(str(path), sheet[:header_index])
    if sheet_name in hidden_names:
        notes.append(
            f"{path}: read the hidden sheet {sheet_name!r}, since no visible one has the named columns."
        )
    elif sheets:
        notes.append(f"{path}: read the sheet {sheet_name!r}, and not {format_names(sheets)}.")
    header, data_rows = create_header(sheet[header_index]), sheet[header_index + 1 :]
    body_indices, body_notes = header_footer.find_data_rows(str(path), sheet[header_index], data_rows)
    body = [data_rows[index] for index in body_indices]

    def read_columns(names: Sequence[str], verbatim: Collection[str]) -> Cells:
        cells = extract_columns(body, header, names)
        numeric_names = [
            name for name in names if name not in verbatim and set(map(type, cells[name])) == {float}
        ]
        return cells | {name: cells[name].astype(float) for name in numeric_names}

    return Source(str(path), header, read_columns, notes + body_notes, has_null_type=False)


def _read_sheet_rows(sheet: CalamineSheet) -> list[list[Any]]:
    """Read the rows. A vertically merged cell, such as a session's name, is copied to each row it spans."""
    rows = sheet.to_python()
    row_offset, column_offset = sheet.start or (0, 0)
    for (first_row, first_column), (last_row, last_column) in sheet.merged_cell_ranges or ():
        row_index, column_index = first_row - row_offset, first_column - column_offset
        if first_column == last_column and row_index >= 0 and 0 <= column_index < sheet.width:
            for row in filter(count_filled_cells, rows[row_index + 1 : last_row - row_offset + 1]):
                row[column_index] = rows[row_index][column_index]
    return rows


def _validate_sheet_sizes(path: Path) -> None:
    """Check each declared range. It is loaded as one rectangle, so a distant cell could exhaust memory."""
    if not is_zipfile(path):
        return
    with ZipFile(path) as archive:
        for member in archive.infolist():
            if "worksheets/" not in member.filename or not member.filename.endswith(".xml"):
                continue
            with archive.open(member) as sheet:
                last_cell = _LAST_CELL.search(sheet.read(4096))
            if last_cell is None:
                continue
            column_letters, row_number = last_cell.groups()
            column_count = reduce(lambda count, letter: 26 * count + letter - ord("A") + 1, column_letters, 0)
            if column_count * int(row_number) > MAX_SHEET_CELLS:
                raise InputError(
                    f"A sheet of {path} reaches to cell {(column_letters + row_number).decode()}, and the "
                    f"limit is {MAX_SHEET_CELLS:,} cells. Delete stray cells, or save it as CSV."
                )
