"""How much an input moves a network's action, in the units of a linear policy's effects."""

import numpy as np
from scipy import special

from polspace.data.dataset import FloatArray
from polspace.inference.default_test.neural.remainders import Remainder
from polspace.inference.default_test.neural.scores import Errors, ScoreTest

STRETCHES = 20


def effect(
    remainder: Remainder, without: Errors, full: Errors | None, test: ScoreTest, alpha: float
) -> tuple[float, float, float]:
    """The root of the squared error that the input saves, per unit of its own variance, with an interval.

    It comes from the score test, or from a `full` network that has the input.
    """
    decisions, best = remainder.raw.shape[1], test.best
    unit = 1 / np.sqrt(max(remainder.share, 1e-12))
    noise = max(float(np.vdot(part, part)) for part in (full or without).missed) / decisions**2
    noise /= len(without.pull)
    dof, scale = max(int(test.dof[best]), 1), float(test.scale[best])
    quantile = float(special.stdtrit(test.freedom[best], 1 - alpha / 2))
    reach = np.sqrt(noise * scale * dof * special.fdtri(dof, dof * test.freedom[best], 1 - alpha))
    seen = np.sqrt(noise * test.statistic[best])
    size = np.sqrt(noise * max(test.statistic[best] - (dof - 1) * scale, 0.0))
    low, high = seen - reach, seen + quantile * np.sqrt(noise * scale)
    # The score test sees only part of a strong effect.
    if (
        full is not None
        and (saved := max(map(_saved, without.missed, full.missed, strict=True), key=np.mean)).mean()
        > size**2
    ):
        margin = special.stdtrit(STRETCHES - 1, 1 - alpha / 2) * saved.std(ddof=1) / STRETCHES**0.5
        low, size, high = np.sqrt(np.maximum(saved.mean() + margin * np.array([-1, 0, 1]), 0.0))
        low, high = min(low, size - reach), max(high, size + reach)
    return float(size * unit), float(max(min(low, size), 0.0) * unit), float(high * unit)


def _saved(before: FloatArray, after: FloatArray) -> FloatArray:
    """The mean fall in the squared error, in each stretch of the log."""
    fall = (before**2 - after**2).sum(axis=0, dtype=float)
    edges = np.arange(STRETCHES) * len(fall) // STRETCHES
    return np.add.reduceat(fall, edges) * STRETCHES / len(fall)
