"""Fitted policies: what a result keeps of its model, for cloning, plots and the design loop.

A fitted policy holds parameters and no decisions, so it is small and can be pickled.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from polspace.data.dataset import Dataset, DiscreteAction, Feature, FloatArray
from polspace.errors import InputError
from polspace.models.components import CONSTANT, Weight
from polspace.models.families import FAMILIES, Family, GaussianFamily
from polspace.models.linear import LinearModel
from polspace.models.neural import choose_hidden_sizes
from polspace.models.predictor import (
    Predictor,
    compute_probabilities,
    count_stacked_inputs,
    get_input_indices,
    get_output_spans,
    list_output_names,
    replace_stacked_inputs,
    stack_inputs,
)

NEURAL = "neural"
"""The name of a network policy."""


class FittedPolicy(Protocol):
    """An estimate of the agent's policy. An optional attribute `name` sets the result's `policy` field."""

    def predict_mean(self, dataset: Dataset) -> FloatArray:
        """Return the mean action in each row, in the layout of `dataset.get_action_matrix()`.

        For a discrete action that is the probability of each label. `dataset` must have the columns and the
        labels that the policy was fitted to.
        """

    def fit_restricted(
        self, dataset: Dataset, dropped: Sequence[Collection[Feature]]
    ) -> Sequence[FittedPolicy]:
        """Fit a policy of the same form to `dataset` without each set of features in `dropped`."""


class Coefficients(NamedTuple):
    """Weights and their standard errors, each of shape (column_count, output_count)."""

    values: FloatArray
    standard_errors: FloatArray


@dataclass(frozen=True, repr=False)
class FittedLinearPolicy:
    """A policy whose predictor is linear in the inputs. It implements `FittedPolicy`.

    Attributes:
        name: The names of its families, as in the result's `policy` field.
        weights: In the user's units. A weight that is not listed is 0.
        family: The distribution of the numeric action columns. None for the built-in Gaussian.
    """

    name: str
    weights: tuple[Weight, ...]
    family: Family | None = None

    @classmethod
    def from_model(cls, model: LinearModel, design_effects: FloatArray | None = None) -> Self:
        """Extract the parameters of `model`. `design_effects` are as for `LinearModel.compute_weights`."""
        return cls(model.name, model.compute_weights(design_effects), model.family)

    @property
    def outputs(self) -> list[str]:
        """The predictors: each label but the reference label, and each numeric action column."""
        return list(dict.fromkeys(weight.action for weight in self.weights if weight.action is not None))

    def get_coefficients(self, columns: Sequence[str], outputs: Sequence[str | None]) -> Coefficients:
        """Return the weights of `columns` in `outputs`, with 0 for any pair that the policy lacks.

        The column `CONSTANT` selects the intercept, and the output None the weights of per-action inputs.
        """
        column_indices = {column: index for index, column in enumerate(columns)}
        output_indices = {output: index for index, output in enumerate(outputs)}
        values, standard_errors = np.zeros((2, len(columns), len(outputs)))
        for weight in self.weights:
            if weight.column in column_indices and weight.action in output_indices:
                index = column_indices[weight.column], output_indices[weight.action]
                values[index], standard_errors[index] = weight.weight, weight.error
        return Coefficients(values, standard_errors)

    def build_predictor(self, dataset: Dataset) -> Predictor:
        """Return the predictor as a function of `stack_inputs(dataset)`."""
        outputs = list_output_names(dataset) if self.family is None else self.outputs
        values = self.get_coefficients([*dataset.columns, CONSTANT], outputs).values
        slopes = np.zeros((len(outputs), count_stacked_inputs(dataset)))
        slopes[:, : len(dataset.columns)] = values[:-1].T
        features = [feature for feature in dataset.features if feature.per_action]
        shared_weights = self.get_coefficients([feature.name for feature in features], [None]).values[:, 0]
        for feature, weight in zip(features, shared_weights, strict=True):
            reference_row, *other_rows = get_input_indices(dataset, feature)[-1 - len(outputs) :]
            slopes[:, reference_row], slopes[np.arange(len(outputs)), other_rows] = -weight, weight
        return Predictor(slopes, values[-1])

    def predict_mean(self, dataset: Dataset) -> FloatArray:
        """See `FittedPolicy`."""
        outputs = self.build_predictor(dataset).compute_outputs(stack_inputs(dataset))
        return _compute_mean(dataset, outputs) if self.family is None else self.family.compute_mean(outputs.T)

    def fit_restricted(
        self, dataset: Dataset, dropped: Sequence[Collection[Feature]]
    ) -> list[FittedLinearPolicy]:
        """See `FittedPolicy`. The fits are by maximum likelihood, with the model's own standard errors."""
        policies = []
        for features in dropped:
            inputs = stack_inputs(dataset).copy()
            inputs[[row for feature in features for row in get_input_indices(dataset, feature)]] = 0.0
            model = LinearModel(replace_stacked_inputs(dataset, inputs), self.family)
            policies.append(FittedLinearPolicy.from_model(model))
        return policies


