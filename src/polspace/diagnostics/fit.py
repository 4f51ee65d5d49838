"""The in-sample goodness of fit and calibration of a fitted policy."""

from collections.abc import Iterator

import numpy as np

from polspace.data.dataset import DiscreteAction, FloatArray
from polspace.data.sampling import sample_rows
from polspace.diagnostics.evaluation import PolicyEvaluation
from polspace.report.plot_data import GoodnessOfFit

CALIBRATION_BIN_COUNT = 10
MIN_BIN_SIZE = 10
MAX_POINT_COUNT = 500


def iter_fits(evaluation: PolicyEvaluation) -> Iterator[GoodnessOfFit]:
    """Yield the fit of each discrete action component, and of each column of a continuous one.

    A continuous action has R² = 1 − mean squared residual / variance. A discrete one has McFadden's
    R² = 1 − ℓ / ℓ₀, where ℓ₀ is the log-likelihood of a baseline that depends only on the labels' frequencies
    and availability.
    """
    dataset = evaluation.dataset
    for component, predicted, observed in zip(
        dataset.actions, evaluation.predicted, evaluation.observed, strict=True
    ):
        if isinstance(component, DiscreteAction):
            yield _compute_discrete_fit(component, predicted, observed)
            continue
        rows = sample_rows(dataset.row_count, MAX_POINT_COUNT)
        for name, means, values in zip(component.names, predicted, observed, strict=True):
            r_squared = 1 - np.mean((values - means) ** 2) / max(values.var(), 1e-300)
            yield GoodnessOfFit(name, float(r_squared), means[rows], values[rows])


def _compute_discrete_fit(
    component: DiscreteAction, predicted: FloatArray, observed: FloatArray
) -> GoodnessOfFit:
    """`predicted` holds probabilities and `observed` indicators, both of shape (label_count, row_count)."""
    availability = (
        np.ones_like(observed) if component.availability_mask is None else component.availability_mask
    )
    baseline = availability * (observed.sum(axis=1) / np.maximum(availability.sum(axis=1), 1))[:, None]
    log_likelihood = _compute_log_likelihood(predicted, observed)
    baseline_log_likelihood = _compute_log_likelihood(baseline / baseline.sum(axis=0), observed)

    # With two labels, the probability of the first is redundant.
    labels = slice(1, None) if len(predicted) == 2 else slice(None)
    probabilities, indicators = predicted[labels].ravel(), observed[labels].ravel()
    bin_indices = np.minimum(probabilities * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)
    bin_sizes = np.bincount(bin_indices)
    is_plotted = bin_sizes >= min(MIN_BIN_SIZE, int(bin_sizes.max()))
    return GoodnessOfFit(
        action_name=component.name,
        r_squared=1 - log_likelihood / min(baseline_log_likelihood, -1e-12),
        predicted=np.bincount(bin_indices, probabilities)[is_plotted] / bin_sizes[is_plotted],
        observed=np.bincount(bin_indices, indicators)[is_plotted] / bin_sizes[is_plotted],
        accuracy=float(np.mean(predicted.argmax(axis=0) == component.action_index)),
        baseline_accuracy=float(np.mean(baseline.argmax(axis=0) == component.action_index)),
    )


def _compute_log_likelihood(probabilities: FloatArray, indicators: FloatArray) -> float:
    return float(np.log(np.maximum((probabilities * indicators).sum(axis=0), 1e-12)).sum())
