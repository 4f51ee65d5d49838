"""Validation of a user's environment, with errors in terms of its own members."""

from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr

from polspace.envs.base import Config, Continuous, Discrete, Environment
from polspace.envs.simulation.simulator import get_action_columns
from polspace.errors import InputError
from polspace.user_code import describe_error

STEP_RETURN_MESSAGE = (
    "The environment's step must return the next state, one reward and one end flag, in that order."
)


def validate_attributes(env: Environment) -> None:
    """Check the members of `env` that are data.

    Raises:
        InputError: If one has an invalid type or value.
    """
    # The messages use no backticks, as the command would show a member such as `features` as a flag.
    if not isinstance(env.actions, Discrete | Continuous):
        raise InputError("Environment.actions must be polspace.Discrete or polspace.Continuous.")
    if (
        env.actions.count < 2
        if isinstance(env.actions, Discrete)
        else min(env.actions.size, env.actions.noise) <= 0
    ):
        raise InputError("Environment.actions needs a count of 2 or more, or a positive size and noise.")
    Config.validate_bounds(env.config)
    if not (isinstance(env.horizon, Integral) and env.horizon > 0):
        raise InputError(f"Environment.horizon must be a positive integer, not {env.horizon!r}.")
    if not 0 < env.discount <= 1:
        raise InputError(f"Environment.discount must be above 0 and at most 1, not {env.discount!r}.")
    reserved_names = ["episode", "step", "reward", *get_action_columns(env)]
    names = [*env.features, *reserved_names]
    if (
        isinstance(env.features, str)
        or not all(isinstance(name, str) for name in names)
        or len(set(names)) < len(names)
    ):
        raise InputError(
            f"Environment.features must be a list of unique names, and none of {', '.join(reserved_names)}."
        )


def validate_methods(env: Environment) -> Jaxpr:
    """Trace one transition of `env` without running it, and check the shapes and types.

    Returns:
        The traced program.

    Raises:
        InputError: If a method raises, is impure, or returns values of the wrong shape or type.
    """
    try:
        # Each lambda is a new function, so JAX cannot reuse the first trace.
        traces = [jax.make_jaxpr(lambda: _run_transition(env), return_shape=True)() for _ in range(2)]
    except InputError:
        raise
    except Exception as error:
        is_traced_branch = isinstance(error, jax.errors.ConcretizationTypeError)
        hint = " Use jnp.where instead of `if`." if is_traced_branch else ""
        raise InputError(f"The environment fails: {describe_error(error)}{hint}") from error
    if len({f"{program}{program.consts}" for program, _ in traces}) > 1:
        raise InputError(
            "The environment draws random numbers without its key, so every episode would get the same "
            "ones. Use jax.random, not numpy.random."
        )
    program, (state, next_state, observation, reward, done) = traces[0]
    if getattr(observation, "shape", None) != (len(env.features),):
        raise InputError(
            f"The environment's observe must return an array of {len(env.features)}, one for each feature."
        )
    are_scalars = getattr(reward, "shape", None) == getattr(done, "shape", None) == ()
    if not are_scalars or (reward.dtype == bool and done.dtype != bool):
        raise InputError(STEP_RETURN_MESSAGE)
    state_type, next_state_type = (
        jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", tree) for tree in (state, next_state)
    )
    if state_type != next_state_type:
        raise InputError(
            f"The environment's reset returns the state {state_type}, but its step returns {next_state_type}."
        )
    return program.jaxpr


def _run_transition(env: Environment) -> tuple[Any, ...]:
    key, config = jax.random.key(0), jnp.asarray(env.config.default, jnp.float32)
    state = env.reset(key, config)
    action = jnp.array(0) if isinstance(env.actions, Discrete) else jnp.zeros(env.actions.size)
    transition = env.step(key, state, action, config)
    if not isinstance(transition, tuple | list) or len(transition) != 3:
        raise InputError(STEP_RETURN_MESSAGE)
    next_state, reward, done = transition
    density_arguments = {"log_reset": (state, config), "log_step": (state, action, next_state, config)}
    for name, arguments in density_arguments.items():
        if hasattr(env, name) and jnp.ndim(getattr(env, name)(*arguments)):
            raise InputError(f"The environment's {name} must return one number. Sum its terms.")
    return state, next_state, env.observe(state), reward, done
