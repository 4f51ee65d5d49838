"""A simulated agent whose policy space is known."""

from collections.abc import Collection

import jax
import numpy as np

from polspace.data.dataset import FloatArray
from polspace.envs.simulation.rollouts import Policy
from polspace.envs.simulation.simulator import Log, Simulator


class SimulatedAgent:
    """An agent that observes a subset of the features, and is trained from scratch for each configuration.

    Args:
        simulator: The environment's simulator.
        uses: The names of the features that the agent observes.
        episode_count: The number of episodes in each log.
        rng: The source of all randomness.

    Raises:
        InputError: If a log of `episode_count` episodes would be too large.
    """

    def __init__(
        self, simulator: Simulator, uses: Collection[str], episode_count: int, rng: np.random.Generator
    ) -> None:
        simulator.validate_episode_count(episode_count)
        self._simulator, self._episode_count, self._rng = simulator, episode_count, rng
        self._feature_mask = [name in uses for name in simulator.env.features]

    def train_policy(self, config: FloatArray) -> Policy:
        """Return a policy trained under `config`, of shape (config_size,)."""
        policies = self._simulator.train_policies([self._feature_mask], [config], self._rng)
        return jax.tree.map(lambda leaf: leaf[0], policies)

    def collect_log(self, config: FloatArray) -> Log:
        """Train a policy under `config`, and return a log of its decisions under the same `config`."""
        return self._simulator.record_episodes(
            self.train_policy(config), config, self._episode_count, self._rng
        )
