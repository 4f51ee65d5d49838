"""Loading the backend of an environment that is given by name or as an object."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from polspace.design.protocols import BackendProvider, ConfigurableBackend
from polspace.envs.base import Environment
from polspace.envs.builtin import BUILTIN_ENVIRONMENTS
from polspace.errors import InputError
from polspace.io import names
from polspace.user_code import import_user_object

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from polspace.envs.simulation.simulator import Simulator

type EnvironmentOrName = str | Environment | Callable[[], Environment] | BackendProvider


def load_backend(env: EnvironmentOrName) -> ConfigurableBackend:
    """Return the backend of `env`.

    Args:
        env: A built-in environment's name, `module:attribute`, a JAX environment or a `GymTask`.

    Raises:
        InputError: If `env` cannot be imported, or is not a valid configurable environment.
    """
    source = _import_environment(env)
    if isinstance(source, BackendProvider):
        return source.create_backend()
    if hasattr(source, "observation_space"):
        raise InputError("A Gymnasium environment has no ω. Describe one with a polspace.GymTask.")
    from polspace.design.jax_backend.backend import JaxBackend  # imports JAX

    return JaxBackend(_build_simulator(source))


def resolve_simulator(env: EnvironmentOrName) -> Simulator:
    """Return the simulator of the JAX environment `env`, or raise InputError if it is not one."""
    return _build_simulator(_import_environment(env))


def draw_config(backend: ConfigurableBackend, axes: Axes, config: Sequence[float]) -> None:
    """Draw the environment under `config` or, if it has no image, each entry of `config` in its range."""
    if not backend.draw_environment(axes, np.array(config, float)):
        from polspace.report.figures import plot_config_bars

        plot_config_bars(axes, config, backend.config.low, backend.config.high)


def _build_simulator(source: object) -> Simulator:
    from polspace.envs.simulation.loading import load_simulator  # imports JAX

    return load_simulator(source)


def _import_environment(env: EnvironmentOrName) -> object:
    if not isinstance(env, str):
        return env
    if env not in BUILTIN_ENVIRONMENTS and ":" not in env:
        if suggestion := names.find_closest_name(env, BUILTIN_ENVIRONMENTS):
            hint = f"Did you mean {suggestion!r}?"
        else:
            hint = f"Choose {', '.join(BUILTIN_ENVIRONMENTS)} or module:attribute."
        raise InputError(f"There is no environment {names.quote_text(env)}. {hint}")
    return import_user_object(BUILTIN_ENVIRONMENTS.get(env, env))
