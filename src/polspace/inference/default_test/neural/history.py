"""An input can also stand in for the agent's past. The linear test's rivals check that."""

from dataclasses import replace

import numpy as np

from polspace.data.dataset import Dataset, Feature, FloatArray
from polspace.errors import InputError
from polspace.inference.config import Settings
from polspace.inference.default_test import origins
from polspace.inference.default_test.confirmation import OVERWHELMING, Confirmation
from polspace.inference.default_test.drift import could_be_drift
from polspace.inference.default_test.evidence import LinearTests
from polspace.inference.default_test.memory import history_terms
from polspace.inference.default_test.neural.remainders import Remainder
from polspace.inference.default_test.neural.scores import LINE, Errors, ScoreTest
from polspace.inference.default_test.selection import Regression
from polspace.inference.default_test.terms import Term
from polspace.inference.default_test.variables import Variables
from polspace.models.components import IrlsTerms
from polspace.models.linear import LinearModel
from polspace.models.neural import NeuralModel

FED_LEVEL = 0.01
MEMORY_LEVEL = 0.01
STRONG_MEMORY = 0.03
"""The share of the errors' variance that the past predicts."""
MOST_PARTNERS = 8
MOST_DECISIONS = 15_000


class Past:
    def __init__(self, policy: NeuralModel, variables: Variables, full: Errors) -> None:
        self._policy, self._variables, self._full = policy, variables, full
        self._taken = np.vstack([part.values for part in policy.actions.components]).astype(float)
        self._terms, regression = self._history(full)
        before = np.trace(regression.unexplained)
        self._has_memory = bool(regression.forward(self._terms, len(self._taken), False, MEMORY_LEVEL))
        # In a closed loop, a strong memory can make even an outside input look used.
        self._strong_memory = np.trace(regression.unexplained) < (1 - STRONG_MEMORY) * before

    def confirm(
        self, feature: int, remainder: Remainder, without: Errors, test: ScoreTest
    ) -> Confirmation | None:
        """A second p-value, if the past could explain the first."""
        own = self._variables.owner == feature
        per_dof = (test.statistic / np.maximum(test.dof, 1) / test.scale)[[test.best]]
        slow = could_be_drift(self._variables, own[None], self._full.pull.astype(float), per_dof)[0]
        if not slow and (
            (test.p_value < OVERWHELMING and not self._has_memory)
            or not (self._strong_memory or origins.is_predicted(self._variables, own, self._terms, FED_LEVEL))
            or self._beats_memory(without)
        ):
            return None
        shapes = remainder.raw[:0]
        if test.statistic[LINE] < test.statistic[test.best] / 2:
            unique, partners = remainder.own[:1], without.network.inputs[-MOST_PARTNERS:]
            shapes = np.vstack([without.sizes(unique), unique * partners])
        data = self._beside(feature, shapes, np.vstack([without.outputs, without.network.inputs]))
        # Refits on a long log can take minutes. Using a part costs only power, but drift needs all.
        return Confirmation(
            _linear_p_value(data if slow else data.select_rows(slice(MOST_DECISIONS))), history=True
        )

    def _history(self, errors: Errors) -> tuple[list[Term], Regression]:
        pull = errors.pull.astype(float)
        terms = list(
            history_terms(self._variables, IrlsTerms(self._taken, pull, np.ones(pull.shape[1]), pull))
        )
        return terms, Regression.of(pull[:0], terms, np.vstack(errors.missed))

    def _beats_memory(self, without: Errors) -> bool:
        """A network that lacks a used input leaves errors that last from step to step, and imitate memory."""
        terms, regression = self._history(without)
        regression.add(terms)
        return bool(
            sum(np.vdot(part, part) for part in self._full.missed) < 0.6 * np.trace(regression.unexplained)
        )

    def _beside(self, feature: int, shapes: FloatArray, kept: FloatArray) -> Dataset:
        """The decisions with just two features: this one with its `shapes`, and the `kept` columns."""
        data = self._policy.dataset
        tested = data.features[feature]
        own = np.vstack([data.inputs[list(tested.columns)], shapes])
        values = tuple(row for each in data.features if each is not tested for row in each.per_action)
        features = (
            Feature("", tuple(range(len(own))), tested.per_action),
            Feature("", tuple(range(len(own), len(own) + len(kept))), values, is_kept=True),
        )
        return replace(data.with_inputs(np.vstack([own, kept]), features), has_constant=True)


def _linear_p_value(data: Dataset) -> float:
    """Of the first feature, after both steps of the default linear test."""
    try:
        evidence = LinearTests(LinearModel(data), [0], Settings(), cutoff=np.ones(1)).evidence()
    except InputError:
        return 1.0
    return float(evidence.p_value[0]) if evidence.testable[0] else 1.0
