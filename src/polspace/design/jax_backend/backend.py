"""The configuration loop's backend for a JAX environment."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from polspace.data.column_spec import Data, Names
from polspace.data.dataset import FloatArray
from polspace.design.jax_backend import gradient, information
from polspace.design.protocols import ConfigurableBackend
from polspace.design.state import Proposal, StudyState
from polspace.envs.base import Config, Discrete
from polspace.envs.simulation.agent import SimulatedAgent
from polspace.envs.simulation.simulator import Simulator, get_action_columns
from polspace.errors import InputError
from polspace.io import names

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class JaxBackend(ConfigurableBackend):
    """Trains agents and surrogate policies in `simulator`. `ConfigurableBackend` documents the members."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, env = simulator, simulator.env
        self.action_count = env.actions.count if isinstance(env.actions, Discrete) else None
        linear_policy = "softmax" if self.action_count else "gaussian"
        self.log_options = {
            "action": list(get_action_columns(env)),
            "episode": "episode",
            "features": list(env.features),
            "constant": bool(env.constant),
            "policy": "neural" if env.learner.hidden else linear_policy,
            "categorical": ["action"] if env.learner.hidden and self.action_count else None,
        }
        self.log_columns = ["episode", "step", *env.features, *get_action_columns(env), "reward"]

    @property
    def features(self) -> Sequence[str]:
        return self._simulator.env.features

    @property
    def config(self) -> Config:
        return self._simulator.env.config

    def maximize_information(self, state: StudyState, rng: np.random.Generator) -> Proposal | None:
        return information.maximize_information(self._simulator, state, rng)

    def maximize_gradient(self, state: StudyState, feature: str, rng: np.random.Generator) -> list[float]:
        return gradient.maximize_gradient(self._simulator, state, feature, rng).tolist()

    def create_collector(
        self, uses: Names | None, episode_count: int, rng: np.random.Generator
    ) -> Callable[[FloatArray], Data]:
        return SimulatedAgent(self._simulator, self._resolve_features(uses), episode_count, rng).collect_log

    def create_return_estimator(
        self, uses: Names | None, rng: np.random.Generator
    ) -> Callable[[FloatArray], FloatArray]:
        return partial(
            self._simulator.estimate_returns, np.isin(self.features, self._resolve_features(uses)), rng=rng
        )

    def draw_environment(self, axes: Axes, config: FloatArray) -> bool:
        if draw_image := getattr(self._simulator.env, "draw", None):
            draw_image(axes, config)
        return draw_image is not None

    def _resolve_features(self, uses: Names | None) -> list[str]:
        if uses is None:
            raise InputError("Give `uses`: the features that the simulated agent sees.")
        return list(names.resolve_names(uses, self.features, "uses", {}))
