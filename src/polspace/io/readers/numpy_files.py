"""NumPy's .npy and .npz files. Arrays of Python objects are pickles, and are never loaded."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy_format

from polspace.errors import InputError
from polspace.io.limits import validate_column_count
from polspace.io.readers.in_memory import create_array_names
from polspace.io.readers.libraries import wrap_library_errors
from polspace.io.readers.named_arrays import Arrays, open_named_arrays
from polspace.io.readers.options import ReadOptions
from polspace.io.readers.source import Source
from polspace.io.readers.stored_array import StoredArray, split_fields
from polspace.io.readers.vector_environment import EPISODE_COLUMN

_PICKLE_REASON = (
    "holds pickled Python objects, which polspace does not load because that could run code. If you trust "
    "the file, open it with np.load(path, allow_pickle=True), {}, and save one array for each column with "
    "np.savez"
)


def open_numpy(path: Path, options: ReadOptions) -> Source:
    """Open an archive of named arrays, a record array, or a matrix whose columns are `x0`, `x1`, ..."""
    with path.open("rb") as file:
        is_array = file.read(len(npy_format.MAGIC_PREFIX)) == npy_format.MAGIC_PREFIX
    return _open_array(path, options) if is_array else _open_archive(path, options)


def _open_archive(path: Path, options: ReadOptions) -> Source:
    arrays: Arrays = {}
    with wrap_library_errors(path), ZipFile(path) as archive:
        members = [member for member in archive.namelist() if member.endswith(".npy")]
        if not members:
            raise InputError(
                f"{path} is a ZIP archive that holds no NumPy array. Extract it, and pass the table."
            )
        validate_column_count(len(members), str(path))
        for member in members:
            name = member.removesuffix(".npy")
            with archive.open(member) as file:
                shape, dtype = _read_header(file)
            if dtype.hasobject:
                arrays[name] = StoredArray(shape, invalid_reason=_describe_pickle(shape))
            else:
                arrays.update(split_fields(name, shape, dtype, itemgetter(name)))
    arrays, notes = _split_imitation_episodes(path, arrays)
    source = open_named_arrays(path, arrays, options, partial(np.load, path, allow_pickle=False))
    return replace(source, notes=notes + source.notes)


def _open_array(path: Path, options: ReadOptions) -> Source:
    with wrap_library_errors(path), path.open("rb") as file:
        shape, dtype = _read_header(file)
    if dtype.hasobject:
        raise InputError(f"{path} {_describe_pickle(shape)}.")
    if dtype.names:
        arrays = dict(split_fields("", shape, dtype, np.asarray))
    elif len(shape) in (2, 3):
        validate_column_count(shape[-1], str(path), "Its shape must be (decisions, columns).")
        arrays = {}
        for index, name in enumerate(create_array_names(shape[-1])):
            arrays.update(split_fields(name, shape[:-1], dtype, partial(np.take, indices=index, axis=-1)))
    else:
        raise InputError(
            f"{path} has shape {shape}. It must be (decisions, columns) or (steps, environments, columns). "
            "To name several arrays, save them with np.savez."
        )
    return open_named_arrays(
        path,
        arrays,
        options,
        lambda: nullcontext(np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))),
        is_vector_environment=len(shape) == 3,
    )


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    version = npy_format.read_magic(file)
    read_array_header = (
        npy_format.read_array_header_1_0 if version == (1, 0) else npy_format.read_array_header_2_0
    )
    shape, _, dtype = read_array_header(file)
    if version >= (3, 0) and dtype.names:  # version 3 is version 2 with field names in UTF-8
        dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
    return shape, dtype


def _describe_pickle(shape: tuple[int, ...]) -> str:
    return _PICKLE_REASON.format("convert text with .astype(str)" if shape else "unwrap it with .item()")


def _split_imitation_episodes(path: Path, arrays: Arrays) -> tuple[Arrays, list[str]]:
    """Align a rollout of the imitation library, whose `indices` split the actions into episodes."""
    shapes = [arrays[name].shape if name in arrays else None for name in ("obs", "acts", "indices")]
    observation_shape, action_shape, index_shape = shapes
    if not (observation_shape and action_shape and index_shape):
        return arrays, []
    row_count, episode_count = action_shape[0], index_shape[0] + 1
    if observation_shape[0] != row_count + episode_count:
        return arrays, []
    episode = StoredArray(
        (row_count,), lambda file: np.searchsorted(file["indices"], np.arange(row_count), "right")
    )
    aligned = {name: array for name, array in arrays.items() if name not in ("indices", "terminal", "infos")}
    aligned["obs"] = replace(
        arrays["obs"],
        shape=(row_count, *observation_shape[1:]),
        load=lambda file: file["obs"][np.arange(row_count) + episode.load(file)],
    )
    note = (
        f"{path}: read {episode_count:,} episodes of an imitation rollout, without their final observations."
    )
    return aligned | {EPISODE_COLUMN: episode}, [note]
