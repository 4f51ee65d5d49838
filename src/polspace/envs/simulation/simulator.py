"""An environment with its compiled programs, which take feature masks and configurations as arguments."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from polspace.data.dataset import FloatArray
from polspace.envs.base import Discrete, Environment
from polspace.envs.simulation.rollouts import Policy, simulate_episodes
from polspace.envs.simulation.training import initialize_policy, train_policy
from polspace.errors import InputError
from polspace.parallel import threads

Log = dict[str, NDArray[Any]]
BATCH_SIZE_MULTIPLE = 64
"""On an accelerator, batches are padded to a multiple of this, so that few shapes are compiled."""
EVALUATION_EPISODE_COUNT = 2000
FAST_COMPILE_OPTIONS = {"xla_backend_optimization_level": 1}
"""These nearly halve the compilation time for a CPU."""
MAX_LOG_CELL_COUNT = 5 * 10**8
"""The limit on episodes × horizon × columns in one log."""


class Simulator:
    """Trains and runs policies in `env`, a validated environment. Each program is compiled once."""

    def __init__(self, env: Environment) -> None:
        self.env = env
        self._programs: dict[Callable[..., Any], Callable[..., Any]] = {}

    def compile_function(
        self, function: Callable[..., Any], *static_argnames: str, fast_compile: bool = True
    ) -> Callable[..., Any]:
        """Return `function` under `jax.jit`, with the environment bound as its first argument.

        Args:
            function: A pure function, which is also the cache key.
            *static_argnames: The arguments that determine array shapes.
            fast_compile: Whether to optimise less, for a program that compiles for longer than it runs.
        """
        if function not in self._programs:
            options = FAST_COMPILE_OPTIONS if fast_compile and jax.default_backend() == "cpu" else None
            self._programs[function] = jax.jit(
                partial(function, self.env), static_argnames=static_argnames, compiler_options=options
            )
        return self._programs[function]

    def map_batch(
        self,
        function: Callable[..., Any],
        shared_arguments: tuple[Any, ...],
        *batched_arguments: ArrayLike,
        rng: np.random.Generator,
        fast_compile: bool = True,
    ) -> Any:
        """Call `function(env, *shared_arguments, *row, key)` for each row of `batched_arguments`.

        A CPU runs one row per thread, which fits the cache. An accelerator runs all rows under `jax.vmap`.

        Args:
            function: A pure function that returns a pytree.
            shared_arguments: The arguments that are the same for every row.
            *batched_arguments: Arrays of shape (batch_size, ...).
            rng: The source of each row's PRNG key.
            fast_compile: Whether to optimise less, for a program that compiles for longer than it runs.

        Returns:
            The results as a pytree of NumPy arrays, each with a leading axis of batch_size.
        """
        arrays = [np.asarray(array, np.float32) for array in batched_arguments]
        batch_size = len(arrays[0])
        seeds = rng.integers(2**32, size=(batch_size, 2), dtype=np.uint32)
        if jax.default_backend() != "cpu":
            program = self.compile_function(_with_batch_axis(function), fast_compile=fast_compile)
            padded_size = 1 if batch_size == 1 else batch_size + -batch_size % BATCH_SIZE_MULTIPLE
            padded = [np.resize(array, (padded_size, *array.shape[1:])) for array in (*arrays, seeds)]
            return jax.tree.map(
                lambda leaf: np.asarray(leaf)[:batch_size], program(shared_arguments, *padded)
            )
        program = partial(
            self.compile_function(_with_raw_key(function), fast_compile=fast_compile), *shared_arguments
        )
        rows = list(zip(*arrays, seeds, strict=True))
        # The first call compiles the program, which the threads then share.
        results = [jax.device_get(program(*rows[0]))]
        with ThreadPoolExecutor(threads.get_thread_count()) as pool:
            results += pool.map(lambda row: jax.device_get(program(*row)), rows[1:])
        return jax.tree.map(lambda *leaves: np.stack(leaves), *results)

    def train_policies(
        self, feature_masks: ArrayLike, configs: ArrayLike, rng: np.random.Generator
    ) -> Policy:
        """Train one policy per row.

        Args:
            feature_masks: The features that each policy observes, with shape (batch_size, feature_count).
            configs: Shape (batch_size, config_size).
            rng: The source of all randomness.

        Returns:
            The policies, as one whose arrays have a leading axis of batch_size.
        """
        return self.map_batch(_train_policy, (), feature_masks, configs, rng=rng, fast_compile=False)

    def estimate_returns(
        self, feature_mask: ArrayLike, configs: FloatArray, rng: np.random.Generator, discount: float = 1.0
    ) -> FloatArray:
        """Train a new policy under each configuration, and estimate its expected return there.

        Args:
            feature_mask: The features that the policies observe, with shape (feature_count,).
            configs: Shape (batch_size, config_size).
            rng: The source of all randomness.
            discount: The discount factor of the evaluation.

        Returns:
            Shape (batch_size,).
        """
        shared_arguments = (np.asarray(feature_mask, np.float32), discount)
        returns = self.map_batch(_train_and_evaluate, shared_arguments, configs, rng=rng, fast_compile=False)
        return returns.astype(float)

    def record_episodes(
        self, policy: Policy, config: FloatArray, episode_count: int, rng: np.random.Generator
    ) -> Log:
        """Log `episode_count` episodes of `policy` under `config`, of shape (config_size,).

        Returns:
            The columns `episode`, `step`, the features, the action and `reward`, with one row per decision.

        Raises:
            InputError: If the log would be too large, or the environment returns a non-finite value.
        """
        self.validate_episode_count(episode_count)
        program = self.compile_function(_simulate_decisions, "episode_count")
        arrays = program(policy, config.astype(np.float32), draw_key(rng), episode_count=episode_count)
        alive, features, actions, rewards = map(np.asarray, arrays)
        episode, step = np.nonzero(alive.T)
        features = features[step, :, episode]
        actions = actions.reshape(len(alive), -1, episode_count)[step, :, episode]
        if not (np.isfinite(features).all() and np.isfinite(actions).all() and np.isfinite(rewards).all()):
            raise InputError(
                f"The environment returned a value that is not finite at the configuration {config.tolist()}"
                ". Check its reset, step and observe."
            )
        return {
            "episode": episode,
            "step": step,
            **dict(zip(self.env.features, features.T, strict=True)),
            **dict(zip(get_action_columns(self.env), actions.T, strict=True)),
            "reward": rewards[step, episode],
        }

    def validate_episode_count(self, episode_count: int) -> None:
        """Raise InputError if a log of `episode_count` episodes could exceed `MAX_LOG_CELL_COUNT`."""
        max_episode_count = MAX_LOG_CELL_COUNT // (self.env.horizon * (len(self.env.features) + 8))
        if episode_count > max_episode_count:
            raise InputError(
                f"`episodes` can be at most {max_episode_count:,} in this environment, not {episode_count:,}."
            )


def get_action_columns(env: Environment) -> Sequence[str]:
    """Return the names of the action's columns in a log of `env`."""
    if isinstance(env.actions, Discrete) or env.actions.size == 1:
        return ["action"]
    return [f"action_{index}" for index in range(env.actions.size)]


