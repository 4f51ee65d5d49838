"""Comparing the values of two logs, allowing for rounding, a change of decimal unit and new labels."""

from collections.abc import Iterator

import numpy as np

from polspace.data.dataset import Dataset, DiscreteAction
from polspace.design.repeats.fingerprints import count_shared_rows
from polspace.io.cleaning.number_parsing import MAX_INTEGER_LABEL_COUNT
from polspace.io.columns import Array, compute_group_indices, format_number_label
from polspace.io.row_hashes import Hashes, hash_rows, mix_bits

type Columns = dict[str, Array]
"""Each column holds floats, or labels as strings."""

MIN_MATCHING_FRACTION = 0.99
"""The fraction of rows in which two logs in the same order must agree. It allows for a corrected cell."""
FLOAT32_TOLERANCE = 1e-6
MAX_DECIMALS = 12
HASH_OFFSET = hash_rows({"": np.ones(1)})


def has_same_inputs(new: Dataset, old: Dataset) -> bool:
    """Return whether all inputs agree row by row, or a continuous one does, as after recomputing another."""
    rows, all_match = slice(min(new.row_count, old.row_count)), True
    for first, second in _iter_column_pairs(*(_extract_inputs(log.select_rows(rows)) for log in (new, old))):
        if first.dtype.kind == "f":
            matches = _match_rounded(first, second)
        elif _has_same_labels(first, second):
            matches = first == second
        else:
            matches = _encode_by_appearance(first) == _encode_by_appearance(second)
        if matches.mean() < MIN_MATCHING_FRACTION:
            all_match = False
        elif first.dtype.kind == "f" and _is_irregular(first):
            return True
    return all_match


def _is_irregular(values: Array) -> bool:
    """Return False for a factor, a trial number or a repeating schedule, which new sessions may share."""
    return len(np.unique(np.diff(values).round(6))) > max(MAX_INTEGER_LABEL_COUNT, len(values) / 2)


def count_matching_rows(new: Dataset, old: Dataset) -> int:
    """Count the decisions that two logs of equal length share, in any order.

    The values of both logs get common integer codes, column by column, and the multisets of rows are
    intersected. The result is 0 if the logs' lengths differ, or a column cannot be matched.
    """
    if new.row_count != old.row_count:
        return 0
    inputs = list(_iter_column_pairs(_extract_inputs(new), _extract_inputs(old)))
    actions = list(_iter_column_pairs(_extract_actions(new), _extract_actions(old)))
    codes, relabelled = [], []
    for index, (first, second) in enumerate([*inputs, *actions]):
        if first.dtype.kind == "f":
            sorted_values = np.sort([first, second])
            is_action = index >= len(inputs)
            # An action may also be on another scale, which the screen of its distribution allows for.
            if not (is_action or _match_rounded(*sorted_values).all()):
                return 0
            ranks = _rank_jointly(first, second, sorted_values)
            # Ratings whose levels have different counts collapse to a few ranks, unlike rounded values.
            if 2 * (ranks.max() + 1) <= min(len(np.unique(first)), len(np.unique(second))):
                return 0
            codes.append(ranks)
        elif _has_same_labels(first, second):
            codes.append(np.unique([first, second], return_inverse=True)[1].reshape(2, -1))
        else:
            relabelled.append((first, second))
    for first, second in reversed(relabelled):  # actions first, since a balanced design's labels all tie
        if (label_codes := _match_labels(first, second, codes)) is None:
            return 0
        codes.append(label_codes)
    return count_shared_rows(_hash_codes(codes, 0), _hash_codes(codes, 1))


def _hash_codes(codes: list[Array], log_index: int) -> Hashes:
    """Hash the rows of one log. Each item of `codes` is a column of both logs, of shape (2, row_count)."""
    return hash_rows({str(index): column[log_index] for index, column in enumerate(codes)})


def _rank_jointly(first: Array, second: Array, sorted_values: Array) -> Array:
    """Rank both columns, with a tie wherever either has one. Rounding adds ties but keeps the order.

    Returns:
        Shape (2, row_count). `sorted_values` has that shape, and holds each column sorted.
    """
    ranks = np.concatenate([[0], np.cumsum((np.diff(sorted_values) != 0).all(axis=0))])
    return ranks[
        np.array([np.searchsorted(sorted_values[0], first), np.searchsorted(sorted_values[1], second)])
    ]


