"""The `information` objective for a table of candidate trials: a greedy, weighted A-optimal design."""

from itertools import compress

import numpy as np

from polspace.data.dataset import FloatArray, IndexArray
from polspace.design import acquisition
from polspace.design.state import Proposal, StudyState
from polspace.io.trials import Trials
from polspace.models.components import CONSTANT
from polspace.models.design_matrix import standardize
from polspace.models.families.categorical import CategoricalFamily, build_logits
from polspace.models.families.gaussian import GaussianFamily, compute_profile_variance
from polspace.models.fitted import get_linear_policy
from polspace.results import Identification

PRIOR_EFFECT_SIZES = np.array([0.1, 0.2, 0.4, 0.8])
"""Equally probable weights per standard deviation of a used feature, in logits or in units of noise."""
SHORTLIST_SIZE = 2000
SHORTLIST_REFRESH_INTERVAL = 20
RANDOM_TRIAL_FRACTION = 0.25
"""Among the most informative trials alone, one feature can be a nonlinear function of another."""


def select_trials(
    trials: Trials, trial_count: int, state: StudyState, rng: np.random.Generator
) -> Proposal | None:
    """Propose the `trial_count` trials that best estimate the weights of the undetected features.

    Returns:
        The trials' row numbers (from 1) in presentation order. None if a round after the first is expected to
        detect too few features.
    """
    features = state.undetected_features
    design_matrix = np.vstack([np.ones(len(trials.row_indices)), standardize(trials.inputs)])
    # Shape (undetected_count, column_count): each feature's non-constant columns, after the intercept.
    column_mask = np.array(
        [[False, *(name == feature for name in trials.column_features)] for feature in features]
    )
    column_mask &= design_matrix.any(axis=1)
    dof = np.maximum(column_mask.sum(axis=1), 1)
    variance = column_mask[:, 1:] @ trials.inputs.var(axis=1) / dof
    has_variance = variance > 0
    squared_weights = PRIOR_EFFECT_SIZES[:, None] ** 2 / np.where(has_variance, variance, np.inf)
    use_probabilities = acquisition.compute_use_probabilities(
        state, [squared_weights * _compute_precisions(result, features) for result in state.results]
    )

    fisher_weights = _compute_fisher_weights(trials, state.results[-1] if state.results else None)
    trial_indices, covariance = _select_greedily(
        design_matrix * np.sqrt(fisher_weights), use_probabilities @ column_mask, trial_count, rng
    )
    noncentrality = PRIOR_EFFECT_SIZES[:, None] ** 2 * (column_mask @ (1 / np.diag(covariance)))
    power = acquisition.compute_expected_power(state, noncentrality, dof, trial_count).mean(axis=0)
    expected_detections = (use_probabilities * power * has_variance).sum()
    if state.results and expected_detections < acquisition.MIN_EXPECTED_DETECTIONS:
        return None
    # Without a random order, a feature could be confounded with fatigue or learning.
    row_numbers = trials.row_indices[rng.permutation(trial_indices)] + 1
    return Proposal(row_numbers.tolist(), list(compress(features, has_variance)))


def _compute_precisions(result: Identification | None, features: list[str]) -> FloatArray:
    """Sum the inverse variances of each feature's fitted weights, in the units of `PRIOR_EFFECT_SIZES`."""
    if result is None:
        return np.zeros(len(features))
    policy, precisions = get_linear_policy(result.fitted_policy), dict.fromkeys(features, 0.0)
    for weight in policy.weights:
        if weight.feature in precisions and weight.error:
            precisions[weight.feature] += weight.error**-2
    noise_variance = 1.0
    if policy.name == GaussianFamily.name and result.log_likelihood is not None:
        noise_variance = compute_profile_variance(
            result.log_likelihood, result.decisions, len(policy.outputs)
        )
    return noise_variance * np.array(list(precisions.values()))


def _compute_fisher_weights(trials: Trials, result: Identification | None) -> FloatArray:
    """Return the variance of each trial's choice under the fitted policy, which is p (1 − p) if binary."""
    candidate_count = len(trials.row_indices)
    if result is None:
        return np.full(candidate_count, 0.25)
    policy, family = get_linear_policy(result.fitted_policy), CategoricalFamily()
    if policy.name != family.name:
        return np.ones(candidate_count)
    coefficients = policy.get_coefficients([*trials.column_names, CONSTANT], policy.outputs).values
    logits = build_logits(trials.inputs.T @ coefficients[:-1] + coefficients[-1])
    # The fit is uncertain and the subject may change, so average with a policy at twice the temperature.
    impurities = [1 - (family.compute_mean(logits * scale) ** 2).sum(axis=1) for scale in (1.0, 0.5)]
    return np.mean(impurities, axis=0) / (2 * max(len(policy.outputs), 1)) + 1e-3


def _select_greedily(
    design_matrix: FloatArray, column_weights: FloatArray, trial_count: int, rng: np.random.Generator
) -> tuple[IndexArray, FloatArray]:
    """Greedily minimise Σⱼ wⱼ Cⱼⱼ, where C is the covariance of the policy's weights.

    Adding a trial x subtracts C x xᵀ C / (1 + xᵀ C x) from C (Sherman–Morrison). No trial is repeated until
    all have been selected.

    Args:
        design_matrix: Shape (column_count, candidate_count), scaled by the square root of the Fisher weights.
        column_weights: w, with shape (column_count,).
        trial_count: The number of trials to select.
        rng: The source of the random trials and of tie-breaking.

    Returns:
        The indices of the selected candidates, and the final C.
    """
    column_count, candidate_count = design_matrix.shape
    cycle_count, remaining_count = divmod(trial_count, candidate_count)
    covariance = np.linalg.inv(np.eye(column_count) + cycle_count * design_matrix @ design_matrix.T)
    selected_indices = list(range(candidate_count)) * cycle_count
    # These break ties at random rather than by row order, and are negative for a selected trial.
    multipliers = 1 + 1e-6 * rng.random(size=(candidate_count,))

    def compute_gains(indices: IndexArray | slice) -> FloatArray:
        projections = covariance @ design_matrix[:, indices]
        leverages = (projections * design_matrix[:, indices]).sum(axis=0)
        return ((column_weights @ projections**2) / (1 + leverages) + 1e-300) * multipliers[indices]

    random_indices = rng.permutation(candidate_count)[: int(RANDOM_TRIAL_FRACTION * remaining_count)]
    for step in range(remaining_count):
        if step % SHORTLIST_REFRESH_INTERVAL == 0:
            pivot = min(SHORTLIST_SIZE, candidate_count - 1)
            shortlist = np.argpartition(-compute_gains(slice(None)), pivot)[:SHORTLIST_SIZE]
        if step < len(random_indices):
            index = int(random_indices[step])
        else:
            index = int(shortlist[compute_gains(shortlist).argmax()])
        projection = covariance @ design_matrix[:, index]
        covariance = covariance - np.outer(projection, projection) / (
            1 + projection @ design_matrix[:, index]
        )
        selected_indices.append(index)
        multipliers[index] = -1.0
    return np.array(selected_indices), covariance
