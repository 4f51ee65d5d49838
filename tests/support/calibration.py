"""One Monte Carlo run for the family-wise error rate and the power of a test on a scenario."""

from typing import NamedTuple

import polspace
from tests.support.scenarios import SCENARIOS
from tests.support.seeds import derive_seed

SAMPLE_SIZES = [
    (max(row_count, 2 * episode_count), episode_count)
    for row_count in (5000, *[300] * 7)
    for episode_count in (1, 3, 10, 50, 200)
]
"""Pairs (row_count, episode_count). Short logs are repeated so that they make up seven runs in eight."""
MANY_EPISODE_SIZES = sorted({size for size in SAMPLE_SIZES if size[1] >= 50})


class CalibrationOutcome(NamedTuple):
    has_false_positive: bool
    is_weak_feature_detected: bool
    is_neural_policy: bool


def run_calibration(scenario_name, seed, sample_size, tests=("robust", "wilks")):
    """Simulate one log of `sample_size`, and return a `CalibrationOutcome` for each of `tests`."""
    log = SCENARIOS[scenario_name].generate_log(derive_seed(scenario_name, seed), *sample_size)
    table, options = log.get_identify_arguments()
    results = [polspace.identify(table, test=test, **options) for test in tests]
    return [
        CalibrationOutcome(
            bool(set(result.used) - log.used_features), "weak" in result.used, result.policy == "neural"
        )
        for result in results
    ]
