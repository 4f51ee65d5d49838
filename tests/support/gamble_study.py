"""One simulated study that selects its trials from a table of candidate gambles.

The subject uses only a gamble's expected value, and gives the opposite response in 8% of the trials. The
value is a nonlinear function of three other columns, which makes them the most probable false positives.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import polspace

LAPSE_RATE = 0.08


def run_gamble_study(seed):
    """Run up to four rounds of 200 trials, and return the set of features that are reported as used."""
    rng = np.random.default_rng(seed)
    gain, loss, delay, probability = rng.uniform([5, 5, 0, 0.1], [50, 50, 90, 0.9], size=(3000, 4)).T
    columns = {"gain": gain, "loss": loss, "delay": delay, "chance": probability}
    candidates = pd.DataFrame({**columns, "value": probability * gain - (1 - probability) * loss})
    with tempfile.TemporaryDirectory() as directory:
        candidates.to_csv(path := Path(directory, "table.csv"), index=False)
        study = polspace.Study.init(Path(directory, "study"), candidates=path, action="accept", rounds=4)
        while not (step := study.next()).done:
            trials = candidates.iloc[np.array(step.config) - 1]
            intended_response = 0.4 * trials["value"] + rng.logistic(size=len(trials)) > 0
            is_lapse = rng.random(len(trials)) < LAPSE_RATE
            trials.assign(accept=intended_response ^ is_lapse).to_csv(path, index=False)
            study.add(path)
        return set(study.status().used)
