"""The extension points of the configuration loop: strategies, and the backends that they choose for."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from polspace.data.column_spec import Data, Names
from polspace.data.dataset import FloatArray
from polspace.design import search
from polspace.design.state import Proposal, StudyState
from polspace.envs.base import Config

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Strategy(Protocol):
    """A rule that chooses each round's configuration from the earlier rounds."""

    def propose_config(
        self, state: StudyState, backend: EnvironmentBackend, rng: np.random.Generator
    ) -> Proposal | None:
        """Return the next round's proposal, or None to stop because more rounds are unlikely to help.

        Args:
            state: The rounds so far. It has an undetected feature and a round left, and at least one round
                unless the backend is a table of trials, which has no default configuration.
            backend: The environment, or the table of trials.
            rng: The source of all randomness.
        """


class EnvironmentBackend(Protocol):
    """A strategy's interface to a JAX environment, a Gymnasium task or a table of candidate trials."""

    @property
    def features(self) -> Sequence[str]:
        """The names of the features that an agent may observe."""

    @property
    def config(self) -> Config:
        """The bounds of the configuration ω. For a table of trials, each entry of ω is a row number."""

    def resolve_config(self, config: ArrayLike | None) -> list[float]:
        """Return `config` as a list, or raise InputError if it is not a valid configuration."""

    def sample_config(self, rng: np.random.Generator) -> list[float]:
        """Draw a configuration uniformly."""

    def maximize_information(self, state: StudyState, rng: np.random.Generator) -> Proposal | None:
        """Propose the round that is expected to detect the most features, or None if that is too few."""

    def maximize_gradient(self, state: StudyState, feature: str, rng: np.random.Generator) -> list[float]:
        """Return the configuration with the largest policy gradient on the weights of `feature`."""


class ConfigurableBackend(EnvironmentBackend, Protocol):
    """The backend of an environment that has a continuous configuration, and in which agents can be run.

    Attributes:
        log_options: The keyword arguments of `identify` that describe the environment's logs.
        log_columns: The header of a log.
        action_count: The number of actions if the action is one discrete choice, else None.
    """

    log_options: dict[str, Any]
    log_columns: list[str]
    action_count: int | None

    def resolve_config(self, config: ArrayLike | None) -> list[float]:
        """See `EnvironmentBackend`. None stands for the default configuration."""
        return self.config.resolve_values(config).tolist()

    def sample_config(self, rng: np.random.Generator) -> list[float]:
        """See `EnvironmentBackend`."""
        return search.round_config(rng.uniform(self.config.low, self.config.high), self.config).tolist()

    def create_collector(
        self, uses: Names | None, episode_count: int, rng: np.random.Generator
    ) -> Callable[[FloatArray], Data]:
        """Return a function that adapts an agent to a configuration and logs `episode_count` episodes.

        Raises:
            InputError: If `uses`, the features that a simulated agent observes, does not suit the backend.
        """

    def create_return_estimator(
        self, uses: Names | None, rng: np.random.Generator
    ) -> Callable[[FloatArray], FloatArray]:
        """Return a function that estimates the mean return of an agent adapted to each configuration.

        The function maps shape (config_count, config_size) to shape (config_count,).
        """

    def draw_environment(self, axes: Axes, config: FloatArray) -> bool:
        """Draw the environment under `config`, and return whether it has an image."""


@runtime_checkable
class BackendProvider(Protocol):
    """An environment description, such as a `GymTask`, that supplies its own backend."""

    def create_backend(self) -> ConfigurableBackend:
        """Return the backend of this environment."""
