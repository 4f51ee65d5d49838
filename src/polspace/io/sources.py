"""Open the caller's paths, Minari data sets or in-memory table as a list of sources."""

import hashlib
import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from polspace.data.column_spec import ColumnSpec, Data, to_string_list
from polspace.errors import InputError
from polspace.io import names
from polspace.io.paths import expand_pattern, is_lock_file
from polspace.io.readers.in_memory import open_memory
from polspace.io.readers.source import Cells, NoRowsError, Source
from polspace.io.readers.vector_environment import assign_source_episodes


def open_sources(
    data: Data, spec: ColumnSpec, first_header: list[str] | None = None
) -> tuple[list[Source], ColumnSpec]:
    """Open `data`, and match the case and separators of its column names to those in `spec`.

    Args:
        data: An in-memory table, or one or several paths, patterns, Minari data sets or `Source` objects.
        spec: The options that describe the columns.
        first_header: The header of the log's first file, if `data` is only a batch of the log's files.

    Returns:
        The sources, and `spec` completed with the action and episode columns that the sources declare.

    Raises:
        InputError: A file cannot be read, or the same data is passed twice.
    """
    items = data if isinstance(data, list | tuple) else [data]
    if all(isinstance(item, str | os.PathLike) or _is_minari_dataset(item) for item in items):
        sources = _open_stored_items(items, spec)
    elif all(isinstance(item, Source) for item in items):  # from the caller's own reader
        sources = [replace(item, path=None, iter_chunks=None) for item in items]
    else:
        source, spec = open_memory(data, spec)
        sources = [source]
    spec = assign_source_episodes(spec, sources[0].header)
    if sources[0].matrix is not None:
        return sources, spec
    if any(source.action_columns for source in sources):
        spec = _assign_declared_columns(spec)
    first_source = sources[0].apply_transform(
        partial(_normalize_header, first_header or _list_requested_names(spec))
    )
    match_first_header = partial(_normalize_header, first_header or first_source.header)
    return [first_source, *(source.apply_transform(match_first_header) for source in sources[1:])], spec


def _list_requested_names(spec: ColumnSpec) -> list[str]:
    """List the names in `spec` that refer to stored columns, as opposed to columns that `spec` defines."""
    selections = [
        *spec.list_required_patterns(),
        *to_string_list(spec.ignore),
        *to_string_list(spec.categorical),
    ]
    selections += [name for name, _ in spec.iter_missing_codes() if name]
    defined_names = {*(spec.derive or {}), *(spec.group or {}), *(spec.per_action or {})}
    return [name for name in _expand_selections(selections) if name not in defined_names]


def _expand_selections(selections: Iterable[str]) -> list[str]:
    """List each selection both whole and split at its commas, since a column name may contain a comma."""
    return list(
        dict.fromkeys(
            name for selection in selections for name in [selection, *names.split_names(selection, ())]
        )
    )


def _is_minari_dataset(item: object) -> bool:
    return hasattr(type(item), "iterate_episodes")


def _open_stored_items(items: Sequence[Any], spec: ColumnSpec) -> list[Source]:
    """Open paths, patterns and Minari data sets. A file without rows is skipped with a note."""
    if not items:
        raise InputError("The list of files is empty.")
    items = [
        match for item in items for match in ([item] if _is_minari_dataset(item) else expand_pattern(item))
    ]
    paths = [None if _is_minari_dataset(item) else _resolve_minari_directory(item) for item in items]
    _validate_distinct_paths(paths)
    _validate_distinct_episodes(filter(_is_minari_dataset, items), paths)
    sources, opened_files, skip_errors = [], [], []
    for item, path in zip(items, paths, strict=True):
        try:
            sources.append(_open_item(item, path, spec, is_one_of_several=len(items) > 1))
        except NoRowsError as error:
            skip_errors.append(error)
            continue
        if path:
            opened_files.append(path / "main_data.hdf5" if path.is_dir() else path)
    if not sources:
        raise skip_errors[0]
    sources[0].notes.extend(f"Skipped a file: {error}" for error in skip_errors)
    if len(opened_files) > 1:
        _validate_distinct_contents([file for file in opened_files if file.is_file()])
    return sources


