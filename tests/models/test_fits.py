"""Likelihoods, ratios, weights and effects against independent fits."""

from types import SimpleNamespace

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import polspace
from polspace.models.multinomial_likelihood import SoftmaxLikelihood
from polspace.models.solvers import maximize_by_newton
from tests.support.agents import LINEAR_AGENTS, make_table, simulate_gaussian_agent, simulate_softmax_agent
from tests.support.oracles import compute_oracle_lr_statistic, fit_oracle


def approximate_value(expected):
    return pytest.approx(expected, rel=1e-5, abs=1e-6)


def assert_matches_oracle(inputs, action, **options):
    result = polspace.identify(inputs, action=action, test="wilks", **options)
    constant = options.get("constant", True)
    assert result.log_likelihood == pytest.approx(fit_oracle(inputs, action, constant).llf, rel=1e-8)
    for index, feature in enumerate(result.features):
        lr_statistic = compute_oracle_lr_statistic(inputs, action, index, constant)
        assert feature.statistic == approximate_value(lr_statistic)
        assert feature.dof == (1 if action.dtype.kind == "f" else action.max())
        assert feature.p_value == pytest.approx(stats.chi2.sf(feature.statistic, feature.dof))
    return result


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(150, 900), st.integers(2, 6), st.integers(2, 5), st.booleans())
def test_softmax_matches_statsmodels(seed, row_count, feature_count, label_count, constant):
    assert_matches_oracle(
        *simulate_softmax_agent(seed, row_count, feature_count, label_count), constant=constant
    )


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(30, 900), st.integers(2, 8), st.booleans())
def test_gaussian_matches_statsmodels(seed, row_count, feature_count, constant):
    assert_matches_oracle(*simulate_gaussian_agent(seed, row_count, feature_count), constant=constant)


@pytest.mark.parametrize("label_count", [2, 4])
@pytest.mark.parametrize("noise_scale", [1, 1e-3])
def test_large_log_matches_statsmodels(label_count, noise_scale):
    """A large log starts from the fit of a sample, and nearly collinear inputs stay in float64."""
    inputs, action = simulate_softmax_agent(0, 12_000, 4, label_count)
    inputs[:, 3] = inputs[:, 2] + noise_scale * inputs[:, 3]
    result = assert_matches_oracle(inputs, action)
    assert [weight.error for weight in result.weights] == pytest.approx(
        fit_oracle(inputs, action).bse.T.ravel(), rel=2e-3
    )


def test_collapsing_duplicate_rows_preserves_fit():
    rng = np.random.default_rng(0)
    inputs = rng.integers(3, size=(6000, 3)).astype(float)
    action = (np.outer(inputs[:, 0], [0, 0.5, -0.5]) + rng.gumbel(size=(6000, 3))).argmax(axis=1)
    assert_matches_oracle(inputs, action)
    collapsed = SoftmaxLikelihood(inputs.T, np.zeros((2, 0, 6000)), None, action).collapse_duplicates()
    assert (collapsed.row_count, collapsed.row_weights.sum()) == (27 * 3, 6000)


@pytest.mark.parametrize("family", LINEAR_AGENTS)
def test_weights_are_in_user_units(family):
    inputs, action = LINEAR_AGENTS[family](1)
    inputs = inputs * [1, 100, 0.01, 5] + [3, -50, 0, 1000]
    weights = polspace.identify(inputs, action=action, test="wilks").weights
    oracle = fit_oracle(inputs, action)
    assert [weight.weight for weight in weights] == approximate_value(oracle.params.T.ravel())
    assert [weight.error for weight in weights] == pytest.approx(oracle.bse.T.ravel(), rel=1e-3)
    assert [weight.column for weight in weights[:5]] == ["(constant)", "x0", "x1", "x2", "x3"]


def test_binary_effect_equals_average_marginal_effect_per_std():
    inputs, action = simulate_softmax_agent(2, action_count=2)
    slopes = sm.Logit(action, sm.add_constant(inputs)).fit(disp=0).get_margeff().margeff
    result = polspace.identify(inputs, action=action)
    assert [feature.effect for feature in result.features] == pytest.approx(
        abs(slopes) * inputs.std(axis=0), rel=1e-3
    )


