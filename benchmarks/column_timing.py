"""Rates of false "used" and of needless stops that the timing of columns causes, without `features`.

    POLSPACE_DATA=DIRECTORY python -m benchmarks.column_timing [--runs N] [--part tables|simulation]

The post-decision columns are those that the tables' README names, and otherwise model-labelled.
"""

import argparse
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import polspace
from polspace.errors import InputError

type Table = dict[str, Any]

ROW_COUNT = 400
_MODES = {1: "TRAIN", 2: "SM", 3: "CAR"}
_SWISSMETRO = {
    "available": {label: f"{mode}_AV" for label, mode in _MODES.items()},
    "per_action": {
        name: {label: f"{mode}_{suffix}" for label, mode in _MODES.items()}
        for name, suffix in [("time", "TT"), ("cost", "CO")]
    },
}
# Each entry: a path below POLSPACE_DATA, the options that describe the table, and its post-decision columns.
TABLES: list[tuple[str, dict[str, Any], str]] = [
    ("rat/rat.csv.gz", {"action": "y", "episode": "day"}, "answer correct"),
    ("gambles/gambles.csv", {"action": "gamble", "episode": "subjID"}, "outcome"),
    ("gambles/gambles.csv", {"action": "gamble", "by": "subjID"}, "outcome"),
    ("swissmetro/swissmetro.csv", {"action": "CHOICE", "episode": "ID", **_SWISSMETRO}, ""),
    ("cartpole/cartpole.csv.gz", {"action": "action", "episode": "episode"}, "reward"),
    ("pendulum/pendulum.csv.gz", {"action": "action", "episode": "episode"}, "reward"),
    ("two-step/two_step.csv", {"action": "choice", "episode": "subject"}, "stay common reward"),
    ("two-step/two_step.csv", {"action": "stay", "episode": "subject"}, "choice common reward"),
    ("bandit/bandit.csv", {"action": "choice", "episode": "subject"}, "side reward"),
    ("mixed-gambles/gambles.csv", {"action": "accept", "episode": "subject"}, ""),
    ("mixed-gambles/events.tsv", {"action": "respcat"}, "respnum response_time"),
    ("mixed-gambles/events.tsv", {"action": "respcat", "missing": {"respcat": -1}}, "respnum response_time"),
    (
        "conjoint/immigration.csv.gz",
        {"action": "ChosenImmigrant", "long": "contest_no,profile", "episode": "CaseID"},
        "",
    ),
    *(
        (
            f"open-bandit/{name}_men.csv.gz",
            # With the 34 sparse affinity columns, one analysis takes over 20 minutes.
            {"action": "item_id", "ignore": "user-item*"},
            "click propensity_score",
        )
        for name in ("random", "bts")
    ),
    *(
        (f"{task}/{kind}.parquet", {"action": "action_*", "episode": "episode"}, "")
        for task in ("hopper", "cheetah")
        for kind in ("sampled", "deterministic")
    ),
]


def run_identify(data: Any, options: dict[str, Any]) -> list[str] | InputError:
    """Return the features that any subject uses, or the error of the timing check."""
    try:
        result = polspace.identify(data, **options)
    except InputError as error:
        if "may follow the decision" not in str(error):
            raise
        return error
    subjects = result.results.values() if isinstance(result, polspace.Identifications) else [result]
    return list(dict.fromkeys(name for subject in subjects for name in subject.used))


def measure_tables(data_directory: Path, path_filter: str, test: str | None) -> None:
    """Print the outcome on each public table whose path matches the regex `path_filter`, and the totals."""
    counts: Counter[str] = Counter()
    for path, options, post_decision_columns in (
        entry for entry in TABLES if re.search(path_filter, entry[0])
    ):
        outcome = run_identify(data_directory / path, options if test is None else options | {"test": test})
        if isinstance(outcome, InputError):
            label = "stopped" if post_decision_columns else "stopped with no post-decision column"
        else:
            label = (
                "POST-DECISION COLUMN USED" if set(outcome) & set(post_decision_columns.split()) else "result"
            )
        counts[label] += 1
        print(f"{path} ({options['action']}): {label}: {outcome}", flush=True)
    print(dict(counts))


