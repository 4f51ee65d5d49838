"""The error bounds, compared with exact and simulated error rates."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from polspace.bounds import Problem, type_one, type_two


def test_gaussian_bounds_are_exact_for_one_feature():
    rng, decision_count = np.random.default_rng(1), 12
    cue = np.resize([-1.0, 1.0], decision_count)
    problem = Problem(
        policy="gaussian", decisions=decision_count, features=1, used=1, weight=0.6, information=1.0
    )
    for weight, bound in ((0.0, type_one(replace(problem, used=0))), (0.6, 1 - type_two(problem))):
        correlation = stats.pearsonr(
            cue, weight * cue + rng.normal(size=(100_000, decision_count)), axis=1
        ).statistic
        assert np.mean(
            -decision_count * np.log1p(-(correlation**2)) > stats.chi2.isf(0.05, 1)
        ) == pytest.approx(bound, abs=0.005)


@pytest.mark.parametrize(("decision_count", "weight"), [(400, 0.6), (3000, 0.2), (3000, 0.3), (20_000, 0.1)])
def test_softmax_bounds_cover_exact_error_rates(decision_count, weight):
    """With one feature of ±1, the sufficient statistics are two binomial counts, which can be enumerated."""
    group_size, probability = decision_count // 2, 1 / (1 + np.exp(-weight))

    def compute_rejection_rate(probability):
        supports = [
            np.arange(*stats.binom.ppf([1e-12, 1 - 1e-12], group_size, value))
            for value in (probability, 1 - probability)
        ]
        positive_counts, negative_counts = np.meshgrid(*supports)
        joint_pmf = stats.binom.pmf(positive_counts, group_size, probability) * stats.binom.pmf(
            negative_counts, group_size, 1 - probability
        )
        entropy = [
            stats.bernoulli.entropy(value / group_size)
            for value in (positive_counts, negative_counts, (positive_counts + negative_counts) / 2)
        ]
        return joint_pmf[
            2 * group_size * (2 * entropy[2] - entropy[0] - entropy[1]) > stats.chi2.isf(0.05, 1)
        ].sum()

    def build_problem(used, variance):
        arguments = {"decisions": decision_count, "features": 1, "used": used, "weight": weight}
        return Problem(policy="softmax", information=variance, reach=(2 / variance) ** 0.5, **arguments)

    assert compute_rejection_rate(0.5) <= type_one(build_problem(0, 0.25))
    assert (
        1 - compute_rejection_rate(probability)
        <= type_two(build_problem(1, probability * (1 - probability)))
        < 1
    )
    assert decision_count < 3000 or type_one(build_problem(0, 0.25)) < 1


@given(
    st.sampled_from(["softmax", "gaussian"]),
    st.sampled_from(["simplified", "combinatorial"]),
    st.booleans(),
    st.integers(200, 10**9),
    st.floats(1e-3, 100),
    st.integers(1, 4),
)
def test_bounds_are_probabilities_and_type_two_decreases_with_sample_size(
    policy, rule, limit, decision_count, weight, dof
):
    problem = Problem(
        policy=policy,
        decisions=decision_count,
        features=8,
        used=3,
        weight=weight,
        information=0.2,
        dof=dof,
        reach=9.0,
    )
    assert 0 < type_one(problem, rule, limit) <= 1
    small_sample_bound, large_sample_bound = (
        type_two(case, rule, limit) for case in (problem, replace(problem, decisions=4 * decision_count))
    )
    assert 0 <= large_sample_bound <= 1
    # In a small sample the Gaussian test has an inflated type I error, which lowers its type II error.
    assert large_sample_bound <= small_sample_bound + 1e-12 or (policy, limit) == ("gaussian", False)
