"""A bias that wanders lines up with any slow input, such as a trial counter. No jackknife sees that."""

import numpy as np
from scipy import special

from polspace.data.dataset import BoolArray, FloatArray, IndexArray
from polspace.inference.default_test.terms import Term
from polspace.inference.default_test.variables import Variables
from polspace.models.design_matrix import find_binary_columns

BINS = 64
SLOWEST = 5
SLOW_SHARE = 0.5
WAVES = 16
DRIFT_LEVEL = 0.1
BEYOND_A_WALK = 170.0
"""A random walk that makes a statistic this large nearly always shows in the other slow waves too."""


def could_be_drift(
    variables: Variables, owns: BoolArray, residual: FloatArray, per_dof: FloatArray
) -> BoolArray:
    """Which features are slow enough for drift to imitate, in a log that does not rule drift out.

    Each row of `owns` marks a feature's variables. `residual` is whitened, and from the full fit.
    """
    decisions = residual.shape[1]
    if decisions < BINS:
        return np.zeros(len(owns), dtype=bool)
    share = slow_shares(variables)
    slow = owns @ (share > SLOW_SHARE)
    if not slow.any():
        return slow
    power = _spectrum(residual).sum(axis=0)
    # The feature has taken about one of the slow waves out of the residual.
    ratio = power[:SLOWEST].sum() / (SLOWEST - 1) / max(power[SLOWEST:].mean(), 1e-300)
    dof = len(residual) * np.array([SLOWEST - 1, len(power) - SLOWEST])
    drifts = special.fdtrc(*dof, ratio) < DRIFT_LEVEL
    return slow & (drifts | (owns @ _follows_time(variables, share)) & (per_dof < BEYOND_A_WALK))


def slow_shares(variables: Variables) -> FloatArray:
    """Of each variable's variance, the share in the slowest waves of the log."""
    return _spectrum(variables.values)[:, :SLOWEST].sum(axis=1) / len(variables.follows)


def _follows_time(variables: Variables, share: FloatArray) -> BoolArray:
    """Leaves out what is slow only because the episodes are few, or are sorted into two groups."""
    episodes = np.count_nonzero(~variables.follows)
    if episodes == 1:
        return share > SLOW_SHARE
    by_chance = special.betaincinv(SLOWEST / 2, max(int(episodes) - 1 - SLOWEST, 1) / 2, 0.99)
    return (share > np.clip(by_chance, SLOW_SHARE, 0.95)) & ~find_binary_columns(variables.values)


def drift_term(decisions: int) -> Term:
    count = min(WAVES, decisions // 10)
    return Term("bias", (), count, lambda rows: _waves(count, decisions, np.arange(decisions)[rows]))


def _waves(count: int, length: int, times: IndexArray) -> FloatArray:
    return np.cos(np.pi * np.arange(1, count + 1)[:, None] * (times + 0.5) / length)


def _spectrum(series: FloatArray) -> FloatArray:
    """Each series' sum of squares along the cosines of the whole log, slowest first."""
    length = series.shape[1]
    sums = np.add.reduceat(series, np.arange(BINS) * length // BINS, axis=1)
    return (sums @ _waves(BINS - 1, BINS, np.arange(BINS)).T) ** 2 * 2 / length
