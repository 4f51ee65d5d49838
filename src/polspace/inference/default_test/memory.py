"""Terms for an agent's own past: its last action, and what its errors have in common over time."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from polspace.data.dataset import FloatArray
from polspace.inference.default_test.terms import Rows, Term, lag_term
from polspace.inference.default_test.variables import Variables
from polspace.models.components import IrlsTerms
from polspace.models.design_matrix import standardize

MEMORIES = (12, 50, 250)
"""How many decisions a drifting bias is averaged over."""
FINER_MEMORIES = (1, 2, 3, 5, 8, 13, 21, 34, 60, 120, 250)
PRIOR = 2.0
"""A bias is shrunk as if so many more errors had been 0."""
FINER_PRIORS = (0.3, 10.0)


class _Errors:
    """Sums of the errors that came before each decision, within its episode."""

    def __init__(self, variables: Variables, working: IrlsTerms) -> None:
        self._steps = np.arange(len(variables.follows))
        self._age = self._steps - np.maximum.accumulate(self._steps * ~variables.follows)
        self._earlier = np.cumsum(working.residual, axis=1) - working.residual
        self.oldest = int(self._age.max())

    def _mean(self, newest: int, oldest: int, prior: float, rows: Rows) -> FloatArray:
        steps, near, far = self._steps[rows], *(np.minimum(self._age[rows], end) for end in (newest, oldest))
        sums = self._earlier.take(steps - near, axis=1) - self._earlier.take(steps - far, axis=1)
        return sums / (far - near + prior)

    def term(self, newest: int, oldest: int, prior: float = PRIOR) -> Term:
        """Their mean, over those more than `newest` and at most `oldest` steps back."""
        return Term("bias", (), len(self._earlier), partial(self._mean, newest, oldest, prior))


def history_terms(variables: Variables, working: IrlsTerms) -> Iterator[Term]:
    """The last action, how unexpected it was, and the agent's recent bias."""
    if not variables.follows.any():
        return
    yield lag_term("action", (), variables, standardize(working.action))
    yield lag_term("surprise", (), variables, working.residual)
    errors = _Errors(variables, working)
    for memory in (*(memory for memory in MEMORIES if memory < errors.oldest / 2), errors.oldest):
        yield errors.term(0, memory)


def finer_history_terms(variables: Variables, working: IrlsTerms) -> list[Term]:
    """With the usual ones, these follow a memory that fades in any smooth way."""
    errors = _Errors(variables, working)
    bands = [errors.term(near, far, 1.0) for near, far in pairwise(FINER_MEMORIES) if near < errors.oldest]
    return bands + [errors.term(0, errors.oldest, prior) for prior in FINER_PRIORS if bands]
