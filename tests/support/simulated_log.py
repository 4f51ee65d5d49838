"""A simulated log: its features, and the signal and noise terms from which scenarios build an agent.

Unless a scenario changes them, there are eight features:

    strong      used, with weight 1
    weak        used, with a naive z statistic of about 4; autocorrelated
    weak_iid    used, with the same weight as `weak`; serially independent
    correlated  unused; correlation 0.7 with `strong`
    offset      unused; autocorrelated, with a random level in each episode
    rare        unused; binary, and 1 in 5% of the rows
    skewed      unused; log-normal
    constant    unused; constant within each episode
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.signal import lfilter

BINARY_INFORMATION = 0.2
"""The approximate Fisher information p(1 − p) of one binary action of these agents."""


@dataclass
class SimulatedLog:
    """The columns of a log under construction. Every series has shape (row_count,).

    Attributes:
        options: Extra keyword arguments for `polspace.identify`.
        table: The feature and action columns, by name.
        used_features: The ground truth: the names of the features that the agent uses.
        episode: The episode index of each row.
        is_episode_start: Whether each row is the first of its episode.
    """

    rng: np.random.Generator
    row_count: int
    episode_count: int
    options: dict = field(default_factory=dict)

    def __post_init__(self):
        self.sample_features(np.arange(self.row_count) * self.episode_count // self.row_count)

    def __getitem__(self, name):
        return self.table[name]

    def sample_features(self, episode):
        """Reset the table to the eight standard features, given each row's episode index."""
        self.episode = episode
        self.is_episode_start = np.diff(episode, prepend=-1) > 0
        strong = self.sample_ar1(0.5)
        self.table = {
            "strong": strong,
            "weak": self.sample_ar1(0.9),
            "weak_iid": self.sample_normal(),
            "correlated": 0.7 * strong + 0.51**0.5 * self.sample_normal(),
            "offset": 0.7 * self.sample_ar1(0.8) + 0.7 * self.sample_per_episode(),
            "rare": (self.rng.random(self.row_count) < 0.05) * 1.0,
            "skewed": np.exp(0.8 * self.sample_ar1(0.8)),
            "constant": self.sample_per_episode(),
        }
        self.used_features = {"strong", "weak", "weak_iid"}

    def sample_normal(self):
        return self.rng.normal(size=self.row_count)

    def sample_per_episode(self):
        """Sample one standard normal value for each episode, repeated over its rows."""
        return self.rng.normal(size=self.episode_count)[self.episode]

    def filter_ar1(self, innovations, decay):
        """Return x[t] = decay·x[t − 1] + innovations[t], with the state reset to 0 in each episode."""
        filtered = lfilter([1.0], [1.0, -decay], innovations)
        start_index = np.flatnonzero(self.is_episode_start)[self.episode]
        initial_state = np.where(start_index > 0, filtered[start_index - 1], 0.0)
        return filtered - initial_state * decay ** (np.arange(self.row_count) - start_index + 1)

    def sample_ar1(self, autocorrelation):
        """Sample a stationary AR(1) process with unit variance, independent between episodes."""
        innovation_std = np.where(self.is_episode_start, 1.0, (1 - autocorrelation**2) ** 0.5)
        return self.filter_ar1(self.sample_normal() * innovation_std, autocorrelation)

    def shift_within_episodes(self, series):
        """Return `series` at lag 1, with 0 in the first row of each episode."""
        return np.where(self.is_episode_start, 0.0, np.roll(series, 1))

    def sample_sinusoid(self):
        """Sample a sinusoid of amplitude √2 and random phase, with 0.5 to 2 cycles over the log."""
        cycles = self.rng.uniform(0.5, 2) * np.arange(self.row_count) / self.row_count
        return 2**0.5 * np.sin(2 * np.pi * (cycles + self.rng.random()))

    def compute_weak_term(self, information=1.0):
        """Weight `weak` and `weak_iid` for a z statistic of about 4, given the Fisher information per row."""
        return 4 / (self.row_count * information) ** 0.5 * (self["weak"] + self["weak_iid"])

    def compute_predictor(self, information=1.0):
        """Return the standard agent's linear predictor: `strong` plus the weak term."""
        return self["strong"] + self.compute_weak_term(information)

    def sample_logits(self, action_count, noncentrality=20):
        """Return logits of shape (row_count, action_count), with a random direction for each used feature.

        `noncentrality` is the approximate noncentrality of each weak feature's likelihood-ratio statistic.
        """
        directions = self.rng.normal(size=(3, action_count))
        directions -= directions.mean(axis=1, keepdims=True)
        directions *= action_count**0.5 / np.linalg.norm(directions, axis=1, keepdims=True)
        weak_weight = (noncentrality / (0.8 * self.row_count)) ** 0.5
        terms = [0.6 * self["strong"], weak_weight * self["weak"], weak_weight * self["weak_iid"]]
        return np.column_stack(terms) @ directions

    def set_action(self, action):
        self.table["action"] = action

    def sample_binary_action(self, log_odds):
        """Set the action to a Bernoulli sample."""
        self.set_action((log_odds + self.rng.logistic(size=self.row_count) > 0) * 1)

    def sample_softmax_action(self, logits):
        """Set the action to a categorical sample from `logits`, of shape (row_count, action_count)."""
        self.set_action((logits + self.rng.gumbel(size=logits.shape)).argmax(axis=1))

    def set_proxy(self, series, noise_std=0.5):
        """Replace the unused feature `correlated` with a noisy copy of `series`, scaled to unit variance."""
        self.table["correlated"] = series / series.std() + noise_std * self.sample_normal()

    def add_action_feedback(self):
        """Replace the unused feature `skewed` with an exponentially weighted sum of past actions."""
        action = self["action"]
        innovations = self.shift_within_episodes(action - action.mean()) + 0.1 * self.sample_normal()
        self.table["skewed"] = self.filter_ar1(innovations, 0.9)

    def get_identify_arguments(self):
        """Return the table and the keyword arguments for `polspace.identify`."""
        options = {"action": "action", "episode": "episode", **self.options}
        return {**self.table, "episode": self.episode}, options