def test_gaussian_effect_equals_standardized_weight_with_t_interval():
    inputs, action = simulate_gaussian_agent(2)
    oracle, std_ratio = fit_oracle(inputs, action), inputs[:, 0].std() / action.std()
    feature = polspace.identify(inputs, action=action, test="wilks", alpha=0.1)["x0"]
    assert feature.effect == approximate_value(oracle.params[1] * std_ratio)
    assert feature.effect_interval == approximate_value(oracle.conf_int(0.1)[1] * std_ratio)


def test_multivariate_action_gives_wilks_lambda():
    inputs, first_action = simulate_gaussian_agent(3)
    rng = np.random.default_rng(0)
    action = np.column_stack(
        [first_action, 0.5 * first_action + inputs[:, 2] + rng.normal(size=600), 9 * rng.normal(size=600)]
    )

    def compute_log_likelihood(columns):
        design = sm.add_constant(columns)
        residual = action - design @ np.linalg.lstsq(design, action)[0]
        return stats.multivariate_normal(cov=residual.T @ residual / 600).logpdf(residual).sum()

    result = polspace.identify(inputs, action=action)
    assert result.log_likelihood == approximate_value(compute_log_likelihood(inputs))
    for index, feature in enumerate(result.features):
        assert feature.statistic == approximate_value(
            2 * (compute_log_likelihood(inputs) - compute_log_likelihood(np.delete(inputs, index, 1)))
        )
        assert feature.dof == 3
    assert result.used == ["x0", "x1", "x2"]


def test_aliased_action_column_does_not_change_statistic():
    inputs, action = simulate_gaussian_agent(3)
    result = polspace.identify(inputs, action=np.column_stack([action, 1 - 2 * action]))
    assert (result["x0"].statistic, result["x0"].dof) == (
        approximate_value(compute_oracle_lr_statistic(inputs, action, 0)),
        1,
    )


def test_statistics_sum_over_action_components():
    inputs, move = simulate_softmax_agent(4)
    fire = (inputs[:, 2] > np.random.default_rng(0).logistic(size=600)).astype(int)
    force = simulate_gaussian_agent(4)[1]
    table = make_table(inputs, move) | {"fire": fire, "force": force}
    result = polspace.identify(table, action=["action", "fire", "force"])
    for index, feature in enumerate(result.features):
        assert feature.statistic == approximate_value(
            sum(compute_oracle_lr_statistic(inputs, component, index) for component in (move, fire, force))
        )
        assert feature.dof == 2 + 1 + 1
    assert (result.policy, result.used) == ("softmax+gaussian", ["x0", "x1", "x2"])
    assert result.actions["fire=1"] == fire.sum()


@pytest.mark.parametrize("family", LINEAR_AGENTS)
def test_groups_are_tested_jointly_and_kept_features_are_not_tested(family):
    inputs, action = LINEAR_AGENTS[family](5)
    result = polspace.identify(
        make_table(inputs, action), action="action", group={"pair": ["x1", "x2"]}, keep="x0"
    )
    assert {feature.name for feature in result.features} == {"pair", "x3"}
    assert result["pair"].statistic == approximate_value(compute_oracle_lr_statistic(inputs, action, [1, 2]))
    assert result["pair"].dof == 2 * result["x3"].dof
    assert "x0" in {weight.feature for weight in result.weights}


