"""The `Dataset` class: the decisions as arrays, which `io` builds and every other package reads.

A row is one decision. The last axis of every stored array indexes the rows, which are sorted by cluster, then
episode, then time. Every value is finite.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IndexArray = NDArray[np.intp]
BoolArray = NDArray[np.bool_]

MAX_CLUSTER_GROUP_COUNT = 100
"""Beyond this count, adjacent clusters are merged into groups: more would add time and little power."""


def compute_cluster_group_starts(cluster_count: int) -> IndexArray:
    """Return the first cluster index of each group of adjacent clusters, followed by `cluster_count`."""
    group_count = min(cluster_count, MAX_CLUSTER_GROUP_COUNT)
    return np.arange(group_count + 1) * cluster_count // group_count


def build_dense_matrix(
    slots: Iterable[tuple[FloatArray, IndexArray | int]], column_count: int, row_count: int
) -> FloatArray:
    """Expand sparse storage to a dense matrix of shape (column_count, row_count).

    Args:
        slots: Pairs of values, of shape (row_count,), and their column index. The index is one integer for a
            numeric column, or an array with one index per row for a category.
        column_count: The number of input columns.
        row_count: The number of rows.
    """
    matrix = np.zeros((column_count, row_count))
    for values, column_index in slots:
        matrix[column_index, slice(None) if isinstance(column_index, int) else np.arange(row_count)] = values
    return matrix


def get_array_fields(instance: Any) -> dict[str, NDArray[Any]]:
    """Return the array fields of the dataclass `instance` by name. Their last axis indexes the rows."""
    values = {data_field.name: getattr(instance, data_field.name) for data_field in fields(instance)}
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


class InputSource(NamedTuple):
    """The origin of one input column in the user's table."""

    column: str | None
    """The name of the table's column. None for an input of zeros."""
    level: str | None = None
    """The level that the input indicates, if the column is categorical."""
    levels: tuple[str, ...] = ()
    """All levels of that categorical column."""


@dataclass(frozen=True)
class Feature:
    """A named group of inputs that is tested jointly."""

    name: str
    columns: tuple[int, ...] = ()
    """Indices into the first axis of `Dataset.inputs`."""
    per_action: tuple[int, ...] = ()
    """Indices into the first axis of `DiscreteAction.values`."""
    is_kept: bool = False
    """Whether the feature is always in the model and never tested."""
    untestable_reason: str | None = None
    """The reason why the feature has no columns, such as "it is an identifier"."""
    levels: tuple[str, ...] = ()
    """The levels, if the feature is one categorical column. `columns` are the indicators of the last levels.
    """


@dataclass(frozen=True)
class DiscreteAction:
    """A discrete action component. It has at least two labels, and each label occurs at least once."""

    name: str
    labels: tuple[str, ...]
    action_index: IndexArray
    """The chosen label of each row, as an index into `labels`."""
    availability_mask: BoolArray | None = None
    """Shape (label_count, row_count). None if every label is available in every row."""
    values: FloatArray | None = None
    """Per-action inputs, of shape (input_count, label_count, row_count); 0 where the label is unavailable."""
    mask_columns: tuple[str | None, ...] = ()
    """For each label, the table's column from which `availability_mask` was read."""


@dataclass(frozen=True)
class ContinuousAction:
    """All continuous action columns, as one component. No column is constant."""

    names: tuple[str, ...]
    values: FloatArray
    """Shape (action_count, row_count)."""

    @property
    def clipped_fractions(self) -> FloatArray:
        """Per column, the fraction of rows at its minimum or maximum; 0 for at most 2% or 5 rows."""
        limits = self.values.min(axis=1, keepdims=True), self.values.max(axis=1, keepdims=True)
        limit_counts = sum(np.count_nonzero(self.values == limit, axis=1) for limit in limits)
        row_count = self.values.shape[1]
        return np.where(limit_counts > max(0.02 * row_count, 5), limit_counts, 0) / row_count