def _open_item(item: Any, path: Path | None, spec: ColumnSpec, is_one_of_several: bool) -> Source:
    """Open a file or a Minari data set. `NoRowsError` means that the item may be skipped."""
    if path is None or os.path.isfile(path / "metadata.json"):
        from polspace.io.readers.minari_dataset import open_minari  # imports Gymnasium

        return open_minari(path) if path else open_minari(Path(item.storage.data_path), item)
    if is_lock_file(path):
        raise NoRowsError(
            f"{path} is the lock file that Excel keeps for an open workbook, and holds no table."
        )
    from polspace.io.readers.registry import open_file  # imports DuckDB

    source = open_file(path, _expand_selections(spec.list_required_patterns()), spec)
    # An empty file's columns have arbitrary names and types. The row count is also 0 where it is unknown.
    if is_one_of_several and not source.row_count and not _has_rows(source):
        raise NoRowsError(f"{path} has no rows.")
    return source


def _has_rows(source: Source) -> bool:
    return bool(source.header) and any(
        len(cells) for cells in source.read_columns(source.header[:1], ()).values()
    )


def _resolve_minari_directory(path: Path) -> Path:
    """Return the directory with metadata.json if `path` belongs to a Minari data set, and else `path`."""
    if path.name == "main_data.hdf5" and os.path.isfile(path.parent / "metadata.json"):
        return path.parent
    return path / "data" if os.path.isfile(path / "data" / "metadata.json") else path


def _validate_distinct_paths(paths: Iterable[Path | None]) -> None:
    for real_path, count in Counter(os.path.realpath(path) for path in paths if path).items():
        if count > 1:
            raise InputError(f"{real_path} is named {count} times, which would count its decisions again.")


def _validate_distinct_episodes(datasets: Iterable[Any], paths: Iterable[Path | None]) -> None:
    """Check for overlap, since the filters and splits of a Minari data set are views of one directory."""
    real_paths = {os.path.realpath(path) for path in paths if path}
    episode_counts = Counter(
        (os.path.realpath(dataset.storage.data_path), episode_index)
        for dataset in datasets
        for episode_index in dataset.episode_indices
    )
    for (directory, episode_index), count in episode_counts.items():
        if count > 1 or directory in real_paths:
            raise InputError(
                f"Episode {episode_index} of {directory} is given twice, which would count its decisions "
                "again."
            )


def _validate_distinct_contents(files: list[Path]) -> None:
    """Check that no file is a copy of another. Only files of equal size are hashed."""
    size_counts = Counter(file.stat().st_size for file in files)
    file_by_digest: dict[bytes, Path] = {}
    for file in files:
        if size_counts[file.stat().st_size] == 1:
            continue
        with file.open("rb") as content:
            original = file_by_digest.setdefault(hashlib.file_digest(content, "sha256").digest(), file)
        if original != file:
            raise InputError(
                f"{file} is a copy of {original}, which would count its decisions again. Leave it out."
            )


def _assign_declared_columns(spec: ColumnSpec) -> ColumnSpec:
    """Default to the `action` and `episode` columns of a source that declares its action."""
    if spec.action is None:
        spec = replace(spec, action="action")
    if spec.episode_end is not None:
        return replace(spec, ignore=[*to_string_list(spec.ignore), "episode"])
    return replace(spec, episode="episode") if spec.episode is None else spec


def _normalize_name(name: str) -> str:
    return name.casefold().replace(" ", "_")


def _normalize_header(target_names: Collection[str], source: Source) -> Source:
    """Rename each column that is the only match of a target name, ignoring case and space or underscore."""
    existing_names = {*source.header, *source.vector_columns}
    target_by_key = {_normalize_name(name): name for name in target_names if name not in existing_names}
    if not target_by_key:
        return source
    keys = list(map(_normalize_name, source.header))
    key_counts, exact_names = Counter(keys), set(target_names)
    header = [
        target_by_key.get(key, name) if key_counts[key] == 1 and name not in exact_names else name
        for name, key in zip(source.header, keys, strict=True)
    ]
    if header == source.header:
        return source
    stored_names = dict(zip(header, source.header, strict=True))

    def read_renamed_columns(column_names: Sequence[str], verbatim: Collection[str]) -> Cells:
        cells = source.read_columns(
            [stored_names[name] for name in column_names], {stored_names.get(name, name) for name in verbatim}
        )
        return {name: cells[stored_names[name]] for name in column_names}

    categorical = [name for name in header if stored_names[name] in source.categorical]
    value_labels = {
        name: labels for name in header if (labels := source.value_labels.get(stored_names[name]))
    }
    return replace(
        source,
        header=header,
        read_columns=read_renamed_columns,
        categorical=categorical,
        value_labels=value_labels,
    )
