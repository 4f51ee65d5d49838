"""The `random` strategy, a baseline."""

import numpy as np

from polspace.design.protocols import EnvironmentBackend
from polspace.design.state import Proposal, StudyState


class RandomStrategy:
    """Draws each configuration uniformly, and never stops early."""

    def propose_config(
        self, state: StudyState, backend: EnvironmentBackend, rng: np.random.Generator
    ) -> Proposal:
        """See `Strategy`."""
        return Proposal(backend.sample_config(rng), state.undetected_features)
