"""What the other inputs cannot predict of an input. Only that part can show that the agent uses it."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from polspace.data.dataset import FloatArray, IndexArray
from polspace.inference.default_test import origins
from polspace.inference.default_test.neural.scores import unexplained
from polspace.inference.default_test.neural.shortlist import predictors
from polspace.inference.default_test.neural.steps import stepwise_fit
from polspace.inference.default_test.terms import Term, index_terms
from polspace.inference.default_test.variables import Variables
from polspace.models.neural import NeuralModel
from polspace.models.targets import GaussianTargets, NetworkTargets

NEIGHBOURS = 12
STRETCHES = 20
MOST_SUMS = 3
ROUNDING = 1e-7
DETERMINED = 0.002
"""If a network leaves less than this share of an input's variance, that is the network's own error."""


@dataclass(frozen=True)
class Remainder:
    raw: FloatArray
    """The input's columns."""
    left: FloatArray
    parents: frozenset[int] = frozenset()
    """The features that predict it in a curve or a product."""

    @property
    def predicted(self) -> FloatArray:
        return self.raw - self.left

    @property
    def share(self) -> float:
        """Of the input's variance."""
        return float(np.vdot(self.left, self.left) / np.vdot(self.raw, self.raw))

    @property
    def is_determined(self) -> bool:
        return self.share < (DETERMINED if self.parents else ROUNDING**2)

    @property
    def own(self) -> FloatArray:
        """The independent directions of `left`, at unit scale."""
        spread, axes = np.linalg.eigh(self.left @ self.left.T / self.left.shape[1])
        alive = spread > ROUNDING * spread[-1] + ROUNDING**2
        return (axes[:, alive] / np.sqrt(spread[alive])).T @ self.left


class Remainders:
    def __init__(self, policy: NeuralModel, variables: Variables, terms: list[Term]) -> None:
        self._policy, self._variables, self._terms = policy, variables, terms

    def _slopes(self, feature: int, given: set[int]) -> FloatArray:
        owner = self._variables.owner
        return self._variables.slopes(owner == feature, np.isin(owner, list(given)))

    def linear(self, feature: int, given: set[int]) -> Remainder:
        raw = self._policy.select_inputs({feature})
        return Remainder(raw, raw - self._slopes(feature, given) @ self._variables.values)

    def nonlinear(self, feature: int, given: set[int], in_policy: set[int]) -> Remainder:
        """With a network's help, if a curve or product of the `given` features predicts it."""
        line = self.linear(feature, given)
        allowed = np.isin(self._variables.owner, list(given))
        # Among many inputs the first sum is noisy, and the second may lack a source.
        sums = np.vstack([self._slopes(feature, each)[:MOST_SUMS] for each in (given, in_policy)])
        terms = self._terms + index_terms(self._variables, sums)
        parents = predictors(self._variables, terms, line.own, allowed, lines_given=True)
        own = self._variables.owner == feature
        parents.update(self._variables.owner[origins.fine_sources(self._variables, own, allowed)].tolist())
        if not parents:
            return line
        scale = line.left.std(axis=1, keepdims=True) + 1e-30
        targets = NetworkTargets([GaussianTargets((line.left / scale).astype("f"))])
        inputs = self._policy.select_inputs(parents | in_policy)
        inputs = np.vstack([inputs, stepwise_fit(inputs, line.raw)])
        fed, outputs = self._policy.fit_networks([inputs], targets, width_factor=2)[0].run_forward()
        basis = np.vstack([self._variables.values[allowed], fed[-1][0]])
        return Remainder(line.raw, unexplained(line.left - scale * outputs[0], basis), frozenset(parents))


def neighbours(places: FloatArray) -> IndexArray:
    """(decisions, `NEIGHBOURS`): those at the nearest `places` in other stretches of the log, nearest first.

    Neighbours in time are barred, since they also share whatever changes slowly.
    """
    decisions = places.shape[1]
    points = (places / (places.std(axis=1, keepdims=True) + 1e-30)).T
    # Ties would all get the same few neighbours. A plain seed could redraw a simulated log.
    points = points + 1e-4 * np.random.default_rng([decisions, *points.shape]).normal(size=points.shape)
    odd = np.arange(decisions) * STRETCHES // decisions % 2 == 1
    found = np.empty((decisions, NEIGHBOURS), np.intp)
    for side in (odd, ~odd):
        nearest = KDTree(points[~side]).query(points[side], NEIGHBOURS, eps=1.0)[1]
        found[side] = np.flatnonzero(~side)[np.minimum(nearest, np.count_nonzero(~side) - 1)]
    return found
