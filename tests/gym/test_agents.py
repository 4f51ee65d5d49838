"""Agents that need more than a call: Stable-Baselines3 models under VecNormalize, and cloned policies.

The test doubles have the attributes of Stable-Baselines3 2.9, which is not a dependency.
"""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import polspace

MEAN, STD = np.array([1.0, 2.0, 0.0, -1.0]), np.array([2.0, 0.5, 0.1, 1.0])


class VecNormalize:
    def normalize_obs(self, obs):
        return np.clip((obs - MEAN) / STD, -10, 10).astype(np.float32)


class PPO:
    """`save` omits `_vec_normalize_env`, and keeps `_last_obs` and `_last_original_obs`."""

    observation_space = spaces.Box(-1, 1, (4,))

    def __init__(self, vec_normalize_env=None, last_original_obs=None, last_obs=None):
        self._vec_normalize_env = vec_normalize_env
        self._last_original_obs, self._last_obs = last_original_obs, last_obs
        self.inputs = []

    def get_vec_normalize_env(self):
        return self._vec_normalize_env

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        self.inputs.append(observation)
        return np.array(0), state


class DQN(PPO):
    """An off-policy algorithm sets `_last_original_obs` with or without VecNormalize."""

    replay_buffer = None


def create_batch(value, dtype=np.float32):
    return np.full((1, 4), value, dtype)


def record_observations(agent):
    recording = polspace.record("CartPole-v1", agent=agent, episodes=2)
    return np.column_stack([recording.table[name] for name in recording.options["features"]])


@pytest.mark.parametrize("pass_method", [False, True])
def test_model_receives_normalized_observations_and_log_keeps_raw_ones(pass_method):
    model = PPO(VecNormalize(), create_batch(0.5))
    observations = record_observations(model.predict if pass_method else model)
    assert np.array(model.inputs) == pytest.approx((observations - MEAN) / STD, abs=1e-5)
    assert np.abs(observations[0]).max() <= 0.05  # CartPole's initial state


@pytest.mark.parametrize(
    "model",
    [
        PPO(None, create_batch(0.5), create_batch(0.1)),
        PPO(None, create_batch(0.5), None),
        DQN(None, create_batch(0.5), create_batch(2.0)),
        DQN(None, create_batch(0.5, np.float64), create_batch(0.1)),
    ],
    ids=["on-policy", "loaded with a plain environment", "out of bounds", "cast to float32"],
)
def test_model_loaded_without_statistics_is_rejected(model):
    with pytest.raises(polspace.InputError, match=r"trained under VecNormalize.*VecNormalize\.load"):
        record_observations(model)
    observations = record_observations(lambda observation: model.predict(observation))
    assert np.array_equal(model.inputs, observations)


@pytest.mark.parametrize(
    "model",
    [
        PPO(None, None, create_batch(0.1)),
        DQN(None, create_batch(0.5), create_batch(0.6)),
        DQN(None, create_batch(0.5, np.float64), create_batch(0.6, np.float64)),
        DQN(None, create_batch(0.5), None),
    ],
)
def test_model_trained_without_normalization_receives_raw_observations(model):
    observations = record_observations(model)
    assert np.array_equal(model.inputs, observations)


def test_gym_task_normalizes_observations():
    model = PPO(VecNormalize())
    task = polspace.GymTask(
        make=lambda config: gymnasium.make("CartPole-v1"),
        config=polspace.Config([0.0], [0.0], [1.0]),
        adapt=lambda env, config: model,
    )
    table = polspace.simulate(task, uses=None, episodes=1).table
    assert np.array(model.inputs)[:, 2] == pytest.approx(table["pole_angle"] / STD[2], abs=1e-5)


def test_cloned_policy_agent_accepts_deterministic():
    rng = np.random.default_rng(0)
    angle = rng.normal(size=1000)
    log = {"pole_angle": angle, "action": (angle + rng.logistic(size=1000) > 0).astype(int)}
    policy, env = polspace.clone(log, action="action").policy, gymnasium.make("CartPole-v1")
    observations = [np.array([0, 0, value, 0]) for value in (-0.5, 0.5)] * 50
    assert list(map(policy.agent(env, deterministic=True), observations)) == [0, 1] * 50
    assert list(map(policy.agent(env, seed=0), observations)) != [0, 1] * 50
