"""Effect sizes of the features of a linear model, with confidence intervals.

A feature's effect is the norm e = √(θᵀMθ) of its weights θ, where the metric M of the action component
converts weights to the units of docs/results.md, "Effects". The tested contrasts of θ are rotated to
coordinates z_j that are independent, have the covariance N of the noise across outputs, and diagonalise M:

    e² = Σ_j m_j·|z_j|².
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from polspace.data.dataset import FloatArray, IndexArray
from polspace.models.components import FittedComponent
from polspace.models.linear import LinearModel
from polspace.models.protocol import LikelihoodRatios
from polspace.models.rank import Hypotheses


def estimate_effects(
    model: LinearModel,
    ratios: LikelihoodRatios,
    design_effects: FloatArray,
    denominator_dof: FloatArray,
    alpha: float,
) -> FloatArray:
    """Estimate the effect of each hypothesis's feature, with a confidence interval of level 1 − `alpha`.

    For q weights, a design effect c and ν degrees of freedom, the limits are

        lower = e − √(c·q·F⁻¹(1 − α; q, ν)·Σ_j m_j²·z_jᵀN z_j) / e,
        upper = e + √(c·max_j m_j·λ_max(N))·t⁻¹(1 − α/2; ν).

    The lower one is Scheffé's, in the direction of the estimate. The upper one assumes that the true
    direction is the one with the largest variance. For one weight they are the usual t interval.

    Args:
        model: The model with every feature.
        ratios: Its restricted fits, one hypothesis for each feature.
        design_effects: (hypothesis_count,) c, the factor on the model's variances.
        denominator_dof: (hypothesis_count,) ν, which may be infinite.
        alpha: One minus the confidence level.

    Returns:
        (hypothesis_count, 3): the estimate, the lower limit and the upper limit. Each is the maximum over
        the action components.
    """
    component_effects = [
        _estimate_component_effects(component, fit.hypotheses, design_effects, denominator_dof, alpha)
        for component, fit in zip(model.components, ratios.components, strict=True)
    ]
    return np.max(component_effects, axis=0)


def _estimate_component_effects(
    component: FittedComponent,
    hypotheses: Hypotheses,
    design_effects: FloatArray,
    denominator_dof: FloatArray,
    alpha: float,
) -> FloatArray:
    """Return the result of `estimate_effects` for one action component."""
    contrast_estimates = hypotheses.contrasts @ component.theta
    max_noise_variance = np.linalg.eigvalsh(component.noise)[-1]
    # `scaled_variance` is e² times the variance of e by the delta method.
    effect, scaled_variance, max_variance = np.zeros((3, len(hypotheses.ranks)))
    for indices, contrast_indices, eigenvalues, eigenvectors in _decompose_metric(component, hypotheses):
        coordinates = eigenvectors.mT @ contrast_estimates[contrast_indices]
        effect[indices] = np.sqrt((eigenvalues * coordinates**2).sum(axis=(1, 2)))
        variance_terms = eigenvalues**2 * (coordinates @ component.noise) * coordinates
        scaled_variance[indices] = variance_terms.sum(axis=(1, 2))
        max_variance[indices] = eigenvalues[:, 0, 0] * max_noise_variance
    numerator_dof = np.maximum(hypotheses.ranks * component.output_count, 1)
    denominator_dof = np.minimum(denominator_dof, min(component.residual_dof, 1e9))
    f_quantile = special.fdtri(numerator_dof, denominator_dof, 1 - alpha)
    scaled_margin = np.sqrt(design_effects * scaled_variance * numerator_dof * f_quantile)
    lower_margin = scaled_margin / np.maximum(effect, 1e-300)
    upper_margin = np.sqrt(design_effects * max_variance) * special.stdtrit(denominator_dof, 1 - alpha / 2)
    limits = np.column_stack([effect, effect - lower_margin, effect + upper_margin])
    # The effect on a softmax is a change in probability.
    return np.clip(limits, 0.0, 1.0 if component.family == "softmax" else np.inf)


def compute_unit_noncentralities(model: LinearModel, ratios: LikelihoodRatios) -> FloatArray:
    """Return the non-centrality of each hypothesis's statistic at an effect of 1, for power calculations.

    The mean over random directions of the effect is mean_j(1/m_j)·mean_k(1/λ_k(N)). The result, of shape
    (hypothesis_count,), is its minimum over the action components.
    """
    noncentralities = np.full((len(model.components), len(ratios.dof)), np.inf)
    for row, component, fit in zip(noncentralities, model.components, ratios.components, strict=True):
        noise_variances = np.linalg.eigvalsh(component.noise)[-component.output_count :]
        for indices, _, eigenvalues, _ in _decompose_metric(component, fit.hypotheses):
            row[indices] = (1 / eigenvalues).mean(axis=(1, 2)) * (1 / noise_variances).mean()
    return noncentralities.min(axis=0)


def _decompose_metric(
    component: FittedComponent, hypotheses: Hypotheses
) -> Iterator[tuple[IndexArray, IndexArray, FloatArray, FloatArray]]:
    """Diagonalise (C M⁻¹Cᵀ)⁻¹, the effect metric in the coordinates of each hypothesis's contrasts C.

    Yields:
        For each batch of hypotheses of equal rank: their indices (batch_size,), the indices of their
        contrasts (batch_size, rank), the eigenvalues m_j in descending order (batch_size, rank, 1), and the
        eigenvectors as columns (batch_size, rank, rank).
    """
    is_same_feature = (
        component.rank_decomposition.feature_indices[:, None] == component.rank_decomposition.feature_indices
    )
    metric = component.compute_effect_metric() * is_same_feature
    metric += np.diag(1e-12 * np.diag(metric) + 1e-100)
    solved_contrasts = np.linalg.solve(metric, hypotheses.contrasts.T).T
    for hypothesis_indices, contrast_indices in hypotheses.group_by_rank():
        inverse_metric = solved_contrasts[contrast_indices] @ hypotheses.contrasts[contrast_indices].mT
        inverse_eigenvalues, eigenvectors = np.linalg.eigh(inverse_metric)
        eigenvalues = 1 / np.maximum(inverse_eigenvalues, 1e-15 * inverse_eigenvalues[:, -1:])
        yield hypothesis_indices, contrast_indices, eigenvalues[..., None], eigenvectors
