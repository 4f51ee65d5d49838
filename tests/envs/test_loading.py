"""An edited environment is compiled again, and an unedited one is not."""

import logging
import sys
from dataclasses import replace
from functools import cached_property, partial
from types import ModuleType, SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import polspace
from polspace.envs.builtin import BUILTIN_ENVIRONMENTS
from polspace.envs.simulation.loading import load_simulator
from polspace.gym.adapter import Adapter
from polspace.user_code import import_user_object

GLOBAL_REWARD = 0.0
reward_settings = ModuleType("reward_settings")
reward_settings.reward = 0.0


def create_environment():
    """Return an instance of a new class, whose reward is a sum of zeros stored in different ways."""
    closure_rewards = [0.0]

    class Base(polspace.Environment):
        features = ("cue",)
        actions = polspace.Discrete(2)
        config = polspace.Config([0.0], [0.0], [1.0])
        horizon = 2
        learner = polspace.Learner(iterations=1, episodes=2)
        base_reward = 0.0

        def reset(self, key, config):
            return config

        def step(self, key, state, action, config):
            return state, jnp.asarray(self.compute_reward()), jnp.array(False)

        def observe(self, state):
            return state

    class Derived(Base):
        class_rewards = np.zeros(1)

        def __init__(self):
            self.reward = 0.0
            self.settings = SimpleNamespace(rewards={"step": [0.0]})
            self.table = np.zeros(5000)
            self.device_array = jnp.zeros(1)
            self.frame = pd.DataFrame({"reward": [0.0]})

        def compute_reward(self):
            stored = self.table.sum() + self.device_array[0] + self.frame.to_numpy().sum()
            attributes = self.reward + self.settings.rewards["step"][0] + self.base_reward
            external = closure_rewards[0] + GLOBAL_REWARD + reward_settings.reward
            return stored + attributes + self.class_rewards[0] + external

    Derived.get_closure_rewards = staticmethod(lambda: closure_rewards)
    return Derived()


EDITS = {
    "attribute": lambda env, patch: patch.setattr(env, "reward", 3.0),
    "nested attribute": lambda env, patch: env.settings.rewards["step"].insert(0, 3.0),
    "array in place": lambda env, patch: env.table.put(2500, 3.0),
    "JAX array": lambda env, patch: patch.setattr(env, "device_array", jnp.array([3.0])),
    "data frame in place": lambda env, patch: env.frame.iloc.__setitem__((0, 0), 3.0),
    "class array in place": lambda env, patch: type(env).class_rewards.fill(3.0),
    "base class attribute": lambda env, patch: patch.setattr(type(env).__base__, "base_reward", 3.0),
    "subclass override": lambda env, patch: patch.setattr(type(env), "base_reward", 3.0, raising=False),
    "method": lambda env, patch: patch.setattr(type(env), "compute_reward", lambda self: 3.0),
    "closure": lambda env, patch: env.get_closure_rewards().insert(0, 3.0),
    "global": lambda env, patch: patch.setattr(sys.modules[__name__], "GLOBAL_REWARD", 3.0),
    "module attribute": lambda env, patch: patch.setattr(reward_settings, "reward", 3.0),
}


def get_first_reward(adapter):
    adapter.reset()
    return adapter.step(0)[1]


@pytest.mark.parametrize("edit", EDITS)
def test_edit_applies_to_existing_and_new_adapters(edit, monkeypatch):
    adapter = Adapter(env := create_environment())
    assert get_first_reward(adapter) == 0
    simulator = load_simulator(env)
    assert load_simulator(env) is simulator
    EDITS[edit](env, monkeypatch)
    assert get_first_reward(adapter) == get_first_reward(Adapter(env)) == 3


@pytest.mark.parametrize("pass_class", [False, True])
def test_edit_applies_to_simulate(pass_class):
    env = type(create_environment()) if pass_class else create_environment()
    assert polspace.simulate(env, uses="cue", episodes=1).table["reward"].tolist() == [0, 0]
    env.base_reward, env.horizon, env.features = 3.0, 3, ("renamed",)
    assert polspace.simulate(env, uses="renamed", episodes=1).table["reward"].tolist() == [3, 3, 3]


def test_edit_applies_inside_method_that_the_user_compiled():
    class Jitted(type(create_environment())):
        @partial(jax.jit, static_argnums=0)
        def compute_reward(self):
            return self.reward

    adapter = Adapter(env := Jitted())
    simulator = load_simulator(env)
    assert get_first_reward(adapter) == 0
    assert load_simulator(env) is simulator
    env.reward = 3.0
    assert get_first_reward(adapter) == 3


def test_edited_default_config_applies_unless_caller_chose_one():
    env = create_environment()
    default_adapter, chosen_adapter = Adapter(env), Adapter(env, config=[0.0])
    env.config = replace(env.config, default=[0.5])
    assert (default_adapter.reset()[0], chosen_adapter.reset()[0]) == ([0.5], [0.0])


def test_invalid_edit_is_rejected_until_reverted():
    adapter = Adapter(env := create_environment())
    env.horizon = 0
    for _ in range(2):
        with pytest.raises(polspace.InputError, match="horizon"):
            adapter.reset()
    del env.horizon
    assert get_first_reward(adapter) == 0


def test_unedited_environment_is_not_traced_again(caplog):
    class Logging(type(create_environment())):
        logger = logging.getLogger("test_loading")

        @cached_property
        def cached_reward(self):
            return np.float32(1)

        def compute_reward(self):
            self.logger.warning("traced")
            return self.cached_reward

    env, other_env = Logging(), create_environment()
    polspace.simulate(env, uses="cue", episodes=1)
    assert caplog.messages
    caplog.clear()
    load_simulator(other_env)
    other_env.reward = 3.0
    load_simulator(other_env)
    env.reward = float("0")  # a new object with an equal value
    polspace.simulate(env, uses="cue", episodes=1, seed=1)
    assert caplog.messages == []


@pytest.mark.parametrize("name", BUILTIN_ENVIRONMENTS)
def test_builtin_environment_keeps_its_simulator(name):
    simulator = load_simulator(env_class := import_user_object(BUILTIN_ENVIRONMENTS[name]))
    Adapter(env_class).reset()
    assert load_simulator(env_class) is simulator
