"""The family-wise error rate (FWER) and the power of the default test, compared with Wilks's test.

    python -m benchmarks.calibration [--runs 1000] [--seed 0] [--only TEXT] [--power]

A scenario's runs are divided evenly among 1, 3, 10, 50 and 200 episodes. Seven in eight have 300 decisions
(400 with 200 episodes), and the rest 5,000. With --power, only the well-specified scenarios run, with 50 and
200 episodes. The exit status is 1 if a FWER is significantly above 5%, or a power ratio is below 0.9.
"""

from itertools import repeat

import numpy as np

from benchmarks.harness import (
    create_executor,
    create_parser,
    format_label,
    format_percentage,
    format_rate,
    is_rate_above_alpha,
    print_header,
    print_row,
)
from tests.support.calibration import MANY_EPISODE_SIZES, SAMPLE_SIZES, CalibrationOutcome, run_calibration
from tests.support.scenarios import SCENARIOS

MIN_POWER_RATIO = 0.9


def run_scenario(executor, name, sample_sizes, args):
    """Return the outcomes of the default test and of Wilks's, and the row and episode counts of the runs.

    The counts, and each field of an outcome, are arrays of shape (args.runs,).
    """
    run_sizes = [sample_sizes[index % len(sample_sizes)] for index in range(args.runs)]
    seeds = [(args.seed, len(sample_sizes), index) for index in range(args.runs)]
    outcomes = np.array(list(executor.map(run_calibration, repeat(name), seeds, run_sizes, chunksize=10)))
    default, wilks = (CalibrationOutcome(*fields) for fields in outcomes.transpose(1, 2, 0))
    return default, wilks, *np.array(run_sizes).T


def report_error_rates(executor, names, args):
    """Print the FWER table, and return whether every scenario passed."""
    print_header(
        "scenario",
        "FWER, Wilks",
        "FWER, default",
        "highest FWER by episode count",
        "power, Wilks",
        "power, default",
        "network selected",
    )
    all_passed = True
    for name in names:
        default, wilks, _, episode_counts = run_scenario(executor, name, SAMPLE_SIZES, args)
        false_positives = default.has_false_positive
        rates = {
            count: false_positives[episode_counts == count].mean() for count in np.unique(episode_counts)
        }
        worst_episode_count = max(rates, key=rates.get)
        has_failed = is_rate_above_alpha(false_positives)
        all_passed &= not has_failed
        print_row(
            format_label(name, has_failed),
            format_percentage(wilks.has_false_positive),
            format_rate(false_positives),
            f"{100 * rates[worst_episode_count]:.1f} with {worst_episode_count}",
            format_percentage(wilks.is_weak_feature_detected),
            format_percentage(default.is_weak_feature_detected),
            format_percentage(default.is_neural_policy),
        )
    return all_passed


def report_power(executor, names, args):
    """Print the power table of the well-specified scenarios, and return whether every one passed."""
    print_header("scenario", "Wilks", "default", "ratio", "300 or 400 decisions", "5,000 decisions")
    all_passed = True
    for name in (name for name in names if SCENARIOS[name].is_well_specified):
        default, wilks, row_counts, _ = run_scenario(executor, name, MANY_EPISODE_SIZES, args)
        default_detections, wilks_detections = (
            default.is_weak_feature_detected,
            wilks.is_weak_feature_detected,
        )
        power_ratio = default_detections.sum() / wilks_detections.sum()
        # The delta method for a ratio of paired means.
        residuals = default_detections - power_ratio * wilks_detections
        half_width = 1.96 * np.std(residuals) / wilks_detections.mean() / args.runs**0.5
        all_passed &= power_ratio >= MIN_POWER_RATIO
        print_row(
            format_label(name, power_ratio < MIN_POWER_RATIO),
            format_rate(wilks_detections),
            format_rate(default_detections),
            f"{power_ratio:.3f} ± {half_width:.3f}",
            *(
                f"{default_detections[mask].sum() / wilks_detections[mask].sum():.2f}"
                for mask in (row_counts < 5000, row_counts == 5000)
            ),
        )
    return all_passed


def main():
    parser = create_parser(__doc__, default_run_count=1000)
    parser.add_argument("--only", default="", help="run the scenarios whose name contains this text")
    parser.add_argument("--power", action="store_true")
    args = parser.parse_args()
    names = [name for name in SCENARIOS if args.only in name]
    report_table = report_power if args.power else report_error_rates
    with create_executor() as executor:
        all_passed = report_table(executor, names, args)
    raise SystemExit(0 if all_passed else 1)


if __name__ == "__main__":
    main()
