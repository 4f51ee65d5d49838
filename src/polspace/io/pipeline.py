"""The entry points that load the user's data: as one dataset, a chunked dataset, or a dataset per subject.

The stages are `sources` (open the data), `table` (read and type the columns), `preparation` (assign roles,
add lags, filter and validate) and `assembly` (drop incomplete rows and encode). For a large log, `streaming`
runs them on one chunk at a time.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from polspace.data.chunked import AnyDataset, get_max_row_count
from polspace.data.column_spec import ColumnSpec, Data
from polspace.data.dataset import Dataset
from polspace.errors import InputError, format_argument
from polspace.io.assembly import assemble_dataset
from polspace.io.columns import Column, RowSelection, compute_group_indices, find_run_starts
from polspace.io.decisions import DecisionColumns
from polspace.io.header import Header
from polspace.io.limits import MAX_SUBJECTS, create_memory_error
from polspace.io.preparation import prepare_decisions
from polspace.io.readers.source import Source, UnsplittableError
from polspace.io.sources import open_sources
from polspace.io.table import Table, read_table
from polspace.io.validation.duplicates import validate_table_has_no_duplicates
from polspace.parallel.executor import JobExecutor

type SubjectDatasets = dict[str, Dataset | InputError]
"""For each subject in order of first appearance, its dataset or the error that prevents its analysis."""
type LoadedData = AnyDataset | SubjectDatasets

_MIN_BYTES_PER_CELL = 16
"""Reading a file into memory needs at least a float64 for each cell, and a copy in time order."""


def load_data(data: Data, spec: ColumnSpec, executor: JobExecutor | None = None) -> LoadedData:
    """Read and validate a table of decisions.

    Args:
        data: Paths, or a table in memory.
        spec: The roles of the columns.
        executor: If given, a large log is read in chunks, which are valid until `executor` is closed.

    Returns:
        A `Dataset` or a `ChunkedDataset`; with `spec.by`, a `SubjectDatasets`.

    Raises:
        InputError: `data` or `spec` is invalid, or the table does not fit in memory.
    """
    with convert_memory_error():
        return load_sources(*open_sources(data, spec), executor)


def load_sources(
    sources: list[Source],
    spec: ColumnSpec,
    executor: JobExecutor | None = None,
    *,
    is_validated: bool = False,
) -> LoadedData:
    """Like `load_data`, for the `sources` and `spec` that `open_sources` returned.

    With `is_validated`, these rows were already checked for duplicates, and are not checked again.
    """
    with convert_memory_error():
        if executor is not None and (log := _load_chunked_if_large(sources, spec, executor)):
            return log
        table = Table(sources, spec)
        decisions, rows = prepare_decisions(table)
        if not is_validated:
            validate_table_has_no_duplicates(table, decisions, rows)
        del table  # its cells need not stay in memory during assembly
        subject = decisions.timeline.subject
        if subject is None:
            return assemble_dataset(decisions, rows)
        return _assemble_subjects(decisions, subject, rows)


def load_single_dataset(data: Data, spec: ColumnSpec) -> Dataset:
    """Like `load_data`, for one agent (no `spec.by`), in memory, and without the check for duplicate rows."""
    with convert_memory_error():
        return assemble_dataset(*prepare_decisions(read_table(data, spec)))


@contextmanager
def convert_memory_error() -> Iterator[None]:
    """Convert a `MemoryError` to an `InputError` that says that the table is too large."""
    try:
        yield
    except MemoryError as error:
        raise create_memory_error("The table") from error


def _load_chunked_if_large(
    sources: list[Source], spec: ColumnSpec, executor: JobExecutor
) -> AnyDataset | None:
    """Return None if the log is small, or if it cannot be split but may fit in memory."""
    row_count = sum(source.row_count for source in sources)
    if row_count <= get_max_row_count(len(sources[0].header)):
        return None
    column_count = len(Header(sources, spec).find_required_columns())
    if row_count <= get_max_row_count(column_count):
        return None
    from polspace.io.streaming import load_chunked

    try:
        return load_chunked(sources, spec, column_count, executor)
    except UnsplittableError as error:
        import psutil

        required_bytes = _MIN_BYTES_PER_CELL * row_count * column_count
        if sources[0].path and required_bytes > psutil.virtual_memory().available:
            raise InputError(
                f"The log does not fit in memory, and cannot be read in chunks: {error}"
            ) from error
    return None


def _assemble_subjects(decisions: DecisionColumns, subject: Column, rows: RowSelection) -> SubjectDatasets:
    subject_index = compute_group_indices(subject.values)
    rows = np.arange(len(subject_index))[rows]
    subject_count = len(np.unique(subject.get_present_values(rows)))
    if subject_count > MAX_SUBJECTS:
        raise InputError(
            f"`by`: {subject.name!r} names {subject_count:,} subjects, and the limit is {MAX_SUBJECTS:,}. To "
            f"analyse them together, pass {format_argument('cluster', subject.name)} instead."
        )
    is_missing = subject.get_missing_mask(rows)
    if is_missing.all():
        raise InputError(f"`by`: column {subject.name!r} has no values in the rows that `where` keeps.")
    if is_missing.any():
        decisions.notes.append(f"{is_missing.sum()} rows have no {subject.name!r}, and belong to no subject.")
    rows = rows[~is_missing]
    rows = rows[np.argsort(subject_index[rows], kind="stable")]
    datasets: SubjectDatasets = {}
    for subject_rows in np.split(rows, find_run_starts(subject_index[rows])[1:]):
        name = subject.format_label(subject.values[subject_rows[0]])
        try:
            datasets[name] = assemble_dataset(decisions, subject_rows)
        except InputError as error:
            datasets[name] = error
    return datasets
