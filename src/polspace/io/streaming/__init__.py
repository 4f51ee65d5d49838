"""Chunked reading of a large log. It gives the same decisions as reading the log into memory.

`chunks` prepares each chunk independently, `spill` stores its arrays on disk, and `joining` makes the labels
and the episode numbers of all chunks consistent.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import gettempdir

from polspace.data import chunked
from polspace.data.chunked import AnyDataset, ChunkedDataset, get_max_row_count, load_row_spans
from polspace.data.column_spec import ColumnSpec
from polspace.io.readers.source import ChunkOptions, Source, UnsplittableError, create_scratch_error
from polspace.io.sources import open_sources
from polspace.io.streaming.chunks import ChunkResult, read_chunks
from polspace.io.streaming.joining import join_chunks
from polspace.io.temporary import create_temporary_directory, remove_stale_directories
from polspace.parallel import threads
from polspace.parallel.executor import JobExecutor

SCRATCH_PREFIX = "polspace-"
_MIN_CELLS_PER_ROW = 20
"""Each row has a fixed memory overhead, so a narrower table counts as having this many columns."""


def load_chunked(
    sources: list[Source], spec: ColumnSpec, column_count: int, executor: JobExecutor
) -> AnyDataset:
    """Read a large log one chunk at a time.

    Args:
        sources: The files or the table in memory.
        spec: The roles of the columns.
        column_count: The number of columns to read, which determines the chunk length.
        executor: Reads the files, and owns the scratch directory that backs the result.

    Returns:
        A `ChunkedDataset`, or a `Dataset` if the decisions that remain after filtering fit in memory.

    Raises:
        UnsplittableError: The log or `spec` does not allow chunked reading.
        InputError: No row is complete, or the log has duplicate rows.
    """
    _validate_splittable(sources, spec)
    chunk_length = chunked.CHUNK_CELL_COUNT // max(column_count, _MIN_CELLS_PER_ROW)
    # A chunk repeats the last rows of the previous one, to compute lags and to detect a continuing episode.
    chunking = ChunkOptions(chunk_length, overlap=max((spec.lag or {}).values(), default=1))
    mapper: chunked.MapFunction = threads.map_in_threads
    if sources[0].path is None:
        results = list(read_chunks(sources, spec, chunking))
    else:
        chunking = chunking._replace(scratch_directory=_create_scratch_directory(executor))
        read_batch = partial(_read_files, spec, sources[0].header, chunking)
        batches = list(_iter_file_batches(sources, chunk_length))
        results = list(chain(*executor.map(read_batch, batches, one_thread=False)))
        # Workers reopen only the files that were kept, so they do not repeat the notes on skipped files.
        opening_notes = [note for source in sources for note in source.notes]
        for index, result in enumerate(results):
            notes = opening_notes + _restore_file_names(result.notes, sources)
            results[index] = replace(result, notes=list(dict.fromkeys(notes)))
        if executor.started:
            mapper = executor.map
    chunks = join_chunks(results, spec.has_named_actions)
    row_count = chunks[-1].first_row_index + chunks[-1].row_count
    if row_count <= get_max_row_count(chunks[0].select_rows(slice(1)).values_per_row):
        return load_row_spans(chunks, [slice(0, row_count)])
    return ChunkedDataset(chunks, mapper)


def _create_scratch_directory(executor: JobExecutor) -> Path:
    """Create a directory that `executor` removes on exit. Those of killed runs are removed first."""
    try:
        parent = Path(gettempdir())
        remove_stale_directories(parent, SCRATCH_PREFIX, short_lived=False)
        return executor.enter_context(create_temporary_directory(parent, SCRATCH_PREFIX))
    except OSError as error:
        raise create_scratch_error(error) from error


def _validate_splittable(sources: list[Source], spec: ColumnSpec) -> None:
    if spec.by is not None:
        raise UnsplittableError("`by` needs it whole. Select one subject at a time with `where`.")
    if spec.long is not None:
        raise UnsplittableError("`long` needs it whole. Save a row for each decision, and use `per_action`.")
    if any(re.search(r"\b(over|select|from)\b", text, re.IGNORECASE) for text in spec.list_expressions()):
        raise UnsplittableError("an expression may look at other rows. Save its result as a column.")
    for source in sources:
        if source.iter_chunks is None:
            raise UnsplittableError(f"{source.name} is neither CSV nor Parquet. Save it as one of them.")


def _iter_file_batches(sources: list[Source], chunk_length: int) -> Iterator[list[Path]]:
    """Yield each large file alone, and consecutive small files in batches of about one chunk."""
    batch: list[Path] = []
    batch_row_count, remaining_row_count = 0, sum(source.row_count for source in sources)
    for source in sources:
        assert source.path is not None
        is_large = source.row_count > chunk_length / 2
        # A short remainder joins a batch of several files, instead of becoming a very small chunk.
        is_full = batch_row_count > chunk_length / 2 and (
            remaining_row_count > chunk_length / 4 or len(batch) < 2
        )
        if batch and (is_large or is_full):
            yield batch
            batch, batch_row_count = [], 0
        batch.append(source.path.absolute())
        batch_row_count += source.row_count
        remaining_row_count -= source.row_count
    yield batch


def _read_files(
    spec: ColumnSpec, header: list[str], chunking: ChunkOptions, paths: list[Path]
) -> list[ChunkResult]:
    return list(read_chunks(*open_sources(paths, spec, header), chunking))


def _restore_file_names(notes: list[str], sources: list[Source]) -> list[str]:
    """Replace the absolute path that starts a note with the path that the user passed.

    Workers receive absolute paths, because their working directory may differ.
    """
    names = {str(source.path.absolute()): source.name for source in sources if source.path}
    partitions = (note.partition(": ") for note in notes)
    return [names.get(path, path) + separator + text for path, separator, text in partitions]
