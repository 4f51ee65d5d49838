"""The interface that the simplified and combinatorial rules need from a linear or neural model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from polspace.data.dataset import BoolArray, Dataset, FloatArray, IndexArray
from polspace.models.components import RestrictedFits


@dataclass(frozen=True)
class LikelihoodRatios:
    """Likelihood ratios of the full model against restricted models. Each array has the shape (set_count,).

    Attributes:
        statistic: 2·(full log-likelihood − restricted log-likelihood).
        studentised: The statistic with a small-sample correction; see `RestrictedFits`.
        dof: The number of independent parameters that each restriction removes.
        converged: Whether each fit converged.
        components: The fits of each action component. Empty for a neural model.
    """

    statistic: FloatArray
    studentised: FloatArray
    dof: IndexArray
    converged: BoolArray
    components: tuple[RestrictedFits, ...] = ()


class PolicyModel(Protocol):
    """A model fitted with all features. Features are identified by their index in `dataset.features`."""

    dataset: Dataset

    @property
    def log_likelihood(self) -> float:
        """The maximum log-likelihood of the full model."""

    def fit_restricted(self, dropped: Sequence[Collection[int]]) -> LikelihoodRatios:
        """Refit the model without each set of feature indices in `dropped`."""

    def count_dof(self, dropped: Collection[int]) -> int:
        """Return the number of independent parameters that are removed with the `dropped` feature indices."""

    def estimate_losses(self, dropped: Sequence[Collection[int]]) -> FloatArray:
        """Score the importance of each set in `dropped` without a refit. Only the order is meaningful."""
