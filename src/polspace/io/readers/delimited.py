"""Open a CSV or TSV file: infer its layout from the first rows, and split it into chunks on request."""

import codecs
import csv
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from polspace.errors import InputError
from polspace.io.cleaning import header_footer
from polspace.io.cleaning.missing_markers import MISSING_MARKERS
from polspace.io.cleaning.multiselect import find_option_lists
from polspace.io.cleaning.number_parsing import detect_decimal_marks
from polspace.io.limits import MAX_LINE_LENGTH, validate_column_count
from polspace.io.readers.delimited_parser import DelimitedParser, create_cell_error, iter_lines, parse_rows
from polspace.io.readers.header_row import describe_skipped_rows, find_header, validate_header
from polspace.io.readers.options import ReadOptions
from polspace.io.readers.source import (
    HEAD_ROW_COUNT,
    Cells,
    ChunkOptions,
    Source,
    UnsplittableError,
    count_filled_cells,
    create_header,
)
from polspace.io.readers.text_files import (
    Utf8Reader,
    create_decoding_error,
    is_gzipped,
    open_bytes,
    open_text,
)

# The first wins a tie, since a file with semicolons may have as many decimal commas in every row.
_SEPARATORS = "\t;,|"
_MAX_CHUNK_BYTES = 2**26
_TYPICAL_GZIP_RATIO = 3


def open_delimited(path: Path, options: ReadOptions) -> Source:
    """Open delimited text, with the separator, the header and the decimal mark that its first rows show.

    Raises:
        InputError: The file is empty, has no header, does not decode or exceeds a limit.
    """
    expected_names, encoding = options.expected_names, options.encoding
    lines = _read_head_lines(path, encoding)
    separator = _infer_separator(lines)
    try:
        head = list(parse_rows(lines, separator))
    except csv.Error as error:
        raise create_cell_error(path, error, "among its first lines") from error
    validate_column_count(max(map(len, head), default=0), str(path))
    if not any(map(count_filled_cells, head)):
        raise InputError(f"{path} is empty.")
    header_index = find_header(head, expected_names)
    validate_header(str(path), head, header_index, expected_names)
    header = create_header(head[header_index])
    title_rows = [row for row in head[:header_index] if not "".join(row).startswith("sep=")]
    notes = describe_skipped_rows(str(path), title_rows)

    data_rows = [row for row in head[header_index + 1 :] if any(map(str.strip, row))]
    first_row = data_rows[0] if data_rows else []
    marks = _infer_decimal_marks(data_rows, separator)
    is_utf8 = encoding is None or codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
    parser = DelimitedParser(
        path,
        encoding,
        separator,
        header_index,
        header_cells=head[header_index],
        has_decimal_comma=marks == {","},
        text_columns={name for name, cell in zip(header, first_row, strict=False) if _is_text(cell)},
        # DuckDB cannot treat several spaces as one separator, and it decodes few encodings.
        supports_duckdb=is_utf8 and separator != " " and not header_footer.count_unit_rows(data_rows),
        notes=notes,
    )
    source = Source(str(path), header, parser.read_columns, notes, marks, has_null_type=False)
    bytes_per_row = max(sum(map(len, lines[header_index + 1 :])) // max(len(data_rows), 1), 1)

    def iter_chunks(chunk_options: ChunkOptions) -> Iterator[Source]:
        from polspace.io.readers.delimited_chunks import iter_chunk_files

        assert chunk_options.scratch_directory is not None
        chunk_bytes = min(chunk_options.row_count * bytes_per_row, _MAX_CHUNK_BYTES)
        with open_bytes(path) if is_utf8 else open_text(path, encoding) as file:
            stream = cast(BinaryIO, file) if is_utf8 else Utf8Reader(cast(TextIO, file))
            for chunk_path, overlap in iter_chunk_files(
                stream, header_index + 1, chunk_bytes, chunk_options.overlap, chunk_options.scratch_directory
            ):
                with _rename_in_errors(str(chunk_path), source.name):
                    chunk = open_delimited(chunk_path, ReadOptions(expected_names))
                if chunk.header != header:
                    raise UnsplittableError(f"the layout of {path} is irregular. Save it as Parquet.")
                yield replace(
                    source, read_columns=partial(_read_chunk_columns, source, chunk), overlap=overlap
                )

    estimated_bytes = path.stat().st_size * (_TYPICAL_GZIP_RATIO if is_gzipped(path) else 1)
    return replace(source, row_count=estimated_bytes // bytes_per_row, iter_chunks=iter_chunks)


def _read_head_lines(path: Path, encoding: str | None) -> list[str]:
    """Read the first lines, up to a bounded number of lines and of characters."""
    lines: list[str] = []
    character_count = 0
    with open_text(path, encoding) as file:
        for line in islice(iter_lines(path, file), HEAD_ROW_COUNT):
            lines.append(line)
            character_count += len(line)
            if character_count > MAX_LINE_LENGTH:
                break
    if lines and lines[0].count("\0") > len(lines[0]) // 4:  # UTF-16 or UTF-32 decoded as a byte encoding
        raise create_decoding_error(path, encoding)
    return lines


def _infer_separator(lines: list[str]) -> str:
    """Choose the separator that gives the most rows of equal width. A space is the last resort."""
    separator = max(_SEPARATORS, key=partial(_count_equal_width_rows, lines))
    if not _count_equal_width_rows(lines, separator) and 2 * _count_equal_width_rows(lines, " ") > len(lines):
        return " "
    return separator


def _count_equal_width_rows(lines: list[str], separator: str) -> int:
    """Count the rows that `separator` splits into the most common number of cells, which must exceed 1."""
    try:
        width_counts = Counter(len(row) for row in parse_rows(lines, separator) if len(row) > 1)
    except csv.Error:  # with the wrong separator, a whole line may exceed the limit for one cell
        return 0
    return max(width_counts.values(), default=0)


def _infer_decimal_marks(rows: list[list[str]], separator: str) -> frozenset[str]:
    """Find the decimal marks. Unless `separator` is `;`, possible multi-select columns (1,3) are skipped."""
    columns = zip_longest(*rows, fillvalue="")
    marks = detect_decimal_marks(
        cell for column in columns if separator == ";" or not find_option_lists(column) for cell in column
    )
    # In a comma-separated file, "1,5" is more likely a quoted pair than a decimal.
    return frozenset() if separator == "," and "," in marks else marks


def _is_text(cell: str) -> bool:
    return cell[:1].isalpha() and cell.lower() not in MISSING_MARKERS


@contextmanager
def _rename_in_errors(chunk_name: str, source_name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(str(error).replace(chunk_name, source_name)) from error


def _read_chunk_columns(
    source: Source, chunk: Source, names: Sequence[str], verbatim: Collection[str]
) -> Cells:
    """Read from `chunk`, and report its notes and errors under the name of `source`."""
    with _rename_in_errors(chunk.name, source.name):
        cells = chunk.read_columns(names, verbatim)
    notes = [note.replace(chunk.name, source.name) for note in chunk.notes]
    source.notes.extend(note for note in notes if note not in source.notes)
    return cells