def generate_layouts(rng: np.random.Generator) -> Iterator[tuple[str, Table, str | None]]:
    """Yield each layout's name, its table, and the column that must not be used, if any.

    The agent uses `cue`, or the column that takes its values. `proxy` has a correlation of 0.7 with it.
    """
    cue, noise, extra, jitter = rng.normal(size=(4, ROW_COUNT))
    proxy = (cue + extra) / np.sqrt(2)
    utility = 1.5 * cue + rng.logistic(size=ROW_COUNT)
    choice, trial = (utility > 0).astype(int), np.arange(ROW_COUNT)
    inputs, action = {"cue": cue, "noise": noise}, {"choice": choice}
    consequence, rating = choice + jitter, np.digitize(utility, [-1.5, 0, 1.5])
    level, layout = cue.round(), (noise > 0).astype(int)

    yield "consequence after the action", inputs | action | {"z": consequence}, "z"
    yield "weak consequence after the action", inputs | action | {"z": 0.3 * choice + jitter}, "z"
    yield "consequence of a continuous action", inputs | {"choice": utility, "z": utility + jitter}, "z"
    yield "finer response coding before the action", inputs | {"z": rating} | action, "z"
    yield "side, given the layout", {"layout": layout, "cue": cue, "z": choice ^ layout} | action, "z"
    yield "action first, consequence named `gain`", action | inputs | {"gain": consequence}, "gain"
    yield "action first, consequence with a neutral name", action | inputs | {"z": consequence}, "z"
    yield "consequence with a neutral name before the action", inputs | {"z": consequence} | action, "z"
    yield "input named `reward` before the action", {"reward": cue, "proxy": proxy} | action, "proxy"
    yield "action first, input named `latency`", action | {"latency": cue, "proxy": proxy}, "proxy"
    yield "input named `reward` after the action", {"proxy": proxy} | action | {"reward": cue}, "proxy"
    yield "`rewardVolume` before the action", inputs | {"rewardVolume": consequence} | action, "rewardVolume"
    relabelled_outcome = {"feedback": consequence > 0.5, "z": 1.5 * (consequence > 0.5)}
    yield "relabelled outcome before the action", inputs | relabelled_outcome | action, "z"
    yield "member of `infos` before the action", inputs | {"infos.z": consequence} | action, "infos.z"
    observation = {"obs": np.column_stack([cue, noise])}
    yield "alphabetical, consequence beside `obs`", action | observation | {"z": consequence}, "z"
    state = np.append(0, consequence[:-1])
    transition = {"state": state, "cue": cue, "z": consequence}
    yield "next observation with a neutral name before the action", transition | action, "z"
    gain, loss = rng.integers(10, 41, ROW_COUNT), rng.integers(5, 21, ROW_COUNT)
    accept = {"choice": 0.3 * gain - 0.6 * loss + rng.logistic(size=ROW_COUNT) > 0}
    payoff = {"gain": gain * accept["choice"], "loss": loss}
    yield "realised `gain` before the action", payoff | accept, "gain"
    yield "action first, realised `gain`", accept | payoff, "gain"
    error = {"choice": utility, "cue": cue, "loss": utility - 1.5 * cue + jitter}
    yield "continuous action first, its error named `loss`", error, "loss"

    yield "inputs, action", inputs | action, None
    yield "trial, action, inputs", {"trial": trial} | action | inputs, None
    yield "RL log", inputs | action | {"reward": consequence, "next_cue": cue + choice}, None
    yield "action first, then inputs and `reward`", action | inputs | {"reward": consequence}, None
    yield "unrelated `rt` before the action", inputs | {"rt": np.exp(jitter)} | action, None
    yield "unused input after the action", inputs | action | {"z": jitter}, None
    blocks = trial // 40 % 2
    yield "used block label after the action", inputs | {"choice": utility > blocks, "z": blocks}, None
    yield "threshold agent, correlated inputs", {"cue": cue, "proxy": proxy, "choice": cue > 0}, None
    yield "threshold on a discrete input", {"cue": level, "noise": noise, "choice": level > 0}, None
    yield "the same, correlated inputs", {"cue": level, "proxy": proxy, "choice": level > 0}, None
    yield "used input after the action", {"noise": noise} | action | {"cue": cue}, None
    target = cue > 0
    accurate_choice = {"choice": target ^ (rng.uniform(size=ROW_COUNT) < 0.03)}
    valid_cue = target ^ (rng.uniform(size=ROW_COUNT) < 0.25)
    yield "Posner task, 97% correct", {"cue": valid_cue, "target": target} | accurate_choice, None
    stroop_inputs = {"word": layout, "ink": target, "corrAns": np.where(target, "f", "j")}
    yield "Stroop task with `corrAns`, 97% correct", stroop_inputs | accurate_choice, None
    offers = {"gain": gain, "loss": loss}
    yield "action, `gain`, `loss`", accept | offers, None
    sharp_choice = {"choice": 2 * (gain - 25) + rng.logistic(size=ROW_COUNT) > 0}
    yield "`gain`, `loss`, nearly deterministic action", offers | sharp_choice, None
    rewarded = inputs | action | {"reward": cue + consequence}
    yield "`reward` that depends on an input and the action", rewarded, None
    yield "the same, with `terminated`", rewarded | {"terminated": trial % 50 == 49}, None
    yield "`reward` that nearly equals an input", inputs | action | {"reward": cue + jitter / 10}, None
    yield "`reward` that only one action earns", inputs | action | {"reward": choice * target}, None
    yield "alphabetical RL log", action | observation | {"reward": consequence}, None
    for correlation in (0.0, 0.3, 0.7):
        partner = correlation * cue + np.sqrt(1 - correlation**2) * extra
        joint_choice = {"choice": utility + 1.5 * partner > 0}
        table = joint_choice | {"cue": cue, "partner": partner}
        yield f"action first, two used inputs with correlation {correlation}", table, None
    yield "input named `reward_size`", {"reward_size": cue, "noise": noise} | action, None


