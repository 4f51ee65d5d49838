"""The family-wise error rate (FWER) and the power of studies that select trials from a table of gambles.

    python -m benchmarks.trials [--runs 200] [--seed 0]

tests/support/gamble_study.py describes the simulated subject, who uses only the column `value`.
"""

from benchmarks.harness import (
    create_executor,
    create_parser,
    format_rate,
    get_run_seeds,
    print_header,
    print_row,
)
from tests.support.gamble_study import run_gamble_study


def main():
    args = create_parser(__doc__, default_run_count=200).parse_args()
    with create_executor() as executor:
        detected_sets = list(executor.map(run_gamble_study, get_run_seeds(args)))
    print_header("FWER", "power")
    print_row(
        format_rate([bool(detected - {"value"}) for detected in detected_sets]),
        format_rate(["value" in detected for detected in detected_sets]),
    )


if __name__ == "__main__":
    main()
