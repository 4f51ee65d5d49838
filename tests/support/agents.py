"""Linear agents on correlated, serially independent features. Each uses only the first two features."""

import numpy as np


def simulate_softmax_agent(seed, row_count=600, feature_count=4, action_count=3):
    """Return the features, of shape (row_count, feature_count), and multinomial logit action indices."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(row_count, feature_count)) + 0.5 * rng.normal(size=(row_count, 1))
    logits = np.outer(features[:, 0], np.linspace(0, 1.5, action_count))
    logits -= np.outer(features[:, 1], np.arange(action_count) == 1)
    return features, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def simulate_gaussian_agent(seed, row_count=600, feature_count=4):
    """Return the features, of shape (row_count, feature_count), and linear actions with N(0, 1) noise."""
    features, _ = simulate_softmax_agent(seed, row_count, feature_count)
    noise = np.random.default_rng([seed, 1]).normal(size=row_count)
    return features, 3 + features[:, 0] - 0.6 * features[:, 1] + noise


LINEAR_AGENTS = {"softmax": simulate_softmax_agent, "gaussian": simulate_gaussian_agent}


def make_table(features, action):
    """Return a dict with the columns x0, x1, … and `action`."""
    return {f"x{index}": column for index, column in enumerate(features.T)} | {"action": action}
