"""One pass that measures every candidate term against every feature, so that few features need a refit."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy import special

from polspace.data.dataset import BoolArray, FloatArray
from polspace.data.reduction import sum_terms
from polspace.inference.default_test.selection import ENTRY_LEVEL
from polspace.inference.default_test.terms import Term, batches, columns
from polspace.inference.default_test.variables import Variables
from polspace.models.components import IrlsTerms
from polspace.models.rank import Hypotheses
from polspace.parallel import threads

SAFETY = 2.0
"""Terms are measured one at a time, and together they can explain more than the sum of their shares."""
BY_CHANCE = 0.1
FAINT_MARGIN = 4.0
"""In standard errors of the sample."""


@dataclass(frozen=True)
class Screen:
    overlap: FloatArray
    """(features, terms): the share of the feature's variance that it explains; NaN if made from it."""
    misfit: FloatArray
    """For each term, the score statistic for adding it to the full policy."""
    dof: FloatArray
    stride: int
    margin: FloatArray
    """For each feature, how far the root of an overlap may be from its value on all the decisions."""
    real: BoolArray
    """(features, terms): it predicts the feature or the action better than any would by chance."""
    wide: bool

    @classmethod
    def of(
        cls,
        variables: Variables,
        terms: list[Term],
        allowed: BoolArray,
        working: IrlsTerms,
        owns: BoolArray,
        stride: int,
    ) -> Self:
        """Look at every `stride`-th decision. Each row of `owns` marks a feature's variables; that row of
        `allowed` the terms that are made without them."""
        count, decisions = variables.values.shape
        widths = np.array([term.width for term in terms], dtype=np.intp)

        def products(rows: slice) -> tuple[FloatArray, FloatArray, FloatArray]:
            root = np.sqrt(working.weight[rows])
            base = np.vstack([root, variables.values[:, rows] * root, working.score[:, rows] / root])
            # Single precision is ample for a bound, and halves the time.
            block = columns(terms, rows, len(root), np.float32)
            block *= root.astype(np.float32)
            cross, squares = block @ base.T.astype(np.float32), np.vecdot(block, block)
            return (base @ base.T)[:, : 1 + count], cross.astype(float), squares.astype(float)

        known, cross, squares = sum_terms(
            threads.map_in_threads(products, batches(slice(0, decisions, stride), widths.sum() + count))
        )
        gram, linear = known[: 1 + count], cross[:, : 1 + count]
        covariance = np.linalg.inv(gram + np.diag(1e-9 * np.diag(gram) + 1e-12 * gram[0, 0]))
        slopes = linear @ covariance
        novel = np.maximum(squares - np.vecdot(slopes, linear), 1e-5 * squares + 1e-300)
        misfit = ((cross[:, 1 + count :] - slopes @ known[1 + count :].T) ** 2).sum(axis=1) / novel
        identity = np.eye(1 + count)[:, 1:]
        own = Hypotheses([identity[:, flags] for flags in owns], covariance)
        shared = own.membership @ (own.contrasts @ slopes.T) ** 2
        in_term = partial(np.add.reduceat, indices=np.cumsum(widths) - widths, axis=-1)
        overlap = np.where(allowed, np.minimum(in_term(shared / (shared + novel)), 1.0), np.nan)

        # A sample that holds too little of a rare feature says nothing about it.
        spread = np.diag(gram)[1:] / gram[0, 0] - (gram[0, 1:] / gram[0, 0]) ** 2
        margin = np.where(owns @ (spread < 0.1) & (stride > 1), np.inf, 3 * ((stride - 1) / decisions) ** 0.5)
        misfit, dof = in_term(misfit), np.asarray(widths * len(working.score), float)
        # The few terms of memory are no pick among many.
        level = BY_CHANCE / np.where(
            [term.is_memory for term in terms], len(terms), variables.tried(len(terms))
        )
        bars = np.array([special.chdtri(size * widths, level) for size in np.unique(owns.sum(axis=1))])
        bars = bars[np.unique(owns.sum(axis=1), return_inverse=True)[1]] * stride / decisions
        real = allowed & ((misfit > special.chdtri(dof, level)) | (overlap > bars))
        return cls(overlap, misfit, dof, stride, margin, real, variables.is_wide)

    def relevance(self, statistic: FloatArray) -> FloatArray:
        """(features, terms): the most that a term could score without the feature, over its entry bar."""
        largest = (np.sqrt(self.misfit) + np.sqrt(self.overlap * statistic[:, None] / self.stride)) ** 2
        return np.nan_to_num(largest / special.chdtri(self.dof, ENTRY_LEVEL))

    def least_statistic(self, statistic: FloatArray) -> FloatArray:
        """What is left of each statistic, at the least, if all the relevant terms join the policy.

        This is the omitted-variable bound of Cinelli and Hazlett (2020).
        """
        # Among thousands of terms, dozens look relevant by chance. What those lend a feature cancels out.
        relevant = (self.relevance(statistic) > 1) & (self.real | (not self.wide))
        each = np.where(relevant, np.sqrt(self.overlap) + self.margin[:, None], 0.0) ** 2
        overlap = np.minimum(SAFETY * each.sum(axis=1) + self.margin**2, 1.0)
        left = np.sqrt(statistic * (1 - overlap)) - np.sqrt(overlap * (relevant @ self.misfit) * self.stride)
        return np.maximum(left, 0.0) ** 2

    def least_in_whole(self, statistic: FloatArray, screened: int, decisions: int) -> FloatArray:
        """The same for statistics of a long log, of whose decisions only some were screened.

        A term that the sample shows to predict either the feature or the action may do both in the whole. One
        that does neither can lend the feature only the product of two invisible effects.
        """
        shares = self.real * (np.sqrt(np.nan_to_num(self.overlap)) + FAINT_MARGIN / screened**0.5)
        lent = shares @ (np.sqrt(self.misfit) + FAINT_MARGIN) * (decisions / screened) ** 0.5
        own = np.sqrt(statistic * np.maximum(1 - SAFETY * (shares**2).sum(axis=1), 0.0))
        return np.maximum(own - lent, 0.0) ** 2
