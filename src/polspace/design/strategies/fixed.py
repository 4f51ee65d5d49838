"""The `fixed` strategy, a baseline."""

import numpy as np

from polspace.design.protocols import EnvironmentBackend
from polspace.design.state import Proposal, StudyState


class FixedStrategy:
    """Repeats the first round's configuration, and never stops early."""

    def propose_config(
        self, state: StudyState, backend: EnvironmentBackend, rng: np.random.Generator
    ) -> Proposal:
        """See `Strategy`."""
        return Proposal(state.proposals[0].config, state.undetected_features)
