"""The default test as a `FeatureTest`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np

from polspace.data.chunked import AnyDataset, ChunkedDataset
from polspace.data.dataset import Feature
from polspace.inference import model_checks
from polspace.inference.codes import Note, NoteCode, Reason, ReasonCode
from polspace.inference.config import Settings
from polspace.inference.covariance import Calibration
from polspace.inference.default_test.analysis import Analysis, analyse
from polspace.inference.default_test.long_logs import analyse_long
from polspace.inference.default_test.variables import brief_echoes
from polspace.inference.feature_test import Effect, FeatureTestResults, SubsetTest
from polspace.inference.likelihood_ratio import LikelihoodRatioSubsetTest, explain_zero_rank
from polspace.inference.minimal_sets import FeatureSet
from polspace.models.fitted import FittedLinearPolicy, FittedNeuralPolicy, FittedPolicy
from polspace.models.linear import LinearModel
from polspace.models.predictor import Predictor

_PROXY_CODES = {
    (True, False): ReasonCode.NONLINEAR_PROXY,
    (False, True): ReasonCode.HISTORY_PROXY,
    (True, True): ReasonCode.NONLINEAR_AND_HISTORY_PROXY,
}


@dataclass(frozen=True)
class DefaultTest:
    """The test of `test="robust"`, and every test of a network. It implements `FeatureTest`.

    It adjusts for nuisance terms only where the unadjusted p-value passes a screening level, so unlike other
    tests it depends on α and on the correction. Its effect intervals are also at that α.

    Attributes:
        settings: The model, and the α and correction that define the screening level.
        screening_levels: For a round of a study, each feature's screening level instead, by name. The model
            then stays linear unless `settings` ask for a network.
    """

    settings: Settings
    screening_levels: Mapping[str, float] | None = None

    def run(
        self, data: AnyDataset, features: Sequence[Feature], *, rng: np.random.Generator
    ) -> FeatureTestResults:
        """Test each of `features`, as in `FeatureTest`. Networks use `settings.seed` instead of `rng`.

        Raises:
            InputError: There are too few decisions for the model, or the model exceeds a size limit.
        """
        names, indices = [feature.name for feature in features], data.sample.find_indices(features)
        if isinstance(data, ChunkedDataset):
            model, analysis = analyse_long(data, indices, self.settings)
        else:
            model, levels = LinearModel(data, self.settings.family), self.screening_levels
            cutoff = None if levels is None else np.array([levels[name] for name in names])
            analysis = analyse(model, indices, self.settings, cutoff)
        evidence, ratios = analysis.evidence, analysis.evidence.ratios
        explanations = {name: _explain(model, analysis, position) for position, name in enumerate(names)}
        effects = {name: Effect(*row) for name, row in zip(names, evidence.effects.tolist(), strict=True)}
        return FeatureTestResults(
            p_values=dict(compress(zip(names, evidence.p_value.tolist(), strict=True), evidence.testable)),
            statistics=dict(compress(zip(names, ratios.statistic.tolist(), strict=True), ratios.converged)),
            dofs=dict(zip(names, ratios.dof.tolist(), strict=True)),
            compute_effects=lambda alpha: effects,
            reasons={name: reason for name, (reason, _) in explanations.items() if reason},
            masked_by={name: substitutes for name, (_, substitutes) in explanations.items()},
            design_effects=dict(zip(names, evidence.scale.tolist(), strict=True)),
            proxies={names[position] for position, rival in evidence.rivals.items() if rival.outdone},
            fitted_policy=self._build_fitted_policy(model, analysis),
            log_likelihood=analysis.log_likelihood,
            fit_count=analysis.fits,
            notes=list(self._collect_notes(data, model, analysis)),
            linear_model=model,
            build_subset_test=partial(self._build_subset_test, model, analysis),
        )

    def _build_fitted_policy(self, model: LinearModel, analysis: Analysis) -> FittedPolicy:
        evidence = analysis.evidence
        tested_effects = evidence.scale[evidence.testable]
        # Weights that were not tested have no design effect of their own, so they get the largest.
        design_effects = np.full(len(model.dataset.features) + 1, tested_effects.max(initial=1.0))
        design_effects[np.array(evidence.features)[evidence.testable]] = tested_effects
        linear_policy = FittedLinearPolicy.from_model(model, design_effects)
        if not (analysis.network and analysis.network_evidence):
            return linear_policy
        rows = np.flatnonzero(
            np.isin(analysis.network.feature_indices, list(analysis.network_evidence.shortlist))
        )
        network = analysis.network_evidence.network
        predictor = Predictor.from_network(model.dataset, network, rows, analysis.network.actions)
        return FittedNeuralPolicy(linear_policy, predictor, self.settings.hidden, self.settings.seed)

    def _build_subset_test(
        self, model: LinearModel, analysis: Analysis, significant: FeatureSet, level: float
    ) -> SubsetTest:
        evidence, candidates = analysis.evidence, frozenset(analysis.evidence.features)
        if analysis.network and analysis.network_evidence:
            from polspace.inference.default_test.neural import sets

            if self.settings.test == "wilks":
                return sets.NetworkRatioSubsetTest(analysis.network, candidates, level)
            return sets.NetworkScoreSubsetTest(
                analysis.network, analysis.network_evidence, significant, level
            )
        test = LikelihoodRatioSubsetTest(model, candidates, level, required=significant)
        # One design effect for all subsets keeps the critical value monotone.
        if model.count_dof(undecided := candidates - significant):
            calibration = Calibration.from_model(
                model, model.fit_restricted([undecided]), np.zeros(1, dtype=bool)
            )
            test.design_effect = float(calibration.design_effect[0])
        # The search would find these indispensable, against their own test. They stay in every fit instead.
        test.candidates -= {
            feature
            for feature, statistic in zip(evidence.features, evidence.ratios.statistic, strict=True)
            if feature in undecided and statistic > test.compute_critical_value(frozenset({feature}))
        }
        return test

    def _collect_notes(self, data: AnyDataset, model: LinearModel, analysis: Analysis) -> Iterator[Note]:
        network = analysis.network
        if analysis.curvature is not None:
            features = model.dataset.get_feature_names(set[int]().union(*analysis.curvature.shapes))
            code = NoteCode.NETWORK_SELECTED if network else NoteCode.LINEAR_MODEL_SELECTED
            yield Note(code, {"features": features})
        elif not network and any(rival.nonlinear for rival in analysis.evidence.rivals.values()):
            yield Note(NoteCode.NONLINEARITY_DETECTED)
        if network:
            yield Note(NoteCode.NETWORK_SIZE, {"hidden": network.hidden})
        if self.settings.test == "robust":
            yield from model_checks.check_outliers(model)
            yield from model_checks.check_cluster_count(model.dataset)
        if isinstance(data, ChunkedDataset):
            code = NoteCode.NETWORK_ON_SAMPLE if network else NoteCode.NUISANCE_TERMS_ON_SAMPLE
            yield Note(code, {"sample_row_count": data.sample.row_count, "row_count": data.row_count})


def _explain(model: LinearModel, analysis: Analysis, position: int) -> tuple[Reason | None, tuple[str, ...]]:
    """Return the reason for the feature at `position`, and the names of the features that can replace it."""
    data, evidence = model.dataset, analysis.evidence
    index, rival = evidence.features[position], evidence.rivals.get(position)
    substitutes = tuple(data.get_feature_names(rival.stand_ins)) if rival else ()
    if not evidence.ratios.dof[position]:
        reason = explain_zero_rank(model, index)
        return reason, reason.features
    code: ReasonCode | None = None
    if not evidence.testable[position]:
        if not evidence.converged[position]:
            code = ReasonCode.NOT_CONVERGED
        elif substitutes:
            code = ReasonCode.NEARLY_ALIASED
        else:
            code = ReasonCode.SHORT_EPISODES if brief_echoes(data, [index])[0] else ReasonCode.NOT_REPLICATED
    elif rival and rival.faint:
        code = ReasonCode.UNCONFIRMED_IN_SAMPLE
    elif rival:
        code = _PROXY_CODES.get((rival.nonlinear, rival.history))
    elif index in analysis.derived:
        return Reason(ReasonCode.DERIVED, tuple(data.get_feature_names(analysis.derived[index]))), ()
    return Reason(code, substitutes) if code else None, substitutes
