"""The combinatorial rule, compared with a brute-force search."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats

import polspace
from polspace.data.column_spec import ColumnSpec
from polspace.inference.config import Settings
from polspace.inference.minimal_sets import find_minimal_sets
from polspace.inference.multiple_testing import compute_bonferroni_level
from polspace.inference.pipeline import compute_verdicts
from polspace.io.pipeline import load_data
from tests.support.aliased_features import EXPECTED_MINIMAL_SETS, identify_aliased_features
from tests.support.oracles import fit_oracle


def list_subsets(indices):
    return [
        frozenset(subset)
        for size in range(len(indices) + 1)
        for subset in combinations(sorted(indices), size)
    ]


def select_minimal_sets(accepted):
    return [subset for subset in accepted if not any(other < subset for other in accepted)]


def get_feature_names(sets):
    return [[f"x{index}" for index in sorted(subset)] for subset in sets]


def generate_collinear_log(seed, feature_count, family, allow_exact_aliases=True):
    """Return inputs and actions with small weights and collinear columns, so that some sets are marginal."""
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(300, feature_count))
    for index in range(2, feature_count):
        if rng.random() < 0.4:
            noise = rng.choice([0, 0.3]) if allow_exact_aliases else 0.3
            inputs[:, index] = (
                inputs[:, rng.choice(index, rng.integers(1, 3))].sum(axis=1) + noise * inputs[:, index]
            )
    score = inputs @ (rng.choice([0, 0.15, 0.6], feature_count) * rng.choice([-1, 1], feature_count))
    if family == "gaussian":
        return inputs, score + rng.normal(size=300)
    return inputs, (np.outer(score, [0, 1, -0.5]) + rng.gumbel(size=(300, 3))).argmax(axis=1)


@pytest.mark.parametrize("family", ["softmax", "gaussian"])
@pytest.mark.parametrize("test", ["wilks", "robust"])
@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(1, 10), st.sampled_from(["holm", "none"]))
@example(1, 10, "holm")
def test_branch_and_bound_equals_brute_force(family, test, seed, feature_count, correction):
    inputs, action = generate_collinear_log(seed, feature_count, family)
    options = {"rule": "combinatorial", "test": test, "correction": correction}
    result = polspace.identify(inputs, action=action, policy=family, **options)

    dataset = load_data(inputs, ColumnSpec(action=action))
    verdicts = compute_verdicts(dataset, Settings(test=test, correction=correction))
    significant = frozenset(int(name.removeprefix("x")) for name in verdicts.significant)
    subset_test = verdicts.test_results.build_subset_test(
        significant, compute_bonferroni_level(0.05, feature_count, correction)
    )
    model = verdicts.test_results.linear_model
    candidate_sets = [
        subset for subset in list_subsets(subset_test.candidates) if subset_test.required <= subset
    ]
    statistics = model.fit_restricted(
        [subset_test.candidates - subset for subset in candidate_sets]
    ).statistic
    accepted = [
        subset
        for subset, statistic in zip(candidate_sets, statistics, strict=True)
        if statistic <= subset_test.compute_critical_value(subset_test.candidates - subset)
    ]
    assert result.complete
    assert result.sets == get_feature_names(select_minimal_sets(accepted))
    assert [result.used] == get_feature_names([frozenset.intersection(*accepted)])


@pytest.mark.parametrize("family", ["softmax", "gaussian"])
@pytest.mark.parametrize("seed", range(3))
def test_wilks_sets_equal_brute_force_with_statsmodels(family, seed):
    inputs, action = generate_collinear_log(seed, 6, family, allow_exact_aliases=False)
    full_log_likelihood, output_count = fit_oracle(inputs, action).llf, 2 if family == "softmax" else 1
    accepted = [
        subset
        for subset in list_subsets(range(6))
        if len(subset) == 6
        or 2 * (full_log_likelihood - fit_oracle(inputs[:, sorted(subset)], action).llf)
        <= stats.chi2.isf(0.05, (6 - len(subset)) * output_count)
    ]
    result = polspace.identify(
        inputs, action=action, rule="combinatorial", policy=family, test="wilks", correction="none"
    )
    assert result.sets == get_feature_names(select_minimal_sets(accepted))


@settings(max_examples=200)
@given(st.integers(0, 10**6), st.integers(0, 7), st.integers(1, 60))
def test_search_matches_brute_force_on_random_monotone_problems(seed, feature_count, max_evaluations):
    """In this set-cover problem, the statistic is the weight of the uncovered elements. Losses are random."""
    rng = np.random.default_rng(seed)
    cover_matrix, weights, critical_increments = (
        rng.random((feature_count, 8)) < 0.3,
        rng.exponential(size=8),
        rng.random(feature_count) * 0.3,
    )
    all_features = frozenset(range(feature_count))

    def compute_statistic(dropped):
        return weights[
            cover_matrix.any(axis=0) & ~cover_matrix[sorted(all_features - dropped)].any(axis=0)
        ].sum()

    def compute_critical_value(dropped):
        return critical_increments[sorted(dropped)].sum()

    accepted = [
        subset
        for subset in list_subsets(all_features)
        if compute_statistic(all_features - subset) <= compute_critical_value(all_features - subset)
    ]
    search = find_minimal_sets(
        all_features,
        (),
        compute_statistic,
        compute_critical_value,
        lambda sets: rng.random(len(sets)),
        max_evaluations,
    )
    assert search.fit_count <= max_evaluations
    assert set(search.sets) <= set(accepted)
    assert search.necessary_features <= frozenset.intersection(*accepted)
    if search.is_complete:
        assert list(search.sets) == select_minimal_sets(accepted)
        assert search.necessary_features == frozenset.intersection(*accepted)


@pytest.mark.parametrize("action_count", [0, 3])
@pytest.mark.parametrize("test", ["wilks", "robust"])
def test_search_finds_three_aliased_pairs_among_forty_features(action_count, test):
    result = identify_aliased_features(action_count, test, seed=0)
    assert (result.sets, result.used, result.complete) == (EXPECTED_MINIMAL_SETS, ["x6", "x7"], True)
    assert result.fits < 1000


def test_incomplete_search_is_reported_and_marks_no_aliased_feature_used():
    rng = np.random.default_rng(0)
    inputs = np.repeat(rng.normal(size=(500, 4)), 2, axis=1)
    action = inputs.sum(axis=1) + rng.normal(size=500)
    result = polspace.identify(inputs, action=action, rule="combinatorial", test="wilks", max_fits=15)
    assert 0 < len(result.sets) < 16
    assert (result.complete, result.used) == (False, [])
    assert "stopped early" in str(result)
