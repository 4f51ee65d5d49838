"""A Gymnasium environment that has a configuration, and an agent that adapts to it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from polspace.data.column_spec import Data, Names, Policy
from polspace.data.dataset import FloatArray
from polspace.design.protocols import ConfigurableBackend
from polspace.design.state import Proposal, StudyState
from polspace.envs.base import Config
from polspace.errors import InputError
from polspace.gym import episodes as gym_episodes
from polspace.gym.agents import Actor
from polspace.gym.design import ConfigSearch
from polspace.gym.layout import Env, Layout
from polspace.user_code import wrap_user_errors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

EVALUATION_EPISODE_COUNT = 30


@dataclass(frozen=True, kw_only=True)
class GymTask:
    """A configurable Gymnasium environment and its agent, for `probe` and studies.

    Attributes:
        make: Creates a new environment from ω, of shape (config_size,).
        config: The default and the bounds of ω.
        adapt: Returns the agent, adapted to the given environment and ω. A study does not need it.
        names: One name per number in the observation.
        policy: The policy class. "softmax" or "gaussian" has more power if the agent is known to be linear.
        deterministic: Whether to pass `deterministic=True` to the agent.
        max_steps: The number of steps after which an episode is truncated.
    """

    make: Callable[[FloatArray], Env]
    config: Config
    adapt: Callable[[Env, FloatArray], object] | None = None
    names: Names | None = None
    policy: Policy = "neural"
    deterministic: bool = False
    max_steps: int = gym_episodes.DEFAULT_MAX_STEPS

    def create_backend(self) -> GymBackend:
        """Return the backend through which the configuration loop uses this task."""
        return GymBackend(self)


class GymBackend(ConfigurableBackend):
    """The configuration loop's backend for `task`. `ConfigurableBackend` documents the members.

    Raises:
        InputError: If `task.config` is invalid, or `task.make` fails or returns no Gymnasium environment.
    """

    def __init__(self, task: GymTask) -> None:
        Config.validate_bounds(task.config)
        self._task = task
        with self._open_environment(task.config.resolve_values(None)) as env:
            self._layout = layout = Layout(env, task.names)
        self.log_options = layout.get_identify_options() | {"policy": task.policy}
        action_labels = layout.labels.get(layout.actions[0]) if len(layout.actions) == 1 else None
        self.action_count = len(action_labels) if action_labels else None
        self.log_columns = gym_episodes.list_columns(layout)
        self._search = ConfigSearch(self._open_environment, layout, task.config)

    @property
    def features(self) -> Sequence[str]:
        return self._layout.features

    @property
    def config(self) -> Config:
        return self._task.config

    @contextmanager
    def _open_environment(self, config: FloatArray) -> Iterator[Env]:
        with wrap_user_errors(f"`make`, at the configuration {config.tolist()},"):
            env = self._task.make(config.copy())
        if (
            hasattr(self, "_layout")
            and Layout(env, self._task.names).get_identify_options() != self._layout.get_identify_options()
        ):
            raise InputError("`make` must return the same observation and action spaces at every ω.")
        if not hasattr(env, "close"):
            raise InputError(f"`make` must return a Gymnasium environment, not a {type(env).__name__}.")
        with closing(env):
            yield env

    def create_collector(
        self, uses: Names | None, episode_count: int, rng: np.random.Generator
    ) -> Callable[[FloatArray], Data]:
        task = self._task
        if uses is not None or (adapt := task.adapt) is None:
            raise InputError("A GymTask supplies its own agent: set its `adapt`, and omit `uses`.")

        def collect_log(config: FloatArray) -> Data:
            with self._open_environment(config) as env:
                with wrap_user_errors("`adapt`"):
                    agent = adapt(env, config.copy())
                actor = Actor(agent, self._layout, rng, task.deterministic)
                steps = gym_episodes.iter_steps(env, self._layout, actor, rng, task.max_steps)
                tables = list(gym_episodes.iter_episode_tables(steps, self._layout, episode_count))
                return gym_episodes.concatenate_tables(tables)

        return collect_log

    def create_return_estimator(
        self, uses: Names | None, rng: np.random.Generator
    ) -> Callable[[FloatArray], FloatArray]:
        collect_log = self.create_collector(uses, EVALUATION_EPISODE_COUNT, rng)

        def estimate_returns(configs: FloatArray) -> FloatArray:
            return (
                np.array([collect_log(config)["reward"].sum() for config in configs])
                / EVALUATION_EPISODE_COUNT
            )

        return estimate_returns

    def maximize_information(self, state: StudyState, rng: np.random.Generator) -> Proposal | None:
        return self._search.maximize_information(state, rng)

    def maximize_gradient(self, state: StudyState, feature: str, rng: np.random.Generator) -> list[float]:
        return self._search.maximize_gradient(state, feature, rng).tolist()

    def draw_environment(self, axes: Axes, config: FloatArray) -> bool:
        with self._open_environment(config) as env, wrap_user_errors("Rendering the environment"):
            if env.render_mode != "rgb_array":
                return False
            env.reset(seed=0)
            frame: Any = env.render()
        axes.imshow(frame)
        axes.set_axis_off()
        return True
