"""The `cloning` experiment runs through `identify` and `clone`."""

import numpy as np

from polspace.experiments.cloning import CLONING


def test_quick_run_measures_every_series():
    measurements = list(CLONING.run_once(np.random.default_rng(0), True))
    expected = set(CLONING.published_values) | {
        (f"share of a {expert} expert's return", method)
        for expert in ("greedy", "sampling")
        for method in ("maximum likelihood", "identified, fixed")
    }
    assert {(measurement.figure, measurement.series) for measurement in measurements} == expected
    assert all(0 < measurement.value < np.inf for measurement in measurements)
