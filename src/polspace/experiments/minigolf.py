"""The `minigolf` experiment: return against putter length, and four methods of selecting the length."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from polspace.applications.tasks import choose_task
from polspace.design import backend, probing
from polspace.experiments.experiment import Experiment, Measurement, draw_seed

# The policy spaces of the paper's two agents. A2 does not observe the friction, f.
A1_FEATURES = ("x", "f", "sqrt_x", "sqrt_f", "sqrt_xf")
A2_FEATURES = ("x", "sqrt_x")
PUTTER_LENGTHS = (1, 2, 3, 4, 5, 6, 8, 11, 15, 20)


@cache
def _find_best_length(features: tuple[str, ...], quick: bool) -> float:
    """Return the best putter length for `features`. All runs share it, as it trains about 70 agents."""
    return choose_task("minigolf", uses=features, runs=2 if quick else 4).config[0]


def _run_once(rng: np.random.Generator, quick: bool) -> Iterator[Measurement]:
    simulator = backend.resolve_simulator("minigolf")

    def estimate_returns(features: tuple[str, ...], lengths: list[float]) -> list[float]:
        feature_mask = np.isin(simulator.env.features, features)
        configs = np.reshape(lengths, (-1, 1))
        return simulator.estimate_returns(feature_mask, configs, rng, simulator.env.discount).tolist()

    lengths: list[float] = list(PUTTER_LENGTHS[:: 3 if quick else 1])
    for series, features in (("A1", A1_FEATURES), ("A2", A2_FEATURES)):
        for length, mean_return in zip(lengths, estimate_returns(features, lengths), strict=True):
            yield Measurement("return", series, length, mean_return)

    result = probing.probe("minigolf", uses=A2_FEATURES, rounds=2 if quick else 3, seed=draw_seed(rng))
    length_by_method = {
        "random": rng.uniform(1, 20),
        "wrong space": _find_best_length(A1_FEATURES, quick),
        "identified": _find_best_length(tuple(result.used), quick),
        "oracle": _find_best_length(A2_FEATURES, quick),
    }
    mean_returns = estimate_returns(A2_FEATURES, list(length_by_method.values()))
    for (method, length), mean_return in zip(length_by_method.items(), mean_returns, strict=True):
        yield Measurement("return of A2", "A2", method, mean_return)
        yield Measurement("putter", "A2", method, length)


MINIGOLF = Experiment(
    25,
    _run_once,
    "putter length",
    {
        ("return", "A1"): {5: 0.0},
        ("return", "A2"): {11: -3.3},
        ("return of A2", "A2"): {"random": -9.4, "wrong space": -9.1, "identified": -3.6, "oracle": -3.3},
    },
)
