"""Which inputs a network needs. Small networks fit sooner and better, and the score test checks the rest."""

import numpy as np

from polspace.data.dataset import BoolArray, FloatArray
from polspace.inference.default_test.selection import Regression
from polspace.inference.default_test.terms import Term, line_terms
from polspace.inference.default_test.variables import Variables

SAMPLE = 4000
MOST_COLUMNS = 80
LEVEL = 0.02
"""For all the terms together."""


def predictors(
    variables: Variables,
    terms: list[Term],
    targets: FloatArray,
    allowed: BoolArray,
    lines_given: bool = False,
) -> set[int]:
    """The features behind the lines and `terms` of the `allowed` variables that predict `targets`."""
    terms = [term for term in terms if allowed[list(term.parents)].all()]
    base = variables.values[allowed & lines_given]
    if not lines_given:
        terms += line_terms(variables, allowed)
    if not terms:
        return set()
    regression = Regression.of(base, terms, targets, most=SAMPLE)
    rows = regression.residual_dof
    if lines_given:
        regression.residual_dof = int(rows / _redundancy(targets, len(variables.follows) / rows))
    chosen = regression.forward(terms, min(MOST_COLUMNS, rows // 8), False, LEVEL / len(terms))
    return {int(variables.owner[parent]) for term in chosen for parent in term.parents}


def _redundancy(series: FloatArray, stride: float) -> float:
    """How many decisions equal one independent one, against a curve of inputs that are as slow."""
    lag = max(round(stride), 1)
    persistence = np.clip(np.vdot(series[:, lag:], series[:, :-lag]) / np.vdot(series, series), 0, 0.98) ** 3
    return float((1 + persistence) / (1 - persistence))
