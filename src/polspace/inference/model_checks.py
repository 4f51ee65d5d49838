"""Checks of a linear model and its data for conditions that affect the interpretation of a result."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from polspace.data.dataset import ContinuousAction, Dataset
from polspace.data.sampling import sample_rows
from polspace.inference.codes import Note, NoteCode
from polspace.models.design_matrix import find_binary_columns
from polspace.models.families import GaussianFamily
from polspace.models.linear import LinearModel

MIN_CLUSTER_COUNT = 5
COLLINEAR_R_SQUARED = 0.98
MISSING_CODE_SAMPLE_SIZE = 1000
MISSING_CODE_DISTANCE = 8
"""A value may be a code if its distance from all other values is this multiple of their range."""


def check_action(model: LinearModel) -> Iterator[Note]:
    """Report separation, a Gaussian action without noise, and one that appears to be clipped."""
    for action, component in zip(model.dataset.actions, model.components, strict=True):
        is_gaussian = component.family == GaussianFamily.name
        if component.is_separated:
            yield Note(NoteCode.ZERO_NOISE if is_gaussian else NoteCode.SEPARATION)
        if is_gaussian and isinstance(action, ContinuousAction):
            for column, fraction in zip(action.names, action.clipped_fractions.tolist(), strict=True):
                if fraction:
                    yield Note(NoteCode.CLIPPED_ACTION, {"column": column, "fraction": fraction})


def check_cluster_count(dataset: Dataset) -> Iterator[Note]:
    """Report a number of clusters at which a cluster-robust test has little power."""
    if 1 < (cluster_count := int(dataset.cluster[-1]) + 1) < MIN_CLUSTER_COUNT:
        yield Note(NoteCode.FEW_CLUSTERS, {"cluster_count": cluster_count})


def check_outliers(model: LinearModel) -> Iterator[Note]:
    """Report a value that dominates its column's variance, or that looks like a code for a missing value."""
    dataset, standardized_inputs = model.dataset, model.design.inputs[1:]
    # A column's standardised values have a sum of squares equal to the row count.
    max_squares = np.maximum(standardized_inputs.max(axis=1), -standardized_inputs.min(axis=1)) ** 2
    has_outlier = max_squares > max(0.8 * dataset.row_count, 30)
    for index in np.flatnonzero(has_outlier)[~find_binary_columns(standardized_inputs[has_outlier])].tolist():
        value = float(dataset.inputs[index, np.abs(standardized_inputs[index]).argmax()])
        yield Note(NoteCode.OUTLIER, {"column": dataset.columns[index], "value": value})
    sample = dataset.select_rows(sample_rows(dataset.row_count, MISSING_CODE_SAMPLE_SIZE))
    sorted_inputs = np.sort(sample.inputs, axis=1)
    for index in np.flatnonzero(~has_outlier).tolist():
        column = sorted_inputs[index]
        for value in column[[0, -1]].tolist():
            other_values = column[column != value]
            if 2 * len(other_values) <= len(column):
                continue
            distance = np.abs(other_values[[0, -1]] - value).min()
            if 0 < MISSING_CODE_DISTANCE * (other_values[-1] - other_values[0]) < distance:
                yield Note(NoteCode.POSSIBLE_MISSING_CODE, {"column": dataset.columns[index], "value": value})


def check_significant_features(model: LinearModel, significant: Collection[int]) -> Iterator[Note]:
    """Report the `significant` features (indices) that are almost linear functions of other features."""
    predictors = {index: model.find_collinear_features(index, COLLINEAR_R_SQUARED) for index in significant}
    if features := model.dataset.get_feature_names(index for index, others in predictors.items() if others):
        predictor_names = model.dataset.get_feature_names(set[int]().union(*predictors.values()))
        yield Note(NoteCode.USED_FEATURES_COLLINEAR, {"features": features, "predictors": predictor_names})


def check_undetected_features(model: LinearModel, dofs: Mapping[int, int]) -> Iterator[Note]:
    """Report undetected features that could be jointly significant. `dofs` has the rank of each, by index."""
    # Index −1 is the intercept. A feature that is aliased only with the intercept is constant.
    if any(
        model.find_collinear_features(index, COLLINEAR_R_SQUARED) & dofs.keys()
        if dof
        else model.find_aliased_features(index) - {-1}
        for index, dof in dofs.items()
    ):
        yield Note(NoteCode.UNDETECTED_FEATURES_COLLINEAR)
