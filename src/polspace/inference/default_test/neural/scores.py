"""The score test of a network that never saw an input: would that input's own variation mend its errors?

The variation is what the other inputs cannot predict. So the scores have mean 0 for an unused input even
if the network is poor, as long as that prediction is good, and the other way round.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from polspace.data.dataset import FloatArray, IndexArray
from polspace.inference.covariance import Calibration
from polspace.models.design_matrix import find_binary_columns
from polspace.models.mlp import Network
from polspace.models.rank import Hypotheses
from polspace.models.targets import NetworkTargets

SHARES = np.array([0.5, 0.15, 0.2, 0.15])
"""Of the level, for an input that acts: in a line, by its size, through the hidden units, in products."""
LINE, SIZE = 0, 1
MOST_DIRECTIONS = 64
UNREMARKABLE = 0.5
"""A larger p-value is not worth the jackknife, which could only raise it."""
RING = 4


class Errors:
    """A fitted network's errors, as the gradients of each decision's log-likelihood."""

    def __init__(self, network: Network, actions: NetworkTargets) -> None:
        self.network = network
        fed, outputs = network.run_forward()
        pull = actions.compute_derivatives(outputs)[0]
        self.outputs: FloatArray = outputs[0]
        self.pull: FloatArray = pull[0]
        self.hidden: FloatArray = fed[-1][0, : network.layout.hidden[-1]]
        self.missed = actions.compute_residuals(outputs[0])
        self._by_unit = network.layout.run_backward(network.weights, fed, pull[:, None])[0][0, 0]

    @cached_property
    def families(self) -> list[FloatArray]:
        """For each of `SHARES`, what the input is multiplied by."""
        inputs = self.network.inputs[: MOST_DIRECTIONS // len(self.pull) - 1].astype("f")
        products = _products(inputs, self.pull)
        return [self.pull, self.pull, np.vstack([self.pull, self._by_unit]), np.vstack([self.pull, products])]

    def sizes(self, own: FloatArray) -> FloatArray:
        """How far the input is from its prediction, less what the network's own inputs say of that."""
        size = np.sqrt(own**2 + 0.25)
        return unexplained(size, np.vstack([self.network.inputs, self.network.inputs**2, self.hidden]))


@dataclass(frozen=True)
class ScoreTest:
    """Arrays with one entry for each of `SHARES`."""

    statistic: FloatArray
    dof: IndexArray
    p_values: FloatArray
    scale: FloatArray
    freedom: FloatArray

    @property
    def best(self) -> int:
        return int(np.lexsort((-self.statistic, self.p_values / SHARES))[0])

    @property
    def p_value(self) -> float:
        return min(float((self.p_values / SHARES).min()), 1.0)


def score_test(
    errors: Errors,
    own: FloatArray,
    raw: FloatArray,
    unit_edges: IndexArray,
    between: bool,
    neighbours: IndexArray | None = None,
    tolerance: float = 0.0,
    weight: FloatArray | float = 1.0,
) -> ScoreTest:
    """`own` is the part of the columns `raw` that other inputs cannot predict, at unit scale.

    What a decision's errors share with its `neighbours`' inputs is misfit, and is taken off the evidence.
    So is a non-centrality of `tolerance`. `weight` multiplies each decision's errors.
    """
    graded = ~find_binary_columns(raw).all()
    factors = [own, errors.sizes(own) if graded else own[:0], own, own]
    whitened, statistic, choices = [], np.zeros(len(SHARES)), np.ones(len(SHARES))
    for kind, (factor, family) in enumerate(zip(factors, errors.families, strict=True)):
        family = family if np.isscalar(weight) else family * weight
        if kind != LINE and len(factor) > own.shape[1] // 10:
            factor = factor[:0]
        elif kind != LINE and len(factor) * len(family) > min(MOST_DIRECTIONS, own.shape[1] // 10):
            # Too many directions, as for a category with many levels: the best row pays for the choice.
            merit = ((factor @ family.T) ** 2 / (factor**2 @ (family**2).T + 1e-20)).sum(axis=0)
            choices[kind], family = len(family), family[[merit.argmax()]]
        scores = _products(factor.astype("f"), family)
        spread, axes = np.linalg.eigh((scores @ scores.T).astype(float))
        alive = spread > 1e-5 * spread.max(initial=0.0) + 1e-20
        whiten = (axes[:, alive] / np.sqrt(spread[alive])).T.astype("f")
        whitened.append(whiten @ scores)
        total = whitened[-1].sum(axis=1, dtype=float)
        root = float(np.linalg.norm(total))
        if neighbours is not None and root:
            root -= _shared_misfit(factor, family, total @ whiten / root, neighbours)
        statistic[kind] = max(root - tolerance**0.5, 0.0) ** 2

    dof = np.array([len(scores) for scores in whitened])
    plain = choices * special.chdtrc(np.maximum(dof, 1), statistic)
    if (plain / SHARES).min() > UNREMARKABLE:
        return ScoreTest(statistic, dof, plain, np.ones(len(dof)), np.full(len(dof), 1e9))
    mean = _MeanScores(np.vstack(whitened), dof)
    calibration = Calibration.from_components(
        unit_edges, [mean], [mean.hypotheses], dof, np.full(len(dof), between), mean_design_effect=np.inf
    )
    p_values = choices * calibration.compute_p_values(statistic)
    return ScoreTest(statistic, dof, p_values, calibration.design_effect, calibration.denominator_dof)


def _shared_misfit(
    factor: FloatArray, family: FloatArray, direction: FloatArray, neighbours: IndexArray
) -> float:
    """How much of the score along `direction` remains when each decision gets its neighbours' input instead.

    Neighbours share only part of a misfit: more of it, the less their distance matters.
    """
    pull = direction.reshape(len(factor), -1).astype("f") @ family
    near, far = (
        (pull * factor[:, ring].mean(axis=2)).sum(axis=0)
        for ring in (neighbours[:, :RING], neighbours[:, -RING:])
    )
    beyond_chance = max(near.sum() - 0.5 * np.linalg.norm(near), 0.0)
    decay = max((near - far).sum() + np.linalg.norm(near - far), 0.0)
    return float(min(3 * beyond_chance, 1.2 * beyond_chance + 2.5 * decay))


def unexplained(series: FloatArray, basis: FloatArray) -> FloatArray:
    """The residuals of a regression on a constant and `basis`."""
    basis = basis - basis.mean(axis=1, keepdims=True, dtype=float)
    series = series - series.mean(axis=1, keepdims=True)
    gram = basis @ basis.T
    return series - np.linalg.solve(gram + np.diag(1e-8 * np.diag(gram) + 1e-9), basis @ series.T).T @ basis


def _products(first: FloatArray, second: FloatArray) -> FloatArray:
    return (first[:, None] * second).reshape(-1, second.shape[1])


class _MeanScores:
    """The mean of each whitened score, as an estimate for the jackknife."""

    output_count = 1
    residual_dof = np.inf

    def __init__(self, scores: FloatArray, dof: IndexArray) -> None:
        self._scores = scores
        self.covariance = np.eye(len(scores))
        self.hypotheses = Hypotheses(np.split(self.covariance, np.cumsum(dof)[:-1], axis=1), self.covariance)

    def compute_block_moments(self, edges: IndexArray) -> tuple[FloatArray, FloatArray]:
        sums = np.add.reduceat(self._scores, edges[:-1], axis=1, dtype=float).T
        shares = np.diff(edges)[:, None] / edges[-1]
        return (sums - shares * sums.sum(axis=0))[..., None], shares[..., None] * self.covariance
