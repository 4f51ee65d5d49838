"""The `Identification` of one agent: its verdicts, with their reasons and notes as text."""

from collections.abc import Iterable

from polspace.data.chunked import AnyDataset
from polspace.data.dataset import DiscreteAction
from polspace.inference.config import Settings
from polspace.inference.feature_test import get_test_name
from polspace.inference.pipeline import Verdicts, compute_verdicts
from polspace.models.fitted import get_linear_policy
from polspace.report.notes import format_note
from polspace.report.reasons import format_reason
from polspace.results import FeatureResult, Identification, Verdict


def identify_decisions(log: AnyDataset, settings: Settings) -> Identification:
    """Test which features of `log` the agent uses.

    Raises:
        InputError: The data cannot be tested with these `settings`.
    """
    return build_identification(log, compute_verdicts(log, settings), settings)


def build_identification(log: AnyDataset, verdicts: Verdicts, settings: Settings) -> Identification:
    """Assemble the result of `compute_verdicts(log, settings)`. It holds no reference to `log`."""
    dataset, policy = log.sample, verdicts.test_results.fitted_policy
    discrete_actions = [action for action in dataset.actions if isinstance(action, DiscreteAction)]
    action_counts = {
        dataset.format_action_name(action, label): count
        for action, counts in zip(discrete_actions, log.label_counts, strict=True)
        for label, count in zip(action.labels, counts.tolist(), strict=True)
    }
    return Identification(
        policy="none" if policy is None else getattr(policy, "name", type(policy).__name__),
        rule=settings.rule,
        test=get_test_name(settings.test),
        alpha=float(settings.alpha),
        correction=settings.correction,
        decisions=log.row_count,
        dropped=dataset.dropped_row_count,
        dropped_by=dict(dataset.dropped_counts_by_column),
        episodes=log.episode_count,
        actions=action_counts,
        log_likelihood=verdicts.test_results.log_likelihood,
        used=verdicts.used,
        features=tuple(_build_feature_result(verdicts, feature.name) for feature in verdicts.features),
        weights=get_linear_policy(policy).weights,
        sets=verdicts.minimal_sets,
        complete=verdicts.is_complete,
        fits=verdicts.fit_count,
        notes=(*dataset.notes, *map(format_note, verdicts.notes)),
        fitted_policy=policy,
    )


def group_feature_results(results: Iterable[Identification]) -> dict[str, list[FeatureResult]]:
    """Group the `features` of several rounds or subjects by name, preserving their order."""
    groups: dict[str, list[FeatureResult]] = {}
    for result in results:
        for feature in result.features:
            groups.setdefault(feature.name, []).append(feature)
    return groups


def _build_feature_result(verdicts: Verdicts, name: str) -> FeatureResult:
    results, reason = verdicts.test_results, verdicts.reasons.get(name)
    verdict: Verdict = "not_testable"
    effect = None
    if name in verdicts.p_values:
        verdict = "used" if name in verdicts.used else "not_detected"
        effect = verdicts.effects.get(name)
    return FeatureResult(
        name=name,
        verdict=verdict,
        reason=format_reason(reason) if reason else None,
        statistic=float(results.statistics[name]) if name in results.statistics else None,
        dof=int(results.dofs.get(name, 0)),
        p_value=verdicts.p_values.get(name),
        p_adjusted=verdicts.adjusted_p_values.get(name),
        effect=float(effect.estimate) if effect else None,
        effect_interval=(float(effect.lower), float(effect.upper)) if effect else None,
        masked_by=tuple(verdicts.masked_by[name]),
        reason_code=reason.code if reason else None,
        reason_features=reason.features if reason else (),
        details=dict(results.details.get(name, {})),
    )
