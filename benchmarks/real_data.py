"""The family-wise error rate (FWER) over five placebo features added to each of five public data sets.

    POLSPACE_DATA=DIRECTORY python -m benchmarks.real_data [--runs 200] [--seed 0]

tests/support/real_data.py describes the placebos.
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
from tests.support.real_data import (
    PLACEBO_SOURCE_COLUMNS,
    is_placebo_detected,
    load_reference,
    run_identify_command,
)


def main():
    seeds = get_run_seeds(create_parser(__doc__, default_run_count=200).parse_args())
    print_header("data set", "used, without placebos", "placebo FWER, Wilks", "placebo FWER, default")
    with create_executor() as executor:
        for name in PLACEBO_SOURCE_COLUMNS:
            path, _, arguments = load_reference(f"{name}/reference.json")
            false_positives = [
                list(executor.map(is_placebo_detected, repeat(name), seeds, repeat(test)))
                for test in ("wilks", "robust")
            ]
            detected_features = executor.submit(run_identify_command, path, *arguments).result()["used"]
            feature_list = ", ".join(f"`{feature}`" for feature in detected_features)
            print_row(name, feature_list, *map(format_rate, false_positives))


if __name__ == "__main__":
    main()
