"""Flatten a Gymnasium space into named columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from polspace.errors import InputError
from polspace.io.columns import Array

MAX_SPACE_SIZE = 5000
"""Scalar values in one observation. An image has more, and must be reduced to features first."""


@dataclass(frozen=True)
class Leaf:
    """An array-valued subspace of a possibly nested space.

    Attributes:
        path: The Dict keys and Tuple indices that lead to the subspace.
        space: The subspace.
        names: The column name of each scalar value, in C order.
    """

    path: tuple[str | int, ...]
    space: Space[Any]
    names: list[str]

    @property
    def is_categorical(self) -> bool:
        """Whether the values are discrete."""
        return not isinstance(self.space, spaces.Box)

    def extract_value(self, value: Any) -> Any:
        """Extract this leaf from `value`: an element of the whole space, or a batch with the same nesting."""
        return reduce(getitem, self.path, value)


def list_leaves(space: Space[Any], name: str) -> list[Leaf]:
    """List the leaves of `space`. Keys and indices extend the prefix `name`, as in `obs_position_0`.

    Raises:
        InputError: The space is too large, has no fixed size, or gives two columns the same name.
    """
    space_leaves = list(_iter_leaves(space, name, ()))
    names = get_column_names(space_leaves)
    if len(names) > MAX_SPACE_SIZE:
        raise _create_size_error(name, len(names))
    if len(set(names)) < len(names):
        duplicate = next(column_name for column_name in names if names.count(column_name) > 1)
        raise InputError(f"Two parts of the space would both be named {duplicate!r}. Rename one of its keys.")
    return space_leaves


def get_column_names(space_leaves: Sequence[Leaf], categorical_only: bool = False) -> list[str]:
    """Return the column names of all leaves, or with `categorical_only` of the discrete leaves."""
    return [
        name for leaf in space_leaves if leaf.is_categorical or not categorical_only for name in leaf.names
    ]


def split_into_columns(space_leaves: Sequence[Leaf], batches: Sequence[Array]) -> dict[str, Array]:
    """Split each leaf's batch, of shape (step_count, ...), into named columns of shape (step_count,)."""
    return {
        name: column
        for leaf, batch in zip(space_leaves, batches, strict=True)
        for name, column in zip(leaf.names, np.reshape(batch, (len(batch), len(leaf.names))).T, strict=True)
    }


def _iter_leaves(space: Space[Any], name: str, path: tuple[str | int, ...]) -> Iterator[Leaf]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        subspaces = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, subspace in subspaces:
            yield from _iter_leaves(subspace, f"{name}_{key}", (*path, key))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        if (size := int(np.prod(space.shape or ()))) > MAX_SPACE_SIZE:
            raise _create_size_error(name, size)
        yield Leaf(path, space, [name] if size == 1 else [f"{name}_{index}" for index in range(size)])
    else:
        raise InputError(
            f"{name!r} is a {type(space).__name__} space, which has no fixed columns. Wrap the environment "
            "so that it uses Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict."
        )


def _create_size_error(name: str, size: int) -> InputError:
    return InputError(
        f"{name!r} holds {size:,} numbers, and the limit is {MAX_SPACE_SIZE:,}. Log features of it instead, "
        "such as the means of an image's regions."
    )
