"""The configuration loop's backend for a table of candidate trials."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from polspace.design.state import Proposal, StudyState
from polspace.design.trial_table.selection import select_trials
from polspace.envs.base import Config
from polspace.errors import InputError
from polspace.io.trials import Trials


@dataclass(frozen=True)
class TrialTableBackend:
    """An `EnvironmentBackend` whose configuration is `trial_count` row numbers (from 1) of `trials`."""

    trials: Trials
    trial_count: int

    @property
    def features(self) -> Sequence[str]:
        return self.trials.feature_names

    @property
    def config(self) -> Config:
        first_rows = [1.0] * self.trial_count
        return Config(first_rows, first_rows, [float(self.trials.table.row_count)] * self.trial_count)

    def resolve_config(self, config: ArrayLike | None) -> list[float]:
        row_numbers = self.config.resolve_values(config)
        if not np.isin(row_numbers, self.trials.row_indices + 1).all():
            raise InputError("Each entry must be the number of a candidate row that has no missing value.")
        return row_numbers.astype(int).tolist()

    def sample_config(self, rng: np.random.Generator) -> list[float]:
        # No trial is repeated until all have been shown.
        return self.resolve_config(np.resize(rng.permutation(self.trials.row_indices + 1), self.trial_count))

    def maximize_information(self, state: StudyState, rng: np.random.Generator) -> Proposal | None:
        return select_trials(self.trials, self.trial_count, state, rng)

    def maximize_gradient(self, state: StudyState, feature: str, rng: np.random.Generator) -> list[float]:
        raise InputError("A table of `candidates` has no reward, and so no policy gradient.")
