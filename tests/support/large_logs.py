"""One Monte Carlo run of the approximations for large logs, on the scenarios most prone to false positives.

There are three kinds of log:

    long    40,000 decisions, with the row limit lowered so that the subsample has 2,000
    medium  40,000 decisions in memory, where strong features are accepted early on a subsample
    wide    2,000 decisions, with 72 more features

In a scenario named "faint", the confounding is significant in the whole log but hardly in the subsample.
"""

from unittest import mock

import numpy as np

import polspace
from polspace.data import chunked
from tests.support.scenarios import SCENARIOS, compute_quadratic_term
from tests.support.seeds import derive_seed
from tests.support.simulated_log import SimulatedLog

LOG_KINDS = ("long", "medium", "wide")
EPISODE_COUNTS = (1, 10, 200, 1000)


def simulate_weak_quadratic_with_proxy(log):
    quadratic_term = compute_quadratic_term(log)
    log.set_action(log.compute_predictor() + 8 / log.row_count**0.5 * quadratic_term + log.sample_normal())
    log.set_proxy(quadratic_term)


def simulate_weak_autocorrelation(log):
    log.set_action(log.compute_predictor() + log.sample_ar1(12 / log.row_count**0.5))
    log.add_action_feedback()


def simulate_quadratic_with_episode_bias(log):
    predictor = log.compute_predictor() + compute_quadratic_term(log)
    log.set_action(predictor + 0.7 * log.sample_per_episode() + 0.7 * log.sample_normal())
    log.add_action_feedback()


STANDARD_SCENARIO_NAMES = [
    "2 actions, model right",
    "wandering bias, slow inputs",
    "AR(2) noise, loop",
    "2 actions, fading bias, loop",
    "episode bias, loop",
    "uses x², proxy 99.5% the same",
]
LARGE_LOG_SCENARIOS = {name: SCENARIOS[name].simulate for name in STANDARD_SCENARIO_NAMES} | {
    "faint x², proxy": simulate_weak_quadratic_with_proxy,
    "faint AR noise, loop": simulate_weak_autocorrelation,
    "uses x², episode bias, loop": simulate_quadratic_with_episode_bias,
}


def run_large_log(scenario_name, log_kind, seed):
    """Return whether there is a false positive, and whether `weak_iid` is detected.

    `seed` is a pair (base_seed, run_index), and the run index also selects one of `EPISODE_COUNTS`.
    """
    rng = np.random.default_rng(derive_seed(scenario_name, seed))
    episode_count = EPISODE_COUNTS[seed[1] % len(EPISODE_COUNTS)]
    log = SimulatedLog(rng, 2000 if log_kind == "wide" else 40_000, episode_count)
    LARGE_LOG_SCENARIOS[scenario_name](log)
    if log_kind == "wide":
        log.table |= {f"extra_{index}": log.sample_ar1(0.8 * (index % 2)) for index in range(72)}
    table, options = log.get_identify_arguments()
    max_row_count = 8000 if log_kind == "long" else chunked.MAX_ROW_COUNT
    with mock.patch.multiple(chunked, MAX_ROW_COUNT=max_row_count, SAMPLE_BLOCK_COUNT=4):
        detected_features = set(polspace.identify(table, **options).used)
    return bool(detected_features - log.used_features), "weak_iid" in detected_features
