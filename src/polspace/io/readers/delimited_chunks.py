"""Split a long delimited file into temporary files, each of which is a valid file with the same header."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO
from uuid import uuid4

from polspace.io.limits import MAX_LINE_LENGTH
from polspace.io.readers.source import UnsplittableError, create_scratch_error
from polspace.io.readers.text_files import Utf8Reader


def iter_chunk_files(
    file: IO[bytes] | Utf8Reader, head_row_count: int, chunk_bytes: int, overlap: int, scratch_directory: Path
) -> Iterator[tuple[Path, int]]:
    """Write one chunk at a time. A chunk's file is removed when the next one is requested.

    Args:
        file: The UTF-8 content, positioned at its start.
        head_row_count: The number of rows up to and including the header, which every chunk repeats.
        chunk_bytes: The approximate size of a chunk.
        overlap: The number of data rows that a chunk repeats from the previous chunk.
        scratch_directory: Where the files are written.

    Yields:
        The path of a chunk, and the number of data rows that it repeats.

    Raises:
        UnsplittableError: A row does not end, or a chunk cannot be written.
    """
    head = [_read_to_row_end(file, b"") for _ in range(head_row_count)]
    path = scratch_directory / f"{uuid4().hex}.csv"
    overlap_rows: list[bytes] = []
    block = _read_to_row_end(file, file.read(chunk_bytes))
    while block:
        next_block = _read_to_row_end(file, file.read(chunk_bytes))
        # A short final chunk would have too few rows to infer the column types from.
        if len(next_block) < chunk_bytes // 4:
            block, next_block = block + next_block, b""
        try:
            with path.open("wb") as chunk_file:
                chunk_file.writelines([*head, *overlap_rows, block])
        except OSError as error:
            raise create_scratch_error(error) from error
        yield path, len(overlap_rows)
        path.unlink()
        overlap_rows = [*overlap_rows, *_get_last_rows(block, overlap, head[-1])][-overlap:]
        block = next_block


def _read_to_row_end(file: IO[bytes] | Utf8Reader, prefix: bytes) -> bytes:
    """Extend `prefix` to the end of a row. A line break after an odd number of quotes is inside a cell."""
    suffix = b""
    quote_count = prefix.count(b'"') if b'"' in prefix else 0  # searching is faster than counting
    while line := file.readline(MAX_LINE_LENGTH):
        suffix += line
        quote_count += line.count(b'"')
        if len(suffix) >= MAX_LINE_LENGTH:
            raise UnsplittableError("a row of it does not end. Check its quotes and its line breaks.")
        if quote_count % 2 == 0:
            break
    return prefix + suffix


def _get_last_rows(block: bytes, row_count: int, header: bytes) -> list[bytes]:
    """Return the last `row_count` rows of `block`, without blank rows and repetitions of `header`."""
    rows: list[bytes] = []
    start = end = len(block)
    while start and len(rows) < row_count:
        start = block.rfind(b"\n", 0, start - 1) + 1
        row = block[start:end]
        if row.count(b'"') % 2 == 0:
            if row.strip(b' \t\r\n,;|"') and row.strip() != header.strip():
                rows.insert(0, row)
            end = start
    return rows
