"""The interface of a configurable environment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from polspace.data.dataset import FloatArray
from polspace.errors import InputError

if TYPE_CHECKING:
    from jax import Array

State = Any
"""A JAX pytree: an array, or a tuple or dict of arrays."""


@dataclass(frozen=True)
class Discrete:
    """A discrete action space, for a softmax policy.

    Attributes:
        count: The number of actions, which are 0 … count − 1.
    """

    count: int


@dataclass(frozen=True)
class Continuous:
    """A continuous action space, for a Gaussian policy. `Environment.step` receives the action unclipped.

    Attributes:
        size: The number of dimensions.
        noise: The policy's standard deviation.
        low: The lower bound of the Gymnasium action space.
        high: Its upper bound.
    """

    size: int
    noise: float
    low: float = -1.0
    high: float = 1.0


@dataclass(frozen=True)
class Config:
    """The space of the configuration ω. Each attribute has shape (config_size,).

    Attributes:
        default: The value of ω unless another is chosen.
        low: The inclusive lower bounds.
        high: The inclusive upper bounds.
    """

    default: Sequence[float]
    low: Sequence[float]
    high: Sequence[float]

    @staticmethod
    def validate_bounds(config: object) -> None:
        """Raise InputError unless `config` is a Config with finite bounds that contain its default."""
        if not isinstance(config, Config):
            raise InputError("An environment's config attribute must be a polspace.Config.")
        default, low, high = (np.asarray(part, float) for part in (config.default, config.low, config.high))
        if not (default.ndim == 1 and default.size and default.shape == low.shape == high.shape):
            raise InputError("A Config's default, low and high must be lists of the same length.")
        if not ((low <= default) & (default <= high) & np.isfinite(high - low)).all():
            raise InputError("A Config's default must lie between its low and high, and all must be finite.")

    def resolve_values(self, config: ArrayLike | None) -> FloatArray:
        """Return `config`, or the default if it is None, as an array of shape (config_size,).

        Raises:
            InputError: If `config` is not numeric, has the wrong size, or is out of bounds.
        """
        try:
            values = np.asarray(self.default if config is None else config, dtype=float).ravel()
        except (TypeError, ValueError) as error:
            raise InputError(f"`config` must be a list of numbers, not {config!r}.") from error
        if len(values) != len(self.low):
            raise InputError(f"`config` needs {len(self.low)} numbers here, not {len(values)}.")
        for position, (value, low, high) in enumerate(zip(values, self.low, self.high, strict=True), start=1):
            if not low <= value <= high:
                raise InputError(
                    f"`config`: entry {position} must be from {low:g} to {high:g}, not {value:g}."
                )
        return values


@dataclass(frozen=True)
class Learner:
    """The hyperparameters for training a simulated agent by G(PO)MDP with a baseline, and Adam.

    Attributes:
        iterations: The number of gradient steps.
        episodes: The batch size of each gradient step.
        step: Adam's learning rate.
        anneal: Whether the learning rate decays linearly to 0. Otherwise Adam leaves a nonzero weight on
            every feature, even an uninformative one.
        credit: An extra discount per step between an action and a later reward. 0 suits independent trials.
        cost: The L2 penalty: the objective is the return − cost · ‖weights‖² / 2. Without it, the weights of
            uninformative features follow a random walk.
        hidden: The number of tanh units of a neural policy; 0 for a linear policy.
        start: The initial intercept, as a function of ω. A linear policy's other weights start at 0.
    """

    iterations: int = 100
    episodes: int = 200
    step: float = 0.1
    anneal: bool = True
    credit: float = 1.0
    cost: float = 0.0
    hidden: int = 0
    start: Callable[[Array], Array] | None = None


class Environment(Protocol):
    """A configurable MDP. Its methods are pure JAX functions of one episode.

    Three methods are optional. The `gradient` strategy uses `log_reset(state, config)` and
    `log_step(state, action, next_state, config)`, the log-densities of the initial state and of a transition:
    define all that depend on ω, or neither. A report calls `draw(axes, config)` to plot a configuration on
    Matplotlib axes.

    Attributes:
        features: The names of the values that `observe` returns.
        actions: The action space.
        config: The default and the bounds of ω.
        horizon: The maximum number of steps in an episode.
        discount: The discount factor γ.
        constant: Whether every policy has an intercept.
        learner: How a simulated agent is trained.
        feature_range: The bounds of the Gymnasium observation space.
    """

    features: Sequence[str]
    actions: Discrete | Continuous
    config: Config
    horizon: int
    discount: float = 1.0
    constant: bool = True
    learner: Learner = Learner()
    feature_range: tuple[float, float] = (-1e30, 1e30)

    def reset(self, key: Array, config: Array) -> State:
        """Sample an initial state with the PRNG `key`, under `config` of shape (config_size,)."""

    def step(self, key: Array, state: State, action: Array, config: Array) -> tuple[State, Array, Array]:
        """Return the next state, the scalar reward, and whether the episode has terminated.

        `action` is an integer scalar if `actions` is Discrete, and otherwise has shape (actions.size,).
        """

    def observe(self, state: State) -> Array:
        """Return the features of `state`, with shape (len(features),)."""
