"""The table in a file of named arrays (NumPy, MATLAB, HDF5, R), which may also hold other variables.

The action's array determines the number of rows. Arrays of other lengths are never aligned with it.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from polspace.data.column_spec import ColumnSpec, to_string_list
from polspace.errors import InputError, format_argument
from polspace.io.columns import Array
from polspace.io.limits import validate_byte_count, validate_column_count, validate_list_length
from polspace.io.names import format_names, quote_text, split_names
from polspace.io.readers.frames import to_array
from polspace.io.readers.libraries import wrap_library_errors
from polspace.io.readers.options import ReadOptions, is_in_expression, match_names
from polspace.io.readers.source import Cells, NoRowsError, Source
from polspace.io.readers.stored_array import StoredArray
from polspace.io.readers.vector_environment import find_vector_layout

type Arrays = dict[str, StoredArray]

_COMPONENT_SUFFIX = re.compile(r"_[\d*]+$")
_EPISODE_GROUP = re.compile(
    r"(demo|ep|episode|rollout|run|session|subject|traj|trajectory)[_ -]?\d+", re.IGNORECASE
)


def open_named_arrays(
    path: Path,
    arrays: Arrays,
    options: ReadOptions,
    open_handle: Callable[[], AbstractContextManager[Any]] = nullcontext,
    is_vector_environment: bool = False,
) -> Source:
    """Select the arrays that have a value for each decision.

    Args:
        path: The file.
        arrays: Its variables, with nested names joined by dots.
        options: The caller's options.
        open_handle: Opens the file for `StoredArray.load`.
        is_vector_environment: The arrays are known to have shape (steps, environments, ...).

    Raises:
        InputError: The file holds no table or several, or an array in use has another length or type.
    """
    column_spec = options.column_spec
    validate_column_count(len(arrays), str(path))
    arrays, notes = _select_table(
        path, {name: _remove_unit_axes(array) for name, array in arrays.items()}, options
    )
    axis_lengths = {length for array in arrays.values() for length in array.shape or ()}
    arrays |= _split_char_vectors(arrays, _find_arrays(column_spec.action, arrays), axis_lengths)
    row_count = _find_row_count(path, arrays, column_spec)
    arrays |= _split_char_vectors(arrays, arrays, [row_count])
    scalars = {name for name, array in arrays.items() if not array.shape}
    is_sorted_by_name = list(arrays) == sorted(arrays)
    arrays = _select_columns(path, arrays, row_count, options, notes)

    def load_arrays(selected: Arrays) -> Cells:
        for name, array in selected.items():
            if array.shape and len(array.shape) > 1:
                validate_list_length(math.prod(array.shape[1:]), name, array.shape[0])
        validate_byte_count(sum(array.byte_count for array in selected.values()), f"The table in {path}")
        with wrap_library_errors(path), open_handle() as file:
            return {name: _convert_cells(array.load(file), options) for name, array in selected.items()}

    def load_array(name: str) -> Array:
        validate_byte_count(arrays[name].byte_count, f"{name!r} in {path}")
        with wrap_library_errors(path), open_handle() as file:
            return np.asarray(arrays[name].load(file))

    shapes = {name: array.shape for name, array in arrays.items() if array.shape and name not in scalars}
    if layout := find_vector_layout(shapes, load_array, column_spec, is_vector_environment):
        notes += [f"{path}: {note[0].lower()}{note[1:]}" for note in layout.notes]
        arrays |= {name: StoredArray.from_values(values) for name, values in layout.added_columns.items()}
        row_count = math.prod(layout.shape)
        arrays = {
            name: array.transform(
                (row_count, *(array.shape or ())[2:]), partial(layout.stack_environments, name)
            )
            for name, array in arrays.items()
        }

    def read_columns(names: Sequence[str], verbatim: Collection[str]) -> Cells:
        return load_arrays({name: arrays[name] for name in names})

    header = list(arrays)
    categorical = [name for name, array in arrays.items() if array.is_categorical]
    return Source(
        str(path),
        header,
        read_columns,
        notes,
        categorical=categorical,
        row_count=row_count,
        is_sorted_by_name=is_sorted_by_name,
        value_labels={name: array.value_labels for name, array in arrays.items() if array.value_labels},
    )


def _remove_unit_axes(array: StoredArray) -> StoredArray:
    """Make row and column vectors one-dimensional, and single values scalars."""
    if (
        array.shape is None
        or len(array.shape) > 2
        or 1 not in array.shape
        or (array.table and len(array.shape) < 2)
    ):
        return array
    shape = tuple(length for length in array.shape if length != 1)
    return array.transform(shape, lambda values: np.reshape(values, shape))


def _split_char_vectors(arrays: Arrays, names: Collection[str], lengths: Collection[int]) -> Arrays:
    """Return the char vectors among `names` that have one of `lengths`, as columns of characters."""
    shapes = {(length,) for length in lengths}
    return {name: column for name in names if (column := arrays[name].characters) and column.shape in shapes}


def _find_arrays(selection: object, names: Collection[str]) -> list[str]:
    """Return the arrays that an option names, whole or by a component such as `obs_0`."""
    items = [name for item in to_string_list(selection) for name in split_names(item, names)]
    return match_names(items, names) or match_names(
        [_COMPONENT_SUFFIX.sub("", item) for item in items], names
    )


def _select_table(path: Path, arrays: Arrays, options: ReadOptions) -> tuple[Arrays, list[str]]:
    """Find the group that holds the action. Its prefix is optional, unless several groups would fit."""
    action = options.column_spec.action
    members: dict[str, list[str]] = {}
    for name in arrays:
        for dot in re.finditer(r"\.", name):
            members.setdefault(name[: dot.end()], []).append(name[dot.end() :])
    prefix = ""
    if not _find_arrays(action, arrays):
        scores = {
            group: len(match_names(options.expected_names, names))
            for group, names in members.items()
            if _find_arrays(action, names) or (not to_string_list(action) and len(names) == len(arrays))
        }
        best_groups = [group for group, score in scores.items() if score == max(scores.values())]
        if len(best_groups) > 1 and to_string_list(action):
            example = format_argument("action", best_groups[0] + to_string_list(action)[0])
            tables = format_names([group.removesuffix(".") for group in best_groups])
            raise InputError(
                f"{path} holds several tables with that action: {tables}. "
                f"Prefix the columns with one, as in {example}, or save them as one table."
            )
        prefix = best_groups[0] if best_groups else ""

    action_names = _find_arrays([prefix + name for name in to_string_list(action)], arrays)
    _validate_single_episode_group(path, action_names, members)
    selected, notes = arrays, []
    if action_names and (table := arrays[action_names[0]].table) is not None:
        selected = {name: array for name, array in arrays.items() if array.table == table}
    elif action_names:
        # A sibling group with an array of the action's name is another session, and not more columns.
        group, _, leaf = action_names[0].rpartition(".")
        siblings = tuple(
            other_group
            for other_group, names in members.items()
            if group
            and leaf in names
            and other_group != f"{group}."
            and other_group.count(".") == group.count(".") + 1
        )
        selected = {
            name: array
            for name, array in arrays.items()
            if not name.startswith(siblings) or name in action_names or name in options.expected_names
        }
    if len(selected) < len(arrays):
        other_tables = dict.fromkeys(
            array.table or name for name, array in arrays.items() if name not in selected
        )
        notes.append(f"{path}: read the table of {action_names[0]!r}, and not {format_names(other_tables)}.")
    return {
        (name if name.removeprefix(prefix) in selected else name.removeprefix(prefix)): array
        for name, array in selected.items()
    }, notes


def _validate_single_episode_group(
    path: Path, action_names: list[str], members: dict[str, list[str]]
) -> None:
    """Reject actions from several episodes' groups, which would be read as components of one action."""
    first_groups: dict[tuple[str, ...], str] = {}
    for name in action_names:
        segments = name.split(".")
        for index, segment in enumerate(segments):
            group = ".".join(segments[: index + 1])
            first_group = first_groups.setdefault((*segments[:index], "*", *segments[index + 1 :]), group)
            if first_group == group:
                continue
            shared_members = set(members.get(f"{group}.", ())).intersection(
                members.get(f"{first_group}.", ())
            )
            if _EPISODE_GROUP.fullmatch(segment) or any(
                f"{group}.{member}" not in action_names for member in shared_members
            ):
                raise InputError(
                    f"{path}: `action` matches arrays of both {first_group!r} and {group!r}, which look like "
                    "separate episodes. Concatenate the episodes, with one row for each decision and an "
                    f"array for `episode`, or read one, as in {format_argument('action', action_names[0])}. "
                    "If they are components of one action, save them as one matrix."
                )


