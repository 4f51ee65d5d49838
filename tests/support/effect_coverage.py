"""One Monte Carlo run for the coverage of the effect sizes' 95% confidence intervals."""

import numpy as np
from scipy.special import softmax

import polspace
from tests.support.simulated_log import BINARY_INFORMATION, SimulatedLog

CHECKED_FEATURES = ("strong", "weak", "offset")
COVERAGE_AGENTS = ("Gaussian", "Gaussian, AR(0.8) noise", "Gaussian, episode bias", "2 actions", "4 actions")


def simulate_known_effects(log, agent_name):
    """Add the agent's actions to `log`, and return the true effect sizes of `CHECKED_FEATURES`."""
    features = np.array([log[name] for name in ("strong", "weak", "weak_iid")])
    if agent_name.startswith("Gaussian"):
        predictor = log.compute_predictor()
        noises = {"Gaussian": log.sample_normal(), "Gaussian, AR(0.8) noise": log.sample_ar1(0.8)}
        noise = noises.get(agent_name)
        if noise is None:
            noise = 0.7 * (log.sample_per_episode() + log.sample_normal())
        log.set_action(predictor + noise)
        slopes = np.abs(np.linalg.lstsq(features.T, predictor)[0]) / log["action"].std()
    else:
        if agent_name == "4 actions":
            logits = log.sample_logits(4)
        else:
            logits = np.outer(log.compute_predictor(BINARY_INFORMATION), [0, 1])
        log.sample_softmax_action(logits)
        probabilities = softmax(logits, axis=1)
        mean_jacobian = (np.diag(probabilities.sum(axis=0)) - probabilities.T @ probabilities) / log.row_count
        slopes = np.linalg.norm(np.linalg.lstsq(features.T, logits)[0] @ mean_jacobian, axis=1) / 2**0.5
    return [*(slopes * features.std(axis=1))[:2], 0.0]


def check_effect_coverage(agent_name, seed, sample_size, policy="auto"):
    """Return whether the interval of each of `CHECKED_FEATURES` contains its true effect size.

    `sample_size` is a pair (row_count, episode_count).
    """
    log = SimulatedLog(np.random.default_rng(seed), *sample_size)
    true_effects = simulate_known_effects(log, agent_name)
    table, options = log.get_identify_arguments()
    result = polspace.identify(table, policy=policy, **options)
    intervals = [result[name].effect_interval for name in CHECKED_FEATURES]
    return [low <= effect <= high for effect, (low, high) in zip(true_effects, intervals, strict=True)]
