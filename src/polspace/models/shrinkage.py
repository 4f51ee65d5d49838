"""A linear model under a Gaussian prior whose variance maximises the marginal likelihood.

That is the evidence framework of MacKay (1992). The prior gives the same scale to the step of a binary input
and to two standard deviations of any other input, and it treats all labels as exchangeable.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from polspace.data.dataset import FloatArray, IndexArray
from polspace.models.components import ShrinkableComponent
from polspace.models.design_matrix import find_binary_columns
from polspace.models.linear import LinearModel

MAX_VARIANCE_UPDATES = 8
INTERCEPT_PRIOR_STD = 100.0
VARIANCE_BOUNDS = (1e-4, 1e14)
SELECTION_VARIANCE_FACTOR = 6.0
"""Widens the prior for feature selection.

The estimated variance also averages over unused inputs. Under a prior that narrow, many proxies with small
weights would be preferred to the true input.
"""


@dataclass
class Posterior:
    """The Laplace approximation of one component's posterior, in coordinates with a standard normal prior."""

    theta: FloatArray
    """The mode of the parameters, as `ShrinkableComponent.find_posterior_mode` returns it."""
    feature_indices: IndexArray
    """The feature index of each coordinate."""
    mean: FloatArray
    """Shape (coordinate_count, output_count)."""
    covariance: FloatArray

    def compute_log_bayes_factor(self, feature: int, design_effect: float) -> float:
        """Return the log Bayes factor for including `feature`, by the Savage–Dickey density ratio.

        With the feature's posterior mean m and covariance S, the prior's density at 0 over the posterior's is

            log BF = (m′S⁻¹m / design_effect + output_count·log det S) / 2.
        """
        is_in_feature = self.feature_indices == feature
        covariance = self.covariance[np.ix_(is_in_feature, is_in_feature)]
        mean = self.mean[is_in_feature]
        squared_distance = np.vdot(mean, np.linalg.solve(covariance, mean)) / design_effect
        return float(squared_distance + mean.shape[1] * np.linalg.slogdet(covariance)[1]) / 2

    def drop_feature(self, feature: int) -> None:
        """Condition `mean` and `covariance` on zero weights for `feature`."""
        is_in_feature = self.feature_indices == feature
        regression = np.linalg.solve(
            self.covariance[np.ix_(is_in_feature, is_in_feature)], self.covariance[is_in_feature]
        ).T
        self.mean = self.mean - regression @ self.mean[is_in_feature]
        self.covariance = self.covariance - regression @ self.covariance[is_in_feature]


def fit_posteriors(
    model: LinearModel, features: Collection[int], variance_factor: float = 1.0
) -> list[Posterior]:
    """Fit the posterior of each action component of `model`.

    Args:
        model: The full linear model.
        features: The indices of the features to include.
        variance_factor: Multiplies the estimated prior variance.

    Raises:
        TypeError: A component is neither softmax nor Gaussian.
    """
    inputs = model.design.inputs
    prior_std = np.where(find_binary_columns(inputs), 1 / np.maximum(np.ptp(inputs, axis=1), 2.0), 0.5)
    prior_std[0] = INTERCEPT_PRIOR_STD
    free_features = [*features, -1] if model.dataset.has_constant else list(features)
    return [
        _fit_posterior(component, prior_std, free_features, variance_factor)
        for component in _get_components(model)
    ]


def fit_shrunk_weights(model: LinearModel, features: Collection[int]) -> FloatArray:
    """Return the posterior mode of the model with only the `features` (indices), in the user's units.

    The shape is (output_count, 1 + input_count): the constant, then the slopes of a `Predictor`.
    """
    fits = zip(_get_components(model), fit_posteriors(model, features), strict=True)
    return np.vstack([component.convert_to_user_units(posterior.theta) for component, posterior in fits])


def _get_components(model: LinearModel) -> Sequence[ShrinkableComponent]:
    components = [component for component in model.components if isinstance(component, ShrinkableComponent)]
    if len(components) < len(model.components):
        raise TypeError("Only softmax and Gaussian components have a prior.")
    return components


def _fit_posterior(
    component: ShrinkableComponent, prior_std: FloatArray, features: list[int], variance_factor: float
) -> Posterior:
    """Iterate MacKay's update, variance ← variance·|mean|² / effective_parameter_count."""
    root, feature_indices = component.build_prior(prior_std)
    is_included = np.isin(feature_indices, features)
    root, feature_indices = root[:, is_included], feature_indices[is_included]

    def fit_with_variance(variance: float, start: FloatArray | None) -> Posterior:
        theta, mean, information = component.find_posterior_mode(root, variance, start)
        return Posterior(
            theta,
            feature_indices,
            mean,
            np.linalg.inv(information + np.eye(len(feature_indices))).astype(float),
        )

    variance, theta = 1.0, None
    for _ in range(MAX_VARIANCE_UPDATES):
        fit = fit_with_variance(variance, theta)
        theta, mean = fit.theta, fit.mean
        effective_parameter_count = (1 - np.diag(fit.covariance))[feature_indices >= 0].sum() * mean.shape[1]
        variance_ratio = np.sum(mean[feature_indices >= 0] ** 2) / max(effective_parameter_count, 1e-12)
        if not effective_parameter_count or abs(variance_ratio - 1) < 0.05:
            break
        variance = float(np.clip(variance * variance_ratio, *VARIANCE_BOUNDS))
    return fit if variance_factor == 1 else fit_with_variance(variance * variance_factor, theta)


def select_predictive_features(
    model: LinearModel, required_features: Collection[int], design_effects: Mapping[int, float]
) -> set[int]:
    """Select features for prediction by backward elimination on the Bayes factor.

    The weakest feature is removed first, so one of two collinear features remains.

    Args:
        model: The full linear model.
        required_features: The indices of the features that are always included.
        design_effects: The design effect of each candidate, by feature index.

    Returns:
        The indices of the candidates with a Bayes factor above 1.
    """
    fits = fit_posteriors(model, [*required_features, *design_effects], SELECTION_VARIANCE_FACTOR)
    remaining = set(design_effects)
    while remaining:
        log_bayes_factors = {
            feature: sum(fit.compute_log_bayes_factor(feature, design_effects[feature]) for fit in fits)
            for feature in sorted(remaining)
        }
        weakest = min(reversed(log_bayes_factors), key=log_bayes_factors.__getitem__)
        if log_bayes_factors[weakest] > 0:
            break
        remaining.remove(weakest)
        for fit in fits:
            fit.drop_feature(weakest)
    return remaining