def _match_labels(first: Array, second: Array, codes: list[Array]) -> Array | None:
    """Pair the labels whose rows have the same `codes` in the other columns; None if one is unpaired."""
    label_codes, signatures = [], []
    for log_index, labels in enumerate((first, second)):
        indices = np.unique(labels, return_inverse=True)[1]
        signature = np.zeros(indices.max() + 1, np.uint64)
        # The offset makes every row count, also one whose hash is 0.
        np.add.at(signature, indices, mix_bits(_hash_codes(codes, log_index) + HASH_OFFSET))
        label_codes.append(signature.argsort(kind="stable").argsort()[indices])
        signatures.append(np.sort(signature))
    return np.array(label_codes) if np.array_equal(signatures[0], signatures[1]) else None


def _match_rounded(first: Array, second: Array) -> Array:
    """Return, for each row, whether the values are equal after rounding, or in another decimal unit."""
    scales = [1.0]
    # On a grid, levels that are ten times as large are new stimuli.
    if min(len(np.unique(first)), len(np.unique(second))) > MAX_INTEGER_LABEL_COUNT:
        scales.append(10.0 ** np.rint(np.log10(first.std() / second.std())))
    first_error, second_error = _estimate_rounding_error(first), _estimate_rounding_error(second)
    matches = [
        np.abs(first - scale * second)
        <= np.maximum(first_error, scale * second_error) + FLOAT32_TOLERANCE * np.abs(first)
        for scale in scales
    ]
    return max(matches, key=np.count_nonzero)


def _estimate_rounding_error(values: Array) -> Array:
    """Return half a unit in the last place, for the minimal decimals or significant digits of `values`."""
    magnitudes = 10.0 ** np.floor(np.log10(np.abs(np.where(values == 0, 1e-300, values))))
    error = np.zeros(len(values))
    for largest_unit in (np.ones(len(values)), magnitudes / 10):
        for decimals in range(MAX_DECIMALS):
            multiples = values / (unit := largest_unit / 10.0**decimals)
            if np.allclose(multiples, np.rint(multiples), rtol=FLOAT32_TOLERANCE / 10, atol=0):
                error = np.maximum(error, unit / 2)
                break
    return error


def _has_same_labels(first: Array, second: Array) -> bool:
    return np.array_equal(np.unique(first), np.unique(second))


def _encode_by_appearance(labels: Array) -> Array:
    return compute_group_indices(np.unique(labels, return_inverse=True)[1])


def _iter_column_pairs(first: Columns, second: Columns) -> Iterator[tuple[Array, Array]]:
    """Yield the columns that both logs have. If one holds labels, so does the other."""
    for name in (name for name in first if name in second):
        pair = first[name], second[name]
        yield pair if pair[0].dtype.kind == pair[1].dtype.kind else (_to_labels(pair[0]), _to_labels(pair[1]))


def _to_labels(column: Array) -> Array:
    return np.array(list(map(format_number_label, column.tolist()))) if column.dtype.kind == "f" else column


def _extract_inputs(log: Dataset) -> Columns:
    columns: Columns = {}
    for feature in log.features:
        if feature.levels and feature.columns:
            indicators = log.inputs[list(feature.columns)]
            first_level = len(feature.levels) - len(indicators)
            indices = np.where(indicators.any(axis=0), first_level + indicators.argmax(axis=0), 0)
            columns[feature.name] = np.array(feature.levels)[indices]
        else:
            columns |= {log.columns[index]: log.inputs[index].astype(float) for index in feature.columns}
    return columns


def _extract_actions(log: Dataset) -> Columns:
    columns: Columns = {}
    for component in log.actions:
        if isinstance(component, DiscreteAction):
            columns[component.name] = np.array(component.labels)[component.action_index]
        else:
            columns |= dict(zip(component.names, component.values.astype(float), strict=True))
    return columns
