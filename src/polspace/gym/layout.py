"""The columns of a Gymnasium environment's log."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from polspace.data.column_spec import Names, to_string_list
from polspace.errors import InputError
from polspace.io.columns import Array
from polspace.io.spaces import Leaf, get_column_names, list_leaves, split_into_columns

Env = gymnasium.Env[Any, Any]
OUTCOME_COLUMNS = ("reward", "terminated", "truncated")

# From each environment's page in Gymnasium's documentation.
_FEATURE_NAMES_BY_CLASS = {
    "CartPoleEnv": "cart_position cart_velocity pole_angle pole_angular_velocity",
    "PendulumEnv": "cos_theta sin_theta angular_velocity",
    "MountainCarEnv": "position velocity",
    "Continuous_MountainCarEnv": "position velocity",
    "AcrobotEnv": "cos_theta1 sin_theta1 cos_theta2 sin_theta2 angular_velocity1 angular_velocity2",
    "BlackjackEnv": "player_sum dealer_card usable_ace",
}


class Layout:
    """The mapping between a Gymnasium environment's spaces and the columns of its log.

    Args:
        env: One Gymnasium environment.
        names: One name per number in the observation, instead of the environment's own or generated names.

    Attributes:
        observation: The leaves of the observation space.
        action: The leaves of the action space.
        features: The names of the observation's columns.
        plain: The names that the observation space alone generates for them: `obs_0`, `obs_1`, …
        actions: The names of the action's columns.
        labels: The possible values of each discrete column.

    Raises:
        InputError: If `env` is not a single Gymnasium environment, a space is unsupported, or `names` has
            the wrong length or a duplicate.
    """

    def __init__(self, env: object, names: Names | None = None) -> None:
        if hasattr(env, "num_envs"):
            raise InputError(
                "A vector environment adds a spurious decision at each reset. Pass one environment, as "
                "gymnasium.make returns."
            )
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"Expected a Gymnasium environment, not a {type(env).__name__}.")
        self.observation = list_leaves(env.observation_space, "obs")
        self.action = list_leaves(env.action_space, "action")
        self._action_space = env.action_space
        self.actions = get_column_names(self.action)
        default_names = get_column_names(self.observation)
        user_names = [name.strip() for item in to_string_list(names) for name in item.split(",")]
        self.features = user_names or _get_feature_names(env) or default_names
        if len(self.features) != len(default_names):
            raise InputError(
                f"`names` needs {len(default_names)} names, one for each number observed, not "
                f"{len(self.features)}."
            )
        reserved_names = ["episode", "step", *self.actions, *OUTCOME_COLUMNS]
        if len({name.casefold() for name in [*self.features, *reserved_names, ""]}) <= len(
            default_names
        ) + len(reserved_names):
            raise InputError(f"`names` must all differ, and be none of {', '.join(reserved_names)}.")
        self.default_feature_names = default_names
        self._feature_names = dict(zip(default_names, self.features, strict=True))
        self.labels = {
            self._feature_names.get(name, name): values
            for leaf in (*self.observation, *self.action)
            if leaf.is_categorical
            for name, values in zip(leaf.names, _get_label_ranges(leaf), strict=True)
        }

    def flatten_observation(self, observation: Any) -> list[Array]:
        """Return `observation` as one flat array per leaf.

        The arrays are copies, as some environments reuse their buffer and some agents modify it.
        """
        return [
            np.array(leaf.extract_value(observation)).reshape(len(leaf.names)) for leaf in self.observation
        ]

    def flatten_action(self, action: Any) -> list[Array]:
        """Return `action` as one flat array per leaf.

        Raises:
            ValueError: If a value is not finite, or not in its discrete space. A malformed `action` may also
                raise TypeError or LookupError.
        """
        components = [
            np.array(leaf.extract_value(action), float).reshape(len(leaf.names)) for leaf in self.action
        ]
        for leaf, component in zip(self.action, components, strict=True):
            for name, value in zip(leaf.names, component.tolist(), strict=True):
                if not np.isfinite(value) or (leaf.is_categorical and value not in self.labels[name]):
                    raise ValueError(value)
        return [
            component.astype(int) if leaf.is_categorical else component
            for leaf, component in zip(self.action, components, strict=True)
        ]

    def unflatten_action(self, components: Sequence[Array]) -> Any:
        """Return the element of the action space with `components`, one flat array per leaf."""
        remaining = iter(components)

        def build_action(space: Any) -> Any:
            if isinstance(space, spaces.Dict):
                return {key: build_action(subspace) for key, subspace in space.items()}
            if isinstance(space, spaces.Tuple):
                return tuple(map(build_action, space))
            component = next(remaining).astype(space.dtype).reshape(space.shape)
            return int(component) if isinstance(space, spaces.Discrete) else component

        return build_action(self._action_space)

    def build_columns(
        self, observations: Sequence[Sequence[Array]], actions: Sequence[Sequence[Array]]
    ) -> dict[str, Array]:
        """Return the columns of the flattened `observations` and `actions`, which have one item per step."""
        feature_columns, action_columns = (
            split_into_columns(space_leaves, [np.array(batch) for batch in zip(*steps, strict=True)])
            for space_leaves, steps in ((self.observation, observations), (self.action, actions))
        )
        named_columns = {self._feature_names[name]: column for name, column in feature_columns.items()}
        return named_columns | action_columns

    def get_identify_options(self) -> dict[str, Any]:
        """Return the keyword arguments of `identify` that describe a log with these columns."""
        return {
            "action": self.actions,
            "episode": "episode",
            "features": self.features,
            "categorical": list(self.labels) or None,
        }


def _get_label_ranges(leaf: Leaf) -> list[range]:
    space: Any = leaf.space
    counts = 2 if isinstance(space, spaces.MultiBinary) else getattr(space, "nvec", None)
    sizes = np.broadcast_to(space.n if counts is None else counts, space.shape).ravel()
    starts = np.broadcast_to(getattr(space, "start", 0), space.shape).ravel()
    return [range(start, start + size) for start, size in zip(starts.tolist(), sizes.tolist(), strict=True)]


def _get_feature_names(env: Env) -> list[str]:
    """Return the environment's feature names; none if a wrapper may have transformed the observation."""
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.ObservationWrapper) or not _is_defined_by_gymnasium(env):
            return []
        if env.observation_space != (env := env.env).observation_space:
            return []
    known_names = _FEATURE_NAMES_BY_CLASS.get(type(env).__name__, "") if _is_defined_by_gymnasium(env) else ""
    return list(getattr(env, "feature_names", known_names.split()))


def _is_defined_by_gymnasium(env: Env) -> bool:
    return type(env).__module__.startswith("gymnasium.")
