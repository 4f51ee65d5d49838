"""The linear softmax model of one discrete action, with per-action inputs and unavailable labels."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from polspace.data.chunked import ChunkedDataset
from polspace.data.dataset import Dataset, DiscreteAction, FloatArray, IndexArray
from polspace.data.sampling import sample_rows
from polspace.models.action_values import ValueScaling
from polspace.models.components import (
    CONSTANT,
    IrlsTerms,
    RestrictedFits,
    WeightTable,
    create_too_few_rows_error,
)
from polspace.models.design_matrix import DesignMatrix, Scaling, find_binary_columns, iter_batches
from polspace.models.multinomial_likelihood import SoftmaxLikelihood
from polspace.models.rank import Hypotheses, RankDecomposition
from polspace.models.solvers import (
    WELL_CONDITIONED_EIGENVALUE,
    has_eigenvalues_above,
    maximize_by_newton,
    maximize_likelihood,
    maximize_restricted,
)
from polspace.models.split_likelihood import SplitLikelihood

RATIO_TOLERANCE = 1e-5
"""The permitted relative error of a likelihood ratio, by a conservative estimate."""
MAX_FLOAT32_VARIANCE_INFLATION = 1e3
"""Inputs with a larger variance inflation factor need float64 throughout."""
EFFECT_SAMPLE_ROW_COUNT = 4000
SEPARATION_RIDGE = 0.02
"""The prior precision that keeps separated weights finite. The logits' prior std is some tens."""


