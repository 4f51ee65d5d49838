"""Network policies: fits compared with independent references, and verdicts on agents with known inputs."""

import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.tree import DecisionTreeRegressor

import polspace
from polspace.inference.default_test.neural.steps import stepwise_fit
from polspace.models import mlp
from polspace.models.targets import CategoricalTargets, GaussianTargets, NetworkTargets
from tests.support.large_logs import simulate_quadratic_with_episode_bias
from tests.support.nonlinear_agents import NONLINEAR_AGENTS, USED_FEATURES, NonlinearAgent
from tests.support.simulated_log import SimulatedLog


def generate_inputs(seed=0, row_count=1500, feature_count=5):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(feature_count, row_count))
    return rng, x, {f"x{index}": column for index, column in enumerate(x)}


def generate_mixed_actions(rng, row_count):
    action_index = rng.integers(3, size=row_count)
    is_unavailable = (rng.random((3, row_count)) < 0.2) & (np.arange(3)[:, None] != action_index)
    choices = CategoricalTargets((action_index == np.arange(1, 3)[:, None]) * 1.0, ~is_unavailable)
    return action_index, NetworkTargets([choices, GaussianTargets(rng.normal(size=(2, row_count)))])


def test_likelihood_and_hessian_match_closed_forms():
    rng = np.random.default_rng(0)
    action_index, actions = generate_mixed_actions(rng, 50)
    outputs = rng.normal(size=(1, 4, 50))
    log_probabilities = special.log_softmax(
        np.vstack([np.zeros(50), outputs[0, :2]])
        + np.where(actions.components[0].availability_mask, 0, -np.inf),
        axis=0,
    )
    residuals = actions.components[1].values - outputs[0, 2:]
    noise_covariance = residuals @ residuals.T / 50
    expected = (
        log_probabilities[action_index, np.arange(50)].sum()
        + stats.multivariate_normal(cov=noise_covariance).logpdf(residuals.T).sum()
    )
    assert actions.compute_log_likelihoods(outputs)[0] == pytest.approx(expected, rel=1e-6)
    hessian_root = actions.compute_derivatives(outputs, slice(None))[1][0]
    for row_index, probabilities in enumerate(np.exp(log_probabilities[1:]).T):
        hessian = hessian_root[..., row_index].T @ hessian_root[..., row_index]
        assert hessian[:2, :2] == pytest.approx(
            np.diag(probabilities) - np.outer(probabilities, probabilities), abs=1e-9
        )
        assert hessian[2:, 2:] == pytest.approx(np.linalg.inv(noise_covariance), rel=1e-6)


@pytest.mark.parametrize("hidden", [(3,), (4, 2)])
def test_gradient_matches_finite_differences(hidden):
    rng = np.random.default_rng(1)
    layout, actions = mlp.NetworkLayout(2, hidden, 4), generate_mixed_actions(rng, 40)[1]
    inputs, weights = (
        np.vstack([rng.normal(size=(2, 40)), np.ones(40)])[None],
        rng.normal(size=layout.weight_count),
    )

    def evaluate_point(weights):
        return mlp._Evaluation.from_weights(layout, weights[None], inputs, actions)

    point = evaluate_point(weights)
    gradient = mlp._compute_derivatives(layout, weights[None], point, actions, slice(None), rng)[0][0]
    assert gradient == pytest.approx(
        optimize.approx_fprime(weights, lambda w: evaluate_point(w).objective[0], 1e-7), abs=1e-3
    )


def test_regression_tree_matches_scikit_learn():
    rng, x, _ = generate_inputs(row_count=600, feature_count=3)
    target = np.where(x[0] > 0.2, 3 * (x[1] > 0), -2.0 * (x[2] > -0.5)) + 0.3 * rng.normal(size=600)
    expected = DecisionTreeRegressor(max_leaf_nodes=4).fit(x.T, target).predict(x.T)
    assert stepwise_fit(x, target[None])[0] == pytest.approx(expected)


@pytest.mark.parametrize("is_discrete", [False, True])
@pytest.mark.parametrize("policy", ["auto", "neural"])
def test_absolute_value_and_interaction_features_are_detected(policy, is_discrete):
    rng, x, columns = generate_inputs(feature_count=8)
    utility = 2 * np.abs(x[0]) - 1.6 + 1.5 * x[1] * x[2] + rng.logistic(size=1500) / 2
    result = polspace.identify(
        columns | {"a": utility > 0 if is_discrete else utility}, action="a", policy=policy
    )
    assert (result.policy, result.used) == ("neural", ["x0", "x1", "x2"])
    assert any("network was chosen" in note for note in result.notes) == (policy == "auto")
    assert "Neural policy" in repr(result)


def test_weak_nonlinear_term_is_detected_with_strong_linear_term():
    rng, x, columns = generate_inputs(row_count=4000)
    result = polspace.identify(
        columns | {"a": 2 * x[0] + 0.25 * np.abs(x[1]) + rng.normal(size=4000)}, action="a"
    )
    assert result.used == ["x0", "x1"]


