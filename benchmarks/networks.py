"""The family-wise error rate (FWER) and the power on nonlinear agents, with `--policy neural` and `auto`.

    python -m benchmarks.networks [--runs 200] [--seed 0] [--only TEXT]

An agent's runs have 5, 10 or 30 features, with correlation 0, 0.5 or 0.9 and autocorrelation 0 or 0.9. Half
have a continuous action, and the rest 2 or 3 discrete actions. Of 50 runs, 38 have 1,000 decisions, 8 have
5,000, 3 have 20,000 and 1 has 100,000. Agents with autocorrelated noise or a proxy are limited to 5,000, and
the second table pools the other agents by size. "Strong" is the power for x0 and x1, and "weak" that for x2.
The exit status is 1 if a FWER is significantly above 5%.
"""

from collections import defaultdict
from itertools import repeat

import numpy as np

import polspace
from benchmarks.harness import (
    create_executor,
    create_parser,
    format_label,
    format_percentage,
    format_rate,
    get_run_seeds,
    is_rate_above_alpha,
    print_header,
    print_row,
)
from tests.support.nonlinear_agents import NONLINEAR_AGENTS, USED_FEATURES
from tests.support.seeds import derive_seed

ROW_COUNTS = [100_000] + [20_000] * 3 + [5000] * 8 + [1000] * 38
COLUMNS = ("FWER, neural", "FWER, auto", "strong, neural", "weak, neural", "strong, auto", "weak, auto")


def run_agent(agent, seed, row_count):
    """Return, for `neural` and for `auto`, whether there is a false positive and x0, x1, x2 are detected."""
    rng = np.random.default_rng(derive_seed(agent.name, seed))
    table = agent.generate_table(rng, rng.choice([5, 10, 30]), row_count, rng.choice([0, 0, 2, 3]))
    auto_result = neural_result = polspace.identify(table, action="action", episode="episode")
    if auto_result.policy != "neural":
        neural_result = polspace.identify(table, action="action", episode="episode", policy="neural")
    return [
        [bool(set(result.used) - USED_FEATURES), *(name in result.used for name in sorted(USED_FEATURES))]
        for result in (neural_result, auto_result)
    ]


def report_outcomes(label, outcomes):
    """Print a row for a list of results of `run_agent`, and return whether both error rates passed."""
    by_policy = np.swapaxes(outcomes, 0, 1)
    false_positives = by_policy[:, :, 0]
    has_failed = any(map(is_rate_above_alpha, false_positives))
    powers = [format_percentage(runs[:, columns]) for runs in by_policy for columns in (slice(1, 3), 3)]
    print_row(format_label(label, has_failed), *map(format_rate, false_positives), *powers)
    return not has_failed


def main():
    parser = create_parser(__doc__, default_run_count=200)
    parser.add_argument("--only", default="", help="run the agents whose name contains this text")
    args = parser.parse_args()
    seeds = get_run_seeds(args)
    print_header("agent", *COLUMNS)
    all_passed, outcomes_by_size = True, defaultdict(list)
    with create_executor() as executor:
        for agent in (agent for agent in NONLINEAR_AGENTS if args.only in agent.name):
            is_pooled = not agent.proxy_kind and agent.noise != "sticky"
            max_row_count = max(ROW_COUNTS) if is_pooled else 5000
            row_counts = np.minimum(np.resize(ROW_COUNTS, args.runs), max_row_count).tolist()
            outcomes = list(executor.map(run_agent, repeat(agent), seeds, row_counts))
            all_passed &= report_outcomes(agent.name, outcomes)
            if is_pooled:
                for row_count, outcome in zip(row_counts, outcomes, strict=True):
                    outcomes_by_size[row_count].append(outcome)
    print()
    print_header("decisions", *COLUMNS)
    for row_count in sorted(outcomes_by_size):
        all_passed &= report_outcomes(f"{row_count:,}", outcomes_by_size[row_count])
    raise SystemExit(0 if all_passed else 1)


if __name__ == "__main__":
    main()
