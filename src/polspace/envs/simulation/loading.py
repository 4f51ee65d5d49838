"""From a user's environment to a validated simulator, which is cached until the environment is edited."""

import os
from dataclasses import dataclass, field
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, cast

import jax
from jax.extend.core import Jaxpr, subjaxprs

from polspace.envs.base import Environment
from polspace.envs.simulation.simulator import Simulator
from polspace.envs.simulation.snapshot import Snapshot
from polspace.envs.simulation.validation import validate_attributes, validate_methods
from polspace.errors import InputError

REQUIRED_MEMBERS = ("features", "actions", "config", "horizon", "reset", "step", "observe")
OPTIONAL_MEMBERS = ("discount", "constant", "learner", "feature_range", "log_reset", "log_step", "draw")


def load_simulator(source: object) -> Simulator:
    """Return the simulator of an environment, with the programs already compiled for it if it is unedited.

    Args:
        source: An environment, or a class or function that creates one without arguments.

    Raises:
        InputError: If the environment cannot be created, lacks a member, or fails validation.
    """
    return _get_loader(_IdentityKey(id(source), source)).load_simulator()


@dataclass(frozen=True)
class _IdentityKey:
    """A cache key that compares by identity, for objects that may be unhashable."""

    source_id: int
    source: object = field(compare=False)


class _Loader:
    """The simulator of one source, and the state of that source when it was built."""

    def __init__(self, source: object) -> None:
        self._source = source
        self._build_simulator()

    def load_simulator(self) -> Simulator:
        if Snapshot(self._source, self._instance) != self._snapshot:
            if _has_user_subprogram(self._program):
                # JAX caches the traces of functions that the environment passes to jit, scan or cond, and
                # has no public way to evict only those.
                jax.clear_caches()  # type: ignore[no-untyped-call]
            self._build_simulator()
        return self._simulator

    def _build_simulator(self) -> None:
        instance = _create_instance(self._source)
        env = _collect_members(instance)
        validate_attributes(env)
        self._program = validate_methods(env)
        self._instance, self._simulator = instance, Simulator(env)
        # Taken after tracing, which fills the environment's cached properties.
        self._snapshot = Snapshot(self._source, instance)


@lru_cache(maxsize=16)
def _get_loader(key: _IdentityKey) -> _Loader:
    return _Loader(key.source)


def _create_instance(source: Any) -> object:
    if not (isinstance(source, type) or (callable(source) and not hasattr(source, "reset"))):
        return source
    try:
        return source()
    except TypeError as error:
        raise InputError(f"Cannot create the environment without arguments: {error}.") from error


def _collect_members(instance: object) -> Environment:
    """Return the members of `instance`, with defaults for one that does not subclass `Environment`."""
    if missing_names := [name for name in REQUIRED_MEMBERS if not hasattr(instance, name)]:
        raise InputError(f"The environment has no {', '.join(missing_names)}. See polspace.Environment.")
    members = {
        name: getattr(provider, name)
        for provider in (Environment, instance)
        for name in (*REQUIRED_MEMBERS, *OPTIONAL_MEMBERS)
        if hasattr(provider, name)
    }
    return cast(Environment, SimpleNamespace(**members))


def _has_user_subprogram(program: Jaxpr) -> bool:
    """Return whether `program` contains a separately traced function that is not part of JAX itself."""
    jax_directory = os.path.dirname(jax.__file__) + os.sep
    return any(
        not (subprogram.debug_info.func_filename or "").startswith(jax_directory)
        or _has_user_subprogram(subprogram)
        for subprogram in subjaxprs(program)
    )
