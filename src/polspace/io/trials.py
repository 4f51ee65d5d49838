"""Loading a study's table of candidate trials, which has inputs but no decisions yet."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from polspace.data.column_spec import ColumnSpec, to_string_list
from polspace.data.dataset import FloatArray, IndexArray
from polspace.errors import InputError
from polspace.io.cleaning.cells import to_text
from polspace.io.columns import ALL_ROWS, Array, Column
from polspace.io.encoding import Encoder, validate_encoded_size
from polspace.io.features import Candidate, select_candidates
from polspace.io.names import split_names
from polspace.io.screening import screen_candidate
from polspace.io.table import Table, read_table


@dataclass(frozen=True)
class Trials:
    """The encoded inputs of the trials that a study can propose."""

    feature_names: list[str]
    """The names of the features."""
    column_names: list[str]
    """The names of the encoded columns. A categorical feature has one for each indicator."""
    column_features: list[str]
    """The name of the feature that each of `column_names` belongs to."""
    inputs: FloatArray
    """(column_count, trial_count)."""
    row_indices: IndexArray
    """(trial_count,) each trial's row index in `table`. Rows with a missing value are not trials."""
    notes: list[str]
    table: Table

    def read_saved_rows(self, row_indices: IndexArray) -> dict[str, Array]:
        """Read rows of `table` as saved text, with columns that are not inputs, such as an image's name."""
        saved_cells, _ = self.table.read_saved_cells(self.table.saved_names, self.table.saved_names)
        return {
            name: np.array([to_text(cell) for cell in cells[row_indices]], object)
            for name, cells in saved_cells.items()
        }


def load_trials(path: Path, spec: ColumnSpec) -> Trials:
    """Read and encode a table of candidate trials.

    Args:
        path: The table's file.
        spec: The spec of the study's future logs. The table need not have their action or episode column.

    Raises:
        InputError: No column can be an input, or every row has a missing value.
    """
    table = read_table(path, replace(spec, action=[], episode=None, missing=None))
    table.mark_categorical(spec.categorical)
    log_only_names = {
        name
        for item in to_string_list(spec.action) + to_string_list(spec.episode)
        for name in split_names(item, table.saved_names)
    }
    empty_action = Column("", np.zeros(0))
    notes = table.notes
    screened_features = [
        screen_candidate(candidate, ALL_ROWS, notes)
        for candidate in select_candidates(table, dict.fromkeys(log_only_names, "action"), empty_action)
    ]
    candidates = []
    for feature in screened_features:
        if isinstance(feature, Candidate):
            candidates.append(feature)
        elif feature is not None:
            notes.append(f"Left out {feature.name!r}, because {feature.untestable_reason}.")
    if not candidates:
        raise InputError(f"{path} has no column that could be an input. Give one column for each input.")
    is_incomplete = np.any(
        [column.get_missing_mask() for candidate in candidates for column in candidate.columns], axis=0
    )
    if is_incomplete.all():
        raise InputError(
            f"Every row of {path} lacks a value. Fill them in, or leave a column out with `ignore`."
        )
    if is_incomplete.any():
        notes.append(f"{is_incomplete.sum()} of the trials lack a value, and will never be picked.")
    row_indices = np.flatnonzero(~is_incomplete)
    validate_encoded_size(candidates, row_indices)
    encoder = Encoder(row_indices, spec.constant, notes)
    features = [encoder.add_candidate(candidate, None) for candidate in candidates]
    return Trials(
        feature_names=[feature.name for feature in features],
        column_names=encoder.column_names,
        column_features=[feature.name for feature in features for _ in feature.columns],
        inputs=encoder.build_input_matrix(len(row_indices)),
        row_indices=row_indices,
        notes=notes,
        table=table,
    )
