"""Wilks's likelihood-ratio test in the linear model (Metelli, Manneschi and Restelli, 2022).

For a set of features, λ = 2·(max log L − max log L without them). If the model is correct, the decisions are
independent and the features are unused, λ is asymptotically χ² with the rank that they add as its degrees of
freedom (Wilks, 1938).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy import special

from polspace.data.chunked import AnyDataset
from polspace.data.dataset import Feature, FloatArray
from polspace.inference.codes import Reason, ReasonCode
from polspace.inference.effects import estimate_effects
from polspace.inference.feature_test import Effect, FeatureTestResults
from polspace.inference.minimal_sets import FeatureSet
from polspace.models.families import Family
from polspace.models.fitted import FittedLinearPolicy
from polspace.models.linear import LinearModel
from polspace.models.protocol import PolicyModel


@dataclass(frozen=True)
class LikelihoodRatioTest:
    """The test of `test="wilks"`. It implements `FeatureTest`.

    Attributes:
        family: The distribution of the numeric action columns. By default they are Gaussian.
    """

    family: Family | None = None
    name = "wilks"
    accepts_chunked_data = True

    def run(
        self, data: AnyDataset, features: Sequence[Feature], *, rng: np.random.Generator
    ) -> FeatureTestResults:
        """See `FeatureTest`. It draws no random numbers."""
        model = LinearModel(data, self.family)
        names, indices = [feature.name for feature in features], data.sample.find_indices(features)
        ratios = model.compute_feature_ratios(indices)
        is_testable = (ratios.dof > 0) & ratios.converged
        p_values = special.chdtrc(np.maximum(ratios.dof, 1), ratios.statistic)
        reasons = {
            name: Reason(ReasonCode.NOT_CONVERGED) if dof else explain_zero_rank(model, index)
            for name, index, dof in compress(zip(names, indices, ratios.dof, strict=True), ~is_testable)
        }

        def compute_effects(alpha: float) -> dict[str, Effect]:
            design_effects, denominator_dof = np.ones(len(names)), np.full(len(names), np.inf)
            limits = estimate_effects(model, ratios, design_effects, denominator_dof, alpha)
            return {name: Effect(*row) for name, row in zip(names, limits.tolist(), strict=True)}

        return FeatureTestResults(
            p_values=dict(compress(zip(names, p_values.tolist(), strict=True), is_testable)),
            statistics=dict(compress(zip(names, ratios.statistic.tolist(), strict=True), ratios.converged)),
            dofs=dict(zip(names, ratios.dof.tolist(), strict=True)),
            compute_effects=compute_effects,
            reasons=reasons,
            masked_by={name: reason.features for name, reason in reasons.items()},
            fitted_policy=FittedLinearPolicy.from_model(model),
            log_likelihood=model.log_likelihood,
            fit_count=1 + int(np.count_nonzero(ratios.dof)),
            linear_model=model,
            build_subset_test=lambda _, level: LikelihoodRatioSubsetTest(model, frozenset(indices), level),
        )


@dataclass
class LikelihoodRatioSubsetTest:
    """A `SubsetTest` that accepts if λ ≤ `design_effect` × the χ² quantile at 1 − `level`.

    Attributes:
        model: The fitted model with every feature.
        level: The type I error rate of each test.
        design_effect: One factor for all subsets, so that the critical value stays monotone.
        candidates, required, max_evaluations, proves_use: See `SubsetTest`.
    """

    model: PolicyModel
    candidates: FeatureSet
    level: float
    required: FeatureSet = frozenset()
    design_effect: float = 1.0
    max_evaluations: float = math.inf
    proves_use: bool = True

    def compute_statistic(self, dropped: FeatureSet) -> float | None:
        """See `SubsetTest`."""
        ratios = self.model.fit_restricted([dropped])
        return float(ratios.statistic[0]) if ratios.converged[0] else None

    def compute_critical_value(self, dropped: FeatureSet) -> float:
        """See `SubsetTest`."""
        dof = self.model.count_dof(dropped)
        return self.design_effect * float(special.chdtri(dof, self.level)) if dof else 0.0

    def estimate_losses(self, dropped: Sequence[FeatureSet]) -> FloatArray:
        """See `SubsetTest`."""
        return self.model.estimate_losses(dropped)

    def count_fits(self, evaluation_count: int) -> int:
        """See `SubsetTest`. Each evaluation is one fit."""
        return evaluation_count


def explain_zero_rank(model: LinearModel, feature_index: int) -> Reason:
    """Return the reason why a feature adds no rank to `model`: it is aliased or constant."""
    if aliases := model.dataset.get_feature_names(model.find_aliased_features(feature_index)):
        return Reason(ReasonCode.ALIASED, tuple(aliases))
    is_per_action = bool(model.dataset.features[feature_index].per_action)
    return Reason(ReasonCode.CONSTANT_ACROSS_ACTIONS if is_per_action else ReasonCode.CONSTANT)
