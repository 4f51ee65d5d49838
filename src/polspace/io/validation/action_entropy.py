"""Conditional entropy of actions given their inputs, which shows whether equal rows can be a coincidence."""

from collections.abc import Sequence

import numpy as np

from polspace.data.dataset import FloatArray, IndexArray
from polspace.io.columns import Column, compute_group_indices, factorize

_MAX_INDICATOR_COUNT = 30
_MAX_ITERATION_COUNT = 200
_RESOLUTION = 0.02
"""Continuous actions are indistinguishable within this many standard deviations."""


def estimate_action_entropy(actions: Sequence[Column], inputs: Sequence[Column]) -> float:
    """Estimate the entropy in nats of consecutive `actions` given `inputs` and the previous action.

    The estimate is the in-sample negative log-likelihood of a linear policy or, where inputs recur, of a
    lookup table if that is lower. Both overfit, so it is biased low, and is near 0 for a deterministic agent.

    Args:
        actions, inputs: Columns of equal length. Rows with a missing action are skipped.

    Returns:
        The total over all rows, not the mean.
    """
    has_action = ~np.any([action.get_missing_mask() for action in actions], axis=0)
    if has_action.sum() < 2:
        return 0.0
    rows = np.flatnonzero(has_action)
    actions = [column.select_rows(rows) for column in actions]
    inputs = [column.select_rows(rows) for column in inputs]
    row_count = len(rows)
    previous_actions = [action.gather_rows(np.arange(row_count) - 1) for action in actions]
    design = np.column_stack([np.ones(row_count), *map(_encode_column, [*inputs, *previous_actions])])
    entropy = sum(
        _fit_softmax(design, factorize(action.values)[1])
        if action.is_categorical
        else _fit_gaussian(design, action.values.astype(np.float64))
        for action in actions
    )
    states = _encode_rows(inputs, row_count)
    if states.max() < row_count / 2:
        state_actions = compute_group_indices(states, _encode_rows(actions, row_count))
        entropy = min(
            entropy, np.log(np.bincount(states)[states] / np.bincount(state_actions)[state_actions]).sum()
        )
    return float(entropy)


def _encode_rows(columns: Sequence[Column], row_count: int) -> IndexArray:
    return compute_group_indices(np.zeros(row_count), *(column.values for column in columns))


def _encode_column(column: Column) -> FloatArray:
    """Return standardised values or indicators, shape (row_count, column_count). A missing value is 0."""
    if column.is_categorical:
        codes = factorize(column.values)[1]
        frequent_codes = np.argsort(-np.bincount(codes))[:_MAX_INDICATOR_COUNT]
        return np.equal.outer(codes, frequent_codes).astype(np.float64)
    present_values = column.get_present_values()
    with np.errstate(all="ignore"):
        values = (
            (column.values - present_values.mean()) / present_values.std()
            if len(present_values)
            else column.values
        )
    return np.nan_to_num(values, posinf=0, neginf=0)[:, None]


def _fit_gaussian(design: FloatArray, action: FloatArray) -> float:
    """Return (n / 2) log(1 + residual variance / resolution²), or 0 for a constant action."""
    if not (std := action.std()) > 0:
        return 0.0
    residuals = action - design @ np.linalg.lstsq(design, action)[0]
    return float(len(action) / 2 * np.log1p(np.mean((residuals / (_RESOLUTION * std)) ** 2)))


def _fit_softmax(design: FloatArray, action_index: IndexArray) -> float:
    """Return the minimum negative log-likelihood of an unpenalised multinomial logit."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    targets = np.equal.outer(action_index, np.arange(action_index.max() + 1))
    shape = design.shape[1], targets.shape[1]

    def compute_loss_and_gradient(weights: FloatArray) -> tuple[float, FloatArray]:
        log_probabilities = log_softmax(design @ weights.reshape(shape), axis=1)
        return -log_probabilities[targets].sum(), (design.T @ (np.exp(log_probabilities) - targets)).ravel()

    options = {"maxiter": _MAX_ITERATION_COUNT}
    return float(
        minimize(
            compute_loss_and_gradient, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=options
        ).fun
    )
