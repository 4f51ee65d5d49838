"""The family-wise error rate (FWER) and the power of the approximations for large logs.

    python -m benchmarks.large_logs [--runs 100] [--seed 0] [--only long|medium|wide]

Runs are divided evenly among 1, 10, 200 and 1,000 episodes. tests/support/large_logs.py describes the kinds
of log and the scenarios.
"""

from itertools import repeat

from benchmarks.harness import (
    create_executor,
    create_parser,
    format_percentage,
    format_rate,
    get_run_seeds,
    print_header,
    print_row,
)
from tests.support.large_logs import LARGE_LOG_SCENARIOS, LOG_KINDS, run_large_log


def main():
    parser = create_parser(__doc__, default_run_count=100)
    parser.add_argument("--only", choices=LOG_KINDS)
    args = parser.parse_args()
    log_kinds, seeds = [args.only] if args.only else LOG_KINDS, get_run_seeds(args)
    print_header("scenario", *(f"{metric}, {kind}" for kind in log_kinds for metric in ("FWER", "power")))
    with create_executor() as executor:
        for name in LARGE_LOG_SCENARIOS:
            cells = []
            for kind in log_kinds:
                outcomes = executor.map(run_large_log, repeat(name), repeat(kind), seeds)
                false_positives, detections = zip(*outcomes, strict=True)
                cells += [format_rate(false_positives), format_percentage(detections)]
            print_row(name, *cells)


if __name__ == "__main__":
    main()
