"""One run of the combinatorial rule on a log in which three used features each have an aliased column."""

from itertools import product

import numpy as np

import polspace

ROW_COUNT = 10_000
EXPECTED_MINIMAL_SETS = [
    [f"x{index}" for index in (*indices, 6, 7)] for indices in product((0, 1), (2, 3), (4, 5))
]


def identify_aliased_features(action_count, test, seed):
    """Simulate an agent on 40 features, and return the result of the combinatorial rule.

    The agent uses x0, x2, x4, x6 and x7. The features x1, x3 and x5 are affine functions of x0, x2 and x4.
    An `action_count` of 0 gives a continuous action.
    """
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(ROW_COUNT, 40))
    features[:, [1, 3, 5]] = features[:, [0, 2, 4]] * [1, -2, 10] + [0, 0, 7]
    predictor = features[:, [0, 2, 4, 6, 7]] @ rng.uniform(0.3, 0.8, size=5)
    if action_count:
        logits = np.outer(predictor, np.linspace(0, 1, action_count))
        action = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    else:
        action = predictor + rng.normal(size=ROW_COUNT)
    episode = np.arange(ROW_COUNT) // 100
    return polspace.identify(features, action=action, episode=episode, rule="combinatorial", test=test)