def test_proxy_does_not_mask_nonlinear_feature():
    rng, x, columns = generate_inputs()
    columns["x4"] = x[0] ** 2 + 0.7 * rng.normal(size=1500)
    result = polspace.identify(columns | {"a": x[0] ** 2 + rng.normal(size=1500)}, action="a")
    assert (result.used, result["x4"].masked_by) == (["x0"], ("x0",))


def test_exact_function_of_another_feature_is_not_testable():
    rng, x, columns = generate_inputs()
    columns["x4"] = 1.0 * (x[0] > 0.3)
    table = columns | {"a": np.sin(2 * x[0]) + columns["x4"] + 0.3 * rng.normal(size=1500)}
    result = polspace.identify(table, action="a", policy="neural")
    assert (result.used, result["x4"].verdict) == (["x0"], "not_testable")
    assert "x0" in result["x4"].masked_by
    assert "cannot tell" in result["x4"].reason


def test_derived_feature_keeps_linear_model_and_reports_its_sources():
    rng, x, columns = generate_inputs()
    table = columns | {"a": x[0] * x[1] + rng.normal(size=1500)}
    result = polspace.identify(table, action="a", derive={"both": "x0 * x1"})
    assert (result.policy, result.used) == ("gaussian", ["both"])
    assert "x0 and x1" in result["both"].reason


