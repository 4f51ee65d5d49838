"""The multivariate Gaussian likelihood. `models.gaussian` fits its linear model in closed form."""

import math
from dataclasses import dataclass

import numpy as np

from polspace.data.dataset import FloatArray

MIN_RELATIVE_VARIANCE = 1e-12
"""The lower bound on an estimated residual variance, as a fraction of the action's variance."""


@dataclass(frozen=True, eq=False)
class GaussianFamily:
    """action ~ N(predictor, Σ).

    Attributes:
        covariance: Σ, of shape (action_count, action_count). If None, Σ is profiled out: each call uses the
            maximum-likelihood estimate from the rows that it receives.
    """

    covariance: FloatArray | None = None
    name: str = "gaussian"

    def compute_mean(self, predictor: FloatArray) -> FloatArray:
        """Return `predictor`, since the link is the identity."""
        return predictor

    def compute_log_likelihood(self, predictor: FloatArray, action: FloatArray) -> FloatArray:
        """Return −(r′Σ⁻¹r + log det 2πΣ)/2 for each row's residual r."""
        residuals = action - predictor
        covariance = self._get_covariance(residuals, action)
        squared_distance = np.vecdot(residuals @ np.linalg.inv(covariance), residuals)
        return -(squared_distance + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2

    def compute_derivatives(self, predictor: FloatArray, action: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the gradient, Σ⁻¹r, and the information, Σ⁻¹, for each row's residual r."""
        residuals = action - predictor
        precision = np.linalg.inv(self._get_covariance(residuals, action))
        return residuals @ precision, np.broadcast_to(precision, (len(residuals), *precision.shape))

    def _get_covariance(self, residuals: FloatArray, action: FloatArray) -> FloatArray:
        if self.covariance is not None:
            return self.covariance
        return estimate_covariance(residuals, MIN_RELATIVE_VARIANCE * action.var(axis=0) + 1e-300)


def estimate_covariance(residuals: FloatArray, min_variance: FloatArray | float) -> FloatArray:
    """Estimate Σ by maximum likelihood from `residuals` of shape (..., row_count, action_count).

    `min_variance` is added to the diagonal, which keeps Σ invertible for a deterministic agent.
    """
    return residuals.mT @ residuals / residuals.shape[-2] + min_variance * np.eye(residuals.shape[-1])


def compute_profile_log_likelihood(eigenvalues: FloatArray, row_count: int) -> FloatArray:
    """Return the total log-likelihood at the maximum-likelihood Σ, −n/2 · Σ_k log(2πe·λ_k).

    Args:
        eigenvalues: The eigenvalues λ of that Σ, of shape (..., action_count).
        row_count: n.
    """
    return -row_count / 2 * np.log(2 * np.pi * math.e * eigenvalues).sum(axis=-1)


def compute_profile_variance(log_likelihood: float, row_count: int, action_count: int) -> float:
    """Invert `compute_profile_log_likelihood`, to give the geometric mean of the eigenvalues of Σ."""
    return float(np.exp(-2 * log_likelihood / row_count / action_count) / (2 * np.pi * math.e))
