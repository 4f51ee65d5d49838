"""A test of whether a feature's weight differs between consecutive blocks of the log."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from polspace.data.dataset import DiscreteAction, Feature, FloatArray
from polspace.diagnostics.evaluation import CLUSTER_COUNT, PolicyEvaluation
from polspace.inference.multiple_testing import adjust_p_values
from polspace.models.families import CategoricalFamily, Family, GaussianFamily
from polspace.models.families.base import compute_dense_derivatives
from polspace.models.families.categorical import build_logits
from polspace.models.fitted import get_linear_policy
from polspace.models.predictor import Predictor, get_input_indices, get_output_spans
from polspace.report.plot_data import MIN_DRIFT_ROW_COUNT, Drift

BLOCK_COUNT = 8
CLUSTERS_PER_BLOCK = CLUSTER_COUNT // BLOCK_COUNT
DENOMINATOR_DOF = CLUSTER_COUNT - BLOCK_COUNT
ALPHA = 0.05
MIN_MULTIPLIER_RANGE = 0.25
"""Smaller drift is not reported, because in a large sample even a negligible drift is significant."""
MAX_STANDARD_ERROR = 2.0
"""A less precise multiplier is neither plotted nor counted in the range."""


def estimate_drift(evaluation: PolicyEvaluation, features: Sequence[Feature]) -> Drift | None:
    """Estimate each feature's relative weight in `BLOCK_COUNT` blocks, and test the weights for equality.

    In block b, one Newton step from the fitted policy estimates an intercept and a multiplier 1 + δ_b on each
    feature's contribution to the predictor. With the variances v_b and the precision-weighted mean m of the
    δ_b, the statistic Σ_b (δ_b − m)² / v_b / (BLOCK_COUNT − 1) is compared with
    F(BLOCK_COUNT − 1, DENOMINATOR_DOF), and Holm's correction is applied over `features`.

    Returns:
        None if `features` is empty, the policy has no predictor, or the sample is too small.
    """
    dataset = evaluation.dataset
    if not features or evaluation.predictor is None or dataset.row_count < MIN_DRIFT_ROW_COUNT:
        return None
    scores, information = _compute_cluster_derivatives(evaluation, evaluation.predictor, features)
    steps, variances = _compute_newton_steps(scores, information, len(features))
    mean_step = (steps / variances).sum(axis=0) / (1 / variances).sum(axis=0)
    f_statistics = ((steps - mean_step) ** 2 / variances).sum(axis=0) / (BLOCK_COUNT - 1)
    is_significant = (
        adjust_p_values(special.fdtrc(BLOCK_COUNT - 1, DENOMINATOR_DOF, f_statistics), "holm") <= ALPHA
    )
    is_precise = variances < MAX_STANDARD_ERROR**2
    ranges = np.where(is_precise, steps, -np.inf).max(axis=0) - np.where(is_precise, steps, np.inf).min(
        axis=0
    )

    middle_rows = ((np.arange(BLOCK_COUNT) + 0.5) / BLOCK_COUNT * dataset.row_count).astype(int)
    has_many_episodes = dataset.episode[-1] >= 2 * BLOCK_COUNT
    return Drift(
        feature_names=[feature.name for feature in features],
        x_label="episode" if has_many_episodes else "% of the log",
        x=dataset.episode[middle_rows] + 1.0 if has_many_episodes else 100 * middle_rows / dataset.row_count,
        multipliers=np.where(is_precise, 1 + steps - mean_step, np.nan).T,
        standard_errors=np.sqrt(variances).T,
        drifts=(is_significant & (ranges >= MIN_MULTIPLIER_RANGE)).tolist(),
    )


def _compute_newton_steps(
    scores: FloatArray, information: FloatArray, feature_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return each block's step δ and its variance, both of shape (BLOCK_COUNT, feature_count)."""
    scores = scores.reshape(BLOCK_COUNT, CLUSTERS_PER_BLOCK, -1, 1)
    information = information.reshape(*scores.shape[:3], -1)
    block_information = information.sum(axis=1, keepdims=True)
    ridge = 1e-6 * np.diagonal(block_information.mean(axis=(0, 1))) + 1e-12
    covariance = np.linalg.inv(block_information + np.diag(ridge))
    steps = covariance @ scores.sum(axis=1, keepdims=True)
    model_variances = np.diagonal(covariance[:, 0], axis1=1, axis2=2)[:, :feature_count]

    # The design effect is the variance between the clusters of a block, relative to the model-based variance.
    influences = (covariance @ (scores - information @ steps))[:, :, :feature_count, 0]
    sums_of_squares = (influences**2 / model_variances[:, None]).sum(axis=(0, 1))
    design_effects = sums_of_squares * CLUSTERS_PER_BLOCK / DENOMINATOR_DOF
    return steps[:, 0, :feature_count, 0], model_variances * np.maximum(design_effects, 1.0)


