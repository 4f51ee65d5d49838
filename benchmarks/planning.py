"""The power of the default test at the episode count that `plan` returns for a target power of 80%.

    python -m benchmarks.planning [--runs 300] [--seed 0]

Each run simulates a pilot of 30 episodes of 50 decisions, in which the agent uses two of five features. It
then simulates the planned number of episodes, from an agent on which a third feature has the planned effect.
"""

from itertools import repeat

import numpy as np

from benchmarks.harness import (
    create_executor,
    create_parser,
    format_rate,
    get_run_seeds,
    print_header,
    print_row,
)
from tests.support.planned_power import PLANNING_AGENTS, run_planned_study


def main():
    seeds = get_run_seeds(create_parser(__doc__, default_run_count=300).parse_args())
    print_header("agent", "episodes planned, median", "power")
    with create_executor() as executor:
        for name in PLANNING_AGENTS:
            episode_counts, detections = zip(
                *executor.map(run_planned_study, repeat(name), seeds), strict=True
            )
            print_row(name, f"{np.median(episode_counts):.0f}", format_rate(detections))


if __name__ == "__main__":
    main()
