"""The evidence for each feature on its own: its likelihood ratio, p-value and effect."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from polspace.data.chunked import Chunk, load_sample_blocks
from polspace.data.dataset import BoolArray, FloatArray
from polspace.errors import InputError
from polspace.inference.config import Settings
from polspace.inference.covariance import Calibration, classify_cluster_variation
from polspace.inference.default_test.confirmation import OVERWHELMING, Confirmation, Screening
from polspace.inference.default_test.variables import Variables, brief_echoes
from polspace.inference.effects import estimate_effects
from polspace.inference.multiple_testing import adjust_testable_p_values
from polspace.models.linear import LinearModel
from polspace.models.protocol import LikelihoodRatios

PART = 8
FEWEST_IN_PART = 5000


@dataclass(frozen=True)
class Evidence:
    """Arrays with one entry for each of `features`. Where a feature is not `testable` they mean nothing."""

    features: list[int]
    ratios: LikelihoodRatios
    converged: BoolArray
    testable: BoolArray
    p_value: FloatArray
    p_adjusted: FloatArray
    effects: FloatArray
    scale: FloatArray
    """The factor by which the noise in this log exceeds the model's variance."""
    rivals: dict[int, Confirmation] = field(default_factory=dict)
    """By position, what could take the place of a feature that is not significant."""

    def select_significant(self, alpha: float) -> frozenset[int]:
        """Return the indices of the features whose adjusted p-value is at most `alpha`."""
        return frozenset(np.array(self.features)[self.p_adjusted <= alpha].tolist())


class LinearTests:
    """The tests of a linear policy, paused before their refits so that the policy can still be changed.

    For a round of a study, `cutoff` is the p-value below which each feature's evidence counts. A policy
    of a long log gets only the first step, for which `sample` is the policy of its sample.
    """

    def __init__(
        self,
        policy: LinearModel,
        features: list[int],
        settings: Settings,
        cutoff: FloatArray | None = None,
        sample: LinearModel | None = None,
    ) -> None:
        self._policy, self._features, self._settings, self._cutoff = policy, features, settings, cutoff
        self._ratios = ratios = policy.compute_feature_ratios(features)
        self._testable = testable = (ratios.dof > 0) & ratios.converged
        self._p_value = special.chdtrc(np.maximum(ratios.dof, 1), ratios.statistic)
        self._scale, self._freedom = np.ones(len(features)), np.full(len(features), np.inf)
        self.screening: Screening | None = None
        self.calibration: Calibration | None = None
        if not testable.any():
            return
        variables = Variables.of(sample or policy)
        between, confounded = classify_cluster_variation(
            variables.values, variables.owner, policy.dataset.cluster, features
        )
        self.calibration = calibration = Calibration.from_model(policy, ratios, between)
        testable &= calibration.is_replicated & ~confounded & ~brief_echoes(policy.dataset, features)
        self._p_value = calibration.compute_p_values(ratios.studentised)
        self._scale, self._freedom = calibration.design_effect, calibration.denominator_dof

        def decisive(p_value: FloatArray) -> BoolArray:
            if cutoff is None:
                return adjust_testable_p_values(p_value, testable, settings.correction) <= settings.alpha
            return p_value < OVERWHELMING

        suspects = decisive(self._p_value) if cutoff is None else testable & (self._p_value < cutoff)
        if sample is None and (suspects.any() or settings.model == "auto"):
            self.screening = Screening(policy, variables, features, ratios, calibration, suspects, decisive)

    def _settle_on_a_part(self) -> None:
        """An input that is overwhelming after both steps on a part of the log needs no refit of the whole."""
        data, screening, calibration = self._policy.dataset, self.screening, self.calibration
        if not (screening and calibration) or data.row_count < PART * FEWEST_IN_PART:
            return
        strong = screening.unsettled & (
            calibration.compute_p_values(self._ratios.studentised / (2 * PART)) < OVERWHELMING
        )
        if strong.any():
            with suppress(InputError):
                part = load_sample_blocks(
                    [Chunk(data.select_rows, 0, data.row_count)], data.row_count // PART, PART
                )
                settings = replace(self._settings, model="linear")
                seen = LinearTests(
                    self._policy.refit_model(part), self._features, settings, strong * OVERWHELMING
                ).evidence()
                screening.settle(strong & seen.testable & (seen.p_value < OVERWHELMING), seen.p_value)

    def evidence(self) -> Evidence:
        ratios, settings = self._ratios, self._settings
        p_value, converged = self._p_value.copy(), ratios.converged.copy()
        self._settle_on_a_part()
        confirmations = self.screening.confirmations() if self.screening else {}
        for position, confirmation in confirmations.items():
            p_value[position] = max(p_value[position], confirmation.p_value)
            converged[position] &= confirmation.converged
        testable = self._testable & converged

        if self._cutoff is not None:
            p_value[self._cutoff == 0] = 1.0
        p_adjusted = adjust_testable_p_values(p_value, testable, settings.correction)
        sizes = estimate_effects(self._policy, ratios, self._scale, self._freedom, settings.alpha)
        rivals = {
            position: confirmation
            for position, confirmation in confirmations.items()
            if p_adjusted[position] > settings.alpha and (confirmation.nonlinear or confirmation.history)
        }
        # What the linear fit credits to such a feature may all belong to the terms that explain it.
        sizes[list(rivals), 1] = 0.0
        return Evidence(
            self._features, ratios, converged, testable, p_value, p_adjusted, sizes, self._scale, rivals
        )
