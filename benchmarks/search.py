"""The accuracy and the fit count of the combinatorial rule, on 40 features and 10,000 decisions.

    python -m benchmarks.search [--runs 100] [--seed 0]

Three used features each have an aliased column, so there are exactly eight minimal sets.
"""

from itertools import product, repeat

import numpy as np

from benchmarks.harness import (
    create_executor,
    create_parser,
    format_rate,
    get_run_seeds,
    print_header,
    print_row,
)
from tests.support.aliased_features import EXPECTED_MINIMAL_SETS, identify_aliased_features


def main():
    seeds = get_run_seeds(create_parser(__doc__, default_run_count=100).parse_args())
    print_header("policy", "test", "exactly the 8 sets", "complete", "median fits", "maximum fits")
    with create_executor() as executor:
        for action_count, test in product((0, 3), ("wilks", "robust")):
            results = list(executor.map(identify_aliased_features, repeat(action_count), repeat(test), seeds))
            fit_counts = [result.fits for result in results]
            print_row(
                results[0].policy,
                test,
                format_rate([result.sets == EXPECTED_MINIMAL_SETS for result in results]),
                sum(result.complete for result in results),
                f"{np.median(fit_counts):.0f}",
                max(fit_counts),
            )


if __name__ == "__main__":
    main()
