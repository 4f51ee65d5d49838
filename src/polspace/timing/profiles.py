"""Statistics of a feature's values that indicate whether it precedes or follows the decision."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from polspace.data.dataset import Dataset, DiscreteAction, Feature, FloatArray, IndexArray
from polspace.timing import dependence

RANDOM_SAMPLE_ROWS = 600
MAX_CONTIGUOUS_ROWS = 20_000
MAX_CONTIGUOUS_CELLS = 4_000_000
MIN_ROW_COUNT = 30
MAX_DISCRETE_LEVELS = 12
MAX_CONDITIONING_FEATURES = 4
MAX_CONDITIONING_CANDIDATES = 30
NEAR_DETERMINISM_ERROR = 0.1
EXACT_DETERMINISM_ERROR = 0.02
BLOCK_CHANGE_RATIO = 0.25
MIN_COUNTER_STEP_RATE = 0.9
MAX_CODING_ERROR_RATE = 0.002
"""A coding of the response contradicts it only through a logging fault. An accurate subject errs more."""
MIN_BALANCED_LEVELS = 5
MIN_LEVEL_COUNT = 8
SHIFT_SAMPLE_ROWS = 256
MIN_SHIFT_CHANGES = 20
MIN_SHIFT_MATCH_RATE = 0.75
"""Below 1, because episode boundaries may be unmarked."""


class FeatureProfiler:
    """Computes the statistics lazily, on samples of one agent's decisions."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._features = {
            feature.name: feature for feature in dataset.features if feature.columns or feature.per_action
        }

    @cached_property
    def _random_sample(self) -> Dataset:
        """In random order, so that tied values are not adjacent in time."""
        row_count = self._dataset.row_count
        rng = np.random.default_rng(0)
        return self._dataset.select_rows(
            rng.choice(row_count, min(row_count, RANDOM_SAMPLE_ROWS), replace=False)
        )

    @cached_property
    def _contiguous_sample(self) -> Dataset:
        return self._dataset.select_rows(
            slice(min(MAX_CONTIGUOUS_ROWS, MAX_CONTIGUOUS_CELLS // max(self._dataset.values_per_row, 1)))
        )

    def has_feature(self, name: str) -> bool:
        """Return whether `name` has values, and there are enough rows to profile it."""
        return name in self._features and self._dataset.row_count >= MIN_ROW_COUNT

    def get_feature_names(self) -> list[str]:
        """Return the features that can be profiled."""
        return list(filter(self.has_feature, self._features))

    def is_constant(self, name: str) -> bool:
        """Return whether the feature has one value in all rows."""
        return not np.ptp(_get_values(self._dataset, self._features[name]))

    def is_discrete(self, name: str) -> bool:
        """Return whether the feature has at most `MAX_DISCRETE_LEVELS` values."""
        return len(np.unique(_get_values(self._random_sample, self._features[name]))) <= MAX_DISCRETE_LEVELS

    def is_decisive(self, name: str) -> bool:
        """Return whether the feature alone predicts some component of the action almost without error."""
        sample, feature = self._random_sample, self._features[name]
        values, choice = _get_values(sample, feature), sample.actions[0]
        targets: list[FloatArray | IndexArray]
        if feature.per_action and isinstance(choice, DiscreteAction):
            is_chosen = np.arange(len(choice.labels))[:, None] == choice.action_index
            mask = np.ones_like(is_chosen) if choice.availability_mask is None else choice.availability_mask
            # Shuffled, because the alternatives of one decision are negatively correlated.
            order = np.random.default_rng(0).permutation(int(mask.sum()))
            values, targets = values[mask][order], [is_chosen[mask][order].astype(np.intp)]
        else:
            values, targets = values[0], _get_action_components(sample)
        return any(compute_relative_error([values], target) <= NEAR_DETERMINISM_ERROR for target in targets)

    def is_action_coding(self, name: str) -> bool:
        """Return whether an action component is a function of the feature's values, without lapses."""
        sample = self._contiguous_sample
        codes = np.unique(_get_values(sample, self._features[name])[0], return_inverse=True)[1]
        if self._features[name].per_action:
            return self.is_decisive(name)
        for component in sample.actions:
            if not isinstance(component, DiscreteAction):
                return self.is_decisive(name)
            counts = np.zeros((codes.max() + 1, len(component.labels)))
            np.add.at(counts, (codes, component.action_index), 1)
            if 1 - counts.max(axis=1).sum() / len(codes) <= MAX_CODING_ERROR_RATE:
                return True
        return False

    def is_constant_under_action(self, name: str) -> bool:
        """Return whether the feature is constant under some action, like a declined gamble's payoff."""
        sample = self._contiguous_sample
        values = _get_values(sample, self._features[name])[0]
        return any(
            not np.ptp(values[choice.action_index == label_index])
            for choice in sample.actions
            if isinstance(choice, DiscreteAction)
            for label_index in np.flatnonzero(np.bincount(choice.action_index) >= MIN_ROW_COUNT)
        )

    def is_balanced(self, name: str) -> bool:
        """Return whether the feature has many equally frequent levels, as a factor of a design has.

        Pearson's statistic must be within 3 standard deviations of its mean under a uniform distribution.
        """
        counts = np.unique(_get_values(self._random_sample, self._features[name]), return_counts=True)[1]
        if len(counts) < MIN_BALANCED_LEVELS or counts.mean() < MIN_LEVEL_COUNT:
            return False
        statistic, dof = len(counts) * counts.var() / counts.mean(), len(counts) - 1
        return bool(statistic <= dof + 3 * np.sqrt(2 * dof))

    def is_function_of_features(self, name: str, candidates: Sequence[str]) -> bool:
        """Return whether a discrete feature is determined by one of `candidates`, or by the discrete ones."""
        if not self.is_discrete(name):
            return False
        codes = self._get_codes(name)
        candidates = list(filter(self.has_feature, candidates))
        if any(
            compute_relative_error([self._get_codes(candidate)], codes) <= EXACT_DETERMINISM_ERROR
            for candidate in candidates
        ):
            return True
        keys = [self._get_codes(candidate) for candidate in candidates if self.is_discrete(candidate)]
        return bool(keys) and _is_function_of(keys, codes)

    def find_relabellings(self, name: str, candidates: Sequence[str]) -> list[str]:
        """Find the `candidates` that are one-to-one with the discrete, non-constant feature `name`."""
        codes = self._get_codes(name)
        if (
            not 0 < codes.max() < MAX_DISCRETE_LEVELS
            or np.bincount(codes).max() > len(codes) - MIN_LEVEL_COUNT
        ):
            return []
        return [
            candidate
            for candidate in filter(self.has_feature, candidates)
            if (candidate_codes := self._get_codes(candidate)).max() == codes.max()
            and len(np.unique(candidate_codes * MAX_DISCRETE_LEVELS + codes)) == codes.max() + 1
        ]

    def find_successors(self, candidates: Sequence[str], predecessors: Sequence[str]) -> dict[str, str]:
        """Map each of `candidates` that holds the next row's value of one of `predecessors` to that name."""
        predecessors = list(filter(self.has_feature, predecessors))
        if not predecessors:
            return {}
        sample = self._dataset.select_rows(slice(SHIFT_SAMPLE_ROWS))
        rows = np.flatnonzero(np.diff(sample.episode) == 0)
        matrix = np.array([_get_values(sample, self._features[name])[0] for name in predecessors])
        current_values, next_values = matrix[:, rows], matrix[:, rows + 1]
        # Only rows in which the predecessor changes are informative.
        is_changed = current_values != next_values
        change_counts = is_changed.sum(axis=1)
        min_counts = MIN_SHIFT_MATCH_RATE * change_counts
        successors = {}
        for name in filter(self.has_feature, candidates):
            values = _get_values(sample, self._features[name])[0]
            is_ahead = (is_changed & (values[rows] == next_values)).sum(axis=1) >= min_counts
            # An alternating column is both ahead of and behind its complement.
            is_behind = (is_changed & (values[rows + 1] == current_values)).sum(axis=1) >= min_counts
            for index in np.flatnonzero(is_ahead & ~is_behind & (change_counts >= MIN_SHIFT_CHANGES)):
                successors[name] = predecessors[index]
        return successors

    def find_colliders(self, feature_names: Collection[str]) -> set[str]:
        """Apply `dependence.find_collider_features` to a sample."""
        return dependence.find_collider_features(self._contiguous_sample, self._get_features(feature_names))

    def find_chains(self, feature_names: Collection[str]) -> set[str]:
        """Apply `dependence.find_chain_features` to a sample."""
        return dependence.find_chain_features(self._contiguous_sample, self._get_features(feature_names))

    def has_proxy(self, name: str, used_names: Collection[str]) -> bool:
        """Apply `dependence.has_proxy_among` to a sample."""
        used_features = self._get_features(used_names)
        return bool(used_features) and dependence.has_proxy_among(
            self._contiguous_sample, self._features[name], used_features
        )

    def find_conditioning_features(self, name: str, candidates: Sequence[str]) -> list[str]:
        """Find discrete features given which `name` and the action determine each other.

        The side of the chosen option is such a relabelling, given the layout. The search is greedy.

        Returns:
            Some of `candidates`; empty if the search finds none.
        """
        sample, feature = self._random_sample, self._features[name]
        if feature.per_action:
            return []
        codes = self._get_codes(name)
        for choice in sample.actions:
            if not (isinstance(choice, DiscreteAction) and codes.max() + 1 == len(choice.labels)):
                continue
            remaining = {
                candidate: self._get_codes(candidate)
                for candidate in candidates[:MAX_CONDITIONING_CANDIDATES]
                if self.has_feature(candidate) and self.is_discrete(candidate)
            }
            selected: dict[str, IndexArray] = {}
            while remaining and len(selected) < MAX_CONDITIONING_FEATURES:
                errors = {
                    candidate: compute_relative_error(
                        [codes, values, *selected.values()], choice.action_index
                    )
                    for candidate, values in remaining.items()
                }
                best_name = min(errors, key=errors.__getitem__)
                selected[best_name] = remaining.pop(best_name)
                keys = list(selected.values())
                if _is_function_of([codes, *keys], choice.action_index):
                    if _is_function_of([choice.action_index, *keys], codes) and not _is_function_of(
                        keys, codes
                    ):
                        return list(selected)
                    break
        return []

    def is_counter(self, name: str) -> bool:
        """Return whether the feature increases by a constant step within episodes, like a trial number."""
        steps = self._compute_steps(name)
        median_step = np.median(steps) if steps.size else 0
        return bool(median_step > 0 and np.isclose(steps, median_step).mean() >= MIN_COUNTER_STEP_RATE)

    def is_increasing(self, name: str) -> bool:
        """Return whether the feature nearly always increases within episodes, as a clock does."""
        steps = self._compute_steps(name)
        return bool(steps.size and (steps > 0).mean() >= MIN_COUNTER_STEP_RATE)

    def is_block_level(self, name: str) -> bool:
        """Return whether the feature changes far less often than the action, and than it would if shuffled.

        The second condition excludes a rare outcome, whose changes are few but not persistent.
        """
        sample = self._contiguous_sample
        values, steps = _get_values(sample, self._features[name]), self._compute_steps(name)
        shuffled_rate = np.mean([_compute_disagreement_rate(row) for row in values])
        if not steps.size or not shuffled_rate:
            return False
        same_episode = np.diff(sample.episode) == 0
        action_rate = max(
            np.mean(np.diff(component)[same_episode] != 0) for component in _get_action_components(sample)
        )
        return bool((steps != 0).mean() <= BLOCK_CHANGE_RATIO * min(shuffled_rate, action_rate))

    def _get_features(self, feature_names: Collection[str]) -> list[Feature]:
        return [self._features[name] for name in sorted(feature_names) if self.has_feature(name)]

    def _get_codes(self, name: str) -> IndexArray:
        return np.unique(_get_values(self._random_sample, self._features[name])[0], return_inverse=True)[1]

    def _compute_steps(self, name: str) -> FloatArray:
        sample = self._contiguous_sample
        return np.diff(_get_values(sample, self._features[name]))[:, np.diff(sample.episode) == 0]


def compute_relative_error(keys: Sequence[FloatArray | IndexArray], target: FloatArray | IndexArray) -> float:
    """Compute the nearest-neighbour error of predicting `target` from `keys`, relative to chance.

    With the rows sorted by `keys`, this is mean(d(y[i], y[i + 1])) / E d(y, y'), where y' is an independent
    copy of y, and d is the 0-1 loss for integers and the squared difference for floats.

    Args:
        keys: Arrays of shape (row_count,). The last is the primary sort key.
        target: Shape (row_count,).

    Returns:
        About 0 if `target` is a function of `keys`, and about 1 if it is independent of them or constant.
    """
    differences = np.diff(target[np.lexsort(keys)])
    if target.dtype.kind == "f":
        error, chance_error = np.mean(differences**2), 2 * float(target.var())
    else:
        error, chance_error = np.mean(differences != 0), _compute_disagreement_rate(target)
    return float(error / chance_error) if chance_error else 1.0


def _is_function_of(keys: Sequence[FloatArray | IndexArray], target: IndexArray) -> bool:
    """Compare only rows that agree on all `keys`, and require that most rows have such a neighbour."""
    order = np.lexsort(keys)
    is_tied = np.all([np.diff(key[order]) == 0 for key in keys], axis=0)
    if is_tied.mean() < 0.5:
        return False
    error = np.mean(np.diff(target[order])[is_tied] != 0)
    return bool(error <= EXACT_DETERMINISM_ERROR * _compute_disagreement_rate(target))


def _compute_disagreement_rate(values: FloatArray | IndexArray) -> float:
    frequencies = np.unique(values, return_counts=True)[1] / len(values)
    return float(1 - frequencies @ frequencies)


def _get_action_components(dataset: Dataset) -> list[FloatArray | IndexArray]:
    components: list[FloatArray | IndexArray] = []
    for action in dataset.actions:
        components.extend(
            [action.action_index.astype(np.intp)] if isinstance(action, DiscreteAction) else action.values
        )
    return components


def _get_values(dataset: Dataset, feature: Feature) -> FloatArray:
    """Return shape (label_count, row_count) for a per-action feature, else (1, row_count).

    The indicators of a category are combined into its level codes.
    """
    choice = dataset.actions[0]
    if feature.per_action and isinstance(choice, DiscreteAction) and choice.values is not None:
        block = choice.values[list(feature.per_action)]
    else:
        block = dataset.inputs[list(feature.columns), None]
    return np.tensordot(np.arange(1.0, len(block) + 1), block, axes=1)
