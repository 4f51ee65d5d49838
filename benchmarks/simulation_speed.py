"""The time of training and identification, compared with that of the code of the method's authors.

    python -m benchmarks.simulation_speed [--seed 0]

Their code took 12 s for a training on the grid and 39 s for an identification from 100 episodes, on one
core of the same kind of machine. polspace's times are medians over random agents, on one core, and exclude
compilation.
"""

import os
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import polspace
from benchmarks.harness import (
    create_parser,
    print_header,
    print_row,
)
from benchmarks.timing import measure_best_of
from polspace.design import backend
from polspace.envs.builtin import BUILTIN_ENVIRONMENTS

BASELINE_TRAINING_SECONDS = 12.0
BASELINE_IDENTIFICATION_SECONDS = 39.0
AGENT_COUNT = 15


def sample_used_features(env_name, rng):
    """Select each feature with probability ½, or the first feature if that selects none."""
    features = backend.resolve_simulator(env_name).env.features
    return [name for name in features if rng.random() < 0.5] or features[:1]


def report_training_times(rng):
    print_header("environment", "training, compiled", "steps per second, excluding padding", "speed-up")
    for name in BUILTIN_ENVIRONMENTS:
        simulator = backend.resolve_simulator(name)
        env, durations, episode_lengths = simulator.env, [], []
        for _ in range(AGENT_COUNT):
            used_features = sample_used_features(name, rng)
            feature_mask = np.isin(env.features, used_features)
            durations.append(
                measure_best_of(
                    3, partial(simulator.train_policies, [feature_mask], [env.config.default], rng)
                )
            )
            episode_lengths.append(len(polspace.simulate(name, uses=used_features).table["step"]) / 100)
        seconds = np.median(durations)
        step_count = env.learner.iterations * env.learner.episodes * np.mean(episode_lengths)
        speedup = f"{BASELINE_TRAINING_SECONDS / seconds:.0f}×" if name == "grid" else ""
        print_row(name, f"{1000 * seconds:.0f} ms", f"{step_count / seconds / 1e6:.1f} million", speedup)


def report_identification_times(rng):
    print_header("grid, 100 episodes", "median", "maximum", "speed-up")
    configs = [None, np.zeros(20)] * (AGENT_COUNT // 2 + 1)
    tables = [
        polspace.simulate("grid", uses=sample_used_features("grid", rng), config=config).table
        for config in configs
    ]
    for test in ("wilks", "robust"):
        durations = [
            measure_best_of(
                3, partial(polspace.identify, table, action="action", episode="episode", test=test)
            )
            for table in tables
        ]
        cells = [f"{1000 * seconds:.0f} ms" for seconds in (np.median(durations), max(durations))]
        print_row(test, *cells, f"{BASELINE_IDENTIFICATION_SECONDS / np.median(durations):,.0f}×")


def main():
    rng = np.random.default_rng(create_parser(__doc__).parse_args().seed)
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with threadpool_limits(1):
        report_training_times(rng)
        print()
        report_identification_times(rng)


if __name__ == "__main__":
    main()
