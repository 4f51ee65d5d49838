"""A round's log: loading the user's files, and storing a UTF-8 CSV copy of the columns that a study uses."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from polspace.data.column_spec import ColumnSpec, to_string_list
from polspace.data.dataset import Dataset
from polspace.design.repeats.detection import EarlierLog, find_repeat
from polspace.design.repeats.fingerprints import Fingerprints, compute_fingerprints
from polspace.design.storage.store import FINGERPRINTS_FILENAME, Store, get_round_name
from polspace.errors import InputError
from polspace.io.columns import Array, Column
from polspace.io.names import UnknownColumnError, format_names
from polspace.io.pipeline import load_single_dataset
from polspace.io.table import read_table
from polspace.io.writer import export_table

MAX_STEM_LENGTH = 50


def load_log(paths: list[Path], spec: ColumnSpec) -> Dataset:
    """Load the files of one round as one dataset.

    Raises:
        InputError: If a file is invalid, lacks a column of the study, or repeats another file's decisions.
    """
    try:
        dataset = load_single_dataset(paths, spec)
    except UnknownColumnError as error:
        if error.parameter in ("missing", "where"):
            raise
        raise InputError(
            f"The log has no column {error.name!r}, which this study needs. {error.hint}"
        ) from error
    if len(paths) > 1:
        _validate_distinct_files(paths, spec)
    return dataset


def copy_log(
    paths: list[Path],
    spec: ColumnSpec,
    fingerprints: Fingerprints,
    draft: Path,
    log_options: Mapping[str, Any],
) -> dict[str, Any]:
    """Write a round's copy and its fingerprints into `draft`, and verify the copy.

    Args:
        paths, spec: The user's files, and how they were loaded.
        fingerprints: Those of the loaded decisions.
        draft: The directory of the round's record.
        log_options: The study's options for reading a log.

    Returns:
        The fields of the round's record that describe the copy.

    Raises:
        InputError: If the copy does not hold the same decisions.
    """
    fingerprints.tofile(draft / FINGERPRINTS_FILENAME)
    record = _write_copy(paths, spec, draft)
    with suppress(InputError):
        copied_fingerprints = compute_fingerprints(_load_copy(record, draft, log_options))
        if np.array_equal(copied_fingerprints["decision"], fingerprints["decision"]):
            return record
    raise InputError(
        f"The study's copy of {format_names(list(map(str, paths)))} does not hold the same decisions, so "
        "nothing was added. If the log is still being written, wait. Otherwise save it as CSV."
    )


def load_stored_log(store: Store, round_number: int, log_options: Mapping[str, Any]) -> Dataset:
    """Load the copy of a stored round, or raise InputError if it is damaged."""
    name = get_round_name(round_number)
    record = store.read_record(name) or {}
    with store.wrap_read_errors(name):
        dataset = _load_copy(record, store.directory / name, log_options)
        # A verbatim copy, which has no "log" field, may read differently since a reader was corrected.
        if "log" in record and dataset.row_count != (expected_count := record["result"]["decisions"]):
            raise ValueError(f"its log has {dataset.row_count:,} decisions, not {expected_count:,}")
    return dataset


def iter_stored_logs(store: Store, round_count: int, log_options: Mapping[str, Any]) -> Iterator[EarlierLog]:
    """Yield the first `round_count` rounds for duplicate detection, which tolerates a damaged copy."""

    def try_load_dataset(round_number: int) -> Dataset | None:
        with suppress(InputError):
            return load_stored_log(store, round_number, log_options)
        return None

    for round_number in range(1, round_count + 1):
        yield EarlierLog(store.load_fingerprints(round_number), partial(try_load_dataset, round_number))


def _validate_distinct_files(paths: list[Path], spec: ColumnSpec) -> None:
    file_logs = []
    for path in paths:
        with suppress(InputError):  # one file alone may be too short to load
            dataset = load_single_dataset(path, spec)
            file_logs.append((path, dataset, compute_fingerprints(dataset)))
    for (old_path, _, old_fingerprints), (new_path, dataset, fingerprints) in combinations(file_logs, 2):
        if find_repeat(
            dataset, fingerprints, EarlierLog(old_fingerprints, partial(load_single_dataset, old_path, spec))
        ):
            raise InputError(
                f"{new_path} repeats decisions of {old_path}, which would count twice. Leave one out."
            )


def _write_copy(paths: list[Path], spec: ColumnSpec, directory: Path) -> dict[str, Any]:
    """Write one CSV file into `directory` for each log in `paths`, and return the fields for `_load_copy`.

    Missing codes become empty cells. A flag column replaces `spec.where`, whose own columns are not copied.
    """
    table = read_table(paths, spec)
    actions = list(table.resolve_names(spec.action, "action"))
    variables = [*table.resolve_names(spec.features, "features"), *actions]
    names = [*table.resolve_names(spec.episode, "episode"), *variables]
    columns = {name: _format_column(table[name]) for name in names}
    where = []
    if to_string_list(spec.where):
        from polspace.io.expressions import evaluate_expressions

        flag_name = "selected"
        while flag_name in map(str.casefold, names):
            flag_name += "_row"
        columns[flag_name], where = evaluate_expressions(table).astype(np.int8), [f"{flag_name} = 1"]
    filenames, file_numbers = [], table.get_source_indices()
    for number in np.unique(file_numbers):
        stem = Path(table.sources[number].name).name.partition(".")[0][:MAX_STEM_LENGTH]
        filenames.append(filename := f"{number + 1}-{stem}.csv")
        row_mask = file_numbers == number
        export_table(
            {name: cells[row_mask] for name, cells in columns.items()}, directory / filename, Path(filename)
        )
    return {
        "files": filenames,
        "missing": [],
        "where": where,
        # CSV has no vectors and no categorical type.
        "log": {"action": actions, "categorical": [name for name in variables if table[name].is_categorical]},
        "original": {"missing": list(spec.iter_missing_codes()), "where": to_string_list(spec.where)},
    }


def _load_copy(record: Mapping[str, Any], directory: Path, log_options: Mapping[str, Any]) -> Dataset:
    missing = [{column: code} if column else code for column, code in record["missing"]]
    spec = ColumnSpec(
        **{**log_options, **record.get("log", {})}, missing=missing, where=record["where"] or None
    )
    return load_single_dataset([directory / Path(filename).name for filename in record["files"]], spec)


def _format_column(column: Column) -> Array:
    categories = ("false", "true") if column.is_boolean else column.categories
    if categories is None:
        return column.values
    return np.array([*categories, ""], object)[np.nan_to_num(column.values, nan=-1).astype(np.intp)]
