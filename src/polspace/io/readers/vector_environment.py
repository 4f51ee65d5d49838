"""Arrays of shape (steps, environments, ...) from a vector environment, as rows of a table."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from polspace.data.column_spec import ColumnSpec, to_string_list
from polspace.errors import InputError, format_argument
from polspace.io.columns import ALL_ROWS, Array, RowSelection
from polspace.io.readers.options import is_in_expression, match_names

type Shape = tuple[int, ...]

EPISODE_COLUMN = "polspace_episode"
"""A source that finds the episodes in the layout of its arrays numbers them in this column."""
AUTORESET_COLUMN = "autoreset"
"""Flags the step after each episode's end. It exists if an expression names it."""

_REWARD_NAME = re.compile(r"(.*\.)?(rewards?|rews?|r)", re.IGNORECASE)
_MAX_COINCIDENCE_PROBABILITY = 1e-4
_MIN_ANSWERED_FRACTION = 0.75
"""If more rows are all 0, a rare action of independent environments may look one-hot."""


@dataclass(frozen=True)
class VectorLayout:
    """How to stack the environments end to end.

    Attributes:
        shape: (step_count, environment_count).
        rows: The stacked rows that are decisions.
        added_columns: `EPISODE_COLUMN` and perhaps `AUTORESET_COLUMN`, of that shape.
        notes: What the user should know about the interpretation.
    """

    shape: Shape
    rows: RowSelection
    added_columns: dict[str, Array]
    notes: list[str]

    def stack_environments(self, name: str, array: Array) -> Array:
        """Reshape (steps, environments, ...) to (rows, ...). Shape (steps,) holds for every environment."""
        if array.shape == self.shape[:1]:
            array = np.broadcast_to(array[:, None], self.shape)
        if array.shape[:2] != self.shape:
            raise InputError(
                f"{name!r} has shape {array.shape}, but the action has {self.shape[0]:,} steps of "
                f"{self.shape[1]:,} environments. Give it that shape, without any final observation."
            )
        stacked = array.swapaxes(0, 1).reshape(self.shape[0] * self.shape[1], *array.shape[2:])[self.rows]
        return stacked[:, 0] if stacked.shape[1:] == (1,) else stacked


def find_vector_layout(
    shapes: Mapping[str, Shape],
    load_array: Callable[[str], Array],
    column_spec: ColumnSpec,
    is_known: bool = False,
) -> VectorLayout | None:
    """Recognise the arrays of a vector environment.

    An action of shape (n, m) may also be m components of one agent's action. The second axis counts
    environments if every per-step array has it, and there is a third axis or an `episode` or `episode_end`
    array; or if that array and a three-dimensional one have it. Without that array, the action's values
    must not be those of one decision in each row.

    Args:
        shapes: The shape of each array.
        load_array: Returns an array by name.
        column_spec: The caller's options, with names in place of arrays.
        is_known: The source is a vector environment whatever the shapes suggest.

    Returns:
        None for an ordinary table.

    Raises:
        InputError: The meaning of the first two axes is ambiguous, or `episode_end` is invalid.
    """
    action_names = match_names(column_spec.action, shapes)
    action_shape = shapes[action_names[0]] if action_names else ()
    if len(action_shape) < 2 or not all(action_shape):
        return None
    shape = action_shape[:2]
    end_names = match_names(column_spec.episode_end, shapes)
    episode_names = end_names + match_names(column_spec.episode, shapes)
    ignored_names = match_names(column_spec.ignore, shapes)
    all_match = all(
        array_shape[:2] == shape
        for name, array_shape in shapes.items()
        if array_shape[:1] == shape[:1] and name not in ignored_names
    )
    has_third_axis = any(array_shape[:2] == shape for array_shape in shapes.values() if len(array_shape) > 2)
    has_episodes = shape[1] > 1 and any(shapes[name][:2] == shape for name in episode_names)
    if not is_known and all_match + has_third_axis + has_episodes < 2:
        return None
    reward_names = [name for name in shapes if _REWARD_NAME.fullmatch(name) and shapes[name] == shape]
    if len(action_shape) == 2 and shape[1] > 1 and not has_episodes:
        action = load_array(action_names[0])
        if _has_one_choice_per_row(action):
            if not is_known:
                return None
            raise InputError(
                f"`action` has shape {shape}, but each row looks like one decision, such as a one-hot "
                f"vector, and not {shape[1]:,} environments. Pass the features as "
                f"`array.reshape({shape[0]}, -1)`, and a one-hot action as `action.argmax(axis=1)`."
            )
        # A vector environment's continuous actions have a third axis, unless it was squeezed.
        if (
            not (is_known or reward_names)
            and action.dtype.kind == "f"
            and (np.abs(np.modf(action)[0]) > 0).any()
        ):
            return None
    if shape[1] > shape[0]:
        raise InputError(
            f"The action has shape {action_shape}, which may be {shape[0]:,} episodes of {shape[1]:,} steps, "
            f"or {shape[0]:,} steps of {shape[1]:,} environments. For episodes, apply `array.swapaxes(0, 1)` "
            "to each array. For environments, apply "
            f"`array.swapaxes(0, 1).reshape({shape[0] * shape[1]}, -1)`, and number them in `episode`."
        )
    if column_spec.episode_end is not None and not end_names:
        raise InputError(
            f"`episode_end` must name an array of shape {shape}, not {column_spec.episode_end!r}."
        )

    has_ended = np.zeros(shape, dtype=bool)
    for name in end_names:
        has_ended |= _convert_to_flags(name, load_array(name), shape)
    follows_end = np.zeros(shape, dtype=bool)
    follows_end[1:] = has_ended[:-1]
    is_first_step = follows_end.copy()
    rows: RowSelection = ALL_ROWS
    added_columns: dict[str, Array] = {}
    notes = [f"Read the arrays as {shape[0]:,} steps of {shape[1]:,} environments."]

    rewards = map(load_array, reward_names)
    if AUTORESET_COLUMN not in shapes and is_in_expression(AUTORESET_COLUMN, column_spec):
        added_columns[AUTORESET_COLUMN] = follows_end
        is_first_step[1:] |= follows_end[:-1]  # so that no lag reads the autoreset step
    elif follows_end.any() and not (follows_end & has_ended).any():  # an autoreset step ends no episode
        if any(_has_autoreset_rewards(reward, follows_end) for reward in rewards):
            rows = np.flatnonzero(~follows_end.T)
            notes.append(
                f"Left out the {follows_end.sum():,} steps that follow an episode's end. Their reward is "
                "always 0, as with Gymnasium's next-step autoreset, which ignores their action."
            )
        else:
            notes.append(
                "The step after an episode's end is read as a decision. With Gymnasium's default next-step "
                f"autoreset it is none: then pass {format_argument('where', f'NOT {AUTORESET_COLUMN}')}."
            )
    is_first_step[0] = True
    added_columns[EPISODE_COLUMN] = is_first_step.T.cumsum().reshape(shape[::-1]).T
    return VectorLayout(shape, rows, added_columns, notes)


