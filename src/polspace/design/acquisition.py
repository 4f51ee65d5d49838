"""The acquisition function of the `information` strategy.

The probability that a round detects a feature is the posterior probability that the agent uses the feature,
times the expected power of its test. Both assume that a used feature's weights are normal with mean 0, so
that its statistic is (1 + λ / k) χ²ₖ, where λ is the expected noncentrality and k the degrees of freedom.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy import special

from polspace.data.dataset import FloatArray, IndexArray
from polspace.design.state import Proposal, StudyState
from polspace.inference.multiple_testing import compute_bonferroni_level
from polspace.results import Identification

MIN_BAYES_FACTOR = 0.1
"""A lower bound on one round's Bayes factor, because the model of the agent may be misspecified."""
MIN_EXPECTED_DETECTIONS = 0.03
"""The expected number of newly detected features below which the study stops."""
MIN_TARGET_RATIO = 0.1
"""A target's detection probability exceeds this fraction of the largest one."""


def compute_use_probabilities(state: StudyState, noncentralities: Sequence[FloatArray]) -> FloatArray:
    """Compute the posterior probability that each undetected feature is used, from a prior of ½.

    Args:
        state: The rounds so far.
        noncentralities: For each round, samples of λ with shape (sample_count, undetected_count).

    Returns:
        Shape (undetected_count,).
    """
    features = state.undetected_features
    odds = np.ones(len(features))
    for result, samples in zip(state.results, noncentralities, strict=True):
        if result is not None:
            odds *= np.maximum(_compute_bayes_factors(result, features, samples), MIN_BAYES_FACTOR)
    return odds / (1 + odds)


def compute_expected_power(
    state: StudyState,
    noncentrality: FloatArray,
    numerator_dof: FloatArray | IndexArray | int,
    denominator_dof: FloatArray | float,
) -> FloatArray:
    """Compute the probability that one round detects a used feature: P((1 + λ / k) χ²ₖ > k F).

    F is the critical value of the F test, at the level that one round gets after all corrections.

    Args:
        state: The rounds so far.
        noncentrality: λ. It is broadcast with the degrees of freedom.
        numerator_dof: k, the number of the feature's weights.
        denominator_dof: The effective number of episodes that contribute to λ, minus 1.
    """
    settings = state.settings
    level = compute_bonferroni_level(settings.alpha, len(state.undetected_features), settings.correction)
    level /= 2 * state.max_round_count
    critical_value = special.fdtri(numerator_dof, numerator_dof * np.maximum(denominator_dof, 0.5), 1 - level)
    return special.chdtrc(numerator_dof, numerator_dof * critical_value / (1 + noncentrality / numerator_dof))


def build_proposal(
    state: StudyState, config: FloatArray, detection_probabilities: FloatArray
) -> Proposal | None:
    """Propose `config`, or return None if a round there is expected to detect too few features.

    Args:
        state: The rounds so far.
        config: Shape (config_size,).
        detection_probabilities: Those of a round at `config`, with shape (undetected_count,).
    """
    if detection_probabilities.sum() < MIN_EXPECTED_DETECTIONS:
        return None
    is_target = detection_probabilities > MIN_TARGET_RATIO * detection_probabilities.max()
    return Proposal(config.tolist(), list(compress(state.undetected_features, is_target)))


def _compute_bayes_factors(
    result: Identification, names: Sequence[str], noncentralities: FloatArray
) -> FloatArray:
    """Return the density of each statistic under (1 + λ / k) χ²ₖ, averaged over λ, relative to χ²ₖ."""
    tested_features = {feature.name: feature for feature in result.features if feature.p_value is not None}
    factors = np.ones(len(names))
    for index, name in enumerate(names):
        if feature := tested_features.get(name):
            dof = max(feature.dof, 1)
            ratio = noncentralities[:, index] / dof
            statistic = special.chdtri(dof, max(feature.p_value or 0.0, 1e-10))
            factors[index] = np.exp((statistic * ratio / (1 + ratio) - dof * np.log1p(ratio)) / 2).mean()
    return factors
