"""The coverage of the effect sizes' 95% confidence intervals, for a strong, a weak and an unused feature.

python -m benchmarks.effects [--runs 1000] [--seed 0] [--policy auto]
"""

from functools import partial

import numpy as np

from benchmarks.harness import (
    create_executor,
    create_parser,
    format_rate,
    get_run_seeds,
    print_header,
    print_row,
)
from tests.support.calibration import SAMPLE_SIZES
from tests.support.effect_coverage import COVERAGE_AGENTS, check_effect_coverage


def main():
    parser = create_parser(__doc__, default_run_count=1000)
    parser.add_argument("--policy", default="auto")
    args = parser.parse_args()
    seeds = get_run_seeds(args)
    run_sizes = [SAMPLE_SIZES[index % len(SAMPLE_SIZES)] for index in range(args.runs)]
    print_header("agent", "coverage, strong feature", "coverage, weak feature", "coverage, unused feature")
    with create_executor() as executor:
        for agent_name in COVERAGE_AGENTS:
            check_coverage = partial(check_effect_coverage, agent_name, policy=args.policy)
            is_covered = np.array(list(executor.map(check_coverage, seeds, run_sizes, chunksize=10)))
            print_row(agent_name, *map(format_rate, is_covered.T))


if __name__ == "__main__":
    main()
