"""The `car` experiment: how often each rule identifies exactly the features of a neural driving policy."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from polspace.data.column_spec import ColumnSpec
from polspace.design import backend, probing
from polspace.experiments.agents import PUBLISHED_TEST
from polspace.experiments.experiment import Experiment, Measurement, draw_seed
from polspace.inference.config import Settings
from polspace.inference.pipeline import compute_verdicts
from polspace.io.pipeline import load_single_dataset

USED_FEATURES = ["speed", "left_outer", "right_outer"]
EPISODE_COUNTS = (10, 30, 100, 300)
SETTINGS_BY_METHOD = {
    "published": replace(PUBLISHED_TEST, model="neural", hidden=(4,)),
    "default": Settings(model="neural"),
}


def _run_once(rng: np.random.Generator, quick: bool) -> Iterator[Measurement]:
    episode_counts = EPISODE_COUNTS[: 2 if quick else None]
    log = probing.simulate("car", uses=USED_FEATURES, episodes=episode_counts[-1], seed=draw_seed(rng)).table
    full_dataset = load_single_dataset(log, ColumnSpec(**backend.load_backend("car").log_options))
    for episode_count in episode_counts:
        dataset = full_dataset.select_rows(slice(int(np.searchsorted(full_dataset.episode, episode_count))))
        for method, settings in SETTINGS_BY_METHOD.items():
            # The combinatorial rule also tests each feature singly, so one analysis serves both rules.
            verdicts = compute_verdicts(dataset, replace(settings, rule="combinatorial"))
            sets_by_rule = {
                "simplified": [verdicts.significant],
                "combinatorial": verdicts.minimal_sets or [[]],
            }
            for rule, feature_sets in sets_by_rule.items():
                series = f"{method}, {rule}"
                has_false_positive = all(set(features) - set(USED_FEATURES) for features in feature_sets)
                yield Measurement("right set", series, episode_count, feature_sets == [USED_FEATURES])
                yield Measurement("false", series, episode_count, has_false_positive)


CAR = Experiment(100, _run_once, "episodes")