@dataclass(frozen=True)
class Dataset:
    """One agent's decisions in memory, with the candidate inputs."""

    stored_inputs: FloatArray
    """Equal to `inputs`, unless `stored_column_indices` is set.

    In that sparse storage, the first axis has one slot per numeric column and one per categorical column.
    """
    columns: tuple[str, ...]
    """The name of each input column."""
    features: tuple[Feature, ...]
    """No two features share a column."""
    actions: tuple[DiscreteAction | ContinuousAction, ...]
    """The action components. A `ContinuousAction` is last.

    A `DiscreteAction` has `availability_mask` or `values` only if it is the only component.
    """
    episode: IndexArray
    """The episode index of each row: 0, 1, 2, … without gaps, never decreasing."""
    cluster: IndexArray
    """The index of each row's independent cluster, numbered like `episode`. By default equal to `episode`."""
    has_constant: bool = True
    """Whether the model has an intercept."""
    dropped_row_count: int = 0
    """The number of rows removed because of missing values or missing lags."""
    dropped_counts_by_column: Mapping[str, int] = field(default_factory=dict)
    """For each column, the number of removed rows in which its value is missing."""
    notes: tuple[str, ...] = ()
    """Messages for the user about how the table was read."""
    action_order: tuple[str, ...] = ()
    """The action columns, in the order in which the user listed them."""
    sources: tuple[InputSource, ...] = ()
    """One for each input column, then one for each pair of per-action input and label."""
    stored_column_indices: IndexArray | None = None
    """The column index of each value of `stored_inputs` in sparse storage, which wide categories use."""

    @cached_property
    def inputs(self) -> FloatArray:
        """Shape (column_count, row_count), in the user's units, without the constant.

        The array may be a view of the user's array.
        """
        if self.stored_column_indices is None:
            return self.stored_inputs
        return build_dense_matrix(
            zip(self.stored_inputs, self.stored_column_indices, strict=True),
            len(self.columns),
            self.row_count,
        )

    def get_feature_matrix(self, feature: Feature) -> FloatArray:
        """Return the inputs of `feature`, of shape (row_count, column_count).

        A per-action input has one column for each label.
        """
        blocks, action = [self.inputs[list(feature.columns)]], self.actions[0]
        if isinstance(action, DiscreteAction) and action.values is not None:
            blocks.append(action.values[list(feature.per_action)].reshape(-1, self.row_count))
        return np.vstack(blocks).T

    def get_action_matrix(self) -> FloatArray:
        """Return the action, of shape (row_count, column_count). A discrete action is one-hot encoded."""
        blocks = [
            component.action_index == np.arange(len(component.labels))[:, None]
            if isinstance(component, DiscreteAction)
            else component.values
            for component in self.actions
        ]
        return np.vstack(blocks, dtype=float).T

    def with_inputs(self, inputs: FloatArray, features: Iterable[Feature]) -> Dataset:
        """Return the same rows with other `inputs` and `features`. The columns are unnamed."""
        return replace(
            self,
            stored_inputs=inputs,
            stored_column_indices=None,
            columns=("",) * len(inputs),
            features=tuple(features),
        )

    @property
    def row_count(self) -> int:
        return len(self.episode)

    @property
    def episode_count(self) -> int:
        return int(self.episode[-1]) + 1

    @property
    def label_counts(self) -> list[IndexArray]:
        """For each discrete action component, the number of rows with each label."""
        discrete_actions = [component for component in self.actions if isinstance(component, DiscreteAction)]
        return [
            np.bincount(component.action_index, minlength=len(component.labels))
            for component in discrete_actions
        ]

    @property
    def action_lag_mask(self) -> BoolArray:
        """Whether each input column is a lag of the action, of shape (column_count,)."""
        names = [
            name
            for component in self.actions
            for name in ([component.name] if isinstance(component, DiscreteAction) else component.names)
        ]
        lag_prefixes = tuple(f"{name}_lag" for name in names)
        return np.array([column.startswith(lag_prefixes) for column in self.columns], dtype=bool)

    @property
    def sample(self) -> Dataset:
        """The rows in memory, which are all rows. `ChunkedDataset` has the same attribute."""
        return self

    def map_reduce[T](self, function: Callable[[Dataset, int], T]) -> T:
        """Return `function(self, 0)`: the one-chunk case of `ChunkedDataset.map_reduce`."""
        return function(self, 0)

    @property
    def values_per_row(self) -> int:
        """The floats that a fit allocates per row: the inputs, and several for each label."""
        discrete_actions = [component for component in self.actions if isinstance(component, DiscreteAction)]
        values_per_label = 4 + (
            len(discrete_actions[0].values)
            if discrete_actions and discrete_actions[0].values is not None
            else 0
        )
        return len(self.columns) + values_per_label * sum(len(action.labels) for action in discrete_actions)

    @property
    def cluster_edges(self) -> IndexArray:
        """The first row index of each group of adjacent clusters, followed by `row_count`."""
        return np.searchsorted(self.cluster, compute_cluster_group_starts(int(self.cluster[-1]) + 1))

    def select_rows(self, rows: slice | IndexArray, copy: bool | None = None) -> Dataset:
        """Return a dataset of the selected rows. Episodes and clusters are not renumbered.

        Args:
            rows: A slice, or row indices.
            copy: As for `np.array`: by default a slice gives views. Indices always give copies.
        """

        def index_array(array: NDArray[Any]) -> NDArray[Any]:
            if isinstance(rows, slice):
                return np.array(array[..., rows], copy=copy)
            return array.take(rows, axis=-1)

        def index_fields(instance: Any) -> Any:
            arrays = get_array_fields(instance)
            return replace(instance, **{name: index_array(array) for name, array in arrays.items()})

        return replace(index_fields(self), actions=tuple(map(index_fields, self.actions)))

    def format_action_name(self, component: DiscreteAction | ContinuousAction, label: str) -> str:
        """Return the name in results of `label`, which is a label or a column name of `component`."""
        return (
            f"{component.name}={label}"
            if len(self.actions) > 1 and isinstance(component, DiscreteAction)
            else label
        )

    def find_indices(self, features: Iterable[Feature]) -> list[int]:
        """Return the index in `self.features` of each of `features`."""
        indices = {feature.name: index for index, feature in enumerate(self.features)}
        return [indices[feature.name] for feature in features]

    def get_feature_names(self, feature_indices: Iterable[int]) -> list[str]:
        """Return the names of `feature_indices` in table order, skipping the constant's index, −1."""
        return [self.features[index].name for index in sorted(feature_indices) if index >= 0]
