"""The evidence for each feature under a network policy."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from polspace.data.dataset import FloatArray
from polspace.inference.config import Settings
from polspace.inference.default_test.confirmation import Confirmation
from polspace.inference.default_test.evidence import Evidence
from polspace.inference.default_test.neural.effects import effect
from polspace.inference.default_test.neural.examination import Examination, Finding
from polspace.inference.default_test.neural.history import Past
from polspace.inference.default_test.neural.scores import Errors
from polspace.inference.default_test.variables import Variables, brief_echoes
from polspace.inference.multiple_testing import adjust_testable_p_values
from polspace.models.mlp import Network
from polspace.models.neural import NeuralModel
from polspace.models.protocol import LikelihoodRatios

SHORTLIST_LEVEL = 0.01
CLOSE = 0.5
"""Inputs that leave less than this share of another's variance are named as its stand-ins."""


@dataclass(frozen=True)
class NetworkEvidence:
    evidence: Evidence
    log_likelihood: float
    examination: Examination
    shortlist: set[int]
    network: Network
    """Fitted to the `shortlist`."""


def network_evidence(
    policy: NeuralModel,
    variables: Variables,
    features: list[int],
    settings: Settings,
    cutoff: FloatArray | None,
) -> NetworkEvidence:
    """`cutoff` is as for `LinearTests`."""
    examination = Examination(policy, variables)
    line = policy.linear_model.compute_feature_ratios(features)
    dof = np.array([policy.count_dof({feature}) for feature in features])
    levels = np.full(len(features), settings.alpha) if cutoff is None else cutoff
    varying = [feature for feature, rank in zip(features, dof, strict=True) if rank]
    level = dict(zip(features, levels.tolist(), strict=True))
    shortlist, full, findings = _shortlist(examination, varying)

    # A feature that a line finds is examined too, so that the verdict can name what stands in for it.
    linear = special.chdtrc(np.maximum(line.dof, 1), line.statistic) < settings.alpha / len(features)
    suspects = [
        feature
        for feature, by_line in zip(features, linear, strict=True)
        if feature in varying
        and (feature in shortlist or by_line or findings[feature].test.p_value < level[feature])
    ]
    findings |= zip(suspects, examination.examine(suspects, shortlist, examination.everything), strict=True)

    statistic, p_value = np.zeros(len(features)), np.ones(len(features))
    converged, testable = np.ones(len(features), dtype=bool), dof > 0
    sizes, rivals = np.zeros((len(features), 3)), {}
    past = Past(policy, variables, full)
    for position, feature in enumerate(features):
        if not (finding := findings.get(feature)):
            continue
        remainder, without, test = finding.remainder, finding.without, finding.test
        inside = feature in shortlist
        gain = 2 * (full.network.log_likelihood - without.network.log_likelihood)
        statistic[position] = max(gain, 0.0) if inside else test.statistic.max()
        p_value[position], converged[position] = test.p_value, without.network.converged
        sizes[position] = effect(remainder, without, full if inside else None, test, settings.alpha)
        if remainder.parents and (linear[position] or remainder.share < CLOSE):
            rivals[position] = Confirmation(test.p_value, remainder.parents, nonlinear=bool(linear[position]))
        if settings.test == "wilks":
            continue
        testable[position] = not (remainder.is_determined or examination.confounded[feature])
        suspect = testable[position] and test.p_value < level[feature]
        if suspect and (second := past.confirm(feature, remainder, without, test)):
            p_value[position] = max(test.p_value, second.p_value)
            if second.p_value > level[feature] / len(features):
                rivals[position] = second

    for copy in (feature for feature in suspects if findings[feature].remainder.is_determined):
        for source in findings[copy].remainder.parents.intersection(features):
            rival = rivals.get(position := features.index(source), Confirmation(1.0))
            rivals[position] = replace(rival, stand_ins=rival.stand_ins | {copy})

    ratios, log_likelihood = (
        LikelihoodRatios(statistic, statistic, dof, converged),
        policy.compute_user_log_likelihood(full.network),
    )
    if settings.test == "wilks":
        ratios, log_likelihood = (
            policy.fit_restricted([{feature} for feature in features]),
            policy.log_likelihood,
        )
        p_value, converged, rivals = (
            special.chdtrc(np.maximum(dof, 1), ratios.statistic),
            ratios.converged,
            {},
        )
    else:
        testable &= ~brief_echoes(policy.dataset, features)
    testable &= converged
    if cutoff is not None:
        p_value[cutoff == 0] = 1.0
    p_adjusted = adjust_testable_p_values(p_value, testable, settings.correction)
    rivals = {position: each for position, each in rivals.items() if p_adjusted[position] > settings.alpha}
    sizes[[*rivals, *np.flatnonzero(p_value > settings.alpha).tolist()], 1] = 0.0
    if all(part.family == "softmax" for part in policy.linear_model.components):
        sizes = np.minimum(sizes, 1.0)
    scale = np.array([findings[each].test.scale[0] if each in findings else 1.0 for each in features])
    evidence = Evidence(features, ratios, converged, testable, p_value, p_adjusted, sizes, scale, rivals)
    return NetworkEvidence(evidence, log_likelihood, examination, shortlist, full.network)


def _shortlist(examination: Examination, tested: list[int]) -> tuple[set[int], Errors, dict[int, Finding]]:
    """The features that a network needs, that network, and a glance at each of the other `tested` ones."""
    shortlist = examination.first_shortlist(examination.everything)
    while True:
        full = examination.errors(shortlist)
        findings = {
            feature: examination.glance(feature, full, examination.everything - {feature})
            for feature in tested
            if feature not in shortlist
        }
        more = {feature for feature, finding in findings.items() if finding.test.p_value < SHORTLIST_LEVEL}
        if not more:
            return shortlist, full, findings
        shortlist |= more
