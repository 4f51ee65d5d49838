"""Numerically degenerate logs. Warnings are errors here, and every result must be strict JSON."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import polspace
from polspace.models import solvers
from tests.support.agents import LINEAR_AGENTS, make_table, simulate_gaussian_agent, simulate_softmax_agent
from tests.support.oracles import compute_oracle_lr_statistic, fit_oracle

parametrize_test = pytest.mark.parametrize("test", ["robust", "wilks"])
parametrize_family = pytest.mark.parametrize("family", LINEAR_AGENTS)


def identify(data, **options):
    """Call `polspace.identify`, and assert that the result has no NaN or infinity."""
    result = polspace.identify(data, **options)
    json.dumps(result.to_dict(), allow_nan=False)
    assert "nan" not in str(result).split()
    return result


@parametrize_test
@pytest.mark.parametrize("row_count", [200, 6000])
@pytest.mark.parametrize("action_count", [2, 4])
def test_complete_separation_gives_supremum_likelihood_ratio(test, row_count, action_count):
    inputs, _ = simulate_softmax_agent(0, row_count)
    angles = np.linspace(0.4, 0.4 + 2 * np.pi, action_count, endpoint=False)
    action = (inputs[:, :2] @ [np.cos(angles), np.sin(angles)]).argmax(axis=1)
    result = identify(inputs, action=action, test=test)
    assert (result.used, result.log_likelihood, result["x3"].statistic) == (["x0", "x1"], 0, 0)
    assert result["x0"].statistic == pytest.approx(-2 * fit_oracle(inputs[:, 1:], action).llf, rel=1e-5)


@parametrize_test
def test_quasi_separation_by_indicator_matches_fit_of_other_rows(test):
    """At the supremum the separated rows have likelihood 1, so only the other rows contribute."""
    inputs, action = simulate_softmax_agent(1, action_count=2)
    alarm = np.arange(600) % 10 == 0
    result = identify(np.column_stack([inputs, alarm]), action=np.where(alarm, 1, action), test=test)
    assert result.log_likelihood == pytest.approx(fit_oracle(inputs[~alarm], action[~alarm]).llf, rel=1e-7)
    assert result["x2"].statistic == pytest.approx(
        compute_oracle_lr_statistic(inputs[~alarm], action[~alarm], 2), abs=1e-5
    )
    assert result.used == ["x0", "x1", "x4"]


@pytest.mark.parametrize("label", [-1, 2])
def test_quasi_separation_by_threshold_matches_fit_of_other_rows(label):
    inputs, action = simulate_softmax_agent(2, 5000, action_count=2)
    brake = inputs[:, 2] > 1
    result = identify(inputs, action=np.where(brake, label, action))
    assert result.log_likelihood == pytest.approx(fit_oracle(inputs[~brake], action[~brake]).llf, rel=1e-5)
    assert result.used == ["x0", "x1", "x2"]


@parametrize_test
@pytest.mark.parametrize("digits", [3, 7, 17])
def test_noise_free_controller_is_identified(test, digits):
    inputs, _ = simulate_gaussian_agent(3)
    result = identify(inputs, action=np.round(2 * inputs[:, 0] + 0.001 * inputs[:, 1] + 5, digits), test=test)
    assert result.used == ["x0", "x1"]


def test_clipped_noise_free_controller_is_identified_with_note():
    inputs, _ = simulate_gaussian_agent(3, 3000)
    result = identify(inputs, action=np.clip(2 * inputs[:, 0] + inputs[:, 1], -1, 1))
    assert result.used == ["x0", "x1"]
    assert any("clipped" in note for note in result.notes)


@parametrize_test
def test_rare_actions_give_finite_statistics(test):
    inputs, action = simulate_softmax_agent(4, 900, action_count=5)
    action[[10, 300, 500, 800]] = [5, 6, 7, 7]
    result = identify(inputs, action=action, test=test)
    assert {"x0", "x1"} <= set(result.used)
    assert all(feature.dof == 7 and feature.statistic > 0 for feature in result.features)


@parametrize_test
@parametrize_family
@pytest.mark.parametrize("value", [0, 0.1, 1e9 + 0.1])
def test_constant_column_is_not_testable(test, family, value):
    inputs, action = LINEAR_AGENTS[family](5)
    result = identify(np.column_stack([inputs, np.full(600, value)]), action=action, test=test)
    assert (result["x4"].verdict, result["x4"].reason, result["x4"].dof) == (
        "not_testable",
        "it never varies",
        0,
    )
    assert result.used == ["x0", "x1"]
    assert result["x0"].statistic == pytest.approx(compute_oracle_lr_statistic(inputs, action, 0), rel=1e-5)


@parametrize_family
def test_only_constant_column_gives_empty_minimal_set(family):
    result = identify(np.ones((600, 1)), action=LINEAR_AGENTS[family](5)[1], rule="combinatorial")
    assert (result["x0"].verdict, result.sets) == ("not_testable", [[]])


@parametrize_test
@parametrize_family
def test_aliased_columns_are_not_testable(test, family):
    inputs, action = LINEAR_AGENTS[family](6)
    result = identify(np.column_stack([inputs, 1e9 + 32 * inputs[:, 0]]), action=action, test=test)
    assert [(result[name].verdict, result[name].masked_by) for name in ("x0", "x4")] == [
        ("not_testable", ("x4",)),
        ("not_testable", ("x0",)),
    ]
    assert result.used == ["x1"]
    assert result["x1"].statistic == pytest.approx(compute_oracle_lr_statistic(inputs, action, 1), rel=1e-5)


@parametrize_family
def test_group_dof_equals_added_rank(family):
    inputs, action = LINEAR_AGENTS[family](7)
    table = make_table(inputs, action) | {"sum": 5 * inputs[:, 0] + inputs[:, 1] + inputs[:, 2]}
    result = identify(table, action="action", group={"both": ["x0", "x1"]})
    restricted_inputs = np.column_stack([table["sum"], inputs[:, 2:]])
    assert result["both"].dof == result["x3"].dof
    assert result["both"].statistic == pytest.approx(
        2 * (fit_oracle(inputs, action).llf - fit_oracle(restricted_inputs, action).llf)
    )
    assert result["x2"].masked_by == ("both", "sum")


@parametrize_family
def test_nearly_collinear_feature_is_reported_as_masked(family):
    inputs, action = LINEAR_AGENTS[family](8)
    inputs[:, 3] = inputs[:, 0] + 0.01 * inputs[:, 3]
    result = identify(inputs, action=action)
    assert (result["x0"].verdict, result["x0"].masked_by, result["x2"].masked_by) == (
        "not_detected",
        ("x3",),
        (),
    )
    assert result["x0"].effect_interval[1] > 0.5


@parametrize_family
@pytest.mark.parametrize("shape", [(336, 3000), (40, 38)])
def test_saturated_model_raises_input_error(family, shape):
    inputs, action = LINEAR_AGENTS[family](9, *shape)
    with pytest.raises(
        polspace.InputError, match=f"{shape[0]} decisions are too few for {shape[1]:,} .*`features`"
    ):
        identify(inputs, action=action, policy=family)


@parametrize_family
@settings(max_examples=10)
@given(st.lists(st.integers(-8, 8), min_size=4, max_size=4), st.booleans())
def test_results_are_invariant_to_input_scale_and_offset(family, exponents, has_offset):
    inputs, action = LINEAR_AGENTS[family](10)
    transformed_inputs = inputs + 1e9 if has_offset else inputs * 10.0 ** np.array(exponents)
    for before, after in zip(
        *(identify(values, action=action).features for values in (inputs, transformed_inputs)), strict=True
    ):
        assert after.verdict == before.verdict
        assert after.statistic == pytest.approx(before.statistic, rel=1e-5, abs=1e-5)
        assert after.effect_interval == pytest.approx(before.effect_interval, rel=1e-2, abs=1e-5)


@parametrize_family
def test_full_and_restricted_models_drop_same_incomplete_rows(family):
    inputs, action = LINEAR_AGENTS[family](11)
    inputs[::3, 3] = np.nan
    result, is_complete = identify(inputs, action=action), np.arange(600) % 3 > 0
    assert (result.decisions, result.dropped, result.dropped_by) == (400, 200, {"x3": 200})
    assert result["x3"].statistic == pytest.approx(
        compute_oracle_lr_statistic(inputs[is_complete], action[is_complete], 3), rel=1e-5
    )


@parametrize_test
@pytest.mark.parametrize("rule", ["simplified", "combinatorial"])
def test_unconverged_fit_is_not_testable(monkeypatch, test, rule):
    monkeypatch.setattr(solvers, "MAX_NEWTON_STEPS", 1)
    inputs, action = simulate_softmax_agent(12)
    result = identify(inputs, action=action, test=test, rule=rule)
    assert result.used == []
    assert all(
        feature.verdict == "not_testable" and "converge" in feature.reason for feature in result.features
    )
    assert result.complete == (rule == "simplified")


def sample_degenerate_column(rng, row_count, previous_columns):
    candidates = [
        rng.normal(size=row_count),
        rng.standard_cauchy(row_count),
        rng.random(row_count) < rng.choice([0.01, 0.5]),
        np.arange(row_count) == rng.integers(row_count),
        rng.integers(4, size=row_count),
        np.arange(row_count) // rng.integers(1, row_count),
        np.cumsum(rng.normal(size=row_count)),
        np.exp(4 * rng.normal(size=row_count)),
    ]
    for column in previous_columns[-1:]:
        candidates += [column, column**2, np.roll(column, 1), column + 1e-4 * rng.normal(size=row_count)]
    return candidates[rng.integers(len(candidates))].astype(float)


def generate_degenerate_log(seed):
    rng = np.random.default_rng(seed)
    row_count, columns = int(10 ** rng.uniform(1, 3)), []
    for _ in range(rng.integers(1, 8)):
        columns.append(sample_degenerate_column(rng, row_count, columns))
    inputs = np.column_stack(columns)
    weights = rng.normal(size=(len(columns), rng.integers(2, 5))) * (rng.random((len(columns), 1)) < 0.6)
    scores = (inputs - inputs.mean(axis=0)) / (inputs.std(axis=0) + 1e-9) @ weights
    scores += rng.choice([0, 0.02, 1]) * rng.gumbel(size=scores.shape)
    return inputs, {
        "action": [scores.argmax(axis=1), scores[:, 0], scores][rng.integers(3)],
        "episode": np.arange(row_count) // rng.choice([1, 3, 40, row_count // 2, row_count]),
        "rule": rng.choice(["simplified", "combinatorial"]).item(),
        "constant": bool(rng.random() < 0.8),
    }


@settings(max_examples=150)
@given(st.integers(0, 10**6))
def test_degenerate_logs_give_consistent_result_or_input_error(seed):
    inputs, options = generate_degenerate_log(seed)
    try:
        result = identify(inputs, **options)
    except polspace.InputError as error:
        message = str(error)
        result = None
    if result is None:
        assert "too few" in message or "varies" in message or "always" in message
        return
    assert result.used == [feature.name for feature in result.features if feature.verdict == "used"]
    for feature in result.features:
        if feature.verdict != "not_testable":
            assert 0 <= feature.p_value <= feature.p_adjusted <= 1
            assert 0 <= feature.effect_interval[0] <= feature.effect <= feature.effect_interval[1]


@pytest.mark.parametrize("other_column_kind", [None, "constant", "two-valued"])
@pytest.mark.parametrize("is_discrete", [True, False])
def test_single_feature_is_detected_despite_rounding_error(other_column_kind, is_discrete):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        cue = rng.normal(size=300).round(9 if seed % 2 else 0)
        utility = 2 * cue + rng.logistic(size=300)
        table = {"cue": cue}
        if other_column_kind:
            table["other"] = rng.integers(2 if other_column_kind == "two-valued" else 1, size=300)
        table["action"] = utility > 0 if is_discrete else utility
        assert "cue" in polspace.identify(table, action="action").used


def test_identify_handles_action_absent_from_subsample():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(5000, 2))
    action = 2 * (inputs[:, 0] ** 2 + rng.logistic(size=5000) > 1)
    action[1] = 1
    assert polspace.identify(inputs, action=action).used == ["x0"]


@pytest.mark.parametrize("feature_count", [1, 2])
def test_symmetric_response_is_not_fitted_as_lapses(feature_count):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        inputs = rng.normal(size=(600, feature_count))
        action = 2 * abs(inputs[:, 0]) + rng.logistic(size=600) > 1.5
        assert "x0" in polspace.identify(inputs, action=action).used


def test_possible_missing_value_code_gets_note():
    rng = np.random.default_rng(0)
    cue, dose = rng.normal(size=600), rng.exponential(size=600) * (rng.random(600) < 0.3)
    table = {
        "cue": np.where(np.arange(600) % 33, cue, -999),
        "dose": dose,
        "go": cue > rng.logistic(size=600),
    }
    notes = [
        note for note in polspace.identify(table, action="go", policy="softmax").notes if "`missing`" in note
    ]
    assert [note[:21] for note in notes] == ["cue is sometimes -999"]


def test_effect_of_integer_threshold_matches_linear_slope():
    rng = np.random.default_rng(0)
    total = rng.integers(12, 22, 2000)
    result = polspace.identify(
        {"total": total, "hit": total < 17}, action="hit", features="total", policy="softmax"
    )
    assert result["total"].effect == pytest.approx(-np.cov(total, total < 17)[0, 1] / total.std(), rel=0.1)


def test_undetected_collinear_features_get_note():
    rng = np.random.default_rng(0)
    cue = rng.normal(size=400)
    table = {
        "a": cue + 0.02 * rng.normal(size=400),
        "b": cue + 0.02 * rng.normal(size=400),
        "go": cue > rng.logistic(size=400),
    }
    result = polspace.identify(table, action="go")
    assert (result.used, "may matter together" in " ".join(result.notes)) == ([], True)
