"""Derivative-free maximisation of a noisy function of the configuration ω."""

from collections.abc import Callable

import numpy as np

from polspace.data.dataset import FloatArray
from polspace.envs.base import Config

POPULATION_SIZE = 32
PARENT_COUNT = 4
MAX_LOW_DIMENSION = 6
"""Up to this size of ω, a smaller initial population and one generation are enough."""
MUTATION_STDS = (0.2, 0.14, 0.1)
"""For each generation, the standard deviation of a child around its parent, as a fraction of the range."""


def maximize_objective(
    objective: Callable[[FloatArray], FloatArray], space: Config, rng: np.random.Generator
) -> FloatArray:
    """Maximise `objective` by an evolution strategy.

    Each parent is evaluated again in every generation, so that one favourable noise draw cannot keep it.

    Args:
        objective: Maps shape (config_count, config_size) to noisy values of shape (config_count,).
        space: The bounds of ω.
        rng: The source of the candidates.

    Returns:
        The best configuration, rounded, with shape (config_size,).
    """
    low, width = np.array(space.low), np.subtract(space.high, space.low)

    def evaluate_points(unit_points: FloatArray) -> FloatArray:
        return objective(low + width * unit_points)

    if len(low) <= MAX_LOW_DIMENSION:
        initial_count, radius_exponent, mutation_stds = 48, 0.3, list(MUTATION_STDS[1:2])
    else:
        initial_count, radius_exponent, mutation_stds = 64, 1, list(MUTATION_STDS)
    # In many dimensions a uniform draw is always far from the centre, so draw the radius separately.
    radii = rng.uniform(0, 1.3, size=(initial_count, 1)) ** radius_exponent
    points = np.clip(0.5 + radii * rng.uniform(-0.5, 0.5, size=(initial_count, len(low))), 0, 1)
    values = evaluate_points(points)
    family_size = POPULATION_SIZE // PARENT_COUNT
    for mutation_std in mutation_stds:
        parents = _select_parents(points, values)
        children = np.repeat(parents, family_size - 1, axis=0)
        children += mutation_std * rng.normal(size=children.shape)
        points = np.clip(np.vstack([parents, children]), 0, 1)
        values = evaluate_points(points)
    parents = _select_parents(points, values)
    values = evaluate_points(np.repeat(parents, family_size, axis=0)).reshape(PARENT_COUNT, -1).mean(axis=1)
    return round_config(low + width * parents[values.argmax()], space)


def _select_parents(points: FloatArray, values: FloatArray) -> FloatArray:
    """Return the best points, and the mean of a larger top set, which averages out the noise."""
    best_points = points[np.argsort(-values)[: 2 * PARENT_COUNT]]
    return np.vstack([best_points[: PARENT_COUNT - 1], best_points.mean(axis=0)])


def round_config(config: FloatArray, space: Config) -> FloatArray:
    """Round each entry of `config` to about a thousandth of its range, as a user may set it manually."""
    width = np.subtract(space.high, space.low)
    digit_counts = 3 - np.floor(np.log10(np.where(width > 0, width, 1)))
    rounded = [round(value, int(count)) for value, count in zip(config.tolist(), digit_counts, strict=True)]
    return np.clip(rounded, space.low, space.high)
