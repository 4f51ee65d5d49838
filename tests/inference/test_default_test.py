"""The default test's type I error rate, power and coverage, on a seeded subset of the calibration runs."""

from unittest.mock import patch

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

import polspace
from polspace.inference.multiple_testing import adjust_p_values
from tests.support.agents import simulate_gaussian_agent
from tests.support.calibration import MANY_EPISODE_SIZES, SAMPLE_SIZES, run_calibration
from tests.support.effect_coverage import check_effect_coverage
from tests.support.scenarios import SCENARIOS


def test_false_positive_rate_is_at_most_alpha_over_all_scenarios():
    """Each scenario runs with every episode count, and with both row counts."""
    false_positive_counts = {
        name: sum(
            run_calibration(name, (0, index), SAMPLE_SIZES[index], ["robust"])[0][0]
            for index in (5, 6, 7, 8, 9, scenario_index % 5)
        )
        for scenario_index, name in enumerate(SCENARIOS)
    }
    assert sum(false_positive_counts.values()) <= 0.05 * 6 * len(false_positive_counts)
    assert max(false_positive_counts.values()) <= 2, false_positive_counts


@pytest.mark.parametrize(
    "name",
    [
        "episode bias",
        "AR noise, loop",
        "sticky, loop",
        "AR noise, uses position but not velocity",
        "uses x², proxy 99.5% the same",
        "noise-free tanh, proxy",
        "30% clipped, proxy",
        "lags, bias and drift",
    ],
)
def test_false_positive_rate_is_controlled_where_wilks_fails(name):
    default_count, wilks_count = np.sum(
        [run_calibration(name, (1, index), SAMPLE_SIZES[index % 10]) for index in range(40)], axis=0
    )[:, 0]
    assert default_count <= stats.binom.isf(0.01, 40, 0.05) < wilks_count


def test_power_is_near_wilks_for_correctly_specified_model():
    names = ["Gaussian, model right", "2 actions, model right", "4 actions, model right"]
    detection_counts = [
        run_calibration(name, (2, index), MANY_EPISODE_SIZES[index % 4])
        for name in names
        for index in range(60)
    ]
    default_count, wilks_count = np.sum(detection_counts, axis=0)[:, 1]
    assert default_count >= 0.9 * wilks_count > 100


def test_effect_intervals_have_nominal_coverage():
    agents = ["Gaussian, AR(0.8) noise", "4 actions"]
    coverage = [
        check_effect_coverage(agent, (3, index), SAMPLE_SIZES[index % 10])
        for agent in agents
        for index in range(30)
    ]
    assert np.mean(coverage) >= 0.93


def test_standard_errors_match_statsmodels_with_many_clusters():
    rng = np.random.default_rng(0)
    episode = np.arange(4000) // 40
    inputs = rng.normal(size=(4000, 2)) + rng.normal(size=(100, 2))[episode]
    action = inputs[:, 0] + rng.normal(size=100)[episode] + rng.normal(size=4000)
    oracle_fit = sm.OLS(action, sm.add_constant(inputs)).fit(cov_type="cluster", cov_kwds={"groups": episode})
    weights = polspace.identify(inputs, action=action, episode=episode).weights
    assert [weight.error for weight in weights[1:]] == pytest.approx(oracle_fit.bse[1:], rel=0.03)


def test_cluster_column_controls_false_positives_for_subject_level_feature():
    rng = np.random.default_rng(1)
    person, session = np.arange(8000) // 800, np.arange(8000) // 20
    false_positive_counts = {"episode": 0, "cluster": 0}
    for _ in range(20):
        trait, bias = rng.normal(size=(2, 10))[:, person]
        table = {"trait": trait, "cue": rng.normal(size=8000), "action": bias + rng.normal(size=8000)}
        false_positive_counts["episode"] += (
            "trait" in polspace.identify(table, action="action", episode=session).used
        )
        false_positive_counts["cluster"] += (
            "trait" in polspace.identify(table, action="action", episode=session, cluster=person).used
        )
    assert false_positive_counts["cluster"] <= 2 < false_positive_counts["episode"]


def test_feature_confounded_with_episodes_is_not_testable():
    inputs, action = simulate_gaussian_agent(0)
    episode = np.arange(600) // 300
    result = polspace.identify(
        np.column_stack([inputs, episode]), action=action + 3 * episode, episode=episode
    )
    assert (result["x4"].verdict, result.used) == ("not_testable", ["x0", "x1"])


def test_episode_level_feature_is_detected():
    inputs, action = simulate_gaussian_agent(0, 3000)
    episode = np.arange(3000) // 50
    goal = np.random.default_rng(0).normal(size=60)[episode]
    result = polspace.identify(np.column_stack([inputs, goal]), action=action + 0.15 * goal, episode=episode)
    assert result.used == ["x0", "x1", "x4"]