def test_linear_agent_does_not_import_network_modules():
    script = """
import sys, numpy as np, polspace
x = np.random.default_rng(0).normal(size=(3000, 6))
result = polspace.identify(x[:, :5], action=x[:, 0] + x[:, 5] > 0)
assert result.policy == "softmax" and any("linear model was chosen" in note for note in result.notes)
assert not {"jax", "polspace.inference.default_test.neural.evidence"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_false_positives_are_rare_and_strong_features_are_detected():
    false_positive_count = detection_count = 0
    for seed, agent in enumerate(NONLINEAR_AGENTS * 2):
        table = agent.generate_table(np.random.default_rng(seed), 6, 1000, action_count=2 if seed % 2 else 0)
        used = set(polspace.identify(table, action="action", episode="episode", policy="neural").used)
        false_positive_count += bool(used - USED_FEATURES)
        detection_count += not agent.proxy_kind and used >= {"x0", "x1"}
    assert false_positive_count <= 3
    assert detection_count >= 15


@pytest.mark.parametrize("proxy_kind", ["", "stand-in"])
def test_false_positives_are_rare_after_one_iteration(monkeypatch, proxy_kind):
    monkeypatch.setattr(mlp, "MAX_ITERATIONS", 1)
    tables = [
        NonlinearAgent("size", "noisy", proxy_kind).generate_table(np.random.default_rng(seed), 5, 1000, 0)
        for seed in range(15)
    ]
    results = [
        polspace.identify(table, action="action", episode="episode", policy="neural") for table in tables
    ]
    assert sum(bool(set(result.used) - USED_FEATURES) for result in results) <= 2


@pytest.mark.parametrize("test", ["robust", "wilks"])
def test_unconverged_network_is_not_testable(monkeypatch, test):
    monkeypatch.setattr(mlp, "_run_levenberg_marquardt", lambda layout, weights, *_: [-1.0] * len(weights))
    _, x, columns = generate_inputs()
    result = polspace.identify(columns | {"a": np.abs(x[0])}, action="a", policy="neural", test=test)
    assert (result.used, result["x0"].verdict) == ([], "not_testable")


def test_wilks_dof_equals_number_of_removed_weights():
    rng, x, columns = generate_inputs(feature_count=3)
    table = columns | {"a": np.abs(x[0]) + rng.normal(size=1500)}
    result = polspace.identify(table, action="a", policy="neural", test="wilks", hidden=5)
    assert "x0" in result.used
    for feature in result.features:
        assert (feature.dof, feature.p_value) == (6, pytest.approx(stats.chi2.sf(feature.statistic, 6)))
    true_log_likelihood = stats.norm.logpdf(table["a"] - np.abs(x[0])).sum()
    assert result.log_likelihood == pytest.approx(true_log_likelihood, abs=25)


@pytest.mark.parametrize("test", ["robust", "wilks"])
def test_combinatorial_rule_finds_both_aliased_features(test):
    rng, x, columns = generate_inputs(feature_count=3, row_count=1000)
    table = columns | {"alias": 2 * x[0] + 1, "a": x[0] * x[1] + 0.5 * rng.normal(size=1000)}
    result = polspace.identify(
        table, action="a", policy="neural", rule="combinatorial", test=test, alpha=0.001
    )
    assert (result.sets, result.used, result.complete) == ([["x0", "x1"], ["x1", "alias"]], ["x1"], True)


def test_network_effects_match_linear_effects_for_linear_agent():
    rng, x, columns = generate_inputs(row_count=3000)
    table = columns | {"a": x[0] + 0.3 * x[1] + rng.normal(size=3000)}
    linear, neural = (
        polspace.identify(table, action="a", policy=policy) for policy in ("gaussian", "neural")
    )
    for name in columns:
        lower, upper = neural[name].effect_interval
        assert lower <= linear[name].effect <= upper < linear[name].effect + 0.1


def iter_edge_case_logs():
    rng, x, columns = generate_inputs(row_count=600, feature_count=3)
    noise = rng.normal(size=600)
    base, action_values = columns | {"a": np.abs(x[0]) + 0.3 * noise}, rng.normal(size=(2, 600))
    yield base | {"x1": x[1] * 1e-8, "x2": x[2] * 1e8, "x0": x[0] + 1e9}, {}
    yield base | {"constant_input": np.ones(600), "copy": x[1], "rare": np.arange(600) == 7}, {}
    yield base | {"label": rng.choice(list("abcdef"), 600), "e": np.arange(600) // 200}, {"episode": "e"}
    yield base | {"e": np.arange(600)}, {"episode": "e", "keep": "x1", "hidden": [6, 4]}
    yield base | {"b": x[1] + noise > 0, "c": 2 * base["a"]}, {"action": ["a", "b", "c"], "keep": "x1"}
    yield base | {"a": np.digitize(base["a"], np.arange(7) / 3)}, {"constant": False}
    yield base | {"a": np.abs(x[0]) > 0.7, "heavy_tailed": np.exp(4 * x[2])}, {"lag": {"a": 1}}
    yield base | {"a": np.abs(x[0])}, {"group": {"pair": ["x1", "x2"]}}
    yield {"x0": x[0], "a": base["a"]}, {"rule": "combinatorial"}
    choices = {"a": (base["a"] > 0.7) * 1, "p": action_values[0], "q": action_values[1]}
    availability = {"is_available": (choices["a"] == 1) | (x[2] > -1)}
    yield (
        base | choices | availability,
        {"per_action": {"v": {0: "p", 1: "q"}}, "available": {1: "is_available"}},
    )


@pytest.mark.parametrize(("table", "options"), list(iter_edge_case_logs()))
def test_network_identifies_edge_case_logs(table, options):
    result = polspace.identify(table, **{"action": "a", "policy": "neural", "alpha": 0.01, **options})
    assert result.used == ["x0"]
    json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize("row_count", [8, 15, 40])
def test_very_small_log_gives_finite_result(row_count):
    rng, x, columns = generate_inputs(row_count=row_count, feature_count=2)
    table = columns | {"square": x[1] ** 2, "a": rng.normal(size=row_count)}
    result = polspace.identify(table, action="a", policy="neural")
    assert result.used == []
    json.dumps(result.to_dict(), allow_nan=False)


def test_command_sets_hidden_sizes_and_is_reproducible_with_seed(run, tmp_path):
    _, x, _ = generate_inputs(row_count=500, feature_count=3)
    np.savetxt(tmp_path / "log.csv", np.c_[x.T, x[0] * x[1]], delimiter=",", header="p,q,r,a", comments="")
    command = ["identify", tmp_path / "log.csv", "--action", "a", "--policy", "neural", "--json", "--hidden"]
    first, repeated, reseeded = (json.loads(run(*command, "6,3", "--seed", seed)[1]) for seed in (1, 1, 2))
    assert first == repeated != reseeded
    assert {"p", "q"} <= set(first["used"])
    assert any("6, then 3" in note for note in first["notes"])
    for sizes, message in (("0", "1 or more"), ("wide", "whole numbers"), ("100,100", "the limit is")):
        exit_code, _, error = run(*command, sizes)
        assert (exit_code, message in error) == (2, True)


def test_interaction_with_high_cardinality_category_is_detected():
    rng, x, columns = generate_inputs(feature_count=2)
    level = rng.integers(15, size=1500)
    action = rng.normal(size=15)[level] * x[0] + 0.3 * rng.normal(size=1500)
    result = polspace.identify(columns | {"level": level, "a": action}, action="a", categorical="level")
    assert result.used == ["x0", "level"]


def test_noisy_proxy_of_step_function_is_not_detected():
    rng, x, columns = generate_inputs(feature_count=2)
    steps = np.floor(2 * x[0])
    table = {
        "copy": steps + 0.3 * rng.normal(size=1500),
        "a": steps / 2 + x[1] + 0.05 * rng.normal(size=1500),
    }
    result = polspace.identify(columns | table, action="a")
    assert "copy" not in result.used
    assert "x0" in result["copy"].masked_by


def test_feature_and_its_indicator_are_mutually_masked():
    _, x, columns = generate_inputs(feature_count=2)
    result = polspace.identify(
        columns | {"flag": x[0] > 0.5, "a": np.where(x[0] > 0.5, x[1], -x[1])}, action="a"
    )
    assert "flag" in result["x0"].masked_by
    assert "x0" in result["flag"].masked_by


@pytest.mark.parametrize("seed", [4, 7, 19])
def test_feedback_feature_is_not_detected_when_network_fits_episode_biases(seed):
    """In these logs the network learns much of each episode's bias from an episode-level feature."""
    simulated_log = SimulatedLog(np.random.default_rng([seed, 100, 9]), 20_000, 100)
    simulate_quadratic_with_episode_bias(simulated_log)
    table, options = simulated_log.get_identify_arguments()
    result = polspace.identify(table, **options)
    assert (result.policy, result["skewed"].verdict, result["strong"].verdict) == (
        "neural",
        "not_detected",
        "used",
    )