@pytest.mark.parametrize("offset", [0, 1e9])
def test_per_action_inputs_and_masks_match_direct_maximization(offset):
    rng = np.random.default_rng(6)
    price, age = rng.normal(size=(500, 3)) * [1, 2, 0], rng.normal(size=500)
    available = rng.random((500, 3)) < 0.7
    available[np.arange(500), rng.integers(3, size=500)] = True

    def compute_logits(theta):
        logits = theta[0] * price + np.outer(age, [0, *theta[1:3]]) + [0, *theta[3:]]
        return np.where(available, logits, -np.inf)

    action = (compute_logits([-1, 0.5, 0, 0.3, -0.3]) + rng.gumbel(size=(500, 3))).argmax(axis=1)

    def fit_model(parameter_mask):
        def compute_loss(theta):
            return -special.log_softmax(compute_logits(theta * parameter_mask), axis=1)[
                np.arange(500), action
            ].sum()

        return optimize.minimize(compute_loss, np.zeros(5), method="BFGS", jac="3-point")

    table = {"age": age, "action": action, "p0": price[:, 0] + offset, "p1": price[:, 1] + offset}
    result = polspace.identify(
        table | {f"a{label}": column for label, column in enumerate(available.T)},
        action="action",
        per_action={"price": {0: "p0", 1: "p1"}},
        available={0: "a0", 1: "a1", 2: "a2"},
    )
    full_fit = fit_model(np.ones(5))
    assert result.log_likelihood == approximate_value(-full_fit.fun)
    assert (result["price"].statistic, result["price"].dof) == (
        approximate_value(2 * (fit_model([0, 1, 1, 1, 1]).fun - full_fit.fun)),
        1,
    )
    assert (result["age"].statistic, result["age"].dof) == (
        approximate_value(2 * (fit_model([1, 0, 0, 1, 1]).fun - full_fit.fun)),
        2,
    )
    weights = {(weight.feature, weight.action): weight.weight for weight in result.weights}
    order = [("price", None), ("age", "1"), ("age", "2"), ("(constant)", "1"), ("(constant)", "2")]
    expected = full_fit.x + np.array([0, 0, 0, 0, offset * full_fit.x[0]])
    assert [weights[key] for key in order] == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_ratios_meet_tolerance_for_strong_and_heavy_tailed_inputs(monkeypatch):
    """A much smaller tolerance causes many more L-BFGS steps, which must preserve each constraint."""
    rng = np.random.default_rng(114)
    for tolerance, power in [(1e-5, 1)] * 40 + [(1e-11, 3)] * 10:
        monkeypatch.setattr("polspace.models.multinomial.RATIO_TOLERANCE", tolerance)
        inputs = rng.normal(size=(500, 2)) ** power
        assert_matches_oracle(
            inputs, (rng.uniform(0.5, 2.5) * inputs[:, 0] / power > rng.logistic(size=500)) * 1
        )


@pytest.mark.parametrize(("label_count", "constant"), [(2, True), (3, False), (0, True)])
def test_sparse_categories_match_dense_indicators(label_count, constant):
    rng = np.random.default_rng(label_count)
    site = rng.integers(110, size=6000)
    shift = rng.integers(4, size=6000)
    x = rng.normal(size=6000)
    predictor = 0.3 * rng.normal(size=110)[site] + x / 2
    action = (
        (np.outer(np.arange(label_count), predictor) + rng.gumbel(size=(label_count, 6000))).argmax(axis=0)
        if label_count
        else predictor + rng.normal(size=6000)
    )
    table = {"x": x + 1e6 * constant, "shift": shift}
    options = {"action": "a", "constant": constant, "policy": "softmax" if label_count else "gaussian"}
    sparse_result = polspace.identify(
        table | {"site": site, "a": action}, categorical="site,shift", **options
    )
    indicators = {f"site={level}": site == level for level in range(constant, 110)}
    dense_result = polspace.identify(
        table | indicators | {"a": action}, categorical="shift", group={"site": "site=*"}, **options
    )
    assert sparse_result.used == dense_result.used == ["x", "site"]
    for actual, expected in zip(sparse_result.features, dense_result.features, strict=True):
        assert (actual.statistic, actual.dof, actual.effect) == pytest.approx(
            (expected.statistic, expected.dof, expected.effect), rel=1e-4
        )
    for actual, expected in zip(sparse_result.weights, dense_result.weights, strict=True):
        assert (actual.weight, actual.error) == pytest.approx(
            (expected.weight, expected.error), rel=1e-3, abs=1e-4
        )


def test_newton_converges_with_singular_hessian():
    flat_likelihood = SimpleNamespace(
        compute_derivatives=lambda theta: (-5.0, np.zeros(2), np.diag([1e-100, -1e-100])),
        sufficient_statistic=np.zeros(2),
    )
    fit = maximize_by_newton(flat_likelihood, np.eye(2), np.ones(2))
    assert (fit.converged, fit.log_likelihood, fit.point.tolist()) == (True, -5.0, [1, 1])
