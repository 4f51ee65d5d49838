"""The `cloning` experiment: parameter error on the grid, and return under causal confusion."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from scipy import special

from polspace.api import identify
from polspace.applications.cloning import clone
from polspace.data.dataset import FloatArray
from polspace.design import backend, probing
from polspace.envs.simulation.agent import SimulatedAgent
from polspace.envs.simulation.simulator import Log
from polspace.errors import InputError
from polspace.experiments.agents import sample_agent
from polspace.experiments.experiment import Experiment, Measurement, draw_seed
from polspace.models.components import CONSTANT
from polspace.results import Identification

EPISODE_COUNTS = (10, 30, 100, 300, 1000, 3000)
LOG_OPTIONS: dict[str, Any] = {"action": "action", "episode": "episode", "policy": "softmax"}
PROXY_COUNT = 6
PROXY_CORRELATION = 0.9
"""The correlation of each proxy feature with the expert's log-odds."""
TEST_TRIAL_COUNT = 20_000

type WeightMap = dict[tuple[str, str], float]
"""The weight of each (column, action label), in the log-odds against action 0."""


def _build_weight_matrix(columns: list[str], action_count: int, weights: WeightMap) -> FloatArray:
    """Return a matrix (action_count - 1, len(columns)). An action that the log lacks has zero weights."""
    return np.array(
        [[weights.get((name, str(action)), 0.0) for name in columns] for action in range(1, action_count)]
    )


def _truncate_log(log: Log, episode_count: int) -> Log:
    return {name: column[log["episode"] < episode_count] for name, column in log.items()}


def _fit_maximum_likelihood(log: Any, **options: Any) -> WeightMap:
    result = identify(log, test="wilks", **LOG_OPTIONS, **options)
    assert isinstance(result, Identification)
    return {(estimate.column, str(estimate.action)): estimate.weight for estimate in result.weights}


def _fit_clone(log: Any, **options: Any) -> WeightMap:
    document = clone(log, **LOG_OPTIONS, **options).policy.document
    columns = [*(row["column"] for row in document["rows"]), CONSTANT]
    return {
        (column, str(action)): weight
        for action, slopes, intercept in zip(
            document["actions"][0]["labels"][1:], document["slopes"], document["constant"], strict=True
        )
        for column, weight in zip(columns, [*slopes, intercept], strict=True)
    }


def _measure_parameter_error(rng: np.random.Generator, quick: bool) -> Iterator[Measurement]:
    """Measure each estimator's Euclidean distance from the weights of a random agent on the grid."""
    simulator = backend.resolve_simulator("grid")
    features = list(simulator.env.features)
    used_features, initial_config = sample_agent("grid", rng)
    config = simulator.env.config.resolve_values(initial_config)
    episode_counts = EPISODE_COUNTS[1:3] if quick else EPISODE_COUNTS
    expert: Any = SimulatedAgent(simulator, used_features, 1, rng).train_policy(config)
    true_weights = np.asarray(expert.slopes[1:] - expert.slopes[0])
    full_log = simulator.record_episodes(expert, config, episode_counts[-1], rng)
    probed_features = probing.probe(
        "grid", uses=used_features, config=config, rounds=2 if quick else 3, seed=draw_seed(rng)
    ).used
    for episode_count in episode_counts:
        log = _truncate_log(full_log, episode_count)
        try:
            weights_by_method = {
                "maximum likelihood": _fit_maximum_likelihood(log),
                "ridge": _fit_clone(log, uses=features),
                "identified, fixed": _fit_clone(log),
                "identified, configured": _fit_clone(log, uses=probed_features),
            }
        except InputError:  # too few decisions for a policy with every feature
            continue
        for method, weights in weights_by_method.items():
            error = np.linalg.norm(_build_weight_matrix(features, 4, weights) - true_weights).item()
            yield Measurement("parameter error", method, episode_count, error)


def _measure_causal_confusion(rng: np.random.Generator, quick: bool) -> Iterator[Measurement]:
    """Measure the return of clones on the cue task, relative to the expert's.

    The training log has proxy features that correlate with the expert's log-odds. In the test trials the
    proxies are independent noise.
    """
    simulator = backend.resolve_simulator("cue-task")
    cue_names, config = list(simulator.env.features), simulator.env.config.resolve_values(None)
    expert = SimulatedAgent(simulator, cue_names[:3], 1, rng).train_policy(config)
    true_slopes, true_intercept = (np.asarray(weights[1] - weights[0]) for weights in expert)
    proxy_names = [f"display_{index}" for index in range(PROXY_COUNT)]
    features = [*cue_names, *proxy_names]
    correct_sign = rng.choice([-1.0, 1.0], TEST_TRIAL_COUNT)
    cue_noise = rng.normal(size=(len(cue_names), TEST_TRIAL_COUNT))
    test_cues = config[:, None] * correct_sign + np.sqrt(1 - config[:, None] ** 2) * cue_noise
    test_inputs = np.vstack([test_cues, rng.normal(size=(PROXY_COUNT, TEST_TRIAL_COUNT))])

    def compute_mean_reward(slopes: FloatArray, intercept: float, is_greedy: bool) -> float:
        correct_log_odds = correct_sign * (slopes @ test_inputs[: len(slopes)] + intercept)
        return float(np.mean(correct_log_odds > 0 if is_greedy else special.expit(correct_log_odds)))

    full_log = simulator.record_episodes(expert, config, EPISODE_COUNTS[4], rng)
    for episode_count, is_greedy in product(EPISODE_COUNTS[1 : 2 if quick else 5], (False, True)):
        log = _truncate_log(full_log, episode_count)
        cue_term = true_slopes @ [log[name] for name in cue_names]
        if is_greedy:
            log["action"] = (cue_term + true_intercept > 0).astype(int)
        noise = rng.normal(size=(PROXY_COUNT, len(cue_term)))
        proxies = PROXY_CORRELATION * cue_term / cue_term.std() + (1 - PROXY_CORRELATION**2) ** 0.5 * noise
        log |= dict(zip(proxy_names, proxies, strict=True))
        figure = f"share of a {'greedy' if is_greedy else 'sampling'} expert's return"
        expert_reward = compute_mean_reward(true_slopes, true_intercept.item(), is_greedy)
        # The proxies follow the action's column, so the timing check rejects them unless they are listed.
        weights_by_method = {
            "maximum likelihood": _fit_maximum_likelihood(log, features=features),
            "identified, fixed": _fit_clone(log, features=features),
        }
        for method, weights in weights_by_method.items():
            *slopes, intercept = _build_weight_matrix([*features, CONSTANT], 2, weights)[0]
            reward = compute_mean_reward(np.array(slopes), intercept, is_greedy)
            yield Measurement(figure, method, episode_count, reward / expert_reward)


def _run_once(rng: np.random.Generator, quick: bool) -> Iterator[Measurement]:
    yield from _measure_parameter_error(rng, quick)
    yield from _measure_causal_confusion(rng, quick)


_PUBLISHED_ERRORS = {
    "maximum likelihood": (13.6, 13.6, 11.4, 9.56, 7.14, 6.04),
    "ridge": (11.8, 10.9, 7.9, 6.45, 5.88, 5.45),
    "identified, fixed": (12.9, 12.3, 9.81, 7.21, 5.37, 4.78),
    "identified, configured": (11.3, 10.2, 8.23, 6.22, 5.79, 5.19),
}
CLONING = Experiment(
    25,
    _run_once,
    "episodes",
    {
        ("parameter error", method): dict(zip(EPISODE_COUNTS, errors, strict=True))
        for method, errors in _PUBLISHED_ERRORS.items()
    },
)
