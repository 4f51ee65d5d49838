"""The rejection rate of the report's test for time-varying weights.

    python -m benchmarks.drift [--runs 500] [--seed 0]

Half the runs have a binary action, and half a continuous one. Only the "learning" agent has a time-varying
weight, so its row is the power and the others are false positive rates. See tests/support/weight_drift.py.
"""

from itertools import repeat

from benchmarks.harness import (
    create_executor,
    create_parser,
    format_rate,
    get_run_seeds,
    print_header,
    print_row,
)
from tests.support.weight_drift import DRIFT_AGENTS, is_drift_detected

ROW_COUNTS = (250, 2000, 20_000)


def main():
    seeds = get_run_seeds(create_parser(__doc__, default_run_count=500).parse_args())
    print_header("agent", *(f"{row_count:,} decisions" for row_count in ROW_COUNTS))
    with create_executor() as executor:
        for agent_name in DRIFT_AGENTS:
            detections = [
                list(executor.map(is_drift_detected, repeat(agent_name), repeat(row_count), seeds))
                for row_count in ROW_COUNTS
            ]
            print_row(agent_name, *map(format_rate, detections))


if __name__ == "__main__":
    main()
