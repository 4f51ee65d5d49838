"""Simulated agents with nonlinear policies. Each uses x0 and x1 strongly, x2 weakly, and no other feature.

A policy function maps features of shape (feature_count, row_count) to two series: the response, and a
nonlinear term of it that an unused feature may copy.
"""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

EPISODE_LENGTH = 100
NOISE_STD = 0.3
WEAK_NONCENTRALITY = 40
"""The noncentrality of the test of x2, if the rest of the policy is known and the noise is `NOISE_STD`."""
USED_FEATURES = {"x0", "x1", "x2"}


def sample_episodic_ar1(rng, shape, autocorrelation):
    """Sample stationary unit-variance AR(1) noise along the last axis, independent between episodes."""
    innovations = rng.normal(size=(*shape[:-1], shape[-1] // EPISODE_LENGTH, EPISODE_LENGTH))
    innovations[..., 1:] *= (1 - autocorrelation**2) ** 0.5
    return lfilter([1.0], [1.0, -autocorrelation], innovations).reshape(shape)


def sample_features(rng, feature_count, row_count, correlation, autocorrelation):
    """Sample equicorrelated AR(1) features of shape (feature_count, row_count)."""
    factors = sample_episodic_ar1(rng, (feature_count + 1, row_count), autocorrelation)
    return correlation**0.5 * factors[-1] + (1 - correlation) ** 0.5 * factors[:-1]


def apply_network_policy(rng, features):
    weights = rng.uniform(0.5, 1.5, (4, 2)) * rng.choice([-1, 1], (4, 2))
    activations = np.tanh(weights @ features[:2] + rng.normal(size=(4, 1)))
    return rng.normal(size=4) @ activations, activations[:2].sum(axis=0)


def apply_product_policy(rng, features):
    interaction = features[0] * features[1]
    return interaction, interaction


def apply_absolute_value_policy(rng, features):
    return np.abs(features[0]) + np.tanh(2 * features[1]), np.abs(features[0])


def apply_threshold_policy(rng, features):
    indicator = 1.0 * (features[0] - 0.7 * features[1] > rng.uniform(-0.2, 0.2))
    return indicator, indicator


def apply_tree_policy(rng, features):
    thresholds = rng.uniform(-0.4, 0.4, 3)
    is_right_branch = features[0] > thresholds[0]
    leaf_index = 2 * is_right_branch + (features[1] > np.where(is_right_branch, thresholds[1], thresholds[2]))
    response = rng.permutation([-1.5, -0.5, 0.5, 1.5])[leaf_index]
    return response, response


POLICIES = {
    "network": apply_network_policy,
    "product": apply_product_policy,
    "size": apply_absolute_value_policy,
    "threshold": apply_threshold_policy,
    "tree": apply_tree_policy,
}


@dataclass(frozen=True)
class NonlinearAgent:
    """A nonlinear agent. The attribute values form its name, which seeds its runs.

    Attributes:
        policy: A key of `POLICIES`.
        noise: "noisy" (i.i.d. Gaussian), "deterministic" (none), or "sticky" (AR(1) and heteroskedastic).
        proxy_kind: How the unused x3 relates to the policy. "stand-in" is a noisy copy of its nonlinear
            term, "exact" a noise-free copy, and "loop" an exponentially weighted sum of past actions. With
            "", x3 is an ordinary feature.
    """

    policy: str
    noise: str = "noisy"
    proxy_kind: str = ""

    @property
    def name(self):
        return ", ".join(filter(None, [self.policy, self.noise, self.proxy_kind]))

    def generate_table(self, rng, feature_count, row_count, action_count, correlation=None, weak_weight=None):
        """Return a dict with the columns x0, x1, …, `action` and `episode`.

        Args:
            rng: The random generator.
            feature_count: The number of features.
            row_count: The number of decisions, a multiple of `EPISODE_LENGTH`.
            action_count: The number of equally frequent discrete actions, or 0 for a continuous action.
            correlation: The correlation between features. By default 0, 0.5 or 0.9, at random.
            weak_weight: The weight of x2. If it is passed, the features' autocorrelation is 0.9. By default
                it follows from `WEAK_NONCENTRALITY`, and the autocorrelation is 0 or 0.9, at random.
        """
        if correlation is None:
            correlation = rng.choice([0.0, 0.5, 0.9])
        autocorrelation = 0.9
        if weak_weight is None:
            autocorrelation = rng.choice([0.0, 0.9])
            weak_weight = NOISE_STD * (WEAK_NONCENTRALITY / row_count / (1 - correlation)) ** 0.5
        features = sample_features(rng, feature_count, row_count, correlation, autocorrelation)
        response, nonlinear_term = POLICIES[self.policy](rng, features)
        response = (response - response.mean()) / response.std()
        action = response + weak_weight * features[2] + self._sample_noise(rng, features)
        if action_count:
            action = np.digitize(action, np.quantile(action, np.arange(1, action_count) / action_count))
        if self.proxy_kind:
            features[3] = self._sample_proxy(rng, nonlinear_term, action)
        columns = {f"x{index}": column for index, column in enumerate(features)}
        return {**columns, "action": action, "episode": np.arange(row_count) // EPISODE_LENGTH}

    def _sample_noise(self, rng, features):
        if self.noise == "sticky":
            noise = NOISE_STD * sample_episodic_ar1(rng, features[0].shape, 0.7)
            return noise * (0.6 + 0.5 * np.abs(features[4]))
        return NOISE_STD * rng.normal(size=features.shape[1]) * (self.noise == "noisy")

    def _sample_proxy(self, rng, nonlinear_term, action):
        if self.proxy_kind == "loop":
            lagged_action = np.roll((action - action.mean()).reshape(-1, EPISODE_LENGTH), 1, axis=1)
            lagged_action[:, 0] = 0.0
            innovations = lagged_action + 0.1 * rng.normal(size=lagged_action.shape)
            return lfilter([1.0], [1.0, -0.9], innovations).ravel()
        noise = rng.choice([0.07, 0.3, 0.5]) * rng.normal(size=len(action))
        return nonlinear_term / nonlinear_term.std() + (noise if self.proxy_kind == "stand-in" else 0.0)


NONLINEAR_AGENTS = [
    *(
        NonlinearAgent(policy, noise)
        for policy in ("network", "product", "threshold", "tree")
        for noise in ("noisy", "deterministic")
    ),
    NonlinearAgent("size", "sticky"),
    NonlinearAgent("network", "sticky", "loop"),
    NonlinearAgent("network", "noisy", "stand-in"),
    NonlinearAgent("size", "deterministic", "stand-in"),
    NonlinearAgent("threshold", "deterministic", "stand-in"),
    NonlinearAgent("tree", "noisy", "stand-in"),
    NonlinearAgent("network", "deterministic", "exact"),
]
