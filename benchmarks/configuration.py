"""The four configuration strategies on random agents, with 100 episodes a round and the default test.

    python -m benchmarks.configuration equal|longer|hidden [--envs grid,…] [--agents 50] [--seed 0]

equal   The false negative rate (FNR) and the family-wise error rate (FWER) with equal round budgets.
longer  The number of rounds that `random` and `gradient` need for a FNR of at most 2%.
hidden  The power for an observed feature that does not affect the return in the default configuration.

An agent observes each feature with probability ½. On the grids, each starts from a random configuration.
"""

from dataclasses import replace
from itertools import repeat

import numpy as np

import polspace
from benchmarks.harness import (
    create_executor,
    create_parser,
    format_rate,
    print_header,
    print_row,
)
from polspace.data.column_spec import ColumnSpec
from polspace.design import backend, loop
from polspace.design.state import StudyState
from polspace.design.strategies import resolve_strategy
from polspace.design.strategies.gradient import MAX_ATTEMPT_COUNT, count_attempts
from polspace.experiments import agents
from polspace.inference.config import Settings
from polspace.io.pipeline import load_single_dataset
from tests.support.seeds import derive_seed

STRATEGIES = ("information", "random", "gradient", "fixed")
ROUND_BUDGETS = {"grid": 3, "continuous-grid": 6, "minigolf": 3, "cue-task": 4, "car": 3}
HIDDEN_FEATURES = {"cue-task": ("cue_3", "cue_4", "cue_5"), "tests.support.boat:Boat": ("current", "swell")}
RANDOM_ROUND_BUDGET = 30
MAX_ROUND_COUNTS = {"grid": 49, "continuous-grid": 16}
"""The round at which a long study is truncated, to save time."""
TARGET_FALSE_NEGATIVE_RATE = 0.02


def get_environment_label(env):
    """Return the name that seeds the runs and labels the rows. It does not depend on the package path."""
    return env.rpartition(".")[2]


def sample_agent(env, seed):
    """Return a random agent's used features, its initial configuration, and a seed for its study."""
    rng = np.random.default_rng(derive_seed(get_environment_label(env), seed))
    used_features, initial_config = agents.sample_agent(env, rng)
    return set(used_features), initial_config, int(rng.integers(2**31))


def run_budgeted_study(env, strategy, seed):
    """Probe a random agent with the environment's round budget.

    Returns:
        The number of used features, the number of false negatives after each round, whether there is a false
        positive, and the number of rounds run.
    """
    used_features, initial_config, study_seed = sample_agent(env, seed)
    budget = ROUND_BUDGETS[env]
    result = polspace.probe(
        env, uses=used_features, strategy=strategy, rounds=budget, config=initial_config, seed=study_seed
    )
    detected_sets = [set(step.used) for step in result.rounds]
    detected_sets += detected_sets[-1:] * (budget - len(detected_sets))
    false_negative_counts = [len(used_features - detected) for detected in detected_sets]
    return (
        len(used_features),
        false_negative_counts,
        bool(detected_sets[-1] - used_features),
        len(result.rounds),
    )


def run_long_study(env, strategy, seed):
    """Probe a random agent, and evaluate every round budget from the one sequence of rounds.

    To save time, the study stops once there is no false negative, and each budget's rounds are pooled as if
    α were divided among those rounds only. Both approximations can only favour the strategy.

    Returns:
        The number of used features, the number of false negatives with a budget of 1, 2, … rounds, and the
        number of retrainings that the complete loop would need.
    """
    used_features, initial_config, study_seed = sample_agent(env, seed)
    env_backend, rng = backend.load_backend(env), np.random.default_rng(study_seed)
    column_spec, features = ColumnSpec(**env_backend.log_options), env_backend.features
    budget = 1 + MAX_ATTEMPT_COUNT * len(features) if strategy == "gradient" else RANDOM_ROUND_BUDGET

    def collect_dataset(config):
        log = polspace.simulate(env, uses=used_features, config=config, seed=int(rng.integers(2**31)))
        return load_single_dataset(log.table, column_spec)

    states = loop.run_rounds(
        StudyState(features, Settings(), budget),
        env_backend,
        resolve_strategy(strategy),
        collect_dataset,
        rng,
        initial_config=initial_config,
    )
    false_negative_counts = []
    for state in states:
        pooled_result = replace(state, max_round_count=state.round_count).pool_results()
        detected_features = {*state.used_features, *(pooled_result.used if pooled_result else ())}
        false_negative_counts.append(min([len(used_features - detected_features), *false_negative_counts]))
        if not false_negative_counts[-1] or len(false_negative_counts) == MAX_ROUND_COUNTS[env]:
            break
    round_count = len(false_negative_counts)
    remaining_attempts = sum(
        MAX_ATTEMPT_COUNT - count_attempts(state, name) for name in features if name not in detected_features
    )
    false_negative_counts += false_negative_counts[-1:] * (min(budget, MAX_ROUND_COUNTS[env]) - round_count)
    return len(used_features), false_negative_counts, round_count - 1 + remaining_attempts


