"""The tests of a long log. Fits and the first step see all of it, and the second step its sample."""

from dataclasses import replace

import numpy as np

from polspace.data.chunked import ChunkedDataset
from polspace.data.dataset import FloatArray, IndexArray
from polspace.inference.config import Settings
from polspace.inference.covariance import Calibration
from polspace.inference.default_test.analysis import Analysis, analyse, with_line
from polspace.inference.default_test.confirmation import Candidates, Confirmation
from polspace.inference.default_test.drift import SLOW_SHARE, slow_shares
from polspace.inference.default_test.evidence import Evidence, LinearTests
from polspace.inference.default_test.second_tests import held_to
from polspace.inference.default_test.variables import Variables
from polspace.models.linear import LinearModel


def analyse_long(log: ChunkedDataset, tested: list[int], settings: Settings) -> tuple[LinearModel, Analysis]:
    sample = LinearModel(log.sample, settings.family)
    pilot = _allowing_drift(log, sample, analyse(sample, tested, settings, None), settings)
    if pilot.network:
        return sample, pilot
    whole = sample.refit_model(log)
    tests = LinearTests(whole, tested, settings, sample=sample)
    first, seen = tests.evidence(), pilot.evidence

    second = np.where(seen.p_adjusted <= settings.alpha, seen.p_value, 1.0)
    suspects = np.flatnonzero(first.p_adjusted <= settings.alpha)
    faint = np.array(
        [at for at in suspects if second[at] == 1 and seen.testable[at] and at not in seen.rivals]
    )
    # The screen gives a per-action input a weight for each action, so it bounds nothing there.
    if faint.size and tests.calibration and not sample.per_action_feature_indices.size:
        second[faint] = _bounds(sample, seen, first, tests.calibration, faint, log.row_count)
    rivals = {
        index: seen.rivals.get(at, Confirmation(1.0, faint=True))
        for index, at in enumerate(suspects.tolist())
    }
    evidence = held_to(first, [tested[at] for at in suspects], second[suspects], rivals, settings)
    used = evidence.select_significant(settings.alpha)
    derived = {feature: sources for feature, sources in pilot.derived.items() if feature in used}
    return whole, replace(with_line(whole, evidence), curvature=pilot.curvature, derived=derived)


def _allowing_drift(
    log: ChunkedDataset, sample: LinearModel, pilot: Analysis, settings: Settings
) -> Analysis:
    """A drifting bias and a slow input both jump between the sample's stretches, which would pass for use."""
    variables = Variables.of(sample)
    used = pilot.evidence.select_significant(settings.alpha)
    slow = sorted(used.intersection(variables.owner[slow_shares(variables) > SLOW_SHARE].tolist()))
    if not slow or settings.test == "wilks":
        return pilot
    tested = pilot.evidence.features
    smooth = analyse(
        sample.refit_model(log.sample_strided_rows()), tested, settings, None
    ).evidence.select_significant(settings.alpha)
    lost = [feature for feature in slow if feature not in smooth]
    rivals = dict.fromkeys(range(len(lost)), Confirmation(1.0, history=True))
    evidence = held_to(pilot.evidence, lost, np.ones(len(lost)), rivals, settings)
    return replace(pilot, evidence=evidence)


def _bounds(
    sample: LinearModel,
    seen: Evidence,
    first: Evidence,
    calibration: Calibration,
    faint: IndexArray,
    decisions: int,
) -> FloatArray:
    """The most that the p-values at the positions `faint` could become, with every term in the policy."""
    candidates = Candidates(sample, Variables.of(sample), seen.features, seen.ratios, faint)
    screens = candidates.screens(np.arange(len(faint)), stride=1)
    least = np.zeros(len(seen.features))
    for fit, (screen, _) in zip(first.ratios.components, screens, strict=True):
        least[faint] += screen.least_in_whole(fit.studentised[faint], sample.dataset.row_count, decisions)
    slow = candidates.could_be_drift(per_dof=np.zeros(len(least)))
    return np.where(slow, 1.0, calibration.compute_p_values(least)[faint])