def _compute_cluster_derivatives(
    evaluation: PolicyEvaluation, predictor: Predictor, features: Sequence[Feature]
) -> tuple[FloatArray, FloatArray]:
    """Return each cluster's score and information for the multipliers, followed by the outputs' intercepts.

    The shapes are (CLUSTER_COUNT, parameter_count) and (CLUSTER_COUNT, parameter_count, parameter_count).
    """
    outputs, contributions = predictor.compute_outputs(evaluation.inputs), []
    for feature in features:
        input_indices, inputs = get_input_indices(evaluation.dataset, feature), evaluation.inputs.copy()
        inputs[input_indices] = inputs[input_indices].mean(axis=1, keepdims=True)
        contributions.append(outputs - predictor.compute_outputs(inputs))
    parameter_count = len(features) + len(outputs)
    scores = np.zeros((CLUSTER_COUNT, parameter_count))
    information = np.zeros((CLUSTER_COUNT, parameter_count, parameter_count))
    for family, span, family_predictor, action in _iter_likelihoods(evaluation, outputs):
        # The logit of a categorical family's reference label is fixed, and has no output.
        free = slice(family_predictor.shape[1] - len(outputs[span]), None)
        for cluster in range(CLUSTER_COUNT):
            rows = np.flatnonzero(evaluation.cluster_indices == cluster)
            gradient, row_information = compute_dense_derivatives(
                family, family_predictor[rows], action[rows]
            )
            intercepts = np.repeat(np.eye(len(outputs))[:, span, None], len(rows), axis=2)
            slopes = [contribution[span, rows] for contribution in contributions]
            jacobian = np.concatenate([slopes, intercepts]).T  # (row, output, parameter)
            scores[cluster] += np.tensordot(gradient[:, free], jacobian)
            weighted_jacobian = row_information[:, free, free] @ jacobian
            information[cluster] += np.tensordot(jacobian, weighted_jacobian, ([0, 1], [0, 1]))
    return scores, information


def _iter_likelihoods(
    evaluation: PolicyEvaluation, outputs: FloatArray
) -> Iterator[tuple[Family, slice, FloatArray, FloatArray]]:
    """Yield each action component's family, its span of `outputs`, and the family's predictor and action."""
    if family := get_linear_policy(evaluation.policy).family:
        yield family, slice(None), outputs.T, evaluation.observed[0].T
        return
    dataset = evaluation.dataset
    for component, span, observed in zip(
        dataset.actions, get_output_spans(dataset), evaluation.observed, strict=True
    ):
        if isinstance(component, DiscreteAction):
            availability = None if component.availability_mask is None else component.availability_mask.T
            yield CategoricalFamily(), span, build_logits(outputs[span].T, availability), observed.T
        else:
            variances = np.mean((observed - outputs[span]) ** 2, axis=1) + 1e-12 * observed.var(axis=1)
            yield GaussianFamily(np.diag(variances + 1e-300)), span, outputs[span].T, observed.T
