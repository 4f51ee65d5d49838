"""Planned sample sizes, compared with a closed form and with simulation."""

import json

import numpy as np
import pytest
from statsmodels.stats.power import NormalIndPower

import polspace
from tests.support import planned_power


def test_plan_matches_z_test_sample_size_for_independent_decisions():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(20_000, 5))
    inputs[:, 4] = 1
    plan = polspace.plan(
        inputs,
        action=inputs[:, 0] + rng.normal(size=20_000),
        episode=np.arange(20_000) // 100,
        effect=0.02,
        power=0.9,
    )
    # The effect's unit is the action's standard deviation, √2. Three undetected features share Holm's level.
    expected = NormalIndPower().solve_power(0.02 * 2**0.5, power=0.9, alpha=0.05 / 3, ratio=0)
    assert 1 <= plan["x1"].decisions / expected < 1.2
    assert plan["x1"].episodes == -(-plan["x1"].decisions // 100)
    assert plan["x1"].episodes_interval[0] < plan["x1"].episodes < plan["x1"].episodes_interval[1]
    assert (plan["x4"].episodes, plan["x4"].reason) == (None, "it never varies")
    assert json.loads(json.dumps(plan.to_dict())) == plan.to_dict()


def test_planned_sample_size_achieves_target_power():
    detections = [
        planned_power.run_planned_study("2 actions, a bias for each episode", (1, run))[1]
        for run in range(60)
    ]
    assert 0.65 < np.mean(detections) < 0.95


@pytest.mark.parametrize("option", [{"effect": 0}, {"power": 80}, {"test": "wilks"}, {"by": "x0"}])
def test_plan_rejects_invalid_option(option):
    with pytest.raises(polspace.InputError, match=next(iter(option))):
        polspace.plan(np.eye(9), action=np.arange(9), **option)


def test_plan_supports_membership_and_iteration_by_feature_name():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(500, 2))
    plan = polspace.plan(inputs, action=inputs[:, 0] + rng.normal(size=500), episode=np.arange(500) // 10)
    assert list(plan) == ["x0", "x1"]
    assert "x1" in plan
    assert "absent" not in plan
