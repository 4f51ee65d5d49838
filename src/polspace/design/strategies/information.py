"""The `information` strategy, which is the default."""

import numpy as np

from polspace.design.protocols import EnvironmentBackend
from polspace.design.state import Proposal, StudyState


class InformationStrategy:
    """Chooses the configuration that is expected to detect the most features, and stops if that is few.

    The prediction depends on what can be simulated, so each backend supplies it: `jax_backend.information`
    trains surrogate policies, `gym.design` runs one without training, and `trial_table.selection` computes
    the Fisher information of each trial.
    """

    def propose_config(
        self, state: StudyState, backend: EnvironmentBackend, rng: np.random.Generator
    ) -> Proposal | None:
        """See `Strategy`."""
        return backend.maximize_information(state, rng)
