"""Choose the policy, and weigh the evidence under it."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from polspace.data.dataset import FloatArray
from polspace.inference.config import Settings
from polspace.inference.default_test.confirmation import Survey
from polspace.inference.default_test.curvature import Curvature, curvature, functions_of_others
from polspace.inference.default_test.evidence import Evidence, LinearTests
from polspace.inference.default_test.second_tests import allowing_lapses, held_to
from polspace.inference.default_test.variables import Variables
from polspace.inference.minimal_sets import FeatureSet
from polspace.inference.multiple_testing import compute_bonferroni_level
from polspace.models.linear import LinearModel
from polspace.models.neural import NeuralModel, TooLargeError

if TYPE_CHECKING:
    from polspace.inference.default_test.neural.evidence import NetworkEvidence


@dataclass(frozen=True)
class Analysis:
    evidence: Evidence
    log_likelihood: float
    fits: int
    network: NeuralModel | None = None
    network_evidence: NetworkEvidence | None = None
    curvature: Curvature | None = None
    """What the choice of policy rested on, if it was left open."""
    derived: dict[int, FeatureSet] = field(default_factory=dict)
    """Features that a line finds and that are exact nonlinear functions of these others."""


def analyse(line: LinearModel, tested: list[int], settings: Settings, cutoff: FloatArray | None) -> Analysis:
    if settings.model == "neural":
        return _with_network(line, tested, settings, cutoff)
    tests = LinearTests(line, tested, settings, cutoff)
    if settings.model != "auto" or tests.screening is None:
        return with_line(line, tests.evidence())
    survey = tests.screening.survey
    # A study's design needs weights, so its rounds stay linear.
    curves = curvature(line, survey) if cutoff is None else None
    # Per-action inputs ask for a model of choice, whose shared weights a network does not have.
    if not line.per_action_feature_indices.size:
        # The default network may be too large to try, but a size that was asked for must be refused.
        with suppress(*[TooLargeError] * (settings.hidden is None)):
            if curves and curves.material:
                return replace(_with_network(line, tested, settings, None), curvature=curves)
            return replace(
                _line_unless_fooled(line, tests.evidence(), survey, curves, settings, cutoff),
                curvature=curves,
            )
    return replace(with_line(line, tests.evidence()), curvature=curves)


def _line_unless_fooled(
    line: LinearModel,
    evidence: Evidence,
    survey: Survey,
    curves: Curvature | None,
    settings: Settings,
    cutoff: FloatArray | None,
) -> Analysis:
    """A line that fits nearly as well as a network can still miss an input, or credit a stand-in."""
    tested, found = evidence.features, evidence.select_significant(settings.alpha)
    if cutoff is not None:
        found = frozenset(np.array(tested)[evidence.p_value < cutoff].tolist())
    # A stand-in that the line has explained away can hide the curve that it copies.
    copied = [each.stand_ins for each in evidence.rivals.values() if each.nonlinear]
    shapes = [*curves.shapes, *copied] if curves else []
    hinted = sorted(set[int]().union(*shapes).intersection(tested) - found)
    doubtful, derived = functions_of_others(survey, found)
    if hinted or doubtful:
        from polspace.inference.default_test.neural.evidence import network_evidence

        second = network_evidence(*_network(line, settings), doubtful + hinted, settings, None).evidence
        p_values = np.where(second.testable, second.p_value, 1.0)
        level = compute_bonferroni_level(settings.alpha, len(tested), settings.correction)
        if (p_values[len(doubtful) :] < level).any():
            return _with_network(line, tested, settings, None)
        rivals = {index: rival for index, rival in second.rivals.items() if index < len(doubtful)}
        evidence = held_to(evidence, doubtful, p_values[: len(doubtful)], rivals, settings)
        if curves and any(rival.nonlinear and rival.stand_ins - found for rival in rivals.values()):
            return _with_network(line, tested, settings, None)
    if cutoff is not None and found:
        evidence = allowing_lapses(line, evidence, sorted(found), settings)
    return replace(with_line(line, evidence), derived=derived)


def with_line(line: LinearModel, evidence: Evidence) -> Analysis:
    return Analysis(evidence, line.log_likelihood, 1 + int(np.count_nonzero(evidence.ratios.dof)))


def _network(line: LinearModel, settings: Settings) -> tuple[NeuralModel, Variables]:
    variables = Variables.of(line)
    return NeuralModel(line, variables.values, variables.owner, settings.hidden, settings.seed), variables


def _with_network(
    line: LinearModel, tested: list[int], settings: Settings, cutoff: FloatArray | None
) -> Analysis:
    from polspace.inference.default_test.neural.evidence import network_evidence  # imports more of SciPy

    policy, variables = _network(line, settings)
    found = network_evidence(policy, variables, tested, settings, cutoff)
    return Analysis(found.evidence, found.log_likelihood, policy.fit_count, policy, found)
