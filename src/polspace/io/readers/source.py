"""`Source`, the interface that every reader returns, and helpers for constructing one."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from polspace.errors import InputError
from polspace.io.cleaning.cells import to_text
from polspace.io.columns import Array

type Cells = dict[str, Array]
"""Raw columns by name. An array is numeric where that type is certain, and otherwise holds objects."""
type Row = Sequence[object]

HEAD_ROW_COUNT = 100
"""The number of leading rows that are searched for the header."""
UNNAMED_PREFIX = "Unnamed: "
"""With its index, the name of a column whose header cell is empty, as in pandas."""


class ChunkOptions(NamedTuple):
    """How to split a source into chunks.

    Attributes:
        row_count: The approximate number of rows in a chunk.
        overlap: The number of additional rows that a chunk repeats from the previous chunk.
        scratch_directory: The directory for temporary files, which only a source on disk needs.
    """

    row_count: int
    overlap: int
    scratch_directory: Path | None = None


class NoRowsError(InputError):
    """The source has no rows, or no row passes the filters."""


class UnsplittableError(InputError):
    """The log cannot be read in chunks. The message is a clause with the cause, followed by the remedy."""


def create_scratch_error(error: OSError) -> UnsplittableError:
    """Create the error for a failure to write the temporary files of a chunked read."""
    return UnsplittableError(
        f"their scratch files cannot be written ({error.strerror}). Set TMPDIR to a directory with room for "
        "the log's numbers, which any cluster's workers share."
    )


@dataclass(frozen=True)
class Source:
    """One file or table whose header is known, and whose columns are read on demand.

    Attributes:
        name: Identifies the source in messages.
        header: The column names, in order.
        read_columns: Takes the names of the columns to read, and the subset whose text must be kept verbatim
            (the ID 007 is not 7). Returns an array of shape (row_count, ...) for each name.
        notes: Notes for the user. `read_columns` may append to them.
        decimal_marks: The decimal marks that the first rows use.
        categorical: The columns whose stored type is categorical.
        matrix: Shape (column_count, row_count), if the source is a single array.
        vector_columns: For each name that selects several columns, such as `obs`, those columns.
        action_columns: The action's columns, if the format declares them. The names `action` and `episode`
            then exist too.
        path: The file, if any.
        row_count: An estimate, or 0 if unknown.
        iter_chunks: Yields the rows as consecutive sources. None if the format cannot be split.
        overlap: For a chunk, the number of leading rows that repeat the previous chunk.
        has_null_type: Whether the format has a native missing value. CSV and sheets may use `NA` instead.
        is_sorted_by_name: Whether the file lists its columns alphabetically, so that their order is no
            evidence of their timing.
        value_labels: For each column whose cells are codes, the label of each code that has one.
        is_chunk: Whether the rows are one chunk of a longer source.
    """

    name: str
    header: list[str]
    read_columns: Callable[[Sequence[str], Collection[str]], Cells]
    notes: list[str] = field(default_factory=list)
    decimal_marks: frozenset[str] = frozenset()
    categorical: Collection[str] = ()
    matrix: Array | None = None
    vector_columns: Mapping[str, list[str]] = field(default_factory=dict)
    action_columns: Collection[str] = ()
    path: Path | None = None
    row_count: int = 0
    iter_chunks: Callable[[ChunkOptions], Iterator[Source]] | None = None
    overlap: int = 0
    has_null_type: bool = True
    is_sorted_by_name: bool = False
    value_labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)
    is_chunk: bool = False

    def apply_transform(self, transform: Callable[[Source], Source]) -> Source:
        """Return `transform(self)`, with `transform` also applied to each chunk."""
        iter_chunks = self.iter_chunks
        if iter_chunks is None:
            return transform(self)
        return replace(transform(self), iter_chunks=lambda options: map(transform, iter_chunks(options)))


def add_range_chunking(source: Source, row_count: int, open_range: Callable[[slice], Source]) -> Source:
    """Make a source with random access splittable into chunks of equal size.

    Args:
        source: The source of all rows.
        row_count: The exact number of rows.
        open_range: Returns the source of a slice of the rows.
    """

    def iter_chunks(options: ChunkOptions) -> Iterator[Source]:
        chunk_count = -(-row_count // options.row_count)
        for index in range(chunk_count):
            start, stop = row_count * index // chunk_count, row_count * (index + 1) // chunk_count
            overlap = min(options.overlap, start)
            yield replace(open_range(slice(start - overlap, stop)), overlap=overlap)

    return replace(source, row_count=row_count, iter_chunks=iter_chunks)


def create_header(cells: Iterable[object]) -> list[str]:
    """Convert the cells of a header row to column names. An empty cell is named by its index."""
    return [to_text(cell) or f"{UNNAMED_PREFIX}{index}" for index, cell in enumerate(cells)]


def count_filled_cells(row: Row) -> int:
    """Count the cells that are neither None nor blank."""
    return sum(type(cell) is float or (cell is not None and str(cell).strip() != "") for cell in row)


def extract_columns(rows: Sequence[Row], header: list[str], names: Sequence[str]) -> Cells:
    """Return the columns `names` of `rows` as object arrays. `header` names every cell of a row."""
    index_by_name = {name: index for index, name in enumerate(header)}
    return {name: to_object_array([row[index_by_name[name]] for row in rows]) for name in names}


def to_object_array(items: Collection[object]) -> Array:
    """Return an array of shape (len(items),), even if the items are lists of equal length."""
    return np.fromiter(items, dtype=object, count=len(items))