@dataclass(frozen=True, repr=False, eq=False)
class FittedNeuralPolicy:
    """A network policy. It implements `FittedPolicy`.

    Attributes:
        linear_policy: The best linear policy of the same decisions, whose weights the result lists.
        predictor: The network. None if the result was loaded from JSON, which does not store it.
        hidden: The sizes of the hidden layers of a refit. By default they grow with the number of rows.
        seed: For the initial weights of a refit.
    """

    linear_policy: FittedLinearPolicy
    predictor: Predictor | None = None
    hidden: tuple[int, ...] | None = None
    seed: int = 0
    name: str = NEURAL

    def build_predictor(self, dataset: Dataset) -> Predictor:
        """Return the predictor as a function of `stack_inputs(dataset)`.

        Raises:
            InputError: The policy was loaded from JSON.
        """
        if self.predictor is None:
            raise InputError("A stored result does not contain its network. Refit it with fit_restricted().")
        return self.predictor

    def predict_mean(self, dataset: Dataset) -> FloatArray:
        """See `FittedPolicy`."""
        return _compute_mean(dataset, self.build_predictor(dataset).compute_outputs(stack_inputs(dataset)))

    def fit_restricted(
        self, dataset: Dataset, dropped: Sequence[Collection[Feature]]
    ) -> list[FittedNeuralPolicy]:
        """See `FittedPolicy`. Each network starts from random weights. `linear_policy` is not refitted."""
        hidden, policies = self.hidden or choose_hidden_sizes(dataset.row_count), []
        for dropped_features in dropped:
            features = [feature for feature in dataset.features if feature not in dropped_features]
            policies.append(
                replace(self, predictor=Predictor.fit_network(dataset, features, hidden, self.seed))
            )
        return policies


def get_linear_policy(policy: FittedPolicy | None) -> FittedLinearPolicy:
    """Return `policy` if it is linear, a network's linear approximation, or else a policy of no weights."""
    if isinstance(policy, FittedNeuralPolicy):
        return policy.linear_policy
    return policy if isinstance(policy, FittedLinearPolicy) else FittedLinearPolicy("none", ())


def restore_policy(name: str, weights: tuple[Weight, ...]) -> FittedPolicy | None:
    """Rebuild the fitted policy of a stored result from its `policy` and `weights` fields.

    Returns:
        None if the result has no weights, or if its family is not in `FAMILIES`.
    """
    if not weights:
        return None
    if name == NEURAL:
        return FittedNeuralPolicy(FittedLinearPolicy("linear", weights))
    if set(name.split("+")) <= {"softmax", GaussianFamily.name}:
        return FittedLinearPolicy(name, weights)
    return FittedLinearPolicy(name, weights, FAMILIES[name]) if name in FAMILIES else None


def _compute_mean(dataset: Dataset, outputs: FloatArray) -> FloatArray:
    """Apply the built-in inverse links to `outputs`, of shape (output_count, row_count)."""
    means = [
        compute_probabilities(outputs[span], component.availability_mask)
        if isinstance(component, DiscreteAction)
        else outputs[span]
        for component, span in zip(dataset.actions, get_output_spans(dataset), strict=True)
    ]
    return np.vstack(means).T
