"""The rank decomposition of a model's parameters, and the linear constraints that remove features."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import numpy as np

from polspace.data.dataset import FloatArray, IndexArray

RANK_TOLERANCE = 1e-10
"""A column is aliased if the other columns leave less than this fraction of its variance unexplained."""
ALIAS_TOLERANCE = 1e-5
"""Smaller coefficients in a linear dependency are rounding error."""
COLLINEAR_R_SQUARED = 0.8
"""A feature is collinear if the other features explain this fraction of its variance."""


class RankDecomposition:
    """A maximal linearly independent subset of a model's parameters. The aliased parameters are fixed at 0.

    Args:
        gram: The information matrix of a policy that ignores its inputs, of shape (parameter_count,
            parameter_count).
        feature_indices: The feature index of each parameter; −1 for the constant.

    Attributes:
        independent_indices: The indices of the independent parameters, of shape (rank,).
        feature_indices: Their feature indices.
        gram: Their block of the argument `gram`, of shape (rank, rank).
        inverse: The inverse of that block.
    """

    def __init__(self, gram: FloatArray, feature_indices: IndexArray) -> None:
        diagonal = np.diag(gram)
        nonzero_indices = np.flatnonzero(diagonal > RANK_TOLERANCE**2 * diagonal.max(initial=0.0))
        scale = np.sqrt(diagonal[nonzero_indices])
        correlation = gram[nonzero_indices[:, None], nonzero_indices] / np.outer(scale, scale)
        independent, inverse = _select_independent_columns(correlation)
        is_aliased = np.ones(len(nonzero_indices), dtype=bool)
        is_aliased[independent] = False

        self.independent_indices: IndexArray = nonzero_indices[independent]
        self.feature_indices: IndexArray = feature_indices[self.independent_indices]
        self.gram: FloatArray = gram[self.independent_indices[:, None], self.independent_indices]
        self._scale = scale[independent]
        self.inverse: FloatArray = inverse / np.outer(self._scale, self._scale)
        self._identity = np.eye(len(self.independent_indices))
        self._indices_by_feature: dict[int, list[int]] = {}
        for index, feature in enumerate(self.feature_indices.tolist()):
            self._indices_by_feature.setdefault(feature, []).append(index)
        self._aliased_feature_indices = feature_indices[nonzero_indices[is_aliased]]
        self._alias_coefficients = inverse @ correlation[independent][:, is_aliased]

    def build_constraint(self, dropped: Collection[int]) -> FloatArray:
        """Return the matrix C for which C′θ = 0 defines the model without the `dropped` feature indices.

        The shape is (rank, constraint_count), where constraint_count is the decrease in rank.
        """
        dropped_indices = [
            index for feature in dropped for index in self._indices_by_feature.get(feature, ())
        ]
        constraint = self._identity.take(dropped_indices, axis=1)
        if not (self._alias_coefficients.size and dropped_indices):
            return constraint
        # An aliased column that remains in the model spans a combination of the dropped columns.
        spanned = self._alias_coefficients[
            np.ix_(
                dropped_indices,
                [feature_index not in dropped for feature_index in self._aliased_feature_indices.tolist()],
            )
        ]
        directions, singular_values, _ = np.linalg.svd(spanned)
        return (constraint * self._scale[dropped_indices]) @ directions[
            :, np.count_nonzero(singular_values > ALIAS_TOLERANCE) :
        ]

    def find_aliased_features(self, feature: int) -> set[int]:
        """Return the feature indices, and −1 for the constant, that are in a linear dependency with
        `feature`.
        """
        is_nonzero = np.abs(self._alias_coefficients) > ALIAS_TOLERANCE
        is_shared_dependency = is_nonzero[self.feature_indices == feature].any(axis=0) | (
            self._aliased_feature_indices == feature
        )
        feature_indices = {
            *self.feature_indices[is_nonzero[:, is_shared_dependency].any(axis=1)],
            *self._aliased_feature_indices[is_shared_dependency],
        }
        return {int(index) for index in feature_indices} - {feature}

    @cached_property
    def _collinear_features(self) -> set[int]:
        """The features with a variance inflation factor above 1 / (1 − COLLINEAR_R_SQUARED)."""
        return set(
            self.feature_indices[
                np.diag(self.inverse) * np.diag(self.gram) * (1 - COLLINEAR_R_SQUARED) > 1
            ].tolist()
        )

    def find_collinear_features(self, feature: int, min_r_squared: float = COLLINEAR_R_SQUARED) -> set[int]:
        """Return the main predictors of `feature`, if the other features reach `min_r_squared` for it.

        For a feature of several columns, R² = 1 − 1/λ with λ the largest eigenvalue of its variance inflation
        matrix. A main predictor has over 0.3 times the largest standardised coefficient.
        """
        if feature not in self._collinear_features:
            return set()
        indices = np.flatnonzero(self.feature_indices == feature)
        root = np.linalg.cholesky(self.gram[np.ix_(indices, indices)])
        inflation, directions = np.linalg.eigh(root.T @ self.inverse[np.ix_(indices, indices)] @ root)
        if inflation[-1] * (1 - min_r_squared) <= 1:
            return set()
        contributions = np.abs(self.inverse[:, indices] @ root @ directions[:, -1]) * self._scale
        contributions[(self.feature_indices == feature) | (self.feature_indices < 0)] = 0.0
        return set(self.feature_indices[contributions > 0.3 * contributions.max()].tolist())


def _select_independent_columns(correlation: FloatArray) -> tuple[IndexArray, FloatArray]:
    """Return the indices of a maximal independent set of columns, and their inverse correlation matrix."""
    column_count = len(correlation)
    try:
        inverse = np.asarray(np.linalg.inv(correlation), float)
        if ((np.diag(inverse) > 0.5) & (np.diag(inverse) < 1 / RANK_TOLERANCE)).all():
            return np.arange(column_count), inverse
    except np.linalg.LinAlgError:
        pass
    # Pivoted Cholesky decomposition. The tie-breaker selects the first of two equal columns.
    factor = np.zeros((column_count, column_count))
    residual_variance = np.ones(column_count)
    tie_breaker = 1 - 1e-9 * np.arange(column_count)
    pivots: list[int] = []
    while residual_variance[pivot := int(np.argmax(residual_variance * tie_breaker))] > RANK_TOLERANCE:
        factor_rows = factor[: len(pivots)]
        factor[len(pivots)] = (correlation[pivot] - factor_rows[:, pivot] @ factor_rows) / np.sqrt(
            residual_variance[pivot]
        )
        residual_variance -= factor[len(pivots)] ** 2
        pivots.append(pivot)
    independent = np.sort(pivots)
    return independent, np.linalg.inv(correlation[np.ix_(independent, independent)])


class Hypotheses:
    """Several linear hypotheses C′θ = 0, each rescaled so that its contrasts have the identity covariance.

    Args:
        constraints: For each hypothesis, C of shape (parameter_count, constraint_count).
        covariance: The covariance of θ, of shape (parameter_count, parameter_count).

    Attributes:
        ranks: The number of contrasts of each hypothesis.
        hypothesis_indices: The hypothesis of each contrast, of shape (contrast_count,).
        membership: Indicators of shape (hypothesis_count, contrast_count). A product with this matrix sums
            over the contrasts of each hypothesis.
        contrasts: The stacked, rescaled C′, of shape (contrast_count, parameter_count).
        shifts: `contrasts @ covariance`: the change in the constrained maximum per unit of each contrast.
    """

    def __init__(self, constraints: Sequence[FloatArray], covariance: FloatArray) -> None:
        self.ranks: IndexArray = np.array([constraint.shape[1] for constraint in constraints], dtype=np.intp)
        self.hypothesis_indices: IndexArray = np.repeat(np.arange(len(constraints)), self.ranks)
        self.membership: FloatArray = (
            self.hypothesis_indices == np.arange(len(constraints))[:, None]
        ).astype(float)
        self.contrasts: FloatArray = np.concatenate([constraint.T for constraint in constraints])
        self.shifts: FloatArray = self.contrasts @ covariance
        for _, indices in self.group_by_rank():
            eigenvalues, eigenvectors = np.linalg.eigh(self.shifts[indices] @ self.contrasts[indices].mT)
            whitening = (
                eigenvectors.mT / np.sqrt(np.maximum(eigenvalues, 1e-15 * eigenvalues[:, -1:]))[..., None]
            )
            self.contrasts[indices] = whitening @ self.contrasts[indices]
            self.shifts[indices] = whitening @ self.shifts[indices]

    def group_by_rank(self) -> Iterator[tuple[IndexArray, IndexArray]]:
        """Group the hypotheses by nonzero rank, for batched linear algebra.

        Yields:
            The hypothesis indices, of shape (group_size,), and their contrast indices, (group_size, rank).
        """
        first_contrast_indices = np.cumsum(self.ranks) - self.ranks
        for rank in set(self.ranks.tolist()) - {0}:
            group = np.flatnonzero(self.ranks == rank)
            yield group, first_contrast_indices[group, None] + np.arange(rank)

    def project_parameters(self, theta: FloatArray) -> FloatArray:
        """Return θ − ΣC·C′θ for each hypothesis, where Σ is the covariance and C′ΣC = I.

        That is the constrained maximum of a quadratic log-likelihood whose unconstrained maximum is `theta`.

        Args:
            theta: Shape (parameter_count, output_count).

        Returns:
            Shape (hypothesis_count, parameter_count, output_count).
        """
        corrections = self.membership[:, None, :] * (self.contrasts @ theta).T
        corrections = corrections.reshape(len(corrections) * theta.shape[1], len(self.shifts)) @ self.shifts
        return theta - corrections.reshape(len(self.ranks), *theta.T.shape).mT
