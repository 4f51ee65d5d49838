"""From decisions to verdicts: run a test, correct its p-values for multiplicity, and apply the rule."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from polspace.data.chunked import AnyDataset
from polspace.data.dataset import Feature
from polspace.errors import InputError
from polspace.inference import model_checks
from polspace.inference.codes import Note, NoteCode, Reason, ReasonCode
from polspace.inference.config import Settings
from polspace.inference.default_test import DefaultTest
from polspace.inference.external_test import ExternalTest
from polspace.inference.feature_test import ChunkedFeatureTest, Effect, FeatureTestResults, get_test_name
from polspace.inference.likelihood_ratio import LikelihoodRatioTest
from polspace.inference.minimal_sets import FeatureSet, SearchResult, find_minimal_sets
from polspace.inference.multiple_testing import adjust_p_values, compute_bonferroni_level


@dataclass(frozen=True)
class Verdicts:
    """The conclusions about one log. Mappings are keyed by feature name, and lists are in the table's order.

    Attributes:
        features: The features that were tested.
        test_results: The output of the test.
        p_values: The unadjusted p-values of the testable features.
        adjusted_p_values: `p_values` after the multiplicity correction.
        effects: With intervals of level 1 − α, if the test estimates them.
        reasons: Why a feature is not testable, or what qualifies its verdict.
        masked_by: The other features that can substitute for each feature.
        significant: The features whose adjusted p-value is at most α.
        used: `significant`, or under the combinatorial rule the features in every minimal set.
        minimal_sets: The result of the combinatorial rule, or None.
        is_complete: False if the search for minimal sets stopped early.
        fit_count: The number of models fitted.
        notes: Conditions that affect all the verdicts.
    """

    features: list[Feature]
    test_results: FeatureTestResults
    p_values: Mapping[str, float]
    adjusted_p_values: Mapping[str, float]
    effects: Mapping[str, Effect]
    reasons: Mapping[str, Reason]
    masked_by: Mapping[str, list[str]]
    significant: list[str]
    used: list[str]
    minimal_sets: list[list[str]] | None
    is_complete: bool
    fit_count: int
    notes: list[Note]


def create_test(
    settings: Settings, screening_levels: Mapping[str, float] | None = None
) -> ChunkedFeatureTest:
    """Return the test that `settings` select. `screening_levels` is as for `DefaultTest`."""
    if settings.test_object is not None:
        return ExternalTest(settings.test_object)
    if settings.needs_only_linear_fits:
        return LikelihoodRatioTest(settings.family)
    return DefaultTest(settings, screening_levels)


def compute_verdicts(
    log: AnyDataset,
    settings: Settings,
    test: ChunkedFeatureTest | None = None,
    skipped: Collection[str] = (),
) -> Verdicts:
    """Test every feature of `log` that is not a fixed covariate, and decide which are used.

    Args:
        log: One agent's decisions.
        settings: The level, the correction and the rule.
        test: By default, `create_test(settings)`.
        skipped: The names of features whose p-value is set to 1.

    Raises:
        InputError: The data cannot be tested, or the test does not support the rule.
    """
    dataset = log.sample
    features = [feature for feature in dataset.features if not feature.is_kept]
    if not features:
        raise InputError("There is no input to test. Name at least one with `features`.")
    results = (test or create_test(settings)).run(log, features, rng=np.random.default_rng(settings.seed))
    indices = {feature.name: index for index, feature in enumerate(dataset.features)}

    p_values = {
        feature.name: 1.0 if feature.name in skipped else float(results.p_values[feature.name])
        for feature in features
        if not math.isnan(results.p_values.get(feature.name, math.nan))
    }
    adjusted_values = adjust_p_values(np.array(list(p_values.values())), settings.correction).tolist()
    adjusted_p_values = dict(zip(p_values, adjusted_values, strict=True))
    significant = frozenset(indices[name] for name in p_values if adjusted_p_values[name] <= settings.alpha)
    search = None
    if settings.rule == "combinatorial":
        search = _search_minimal_sets(results, significant, len(features), settings)
    used = search.necessary_features if search else significant

    masked_by = {}
    for name in (feature.name for feature in features):
        substitutes = {indices[other] for other in results.masked_by.get(name, ())}
        if results.linear_model and name in p_values and indices[name] not in used:
            substitutes |= results.linear_model.find_collinear_features(indices[name])
        masked_by[name] = dataset.get_feature_names(substitutes)
    undetected_dofs = {
        index: results.dofs.get(dataset.features[index].name, 0)
        for index in dataset.find_indices(features)
        if index not in used
    }
    return Verdicts(
        features=features,
        test_results=results,
        p_values=p_values,
        adjusted_p_values=adjusted_p_values,
        effects=results.compute_effects(settings.alpha) if results.compute_effects else {},
        reasons=_collect_reasons(results, features, p_values),
        masked_by=masked_by,
        significant=dataset.get_feature_names(significant),
        used=dataset.get_feature_names(used),
        minimal_sets=[dataset.get_feature_names(subset) for subset in search.sets] if search else None,
        is_complete=search is None or search.is_complete,
        fit_count=results.fit_count + (search.fit_count if search else 0),
        notes=list(_collect_notes(results, significant, undetected_dofs, search)),
    )


def _search_minimal_sets(
    results: FeatureTestResults, significant: FeatureSet, feature_count: int, settings: Settings
) -> SearchResult:
    """Apply the combinatorial rule, testing each subset at the Bonferroni level."""
    if results.build_subset_test is None:
        raise InputError(
            f"The test {get_test_name(settings.test)} cannot test subsets of features, so it needs "
            "`rule='simplified'`."
        )
    level = compute_bonferroni_level(settings.alpha, feature_count, settings.correction)
    test = results.build_subset_test(significant, level)
    search = find_minimal_sets(
        test.candidates,
        test.required,
        test.compute_statistic,
        test.compute_critical_value,
        test.estimate_losses,
        int(min(settings.max_fits, test.max_evaluations)),
    )
    necessary_features = search.necessary_features if test.proves_use else significant
    return replace(search, necessary_features=necessary_features, fit_count=test.count_fits(search.fit_count))


def _collect_reasons(
    results: FeatureTestResults, features: list[Feature], p_values: Mapping[str, float]
) -> dict[str, Reason]:
    """Complete the test's reasons, so that every feature without a p-value has one."""
    reasons = dict(results.reasons)
    for feature in features:
        if feature.untestable_reason:
            reasons[feature.name] = Reason(ReasonCode.INVALID_COLUMN, text=feature.untestable_reason)
        elif feature.name not in p_values:
            reasons.setdefault(feature.name, Reason(ReasonCode.OTHER))
    return reasons


def _collect_notes(
    results: FeatureTestResults,
    significant: FeatureSet,
    undetected_dofs: Mapping[int, int],
    search: SearchResult | None,
) -> Iterator[Note]:
    yield from results.notes
    if model := results.linear_model:
        yield from model_checks.check_action(model)
        yield from model_checks.check_significant_features(model, significant)
        if search is None:
            yield from model_checks.check_undetected_features(model, undetected_dofs)
    if search and not search.is_complete:
        yield Note(NoteCode.SEARCH_INCOMPLETE)
