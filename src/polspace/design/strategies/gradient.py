"""The `gradient` strategy, published by Metelli, Manneschi and Restelli (2022)."""

import numpy as np

from polspace.design.protocols import EnvironmentBackend
from polspace.design.state import Proposal, StudyState

MAX_ATTEMPT_COUNT = 3
"""The number of rounds after which an undetected feature is no longer targeted."""


class GradientStrategy:
    """Targets one undetected feature at a time, and maximises the policy gradient on its weights."""

    def propose_config(
        self, state: StudyState, backend: EnvironmentBackend, rng: np.random.Generator
    ) -> Proposal | None:
        """See `Strategy`."""
        for feature in state.undetected_features:
            if count_attempts(state, feature) < MAX_ATTEMPT_COUNT:
                return Proposal(backend.maximize_gradient(state, feature, rng), [feature])
        return None


def count_attempts(state: StudyState, feature: str) -> int:
    """Count the rounds, excluding the initial one, whose first target was `feature`."""
    return sum(proposal.targets[:1] == [feature] for proposal in state.proposals[1:])
