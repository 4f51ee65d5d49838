"""Model diagnostics for a report's figures, computed on a sample of the decisions. They affect no verdict."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from polspace.data.dataset import Dataset
from polspace.data.sampling import sample_rows
from polspace.diagnostics.collinearity import compute_collinearity
from polspace.diagnostics.drift import estimate_drift
from polspace.diagnostics.evaluation import PolicyEvaluation
from polspace.diagnostics.fit import iter_fits
from polspace.diagnostics.responses import iter_responses
from polspace.models.fitted import FittedNeuralPolicy
from polspace.report.plot_data import PlotData
from polspace.results import Identification

MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE = 1000, 20_000
MAX_SAMPLE_CELL_COUNT = 2_000_000
MAX_FEATURE_COUNT = 12
"""Responses and drift are computed for this many used features, those with the largest effects."""
MAX_STUDY_RESPONSE_COUNT = 2 * MAX_FEATURE_COUNT


class RoundHistory(Protocol):
    """The part of a study's state that its figures need."""

    @property
    def results(self) -> Sequence[Identification | None]:
        """Each round's result, or None if it gave no evidence."""

    @property
    def used_by_round(self) -> Sequence[list[str]]:
        """The features known to be used after each round."""

    def get_revealed_features(self) -> dict[int, list[str]]:
        """Return the features that each round to be plotted revealed, by the round's index."""


def sample_dataset(dataset: Dataset) -> Dataset:
    """Copy evenly spaced rows of `dataset`, so that a result neither retains a large log nor aliases it."""
    cell_limited_size = MAX_SAMPLE_CELL_COUNT // (len(dataset.columns) + 1)
    sample_size = int(np.clip(cell_limited_size, MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE))
    return dataset.select_rows(sample_rows(dataset.row_count, sample_size), copy=True)


def compute_plot_data(
    sample: Dataset, result: Identification, feature_names: Sequence[str]
) -> PlotData | None:
    """Compute the plot data of one identification.

    Args:
        sample: Decisions from the log that `result` is based on.
        result: The identification.
        feature_names: The used features, for which responses and drift are computed.

    Returns:
        None if `result` has no fitted policy.
    """
    if (policy := result.fitted_policy) is None:
        return None
    if isinstance(policy, FittedNeuralPolicy):
        # Refit, since the tested network also has inputs that only passed screening, and a stored result has
        # no network.
        input_names = {*feature_names, *(feature.name for feature in result.features if feature.masked_by)}
        dropped = [
            feature for feature in sample.features if not (feature.is_kept or feature.name in input_names)
        ]
        (policy,) = policy.fit_restricted(sample, [dropped])
    evaluation = PolicyEvaluation(sample, policy)
    plotted_names = sorted(feature_names, key=lambda name: -(result[name].effect or 0.0))[:MAX_FEATURE_COUNT]
    features = [feature for feature in sample.features if feature.name in plotted_names]
    return PlotData(
        row_count=sample.row_count,
        responses=[response for feature in features for response in iter_responses(evaluation, feature)],
        fits=list(iter_fits(evaluation)),
        drift=estimate_drift(evaluation, features),
        collinearity=compute_collinearity(sample, result),
    )


def compute_study_plot_data(
    history: RoundHistory,
    load_sample: Callable[[int], Dataset],
    draw_config: Callable[[Any, Sequence[float]], None],
) -> PlotData | None:
    """Compute the plot data of a study.

    Each response is from the round that revealed its feature. The other diagnostics are from the last round.

    Args:
        history: The study's rounds.
        load_sample: Returns a sample of the decisions of the round with the given index.
        draw_config: Draws a configuration on Matplotlib axes.

    Returns:
        None if there is no round to plot, or if a round has no fitted policy.
    """
    responses, study_plot_data = [], None
    for round_index, revealed_names in history.get_revealed_features().items():
        result, round_number = history.results[round_index], round_index + 1
        assert result is not None
        plot_data = compute_plot_data(load_sample(round_index), result, history.used_by_round[round_index])
        if plot_data is None:
            return None
        responses += [
            replace(response, round_number=round_number)
            for response in plot_data.responses
            if response.feature_name in revealed_names
        ]
        study_plot_data = replace(
            plot_data,
            responses=responses[:MAX_STUDY_RESPONSE_COUNT],
            round_number=round_number,
            draw_config=draw_config,
        )
    return study_plot_data
