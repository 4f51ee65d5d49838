"""The time of training, simulation and task selection on JAX's default device, excluding compilation.

python -m benchmarks.accelerator [--agents 256]
JAX_PLATFORMS=cpu python -m benchmarks.accelerator    # the same machine without its accelerator
"""

import argparse
from functools import partial

import jax
import numpy as np

import polspace
from benchmarks.harness import (
    print_header,
    print_row,
)
from benchmarks.timing import measure_best_of
from polspace.design import backend
from polspace.envs.builtin import BUILTIN_ENVIRONMENTS

EPISODE_COUNT = 20_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=256)
    agent_count, rng = parser.parse_args().agents, np.random.default_rng(0)
    print_header(
        jax.devices()[0].device_kind,
        "one training",
        f"per agent in a batch of {agent_count}",
        f"`simulate`, {EPISODE_COUNT:,} episodes",
        "`choose_task`",
    )
    for name in BUILTIN_ENVIRONMENTS:
        simulator, durations = backend.resolve_simulator(name), []
        for batch_size in (1, agent_count):
            feature_masks = rng.random((batch_size, len(simulator.env.features))) < 0.5
            configs = np.tile(simulator.env.config.default, (batch_size, 1))
            durations.append(
                measure_best_of(2, partial(simulator.train_policies, feature_masks, configs, rng))
                / batch_size
            )
        durations.append(
            measure_best_of(2, partial(polspace.simulate, name, uses="*", episodes=EPISODE_COUNT))
        )
        durations.append(measure_best_of(2, partial(polspace.choose_task, name, uses="*")))
        print_row(name, *(f"{1000 * seconds:,.1f} ms" for seconds in durations))


if __name__ == "__main__":
    main()
