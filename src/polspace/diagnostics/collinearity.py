"""The pairwise correlations between features."""

import numpy as np

from polspace.data.dataset import Dataset, FloatArray
from polspace.models.predictor import get_input_indices, stack_inputs
from polspace.report.plot_data import Collinearity
from polspace.results import Identification

MAX_FEATURE_COUNT = 16
MAX_COLUMNS_PER_FEATURE = 50
RANK_TOLERANCE = 1e-8


def compute_collinearity(dataset: Dataset, result: Identification) -> Collinearity | None:
    """Compute the first canonical correlation of each pair of at most `MAX_FEATURE_COUNT` features.

    If the rows of A and B are orthonormal bases of two features' centred columns, it is the spectral norm
    ‖ABᵀ‖₂. For two single columns that equals the absolute Pearson correlation.

    Args:
        dataset: A sample of the decisions.
        result: Selects the features: first those that are used, masked or masking, then by p-value.

    Returns:
        None if fewer than two features vary.
    """
    priority_names = set(result.used)
    for feature_result in result.features:
        if feature_result.masked_by:
            priority_names |= {feature_result.name, *feature_result.masked_by}
    p_values = {feature.name: feature.p_value for feature in result.features if feature.p_value is not None}
    ranked_features = sorted(
        dataset.features,
        key=lambda feature: (feature.name not in priority_names, p_values.get(feature.name, 1)),
    )
    inputs, bases = stack_inputs(dataset), {}
    for feature in ranked_features:
        columns = inputs[get_input_indices(dataset, feature)[:MAX_COLUMNS_PER_FEATURE]]
        varying_columns = columns[np.ptp(columns, axis=1) > 0]
        if len(varying_columns):
            bases[feature.name] = _compute_orthonormal_basis(varying_columns)
        if len(bases) == MAX_FEATURE_COUNT:
            break
    names = [feature.name for feature in dataset.features if feature.name in bases]
    if len(names) < 2:
        return None
    correlations = [
        [np.linalg.norm(bases[first] @ bases[second].T, 2) for first in names] for second in names
    ]
    return Collinearity(names, np.minimum(correlations, 1.0))


def _compute_orthonormal_basis(columns: FloatArray) -> FloatArray:
    """Centre `columns`, of shape (column_count, row_count), and return a basis of shape (rank, row_count)."""
    centered = columns - columns.mean(axis=1, keepdims=True)
    scaled = centered / np.abs(centered).max(axis=1, keepdims=True)
    _, singular_values, vectors = np.linalg.svd(scaled, full_matrices=False)
    basis: FloatArray = vectors[singular_values > RANK_TOLERANCE * singular_values[0]]
    return basis