def draw_key(rng: np.random.Generator) -> jax.Array:
    """Draw a JAX PRNG key from `rng`. Splitting a key outside `jit` would compile a program."""
    return wrap_key(rng.integers(2**32, size=2, dtype=np.uint32))


def wrap_key(key_data: Any) -> jax.Array:
    """Convert `key_data`, a uint32 array of shape (2,), to a JAX PRNG key."""
    return jax.random.wrap_key_data(key_data, impl="threefry2x32")


@cache
def _with_raw_key(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function`, whose last argument is a PRNG key, to take raw key data instead."""
    return lambda *arguments: function(*arguments[:-1], wrap_key(arguments[-1]))


@cache
def _with_batch_axis(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda env, shared, *batched: jax.vmap(partial(_with_raw_key(function), env, *shared))(*batched)


def _train_policy(env: Environment, feature_mask: jax.Array, config: jax.Array, key: jax.Array) -> Policy:
    initial_policy = initialize_policy(env, config, jax.random.fold_in(key, env.learner.iterations))
    initial_policy = initial_policy.apply_mask(feature_mask, keep_intercept=True)
    return train_policy(env, env.learner, initial_policy, feature_mask, config, key)[0]


def _train_and_evaluate(
    env: Environment, feature_mask: jax.Array, discount: float, config: jax.Array, key: jax.Array
) -> jax.Array:
    training_key, evaluation_key = jax.random.split(key)
    policy = _train_policy(env, feature_mask, config, training_key)
    rewards = simulate_episodes(env, policy, config, evaluation_key, EVALUATION_EPISODE_COUNT).rewards
    return discount ** jax.numpy.arange(env.horizon) @ rewards.mean(axis=1)


def _simulate_decisions(
    env: Environment, policy: Policy, config: jax.Array, key: jax.Array, episode_count: int
) -> tuple[jax.Array, ...]:
    episodes = simulate_episodes(env, policy, config, key, episode_count)
    return episodes.alive, episodes.features, episodes.actions, episodes.rewards
