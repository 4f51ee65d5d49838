"""One Monte Carlo run of the report's test for time-varying weights.

The agent uses two of three features, which have correlation 0.5 and autocorrelation 0.8. The "steady" agent
has constant weights, the "wandering" agent adds an AR(0.98) bias, and the "learning" agent doubles one weight
over the log.
"""

import numpy as np

import polspace
from tests.support.noise import sample_ar1

DRIFT_AGENTS = ("steady", "wandering", "learning")


def is_drift_detected(agent_name, row_count, seed):
    """Return whether any weight is reported to drift. The action is binary if `seed[-1]` is odd."""
    rng = np.random.default_rng(seed)
    features = (sample_ar1(rng, 0.8, (3, row_count)) + sample_ar1(rng, 0.8, row_count)) / 2**0.5
    weight = np.linspace(1, 2, row_count) if agent_name == "learning" else 1.5
    utility = weight * features[0] - features[1] + rng.logistic(size=row_count)
    if agent_name == "wandering":
        utility += sample_ar1(rng, 0.98, row_count)
    action = utility > 0 if seed[-1] % 2 else utility
    result = polspace.identify(features.T, action=action, episode=np.arange(row_count) // 25)
    plot_data = result.lazy_plot_data.value
    return bool(plot_data.drift and any(plot_data.drift.drifts))
