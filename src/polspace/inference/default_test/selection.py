"""Forward selection of terms in a weighted least-squares problem, by sweeps of its cross-products."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from scipy import special

from polspace.data.dataset import FloatArray, IndexArray
from polspace.data.reduction import sum_terms
from polspace.data.sampling import sample_rows
from polspace.inference.default_test.terms import Term, batches, columns
from polspace.parallel import threads

ENTRY_LEVEL = 0.01
SPENT = 1e-10
"""A direction with less than this share of a column's sum of squares left is rounding."""


class Regression:
    """Targets regressed on a constant, on base columns and on whichever terms have been added."""

    def __init__(self, gram: FloatArray, terms: list[Term], base: int, rows: int) -> None:
        self._original = np.maximum(np.diag(gram), 1e-300)
        self._gram = gram / np.sqrt(self._original) / np.sqrt(self._original)[:, None]
        edges = base + np.cumsum([0, *(term.width for term in terms)])
        self._places = {term: np.arange(*edges[index : index + 2]) for index, term in enumerate(terms)}
        self._targets = slice(edges[-1], None)
        self.residual_dof = rows
        self._sweep(np.arange(base))

    @classmethod
    def of(
        cls,
        base: FloatArray,
        terms: list[Term],
        targets: FloatArray,
        weight: FloatArray | None = None,
        most: int | None = None,
    ) -> Self:
        """On at most `most` evenly spaced decisions. Those of weight 0 do not count."""
        size = 1 + len(base) + sum(term.width for term in terms) + len(targets)
        root = np.ones(targets.shape[1]) if weight is None else np.sqrt(weight)
        sample = sample_rows(len(root), most or len(root))

        def products(rows: slice) -> FloatArray:
            length = len(root[rows])
            block = np.vstack(
                [np.ones(length), base[:, rows], columns(terms, rows, length), targets[:, rows]]
            )
            block *= root[rows]
            return block @ block.T

        gram = sum_terms(threads.map_in_threads(products, batches(sample, size)))
        return cls(gram, terms, 1 + len(base), int(np.count_nonzero(root[sample])))

    @property
    def unexplained(self) -> FloatArray:
        """The targets' residual cross-products."""
        scale = np.sqrt(self._original[self._targets])
        return self._gram[self._targets, self._targets] * np.outer(scale, scale)

    def _sweep(self, places: IndexArray) -> None:
        spread, axes = np.linalg.eigh(self._gram[np.ix_(places, places)])
        alive = spread > SPENT
        factor = self._gram[:, places] @ (axes[:, alive] / np.sqrt(spread[alive]))
        self._gram -= factor @ factor.T
        self.residual_dof -= int(alive.sum())

    def add(self, terms: Iterable[Term]) -> None:
        for term in terms:
            self._sweep(self._places[term])

    def forward(
        self, terms: list[Term], most_columns: int, known_noise: bool, level: float = ENTRY_LEVEL
    ) -> list[Term]:
        """Add in turn the significant term with the best AIC. With `known_noise` its variance is 1."""
        chosen: list[Term] = []
        while terms := [term for term in terms if term.width <= most_columns and term not in chosen]:
            statistic, dof = self._scores(terms, known_noise)
            merit = np.where(statistic > special.chdtri(dof, level), statistic - 2 * dof, -np.inf)
            if merit.max() == -np.inf:
                break
            chosen.append(terms[int(merit.argmax())])
            self.add(chosen[-1:])
            most_columns -= chosen[-1].width
        return chosen

    def _scores(self, terms: list[Term], known_noise: bool) -> tuple[FloatArray, FloatArray]:
        if known_noise:
            whiten = np.diag(np.sqrt(self._original[self._targets]))
        else:
            spread, axes = np.linalg.eigh(self._gram[self._targets, self._targets])
            whiten = axes[:, spread > SPENT] * np.sqrt(max(self.residual_dof, 0) / spread[spread > SPENT])
        pull = self._gram[:, self._targets] @ whiten
        widths = np.array([term.width for term in terms])
        statistic = np.zeros(len(terms))
        for width in set(widths.tolist()):
            group = np.flatnonzero(widths == width)
            places = np.array([self._places[terms[index]] for index in group])
            spread = self._gram[places[:, :, None], places[:, None]] + 10 * SPENT * np.eye(width)
            statistic[group] = (pull[places] * np.linalg.solve(spread, pull[places])).sum(axis=(1, 2))
        return statistic, widths * float(max(whiten.shape[1], 1))
