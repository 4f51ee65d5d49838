"""The default test's second step: a feature counts only if it survives the terms that could explain it away.

A feature can predict the action without being used, by standing in for a curve in another input or for the
agent's own history.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
from scipy import special

from polspace.data.dataset import BoolArray, Feature, FloatArray, IndexArray
from polspace.errors import InputError
from polspace.inference.covariance import Calibration
from polspace.inference.default_test.drift import could_be_drift, drift_term
from polspace.inference.default_test.memory import history_terms
from polspace.inference.default_test.rivals import BEYOND_CHANCE, Contest, best_predictors
from polspace.inference.default_test.screening import Screen
from polspace.inference.default_test.terms import Term, columns, input_terms, score_terms
from polspace.inference.default_test.variables import Variables
from polspace.models.linear import LinearModel
from polspace.models.protocol import LikelihoodRatios

SHORTLIST = 48
GLANCE = 5
"""A long log is first screened on one decision in this many."""
OVERWHELMING = 1e-8
IMPERFECT = 0.1
"""The agent's real memory may explain this much more than the terms for it do, in standard errors."""
TIGHT = 0.7
"""With many inputs, a bound that keeps this share of a statistic is not worth a refit."""


@dataclass(frozen=True)
class Confirmation:
    p_value: float
    stand_ins: frozenset[int] = frozenset()
    """The features that the closest rival terms were made from."""
    nonlinear: bool = False
    history: bool = False
    converged: bool = True
    outdone: bool = False
    """The rivals add something even beside the feature, so it is only their shadow."""
    faint: bool = False
    """It shows in the whole of a long log, but too faintly for the sample to rule out such terms."""


@dataclass(frozen=True)
class Survey:
    """The curves and products of the inputs, as the screen saw them beside the full policy."""

    variables: Variables
    terms: list[Term]
    misfit: FloatArray
    dof: FloatArray
    overlap: dict[int, float]
    """For each suspect feature, the largest share of its own variance that one term explains."""


class Screening:
    """The one pass over the candidate terms, for the `suspects`; these flag positions in `features`.

    Where a bound on the second p-value is `significant`, the bound stands in for it and nothing is refitted.
    """

    def __init__(
        self,
        policy: LinearModel,
        variables: Variables,
        features: list[int],
        ratios: LikelihoodRatios,
        calibration: Calibration,
        suspects: BoolArray,
        significant: Callable[[FloatArray], BoolArray],
    ) -> None:
        self._retest = partial(_retest, policy, variables, calibration, ratios.studentised)
        self._features, self._suspects, self._decisions = features, suspects, policy.dataset.row_count
        self._per_dof = ratios.studentised / calibration.dof / calibration.design_effect
        # With no suspect, the screen still runs for the survey's sake.
        passed = np.flatnonzero(suspects) if suspects.any() else ratios.dof.argmax(0, keepdims=True)
        self._candidates = Candidates(policy, variables, features, ratios, passed)
        least, pending = ratios.studentised.copy(), np.arange(len(passed))
        self._relevance: dict[int, FloatArray] = {}
        for stride in (
            (GLANCE, 1) if policy.dataset.row_count > 1500 * GLANCE and not variables.is_wide else (1,)
        ):
            least[passed[pending]], each = self._candidates.screen(pending, stride)
            self._relevance.update(zip(pending.tolist(), each, strict=True))
            self._bounds = calibration.compute_p_values(least)
            # The screen gives a per-action input a weight for each action, which the policy does not.
            tight = variables.is_wide & (least > TIGHT * ratios.studentised)
            self._settled = (significant(self._bounds) | tight) & ~variables.per_action.any()
            pending = np.flatnonzero(~(self._settled & (self._bounds < OVERWHELMING))[passed])
            if not pending.size:
                break
        self.survey = self._candidates.survey

    @property
    def unsettled(self) -> BoolArray:
        return self._suspects & ~self._settled

    def settle(self, positions: BoolArray, p_values: FloatArray) -> None:
        """These have had their second step elsewhere."""
        self._settled, self._bounds = self._settled | positions, np.where(positions, p_values, self._bounds)

    def confirmations(self) -> dict[int, Confirmation]:
        """A second p-value for the suspects, by position."""
        confirmations = {}
        slow = self._candidates.could_be_drift(self._per_dof)
        for index, position in enumerate(np.flatnonzero(self._suspects).tolist()):
            settled = self._settled[position]
            terms = [] if settled else self._candidates.rivals(index, self._relevance[index])
            # The waves get their own test: beside them, an input fed by past actions gains a false effect.
            contests = [terms] * bool(terms) + [[*terms, drift_term(self._decisions)]] * int(slow[index])
            outcomes = [self._retest(self._features[position], position, each) for each in contests]
            if settled:
                outcomes.append(Confirmation(float(self._bounds[position])))
            if outcomes:
                confirmations[position] = max(outcomes, key=lambda each: (not each.converged, each.p_value))
        return confirmations


