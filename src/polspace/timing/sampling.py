"""Loading the first rows of a table, to screen the columns that the default leaves out."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from polspace.data.dataset import Dataset
from polspace.errors import InputError
from polspace.io import leakage
from polspace.io.header import Header
from polspace.io.pipeline import LoadedData, load_sources
from polspace.io.readers.source import Cells, ChunkOptions, Source

SAMPLE_ROW_COUNT = 4000
MAX_SAMPLED_FILES = 20


def get_datasets(loaded: LoadedData) -> list[Dataset]:
    """Return the in-memory decisions of each subject that could be loaded."""
    if isinstance(loaded, dict):
        return [dataset for dataset in loaded.values() if isinstance(dataset, Dataset)]
    return [loaded.sample]


class TableSampler:
    """Retains the first rows while a table is loaded, so that the sample needs no second read.

    Attributes:
        header: The table, with sources that record what is read from them. Load the table through it.
        excluded_names: The columns that only their names exclude, and that could be inputs.
    """

    def __init__(self, header: Header) -> None:
        self.excluded_names = [
            name for name in header.get_excluded_outcomes() if not leakage.is_next_observation_name(name)
        ]
        sampled_sources = header.sources[:MAX_SAMPLED_FILES] if self.excluded_names else []
        # The outcomes of a transition log are rarely screened, so they are read only on demand.
        extra_names = [] if leakage.is_transition_log(header.saved_names) else self.excluded_names
        self._recorders = [_RowRecorder(source, extra_names) for source in sampled_sources]
        sources = [
            replace(recorder.source, read_columns=recorder.read_and_record) for recorder in self._recorders
        ]
        self.header = Header([*sources, *header.sources[len(sources) :]], header.spec)

    def load_sample(self, features: Sequence[str]) -> list[Dataset]:
        """Load `features` from about the first `SAMPLE_ROW_COUNT` rows, for each subject.

        Returns:
            An empty list if those rows cannot be analysed alone, for example because `where` removes them.
        """
        sources: list[Source] = []
        row_count = 0
        try:
            with TemporaryDirectory(prefix="polspace-sample-") as scratch_directory:
                for recorder in self._recorders:
                    sources.append(recorder.open_first_rows(Path(scratch_directory)))
                    row_count += recorder.row_count or recorder.source.row_count
                    if row_count >= SAMPLE_ROW_COUNT:
                        break
                spec = replace(self.header.spec, features=list(features))
                return get_datasets(load_sources(sources, spec, is_validated=True))
        except InputError, OSError:
            return []


class _RowRecorder:
    """Copies the first rows of the columns that are read from `source`, and of `extra_names`."""

    def __init__(self, source: Source, extra_names: Sequence[str]) -> None:
        self.source, self._extra_names = source, extra_names
        self.row_count = 0
        self._cells: Cells = {}

    def read_and_record(self, column_names: Sequence[str], verbatim: Collection[str]) -> Cells:
        if self._cells:
            return self.source.read_columns(column_names, verbatim)
        try:
            cells = self.source.read_columns(
                list(dict.fromkeys([*column_names, *self._extra_names])), verbatim
            )
        except InputError:  # an excluded column must not make the table unreadable
            return self.source.read_columns(column_names, verbatim)
        self._cells = {name: values[:SAMPLE_ROW_COUNT].copy() for name, values in cells.items()}
        self.row_count = len(self._cells[column_names[0]])
        return {name: cells[name] for name in column_names}

    def open_first_rows(self, scratch_directory: Path) -> Source:
        if not self._cells and self.source.iter_chunks is not None:  # the table was loaded in chunks
            return next(
                self.source.iter_chunks(ChunkOptions(SAMPLE_ROW_COUNT, 0, scratch_directory)), self.source
            )
        return replace(self.source, read_columns=self._read_first_rows)

    def _read_first_rows(self, column_names: Sequence[str], verbatim: Collection[str]) -> Cells:
        cells = self._cells
        if unrecorded_names := [name for name in column_names if name not in cells]:
            cells = cells | self.source.read_columns(unrecorded_names, verbatim)
        return {name: cells[name][:SAMPLE_ROW_COUNT] for name in column_names}
