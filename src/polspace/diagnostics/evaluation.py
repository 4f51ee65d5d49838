"""A fitted policy evaluated on a sample of decisions, which the diagnostics share."""

import numpy as np

from polspace.data.dataset import Dataset, DiscreteAction, FloatArray, IndexArray
from polspace.models.fitted import FittedLinearPolicy, FittedNeuralPolicy, FittedPolicy
from polspace.models.predictor import Predictor, replace_stacked_inputs, stack_inputs

CLUSTER_COUNT = 32
"""The sample is split into this many contiguous clusters, for cluster-robust standard errors."""


class PolicyEvaluation:
    """A fitted policy with its predictions on a sample.

    Attributes:
        dataset: The sample.
        policy: The fitted policy.
        is_linear: Whether `policy` is a linear model.
        inputs: The stacked inputs, of shape (input_count, row_count).
        predicted, observed: For each action component, the mean action and the action, of shape
            (column_count, row_count). A discrete component has one column for each label.
        predictor: The policy before its inverse link. None for a user-defined type of policy.
        cluster_indices: The cluster of each row, from 0 to `CLUSTER_COUNT` - 1.
    """

    def __init__(self, dataset: Dataset, policy: FittedPolicy) -> None:
        self.dataset, self.policy, self.inputs = dataset, policy, stack_inputs(dataset)
        self.is_linear = isinstance(policy, FittedLinearPolicy)
        self.predictor: Predictor | None = None
        if isinstance(policy, FittedLinearPolicy | FittedNeuralPolicy):
            self.predictor = policy.build_predictor(dataset)
        self.predicted = self._split_components(policy.predict_mean(dataset))
        self.observed = self._split_components(dataset.get_action_matrix())
        self.cluster_indices: IndexArray = np.arange(dataset.row_count) * CLUSTER_COUNT // dataset.row_count

    def predict_components(self, dataset: Dataset, inputs: FloatArray) -> list[FloatArray]:
        """Return `predicted` for the rows of `dataset`, with their stacked inputs replaced by `inputs`."""
        return self._split_components(self.policy.predict_mean(replace_stacked_inputs(dataset, inputs)))

    def _split_components(self, matrix: FloatArray) -> list[FloatArray]:
        column_counts = [
            len(component.labels if isinstance(component, DiscreteAction) else component.names)
            for component in self.dataset.actions
        ]
        return np.split(matrix.T.copy(), np.cumsum(column_counts)[:-1])
