"""Linear dependences among features and the action that indicate which is the cause.

Two inputs that are independent become correlated given the action (a collider: x → action ← y). An input and
a consequence are correlated, and become independent given the action (a chain: x → action → y). See Spirtes,
Glymour and Scheines (2000), "Causation, Prediction, and Search". Correlations are tested by z = r √n.
"""

from collections.abc import Sequence

import numpy as np

from polspace.data.dataset import BoolArray, Dataset, DiscreteAction, Feature, FloatArray

MIN_DEPENDENT_Z = 3.0
MIN_COLLIDER_Z = 4.0
"""Stricter than `MIN_DEPENDENT_Z`, because a collider removes a doubt."""
MAX_INDEPENDENT_Z = 2.5
MIN_SCREENING_STATISTIC = 6.0
MAX_RETAINED_FRACTION = 0.5
_EPSILON = 1e-12


def find_collider_features(dataset: Dataset, features: Sequence[Feature]) -> set[str]:
    """Find the `features` that are uncorrelated with another, and correlated with it given the action."""
    # The error of a continuous response is uncorrelated with its target, and still a consequence.
    if not all(isinstance(component, DiscreteAction) for component in dataset.actions):
        return set()
    feature_names, marginal_z, partial_z = _compute_z_scores(dataset, features)
    is_collider = (marginal_z <= MAX_INDEPENDENT_Z) & (partial_z >= MIN_COLLIDER_Z)
    return _select_names(feature_names, is_collider & (3 * marginal_z <= partial_z))


def find_chain_features(dataset: Dataset, features: Sequence[Feature]) -> set[str]:
    """Find the `features` whose correlation with another is explained by the action."""
    feature_names, marginal_z, partial_z = _compute_z_scores(dataset, features)
    is_chain = (marginal_z >= MIN_DEPENDENT_Z) & (partial_z <= MAX_INDEPENDENT_Z)
    return _select_names(feature_names, is_chain & (2 * partial_z <= marginal_z))


def has_proxy_among(dataset: Dataset, feature: Feature, used_features: Sequence[Feature]) -> bool:
    """Return whether one of `used_features` may be a proxy of `feature`, by least squares.

    A proxy loses most of its sum of squares when `feature` is added, and is correlated with `feature` given
    the action. The second condition fails for a consequence of the action alone.
    """
    actions = _standardise_columns(dataset.get_action_matrix())
    blocks = [
        _standardise_columns(dataset.get_feature_matrix(member)) for member in [*used_features, feature]
    ]
    reduced_sums, reduced_variance = _compute_sums_of_squares(blocks[:-1], actions)
    full_sums, full_variance = _compute_sums_of_squares(blocks, actions)
    if full_sums[-1] < MIN_SCREENING_STATISTIC * full_variance:
        return False
    is_explained = (reduced_sums >= MIN_SCREENING_STATISTIC * reduced_variance) & (
        full_sums[:-1] < np.minimum(MAX_RETAINED_FRACTION * reduced_sums, full_sums[-1])
    )
    residuals = _compute_residuals(blocks[-1], actions)
    return any(
        _compute_absolute_z(_compute_residuals(blocks[index], actions), residuals).max() >= MIN_DEPENDENT_Z
        for index in np.flatnonzero(is_explained)
    )


def _compute_z_scores(
    dataset: Dataset, features: Sequence[Feature]
) -> tuple[list[str], FloatArray, FloatArray]:
    """Return the single-column features' names, and |z| for each pair, marginally and given the action."""
    scalar_features = [feature for feature in features if len(feature.columns) == 1]
    inputs = _standardise_columns(dataset.inputs[[feature.columns[0] for feature in scalar_features]].T)
    residuals = _compute_residuals(inputs, _standardise_columns(dataset.get_action_matrix()))
    feature_names = [feature.name for feature in scalar_features]
    return feature_names, _compute_absolute_z(inputs, inputs), _compute_absolute_z(residuals, residuals)


def _select_names(feature_names: Sequence[str], pair_mask: BoolArray) -> set[str]:
    np.fill_diagonal(pair_mask, False)
    return {feature_names[int(index)] for index in np.flatnonzero(pair_mask.any(axis=1))}


def _compute_sums_of_squares(blocks: Sequence[FloatArray], actions: FloatArray) -> tuple[FloatArray, float]:
    """Return each block's extra sum of squares, β' V⁻¹ β with V its part of (X'X)⁻¹, and the residual's."""
    inputs = np.hstack(blocks)
    covariance = np.linalg.pinv(inputs.T @ inputs, rcond=1e-10, hermitian=True)
    coefficients = covariance @ (inputs.T @ actions)
    offsets = np.cumsum([0, *(block.shape[1] for block in blocks)])
    sums = [
        np.sum(coefficients[span] * (np.linalg.pinv(covariance[span, span]) @ coefficients[span]))
        for span in map(slice, offsets[:-1], offsets[1:], strict=True)
    ]
    return np.array(sums), float(np.sum((actions - inputs @ coefficients) ** 2)) / len(actions) + _EPSILON


def _compute_absolute_z(left_matrix: FloatArray, right_matrix: FloatArray) -> FloatArray:
    z_scores: FloatArray = np.abs(left_matrix.T @ right_matrix) / np.sqrt(len(left_matrix))
    return z_scores


def _compute_residuals(matrix: FloatArray, actions: FloatArray) -> FloatArray:
    return _standardise_columns(matrix - actions @ np.linalg.lstsq(actions, matrix, rcond=1e-10)[0])


def _standardise_columns(matrix: FloatArray) -> FloatArray:
    # Scaled first, so that the squares of very large or small values stay finite.
    scaled = matrix / np.maximum(np.abs(matrix).max(axis=0), np.finfo(float).tiny)
    standardised: FloatArray = (scaled - scaled.mean(axis=0)) / (scaled.std(axis=0) + _EPSILON)
    return standardised