def assign_source_episodes(column_spec: ColumnSpec, header: list[str]) -> ColumnSpec:
    """Make `EPISODE_COLUMN`, if `header` has it, separate the episodes. It already reflects `episode_end`."""
    if EPISODE_COLUMN not in header:
        return column_spec
    ignored = [*to_string_list(column_spec.ignore), *to_string_list(column_spec.episode_end)]
    ignored += [name for name in header if name == AUTORESET_COLUMN]
    episode = [EPISODE_COLUMN, *to_string_list(column_spec.episode)]
    return replace(column_spec, episode=episode, episode_end=None, ignore=ignored)


def _has_one_choice_per_row(action: Array) -> bool:
    """Return whether the rows are one-hot vectors, selections of a fixed size, rankings or probabilities."""
    if action.dtype.kind not in "fiub":
        return False
    rows = action[np.isfinite(action).all(axis=1)]
    answered_rows = np.sort(rows[rows.any(axis=1)], axis=1)
    if len(answered_rows) < max(2, _MIN_ANSWERED_FRACTION * len(rows)):
        return False
    first_row = answered_rows[0]
    is_permutation = first_row[0] != first_row[-1] and (answered_rows == first_row).all()
    return bool(is_permutation or np.allclose(answered_rows.sum(axis=1), 1, atol=0.02))


def _convert_to_flags(name: str, array: Array, shape: Shape) -> Array:
    if array.shape == shape[:1]:
        array = np.broadcast_to(array[:, None], shape)
    if array.shape[:2] != shape or not ((array == 0) | (array == 1)).all():
        raise InputError(f"`episode_end`: {name!r} must hold 1 and 0, or true and false, in shape {shape}.")
    return (array == 1).reshape(*shape, -1).any(axis=2)


def _has_autoreset_rewards(reward: Array, follows_end: Array) -> bool:
    """Return whether the reward is 0 after every end, although it rarely is on the steps after those."""
    is_zero = reward == 0
    # Compare with the next step and not with all steps, since many tasks pay nothing early in an episode.
    next_is_zero = is_zero[1:][follows_end[:-1]]
    zero_probability = (next_is_zero.sum() + 1) / (len(next_is_zero) + 2)
    return bool(
        is_zero[follows_end].all()
        and zero_probability < 0.5
        and zero_probability ** follows_end.sum() < _MAX_COINCIDENCE_PROBABILITY
    )
