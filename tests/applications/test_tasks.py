"""Task selection in an environment whose mean return is known."""

import gymnasium
import numpy as np
import pytest

import polspace


class QuadraticRewardEnv(gymnasium.Env):
    """A one-step environment whose mean reward is -‖config - 3‖²."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def __init__(self, config):
        self.reward = -np.sum((config - 3) ** 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.reward + self.np_random.normal(), True, False, {}


def create_quadratic_task(dimension_count):
    config = polspace.Config([7.0] * dimension_count, [0.0] * dimension_count, [10.0] * dimension_count)
    return polspace.GymTask(
        make=QuadraticRewardEnv, config=config, adapt=lambda env, config: lambda observation: 0
    )


@pytest.mark.parametrize("dimension_count", [1, 2])
def test_choose_task_finds_maximum_return(dimension_count):
    task = polspace.choose_task(create_quadratic_task(dimension_count))
    assert task.config == pytest.approx([3.0] * dimension_count, abs=0.7)
    true_returns = [-np.sum((np.array(point.config) - 3) ** 2) for point in task.curve]
    is_covered = [
        low <= true_return <= high
        for true_return, (low, high) in zip(
            true_returns, (point.interval for point in task.curve), strict=True
        )
    ]
    assert np.mean(is_covered) > 0.75
    assert list(task.plot()) == ["returns"]


@pytest.mark.parametrize(("dimension_count", "target"), [(1, -4.0), (2, -10.0), (2, -60.0)])
def test_choose_task_reaches_target_return(dimension_count, target):
    task = polspace.choose_task(create_quadratic_task(dimension_count), target=target)
    assert task.reached
    assert -np.sum((np.array(task.config) - 3) ** 2) == pytest.approx(target, abs=0.4)
    assert min(task.config) > 3, "expected the crossing nearer to the default configuration"


def test_choose_task_reports_unreachable_target():
    task = polspace.choose_task(create_quadratic_task(1), target=5)
    assert (task.reached, "No configuration was found" in str(task)) == (False, True)
