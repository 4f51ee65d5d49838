"""Fingerprints of decisions, which do not depend on a log's file format, and comparisons between them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polspace.data.dataset import Dataset, DiscreteAction, IndexArray
from polspace.io.row_hashes import Hashes, hash_rows, hash_runs

Fingerprints = NDArray[np.void]
"""One `FINGERPRINT_DTYPE` item per decision."""
FINGERPRINT_DTYPE = np.dtype([("decision", "<u8"), ("inputs", "<u8"), ("action", "<f4")])
"""A hash of the inputs and the action, a hash of the inputs, and the first action component, normalised."""
MIN_DISTINCT_FRACTION = 0.9
SHORT_RUN_LENGTH = 10
"""Where decisions are distinct, a shared run of this length is not due to chance."""
MAX_SHARED_RUN_FRACTION = 0.8
"""A subject who is shown the same trials again repeats at most this fraction of the short runs."""
LONG_RUN_LENGTH, MIN_DISTINCT_COUNT = 400, 50
"""Where decisions recur, as on a grid, a shared run must have this length and so many distinct decisions."""
MIN_ACTION_CORRELATION = 0.99
"""Two action sequences whose first differences correlate more than this are the same sequence."""
MIN_ACTION_CHANGE_COUNT = 15


def compute_fingerprints(dataset: Dataset) -> Fingerprints:
    """Compute each decision's fingerprint. Studies store the values, so they must never change."""
    action_columns: dict[str, NDArray[Any]] = {}
    for component in dataset.actions:
        if isinstance(component, DiscreteAction):
            for code, label in enumerate(component.labels):
                action_columns[f"{component.name}={label}"] = component.action_index == code
        else:
            action_columns |= dict(zip(component.names, component.values, strict=True))
    fingerprints = np.zeros(dataset.row_count, FINGERPRINT_DTYPE)
    fingerprints["inputs"] = hash_rows(dict(zip(dataset.columns, dataset.inputs, strict=True)))
    fingerprints["decision"] = fingerprints["inputs"] + hash_rows(action_columns)
    if isinstance(action := dataset.actions[0], DiscreteAction):
        # Labels are numbered in order of appearance, so that their spelling does not matter.
        first_rows = np.unique(action.action_index, return_index=True)[1]
        fingerprints["action"] = first_rows.argsort().argsort()[action.action_index]
    else:
        fingerprints["action"] = (action.values[0] - action.values[0].mean()) / action.values[0].std()
    return fingerprints


def has_same_decisions(new: Fingerprints, old: Fingerprints) -> bool:
    """Return whether two logs hold exactly the same decisions, in any order."""
    return np.array_equal(np.sort(new["decision"]), np.sort(old["decision"]))


def has_overlap(new: Fingerprints, old: Fingerprints) -> bool:
    """Return whether two logs share more decisions than by chance, as after rows were appended to one."""
    min_length = min(len(new), len(old))
    run_length = min(SHORT_RUN_LENGTH, min_length)
    new_hashes, old_hashes = new["decision"], old["decision"]
    are_distinct = is_mostly_distinct(new_hashes) and is_mostly_distinct(old_hashes)
    if (
        are_distinct
        and min_length >= MIN_DISTINCT_COUNT
        and (np.isin(new_hashes, old_hashes).all() or np.isin(old_hashes, new_hashes).all())
    ):
        return True  # a subset, in any order
    if not (shared_run_count := _find_shared_runs(new_hashes, old_hashes, run_length).size):
        return False
    if are_distinct:
        shared_input_run_count = _find_shared_runs(new["inputs"], old["inputs"], run_length).size
        return shared_run_count > MAX_SHARED_RUN_FRACTION * shared_input_run_count
    run_starts = _find_shared_runs(new_hashes, old_hashes, min(LONG_RUN_LENGTH, min_length))
    has_varied_run = any(
        len(np.unique(new_hashes[start : start + LONG_RUN_LENGTH])) >= MIN_DISTINCT_COUNT
        for start in run_starts[::MIN_DISTINCT_COUNT]
    )
    return has_varied_run or bool(_find_shared_runs(new_hashes, old_hashes, min_length).size)


def has_same_action_distribution(new: Fingerprints, old: Fingerprints, max_edit_count: int) -> bool:
    """Screen logs of equal length: return False if their actions cannot match after sorting and rounding.

    Up to `max_edit_count` discrete actions may differ.
    """
    actions = np.sort([new["action"], old["action"]]).astype(float)
    is_discrete = actions[:, 0] == 0  # a continuous action is standardised, so its minimum is negative
    if is_discrete.all():
        label_count = int(actions.max()) + 1
        counts = np.sort([np.bincount(codes.astype(np.intp), minlength=label_count) for codes in actions])
        return bool(np.abs(counts[0] - counts[1]).sum() <= 2 * max_edit_count)
    if is_discrete.any():
        return True
    rounding_step = max(np.median(np.diff(np.unique(values))) for values in actions)
    return bool(np.allclose(actions[0], actions[1], rtol=0.05, atol=2 * rounding_step + 0.02))


def has_same_action_sequence(new: Fingerprints, old: Fingerprints) -> bool:
    """Return whether one log's actions are a prefix of the other's, also after rounding or relabelling."""
    actions = np.array([log["action"][: min(len(new), len(old))] for log in (new, old)], float)
    medians = np.median(actions, axis=1, keepdims=True)
    change_counts = np.minimum((np.diff(actions) != 0).sum(axis=1), (actions != medians).sum(axis=1))
    if (change_counts < MIN_ACTION_CHANGE_COUNT).any():
        return False
    # Compare first differences, because the smooth trajectories of two agents can be correlated.
    return bool(np.corrcoef(np.diff(actions))[0, 1] > MIN_ACTION_CORRELATION)


def is_mostly_distinct(hashes: Hashes) -> bool:
    """Return whether few of `hashes` recur."""
    return len(np.unique(hashes)) > MIN_DISTINCT_FRACTION * len(hashes)


def count_shared_rows(first: Hashes, second: Hashes) -> int:
    """Return the size of the multiset intersection of two arrays of row hashes."""
    (first_values, first_counts), (second_values, second_counts) = map(np.unique_counts, (first, second))
    _, first_indices, second_indices = np.intersect1d(
        first_values, second_values, assume_unique=True, return_indices=True
    )
    return int(np.minimum(first_counts[first_indices], second_counts[second_indices]).sum())


def _find_shared_runs(new: Hashes, old: Hashes, length: int) -> IndexArray:
    """Return the start index of each run of `length` rows in `new` that `old` also contains."""
    return np.flatnonzero(np.isin(hash_runs(new, length), hash_runs(old, length)))
