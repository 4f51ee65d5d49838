"""Every input as a plain standardised series, whether it is shared by the actions or has a value for each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from polspace.data.dataset import BoolArray, Dataset, FloatArray, IndexArray
from polspace.data.sampling import sample_rows
from polspace.models.linear import LinearModel

SAMPLE = 3000
WIDE = 64
FEWEST_FOR_LAGS = 6


@dataclass(frozen=True)
class Variables:
    values: FloatArray
    """(variables, decisions), with mean 0 and variance 1 unless constant."""
    owner: IndexArray
    per_action: BoolArray
    follows: BoolArray
    """For each decision, whether the one before it is in the same episode."""
    echoes: BoolArray
    """Which variables are lags of the action."""

    @classmethod
    def of(cls, policy: LinearModel) -> Self:
        data = policy.dataset
        values, owner = policy.standardize_inputs()
        follows = np.diff(data.episode, prepend=-1) == 0
        echoes = np.append(data.action_lag_mask, np.zeros(len(owner) - len(data.columns), dtype=bool))
        return cls(values, owner, np.arange(len(owner)) >= len(data.columns), follows, echoes)

    @cached_property
    def moves(self) -> BoolArray:
        """Whether each variable ever changes within an episode."""
        return ((self.values[:, 1:] != self.values[:, :-1]) & self.follows[1:]).any(axis=1)

    @cached_property
    def _gram(self) -> FloatArray:
        return self.values @ self.values.T / self.values.shape[1] + 1e-10 * np.eye(len(self.values))

    @cached_property
    def _precision(self) -> FloatArray:
        return np.asarray(np.linalg.inv(self._gram), float)

    @cached_property
    def sample(self) -> FloatArray:
        return np.ascontiguousarray(self.values[:, sample_rows(len(self.follows), SAMPLE)])

    @property
    def is_wide(self) -> bool:
        """Whether there are too many variables to give each its own regression on the others."""
        return len(self.values) > WIDE

    def tried(self, terms: int) -> int:
        """How many tests these stand for. Among many variables, products are the pick of all pairs."""
        return max(terms, 1) * (len(self.values) ** 2 if self.is_wide else 1)

    def slopes(self, own: BoolArray, others: BoolArray) -> FloatArray:
        """(own, variables): of the regression of the `own` variables on the `others`."""
        slopes = np.zeros((own.sum(), len(own)))
        if self.is_wide and (own ^ others).all():
            slopes[:, others] = -np.linalg.solve(
                self._precision[own][:, own], self._precision[own][:, others]
            )
        else:
            gram = self._gram[others]
            slopes[:, others] = np.linalg.solve(gram[:, others], gram[:, own]).T
        return slopes

    def previous(self, series: FloatArray, rows: slice | IndexArray) -> FloatArray:
        """Each of these decisions' previous value; 0 at the start of an episode."""
        if not isinstance(rows, slice):
            return series[..., rows - 1] * self.follows[rows]
        if rows.start:
            return series[..., rows.start - 1 : rows.stop - 1 : rows.step] * self.follows[rows]
        return self.previous(series, np.arange(rows.stop)[rows])


def brief_echoes(data: Dataset, features: list[int]) -> BoolArray:
    """Which features are lags of the action, in episodes too short to tell that from a bias of each one."""
    if data.row_count >= FEWEST_FOR_LAGS * data.episode_count:
        return np.zeros(len(features), dtype=bool)
    echoes = data.action_lag_mask
    return np.array([echoes[list(data.features[index].columns)].any() for index in features])
