"""The linear model: a softmax for each discrete action component, and one family for the numeric columns."""

from collections.abc import Collection, Sequence

import numpy as np

from polspace.data.chunked import AnyDataset
from polspace.data.dataset import ContinuousAction, Dataset, DiscreteAction, FloatArray, IndexArray
from polspace.errors import InputError
from polspace.models.components import CONSTANT, FittedComponent, Weight, create_too_few_rows_error
from polspace.models.design_matrix import DesignMatrix, standardize
from polspace.models.families import Family
from polspace.models.gaussian import GaussianComponent
from polspace.models.multinomial import SoftmaxComponent
from polspace.models.protocol import LikelihoodRatios
from polspace.models.rank import COLLINEAR_R_SQUARED

MAX_PARAMETER_COUNT = 6000


class LinearModel:
    """The linear model with every feature, fitted. Features are identified by their index in the dataset.

    Args:
        log: The decisions.
        family: The distribution of the numeric action columns. By default they are Gaussian.

    Raises:
        InputError: The model has too many parameters, or the log has too few rows for it.
    """

    def __init__(self, log: AnyDataset, family: Family | None = None) -> None:
        dataset = log.sample
        self.log, self.dataset, self.family = log, dataset, family
        self._feature_ratios: dict[tuple[int, ...], LikelihoodRatios] = {}
        _validate_size(dataset)
        self.feature_indices: IndexArray = np.full(1 + len(dataset.columns), -1)
        """The feature index of each design column; −1 for the constant."""
        self.per_action_feature_indices: IndexArray = np.full(
            sum(len(feature.per_action) for feature in dataset.features), -1
        )
        """The feature index of each per-action input."""
        for index, feature in enumerate(dataset.features):
            for column in feature.columns:
                self.feature_indices[1 + column] = index
            for input_index in feature.per_action:
                self.per_action_feature_indices[input_index] = index

        self.design = DesignMatrix(log)
        self.components: list[FittedComponent] = [
            SoftmaxComponent(
                self.design, component_index, self.feature_indices, self.per_action_feature_indices
            )
            if isinstance(component, DiscreteAction)
            else self._fit_numeric_component(component)
            for component_index, component in enumerate(dataset.actions)
        ]

    def _fit_numeric_component(self, action: ContinuousAction) -> FittedComponent:
        if self.family is None:
            return GaussianComponent(self.design, action, self.feature_indices)
        from polspace.models.glm import GeneralizedLinearComponent  # not needed by the built-in families

        return GeneralizedLinearComponent(self.design, self.family, self.feature_indices)

    def refit_model(self, log: AnyDataset) -> LinearModel:
        """Fit a model of the same family to other decisions or other inputs."""
        return LinearModel(log, self.family)

    @property
    def name(self) -> str:
        """The names of the components' families, such as "softmax+gaussian"."""
        return "+".join(sorted({component.family for component in self.components}, reverse=True))

    def compute_feature_ratios(self, features: Sequence[int]) -> LikelihoodRatios:
        """Return the likelihood ratio of each of `features` against the full model. The result is cached."""
        if (key := tuple(features)) not in self._feature_ratios:
            self._feature_ratios[key] = self.fit_restricted([{feature} for feature in features])
        return self._feature_ratios[key]

    def find_aliased_features(self, feature: int) -> set[int]:
        """Return the features, and −1 for the constant, that are linearly dependent with `feature`."""
        return {
            other
            for component in self.components
            for other in component.rank_decomposition.find_aliased_features(feature)
        }

    def find_collinear_features(self, feature: int, min_r_squared: float = COLLINEAR_R_SQUARED) -> set[int]:
        """Return the main predictors of `feature`, if the other features reach `min_r_squared` for it."""
        return {
            other
            for component in self.components
            for other in component.rank_decomposition.find_collinear_features(feature, min_r_squared)
        }

    def standardize_inputs(self) -> tuple[FloatArray, IndexArray]:
        """Return every input of the rows in memory with mean 0 and variance 1, and its feature index.

        The inputs have the shape (input_count, row_count). A per-action input has one row for each label.
        """
        dataset, action = self.dataset, self.dataset.actions[0]
        inputs = self.design.inputs[1:] if dataset.has_constant else standardize(dataset.inputs)
        feature_indices = self.feature_indices[1:]
        if isinstance(action, DiscreteAction) and action.values is not None:
            inputs = np.vstack([inputs, standardize(action.values.reshape(-1, dataset.row_count))])
            feature_indices = np.concatenate(
                [feature_indices, np.repeat(self.per_action_feature_indices, len(action.labels))]
            )
        return inputs, feature_indices

    def compute_weights(self, design_effects: FloatArray | None = None) -> tuple[Weight, ...]:
        """Return the weights in the user's units.

        Args:
            design_effects: Factors on the variances, one for each feature and a last one for the constant.
        """
        dataset = self.dataset
        names = [*(feature.name for feature in dataset.features), CONSTANT]
        columns = [
            *dataset.columns,
            *(names[feature_index] for feature_index in self.per_action_feature_indices),
        ]
        weights = []
        for action, component in zip(dataset.actions, self.components, strict=True):
            fit = component.compute_weights(columns)
            errors = (
                fit.error
                if design_effects is None
                else fit.error * np.sqrt(design_effects[fit.feature_indices])
            )
            weights += [
                Weight(
                    names[feature_index],
                    column,
                    label and dataset.format_action_name(action, label),
                    value,
                    error,
                )
                for feature_index, column, label, value, error in zip(
                    fit.feature_indices.tolist(),
                    fit.column,
                    fit.action,
                    fit.value.tolist(),
                    errors.tolist(),
                    strict=True,
                )
            ]
        return tuple(weights)

    @property
    def log_likelihood(self) -> float:
        """The sum over the action components, which are independent given the inputs."""
        return float(sum(component.log_likelihood for component in self.components))

    def fit_restricted(self, dropped: Sequence[Collection[int]]) -> LikelihoodRatios:
        """Refit without each set of feature indices in `dropped`, and sum the ratios over the components."""
        fits = tuple(component.fit_restricted(dropped) for component in self.components)
        ranks = [
            fit.hypotheses.ranks * component.output_count
            for component, fit in zip(self.components, fits, strict=True)
        ]
        return LikelihoodRatios(
            statistic=np.sum([fit.lr_statistic for fit in fits], axis=0),
            studentised=np.sum([fit.studentised for fit in fits], axis=0),
            dof=np.sum(ranks, axis=0),
            converged=np.all([fit.converged for fit in fits], axis=0),
            components=fits,
        )

    def count_dof(self, dropped: Collection[int]) -> int:
        """Return the number of independent parameters that are removed with the `dropped` feature indices."""
        return sum(
            component.rank_decomposition.build_constraint(dropped).shape[1] * component.output_count
            for component in self.components
        )

    def estimate_losses(self, dropped: Sequence[Collection[int]]) -> FloatArray:
        """Return the sum of squares of the fitted predictor that is lost with each set in `dropped`.

        For the constraint C and the Gram matrix G that is (C′θ)′(C′G⁻¹C)⁻¹(C′θ), which needs no refit.
        """
        losses = np.zeros(len(dropped))
        for component in self.components:
            for index, features in enumerate(dropped):
                constraint = component.rank_decomposition.build_constraint(features)
                contrasts = constraint.T @ component.theta
                losses[index] += np.vdot(
                    contrasts,
                    np.linalg.solve(
                        constraint.T @ component.rank_decomposition.inverse @ constraint, contrasts
                    ),
                )
        return losses


def _validate_size(dataset: Dataset) -> None:
    column_count = len(dataset.columns)
    discrete_actions = [component for component in dataset.actions if isinstance(component, DiscreteAction)]
    if column_count >= dataset.row_count:
        raise create_too_few_rows_error(dataset.row_count, column_count)
    parameter_count = (1 + column_count) * max(
        (len(action.labels) - 1 for action in discrete_actions), default=1
    )
    if parameter_count > MAX_PARAMETER_COUNT:
        raise InputError(
            f"The policy would have {parameter_count:,} weights, and the limit is "
            f"{MAX_PARAMETER_COUNT:,}. Name fewer candidates with `features`, or pass `policy='gaussian'` if "
            "the action is a quantity."
        )
