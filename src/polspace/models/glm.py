"""A linear model for any `Family`, fitted by Newton's method (iteratively reweighted least squares).

The parameter vector holds the intercepts of all predictors, then each slope vector in turn. It is expressed
on the standardised design matrix, and the intercepts are offsets from the family's initial intercept.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement, pairwise
from typing import Any, NamedTuple

import numpy as np

from polspace.data.dataset import ContinuousAction, Dataset, FloatArray, IndexArray
from polspace.data.reduction import (
    Moments,
    call_likelihood_method,
    compute_block_moments_by_index,
    stack_block_moments,
)
from polspace.errors import InputError
from polspace.models.components import (
    CONSTANT,
    IrlsTerms,
    RestrictedFits,
    WeightTable,
    create_too_few_rows_error,
)
from polspace.models.design_matrix import DesignMatrix, Scaling
from polspace.models.families.base import (
    Family,
    PredictorLayout,
    compute_dense_derivatives,
    get_predictor_layout,
)
from polspace.models.rank import Hypotheses, RankDecomposition
from polspace.models.solvers import has_eigenvalues_above

MAX_NEWTON_STEPS = 200
MAX_STEP_HALVINGS = 60
NEWTON_TOLERANCE = 1e-9
"""The fit has converged when the Newton step predicts a smaller gain in log-likelihood than this."""
SEPARATION_RIDGE = 0.02
"""The precision of the prior that keeps the weights finite under separation, in rows of information."""
FINITE_DIFFERENCE_STEP = 1e-5


@dataclass(frozen=True)
class RowLikelihood:
    """The log-likelihood of a set of rows as a function of the parameter vector.

    Attributes:
        family: The distribution of the action.
        layout: The structure of the predictor.
        inputs: Standardised inputs, of shape (input_count, row_count), without the constant.
        action: Shape (row_count, action_count).
    """

    family: Family
    layout: PredictorLayout
    inputs: FloatArray
    action: FloatArray

    def compute_predictor(self, parameters: FloatArray) -> FloatArray:
        """Return the predictor, of shape (row_count, predictor_count)."""
        initial_intercept, loadings = self.layout
        intercept, slopes = np.split(parameters, [len(initial_intercept)])
        return initial_intercept + intercept + (slopes.reshape(len(loadings), -1) @ self.inputs).T @ loadings

    @np.errstate(all="ignore")
    def compute_log_likelihood(self, parameters: FloatArray) -> float:
        """Return the sum over the rows. A trial step may make it infinite or NaN."""
        predictor = self.compute_predictor(parameters)
        return float(np.sum(self.family.compute_log_likelihood(predictor, self.action)))

    def compute_derivatives(self, parameters: FloatArray) -> Moments:
        """Return the gradient and the information matrix of the sum over the rows."""
        inputs, loadings = self.inputs, self.layout.loadings
        slope_count, predictor_count = loadings.shape
        predictor = self.compute_predictor(parameters)
        row_gradient, row_information = compute_dense_derivatives(self.family, predictor, self.action)
        gradient = np.append(row_gradient.sum(axis=0), loadings @ (inputs @ row_gradient).T)

        information = np.empty((len(gradient), len(gradient)))
        cross_weights = row_information @ loadings.T
        slope_weights = loadings @ cross_weights
        cross_block = (cross_weights.transpose(1, 2, 0) @ inputs.T).reshape(predictor_count, -1)
        information[:predictor_count] = np.hstack([row_information.sum(axis=0), cross_block])
        information[predictor_count:, :predictor_count] = cross_block.T
        edges = predictor_count + len(inputs) * np.arange(slope_count + 1)
        spans = [slice(start, stop) for start, stop in pairwise(edges)]
        for first, second in combinations_with_replacement(range(slope_count), 2):
            block = (inputs * slope_weights[:, first, second]) @ inputs.T
            information[spans[first], spans[second]] = information[spans[second], spans[first]] = block
        return gradient, information

    def compute_block_derivatives(self, parameters: FloatArray, edges: list[int]) -> Moments:
        """Return the stacked `compute_derivatives` of each block of rows between two consecutive `edges`."""
        blocks = (
            RowLikelihood(self.family, self.layout, self.inputs[:, start:stop], self.action[start:stop])
            for start, stop in pairwise(edges)
        )
        gradients, information = zip(
            *(block.compute_derivatives(parameters) for block in blocks), strict=True
        )
        return np.array(gradients), np.array(information)


class NewtonResult(NamedTuple):
    """A maximum. `information` is over all parameters, and includes any ridge."""

    parameters: FloatArray
    log_likelihood: float
    information: FloatArray
    converged: bool


class GeneralizedLinearComponent:
    """The numeric action columns, fitted with all features under any family. See `FittedComponent`.

    Args:
        design: The standardised inputs.
        family: The distribution of the action.
        feature_indices: The feature index of each design column; −1 for the constant.

    Raises:
        InputError: The action is outside the family's support, or there are too few rows.
    """

    output_count = 1
    residual_dof = np.inf

    def __init__(self, design: DesignMatrix, family: Family, feature_indices: IndexArray) -> None:
        dataset = design.log.sample
        self.family, self.noise, self._design = family.name, np.ones((1, 1)), design
        action = _get_action(dataset)
        self._action_names = action.names
        self._layout = layout = get_predictor_layout(family, action.values.T)
        self._sample = RowLikelihood(family, layout, design.inputs[1:], action.values.T)
        slope_count, predictor_count = layout.loadings.shape

        self._feature_indices = np.concatenate(
            [np.full(predictor_count, -1), np.tile(feature_indices[1:], slope_count)]
        )
        gram = np.eye(len(self._feature_indices)) * dataset.has_constant
        input_moments = design.moments[1 : design.input_count, 1 : design.input_count]
        gram[predictor_count:, predictor_count:] = np.kron(np.eye(slope_count), input_moments)
        self.rank_decomposition = RankDecomposition(design.row_count * gram, self._feature_indices)
        independent_indices = self.rank_decomposition.independent_indices
        if 2 * len(independent_indices) >= design.row_count * slope_count:
            raise create_too_few_rows_error(design.row_count, design.input_count - 1)
        self._embedding = np.eye(len(gram))[:, independent_indices]

        initial_parameters = np.zeros(len(gram))
        if not np.isfinite(self._compute_log_likelihood(initial_parameters)):
            raise InputError(
                f"The {family.name} family of `policy` gives the action a log-likelihood that is not finite. "
                "Check that every value of `action` is in the family's support, or declare it with `missing`."
            )
        self._null_fit = self._maximize_likelihood(
            self._embedding[:, self.rank_decomposition.feature_indices < 0], initial_parameters
        )
        fit = self._maximize_likelihood(self._embedding, self._null_fit.parameters)
        self.log_likelihood, self.converged = fit.log_likelihood, fit.converged

        # Likelihood ratios compare suprema. Under separation only the reported weights use the ridge.
        ridge = SEPARATION_RIDGE / design.row_count * self._null_fit.information
        inverse_root = np.linalg.inv(np.linalg.cholesky(self._select_independent(ridge)))
        self.is_separated = not has_eigenvalues_above(
            inverse_root @ self._select_independent(fit.information) @ inverse_root.T, 1e-3
        )
        if self.is_separated:
            fit = self._maximize_likelihood(self._embedding, self._null_fit.parameters, ridge)
        self.theta: FloatArray = fit.parameters[independent_indices, None]
        self.covariance: FloatArray = np.linalg.inv(self._select_independent(fit.information))

    def _select_independent(self, matrix: FloatArray) -> FloatArray:
        return matrix[
            ...,
            self.rank_decomposition.independent_indices[:, None],
            self.rank_decomposition.independent_indices,
        ]

    def _map_reduce(self, function: Callable[[RowLikelihood, int], Any]) -> Any:
        """Sum `function(likelihood, first_row_index)` over the chunks of the log."""
        log = self._design.log
        if log is log.sample:
            return function(self._sample, 0)
        family, scaling = self._sample.family, self._design.scaling
        return log.map_reduce(partial(_apply_to_chunk, function, family, self._layout, scaling))

    def _compute_log_likelihood(self, parameters: FloatArray) -> float:
        return self._map_reduce(
            partial(call_likelihood_method, RowLikelihood.compute_log_likelihood, parameters)
        )

    def _maximize_likelihood(
        self, directions: FloatArray, parameters: FloatArray, ridge: FloatArray | None = None
    ) -> NewtonResult:
        """Run Newton's method with step halving from `parameters`, along the columns of `directions`.

        `ridge` is the precision matrix of a Gaussian prior that is centred on the initial `parameters`.
        """
        prior_mean = parameters
        precision = np.zeros((len(parameters), len(parameters))) if ridge is None else ridge

        def compute_objective(point: FloatArray) -> float:
            offset = point - prior_mean
            return self._compute_log_likelihood(point) - float(offset @ precision @ offset) / 2

        objective = compute_objective(parameters)
        for _ in range(MAX_NEWTON_STEPS):
            gradient, information = self._map_reduce(
                partial(call_likelihood_method, RowLikelihood.compute_derivatives, parameters)
            )
            gradient = (gradient - precision @ (parameters - prior_mean)) @ directions
            information = information + precision
            hessian = directions.T @ information @ directions
            if not (np.isfinite(gradient).all() and np.isfinite(hessian).all()):
                return NewtonResult(parameters, objective, information, converged=False)
            step = np.linalg.lstsq(hessian, gradient)[0]
            predicted_gain = float(gradient @ step) / 2
            if abs(predicted_gain) < NEWTON_TOLERANCE + 1e-15 * abs(objective):
                return NewtonResult(parameters + directions @ step, objective, information, converged=True)
            for halving_count in range(MAX_STEP_HALVINGS):
                candidate = parameters + directions @ step / 2**halving_count
                if objective < (candidate_objective := compute_objective(candidate)) < np.inf:
                    parameters, objective = candidate, candidate_objective
                    break
            else:
                break
        # Rounding in the log-likelihood can prevent a last, negligible step.
        return NewtonResult(parameters, objective, information, converged=abs(predicted_gain) < 1e-4)

    def fit_restricted(self, dropped: Sequence[Collection[int]]) -> RestrictedFits:
        """Refit the model without each set of feature indices in `dropped`."""
        constraints = [self.rank_decomposition.build_constraint(features) for features in dropped]
        hypotheses = Hypotheses(constraints, self.covariance)
        fits = []
        for constraint, projection in zip(
            constraints, hypotheses.project_parameters(self.theta), strict=True
        ):
            null_space = np.linalg.qr(constraint, mode="complete")[0][:, constraint.shape[1] :]
            start = self._embedding @ projection[:, 0]
            if not self._compute_log_likelihood(start) >= self._null_fit.log_likelihood:
                start = self._null_fit.parameters
            fits.append(self._maximize_likelihood(self._embedding @ null_space, start))
        restricted_log_likelihoods = np.array([fit.log_likelihood for fit in fits])
        lr_statistic = np.maximum(2 * (self.log_likelihood - restricted_log_likelihoods), 0.0) * (
            hypotheses.ranks > 0
        )
        theta = np.array([fit.parameters[self.rank_decomposition.independent_indices, None] for fit in fits])
        converged = np.array([fit.converged and self.converged for fit in fits])
        return RestrictedFits(hypotheses, theta, lr_statistic, lr_statistic, converged)

    def compute_block_moments(self, edges: IndexArray) -> Moments:
        """Return the score and the information of each block of rows between two consecutive `edges`."""
        parameters = self._embedding @ self.theta[:, 0]
        scores, information = stack_block_moments(
            self._map_reduce(partial(_compute_block_moments, parameters, edges))
        )
        return scores[:, self.rank_decomposition.independent_indices, None], self._select_independent(
            information
        )

    def compute_predictors(self, theta: FloatArray) -> FloatArray:
        """Return inputs @ slopes for a stack of parameters, of shape (fit_count, slope_count, row_count)."""
        slope_count, predictor_count = self._layout.loadings.shape
        slopes = (theta[..., 0] @ self._embedding.T)[:, predictor_count:]
        return slopes.reshape(len(theta), slope_count, -1) @ self._sample.inputs

    def compute_irls_terms(self, theta: FloatArray) -> IrlsTerms:
        """Return the IRLS residuals and weights at `theta`, with one row per slope vector."""
        sample, loadings = self._sample, self._layout.loadings
        predictor = sample.compute_predictor(self._embedding @ theta[:, 0])
        gradient, information = compute_dense_derivatives(sample.family, predictor, sample.action)
        residual, information = loadings @ gradient.T, loadings @ information @ loadings.T
        # Each row's information is taken as a multiple of the mean, which is exact for one slope vector.
        eigenvalues, eigenvectors = np.linalg.eigh(information.mean(axis=0))
        whitening = eigenvectors.T / np.sqrt(np.maximum(eigenvalues, 1e-300))[:, None]
        weight = np.tensordot(information, whitening.T @ whitening) / len(loadings)
        return IrlsTerms(sample.action.T, residual, np.maximum(weight, 1e-9), whitening @ residual)

    def compute_effect_metric(self) -> FloatArray:
        """Return the metric of the average marginal effect on the standardised mean action."""
        design, sample, loadings = self._design, self._sample, self._layout.loadings
        predictor = sample.compute_predictor(self._embedding @ self.theta[:, 0])
        compute_mean = sample.family.compute_mean
        differences = [
            np.mean(compute_mean(predictor + step) - compute_mean(predictor - step), axis=0)
            for step in FINITE_DIFFERENCE_STEP * loadings
        ]
        jacobian = np.array(differences) / (2 * FINITE_DIFFERENCE_STEP) / design.scale[design.input_count :]
        metric, predictor_count = np.eye(len(self._feature_indices)), loadings.shape[1]
        input_moments = design.moments[1 : design.input_count, 1 : design.input_count]
        metric[predictor_count:, predictor_count:] = np.kron(jacobian @ jacobian.T, input_moments)
        return self._select_independent(metric)

    def compute_weights(self, columns: Sequence[str]) -> WeightTable:
        """Return the weight of the constant and of each of `columns` in each predictor, in the user's units.

        A predictor is named after its action column, or by its index if the two counts differ.
        """
        initial_intercept, loadings = self._layout
        predictor_count, input_count = len(initial_intercept), self._design.input_count
        # expansion[predictor, design row, parameter] maps the parameters to one weight per pair.
        expansion = np.zeros((predictor_count, input_count, len(self._feature_indices)))
        expansion[:, 0, :predictor_count] = np.eye(predictor_count)
        slope_expansion = np.kron(loadings.T, np.eye(input_count - 1))
        expansion[:, 1:, predictor_count:] = slope_expansion.reshape(predictor_count, input_count - 1, -1)
        expansion = expansion[..., self.rank_decomposition.independent_indices]
        transform = self._design.build_user_unit_transform() @ expansion
        values = transform @ self.theta[:, 0]
        values[:, 0] += initial_intercept
        errors = np.sqrt(np.vecdot(transform @ self.covariance, transform))
        is_reported = expansion.any(axis=2)
        is_reported[:, 0] |= initial_intercept != 0
        predictor_indices, row_indices = np.nonzero(is_reported)
        predictor_names = self._action_names
        if len(predictor_names) != predictor_count:
            predictor_names = tuple(
                f"{'+'.join(predictor_names)}[{index}]" for index in range(predictor_count)
            )
        column_names = (CONSTANT, *columns)
        return WeightTable(
            feature_indices=self._feature_indices[predictor_count - 1 :][row_indices],
            column=[column_names[index] for index in row_indices],
            action=[predictor_names[index] for index in predictor_indices],
            value=values[is_reported],
            error=errors[is_reported],
        )


def _get_action(dataset: Dataset) -> ContinuousAction:
    action = dataset.actions[-1]
    assert isinstance(action, ContinuousAction)
    return action


def _apply_to_chunk(
    function: Callable[[RowLikelihood, int], Any],
    family: Family,
    layout: PredictorLayout,
    scaling: Scaling,
    chunk: Dataset,
    first_row_index: int,
) -> Any:
    inputs = scaling(chunk)[1 : 1 + len(chunk.columns)]
    return function(RowLikelihood(family, layout, inputs, _get_action(chunk).values.T), first_row_index)


def _compute_block_moments(
    parameters: FloatArray, edges: IndexArray, likelihood: RowLikelihood, first_row_index: int
) -> dict[int, Moments]:
    compute_moments = partial(likelihood.compute_block_derivatives, parameters)
    return compute_block_moments_by_index(compute_moments, edges - first_row_index, len(likelihood.action))
