"""The `information` and `gradient` objectives for a Gymnasium environment, which is too slow for training.

A short run of the surrogate policy estimates each feature's residual variance, given the other features, and
the gain in return from a weight on it. Effects that the run cannot predict are assumed to be most probable
far from the configurations of the earlier rounds.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice

import numpy as np

from polspace.data.dataset import FloatArray
from polspace.design import acquisition, search
from polspace.design.state import Proposal, StudyState
from polspace.envs.base import Config
from polspace.gym.episodes import Step, iter_steps
from polspace.gym.layout import Env, Layout
from polspace.gym.surrogate import SurrogatePolicy

STEP_COUNT = 600
"""The length of the surrogate's run under each configuration."""
MAX_EPISODE_STEPS = 100
DISCOUNT = 0.8
REPLICATE_COUNT = 4
"""The number of runs under each past configuration."""
HALF_SATURATION_GAIN = 0.01
"""The gain at which the probability of learning a weight is halfway between its minimum and its maximum."""
MIN_LEARNING_PROBABILITY = 0.4
"""The probability that the agent weights an observed feature, where the surrogate finds no gain from it."""
NOVELTY_BANDWIDTH = 0.3
"""As a fraction of ω's range: a round is uninformative about configurations that are further away."""


@dataclass(frozen=True)
class ConfigSearch:
    """Searches the configurations of one Gymnasium environment.

    Attributes:
        open_environment: Returns a context manager that creates and closes the environment for an ω.
        layout: The environment's columns.
        space: The bounds of ω.
    """

    open_environment: Callable[[FloatArray], AbstractContextManager[Env]]
    layout: Layout
    space: Config

    def maximize_information(self, state: StudyState, rng: np.random.Generator) -> Proposal | None:
        """Propose the configuration with the most expected detections, or return None if they are too few."""
        is_undetected = np.isin(self.layout.features, state.undetected_features)
        past_configs = np.array([proposal.config for proposal in state.proposals])

        def measure_configs(configs: FloatArray) -> FloatArray:
            """Return the residual variances and the gains: (2, config_count, undetected_count)."""
            measurements = [self._measure_features(state, config, rng) for config in configs]
            return np.stack(measurements, axis=1)[..., is_undetected]

        replicates = measure_configs(np.repeat(past_configs, REPLICATE_COUNT, axis=0))
        past_variance, past_gain = replicates.reshape(2, len(past_configs), REPLICATE_COUNT, -1).mean(axis=2)
        max_past_variance = past_variance.max(axis=0) + 1e-300

        def estimate_power(variance: FloatArray, gain: FloatArray) -> FloatArray:
            probability_range = 1 - acquisition.MIN_BAYES_FACTOR - MIN_LEARNING_PROBABILITY
            learning_probability = MIN_LEARNING_PROBABILITY + probability_range * gain / (
                gain + HALF_SATURATION_GAIN
            )
            return np.sqrt(np.minimum(variance, max_past_variance) / max_past_variance) * learning_probability

        use_odds = np.prod(1 - estimate_power(past_variance, past_gain), axis=0)

        def predict_detections(configs: FloatArray) -> FloatArray:
            """Return the detection probabilities, with shape (config_count, undetected_count)."""
            variance, gain = measure_configs(configs)
            width = np.maximum(np.subtract(self.space.high, self.space.low), 1e-300)
            squared_distances = (((configs[:, None] - past_configs) / width) ** 2).sum(axis=2)
            similarities = np.exp(-squared_distances / (2 * NOVELTY_BANDWIDTH**2))
            novelty = np.prod(1 - similarities, axis=1, keepdims=True)
            new_weight_power = novelty * estimate_power(variance, gain)
            # A weight that the agent already has becomes detectable if its feature varies more than before.
            variance_increase = 1 - max_past_variance / np.maximum(variance, max_past_variance)
            old_weight_power = MIN_LEARNING_PROBABILITY * variance_increase**4
            return (1 - (1 - new_weight_power) * (1 - old_weight_power)) * use_odds / (1 + use_odds)

        config = search.maximize_objective(
            lambda configs: predict_detections(configs).sum(axis=1), self.space, rng
        )
        detection_probabilities = predict_detections(np.tile(config, (2 * REPLICATE_COUNT, 1))).mean(axis=0)
        return acquisition.build_proposal(state, config, detection_probabilities)

    def maximize_gradient(self, state: StudyState, feature: str, rng: np.random.Generator) -> FloatArray:
        """Return the configuration, of shape (config_size,), with the largest gain from `feature`."""
        feature_index = self.layout.features.index(feature)

        def measure_gains(configs: FloatArray) -> FloatArray:
            return np.array(
                [self._measure_features(state, config, rng)[1, feature_index] for config in configs]
            )

        return search.maximize_objective(measure_gains, self.space, rng)

    def _measure_features(
        self, state: StudyState, config: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """Run the surrogate under `config`.

        Returns:
            Shape (2, feature_count): each feature's residual variance, and its gain. The gain is the score
            statistic of the policy gradient per step, which approximates the fraction of the advantages'
            variance that a weight on the feature explains.
        """
        surrogate = SurrogatePolicy(self.layout, state.latest_result, rng)
        with self.open_environment(config) as env:
            steps = list(islice(iter_steps(env, self.layout, surrogate, rng, MAX_EPISODE_STEPS), STEP_COUNT))
        returns = _compute_returns(steps)

        inputs = np.array(surrogate.inputs) - surrogate.inputs[0]  # makes a constant column exactly 0
        inputs -= inputs.mean(axis=0)
        std = inputs.std(axis=0)
        inputs /= np.where(std > 0, std, 1.0)
        precision = np.linalg.inv(inputs.T @ inputs / STEP_COUNT + 1e-6 * np.eye(len(std)))
        residuals = inputs @ (precision / np.diag(precision))
        baseline_terms = np.column_stack([np.ones(STEP_COUNT), inputs, inputs**2])
        advantages = returns - baseline_terms @ np.linalg.lstsq(baseline_terms, np.nan_to_num(returns))[0]
        weighted_scores = np.nan_to_num(advantages[:, None] * surrogate.scores)
        statistics = (residuals.T @ weighted_scores) ** 2 / ((residuals**2).T @ weighted_scores**2 + 1e-300)
        # A statistic has mean 1 if the gradient is 0.
        gains = (statistics - 1).sum(axis=1) / STEP_COUNT
        feature_totals = [
            np.bincount(surrogate.feature_indices, column_values, len(self.layout.features))
            for column_values in (residuals.var(axis=0) * std**2, gains)
        ]
        return np.maximum(feature_totals, 0.0)


def _compute_returns(steps: list[Step]) -> FloatArray:
    """Return the discounted sum of rewards from each step to the end of its episode."""
    returns, next_return = np.zeros(len(steps)), 0.0
    for index, step in reversed(list(enumerate(steps))):
        continues = not (step.terminated or step.truncated)
        returns[index] = next_return = step.reward + DISCOUNT * next_return * continues
    return returns
