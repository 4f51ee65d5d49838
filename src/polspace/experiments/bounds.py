"""The `bounds` experiment: the error bounds, compared with simulated error rates."""

from collections.abc import Iterator
from typing import get_args

import numpy as np
from scipy import special

from polspace import bounds
from polspace.data.dataset import ContinuousAction, Dataset, DiscreteAction, Feature, FloatArray
from polspace.experiments.experiment import Experiment, Measurement
from polspace.inference.config import Rule, Settings
from polspace.inference.pipeline import compute_verdicts

FEATURE_COUNT = 4
USED_FEATURE_COUNT = 2
TRUE_WEIGHT = 0.3
DECISION_COUNTS = {"gaussian": (30, 100, 300, 1000), "softmax": (300, 1000, 3000, 10_000, 100_000)}


def _compute_linear_predictor(inputs: FloatArray) -> FloatArray:
    """Return the agent's mean action or log-odds. `inputs` has shape (FEATURE_COUNT, row_count)."""
    return TRUE_WEIGHT * inputs[:USED_FEATURE_COUNT].sum(axis=0)


def _build_problem(family: bounds.FamilyName, inputs: FloatArray) -> bounds.Problem:
    row_count = inputs.shape[1]
    design = np.vstack([np.ones(row_count), inputs])
    probability = special.expit(_compute_linear_predictor(inputs))
    irls_weights = probability * (1 - probability) if family == "softmax" else 1.0
    information = design * irls_weights @ design.T / row_count
    return bounds.Problem(
        policy=family,
        decisions=row_count,
        features=FEATURE_COUNT,
        used=USED_FEATURE_COUNT,
        weight=TRUE_WEIGHT,
        information=float(np.linalg.eigvalsh(information)[0]),
        reach=float((design * (np.linalg.inv(information) @ design)).sum(axis=0).max() ** 0.5),
    )


def _simulate_errors(
    family: bounds.FamilyName, inputs: FloatArray, rng: np.random.Generator
) -> dict[Rule, tuple[bool, bool]]:
    """Simulate one log. For each rule, return whether it makes a type I error and a type II error."""
    linear_predictor, row_count = _compute_linear_predictor(inputs), inputs.shape[1]
    # The Gaussian noise is drawn for both families; skipping it would change the results of every seed.
    action: DiscreteAction | ContinuousAction = ContinuousAction(
        ("action",), (linear_predictor + rng.normal(size=row_count))[None]
    )
    if family == "softmax":
        action_indices = (linear_predictor + rng.logistic(size=row_count) > 0).astype(np.intp)
        action = DiscreteAction("action", ("0", "1"), action_indices)
    names = tuple(f"x{index}" for index in range(FEATURE_COUNT))
    features = tuple(Feature(name, (index,)) for index, name in enumerate(names))
    episode = np.zeros(row_count, np.intp)
    verdicts = compute_verdicts(
        Dataset(inputs, names, features, (action,), episode, episode),
        Settings(rule="combinatorial", test="wilks"),
    )
    true_set, significant_set = set(names[:USED_FEATURE_COUNT]), set(verdicts.significant)
    minimal_sets = [set(subset) for subset in verdicts.minimal_sets or []]
    return {
        "simplified": (bool(significant_set - true_set), bool(true_set - significant_set)),
        # If the test accepts `true_set`, then it or one of its subsets is a minimal set.
        "combinatorial": (
            not any(subset <= true_set for subset in minimal_sets),
            any(true_set - subset for subset in minimal_sets),
        ),
    }


def _run_once(rng: np.random.Generator, quick: bool) -> Iterator[Measurement]:
    for family in get_args(bounds.FamilyName):
        for decision_count in DECISION_COUNTS[family][: 3 if quick else None]:
            inputs = rng.choice([-1.0, 1.0], size=(FEATURE_COUNT, decision_count))
            problem = _build_problem(family, inputs)
            for rule, errors in _simulate_errors(family, inputs, rng).items():
                for error_type, compute_bound, has_error in zip(
                    ("I", "II"), (bounds.type_one, bounds.type_two), errors, strict=True
                ):
                    figure = f"{family}, {rule}, type {error_type}"
                    yield Measurement(figure, "simulated", decision_count, has_error)
                    yield Measurement(figure, "finite bound", decision_count, compute_bound(problem, rule))
                    yield Measurement(
                        figure, "limit", decision_count, compute_bound(problem, rule, limit=True)
                    )


BOUNDS = Experiment(1000, _run_once, "decisions")
