"""The result of one round of a study, and the pooled result of all its rounds."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from polspace.data.dataset import Dataset
from polspace.identification.single import build_identification, group_feature_results
from polspace.inference.codes import ReasonCode
from polspace.inference.config import Settings
from polspace.inference.multiple_testing import adjust_p_values
from polspace.inference.pipeline import compute_verdicts, create_test
from polspace.inference.sequential import get_truncation_threshold, pool_p_values
from polspace.results import FeatureResult, Identification

MAX_ROUND_COUNT = 1000
_REASON_LEVEL_DIVISOR = 10
"""An undetected feature keeps its reason only if its Wilks p-value is below alpha divided by this."""


def identify_round(
    dataset: Dataset,
    settings: Settings,
    planned_round_count: int,
    detected_features: Collection[str] = (),
) -> Identification:
    """Test one round, so that every p-value below the truncation threshold τ is adjusted for nuisance terms.

    Args:
        dataset: The round's decisions.
        settings: The study's test.
        planned_round_count: The study's maximum number of rounds, R. Then τ = 0.5 / R.
        detected_features: The features that earlier rounds detected. They are not retested, and get p = 1.

    Raises:
        InputError: The data cannot be tested.
    """
    threshold = get_truncation_threshold(planned_round_count)
    # A level of 0 skips the nuisance adjustment, which a detected feature no longer needs.
    screening_levels = {
        feature.name: 0.0 if feature.name in detected_features else threshold for feature in dataset.features
    }
    test = create_test(settings, screening_levels)
    verdicts = compute_verdicts(dataset, settings, test, skipped=detected_features)
    return build_identification(dataset, verdicts, settings)


def pool_rounds(
    results: Sequence[Identification], settings: Settings, planned_round_count: int
) -> Identification:
    """Combine rounds into one result, by the truncated product method (Zaykin et al., 2002).

    `inference.sequential` has the formula. Counts are summed. The weights and the fitted policy are those of
    the last round.

    Args:
        results: One or more results of `identify_round`, oldest first.
        settings, planned_round_count: As passed to `identify_round`.
    """
    results_by_feature = list(group_feature_results(results).values())
    round_p_values = np.ones((len(results), len(results_by_feature)))
    for index, round_results in enumerate(results_by_feature):
        round_p_values[: len(round_results), index] = [
            1.0 if feature.p_value is None else feature.p_value for feature in round_results
        ]
    p_values = pool_p_values(round_p_values, planned_round_count)
    # Features that no round could test yet count too, which reserves their share of α for later rounds.
    adjusted_p_values = adjust_p_values(p_values, settings.correction)
    features = tuple(
        _pool_feature(round_results, p_value, p_adjusted, settings.alpha)
        for round_results, p_value, p_adjusted in zip(
            results_by_feature, p_values.tolist(), adjusted_p_values.tolist(), strict=True
        )
    )
    return replace(
        results[-1],
        decisions=sum(result.decisions for result in results),
        dropped=sum(result.dropped for result in results),
        dropped_by=_sum_counts(result.dropped_by for result in results),
        episodes=sum(result.episodes for result in results),
        actions=_sum_counts(result.actions for result in results),
        log_likelihood=sum(result.log_likelihood or 0.0 for result in results),
        used=[feature.name for feature in features if feature.verdict == "used"],
        features=features,
        fits=sum(result.fits for result in results),
        # A note that applies to only some rounds would be misleading for the pooled result.
        notes=tuple(note for note in results[-1].notes if all(note in other.notes for other in results)),
    )


def _sum_counts(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    return dict(sum(map(Counter, counts), Counter[str]()))


def _pool_feature(
    round_results: list[FeatureResult], p_value: float, p_adjusted: float, alpha: float
) -> FeatureResult:
    """Combine one feature's results, oldest first. Its effect is that of one representative round."""
    tested = [result for result in round_results if result.verdict != "not_testable"]
    if not tested:
        return round_results[-1]
    is_used = p_adjusted <= alpha
    if is_used:
        min_p_result = min(tested, key=lambda result: result.p_value or 0.0)
        # The warning that a feature is a function of others holds whichever round raised it.
        derived = next((result for result in tested if result.reason_code is ReasonCode.DERIVED), None)
        representative = _replace_reason(min_p_result, derived)
    else:
        # The weights differ between rounds, so only the largest upper limit covers them all.
        representative = max(
            tested, key=lambda result: result.effect_interval[1] if result.effect_interval else 0.0
        )
        if interval := representative.effect_interval:
            representative = replace(representative, effect_interval=(0.0, interval[1]))
        # A round gives a reason for any p-value below τ. Keep it only if the association is significant.
        wilks_p_value = special.chdtrc(representative.dof, representative.statistic or 0.0)
        if wilks_p_value > alpha / _REASON_LEVEL_DIVISOR and representative.reason_code:
            representative = _replace_reason(representative, None)
    statistics = [result.statistic for result in tested if result.statistic is not None]
    return replace(
        representative,
        verdict="used" if is_used else "not_detected",
        statistic=sum(statistics) if statistics else None,
        dof=sum(result.dof for result in tested),
        p_value=p_value,
        p_adjusted=p_adjusted,
    )


def _replace_reason(feature: FeatureResult, source: FeatureResult | None) -> FeatureResult:
    """Return `feature` with the reason of `source`, or with no reason, and with an empty `masked_by`."""
    source = source or FeatureResult(feature.name, feature.verdict)
    return replace(
        feature,
        reason=source.reason,
        reason_code=source.reason_code,
        reason_features=source.reason_features,
        masked_by=(),
    )
