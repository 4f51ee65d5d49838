"""The neural model: one network for all action components."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from polspace.data.dataset import Dataset, DiscreteAction, FloatArray, IndexArray
from polspace.errors import InputError
from polspace.models import mlp
from polspace.models.linear import LinearModel
from polspace.models.mlp import Network, NetworkLayout
from polspace.models.protocol import LikelihoodRatios
from polspace.models.rank import RankDecomposition
from polspace.models.targets import CategoricalTargets, GaussianTargets, NetworkTargets

MAX_WEIGHT_COUNT = 3000
RANDOM_START_COUNT = 2
"""The best of this many starts is used, so that one poor local maximum does not inflate a ratio."""


class TooLargeError(InputError):
    """The network would have more weights than can be fitted."""


def choose_hidden_sizes(row_count: int) -> tuple[int, ...]:
    """Return the default hidden layer sizes: one layer of 1.4·row_count^¼ units, between 4 and 16."""
    return (int(np.clip(round(1.4 * row_count**0.25), 4, 16)),)


class NeuralModel:
    """Fits networks to subsets of the features. It implements `PolicyModel`.

    Args:
        linear_model: The linear model of the same rows, which provides the ranks of the features.
        inputs: Standardised inputs, of shape (input_count, row_count).
        feature_indices: The feature index of each input.
        hidden: The sizes of the hidden layers, or None for the default.
        seed: For the initial weights.

    Attributes:
        fit_count: The number of networks fitted so far.
    """

    def __init__(
        self,
        linear_model: LinearModel,
        inputs: FloatArray,
        feature_indices: IndexArray,
        hidden: tuple[int, ...] | None,
        seed: int,
    ) -> None:
        self.linear_model = linear_model
        self.dataset = linear_model.dataset
        self.inputs = inputs
        self.feature_indices = feature_indices
        self.hidden = hidden or choose_hidden_sizes(self.dataset.row_count)
        self.fit_count = 0
        self._rng = np.random.default_rng(seed)
        self.actions, self._log_likelihood_offset = build_targets(linear_model.dataset)

    def select_inputs(self, features: Collection[int]) -> FloatArray:
        """Return the inputs of the feature indices `features`, of shape (input_count, row_count)."""
        return self.inputs[np.isin(self.feature_indices, list(features))]

    def fit_networks(
        self, inputs: Sequence[FloatArray], other_targets: NetworkTargets | None = None, width_factor: int = 1
    ) -> list[Network]:
        """Fit one network from a random start to each matrix of `inputs`.

        Args:
            inputs: Matrices of shape (input_count, row_count).
            other_targets: What to predict. By default the actions.
            width_factor: Multiplies the size of the first hidden layer, unless the network would become
                large.

        Raises:
            TooLargeError: The network would have more than `MAX_WEIGHT_COUNT` weights.
        """
        network_targets = other_targets or self.actions
        max_input_count = max(map(len, inputs), default=0)
        if (
            weight_count := NetworkLayout(
                max_input_count, self.hidden, network_targets.output_count
            ).weight_count
        ) > MAX_WEIGHT_COUNT:
            raise TooLargeError(
                f"The network would have {weight_count:,} weights, and the limit is {MAX_WEIGHT_COUNT:,}. "
                "Make it smaller with `hidden`, or name fewer candidates with `features`."
            )
        self.fit_count += len(inputs)
        hidden = (
            self.hidden[0] * (width_factor if weight_count * width_factor <= mlp.LARGE_WEIGHT_COUNT else 1),
            *self.hidden[1:],
        )
        return mlp.fit_networks(inputs, network_targets, hidden, self._rng)

    def compute_user_log_likelihood(self, network: Network) -> float:
        """Return the log-likelihood of `network`, with any continuous action in the user's units."""
        return network.log_likelihood + self._log_likelihood_offset

    def fit_best_network(self, dropped: Collection[int]) -> Network:
        """Fit the network without the `dropped` feature indices, and return the best of several starts."""
        inputs = self.inputs[~np.isin(self.feature_indices, list(dropped))]
        return max(
            self.fit_networks([inputs] * RANDOM_START_COUNT), key=lambda network: network.log_likelihood
        )

    @cached_property
    def full_network(self) -> Network:
        """The network with all features."""
        return self.fit_best_network(())

    @property
    def log_likelihood(self) -> float:
        return self.compute_user_log_likelihood(self.full_network)

    def fit_restricted(self, dropped: Sequence[Collection[int]]) -> LikelihoodRatios:
        """Refit without each set of feature indices in `dropped`. A set of rank 0 needs no refit."""
        dof = np.array([self.count_dof(features) for features in dropped])
        fits = [
            self.fit_best_network(dropped_features) if rank else self.full_network
            for dropped_features, rank in zip(dropped, dof, strict=True)
        ]
        lr_statistic = np.array(
            [max(2 * (self.full_network.log_likelihood - fit.log_likelihood), 0.0) for fit in fits]
        )
        return LikelihoodRatios(lr_statistic, lr_statistic, dof, np.array([fit.converged for fit in fits]))

    def count_dof(self, dropped: Collection[int]) -> int:
        """Return the number of weights connected to the independent columns of the `dropped` features."""
        output_count = self.actions.output_count
        return -(-self.linear_model.count_dof(dropped) // output_count) * (self.hidden[0] + output_count)

    def estimate_losses(self, dropped: Sequence[Collection[int]]) -> FloatArray:
        """See `PolicyModel`. The scores are those of the linear model."""
        return self.linear_model.estimate_losses(dropped)


def build_targets(dataset: Dataset) -> tuple[NetworkTargets, float]:
    """Return the network's targets, and the offset that converts their log-likelihood to the user's units."""
    components: list[CategoricalTargets | GaussianTargets] = []
    log_likelihood_offset = 0.0
    for component in dataset.actions:
        if isinstance(component, DiscreteAction):
            components.append(
                CategoricalTargets(
                    (component.action_index == np.arange(1, len(component.labels))[:, None]).astype("f"),
                    component.availability_mask,
                )
            )
        else:
            centered = component.values - component.values.mean(axis=1, keepdims=True)
            # Action columns that are linear combinations of others add no dimension.
            centered = centered[
                RankDecomposition(centered @ centered.T, np.arange(len(centered))).independent_indices
            ]
            scale = centered.std(axis=1, keepdims=True)
            components.append(GaussianTargets((centered / scale).astype("f")))
            log_likelihood_offset -= dataset.row_count * float(np.log(scale).sum())
    return NetworkTargets(components), log_likelihood_offset
