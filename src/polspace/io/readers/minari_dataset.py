"""Minari data sets.

The minari package is used only to decode the spaces. Its reader may build the stored environment, which runs
code that the data set names, and in the Arrow formats it drops the last action as padding even where there is
no padding.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Text, Tuple

from polspace.errors import InputError
from polspace.io import spaces
from polspace.io.columns import Array
from polspace.io.limits import validate_list_length
from polspace.io.names import format_names, quote_text
from polspace.io.readers.source import Cells, Source

type LeafPath = Sequence[str | int]

_OUTCOME_FIELDS = {"reward": "rewards", "terminated": "terminations", "truncated": "truncations"}


@dataclass(frozen=True)
class _Episode:
    """One stored episode.

    Attributes:
        index: Its ID in the data set.
        step_count: The number of decisions.
        is_padded: Whether the actions and outcomes may be padded to the length of the observations.
        read_array: Takes a field, such as "actions", and the path to a leaf of that field's space.
    """

    index: int
    step_count: int
    is_padded: bool
    read_array: Callable[[str, LeafPath], Array]


def open_minari(directory: Path, dataset: Any = None) -> Source:
    """Load all steps of a Minari data set.

    Args:
        directory: The directory that contains metadata.json.
        dataset: A `MinariDataset`, if the caller passed one. It supplies the spaces and selects the episodes.

    Raises:
        InputError: The data set is damaged, empty or too large, or a required package is not installed.
    """
    name = str(directory.parent if directory.name == "data" and directory.parent.name else directory)
    notes: list[str] = []
    with _wrap_minari_errors(name):
        metadata = json.loads((directory / "metadata.json").read_bytes())
        observation_leaves = _list_numeric_leaves(
            name, "obs", _load_space(name, "observation_space", metadata, dataset), notes
        )
        action_leaves = _list_numeric_leaves(
            name, "action", _load_space(name, "action_space", metadata, dataset), notes
        )
        step_count = metadata["total_steps"] if dataset is None else dataset.total_steps
        validate_list_length(
            len(spaces.get_column_names(observation_leaves)),
            "obs",
            step_count,
            "Pass some of its episodes instead.",
        )
        episode_indices = range(metadata["total_episodes"]) if dataset is None else dataset.episode_indices
        data_format = metadata.get("data_format", "hdf5")
        if data_format == "hdf5":
            stored_episodes = _iter_hdf5_episodes(directory, episode_indices)
        else:
            stored_episodes = _iter_arrow_episodes(directory, episode_indices, data_format)
        episodes = [
            _read_episode_columns(name, episode, observation_leaves, action_leaves)
            for episode in stored_episodes
        ]
    if not episodes:
        raise InputError(f"{name} has no episodes.")
    cells = {column: np.concatenate([episode[column] for episode in episodes]) for column in episodes[0]}
    return Source(
        name,
        list(cells),
        lambda names, _: {column: cells[column] for column in names},
        notes,
        categorical=spaces.get_column_names(observation_leaves + action_leaves, categorical_only=True),
        vector_columns=_group_columns("obs", observation_leaves) | _group_columns("action", action_leaves),
        action_columns=spaces.get_column_names(action_leaves),
    )


@contextmanager
def _wrap_minari_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        if (error.name or "").startswith("pyarrow"):
            remedy = "pyarrow. Run pip install pyarrow."
        else:
            remedy = 'an extra. Run pip install ".[minari]" in polspace\'s checkout.'
        raise InputError(f"{name} is a Minari data set, which needs {remedy}") from error
    except (OSError, LookupError, ValueError, TypeError, AssertionError, NotImplementedError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(
            f"Cannot read {name} as a Minari data set: {cause.rstrip('.')}. Download or save it again."
        ) from error


def _load_space(name: str, key: str, metadata: dict[str, Any], dataset: Any) -> Any:
    from minari.serialization import deserialize_space  # type: ignore[import-untyped, unused-ignore]

    if dataset is not None:
        return getattr(dataset, key)
    if key not in metadata and "env_spec" in metadata:
        raise InputError(
            f"{name} does not record its {key}, and building its environment would run code. If you trust "
            "it, open it with minari.load_dataset and pass that to polspace.identify."
        )
    return deserialize_space(metadata[key])


def _list_numeric_leaves(name: str, prefix: str, space: Any, notes: list[str]) -> list[spaces.Leaf]:
    """List the leaves of `space` without images and text, and append a note on those to `notes`."""
    from minari.dataset.minari_storage import is_image_space  # type: ignore[import-untyped, unused-ignore]

    omitted_names = []

    def prune_space(subspace: Any, path: tuple[str | int, ...]) -> Any:
        if isinstance(subspace, Dict):
            return Dict([(key, prune_space(child, (*path, key))) for key, child in subspace.spaces.items()])
        if isinstance(subspace, Tuple):
            return Tuple(prune_space(child, (*path, index)) for index, child in enumerate(subspace.spaces))
        if isinstance(subspace, Text) or is_image_space(subspace):
            omitted_names.append(_join_path(prefix, path))
            return Tuple(())  # an empty placeholder keeps the indices of the other subspaces
        return subspace

    try:
        leaves = spaces.list_leaves(prune_space(space, ()), prefix)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    if not leaves:
        raise InputError(
            f"{name}: {quote_text(prefix)} holds only images or text. Make a table of their features, such "
            "as the means of an image's regions."
        )
    if omitted_names:
        notes.append(
            f"{name}: left out {format_names(omitted_names)}, since images and text have no columns."
        )
    return leaves


def _group_columns(prefix: str, leaves: list[spaces.Leaf]) -> dict[str, list[str]]:
    """Map `prefix`, such as `obs`, and each nested key to the columns below it."""
    groups: dict[str, list[str]] = {}
    for leaf in leaves:
        for depth in range(len(leaf.path) + 1):
            groups.setdefault(_join_path(prefix, leaf.path[:depth]), []).extend(leaf.names)
    columns = set(spaces.get_column_names(leaves))
    return {name: names for name, names in groups.items() if name not in columns}


def _join_path(prefix: str, path: LeafPath) -> str:
    return "_".join([prefix, *map(str, path)])


def _read_episode_columns(
    name: str, episode: _Episode, observation_leaves: list[spaces.Leaf], action_leaves: list[spaces.Leaf]
) -> Cells:
    step_count = episode.step_count

    def read_steps(field: str, path: LeafPath) -> Array:
        values = episode.read_array(field, path)
        may_have_extra_row = episode.is_padded or field == "observations"
        if len(values) != step_count and not (may_have_extra_row and len(values) == step_count + 1):
            raise InputError(
                f"{name}: episode {episode.index} has {len(values)} {field} for {step_count} steps. "
                "It must have one for each step, and may have one more observation. Correct or remove "
                "the episode."
            )
        return values[:step_count]

    return {
        "episode": np.full(step_count, episode.index),
        "step": np.arange(step_count),
        **spaces.split_into_columns(
            observation_leaves, [read_steps("observations", leaf.path) for leaf in observation_leaves]
        ),
        **spaces.split_into_columns(
            action_leaves, [read_steps("actions", leaf.path) for leaf in action_leaves]
        ),
        **{column: read_steps(field, ()).reshape(step_count) for column, field in _OUTCOME_FIELDS.items()},
    }


def _iter_hdf5_episodes(directory: Path, episode_indices: Iterable[int]) -> Iterator[_Episode]:
    import h5py  # type: ignore[import-untyped, unused-ignore]

    with h5py.File(directory / "main_data.hdf5", "r") as file:
        for index in episode_indices:
            group = file[f"episode_{index}"]
            yield _Episode(index, len(group["rewards"]), False, partial(_read_hdf5_array, group))


def _read_hdf5_array(group: Any, field: str, path: LeafPath) -> Array:
    keys = [f"_index_{key}" if isinstance(key, int) else key for key in path]
    return group["/".join([field, *keys])][()]


def _iter_arrow_episodes(
    directory: Path, episode_indices: Iterable[int], data_format: str
) -> Iterator[_Episode]:
    from pyarrow import dataset  # type: ignore[import-untyped, unused-ignore]

    for index in episode_indices:
        episode_directory = directory / str(index)
        step_count = json.loads((episode_directory / "metadata.json").read_bytes())["total_steps"]
        files = dataset.dataset(
            episode_directory, format=data_format, ignore_prefixes=["_", ".", "metadata.json"]
        )
        table = files.to_table(["observations", "actions", *_OUTCOME_FIELDS.values()], use_threads=False)
        yield _Episode(index, step_count, True, partial(_read_arrow_array, table))


def _read_arrow_array(table: Any, field: str, path: LeafPath) -> Array:
    values = reduce(lambda struct, key: struct.field(str(key)), path, table[field].combine_chunks())
    flat_values = values.flatten() if hasattr(values.type, "value_type") else values
    return flat_values.to_numpy(zero_copy_only=False).reshape(len(values), -1)
