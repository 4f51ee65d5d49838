"""Navigation in a square, with radial basis features. ω is the mean initial position of agent and goal."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from polspace.data.dataset import FloatArray
from polspace.envs.base import Config, Continuous, Environment, Learner

MAX_COORDINATE = 2.5
GOAL_RADIUS = 0.75
CENTRES = np.arange(-2.0, 3.0)
START_VARIANCE = np.array([0.2, 0.2, 0.4, 0.4])


class ContinuousGrid(Environment):
    """The state is the agent's x and y, then the goal's. Feature 5i + j is centred at (i − 2, j − 2)."""

    features = tuple(f"{entity}_{index}" for entity in ("agent", "goal") for index in range(25))
    actions = Continuous(2, noise=0.02)
    config = Config(default=[-1.0, -1.0, 1.0, 1.0], low=[-2.0] * 4, high=[2.0] * 4)
    feature_range = (0.0, 1.0)
    horizon = 50
    discount = 0.98
    constant = False
    learner = Learner(iterations=100, episodes=100, step=0.1, anneal=False)

    def reset(self, key: Array, config: Array) -> Array:
        def sample_start(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            sample_key, next_key = jax.random.split(carry[0])
            return next_key, config + np.sqrt(START_VARIANCE) * jax.random.normal(sample_key, (4,))

        def is_rejected(carry: tuple[Array, Array]) -> Array:
            return (jnp.abs(carry[1]) > MAX_COORDINATE).any() | _is_at_goal(carry[1])

        return jax.lax.while_loop(is_rejected, sample_start, (key, jnp.zeros(4)))[1]

    def step(self, key: Array, state: Array, action: Array, config: Array) -> tuple[Array, Array, Array]:
        state = jnp.concatenate(
            [jnp.clip(state[:2] + jnp.clip(action, -1, 1), -MAX_COORDINATE, MAX_COORDINATE), state[2:]]
        )
        arrived = _is_at_goal(state)
        return state, arrived - 1.0, arrived

    def observe(self, state: Array) -> Array:
        # exp(−distance²) is a product over the axes, which saves most of the exponentials.
        axis_factors = jnp.exp(-((state.reshape(2, 2, 1) - CENTRES) ** 2))
        return (axis_factors[:, 0, :, None] * axis_factors[:, 1, None, :]).ravel()

    def log_reset(self, state: Array, config: Array) -> Array:
        """Return the log-density up to a term in ω alone, which cancels in normalised importance weights."""
        return -((state - config) ** 2 / START_VARIANCE).sum() / 2

    def draw(self, axes: Any, config: FloatArray) -> None:
        """Plot the features' centres, and each initial mean with a radius of two standard deviations."""
        axes.plot(*np.meshgrid(CENTRES, CENTRES), "+", color="0.7", ms=4)
        circle = np.exp(1j * np.linspace(0, 2 * np.pi, 60))
        for entity, marker, (x, y), variance in zip(
            ("agent", "goal"), "o*", config.reshape(2, 2), START_VARIANCE[::2], strict=True
        ):
            (centre,) = axes.plot(x, y, marker, ms=8, label=entity)
            outline = 2 * variance**0.5 * circle
            axes.fill(x + outline.real, y + outline.imag, color=centre.get_color(), alpha=0.2, lw=0)
        axes.set(
            xlim=(-MAX_COORDINATE, MAX_COORDINATE),
            ylim=(-MAX_COORDINATE, MAX_COORDINATE),
            xlabel="x",
            ylabel="y",
            aspect="equal",
        )
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0)


def _is_at_goal(state: Array) -> Array:
    return (state[0] - state[2]) ** 2 + (state[1] - state[3]) ** 2 <= GOAL_RADIUS**2
