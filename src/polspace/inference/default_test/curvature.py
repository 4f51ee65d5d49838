"""Whether a linear policy will do. If not, `policy="auto"` turns to a network."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from polspace.data.dataset import BoolArray, ContinuousAction, DiscreteAction, Feature, FloatArray
from polspace.data.sampling import sample_rows
from polspace.errors import InputError
from polspace.inference.covariance import Calibration
from polspace.inference.default_test import origins
from polspace.inference.default_test.confirmation import Survey
from polspace.inference.default_test.rivals import best_predictors
from polspace.inference.default_test.selection import Regression
from polspace.inference.default_test.terms import Term, columns, index_terms, score_terms
from polspace.inference.default_test.variables import Variables
from polspace.inference.minimal_sets import FeatureSet
from polspace.models.components import FittedComponent
from polspace.models.linear import LinearModel

LEVEL = 0.01
"""The chance that a linear agent shows some significant term."""
MOST_TERMS = 6
GLANCE = 4000
"""A gross misfit shows in so many decisions."""
MATERIAL = 0.1
"""Significant terms matter, even if they bring no new input, once they take this share off the noise."""
STAND_IN = 0.05
"""The share of an input's own variance that one term must explain to raise a doubt."""


@dataclass(frozen=True)
class Curvature:
    """The significant terms that a line lacks."""

    shapes: list[tuple[int, ...]]
    """For each, strongest first, the features that it is made from."""
    material: bool


def curvature(policy: LinearModel, survey: Survey) -> Curvature:
    level = LEVEL / survey.variables.tried(len(survey.terms))
    merit = np.where(survey.misfit > special.chdtri(survey.dof, level), survey.misfit - 2 * survey.dof, 0.0)
    ranked = [survey.terms[place] for place in np.argsort(-merit)[: np.count_nonzero(merit)]]
    # A square and a spline of one input would hide each other.
    terms = list({frozenset(term.parents): term for term in reversed(ranked)}.values())[::-1][:MOST_TERMS]
    terms = [*_bends(policy, survey.variables, level), *terms][:MOST_TERMS]
    data, rows = policy.dataset, sample_rows(policy.dataset.row_count, GLANCE)
    while terms:
        try:
            if rows.step > 1 and (glance := _confirmed(policy, survey, terms, level, rows)).material:
                return glance
            return _confirmed(policy, survey, terms, level, slice(0, data.row_count, 1))
        except InputError:
            terms = terms[: len(terms) // 2]
    return Curvature([], material=False)


def _bends(policy: LinearModel, variables: Variables, level: float) -> list[Term]:
    """Curves of a continuous action's own line, as a threshold on several inputs would leave."""
    terms = []
    for part, action in zip(policy.components, policy.dataset.actions, strict=True):
        if not is_bounded(action) and not part.is_separated:
            slopes = np.zeros((part.theta.shape[1], 1 + len(variables.owner)))
            slopes[:, part.rank_decomposition.independent_indices] = part.theta.T
            curves = index_terms(variables, slopes[:, 1:])
            regression = Regression.of(
                variables.values[:0], curves, part.compute_irls_terms(part.theta).score, most=GLANCE
            )
            terms += regression.forward(curves, GLANCE, known_noise=False, level=level)
    return terms


def _confirmed(
    policy: LinearModel, survey: Survey, terms: list[Term], level: float, rows: slice
) -> Curvature:
    """Curves of the line's own scores go in first: a linear agent that clips or lapses is still linear."""
    data = policy.dataset.select_rows(rows)
    bounded = [
        part
        for part, action in zip(policy.components, policy.dataset.actions, strict=True)
        if is_bounded(action)
    ]
    links = [term for part in bounded for term in _links(part)]
    edges = len(data.columns) + np.cumsum([0, *(term.width for term in terms + links)])
    added = [Feature("", tuple(range(*edges[place : place + 2]))) for place in range(len(terms + links))]
    inputs = np.vstack([data.inputs, columns(terms + links, rows, data.row_count)])
    refit = LinearModel(data.with_inputs(inputs, (*data.features, *added)))
    places = list(range(len(data.features), len(data.features) + len(terms)))

    def tested(dropped: list[set[int]]) -> tuple[FloatArray, BoolArray]:
        ratios = refit.fit_restricted(dropped)
        calibration = Calibration.from_model(
            refit, ratios, np.zeros(len(dropped), dtype=bool), mean_design_effect=np.inf
        )
        return ratios.statistic - ratios.dof, ratios.converged & (
            calibration.compute_p_values(ratios.studentised) < level
        )

    (_, gain), (together, _) = tested([set(places), set(range(places[0], len(refit.dataset.features)))])
    noise = sum(
        policy.dataset.row_count * part.output_count
        if part.family == "gaussian"
        else -2 * part.log_likelihood
        for part in policy.components
    )
    material = bool(gain > MATERIAL * noise / rows.step)
    significant = terms[:2]
    if not (together and material):
        each = tested([{place} for place in places])[1]
        significant = [term for term, alone in zip(terms, each, strict=True) if alone] or terms[
            : int(together)
        ]
    owner = survey.variables.owner
    shapes = list({tuple(np.unique(owner[list(term.parents)]).tolist()): None for term in significant})
    return Curvature(shapes, material and bool(shapes))


def _links(part: FittedComponent) -> Iterator[Term]:
    """Curves that mend what a score's line predicts. One that outdoes its line is a response of its own."""
    action = part.compute_irls_terms(part.theta).action
    total = np.trace(Regression.of(action[:0], [], action, most=GLANCE).unexplained)
    for score in part.compute_predictors(part.theta[None])[0][:, None]:
        for curve in score_terms(score):
            regression = Regression.of(score, [curve], action, most=GLANCE)
            straight = np.trace(regression.unexplained)
            regression.add([curve])
            if straight - np.trace(regression.unexplained) < total - straight:
                yield curve


def is_bounded(action: DiscreteAction | ContinuousAction) -> bool:
    return isinstance(action, DiscreteAction) or bool(action.clipped_fractions.any())


def functions_of_others(survey: Survey, used: Collection[int]) -> tuple[list[int], dict[int, FeatureSet]]:
    """The `used` features that are noisy nonlinear functions of others; the exact ones with their sources."""
    variables = survey.variables

    @cache
    def origin(feature: int) -> tuple[FeatureSet, bool]:
        """The features that predict it in a curve or product, and whether they do so exactly."""
        own = variables.owner == feature
        terms = [term for term in survey.terms if not own[list(term.parents)].any()]
        terms += index_terms(variables, variables.slopes(own, ~own)[:MOST_TERMS])
        if not origins.is_predicted(variables, own, terms, LEVEL / variables.tried(len(terms))):
            return frozenset(), False
        parents = [parent for term in best_predictors(variables, own, terms) for parent in term.parents]
        return frozenset(variables.owner[parents].tolist()), origins.is_function_of_others(
            variables, own, terms
        )

    def is_parent(feature: int) -> bool:
        """x can be worked back from y and x·y, but that does not make it their stand-in."""
        return any(exact and feature in sources for sources, exact in map(origin, origin(feature)[0]))

    suspects = [each for each in sorted(used) if survey.overlap.get(each, 0.0) > STAND_IN and origin(each)[0]]
    noisy = [feature for feature in suspects if not origin(feature)[1] and not is_parent(feature)]
    for feature in sorted(set(used) - set(suspects)):
        own = variables.owner == feature
        if origins.fine_sources(variables, own, ~own) and not origin(feature)[1] and not is_parent(feature):
            noisy.append(feature)
    return noisy, {feature: origin(feature)[0] for feature in suspects if origin(feature)[1]}
