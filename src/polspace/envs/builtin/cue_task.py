"""Two choices, and noisy cues of the rewarded side. ω is each cue's correlation with that side."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from polspace.data.dataset import FloatArray
from polspace.envs.base import Config, Discrete, Environment, Learner

CUE_COUNT = 6
Trial = tuple[Array, Array]


class CueTask(Environment):
    """An episode is a block of independent trials. The state is the rewarded side, −1 or 1, and the cues."""

    features = tuple(f"cue_{index}" for index in range(CUE_COUNT))
    actions = Discrete(2)
    config = Config(default=[0.7, 0.5, 0.3, 0.0, 0.0, 0.0], low=[0.0] * CUE_COUNT, high=[0.9] * CUE_COUNT)
    horizon = 10
    learner = Learner(iterations=100, episodes=500, step=0.04, credit=0.0, cost=0.4)

    def reset(self, key: Array, config: Array) -> Trial:
        noise = jax.random.normal(key, (1 + CUE_COUNT,))
        side = jnp.where(noise[0] > 0, 1.0, -1.0)
        return side, config * side + jnp.sqrt(1 - config**2) * noise[1:]

    def step(self, key: Array, state: Trial, action: Array, config: Array) -> tuple[Trial, Array, Array]:
        return self.reset(key, config), 1.0 * (action == (state[0] > 0)), jnp.array(False)

    def observe(self, state: Trial) -> Array:
        return state[1]

    def log_reset(self, state: Trial, config: Array) -> Array:
        side, cues = state
        return jax.scipy.stats.norm.logpdf(cues, config * side, jnp.sqrt(1 - config**2)).sum()

    def log_step(self, state: Trial, action: Array, next_state: Trial, config: Array) -> Array:
        return self.log_reset(next_state, config)

    def draw(self, axes: Any, config: FloatArray) -> None:
        axes.bar_label(axes.barh(self.features, config), fmt="%.2f", padding=2)
        axes.set(xlim=(0, 1.05), ylim=(CUE_COUNT - 0.5, -0.5), xlabel="correlation with the rewarded side")
