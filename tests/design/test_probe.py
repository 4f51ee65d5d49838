"""The round loop, its pooled test and the built-in strategies, on agents whose features are known."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polspace
from polspace.inference.sequential import get_truncation_threshold, pool_p_values


@pytest.mark.parametrize("round_budget", [1, 3, 10, 150])
def test_pooled_p_values_are_exact_for_a_whole_study(round_budget):
    p_values = np.random.default_rng(round_budget).random((round_budget, 40_000))
    pooled = pool_p_values(p_values, round_budget)
    for level in (0.003, 0.05, 0.3):
        assert np.mean(pooled <= level) == pytest.approx(level, abs=4 * (level / 40_000) ** 0.5)


@given(st.lists(st.floats(0, 1), min_size=2, max_size=8), st.integers(8, 1000))
def test_pooled_p_value_never_increases_with_rounds(p_values, round_budget):
    """So the probability of rejecting in any round equals that of rejecting after the last."""
    column = np.array(p_values)[:, None]
    pooled = [pool_p_values(column[:count], round_budget)[0] for count in range(1, len(column) + 1)]
    assert (np.diff(pooled) <= 1e-15).all()
    assert 0 <= pooled[-1] <= pooled[0] <= 1


def test_single_round_budget_keeps_p_value():
    p_values = np.array([[1e-12, 0.01, get_truncation_threshold(1) - 0.01]])
    assert pool_p_values(p_values, 1) == pytest.approx(p_values[0])


def create_subject(rng, cue_indices, trial_count=400):
    def collect_log(reliability):
        cues = reliability * rng.choice([-1, 1], size=(trial_count, 1)) + rng.normal(size=(trial_count, 6))
        utility = 2 * cues[:, cue_indices] @ reliability[cue_indices] + rng.logistic(size=trial_count)
        columns = {f"cue_{index}": cue for index, cue in enumerate(cues.T)}
        return {"episode": np.arange(trial_count) // 10, **columns, "action": (utility > 0) * 1}

    return collect_log


def test_probe_controls_family_wise_error_rate():
    rng = np.random.default_rng(0)
    results = [
        polspace.probe("cue-task", collect=create_subject(rng, [0]), strategy="random", rounds=6, seed=seed)
        for seed in range(100)
    ]
    assert sum(result.used != ["cue_0"] for result in results) <= 8


def test_repeated_and_empty_rounds_give_no_evidence():
    log = create_subject(np.random.default_rng(0), [0])(np.full(6, 0.5))
    logs = iter(
        [log | {"action": log["action"] * 0}, log, log, {name: column[50:] for name, column in log.items()}]
    )
    result = polspace.probe("cue-task", collect=lambda config: next(logs), strategy="fixed", rounds=4)
    assert ([step.episodes for step in result.rounds], result.decisions) == ([0, 40, 0, 0], 400)
    assert "3 of the rounds gave no evidence" in result.notes[-1]


def test_missing_column_raises_in_first_round():
    calls = []
    with pytest.raises(polspace.InputError, match="action"):
        polspace.probe("cue-task", collect=lambda config: calls.append(config) or {"choice": [0, 1]})
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("env", "uses"), [("cue-task", ["cue_0", "cue_4"]), ("tests.support.boat:Boat", ["offset", "swell"])]
)
def test_unrewarded_feature_is_detected_only_after_reconfiguration(env, uses):
    for seed in range(3):
        fixed_result = polspace.probe(env, uses=uses, strategy="fixed", rounds=3, seed=seed)
        default_result = polspace.probe(env, uses=uses, seed=seed)
        assert (fixed_result.used, default_result.used) == (uses[:1], uses)
        assert len({tuple(step.config) for step in fixed_result.rounds}) == 1
        assert len(default_result.rounds) <= 5


def test_information_strategy_detects_all_grid_features(run):
    uses = ["agent_row_0", "agent_row_3", "agent_col_1", "goal_row_0", "goal_col_0", "goal_col_1"]
    status, out, err = run("probe", "grid", "--uses", ",".join(uses), "--rounds", 3, "--seed", 1, "--json")
    document = json.loads(out)
    assert (status, err, document["used"], document["retrainings"]) == (0, "", uses, 2)
    assert len(document["rounds"][0]["used"]) < len(uses)
    assert document == polspace.probe("grid", uses=uses, rounds=3, seed=1).to_dict()


@pytest.mark.parametrize(
    ("env", "uses", "target"),
    [
        ("cue-task", ["cue_0", "cue_1", "cue_2", "cue_3", "cue_4"], 5),
        ("tests.support.boat:Boat", ["offset", "wind", "current"], 2),
    ],
)
def test_gradient_strategy_rewards_target_and_stops_after_three_attempts(env, uses, target):
    """The cue task has log-densities for importance sampling, and the boat has none."""
    initial_config = {"cue-task": [0.3] * 5 + [0.0], "tests.support.boat:Boat": [0.5, 0.5, 0.0]}[env]
    options = {"uses": uses, "strategy": "gradient", "config": initial_config, "episodes": 300}
    results = [polspace.probe(env, seed=seed, **options) for seed in range(3)]
    for result in results:
        assert (result.used, result.retrainings) == (uses, 3)
        assert {tuple(step.targets) for step in result.rounds[1:]} == {(result.features[-1].name,)}
    # At a reliability of 0 the gradient is mostly noise, so the ascent sometimes does not move.
    assert np.median([result.rounds[-1].config[target] for result in results]) > 0.2


def test_probe_stops_when_all_features_are_detected():
    progress_calls = []
    result = polspace.probe(
        "tests.support.boat:Boat",
        uses="*",
        config=[1, 1, 1],
        progress=lambda *counts: progress_calls.append(counts),
    )
    assert (len(result.used), result.retrainings, progress_calls) == (4, 0, [(0, 10), (1, 10)])


def test_demo_detects_hidden_cues(run):
    status, out, _ = run("demo")
    assert status == 0
    assert "The first round misses cue_3 and cue_5" in out
    assert "The agent uses cue_0, cue_1, cue_3 and cue_5." in out


def test_entry_points_do_not_import_jax():
    code = (
        "import polspace, sys; polspace.identify, polspace.Study, polspace.probe; print('jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def test_car_supports_simulate_study_and_probe(tmp_path):
    uses = ["speed", "left_outer", "right_outer"]
    log = polspace.simulate("car", uses=uses, episodes=30, out=tmp_path / "log.csv")
    assert log.to_dict()["mean_return"] > 80
    study = polspace.Study.init(tmp_path / "study", env="car", rounds=2)
    assert "right_outer" in study.add(tmp_path / "log.csv").used
    assert study.status().policy == "neural"
    result = polspace.probe("car", uses=uses, rounds=2, episodes=30)
    assert (result.policy, result.used) == ("neural", uses)
