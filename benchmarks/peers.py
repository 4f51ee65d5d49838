"""polspace's neural test, compared with hidimstat's LOCO and CFI and scikit-learn's permutation importance.

    pip install hidimstat packaging
    python -m benchmarks.peers [--runs 200] [--seed 0] [--sizes 1000,2000]

Six features have correlation 0.5 and autocorrelation 0.9. The runs cycle through the noisy "network",
"product" and "size" agents, with a fixed weight for the weak feature. Each peer uses five folds of whole
episodes, hidimstat's default test over the folds, and a network of polspace's size. It is fitted by
scikit-learn's L-BFGS, which fits far better here than the default solver. The peers share those fits, and
each one's time includes them in full. Holm's correction is applied to all methods.

"Strong" and "weak" are powers. "Weak, size-adjusted" uses the threshold at which the method's family-wise
error rate (FWER) in these runs is 5%.
"""

import time
import warnings
from contextlib import redirect_stderr
from io import StringIO
from itertools import repeat

import numpy as np
from hidimstat import CFICV, LOCOCV
from hidimstat.statistical_tools import nadeau_bengio_ttest
from sklearn.inspection import permutation_importance
from sklearn.model_selection import KFold
from sklearn.neural_network import MLPRegressor

import polspace
from benchmarks.harness import (
    ALPHA,
    create_executor,
    create_parser,
    format_percentage,
    format_rate,
    get_run_seeds,
    print_header,
    print_row,
)
from polspace.inference.multiple_testing import adjust_p_values
from polspace.models.neural import choose_hidden_sizes
from tests.support.nonlinear_agents import NonlinearAgent

AGENTS = [NonlinearAgent(policy) for policy in ("network", "product", "size")]
METHODS = ("polspace", "LOCO", "CFI", "permutation")
FEATURE_COUNT = 6
WEAK_WEIGHT = 0.06
FOLDS = KFold(5)


def measure_cpu_time(function):
    """Return the result of `function()` and its CPU time in seconds."""
    start_time = time.process_time()
    return function(), time.process_time() - start_time


def run_methods(seed, row_count):
    """Return a row for each of `METHODS`: the features' unadjusted p-values, and then the CPU seconds."""
    rng = np.random.default_rng([row_count, *seed])
    agent = AGENTS[seed[1] % len(AGENTS)]
    table = agent.generate_table(rng, FEATURE_COUNT, row_count, 0, correlation=0.5, weak_weight=WEAK_WEIGHT)
    features, action = (
        np.column_stack([table[f"x{index}"] for index in range(FEATURE_COUNT)]),
        table["action"],
    )
    splits = list(FOLDS.split(features))

    def run_polspace():
        result = polspace.identify(features, action=action, episode=table["episode"], policy="neural")
        return [1.0 if feature.p_value is None else feature.p_value for feature in result.features]

    def fit_network(rows):
        return MLPRegressor(
            hidden_layer_sizes=choose_hidden_sizes(row_count),
            activation="tanh",
            solver="lbfgs",
            alpha=0.05,
            random_state=0,
        ).fit(features[rows], action[rows])

    def run_hidimstat(estimator_class, **options):
        estimator = estimator_class(models, FOLDS, **options)
        estimator.fit_importance(features, action)
        return estimator.pvalues_

    def run_permutation_importance():
        importances = [
            permutation_importance(model, features[rows], action[rows], random_state=0).importances_mean
            for model, (_, rows) in zip(models, splits, strict=True)
        ]
        return nadeau_bengio_ttest(
            np.transpose(importances), 0, test_frac=0.25, axis=1, alternative="greater"
        ).pvalue

    with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
        models, fit_seconds = measure_cpu_time(lambda: [fit_network(rows) for rows, _ in splits])
        outcomes = [
            measure_cpu_time(run_polspace),
            measure_cpu_time(lambda: run_hidimstat(LOCOCV)),
            measure_cpu_time(lambda: run_hidimstat(CFICV, random_state=0)),
            measure_cpu_time(run_permutation_importance),
        ]
    return [
        [*p_values, seconds if name == "polspace" else seconds + fit_seconds]
        for name, (p_values, seconds) in zip(METHODS, outcomes, strict=True)
    ]


def main():
    parser = create_parser(__doc__, default_run_count=200)
    parser.add_argument("--sizes", default="1000,2000")
    args = parser.parse_args()
    seeds = get_run_seeds(args)
    print_header(
        "decisions", "method", "FWER", "strong", "weak", "weak, size-adjusted", "seconds", "× polspace"
    )
    with create_executor() as executor:
        for row_count in map(int, args.sizes.split(",")):
            outcomes = np.array(list(executor.map(run_methods, seeds, repeat(row_count))))
            polspace_seconds = outcomes[:, 0, -1].mean()
            for name, runs in zip(METHODS, outcomes.swapaxes(0, 1), strict=True):
                p_values, seconds = runs[:, :FEATURE_COUNT], runs[:, -1].mean()
                is_rejected = np.array([adjust_p_values(row, "holm") <= ALPHA for row in p_values])
                size_adjusted_threshold = np.sort(p_values[:, 3:].min(axis=1))[args.runs // 20]
                print_row(
                    f"{row_count:,}",
                    name,
                    format_rate(is_rejected[:, 3:].any(axis=1)),
                    format_percentage(is_rejected[:, :2]),
                    format_rate(is_rejected[:, 2]),
                    format_rate(p_values[:, 2] < size_adjusted_threshold),
                    f"{seconds:.2f}",
                    f"{seconds / polspace_seconds:.1f}",
                )


if __name__ == "__main__":
    main()
