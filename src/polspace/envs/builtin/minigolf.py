"""Putting on a green of unknown friction. ω is the putter's length."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from polspace.data.dataset import FloatArray
from polspace.envs.base import Config, Continuous, Environment, Learner

GRAVITY = 9.81
ROLLING_DECELERATION = 5 / 7 * GRAVITY
"""The deceleration of a rolling ball, per unit of the friction coefficient."""
HOLE_DIAMETER = 0.10
BALL_RADIUS = 0.02135
SWING_BOUNDS = (1e-5, 2.0)
SWING_NOISE_STD = 0.01
SQUARED_SPEED_MARGIN = (2 * HOLE_DIAMETER - BALL_RADIUS) ** 2 * GRAVITY / (2 * BALL_RADIUS)
"""The maximum squared speed at the hole for which the ball drops in."""


class Minigolf(Environment):
    """The state is the distance to the hole and the friction."""

    features = ("x", "f", "sqrt_x", "sqrt_f", "sqrt_xf")
    actions = Continuous(1, noise=0.01, low=0.0, high=SWING_BOUNDS[1])
    config = Config(default=[5.0], low=[1.0], high=[20.0])
    feature_range = (0.0, 20.0)
    horizon = 20
    discount = 0.95
    # With zero weights no ball is holed, so the gradient is 0. An initial speed of 2 never overshoots.
    learner = Learner(
        iterations=1000, episodes=100, step=0.001, anneal=False, start=lambda putter_length: 2 / putter_length
    )

    def reset(self, key: Array, config: Array) -> Array:
        return jax.random.uniform(key, (2,), minval=jnp.array([1, 0.02]), maxval=jnp.array([20, 0.5]))

    def step(self, key: Array, state: Array, action: Array, config: Array) -> tuple[Array, Array, Array]:
        distance, friction = state
        swing = jnp.clip(
            jnp.clip(action[0], *SWING_BOUNDS) + SWING_NOISE_STD * jax.random.normal(key), *SWING_BOUNDS
        )
        squared_speed = (swing * config[0]) ** 2
        deceleration = ROLLING_DECELERATION * friction
        min_squared_speed = 2 * deceleration * distance
        is_short, is_overshot = (
            squared_speed < min_squared_speed,
            squared_speed > min_squared_speed + SQUARED_SPEED_MARGIN,
        )
        next_distance = jnp.maximum(distance - squared_speed / (2 * deceleration), 0)
        return jnp.stack([next_distance, friction]), -1.0 * is_short - 100.0 * is_overshot, ~is_short

    def observe(self, state: Array) -> Array:
        roots = jnp.sqrt(state)
        return jnp.concatenate([state, roots, roots.prod(keepdims=True)])

    def draw(self, axes: Any, config: FloatArray) -> None:
        """Plot the range of swings that hole the ball, by distance and friction."""
        distance = np.linspace(1, 20, 40)
        for friction in (0.5, 0.2, 0.02):
            min_squared_speed = 2 * ROLLING_DECELERATION * friction * distance
            swings = np.sqrt([min_squared_speed, min_squared_speed + SQUARED_SPEED_MARGIN]) / config[0]
            axes.fill_between(distance, *swings, alpha=0.6, lw=0, label=str(friction))
        axes.set(
            xlabel=f"distance, with a putter of {config[0]:.3g}",
            ylabel="swing that holes",
            ylim=(0, SWING_BOUNDS[1]),
        )
        axes.legend(title="friction", loc="upper left", bbox_to_anchor=(1, 1), handlelength=1)