def run_hidden_feature_study(env, strategy, seed):
    """Return whether one of `HIDDEN_FEATURES` is detected, and whether there is a false positive."""
    used_features, _, study_seed = sample_agent(env, seed)
    hidden_feature = HIDDEN_FEATURES[env][study_seed % len(HIDDEN_FEATURES[env])]
    used_features |= {hidden_feature}
    result = polspace.probe(env, uses=used_features, strategy=strategy, rounds=4, seed=study_seed)
    return hidden_feature in result.used, bool(set(result.used) - used_features)


def bootstrap_false_negative_rates(used_counts, false_negative_counts):
    """Return the FNR after each round, and 2,000 bootstrap replicates of it that resample the agents."""
    used_counts, false_negative_counts = np.array(used_counts), np.array(false_negative_counts)
    agent_count = len(used_counts)
    weights = np.random.default_rng(0).multinomial(agent_count, np.ones(agent_count) / agent_count, size=2000)
    rates = false_negative_counts.sum(axis=0) / used_counts.sum()
    return rates, weights @ false_negative_counts / (weights @ used_counts)[:, None]


def report_equal_budgets(executor, envs, seeds):
    print_header("environment", "rounds", "strategy", "FWER", "FNR", "FNR, by round", "mean rounds run")
    for env in envs or ROUND_BUDGETS:
        for strategy in STRATEGIES:
            outcomes = executor.map(run_budgeted_study, repeat(env), repeat(strategy), seeds)
            used_counts, false_negative_counts, false_positives, round_counts = zip(*outcomes, strict=True)
            rates, replicates = bootstrap_false_negative_rates(used_counts, false_negative_counts)
            low, high = 100 * np.quantile(replicates[:, -1], [0.025, 0.975])
            print_row(
                env,
                ROUND_BUDGETS[env],
                strategy,
                format_rate(false_positives),
                f"{100 * rates[-1]:.1f} ({low:.1f}–{high:.1f})",
                ", ".join(f"{100 * rate:.1f}" for rate in rates),
                f"{np.mean(round_counts):.1f}",
            )


def report_required_rounds(executor, envs, seeds):
    print_header(
        "environment", "strategy", "rounds for a FNR of 2%", "final FNR", "retrainings of a complete loop"
    )
    for env in envs or MAX_ROUND_COUNTS:
        for strategy in ("random", "gradient"):
            outcomes = executor.map(run_long_study, repeat(env), repeat(strategy), seeds)
            used_counts, false_negative_counts, retraining_counts = zip(*outcomes, strict=True)
            rates, replicates = bootstrap_false_negative_rates(used_counts, false_negative_counts)
            required_rounds = 1 + (np.vstack([rates, replicates]) > TARGET_FALSE_NEGATIVE_RATE).sum(axis=1)
            estimate, low, high = (
                count if count <= len(rates) else f"over {len(rates)}"
                for count in (
                    required_rounds[0],
                    *np.quantile(required_rounds[1:], [0.025, 0.975], method="nearest"),
                )
            )
            retrainings = f"{np.mean(retraining_counts):.0f}" if strategy == "gradient" else ""
            print_row(env, strategy, f"{estimate} ({low}–{high})", f"{100 * rates[-1]:.1f}", retrainings)


def report_hidden_feature_power(executor, envs, seeds):
    print_header("environment", "strategy", "power", "FWER")
    for env in envs or HIDDEN_FEATURES:
        for strategy in STRATEGIES:
            outcomes = executor.map(run_hidden_feature_study, repeat(env), repeat(strategy), seeds)
            detections, false_positives = zip(*outcomes, strict=True)
            print_row(
                get_environment_label(env), strategy, format_rate(detections), format_rate(false_positives)
            )


TABLES = {
    "equal": report_equal_budgets,
    "longer": report_required_rounds,
    "hidden": report_hidden_feature_power,
}


def main():
    parser = create_parser(__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--envs", type=lambda text: text.split(","))
    parser.add_argument("--agents", type=int, default=50)
    args = parser.parse_args()
    with create_executor() as executor:
        TABLES[args.table](executor, args.envs, [(args.seed, index) for index in range(args.agents)])


if __name__ == "__main__":
    main()
