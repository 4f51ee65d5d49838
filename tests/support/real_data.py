"""The public data sets in the directory $POLSPACE_DATA, and placebo features to add to them."""

import contextlib
import io
import json
import os
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from polspace.cli.main import main

PLACEBO_SOURCE_COLUMNS = {
    "rat": "s1",
    "gambles": "gain",
    "swissmetro": "TRAIN_TT",
    "cartpole": "pole_angle",
    "pendulum": "sin_theta",
}
"""For each data set, the real feature of which one placebo is a noisy copy."""


def load_reference(relative_path):
    """Return the data file's path, the reference result, and its arguments before `--policy`."""
    path = Path(os.environ["POLSPACE_DATA"], relative_path)
    reference = json.loads(path.read_text())
    arguments = reference["args"]
    return path.with_name(reference["file"]), reference, arguments[: arguments.index("--policy")]


def run_identify_command(*arguments):
    """Run `polspace identify --json` in this process, and return the parsed output."""
    with contextlib.redirect_stdout(io.StringIO()) as stdout, contextlib.suppress(SystemExit):
        main(["identify", *map(str, arguments), "--json"])
    return json.loads(stdout.getvalue())


@cache
def read_table(path):
    return pd.read_csv(path)


def is_placebo_detected(dataset_name, seed, test="robust"):
    """Add five features that the agent cannot have observed, and return whether any is reported as used.

    They are white noise, an AR(0.98) process, a random walk, a constant for each episode, and a noisy copy
    of a real feature.
    """
    path, _, arguments = load_reference(f"{dataset_name}/reference.json")
    table, rng = read_table(path), np.random.default_rng(seed)
    episode = pd.factorize(table[arguments[arguments.index("--episode") + 1]])[0]
    source_column = table[PLACEBO_SOURCE_COLUMNS[dataset_name]]
    noise = rng.normal(size=(5, len(table)))
    placebos = {
        "placebo_noise": noise[0],
        "placebo_slow": lfilter([1], [1, -0.98], noise[1]),
        "placebo_walk": pd.Series(noise[2]).groupby(episode).cumsum(),
        "placebo_episode": noise[3][episode],
        "placebo_copy": source_column + 0.5 * source_column.std() * noise[4],
    }
    if "--features" in arguments:
        arguments = [*arguments, "--features", "placebo_*"]
    # Placebos after the action's column would stop the analysis as possible consequences of the decision.
    table, action = table.assign(**placebos), arguments[arguments.index("--action") + 1]
    table[action] = table.pop(action)
    with tempfile.TemporaryDirectory() as directory:
        table.to_parquet(log_path := Path(directory, "log.parquet"))
        result = run_identify_command(log_path, *arguments, "--test", test)
    assert set(placebos) <= {feature["name"] for feature in result["features"]}
    return bool(set(placebos) & set(result["used"]))
