"""A fitted linear or neural policy as a function of inputs in the user's units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from polspace.data.dataset import BoolArray, Dataset, DiscreteAction, Feature, FloatArray, IndexArray
from polspace.models import mlp
from polspace.models.families.categorical import CategoricalFamily, build_logits
from polspace.models.mlp import NetworkLayout
from polspace.models.neural import RANDOM_START_COUNT, build_targets
from polspace.models.targets import NetworkTargets


@dataclass(frozen=True)
class NetworkTerm:
    """The network term of a `Predictor`.

    The names `weights`, `centre`, `scale` and `gains` are also keys of a saved policy.

    Attributes:
        layout: The layer sizes.
        weights: Shape (weight_count,).
        input_indices: The inputs of the predictor that the network receives.
        centre: The mean of each of those inputs.
        scale: The standard deviation of each of those inputs.
        gains: The matrix that maps the network's outputs to the predictor's outputs.
    """

    layout: NetworkLayout
    weights: FloatArray
    input_indices: IndexArray
    centre: FloatArray
    scale: FloatArray
    gains: FloatArray

    def compute_outputs(self, inputs: FloatArray) -> FloatArray:
        """Map `inputs`, of shape (input_count, row_count), to the shape (output_count, row_count)."""
        scaled = (inputs[self.input_indices] - self.centre[:, None]) / self.scale[:, None]
        network_inputs = np.vstack([scaled, np.ones(inputs.shape[1])])
        return self.gains @ self.layout.run_forward(self.weights[None], network_inputs[None])[1][0]


@dataclass(frozen=True)
class Predictor:
    """outputs = slopes @ inputs + constant + network_term(inputs).

    The inputs are those of `stack_inputs`. The outputs are, for each action component in order, the log-odds
    against the first label or the means.

    Attributes:
        slopes: Shape (output_count, input_count).
        constant: Shape (output_count,).
        network_term: None for a linear policy.
    """

    slopes: FloatArray
    constant: FloatArray
    network_term: NetworkTerm | None = None

    def compute_outputs(self, inputs: FloatArray) -> FloatArray:
        """Map `inputs`, of shape (input_count, row_count), to outputs, of shape (output_count, row_count)."""
        linear_term = self.slopes @ inputs + self.constant[:, None]
        return linear_term + self.network_term.compute_outputs(inputs) if self.network_term else linear_term

    @classmethod
    def fit_network(
        cls, dataset: Dataset, features: Sequence[Feature], hidden: tuple[int, ...], seed: int
    ) -> Self:
        """Fit a network with the `hidden` layer sizes to `features`, and keep the best of several starts."""
        input_indices = np.array(
            [index for feature in features for index in get_input_indices(dataset, feature)], np.intp
        )
        inputs, (actions, _) = stack_inputs(dataset)[input_indices], build_targets(dataset)
        center, scale = _compute_scaling(inputs)
        scaled = ((inputs - center[:, None]) / scale[:, None]).astype("f")
        fits = mlp.fit_networks([scaled] * RANDOM_START_COUNT, actions, hidden, np.random.default_rng(seed))
        return cls.from_network(
            dataset, max(fits, key=lambda network: network.log_likelihood), input_indices, actions
        )

    @classmethod
    def from_network(
        cls, dataset: Dataset, network: mlp.Network, input_indices: IndexArray, actions: NetworkTargets
    ) -> Self:
        """Convert a fitted `network` to the user's units.

        Args:
            dataset: The training rows.
            network: Fitted to the standardised `stack_inputs(dataset)[input_indices]`.
            input_indices: The inputs of the network.
            actions: The targets of the network.
        """
        center, scale = _compute_scaling(stack_inputs(dataset)[input_indices])
        spans = get_output_spans(dataset)
        output_transform = np.zeros((spans[-1].stop, actions.output_count))
        constant = np.zeros(spans[-1].stop)
        start = 0
        for component, target, span in zip(dataset.actions, actions.components, spans, strict=True):
            network_span = slice(start, start + len(target.values))
            start = network_span.stop
            if isinstance(component, DiscreteAction):
                output_transform[span, network_span] = np.eye(len(target.values))
            else:
                # The targets are standardised, and omit action columns that are linear combinations of
                # others.
                constant[span] = component.values.mean(axis=1)
                centred = component.values - constant[span, None]
                output_transform[span, network_span] = np.linalg.lstsq(
                    target.values.T.astype(float), centred.T
                )[0].T
        network_term = NetworkTerm(
            network.layout, network.weights[0].astype(float), input_indices, center, scale, output_transform
        )
        return cls(np.zeros((len(output_transform), count_stacked_inputs(dataset))), constant, network_term)


def _compute_scaling(inputs: FloatArray) -> tuple[FloatArray, FloatArray]:
    std = inputs.std(axis=1)
    return inputs.mean(axis=1), np.where(std > 0, std, 1.0)


def replace_stacked_inputs(dataset: Dataset, inputs: FloatArray) -> Dataset:
    """Return the same decisions with other `inputs`, which have the layout of `stack_inputs(dataset)`."""
    actions, column_count = dataset.actions, len(dataset.columns)
    if isinstance(action := actions[0], DiscreteAction) and action.values is not None:
        actions = (replace(action, values=inputs[column_count:].reshape(action.values.shape)),)
    return replace(dataset, stored_inputs=inputs[:column_count], stored_column_indices=None, actions=actions)


def stack_inputs(dataset: Dataset) -> FloatArray:
    """Return the input columns, then each per-action input for each label: (input_count, row_count)."""
    action = dataset.actions[0]
    if isinstance(action, DiscreteAction) and action.values is not None:
        return np.vstack([dataset.inputs, action.values.reshape(-1, dataset.row_count)])
    return dataset.inputs


def get_input_indices(dataset: Dataset, feature: Feature) -> list[int]:
    """Return the indices of the inputs of `feature` in `stack_inputs(dataset)`."""
    action = dataset.actions[0]
    label_count = len(action.labels) if isinstance(action, DiscreteAction) else 0
    starts = [len(dataset.columns) + index * label_count for index in feature.per_action]
    return [*feature.columns, *(start + label for start in starts for label in range(label_count))]


def count_stacked_inputs(dataset: Dataset) -> int:
    """Return the number of inputs in `stack_inputs(dataset)`."""
    return len(dataset.columns) + sum(
        len(get_input_indices(dataset, feature)) - len(feature.columns) for feature in dataset.features
    )


def list_output_names(dataset: Dataset) -> list[str]:
    """Return the name of each output: every label but the reference, and every continuous action column."""
    return [
        dataset.format_action_name(component, name)
        for component in dataset.actions
        for name in (component.labels[1:] if isinstance(component, DiscreteAction) else component.names)
    ]


def get_output_spans(dataset: Dataset) -> list[slice]:
    """Return the slice of the outputs that belongs to each action component."""
    sizes = [
        len(component.labels) - 1 if isinstance(component, DiscreteAction) else len(component.names)
        for component in dataset.actions
    ]
    return [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes).tolist(), strict=True)]


def compute_probabilities(log_odds: FloatArray, availability_mask: BoolArray | None = None) -> FloatArray:
    """Convert `log_odds` against the first label to probabilities.

    Args:
        log_odds: Shape (label_count − 1, row_count).
        availability_mask: Shape (label_count, row_count). By default every label is available.

    Returns:
        Shape (label_count, row_count).
    """
    logits = build_logits(log_odds.T, None if availability_mask is None else availability_mask.T)
    return CategoricalFamily().compute_mean(logits).T
