"""A 5×5 grid. ω holds the logits of the initial coordinates of the agent and the goal."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from polspace.data.dataset import FloatArray
from polspace.envs.base import Config, Discrete, Environment, Learner

GRID_SIZE = 5
COORDINATES = ("agent_row", "agent_col", "goal_row", "goal_col")
DEFAULT_MODES = (1, 3, 4, 0)
Coordinates = tuple[Array, ...]


class Grid(Environment):
    """The state is the four coordinates. The actions are up, down, left and right."""

    features = tuple(f"{name}_{value}" for name in COORDINATES for value in range(GRID_SIZE - 1))
    actions = Discrete(4)
    config = Config(
        default=[5.0 if value == mode else 1.0 for mode in DEFAULT_MODES for value in range(GRID_SIZE)],
        low=[-5.0] * 4 * GRID_SIZE,
        high=[5.0] * 4 * GRID_SIZE,
    )
    feature_range = (0.0, 1.0)
    horizon = 50
    discount = 0.98
    learner = Learner(iterations=200, episodes=250, step=0.1, anneal=False)

    def reset(self, key: Array, config: Array) -> Coordinates:
        cumulative = jnp.cumsum(jax.nn.softmax(config.reshape(4, GRID_SIZE)), axis=1)[:, :-1]
        return tuple((jax.random.uniform(key, (4, 1)) >= cumulative).sum(axis=1))

    def step(
        self, key: Array, state: Coordinates, action: Array, config: Array
    ) -> tuple[Coordinates, Array, Array]:
        row, col, goal_row, goal_col = state
        row = jnp.clip(row + (action == 1) - (action == 0), 0, GRID_SIZE - 1)
        col = jnp.clip(col + (action == 3) - (action == 2), 0, GRID_SIZE - 1)
        arrived = (row == goal_row) & (col == goal_col)
        return (row, col, goal_row, goal_col), arrived - 1.0, arrived

    def observe(self, state: Coordinates) -> Array:
        # One bit for each indicator: unpacking a bit field is several times faster than stacking them.
        bit_field = sum(((1 << value) & 15) << 4 * index for index, value in enumerate(state))
        return (bit_field >> jnp.arange(len(self.features))) & 1

    def log_reset(self, state: Coordinates, config: Array) -> Array:
        return jax.nn.log_softmax(config.reshape(4, GRID_SIZE))[jnp.arange(4), jnp.stack(state)].sum()

    def draw(self, axes: Any, config: FloatArray) -> None:
        """Plot the initial distributions, with marker areas proportional to the probabilities."""
        masses = np.exp(config.reshape(4, GRID_SIZE))
        probabilities = masses / masses.sum(axis=1, keepdims=True)
        rows, columns = np.indices((GRID_SIZE, GRID_SIZE))
        for entity, marker, (row_marginal, column_marginal) in zip(
            ("agent", "goal"), "o*", probabilities.reshape(2, 2, GRID_SIZE), strict=True
        ):
            axes.scatter(
                columns,
                rows,
                450 * np.outer(row_marginal, column_marginal),
                marker=marker,
                alpha=0.8,
                label=entity,
                lw=0,
            )
        axes.set(
            xticks=range(GRID_SIZE),
            yticks=range(GRID_SIZE),
            xlim=(-0.5, GRID_SIZE - 0.5),
            ylim=(GRID_SIZE - 0.5, -0.5),
        )
        axes.set(xlabel="column", ylabel="row", aspect="equal")
        axes.hlines(edges := np.arange(GRID_SIZE + 1) - 0.5, -0.5, GRID_SIZE - 0.5, "0.85", lw=0.8)
        axes.vlines(edges, -0.5, GRID_SIZE - 0.5, "0.85", lw=0.8)
        for handle in axes.legend(loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0).legend_handles:
            handle.set_sizes([50])