@pytest.mark.parametrize("row_count", [2000, 40_000])
@pytest.mark.parametrize("name", ["2 actions, uses x², proxy", "uses x², proxy 99.5% the same"])
def test_nonlinear_proxy_is_not_detected_and_reports_its_source(name, row_count):
    table, options = SCENARIOS[name].generate_log(0, row_count, 50).get_identify_arguments()
    assert "correlated" in polspace.identify(table, test="wilks", **options).used
    proxy = polspace.identify(table, **options)["correlated"]
    assert (proxy.verdict, proxy.effect_interval[0]) == ("not_detected", 0)
    assert "strong" in proxy.masked_by
    assert "nonlinear terms in strong" in proxy.reason


@pytest.mark.parametrize("formula", ["x0 * x1", "x0 * x0", "abs(x0)", "sign(x1)"])
def test_used_derived_feature_is_detected(formula):
    inputs, action = simulate_gaussian_agent(1, 2000)
    x0, x1 = inputs.T[:2]
    values = {"x0 * x1": x0 * x1, "x0 * x0": x0 * x0, "abs(x0)": abs(x0), "sign(x1)": np.sign(x1)}
    result = polspace.identify(inputs, action=action + 0.3 * values[formula], derive={"derived": formula})
    assert result.used == ["x0", "x1", "derived"]


def test_used_lag_is_detected_despite_history_terms():
    table, options = (
        SCENARIOS["lags, uses its last choice"].generate_log(0, 3000, 20).get_identify_arguments()
    )
    assert "action_lag1" in polspace.identify(table, **options).used


@given(
    st.lists(st.floats(0, 1), min_size=1, max_size=12), st.sampled_from([("holm", "holm"), ("fdr", "fdr_bh")])
)
def test_corrections_match_statsmodels(p_values, methods):
    correction, statsmodels_method = methods
    with patch("gc.collect"):  # statsmodels calls it each time, which is slow once JAX is loaded
        expected = multipletests(p_values, method=statsmodels_method)[1]
    assert adjust_p_values(np.array(p_values), correction) == pytest.approx(expected)


@pytest.mark.parametrize("episode_count", [1, 10])
def test_trial_counter_is_detected_for_trend_but_not_for_random_walk_bias(episode_count):
    def is_counter_detected(seed, trend):
        rng, trial = np.random.default_rng(seed), np.arange(1000)
        cue = rng.normal(size=1000)
        bias = trend * trial if trend else 0.1 * rng.normal(size=1000).cumsum()
        table = {"cue": cue, "trial": trial, "action": cue + bias + rng.normal(size=1000)}
        return (
            "trial" in polspace.identify(table, action="action", episode=trial * episode_count // 1000).used
        )

    assert sum(is_counter_detected(seed, trend=0) for seed in range(40)) <= 4
    assert sum(is_counter_detected(seed, trend=0.004) for seed in range(20)) >= 15


def test_action_lag_is_not_testable_in_short_episodes():
    log = SCENARIOS["lags, bias and drift"].generate_log(0, 800, 200)
    table, options = log.get_identify_arguments()
    result = polspace.identify(table, **options)
    assert (result["action_lag1"].verdict, result["strong"].verdict) == ("not_testable", "used")
    assert "too short" in result["action_lag1"].reason


def test_feedback_feature_is_rarely_detected_in_one_short_episode():
    logs = [
        SCENARIOS["sticky, loop"].generate_log(seed, 300, 1).get_identify_arguments() for seed in range(60)
    ]
    assert sum("skewed" in polspace.identify(table, **options).used for table, options in logs) <= 3


@pytest.mark.parametrize("name", ["episode bias, loop", "AR(2) noise, loop", "2 actions, fading bias, loop"])
def test_feedback_feature_is_not_detected_in_large_sample(name):
    log = SCENARIOS[name].generate_log(seed=0, row_count=100_000, episode_count=5000)
    table, options = log.get_identify_arguments()
    result = polspace.identify(table, features="strong,skewed", **options)
    assert result["skewed"].statistic > 1000
    assert result.used == ["strong"]


def test_wide_log_keeps_linear_model_and_does_not_detect_proxy():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(3000, 100))
    inputs[:, 99] = inputs[:, 0] ** 2 + rng.normal(size=3000)
    linear_action = inputs[:, :3].sum(axis=1) + rng.normal(size=3000)
    result = polspace.identify(inputs, action=linear_action)
    assert (result.policy, result.used) == ("gaussian", ["x0", "x1", "x2"])
    nonlinear_result = polspace.identify(
        inputs, action=linear_action + inputs[:, 0] ** 2 / 4, policy="gaussian"
    )
    assert nonlinear_result.used == ["x0", "x1", "x2"]
    assert nonlinear_result["x99"].statistic > 25
