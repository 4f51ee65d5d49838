"""The surrogate policy for a Gymnasium environment: the agent's fitted linear policy, with exploration."""

from typing import Any

import numpy as np

from polspace.data.dataset import FloatArray
from polspace.gym.layout import Layout
from polspace.io.columns import Array
from polspace.io.limits import MAX_LEVELS
from polspace.io.spaces import Leaf
from polspace.models.components import CONSTANT
from polspace.models.families import CategoricalFamily
from polspace.models.fitted import get_linear_policy
from polspace.results import Identification

MAX_LOGIT_GAP = 3.0
"""With a larger gap between logits, the surrogate would not explore the other actions."""
NOISE_FRACTION = 0.15
"""The standard deviation of a continuous action, as a fraction of its range."""
UNBOUNDED_RANGE = 2.0
"""The range that is assumed for an unbounded action."""


class SurrogatePolicy:
    """A stochastic actor that records what a policy gradient estimate needs.

    Args:
        layout: The environment's columns.
        result: The round whose fitted weights are used. If None, all weights are 0.
        rng: The source of the exploration noise.

    Attributes:
        feature_indices: The feature of each input column. A discrete feature has one column per level after
            the first.
        inputs: For each decision so far, its input columns.
        scores: For each decision so far, the gradient of its log-density with respect to the outputs.
    """

    def __init__(self, layout: Layout, result: Identification | None, rng: np.random.Generator) -> None:
        self._layout, self._rng = layout, rng
        feature_indices: list[int] = []
        levels: list[float] = []  # NaN for a continuous feature
        column_names = []
        for index, name in enumerate(layout.features):
            for level in layout.labels[name][1:MAX_LEVELS] if name in layout.labels else [np.nan]:
                feature_indices.append(index)
                levels.append(level)
                column_names.append(name if np.isnan(level) else f"{name}={level}")
        self.feature_indices, self._levels = np.array(feature_indices, np.intp), np.array(levels)
        output_names = [
            f"{name}={label}" if name in layout.labels else name
            for name in layout.actions
            for label in layout.labels.get(name, [None])
        ]
        policy = get_linear_policy(result.fitted_policy if result else None)
        # The labels of a sole discrete action are not prefixed with its name.
        fitted_outputs, prefix = set(policy.outputs), f"{layout.actions[0]}="
        output_names = [
            name if name in fitted_outputs else name.removeprefix(prefix) for name in output_names
        ]
        coefficients = policy.get_coefficients([*column_names, CONSTANT], output_names)
        self._weights = np.ascontiguousarray(coefficients.values.T)
        self.inputs: list[FloatArray] = []
        self.scores: list[FloatArray] = []

    def __call__(self, observation: Any, is_first_step: bool) -> list[Array]:
        """Sample an action for `observation`, as one flat array per leaf of the action space."""
        values = np.concatenate(self._layout.flatten_observation(observation))[self.feature_indices]
        inputs = np.where(np.isnan(self._levels), np.nan_to_num(values), values == self._levels)
        outputs = self._weights[:, :-1] @ inputs + self._weights[:, -1]
        components: list[Array] = []
        scores = []
        for leaf in self._layout.action:
            if leaf.is_categorical:
                sampled_labels = []
                for name in leaf.names:
                    labels = self._layout.labels[name]
                    action_index, score = self._sample_discrete(outputs[: len(labels)])
                    outputs = outputs[len(labels) :]
                    sampled_labels.append(labels[action_index])
                    scores.append(score)
                components.append(np.array(sampled_labels))
            else:
                component, score = self._sample_continuous(leaf, outputs[: len(leaf.names)])
                outputs = outputs[len(leaf.names) :]
                components.append(component)
                scores.append(score)
        self.inputs.append(inputs)
        self.scores.append(np.concatenate(scores))
        return components

    def _sample_discrete(self, logits: FloatArray) -> tuple[int, FloatArray]:
        """Return an action's index, by the Gumbel-max trick, and its score for all logits but the first."""
        logits = np.maximum(logits - logits.max(), -MAX_LOGIT_GAP)
        action_index = int((logits + self._rng.gumbel(size=len(logits))).argmax())
        score = -CategoricalFamily().compute_mean(logits[None])[0]
        score[action_index] += 1
        return action_index, score[1:]

    def _sample_continuous(self, leaf: Leaf, mean: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return a Gaussian action, clipped to the space, and its standardised noise as the score."""
        space: Any = leaf.space
        low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        noise = self._rng.normal(size=len(low))
        std = NOISE_FRACTION * np.where(high - low < 1e6, high - low, UNBOUNDED_RANGE)
        return (mean.clip(low, high) + std * noise).clip(low, high), noise