class Candidates:
    """All the terms that might explain away the features at the positions `passed`."""

    def __init__(
        self,
        policy: LinearModel,
        variables: Variables,
        features: list[int],
        ratios: LikelihoodRatios,
        passed: IndexArray,
    ) -> None:
        self._variables, self._passed, self._features = variables, passed, np.array(features)[passed]
        self._overlap: dict[int, float] = {}
        self._owns = variables.owner == np.array(features)[passed, None]
        self._parts = [
            (
                part,
                fit,
                part.compute_irls_terms(part.theta),
                [score_terms(each) for each in part.compute_predictors(fit.theta[passed])],
            )
            for part, fit in zip(policy.components, ratios.components, strict=True)
        ]
        self._history = [list(history_terms(variables, working)) for _, _, working, _ in self._parts]
        strength = np.full(len(policy.dataset.features), np.inf)
        strength[features] = ratios.studentised / np.maximum(ratios.dof, 1)
        self._residual = np.vstack([working.score for _, _, working, _ in self._parts])
        self._shared = input_terms(
            variables, strength[variables.owner], self._residual, self._owns.any(axis=0)
        )
        made_from = np.zeros((len(variables.owner), len(self._shared)), dtype=bool)
        for place, term in enumerate(self._shared):
            for parent in term.parents:
                made_from[parent, place] = True
        self._free_of = ~(self._owns @ made_from)

    def could_be_drift(self, per_dof: FloatArray) -> BoolArray:
        return could_be_drift(self._variables, self._owns, self._residual, per_dof[self._passed])

    def screens(self, suspects: IndexArray, stride: int) -> Iterator[tuple[Screen, int]]:
        """One for each part of the action, with the number of its last terms that are curves of scores."""
        count = len(suspects)
        for (_, _, working, all_curves), history in zip(self._parts, self._history, strict=True):
            curves = [all_curves[index] for index in suspects]
            own_curves = np.repeat(np.eye(count, dtype=bool), [len(each) for each in curves], axis=1)
            allowed = np.hstack([self._free_of[suspects], np.ones((count, len(history)), bool), own_curves])
            terms = [*self._shared, *history, *chain(*curves)]
            screen = Screen.of(self._variables, terms, allowed, working, self._owns[suspects], stride)
            yield screen, own_curves.shape[1]

    def screen(self, suspects: IndexArray, stride: int) -> tuple[FloatArray, FloatArray]:
        """The least that is left of each suspect's statistic, and how relevant each shared term is to it."""
        least, relevance = np.zeros(len(suspects)), np.zeros((len(suspects), len(self._shared)))
        curved = [place for place, term in enumerate(self._shared) if term.kind == "nonlinear"]
        misfit, dof = np.zeros((2, len(curved)))
        for (_, fit, _, _), (screen, curves) in zip(self._parts, self.screens(suspects, stride), strict=True):
            statistic = fit.studentised[self._passed[suspects]]
            least += screen.least_statistic(statistic)
            relevance = np.maximum(relevance, screen.relevance(statistic)[:, : len(self._shared)])
            misfit, dof = misfit + screen.misfit[curved], dof + screen.dof[curved]
            static = [*curved, *range(len(screen.dof) - curves, len(screen.dof))]
            overlap = np.nan_to_num(screen.overlap[:, static]).max(axis=1, initial=0.0)
            self._overlap.update(zip(self._features[suspects].tolist(), overlap.tolist(), strict=True))
        self.survey = Survey(self._variables, [self._shared[at] for at in curved], misfit, dof, self._overlap)
        return least, relevance

    def rivals(self, index: int, relevance: FloatArray) -> list[Term]:
        ranked = [self._shared[place] for place in np.argsort(-relevance) if self._free_of[index, place]]
        shortlist = ranked[:SHORTLIST] + [term for term in ranked[SHORTLIST:] if term.kind == "linear"]
        terms: list[Term] = []
        for part, fit, full, curves in self._parts:
            without = part.compute_irls_terms(fit.theta[self._passed[index]])
            contest = Contest(self._variables, self._owns[index], without, full, part.residual_dof == np.inf)
            terms += contest.rivals(shortlist + curves[index])
        return list(dict.fromkeys(terms))


def _retest(
    policy: LinearModel,
    variables: Variables,
    first: Calibration,
    statistics: FloatArray,
    feature: int,
    position: int,
    terms: list[Term],
) -> Confirmation:
    """The feature's first step again, with the terms in both of its models."""
    data = policy.dataset
    added = columns(terms, slice(0, data.row_count), data.row_count)
    kept = Feature("", columns=tuple(range(len(data.columns), len(data.columns) + len(added))), is_kept=True)
    try:
        refit = policy.refit_model(data.with_inputs(np.vstack([data.inputs, added]), (*data.features, kept)))
    except InputError:
        # The terms leave too few decisions to test the feature with.
        p_value, converged, outdone = 1.0, True, False
    else:
        ratios = refit.fit_restricted([{feature}])
        second = Calibration.from_model(
            refit, ratios, first.is_between_cluster[position : position + 1], first.mean_design_effect
        )
        converged = bool(ratios.converged[0])
        gain, dof = refit.log_likelihood - policy.log_likelihood, refit.count_dof({len(data.features)})
        outdone = bool(2 * gain > special.chdtri(max(dof, 1), BEYOND_CHANCE))
        left = np.sqrt(ratios.studentised / second.design_effect)
        if outdone and any(term.is_memory for term in terms):
            left -= IMPERFECT * np.maximum(np.sqrt(statistics / first.design_effect)[position] - left, 0.0)
        p_value = float(second.compute_p_values(np.maximum(left, 0.0) ** 2 * second.design_effect)[0])
    if p_value < OVERWHELMING:
        return Confirmation(p_value, converged=converged)
    named = best_predictors(variables, variables.owner == feature, terms)
    return Confirmation(
        p_value,
        stand_ins=frozenset(int(variables.owner[parent]) for term in named for parent in term.parents),
        nonlinear=any(not term.is_history for term in named),
        history=any(term.is_history for term in named),
        converged=converged,
        outdone=outdone,
    )