def _find_row_count(path: Path, arrays: Arrays, column_spec: ColumnSpec) -> int:
    action_names = _find_arrays(column_spec.action, arrays)
    for name in action_names or sorted(arrays, key=lambda name: arrays[name].shape is not None):
        if reason := arrays[name].invalid_reason:
            absence = "" if action_names else " has no readable array that `action` names"
            raise InputError(f"{path}{absence}: {quote_text(name)} {reason}.")
    shapes = [array.shape for array in arrays.values() if array.shape]
    if not shapes:
        raise NoRowsError(f"{path} holds no array with a value for each decision.")
    if not action_names:
        return Counter(shape[0] for shape in shapes).most_common(1)[0][0]
    action_shape = arrays[action_names[0]].shape
    if not action_shape:
        raise InputError(
            f"{path}: {action_names[0]!r} is a single value, but `action` needs one for each row."
        )
    # MATLAB programs often keep the decisions along the second axis, and the components along the first.
    is_vectorised = any(len(shape) > 2 and shape[:2] == action_shape[:2] for shape in shapes)
    if is_vectorised or action_shape[0] >= action_shape[-1]:
        return action_shape[0]
    return max(action_shape[:2], key=lambda length: sum(length in shape[:2] for shape in shapes))


def _select_columns(
    path: Path, arrays: Arrays, row_count: int, options: ReadOptions, notes: list[str]
) -> Arrays:
    """Keep the arrays with `row_count` rows. Reject another if it is in use, or may be a misaligned input."""
    column_spec = options.column_spec
    ignored_names = match_names(column_spec.ignore, arrays)
    referenced_names = {
        name
        for item in options.expected_names
        if "*" not in _COMPONENT_SUFFIX.sub("", item)
        for name in _find_arrays(item, arrays)
    }
    feature_names = arrays if column_spec.features is None else match_names(column_spec.features, arrays)
    columns: Arrays = {}
    omitted_names = []
    for name, array in arrays.items():
        shape, is_readable = array.shape, array.invalid_reason is None
        if is_readable and shape and shape[0] == row_count:
            columns[name] = array
        elif is_readable and shape and shape[1:] == (row_count,):
            columns[name] = array.transform(shape[::-1], np.transpose)
        elif name in ignored_names:
            columns[name] = _create_missing_column(row_count)  # `ignore` accepts only names in the header
        else:
            is_used = name in referenced_names or is_in_expression(name, column_spec)
            may_be_input = shape is None or any(
                row_count / 2 <= length <= 2 * row_count for length in shape[:2]
            )
            if is_used and is_readable and shape == ():
                columns[name] = array.transform((row_count,), lambda value: np.repeat(value, row_count))
            elif is_used or (may_be_input and name in feature_names):
                raise _create_mismatch_error(path, name, array, row_count, is_used)
            else:
                omitted_names.append(name)
    if omitted_names:
        notes.append(
            f"{path}: left out {format_names(omitted_names)}, which cannot be read as columns of "
            f"{row_count:,} rows."
        )
    if list(arrays) == sorted(arrays):
        # A column after the action is suspected to follow it in time, but alphabetical order is no evidence.
        columns |= {name: columns.pop(name) for name in match_names(column_spec.action, columns)}
    return columns


def _create_mismatch_error(
    path: Path, name: str, array: StoredArray, row_count: int, is_used: bool
) -> InputError:
    reason = array.invalid_reason or (
        f"has shape {array.shape}, but the action has {row_count:,} rows. Save one row for each decision, "
        "without each episode's final observation"
    )
    alternative = "" if is_used else f" If it is no input, pass {format_argument('ignore', name)}."
    return InputError(f"{path}: {quote_text(name)} {reason}.{alternative}")


def _create_missing_column(row_count: int) -> StoredArray:
    return StoredArray((row_count,), lambda _: np.full(row_count, np.nan))


def _convert_cells(values: Array, options: ReadOptions) -> Array:
    if values.dtype.kind == "S":
        return np.strings.decode(values, options.encoding or "utf-8")
    return to_array(values.astype(values.dtype.newbyteorder("="), copy=False))