class SoftmaxComponent:
    """A discrete action whose logits are linear in the inputs. It implements `FittedComponent`.

    See `models.multinomial_likelihood` for the likelihood. Likelihood ratios always compare suprema. Under
    separation, `theta` and `covariance` come from a fit with a small ridge penalty. The class also implements
    `ShrinkableComponent`.

    Args:
        design: The standardised inputs.
        component_index: The index of the discrete action in `Dataset.actions`.
        feature_indices: The feature index of each design column; −1 for the constant.
        per_action_feature_indices: The feature index of each per-action input.

    Raises:
        NoEvidenceError: There are too few rows for the number of parameters.
    """

    family = "softmax"
    output_count = 1
    residual_dof = np.inf

    def __init__(
        self,
        design: DesignMatrix,
        component_index: int,
        feature_indices: IndexArray,
        per_action_feature_indices: IndexArray,
    ) -> None:
        log, dataset = design.log, design.log.sample
        action = dataset.actions[component_index]
        assert isinstance(action, DiscreteAction)
        self._design = design
        self._labels = action.labels
        self._value_scaling = ValueScaling.from_log(log, action)
        self._sample_likelihood = sample_likelihood = _build_likelihood(
            design.scaling.build_sparse_inputs(dataset) if _is_sparse_dataset(dataset) else design.inputs,
            self._value_scaling,
            action,
        )
        if isinstance(log, ChunkedDataset):
            build_likelihood = partial(
                _build_chunk_likelihood, design.scaling, self._value_scaling, component_index
            )
            self._ordered_likelihood = self._likelihood = SplitLikelihood(
                sample_likelihood, log, build_likelihood
            )
        else:
            self._ordered_likelihood = SplitLikelihood(sample_likelihood)
            collapsed = sample_likelihood.collapse_duplicates()
            self._likelihood = (
                self._ordered_likelihood if collapsed is sample_likelihood else SplitLikelihood(collapsed)
            )
        self.noise = np.ones((1, 1))

        logit_count, input_count = len(action.labels) - 1, design.input_count
        if sample_likelihood.logit_mask is None and not sample_likelihood.values.size:
            uniform_covariance = (np.eye(logit_count) - 1 / (logit_count + 1)) / (logit_count + 1)
            gram = np.kron(uniform_covariance, design.row_count * design.moments[:input_count, :input_count])
        else:
            gram = self._likelihood.compute_derivatives(np.zeros(sample_likelihood.parameter_count))[2]
        gram[: logit_count * input_count : input_count] *= dataset.has_constant
        self._feature_indices = np.concatenate(
            [np.tile(feature_indices, logit_count), per_action_feature_indices]
        )
        self.rank_decomposition = RankDecomposition(gram, self._feature_indices)
        independent_indices = self.rank_decomposition.independent_indices
        # Cover (1965): with at most two rows per weight, most labellings are separable.
        if 2 * len(independent_indices) >= logit_count * design.row_count:
            raise create_too_few_rows_error(
                design.row_count, input_count - 1 + len(per_action_feature_indices)
            )

        # A label that occurs about as often as it has weights is nearly separable by chance, which can double
        # its contribution to every likelihood ratio.
        weights_per_occurrence = (input_count - 1) / np.sort(
            np.maximum(log.label_counts[component_index], 1)
        )[:-1]
        self._ratio_inflation = float(
            np.sqrt(np.mean((1 + np.clip(weights_per_occurrence - 0.4, 0, 1.3)) ** 2))
        )

        self._gram_root = np.linalg.cholesky(self.rank_decomposition.gram).T
        self._embedding = np.eye(sample_likelihood.parameter_count)[:, independent_indices]
        self._directions = self._embedding @ np.linalg.inv(self._gram_root)
        variance_inflation = np.diag(self.rank_decomposition.gram) * np.diag(self.rank_decomposition.inverse)
        allow_float32 = variance_inflation.max(initial=1.0) < MAX_FLOAT32_VARIANCE_INFLATION
        self._float32_likelihood = self._likelihood.to_float32() if allow_float32 else self._likelihood
        fit = maximize_likelihood(self._likelihood, self._float32_likelihood, self._directions)
        self.log_likelihood, self.converged = fit.log_likelihood, fit.converged
        ridge = SEPARATION_RIDGE / design.row_count
        hessian = self._directions.T @ fit.information @ self._directions
        self.is_separated = fit.log_likelihood == 0 or not has_eigenvalues_above(hessian, ridge)
        self._is_well_conditioned = has_eigenvalues_above(hessian, WELL_CONDITIONED_EIGENVALUE)
        self._unpenalized_theta = self._directions[independent_indices] @ fit.point[:, None]
        if self.is_separated:
            fit = maximize_by_newton(
                self._likelihood, self._directions, np.zeros(len(independent_indices)), ridge=ridge
            )
            penalty = ridge * np.eye(len(independent_indices))
            hessian = self._directions.T @ fit.information @ self._directions + penalty
        self.theta = self._directions[independent_indices] @ fit.point[:, None]
        self.covariance = self._directions[independent_indices] @ np.linalg.solve(
            hessian, self._directions[independent_indices].T
        )
        intercept_indices = slice(0, logit_count * input_count, input_count)
        self._mean_logit_information = (
            fit.information[intercept_indices, intercept_indices] / design.row_count
        )

    def fit_restricted(self, dropped: Sequence[Collection[int]]) -> RestrictedFits:
        """See `FittedComponent`. Batched L-BFGS runs first, then Newton's method on unconverged fits."""
        hypotheses = Hypotheses(
            [self.rank_decomposition.build_constraint(features) for features in dropped], self.covariance
        )
        starts = hypotheses.project_parameters(self.theta)[..., 0]
        theta = starts.copy()
        log_likelihoods = np.zeros(len(dropped))
        converged = np.zeros(len(dropped), dtype=bool)
        # Under separation, the Hessian of the full fit does not approximate those of the restricted fits.
        if starts.size and not self.is_separated:
            theta, error = maximize_restricted(
                self._float32_likelihood,
                self._embedding,
                hypotheses,
                self.theta,
                self.covariance,
                RATIO_TOLERANCE / 3,
            )
            log_likelihoods = self._likelihood.compute_log_likelihoods(theta @ self._embedding.T)
            converged = error <= RATIO_TOLERANCE * (self.log_likelihood - log_likelihoods + 1e-4)
        log_likelihoods[hypotheses.ranks == 0] = self.log_likelihood
        converged[hypotheses.ranks == 0] = True
        # Most weights that diverge in the full fit also diverge in the restricted fits.
        unpenalized_starts = hypotheses.project_parameters(self._unpenalized_theta)[..., 0]
        for index in np.flatnonzero(~converged):
            contrasts = (
                hypotheses.contrasts[hypotheses.hypothesis_indices == index]
                @ self._directions[self.rank_decomposition.independent_indices]
            )
            null_space = np.linalg.qr(contrasts.T, mode="complete")[0][:, len(contrasts) :]
            candidates = np.vstack(
                [np.outer([1.0, 0.3, 0.1, 0.03, 0.0], starts[index]), unpenalized_starts[index]]
            )
            candidate_values = self._likelihood.compute_log_likelihoods(candidates @ self._embedding.T)
            start = candidates[np.argmax(candidate_values)]
            fit = maximize_by_newton(
                self._likelihood, self._directions @ null_space, self._gram_root @ start @ null_space
            )
            theta[index] = (
                self._directions[self.rank_decomposition.independent_indices] @ null_space @ fit.point
            )
            log_likelihoods[index], converged[index] = fit.log_likelihood, fit.converged
        lr_statistic = np.maximum(2 * (self.log_likelihood - log_likelihoods), 0.0)
        return RestrictedFits(
            hypotheses,
            theta[..., None],
            lr_statistic,
            lr_statistic / self._ratio_inflation,
            converged & self.converged,
        )

    def compute_block_moments(self, edges: IndexArray) -> tuple[FloatArray, FloatArray]:
        """See `Estimate`. The blocks need the original row order, which collapsed duplicates lose."""
        independent_indices = self.rank_decomposition.independent_indices
        likelihood = (
            self._float32_likelihood
            if self._likelihood is self._ordered_likelihood and self._is_well_conditioned
            else self._ordered_likelihood
        )
        scores, information = likelihood.compute_block_moments(self._embedding @ self.theta[:, 0], edges)
        if len(independent_indices) < self._sample_likelihood.parameter_count:
            scores = scores[:, independent_indices]
            information = information[:, independent_indices[:, None], independent_indices]
        return scores[..., None], information

    def compute_predictors(self, theta: FloatArray) -> FloatArray:
        """Return the logits for a stack of parameters, of shape (fit_count, logit_count, row_count)."""
        parameters = theta[..., 0] @ self._embedding.T
        return self._sample_likelihood.compute_logits(parameters, slice(None)).swapaxes(0, 1)

    def compute_irls_terms(self, theta: FloatArray) -> IrlsTerms:
        """Return the residuals y − p at `theta`, and the weights tr(V⁻¹(diag(p) − pp′)) / logit_count.

        V is the mean of diag(p) − pp′ over the rows.
        """
        all_rows = slice(None)
        action = self._sample_likelihood.get_indicators(all_rows)
        parameters = (self._embedding @ theta).T
        probability = self._sample_likelihood.compute_probabilities(parameters, all_rows)[:, 0]
        # Each row's covariance is taken as a multiple of the mean, which is exact for two labels.
        mean_covariance = (np.diag(probability.sum(axis=1)) - probability @ probability.T) / action.shape[1]
        eigenvalues, eigenvectors = np.linalg.eigh(mean_covariance)
        whitening = eigenvectors.T / np.sqrt(np.maximum(eigenvalues, 1e-12))[:, None]
        weight = (whitening**2).sum(axis=0) @ probability - ((whitening @ probability) ** 2).sum(axis=0)
        residual = action - probability
        return IrlsTerms(action, residual, np.maximum(weight / len(action), 1e-9), whitening @ residual)

    def compute_effect_metric(self) -> FloatArray:
        """Return the metric of the average marginal effect on the probabilities."""
        # The mean Jacobian of the probabilities by the logits. Its square is halved because probability that
        # one label gains is also counted as another's loss.
        jacobian = np.vstack([-self._mean_logit_information.sum(axis=0), self._mean_logit_information])
        logit_metric = jacobian.T @ jacobian / 2
        input_count, values = self._design.input_count, self._sample_likelihood.values
        shared_start = len(logit_metric) * input_count
        metric = np.zeros((self._sample_likelihood.parameter_count, self._sample_likelihood.parameter_count))
        metric[:shared_start, :shared_start] = np.kron(
            logit_metric, self._design.moments[:input_count, :input_count]
        )
        if values.size:
            row_count = values.shape[2]
            for rows in iter_batches(row_count, values[..., 0].size):
                batch = values[..., rows]
                products = batch @ np.tensordot(logit_metric, batch, 1).mT
                metric[shared_start:, shared_start:] += products.sum(axis=0) / row_count
        corrections = self._compute_effect_corrections()
        return metric[
            np.ix_(self.rank_decomposition.independent_indices, self.rank_decomposition.independent_indices)
        ] * np.outer(corrections, corrections)

    def _compute_effect_corrections(self) -> FloatArray:
        """Return each parameter's ratio of the finite change in probability to the linearised change.

        A strong indicator switches between the two flat tails of the softmax, where the derivative is about
        0, and so does any input under separation. For these features the finite change is measured by
        permuting the feature's rows. The ratio is 1 for all others.
        """
        corrections, input_count = np.ones(len(self.theta)), self._design.input_count
        rows = np.r_[sample_rows(self._sample_likelihood.row_count, EFFECT_SAMPLE_ROW_COUNT)]
        logit_count = len(self._mean_logit_information)
        is_binary_input = find_binary_columns(np.asarray(self._sample_likelihood.inputs[:, rows[:100]]))
        # The last entry represents all per-action inputs.
        is_binary = np.append(np.tile(is_binary_input, logit_count), False)
        is_binary[:-1] |= self.is_separated
        continuous_features = self.rank_decomposition.feature_indices[
            ~is_binary[np.minimum(self.rank_decomposition.independent_indices, logit_count * input_count)]
        ]
        if not (
            features := set(self.rank_decomposition.feature_indices.tolist())
            - set(continuous_features.tolist())
            - {-1}
        ):
            return corrections
        sample, all_rows = self._sample_likelihood.select_rows(rows), slice(None)
        sample = replace(sample, inputs=np.asarray(sample.inputs))  # A copy, since `rows` is an array.
        permutation = np.random.default_rng(0).permutation(len(rows))
        theta = (self._embedding @ self.theta).T
        probabilities = sample.compute_probabilities(theta, all_rows)[:, 0]
        logits = sample.compute_logits(theta, all_rows)
        for feature in features:
            is_in_feature = self.rank_decomposition.feature_indices == feature
            columns = np.unique(self.rank_decomposition.independent_indices[is_in_feature] % input_count)
            original_inputs = sample.inputs[columns]
            sample.inputs[columns] = original_inputs.take(permutation, axis=1)
            logit_change = (sample.compute_logits(theta, all_rows) - logits)[:, 0]
            if (linearized_change := np.vdot(logit_change, self._mean_logit_information @ logit_change)) > 0:
                corrections[is_in_feature] = (
                    np.vdot(logit_change, sample.compute_probabilities(theta, all_rows)[:, 0] - probabilities)
                    / linearized_change
                )
            sample.inputs[columns] = original_inputs
        return corrections

    def _build_user_unit_transform(self) -> FloatArray:
        input_count, logit_count = self._design.input_count, self._sample_likelihood.logit_count
        shared_start = logit_count * input_count
        transform = np.zeros(
            (self._sample_likelihood.parameter_count, self._sample_likelihood.parameter_count)
        )
        transform[:shared_start, :shared_start] = np.kron(
            np.eye(logit_count), self._design.build_user_unit_transform()
        )
        transform[shared_start:, shared_start:] = np.diag(1 / self._value_scaling.scale)
        center = self._value_scaling.center
        transform[:shared_start:input_count, shared_start:] = (
            center[:, :1] - center[:, 1:]
        ).T / self._value_scaling.scale
        return transform

    def compute_weights(self, columns: Sequence[str]) -> WeightTable:
        """See `FittedComponent`. The weights are relative to the reference label."""
        input_count = self._design.input_count
        independent_indices = self.rank_decomposition.independent_indices
        labels = self._labels[1:]
        shared_start = len(labels) * input_count
        transform = self._build_user_unit_transform()[np.ix_(independent_indices, independent_indices)]
        names = [CONSTANT, *columns[: input_count - 1]] * len(labels) + list(columns[input_count - 1 :])
        return WeightTable(
            feature_indices=self.rank_decomposition.feature_indices,
            column=[names[index] for index in independent_indices],
            action=[
                labels[index // input_count] if index < shared_start else None
                for index in independent_indices
            ],
            value=transform @ self.theta[:, 0],
            error=np.sqrt((transform @ self.covariance * transform).sum(axis=1)),
        )

    def build_prior(self, prior_std: FloatArray) -> tuple[FloatArray, IndexArray]:
        """See `ShrinkableComponent`. The labels are exchangeable under the prior."""
        logit_count = self._sample_likelihood.logit_count
        # All logits contain the reference label's weight, so they are correlated.
        label_root = np.linalg.cholesky((np.eye(logit_count) + 1) / 2)
        root = np.eye(self._sample_likelihood.parameter_count) / 2
        root[: logit_count * len(prior_std), : logit_count * len(prior_std)] = np.kron(
            label_root, np.diag(prior_std)
        )
        return root, self._feature_indices

    def find_posterior_mode(
        self, root: FloatArray, variance: float, start: FloatArray | None
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """See `ShrinkableComponent`."""
        row_count = self._design.row_count
        directions, point_std = root / row_count**0.5, (row_count * variance) ** 0.5
        initial_point = np.zeros(root.shape[1]) if start is None else np.linalg.lstsq(directions, start)[0]
        fit = maximize_by_newton(self._likelihood, directions, initial_point, ridge=point_std**-2)
        return (
            directions @ fit.point,
            fit.point[:, None] / point_std,
            variance * root.T @ fit.information @ root,
        )

    def convert_to_user_units(self, theta: FloatArray) -> FloatArray:
        """See `ShrinkableComponent`."""
        logit_count = self._sample_likelihood.logit_count
        label_weights, shared_weights = np.split(
            self._build_user_unit_transform() @ theta, [logit_count * self._design.input_count]
        )
        reference_contrasts = np.hstack([-np.ones((logit_count, 1)), np.eye(logit_count)])
        return np.hstack(
            [label_weights.reshape(logit_count, -1), np.kron(shared_weights, reference_contrasts)]
        )


def _is_sparse_dataset(dataset: Dataset) -> bool:
    return dataset.stored_column_indices is not None and not any(
        feature.per_action for feature in dataset.features
    )


def _build_likelihood(
    inputs: FloatArray, value_scaling: ValueScaling, action: DiscreteAction
) -> SoftmaxLikelihood:
    logit_mask = (
        None if action.availability_mask is None else np.where(action.availability_mask, 0.0, -np.inf)
    )
    return SoftmaxLikelihood(inputs, value_scaling(action), logit_mask, action.action_index)


def _build_chunk_likelihood(
    scaling: Scaling,
    value_scaling: ValueScaling,
    component_index: int,
    dataset: Dataset,
    use_float32: bool,
) -> SoftmaxLikelihood:
    action = dataset.actions[component_index]
    assert isinstance(action, DiscreteAction)
    # Values beyond the range of float32 must be scaled before they are rounded.
    can_scale_in_float32 = use_float32 and bool(
        ((scaling.multiplier == 0) | (np.abs(np.log10(scaling.multiplier + 1e-300)) < 25)).all()
    )
    inputs = (
        scaling.build_sparse_inputs(dataset)
        if _is_sparse_dataset(dataset)
        else scaling(dataset, np.float32 if can_scale_in_float32 else float)[: 1 + len(dataset.columns)]
    )
    likelihood = _build_likelihood(inputs, value_scaling, action)
    return likelihood.to_float32() if use_float32 else likelihood
