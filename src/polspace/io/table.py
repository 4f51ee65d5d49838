"""All sources concatenated into one table, whose columns are typed on first access."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from polspace.data.column_spec import ColumnSpec, Data
from polspace.data.dataset import IndexArray
from polspace.errors import InputError
from polspace.io import names
from polspace.io.cleaning.cells import ParseMode, to_column, widen_float32
from polspace.io.cleaning.header_footer import validate_no_totals_row
from polspace.io.cleaning.vectors import IrregularVectorsError, split_vectors
from polspace.io.columns import Array, Column
from polspace.io.header import Header
from polspace.io.limits import validate_column_count
from polspace.io.readers.source import Cells, NoRowsError, Source
from polspace.io.sources import open_sources
from polspace.io.value_labels import LabelledCells, apply_value_labels, merge_value_labels


def read_table(data: Data, spec: ColumnSpec) -> Table:
    """Open the files or in-memory table `data`, and read the columns that `spec` requires."""
    return Table(*open_sources(data, spec))


class Table(Header):
    """The rows of `sources`, concatenated. `table[name]` returns a typed `Column`.

    Raises:
        InputError: The sources have no rows, differ in their columns, or lack a column that `spec` names.
    """

    def __init__(self, sources: list[Source], spec: ColumnSpec) -> None:
        super().__init__(sources, spec)
        self.column_names: dict[str, None] = {}
        """An ordered set of the column names, with vectors split. Lags and derived columns are appended."""
        self.components = dict(sources[0].vector_columns)
        """For each column of vectors, the columns that it was split into."""
        self.cells: Cells = {}
        """The saved cells of the columns that have been read."""
        self._typed_columns: dict[str, Column] = {}
        self._parse_modes: dict[str, ParseMode] = {}
        self._missing_codes: dict[str, list[str]] = {}
        self._labelled_cells: dict[str, LabelledCells] = {}
        self._category_typed_names = {name for source in sources for name in source.categorical}

        # `long` names the decision's ID column, and then the column of alternatives.
        long_names = list(names.resolve_names(spec.long, self.saved_names, "long", {}))
        id_names = self.match_columns([spec.episode, spec.cluster, spec.by]).union(long_names[:1])
        self._load_cells(self.find_required_columns(), id_names)
        self.notes = [note for source in sources for note in source.notes]
        self._action_names = {*self.resolve_names(spec.action, "action"), *long_names[1:]}
        categorical_names = self.match_columns([spec.categorical]) | self._category_typed_names
        self._parse_modes |= dict.fromkeys(self._action_names, "action")
        self._parse_modes |= dict.fromkeys(categorical_names, "labels")
        self._parse_modes |= dict.fromkeys(id_names, "verbatim")
        exempt_names = id_names.union(long_names, self.match_columns([spec.order, spec.episode_end]))
        self._assign_missing_codes(exempt_names)
        self._cache_matrix_columns()

    def resolve_names(self, selection: object, parameter: str, detail: str = "") -> dict[str, bool]:
        """Resolve `selection` among the table's columns. See `names.resolve_names` for the arguments."""
        return names.resolve_names(selection, self.column_names, parameter, self.components, detail)

    def get_columns(self, selection: object, parameter: str) -> list[Column]:
        """Return the columns that `selection`, the value of the keyword `parameter`, selects.

        For `order`, a column with value labels gives its codes.
        """
        columns = [self[name] for name in self.resolve_names(selection, parameter)]
        return [column.convert_to_codes() for column in columns] if parameter == "order" else columns

    def get_column(self, selection: object, parameter: str, detail: str = "") -> Column:
        """Return the only column that `selection`, the value of the keyword `parameter`, selects.

        Raises:
            InputError: `selection` does not select exactly one column.
        """
        selected_names = self.resolve_names(selection, parameter, detail)
        if len(selected_names) != 1:
            raise InputError(
                f"{names.format_parameter(parameter, detail)} takes one column, not {len(selected_names)} "
                f"({names.format_names(selected_names)})."
            )
        return self[next(iter(selected_names))]

    def __getitem__(self, name: str) -> Column:
        if name not in self._typed_columns:
            if name not in self.cells:
                self.cells |= self.read_saved_cells([name])[0]
            column = to_column(
                name,
                self.cells[name],
                self._missing_codes.get(name, ()),
                self._parse_modes.get(name, "labels" if name in self._category_typed_names else "auto"),
                self._get_decimal_marks(),
                is_action=name in self._action_names,
                is_category=name in self._category_typed_names,
                has_null_type=all(source.has_null_type for source in self.sources),
            )
            if labelled := self._labelled_cells.get(name):
                column = labelled.attach_codes(column)
                if labelled.note and not column.is_categorical:
                    self.notes.append(labelled.note)
            self._typed_columns[name] = column
            if column.note:
                self.notes.append(column.note)
        return self._typed_columns[name]

    def add_column(self, column: Column, parameter: str) -> None:
        """Append a column that the keyword `parameter` defines.

        Raises:
            InputError: The table already has a column of that name.
        """
        if column.name in self.column_names or column.name in self.components:
            raise InputError(
                f"`{parameter}` would add a column {column.name!r}, but the table has one of that name."
            )
        self.column_names[column.name] = None
        self._typed_columns[column.name] = column

    def mark_categorical(self, selection: object) -> None:
        """Treat the values of the selected columns as labels."""
        for name in self.resolve_names(selection, "categorical"):
            self._parse_modes.setdefault(name, "labels")
            if name in self._typed_columns or self._parse_modes[name] != "labels":
                self._typed_columns[name] = replace(self[name], is_categorical=True)

    def is_saved(self, name: str) -> bool:
        """Return whether the column comes from the sources, unlike lags and derived columns."""
        return name in self.cells or name not in self._typed_columns

    def get_source_indices(self) -> IndexArray:
        """Return each row's index into `sources`."""
        return np.repeat(np.arange(len(self.sources)), self._source_row_counts)

    def describe_row(self, row_index: int) -> str:
        """Describe a row for a message, by its number in its source and, if there are several, the source."""
        source_index = self.get_source_indices()[row_index]
        location = f"data row {row_index - sum(self._source_row_counts[:source_index]) + 1}"
        return f"{location} of {self.sources[source_index].name}" if len(self.sources) > 1 else location

    def read_saved_cells(
        self,
        column_names: Sequence[str],
        verbatim_names: Collection[str] = (),
        validate_totals: bool = False,
    ) -> tuple[Cells, list[int]]:
        """Read saved columns from all sources.

        Args:
            column_names: The columns to read.
            verbatim_names: The columns among them whose spelling must be kept (007 is not 7).
            validate_totals: Whether to raise an `InputError` if a source ends in an unlabelled totals row.

        Returns:
            The concatenated cells of each column, and the row count of each source.
        """
        cells_by_source = [source.read_columns(column_names, verbatim_names) for source in self.sources]
        if validate_totals:
            for source, cells in zip(self.sources, cells_by_source, strict=True):
                validate_no_totals_row(source.name, cells)
        row_counts = [len(cells[column_names[0]]) for cells in cells_by_source]
        saved_cells = dict(cells_by_source[0])
        labelled_names = {name for source in self.sources for name in source.value_labels}
        for name in column_names:
            if len(cells_by_source) > 1:
                saved_cells[name] = _concatenate_cells([cells[name] for cells in cells_by_source])
            if name in labelled_names:
                saved_cells[name] = self._label_cells(name, saved_cells[name])
        return saved_cells, row_counts

    def _label_cells(self, name: str, cells: Array) -> Array:
        """Apply the value labels of all sources, so that files with and without labels match by code."""
        missing_codes = {
            code.strip()
            for selection, code in self.spec.iter_missing_codes()
            if code.strip() and (selection is None or name in self.match_columns([selection]))
        }
        labelled = apply_value_labels(name, cells, merge_value_labels(name, self.sources), missing_codes)
        self._labelled_cells[name] = labelled
        if labelled.is_categorical:
            self._category_typed_names.add(name)
        return labelled.cells

    def _get_decimal_marks(self) -> Collection[str]:
        mark_sets = {source.decimal_marks for source in self.sources}
        if len(mark_sets) == 1:
            return mark_sets.pop()
        # One file's marks say nothing about another's numbers, so neither result determines the mark.
        return ".," if any("," in marks for marks in mark_sets) else ""

    def _load_cells(self, required_names: list[str], verbatim_names: Collection[str]) -> None:
        for source in self.sources:
            _validate_required_columns(source, required_names)
        saved_cells, self._source_row_counts = self.read_saved_cells(
            required_names, verbatim_names, validate_totals=self.matrix is None
        )
        self.row_count = sum(self._source_row_counts)
        if not self.row_count:
            other_files = " or in the other files" if len(self.sources) > 1 else ""
            raise NoRowsError(f"There are no rows in {self.sources[0].name}{other_files}.")
        for name in self.saved_names:
            self.column_names[name] = None
            if name in saved_cells:
                self.cells[name] = cells = saved_cells[name]
                if name not in verbatim_names and (cells.ndim > 1 or cells.dtype.kind not in "fiub"):
                    self._split_vector_column(name)

    def _split_vector_column(self, name: str) -> None:
        """If the column holds vectors, replace it by one column for each component."""
        try:
            matrix = split_vectors(name, self.cells[name])
        except IrregularVectorsError as error:
            self._typed_columns[name] = Column(
                name, np.full(self.row_count, np.nan), invalid_reason=str(error)
            )
            return
        if matrix is None:
            return
        self.components[name] = component_names = [f"{name}_{index}" for index in range(matrix.shape[1])]
        if conflicts := set(component_names).intersection(self.saved_names):
            raise InputError(f"The lists in {name!r} would be split into {min(conflicts)!r}, a name in use.")
        column_count = len(self.column_names) + len(component_names) - 1
        validate_column_count(column_count, "With its lists split, the table", "Name some in `ignore`.")
        del self.column_names[name], self.cells[name]
        self.column_names |= dict.fromkeys(component_names)
        self.cells.update(zip(component_names, matrix.T, strict=True))

    def _assign_missing_codes(self, exempt_names: Collection[str]) -> None:
        """Record each column's missing-value codes. A code for all columns skips `exempt_names`."""
        for selection, code in self.spec.iter_missing_codes():
            if selection is not None:
                selected_names = list(self.resolve_names(selection, "missing"))
            elif code.strip():
                selected_names = [name for name in self.column_names if name not in exempt_names]
            else:
                continue  # the empty code has a meaning only for a named column
            for name in selected_names:
                self._missing_codes.setdefault(name, []).append(code.strip())

    def _cache_matrix_columns(self) -> None:
        """Type the columns of a finite float64 array after one pass, so that none is scanned separately."""
        matrix = self.matrix
        if matrix is None or matrix.dtype != np.float64:
            return
        with np.errstate(all="ignore"):
            values = matrix.ravel(order="K") if matrix.flags.forc else matrix
            if not np.isfinite(np.vecdot(values, values)).all():
                return
        for name in self.saved_names[: len(matrix)]:
            if name not in self._missing_codes and name not in self._parse_modes:
                self._typed_columns[name] = Column(name, self.cells[name], is_complete=True)


def _validate_required_columns(source: Source, required_names: list[str]) -> None:
    name_counts = Counter(source.header)
    for name in required_names:
        if name_counts[name] > 1:
            raise InputError(
                f"{source.name} has {name_counts[name]} columns named {name!r}. Rename one, or name it in "
                "`ignore`."
            )
        if not name_counts[name]:
            raise InputError(
                f"{source.name} has no column {name!r}, which another file has. Give the files the same "
                "columns, or name it in `ignore`."
            )


def _concatenate_cells(arrays: list[Array]) -> Array:
    """Concatenate one column's cells from several sources, whose types may differ."""
    arrays = [array for array in arrays if len(array)] or arrays[:1]
    if any(array.dtype != np.float32 for array in arrays):
        # The float32 0.1 of one file must equal the 0.1 of another.
        arrays = [widen_float32(array) if array.dtype == np.float32 else array for array in arrays]
    if len({array.dtype.kind for array in arrays}) > 1:
        arrays = [array.astype(object) for array in arrays]  # a common numeric type could round long IDs
    return np.concatenate(arrays)
