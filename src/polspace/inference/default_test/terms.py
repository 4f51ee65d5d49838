"""What a linear policy may lack: curves, products and lags of its inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from itertools import combinations
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from polspace.data.dataset import BoolArray, FloatArray, IndexArray
from polspace.data.sampling import sample_rows
from polspace.inference.default_test.variables import Variables
from polspace.models.design_matrix import find_binary_columns, standardize
from polspace.parallel import threads

SAMPLE = 2000
ROWS_AT_ONCE = 8192
CELLS_AT_ONCE = 2**24
LEADING = 8
"""The variables whose products are always candidates."""
MORE_PRODUCTS = 40
TARGETS_AT_ONCE = 32
FEW_EPISODES = 30
FLAT = 1e-7

Rows = slice | IndexArray


@dataclass(frozen=True, eq=False)
class Term:
    """A few columns that enter a policy together."""

    kind: Literal["nonlinear", "lag", "action", "surprise", "bias", "linear"]
    parents: tuple[int, ...]
    """The variables that it is made from, if they can be named."""
    width: int
    build: Callable[[Rows], FloatArray]
    finer: Callable[[], Term | None] | None = None
    """The same curve with more knots, for an agent with so little noise that this one's own error shows."""

    @property
    def is_history(self) -> bool:
        return self.kind not in ("nonlinear", "linear")

    @property
    def is_memory(self) -> bool:
        """Whether it is made from the agent's own earlier actions."""
        return self.kind in ("action", "surprise", "bias")


