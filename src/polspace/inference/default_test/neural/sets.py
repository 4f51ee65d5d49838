"""The combinatorial rule for networks: a set is enough if no input outside it mends a network of that set."""

from collections.abc import Sequence

from polspace.data.dataset import FloatArray
from polspace.inference.default_test.neural.evidence import NetworkEvidence
from polspace.inference.likelihood_ratio import LikelihoodRatioSubsetTest
from polspace.inference.minimal_sets import FeatureSet
from polspace.models.neural import NeuralModel

MOST_FITS = 300
"""Each costs as much as hundreds of linear fits."""


class NetworkRatioSubsetTest(LikelihoodRatioSubsetTest):
    """The likelihood-ratio subset test for a network, where one evaluation takes several fits."""

    def __init__(self, policy: NeuralModel, candidates: FeatureSet, level: float) -> None:
        super().__init__(policy, candidates, level)
        self._policy, self._initial_fit_count = policy, policy.fit_count

    def count_fits(self, evaluation_count: int) -> int:
        return self._policy.fit_count - self._initial_fit_count


class NetworkScoreSubsetTest:
    """Every subset contains the significant features, and only those count as used. See `SubsetTest`."""

    max_evaluations: float = MOST_FITS
    proves_use = False

    def __init__(
        self, policy: NeuralModel, evidence: NetworkEvidence, significant: FeatureSet, level: float
    ) -> None:
        self.candidates, self.required = frozenset(evidence.evidence.features), significant
        self._policy, self._evidence, self._level = policy, evidence, level
        self._varying = {feature for feature in self.candidates if policy.select_inputs({feature}).any()}
        self._initial_fit_count = policy.fit_count

    def compute_statistic(self, dropped: FeatureSet) -> float | None:
        """Return 1 if any dropped feature is significant given the remaining ones, and otherwise 0."""
        examination = self._evidence.examination
        given, left_out = examination.everything - dropped, sorted(dropped & self._varying)
        shortlist = examination.first_shortlist(given) | (self._evidence.shortlist & given)
        errors = examination.errors(shortlist)
        glances = {feature: examination.glance(feature, errors, given).test.p_value for feature in left_out}
        for feature in sorted(left_out, key=glances.__getitem__):
            if glances[feature] < self._level:
                finding = examination.examine([feature], shortlist, given)[0]
                if not finding.without.network.converged:
                    return None
                if not finding.remainder.is_determined and finding.test.p_value < self._level:
                    return 1.0
        return 0.0

    def compute_critical_value(self, dropped: FeatureSet) -> float:
        return 0.5

    def estimate_losses(self, dropped: Sequence[FeatureSet]) -> FloatArray:
        return self._policy.estimate_losses(dropped)

    def count_fits(self, evaluation_count: int) -> int:
        return self._policy.fit_count - self._initial_fit_count
