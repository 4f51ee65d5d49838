"""Upper bounds on the error rates of `test="wilks"` with Holm's correction.

docs/theory.md derives them, in this notation: n decisions; d features of q weights each, of which the agent
uses d₁ and not d₀; k weights in total; c(m, a), the critical value of χ² with m degrees of freedom at level
a; D = w·√(nμ); and ρ = R/√n. `Problem` defines w, μ and R. λ is the likelihood-ratio statistic.
"""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy import special

from polspace.data.dataset import FloatArray
from polspace.errors import InputError, validate_count
from polspace.inference.config import Rule, Settings

FamilyName = Literal["softmax", "gaussian"]


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A linear agent with an intercept, and the log that it is identified from.

    Attributes:
        policy: "softmax", or "gaussian" with one action dimension.
        decisions: n, the number of decisions.
        features: d, the number of features.
        used: d₁, the number of features that the agent uses.
        weight: w, the smallest Euclidean norm of a used feature's weights.
        information: μ, the smallest eigenvalue of 𝓘, the Fisher information of one decision averaged over
            the log.
        dof: q, the number of weights of each feature. For a softmax it is the feature's column count times
            one less than the number of actions.
        reach: R, the largest norm of the difference of two actions' feature vectors, in the metric of 𝓘⁻¹.
            Only the finite-sample bounds for a softmax need it.
        alpha: The family-wise error rate of the test.

    Raises:
        InputError: A value is out of range, or `decisions` does not exceed the number of weights.
    """

    policy: FamilyName
    decisions: int
    features: int
    used: int
    weight: float
    information: float
    dof: int = 1
    reach: float = np.inf
    alpha: float = Settings.alpha

    def __post_init__(self) -> None:
        Settings(alpha=self.alpha)  # Validates `alpha`.
        if self.policy not in get_args(FamilyName):
            raise InputError(f"`policy` must be softmax or gaussian, not {self.policy!r}.")
        validate_count(self.features, "features")
        validate_count(self.dof, "dof")
        validate_count(self.used, "used", minimum=0, maximum=self.features)
        validate_count(self.decisions, "decisions", minimum=self.weights + 1)
        if not (self.weight > 0 and self.information > 0 and self.reach > 0):
            raise InputError("`weight`, `information` and `reach` must be above 0.")

    @property
    def weights(self) -> int:
        """k, the total number of weights, including the intercepts."""
        return self.features * self.dof + (self.dof if self.policy == "softmax" else 1)


def type_one(problem: Problem, rule: Rule = "simplified", limit: bool = False) -> float:
    """Bound the type I error rate.

    Under the simplified rule, the error is that an unused feature is called used, and the bound is
    d₀·P(λ > c(q, α/d₀)). Under the combinatorial rule, it is that the agent's true set is rejected, and the
    bound is P(λ > c(d₀q, α/d)). For J such tests of m weights in a softmax, the finite-sample bound is

        min over s of S_k(s) + J·S_m(√(c − U(s) + L(s))),

    where S_m is the tail bound of the score, L(x) = 2((1 + ρx)·log(1 + ρx) − ρx)/ρ² and U(x) = L(−x).

    Args:
        problem: The agent and the log.
        rule: "simplified" or "combinatorial".
        limit: Return the asymptotic bound, for n → ∞.

    Raises:
        InputError: `rule` is unknown.
    """
    Settings(rule=rule)  # Validates `rule`.
    unused_count = problem.features - problem.used
    if not unused_count:
        return 0.0
    if rule == "simplified":
        test_count, dof, level = unused_count, problem.dof, problem.alpha / unused_count
    else:
        test_count, dof, level = 1, unused_count * problem.dof, problem.alpha / problem.features
    if limit:
        return test_count * level
    critical_value = special.chdtri(dof, level)
    if problem.policy == "gaussian":
        residual_dof, f_critical_value = _convert_to_f_test(problem, dof, critical_value)
        return _clip_probability(test_count * special.fdtrc(dof, residual_dof, f_critical_value))
    rho = problem.reach / problem.decisions**0.5
    if rho >= 1:
        return 1.0
    # Every limit s on the norm of the score gives a valid bound, so minimise over a grid.
    norm_limits = np.linspace(0, min(problem.weights**0.5 + 12, 0.999 / rho), 500)
    rho_s = rho * norm_limits
    envelope_gaps = 2 * (2 * rho_s + (1 - rho_s) * np.log1p(-rho_s) - (1 + rho_s) * np.log1p(rho_s)) / rho**2
    critical_norms = np.sqrt(np.maximum(critical_value - envelope_gaps, 0.0))
    full_score_tails = _bound_score_tail(norm_limits, problem.weights, rho)
    tested_score_tails = _bound_score_tail(critical_norms, dof, rho)
    return _clip_probability(np.min(full_score_tails + test_count * tested_score_tails))


def type_two(problem: Problem, rule: Rule = "simplified", limit: bool = False) -> float:
    """Bound the type II error rate.

    Under the simplified rule, the error is that a used feature is missed, and the bound is
    d₁·P(λ ≤ c(q, α/d)). Under the combinatorial rule, it is that a set without a used feature is accepted,
    and the bound is d₁·P(λ ≤ c(dq, α/d)). λ has a non-centrality of at least D². For a softmax, the
    finite-sample bound is

        S_k((g(−D) − c/2)/D),

    where S_k is the tail bound of the score and g(r) = (exp(ρr) − 1 − ρr)/ρ².

    Args:
        problem: The agent and the log.
        rule: "simplified" or "combinatorial".
        limit: Return the asymptotic bound, for n → ∞ with weights of order 1/√n.

    Raises:
        InputError: `rule` is unknown.
    """
    Settings(rule=rule)  # Validates `rule`.
    if not problem.used:
        return 0.0
    # The combinatorial rule may drop every feature at once, so the largest critical value applies.
    critical_value_dof = problem.dof * (1 if rule == "simplified" else problem.features)
    critical_value = special.chdtri(critical_value_dof, problem.alpha / problem.features)
    distance = (problem.decisions * problem.information) ** 0.5 * problem.weight
    # Beyond this non-centrality the probabilities underflow, and SciPy returns NaN.
    noncentrality = min(distance, critical_value**0.5 + 30) ** 2
    if limit:
        return _clip_probability(problem.used * special.chndtr(critical_value, problem.dof, noncentrality))
    if problem.policy == "gaussian":
        residual_dof, f_critical_value = _convert_to_f_test(problem, problem.dof, critical_value)
        miss_probability = special.ncfdtr(problem.dof, residual_dof, noncentrality, f_critical_value)
        return _clip_probability(problem.used * miss_probability)
    rho = problem.reach / problem.decisions**0.5
    if rho >= 1:
        return 1.0
    min_loss = (np.expm1(-rho * distance) + rho * distance) / rho**2
    critical_norm = np.asarray((min_loss - critical_value / 2) / distance)
    return _clip_probability(_bound_score_tail(critical_norm, problem.weights, rho))


def _convert_to_f_test(problem: Problem, dof: int, critical_value: float) -> tuple[int, float]:
    """Return n − k and the F statistic at which a Gaussian λ = n·log(1 + dof·F/(n − k)) is critical."""
    residual_dof = problem.decisions - problem.weights
    return residual_dof, np.expm1(critical_value / problem.decisions) * residual_dof / dof


def _bound_score_tail(norms: FloatArray, dimension: int, rho: float) -> FloatArray:
    """Return S_m, a bound on the probability that a whitened score of dimension m exceeds each of `norms`.

    If each decision adds a term of norm at most ρ, then S_m(√m + x) = exp(−x²/(2 + 4ρ√m + 3ρx)), by Klein
    and Rio's form of Talagrand's inequality. For m = 1, Bernstein's 2·exp(−t²/(2 + 2ρt/3)) also holds.
    """
    norms, excess = np.maximum(norms, 0.0), np.maximum(norms - dimension**0.5, 0.0)
    klein_rio_bound = np.exp(-(excess**2) / (2 + 4 * rho * dimension**0.5 + 3 * rho * excess))
    bernstein_bound = 2 * np.exp(-(norms**2) / (2 + 2 * rho * norms / 3))
    return np.minimum(klein_rio_bound, bernstein_bound) if dimension == 1 else klein_rio_bound


def _clip_probability(bound: FloatArray | float) -> float:
    return min(float(bound), 1.0)