def batches(rows: slice, width: int) -> list[slice]:
    """These evenly spaced decisions, few enough at a time that `width` columns of them stay small."""
    count = len(range(rows.stop)[rows])
    pieces = -(-count // min(ROWS_AT_ONCE, max(CELLS_AT_ONCE // width, 1024)))
    span = -(-count // (pieces + pieces % 2 * (pieces > 1))) * rows.step
    return [slice(first, min(first + span, rows.stop), rows.step) for first in range(0, rows.stop, span)]


def columns(terms: list[Term], rows: Rows, length: int, precision: DTypeLike = float) -> FloatArray:
    """The terms' columns at these `length` decisions, stacked."""
    block = np.empty((sum(term.width for term in terms), length), precision)
    first = 0
    for term in terms:
        block[first : first + term.width] = term.build(rows)
        first += term.width
    return block


def input_terms(
    variables: Variables, strength: FloatArray, residual: FloatArray, suspects: BoolArray | None = None
) -> list[Term]:
    """Terms made from the inputs alone. `strength` ranks the variables; `residual` is the policy's.

    Among many variables, only the `suspects` are searched for products that predict them.
    """
    values = variables.values
    rows = sample_rows(values.shape[1], SAMPLE)
    sample = np.ascontiguousarray(values[:, rows])
    episodes = np.count_nonzero(~variables.follows)
    searched = suspects if suspects is not None and variables.is_wide else np.ones(len(values), dtype=bool)
    pairs = _pairs(variables, sample, strength, residual[:, rows], searched)
    terms = [_product(values, *pair) for pair in pairs]
    for index, series in enumerate(values):
        # With few episodes, a curve through a value that each holds fixed would only tell them apart.
        if (variables.moves[index] or episodes >= FEW_EPISODES) and (curve := _curve(series, (index,))):
            terms += [_product(values, index, index), curve]
        if variables.moves[index]:
            terms.append(lag_term("lag", (index,), variables, series[None]))
        if variables.per_action[index]:
            terms.append(_whole("linear", (index,), series[None]))
    return terms


def line_terms(variables: Variables, which: BoolArray) -> list[Term]:
    return [
        _whole("linear", (index,), variables.values[index, None]) for index in np.flatnonzero(which).tolist()
    ]


def score_terms(predictors: FloatArray) -> list[Term]:
    """Curves of a fitted policy's own scores, which mend a wrong link such as clipping or lapses."""
    # With no input left, a score varies only by rounding, and that follows the dropped input.
    return [curve for each in predictors if np.ptp(each) > FLAT and (curve := _curve(each, ()))]


def index_terms(variables: Variables, slopes: FloatArray) -> list[Term]:
    """A curve of each of these weighted sums of the variables, as a threshold on several inputs needs."""
    leading = np.abs(slopes) > 0.3 * np.abs(slopes).max(axis=1, keepdims=True)
    return [
        curve
        for index, flags in zip(standardize(slopes @ variables.values), leading, strict=True)
        if flags.any() and (curve := _curve(index, tuple(np.flatnonzero(flags).tolist())))
    ]


def lagged(term: Term, variables: Variables) -> Term:
    decisions = len(variables.follows)
    return lag_term("lag", term.parents, variables, columns([term], slice(0, decisions), decisions))


def _pairs(
    variables: Variables, sample: FloatArray, strength: FloatArray, residual: FloatArray, searched: BoolArray
) -> list[tuple[int, int]]:
    """The leading variables' pairs, and others whose product best predicts an input or the residual."""
    owner, count = variables.owner, len(sample)
    squares = sample**2 @ (sample**2).T
    # Indicators of one category are never on together, so their product is nothing new.
    binary = find_binary_columns(sample)
    useless = (owner[:, None] == owner) & np.outer(binary, binary) | (squares == 0)
    leading = np.sort(np.argsort(-strength, kind="stable")[:LEADING]).tolist()
    pairs = list(combinations(leading, 2))
    if count > LEADING:
        precision = np.linalg.inv(sample @ sample.T + 1e-6 * np.eye(count))
        targets = standardize(np.vstack([precision @ sample, residual])).astype(np.float32)
        single = sample.T.astype(np.float32, order="C")

        def fits(indices: IndexArray) -> FloatArray:
            best: FloatArray = np.zeros((count, count), "f")
            for index, target in zip(indices, targets[indices], strict=True):
                # Split by sign, the sum is two products of a matrix with its own transpose.
                up, down = (
                    single[own] * np.sqrt(np.abs(target[own, None])) for own in (target > 0, target < 0)
                )
                fit = (up.T @ up - down.T @ down) ** 2
                if index < count:
                    fit[index] = fit[:, index] = 0.0
                np.maximum(best, fit, out=best)
            return best

        wanted = np.append(np.flatnonzero(searched), np.arange(count, len(targets)))
        groups = np.array_split(wanted, -(-len(wanted) // TARGETS_AT_ONCE))
        best = reduce(np.maximum, threads.map_in_threads(fits, groups))
        best = np.triu(best / np.where(useless, np.inf, squares), 1)
        best[np.ix_(leading, leading)] = 0.0
        chosen = np.argsort(-best, axis=None)[: min(max(MORE_PRODUCTS, count), np.count_nonzero(best))]
        pairs += [divmod(int(flat), count) for flat in chosen]
    return [pair for pair in pairs if not useless[pair]]


def _product(values: FloatArray, first: int, second: int) -> Term:
    return Term("nonlinear", (first, second), 1, lambda rows: values[first, rows] * values[second, rows])


def lag_term(
    kind: Literal["lag", "action", "surprise"],
    parents: tuple[int, ...],
    variables: Variables,
    series: FloatArray,
) -> Term:
    return Term(kind, parents, len(series), lambda rows: variables.previous(series, rows))


def _whole(kind: Literal["bias", "linear"], parents: tuple[int, ...], series: FloatArray) -> Term:
    return Term(kind, parents, len(series), lambda rows: series[:, rows])


def _curve(series: FloatArray, parents: tuple[int, ...], fine: bool = False) -> Term | None:
    """A natural cubic spline of the series, less its straight line; None if it takes under three values."""
    sample = np.sort(series[sample_rows(len(series), SAMPLE if fine else SAMPLE // 3)])
    wanted, margin = (8 if parents and len(series) >= 1000 else 5), 0.025
    if fine:
        wanted, margin = int(np.clip(1.6 * len(series) ** (1 / 3), 8, 24)), 0.002
    knots = _distinct(sample, 1e-9)
    if len(knots) > wanted:
        places = _spaced(margin * len(sample), (1 - margin) * (len(sample) - 1), wanted)
        inner = _distinct(sample[places], 1e-3)
        knots = inner if len(inner) > 2 else knots[_spaced(0, len(knots) - 1, wanted)]
    if len(knots) < 3:
        return None

    def powers(points: FloatArray) -> FloatArray:
        block = np.empty((len(knots) + 2, len(points)))
        block[0], block[1] = 1.0, points
        beyond = np.subtract(points, knots[:, None], out=block[2:])
        np.maximum(beyond, 0.0, out=beyond)
        for row in beyond if len(points) > SAMPLE else [beyond]:
            row *= np.square(row)
        return block

    # Hastie, Tibshirani and Friedman (2009), equations 5.4 and 5.5.
    inverse = 1 / (knots[-1] - knots[:-1])
    mix = np.eye(len(knots), len(knots) + 2)
    mix[2:] *= inverse[:-1, None]
    mix[2:, -2], mix[2:, -1] = -inverse[-1], inverse[-1] - inverse[:-1]
    basis = mix @ powers(sample)
    moments = basis @ basis.T / len(sample)
    moments.flat[:: len(mix) + 1] += 1e-12 * moments.diagonal() + 1e-30
    mix = np.linalg.solve(np.linalg.cholesky(moments), mix)[2:]
    finer = None if fine else partial(_curve, series, parents, fine=True)
    return Term("nonlinear", parents, len(mix), lambda rows: mix @ powers(series[rows]), finer)


def _distinct(ordered: FloatArray, share: float) -> FloatArray:
    """Without values that exceed the one before by under this share of the range."""
    apart = np.ones(len(ordered), dtype=bool)
    np.greater(ordered[1:] - ordered[:-1], share * (ordered[-1] - ordered[0]), out=apart[1:])
    return ordered[apart]


@lru_cache
def _spaced(first: float, last: float, count: int) -> IndexArray:
    return np.linspace(first, last, count).astype(np.intp)