def measure_simulation(run_count: int) -> None:
    """Print each layout's rates of stops and of false "used", with 95% Wilson intervals."""
    stop_counts: Counter[str] = Counter()
    false_counts: Counter[str] = Counter()
    forbidden_columns = {}
    for seed in range(run_count):
        for name, table, forbidden in generate_layouts(np.random.default_rng(seed)):
            forbidden_columns[name] = forbidden
            outcome = run_identify(table, {"action": "choice"})
            stop_counts[name] += isinstance(outcome, InputError)
            false_counts[name] += not isinstance(outcome, InputError) and forbidden in outcome

    def format_rate(count: int) -> str:
        interval = stats.binomtest(count, run_count).proportion_ci(method="wilson")
        return f"{count / run_count:.0%} ({interval.low:.0%} to {interval.high:.0%})"

    print('| Layout | Stops | False "used" |\n|---|---|---|')
    for name, forbidden in forbidden_columns.items():
        false_rate = format_rate(false_counts[name]) if forbidden else ""
        print(f"| {name} | {format_rate(stop_counts[name])} | {false_rate} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="Simulated tables for each layout.")
    parser.add_argument("--part", choices=["tables", "simulation"], help="By default, both.")
    parser.add_argument("--filter", default="", help="Only the public tables whose path matches this regex.")
    parser.add_argument("--test", help="The test for the public tables. By default, that of `identify`.")
    arguments = parser.parse_args()
    if arguments.part != "tables":
        measure_simulation(arguments.runs)
    if arguments.part != "simulation":
        if "POLSPACE_DATA" not in os.environ:
            parser.error("Set POLSPACE_DATA to the directory of the public tables.")
        measure_tables(Path(os.environ["POLSPACE_DATA"]), arguments.filter, arguments.test)


if __name__ == "__main__":
    main()
