"""The default test for networks. docs/networks.md describes its steps."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from polspace.data.dataset import FloatArray, IndexArray
from polspace.inference.covariance import classify_cluster_variation
from polspace.inference.default_test.neural.remainders import Remainder, Remainders, neighbours
from polspace.inference.default_test.neural.scores import (
    SIZE,
    UNREMARKABLE,
    Errors,
    ScoreTest,
    score_test,
    unexplained,
)
from polspace.inference.default_test.neural.shortlist import predictors
from polspace.inference.default_test.terms import input_terms
from polspace.inference.default_test.variables import Variables
from polspace.models.neural import NeuralModel
from polspace.models.targets import GaussianTargets

FEW_COLUMNS = 4
"""So few inputs all go on the shortlist."""
UNCAPPED = 0.9
TOLERANCE = 1e-5
"""The share of a continuous action's variance that two networks' misfits may have in common."""


@dataclass(frozen=True)
class Finding:
    """One feature, against a network that never saw it."""

    remainder: Remainder
    without: Errors
    test: ScoreTest


class Examination:
    """Score tests of features, each given some set of the others."""

    def __init__(self, policy: NeuralModel, variables: Variables) -> None:
        self._policy, self._variables = policy, variables
        self.everything = set(variables.owner.tolist())
        every = list(range(len(policy.dataset.features)))
        self.between, self.confounded = classify_cluster_variation(
            variables.values, variables.owner, policy.dataset.cluster, every
        )
        self._taken = np.vstack([part.values for part in policy.actions.components]).astype(float)
        relevance = np.abs(variables.values @ self._taken.T).max(axis=1, initial=0.0)
        residual = np.vstack(
            [part.compute_irls_terms(part.theta).score for part in policy.linear_model.components]
        )
        self._terms = [
            term for term in input_terms(variables, relevance, residual) if term.kind == "nonlinear"
        ]
        self._remainders = Remainders(policy, variables, self._terms)

    def first_shortlist(self, given: set[int]) -> set[int]:
        allowed = np.isin(self._variables.owner, list(given))
        if allowed.sum() <= FEW_COLUMNS:
            return set(given)
        kept = {feature for feature in given if self._policy.dataset.features[feature].is_kept}
        return kept | predictors(self._variables, self._terms, self._taken, allowed)

    def errors(self, features: Collection[int]) -> Errors:
        return Errors(
            self._policy.fit_networks([self._policy.select_inputs(features)])[0], self._policy.actions
        )

    def glance(self, feature: int, errors: Errors, given: set[int]) -> Finding:
        """With no fit of its own. That is enough to clear a feature, but not to call it used."""
        remainder = self._remainders.linear(feature, given)
        return Finding(remainder, errors, self._test(feature, remainder, errors))

    def examine(self, features: list[int], shortlist: set[int], given: set[int]) -> list[Finding]:
        """Each feature's network has, in its place, what the other `given` features predict of it."""
        remainders = [
            self._remainders.nonlinear(each, given - {each}, shortlist - {each}) for each in features
        ]
        inputs = [
            np.vstack(
                [self._policy.select_inputs((shortlist | remainder.parents) - {feature}), remainder.predicted]
            )
            for feature, remainder in zip(features, remainders, strict=True)
        ]
        findings = []
        for feature, remainder, network in zip(
            features, remainders, self._policy.fit_networks(inputs), strict=True
        ):
            errors = Errors(network, self._policy.actions)
            if remainder.parents:
                findings.append(self._with_stand_ins(feature, remainder, errors))
                continue
            test = self._test(feature, remainder, errors)
            if test.best == SIZE and test.p_value < UNREMARKABLE:
                test = self._test(feature, remainder, errors, neighbours(network.inputs))
            findings.append(Finding(remainder, errors, test))
        return findings

    def _with_stand_ins(self, feature: int, remainder: Remainder, errors: Errors) -> Finding:
        """Both networks miss something here, and they may miss the same thing."""
        actions = self._policy.actions
        learnt = np.vstack([errors.network.inputs, errors.hidden, *actions.predict_means(errors.outputs)])
        remainder = replace(remainder, left=unexplained(remainder.left, learnt))
        variances = [
            float(np.mean(missed**2))
            for part, missed in zip(actions.components, errors.missed, strict=True)
            if isinstance(part, GaussianTargets)
        ]
        tolerance = TOLERANCE * actions.row_count / max(min(variances, default=np.inf), 1e-20)
        places = np.vstack([self._policy.select_inputs(remainder.parents), remainder.predicted])
        nearest = neighbours(places)
        test = self._test(feature, remainder, errors, nearest, tolerance)
        if test.p_value < UNREMARKABLE:
            # Beside a sharp threshold, a few large errors that both share could make all the evidence.
            capped = replace(remainder, left=unexplained(remainder.left * _caps(remainder.own), learnt))
            weight = _caps(errors.pull)
            weight /= np.abs(errors.pull * weight).max() + 1e-30
            robust = self._test(feature, capped, errors, nearest, tolerance, weight)
            test = replace(test, p_values=np.maximum(test.p_values, robust.p_values))
        return Finding(remainder, errors, test)

    def _test(
        self,
        feature: int,
        remainder: Remainder,
        errors: Errors,
        nearest: IndexArray | None = None,
        tolerance: float = 0.0,
        weight: FloatArray | float = 1.0,
    ) -> ScoreTest:
        units, between = self._policy.dataset.cluster_edges, bool(self.between[feature])
        return score_test(errors, remainder.own, remainder.raw, units, between, nearest, tolerance, weight)


def _caps(series: FloatArray) -> FloatArray:
    """The factors that cut the longest decisions down to the length of the rest."""
    length = np.linalg.norm(series, axis=0) + 1e-15
    return np.minimum(np.quantile(length, UNCAPPED) / length, 1.0)
