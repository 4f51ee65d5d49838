"""A polspace environment behind Gymnasium's interface."""

from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from polspace.envs.base import Discrete, Environment, State
from polspace.envs.simulation.loading import load_simulator
from polspace.envs.simulation.simulator import Simulator, wrap_key
from polspace.user_code import import_user_object


class Adapter(gymnasium.Env[Any, Any]):
    """A Gymnasium environment that runs a polspace `Environment`.

    Observations are float32, with shape (len(env.features),). Edits to `env` apply from the next `reset`.

    Args:
        env: An `Environment`, a class or function that creates one, or its `module:attribute`.
        config: ω, with shape (config_size,); the environment's default if None.
        render_mode: Accepted for `gymnasium.make`. Rendering is not supported.

    Raises:
        InputError: If `env` or `config` is invalid.
    """

    def __init__(self, env: object, config: ArrayLike | None = None, render_mode: None = None) -> None:
        self._source = import_user_object(env) if isinstance(env, str) else env
        self._set_simulator(load_simulator(self._source))
        self.config = self._simulator.env.config.resolve_values(config)
        self._default_config = self.config.copy() if config is None else None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. `options={"config": ω}` sets ω for this and all later episodes.

        Raises:
            InputError: If ω is invalid, or the environment is invalid after an edit.
        """
        super().reset(seed=seed)
        if (simulator := load_simulator(self._source)) is not self._simulator:
            self._set_simulator(simulator)
        config_space = simulator.env.config
        if options and "config" in options:
            self.config, self._default_config = config_space.resolve_values(options["config"]), None
        elif self._default_config is not None and np.array_equal(self.config, self._default_config):
            # The caller has not chosen ω, so it follows the environment's default.
            self.config = config_space.resolve_values(None)
            self._default_config = self.config.copy()
        else:
            self.config = config_space.resolve_values(self.config)
        self._step_count, self._key_data = 0, self.np_random.integers(2**32, size=2, dtype=np.uint32)
        self._state, observation = self._reset_program(self._key_data, self.config.astype(np.float32))
        return np.array(observation, np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Apply `action`. The episode is truncated at the environment's horizon."""
        self._step_count += 1
        action = np.asarray(action, self.action_space.dtype).reshape(self.action_space.shape or ())
        self._state, observation, reward, done = self._step_program(
            self._key_data, self._step_count, self._state, action, self.config.astype(np.float32)
        )
        truncated = self._step_count >= self._simulator.env.horizon
        return np.array(observation, np.float32), float(reward), bool(done), truncated, {}

    def _set_simulator(self, simulator: Simulator) -> None:
        self._simulator, env = simulator, simulator.env
        self._reset_program = simulator.compile_function(_reset_episode)
        self._step_program = simulator.compile_function(_step_episode)
        self.feature_names = list(env.features)
        observation_space = spaces.Box(*env.feature_range, (len(env.features),))
        action_space: spaces.Space[Any] = (
            spaces.Discrete(env.actions.count)
            if isinstance(env.actions, Discrete)
            else spaces.Box(env.actions.low, env.actions.high, (env.actions.size,))
        )
        # An unchanged space is kept, as the caller may have seeded it.
        if observation_space != getattr(self, "observation_space", None):
            self.observation_space = observation_space
        if action_space != getattr(self, "action_space", None):
            self.action_space = action_space


def _derive_key(key_data: jax.Array, step: int) -> jax.Array:
    return jax.random.fold_in(wrap_key(key_data), step)


def _reset_episode(env: Environment, key_data: jax.Array, config: jax.Array) -> tuple[State, jax.Array]:
    state = env.reset(_derive_key(key_data, 0), config)
    return state, env.observe(state)


def _step_episode(
    env: Environment, key_data: jax.Array, step: int, state: State, action: jax.Array, config: jax.Array
) -> tuple[State, jax.Array, jax.Array, jax.Array]:
    next_state, reward, done = env.step(_derive_key(key_data, step), state, action, config)
    return next_state, env.observe(next_state), reward, done
