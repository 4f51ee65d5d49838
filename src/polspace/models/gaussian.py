"""The linear Gaussian model. One matrix of cross-products gives the fit of every subset of features."""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from polspace.data.dataset import ContinuousAction, Dataset, FloatArray, IndexArray
from polspace.data.reduction import Moments, compute_block_moments_by_index, stack_block_moments
from polspace.errors import NoEvidenceError
from polspace.models.components import (
    CONSTANT,
    IrlsTerms,
    RestrictedFits,
    WeightTable,
    create_too_few_rows_error,
)
from polspace.models.design_matrix import DesignMatrix, Scaling
from polspace.models.families.gaussian import MIN_RELATIVE_VARIANCE, compute_profile_log_likelihood
from polspace.models.rank import RANK_TOLERANCE, Hypotheses, RankDecomposition


class GaussianComponent:
    """Multivariate linear regression: action ~ N(θ′x, Σ), with a full covariance matrix Σ.

    The class implements `FittedComponent` and `ShrinkableComponent`. The estimate is θ = (XX′)⁻¹XY′, and its
    likelihood ratio is −n·log of Wilks' Λ (Anderson, 2003, An Introduction to Multivariate Statistical
    Analysis, chapter 8).

    Args:
        design: The standardised inputs and actions.
        action: The continuous action.
        feature_indices: The feature index of each design column; −1 for the constant.

    Raises:
        NoEvidenceError: An action column is constant, or there are too few rows.
    """

    family = "gaussian"

    def __init__(self, design: DesignMatrix, action: ContinuousAction, feature_indices: IndexArray) -> None:
        self._design = design
        self._action_names = action.names
        self._feature_indices = feature_indices
        row_count, input_count = design.row_count, design.input_count
        for name, is_varying in zip(action.names, design.is_varying[input_count:], strict=True):
            if not is_varying:
                raise NoEvidenceError(f"The action '{name}' never varies. Leave it out of `action`.")
        gram = row_count * design.moments[:input_count, :input_count]
        gram[0] *= design.log.sample.has_constant
        self.rank_decomposition = RankDecomposition(gram, feature_indices)

        cross_products = row_count * design.moments[self.rank_decomposition.independent_indices, input_count:]
        self.covariance = self.rank_decomposition.inverse
        self.theta = np.linalg.solve(self.rank_decomposition.gram, cross_products)
        action_products = row_count * design.moments[input_count:, input_count:]
        # Action columns that are linear combinations of others add no dimension.
        eigenvalues, eigenvectors = np.linalg.eigh(action_products)
        eigenvectors = eigenvectors[:, eigenvalues > RANK_TOLERANCE * row_count]
        residual_squares, rotation = np.linalg.eigh(
            eigenvectors.T @ (action_products - cross_products.T @ self.theta) @ eigenvectors
        )
        eigenvectors = eigenvectors @ rotation

        self.residual_dof = float(row_count - len(cross_products) - len(residual_squares) + 1)
        if self.residual_dof < 3:
            raise create_too_few_rows_error(row_count, input_count - 1)
        self.converged = True
        self.is_separated = bool(residual_squares[0] <= MIN_RELATIVE_VARIANCE * row_count)
        residual_squares = np.maximum(residual_squares, MIN_RELATIVE_VARIANCE * row_count)
        self.noise = (eigenvectors * residual_squares) @ eigenvectors.T / self.residual_dof
        self.output_count = len(residual_squares)
        self._whitening = eigenvectors * np.sqrt(self.residual_dof / residual_squares)
        log_scale_determinant = np.linalg.slogdet(
            design.scale[input_count:] ** 2 * eigenvectors.T @ eigenvectors
        )[1]
        self.log_likelihood = float(
            compute_profile_log_likelihood(residual_squares / row_count, row_count)
            - row_count / 2 * log_scale_determinant
        )

    def fit_restricted(self, dropped: Sequence[Collection[int]]) -> RestrictedFits:
        """See `FittedComponent`. `studentised` is the Lawley–Hotelling trace, residual_dof·tr(E⁻¹H)."""
        hypotheses = Hypotheses(
            [self.rank_decomposition.build_constraint(features) for features in dropped], self.covariance
        )
        scores = hypotheses.contrasts @ self.theta @ self._whitening
        lr_statistic = np.zeros(len(dropped))
        for group, indices in hypotheses.group_by_rank():
            # λ = n·log det(I + E⁻¹H), with the residual cross-products E and the hypothesis cross-products H.
            eigenvalues = np.linalg.svd(scores[indices], compute_uv=False) ** 2 / self.residual_dof
            lr_statistic[group] = self._design.row_count * np.log1p(eigenvalues).sum(axis=1)
        studentised = hypotheses.membership @ (scores**2).sum(axis=1)
        converged = np.ones(len(dropped), dtype=bool)
        return RestrictedFits(
            hypotheses, hypotheses.project_parameters(self.theta), lr_statistic, studentised, converged
        )

    def compute_predictors(self, theta: FloatArray) -> FloatArray:
        """Return the standardised mean for a stack of parameters: (fit_count, action_count, row_count)."""
        padded = np.zeros((len(theta), theta.shape[2], self._design.input_count))
        padded[..., self.rank_decomposition.independent_indices] = theta.mT
        return (padded.reshape(-1, self._design.input_count) @ self._design.inputs).reshape(
            *padded.shape[:2], -1
        )

    def compute_block_moments(self, edges: IndexArray) -> tuple[FloatArray, FloatArray]:
        """See `Estimate`."""
        design = self._design
        residual_transform = np.zeros((len(design.moments), self.output_count))
        (
            residual_transform[self.rank_decomposition.independent_indices],
            residual_transform[design.input_count :],
        ) = (
            -self.theta @ self._whitening,
            self._whitening,
        )
        if design.log is design.log.sample:
            return _compute_moments(
                design.matrix, self.rank_decomposition.independent_indices, residual_transform, edges.tolist()
            )
        compute_moments = partial(
            _compute_chunk_moments,
            design.scaling,
            self.rank_decomposition.independent_indices,
            residual_transform,
            edges,
        )
        return stack_block_moments(design.log.map_reduce(compute_moments))

    def compute_irls_terms(self, theta: FloatArray) -> IrlsTerms:
        """Return the residuals at `theta`. All weights are 1."""
        action = self._design.actions
        residual = action - self.compute_predictors(theta[None])[0]
        return IrlsTerms(action, residual, np.ones(action.shape[1]), self._whitening.T @ residual)

    def compute_effect_metric(self) -> FloatArray:
        """Return the inputs' second moments, so that an effect is a standardised regression weight."""
        return self.rank_decomposition.gram / self._design.row_count

    def compute_weights(self, columns: Sequence[str]) -> WeightTable:
        """See `FittedComponent`."""
        design, independent_indices = self._design, self.rank_decomposition.independent_indices
        transform = design.build_user_unit_transform()[np.ix_(independent_indices, independent_indices)]
        scale = design.scale[design.input_count :]
        value = transform @ self.theta * scale
        value[independent_indices == 0] += design.center[design.input_count :]
        variance = np.outer(
            (transform @ self.covariance * transform).sum(axis=1), np.diag(self.noise) * scale**2
        )
        names = (CONSTANT, *columns)
        return WeightTable(
            feature_indices=np.repeat(self.rank_decomposition.feature_indices, len(self._action_names)),
            column=[names[index] for index in independent_indices for _ in self._action_names],
            action=self._action_names * len(independent_indices),
            value=value.ravel(),
            error=np.sqrt(variance).ravel(),
        )

    def build_prior(self, prior_std: FloatArray) -> tuple[FloatArray, IndexArray]:
        """See `ShrinkableComponent`."""
        return np.diag(prior_std), self._feature_indices

    def find_posterior_mode(
        self, root: FloatArray, variance: float, start: FloatArray | None
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """See `ShrinkableComponent`. The prior is proportional to Σ, so the outputs are solved separately."""
        design, directions = self._design, root * variance**0.5
        moments = design.row_count * directions.T @ design.moments[: design.input_count]
        information = moments[:, : design.input_count] @ directions
        ridge = 1 + RANK_TOLERANCE * np.diag(information)
        point = np.linalg.solve(information + np.diag(ridge), moments[:, design.input_count :])
        return directions @ point, point @ self._whitening, information + np.diag(ridge - 1)

    def convert_to_user_units(self, theta: FloatArray) -> FloatArray:
        """See `ShrinkableComponent`."""
        design = self._design
        weights = design.build_user_unit_transform() @ theta * design.scale[design.input_count :]
        weights[0] += design.center[design.input_count :]
        return weights.T


def _compute_moments(
    matrix: FloatArray, independent_indices: IndexArray, residual_transform: FloatArray, edges: list[int]
) -> Moments:
    """Return each block's score and information. `residual_transform` maps `matrix` to white residuals."""
    scores, information = [], []
    for start, stop in pairwise(edges):
        block = matrix[:, start:stop]
        scores.append(block @ (block.T @ residual_transform))
        information.append(block @ block.T)
    return np.array(scores)[:, independent_indices], np.array(information)[
        :, independent_indices[:, None], independent_indices
    ]


def _compute_chunk_moments(
    scaling: Scaling,
    independent_indices: IndexArray,
    residual_transform: FloatArray,
    edges: IndexArray,
    dataset: Dataset,
    first_row_index: int,
) -> dict[int, Moments]:
    return compute_block_moments_by_index(
        partial(_compute_moments, scaling(dataset), independent_indices, residual_transform),
        edges - first_row_index,
        dataset.row_count,
    )
