"""Classification of an action with many distinct integers as a label (an item number) or a quantity."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Literal

import numpy as np

from polspace.data.dataset import FloatArray, IndexArray
from polspace.io.casing import to_snake_case
from polspace.io.columns import Column, factorize
from polspace.io.limits import MAX_ACTIONS

type Scale = Literal["nominal", "quantitative", "unknown"]

SAMPLE_SIZE = 50_000
"""Only this many rows, from the first, are read."""
_MAX_INPUT_COUNT = 100
_MAX_INDICATOR_COUNT = 5
_MAX_P_VALUE = 1e-6
_COUNT_PREFIX = re.compile(r"(n|num|number|no|count|total)_.+")
_LABEL_NAME = re.compile(
    r"(.*_)?(ids?|uid|code|sku|label|category|class|token|arm|item|product|brand|article|ad|option|alternative)"
    r"(_?(ids?|idx|index|no|nr|num|number|code|chosen|selected|shown))?"
)
_QUANTITY_NAME = re.compile(
    r"(.*_)?(count|amount|quantity|qty|rating|score|price|bid|bet|offer|wager|estimate|confidence|dose|speed"
    r"|force|torque|angle|size|duration|distance|percent|pumps|presses|clicks)s?(_.*)?"
)


def infer_scale(action: Column, inputs: Iterable[Column]) -> tuple[Scale, str]:
    """Infer the measurement scale of an integer-valued `action` from its name, its sign and the `inputs`.

    Returns:
        The scale, and the evidence for it as a clause; the clause is empty for "unknown".
    """
    name = to_snake_case(action.name)
    if _LABEL_NAME.fullmatch(name) and not _COUNT_PREFIX.fullmatch(name):
        return "nominal", "its name is that of an identifier"
    if _COUNT_PREFIX.fullmatch(name) or _QUANTITY_NAME.fullmatch(name):
        return "quantitative", "its name is that of a quantity"
    rows = np.flatnonzero(~action.get_missing_mask(slice(SAMPLE_SIZE)))
    levels, codes = factorize(action.values[rows])
    if (levels < -1).any():
        return "quantitative", "some are negative"
    scales: dict[Scale, str] = {}
    for column in islice(inputs, _MAX_INPUT_COUNT):
        values = column.values[rows].astype(np.float64)
        is_present = ~np.isnan(values)
        values = values[is_present]
        if not len(values):
            continue
        if column.is_categorical:
            categories = factorize(values)[1]
            frequent_codes = np.argsort(-np.bincount(categories))[:_MAX_INDICATOR_COUNT]
            input_series = [(categories == category).astype(np.float64) for category in frequent_codes]
        else:  # the absolute deviation shows a U-shaped dependence
            input_series = [values, np.abs(values - np.median(values))]
        for series in input_series:
            scales.setdefault(_test_level_order(series, codes[is_present]), column.name)
    if "quantitative" in scales:
        return "quantitative", f"{scales['quantitative']!r} varies smoothly with them"
    if "nominal" in scales and len(levels) <= MAX_ACTIONS:
        return "nominal", f"their order is unrelated to how {scales['nominal']!r} varies with them"
    return "unknown", ""


def _test_level_order(values: FloatArray, codes: IndexArray) -> Scale:
    """Test whether the mean of `values` is a smooth function of the action's level.

    With level means m and counts n, the mean square of the contrasts between adjacent levels,
    (m[i+1] - m[i])² / (1/n[i+1] + 1/n[i]), estimates the within-level variance if the function is smooth, and
    the between-level mean square of a one-way ANOVA if the order is arbitrary (von Neumann's ratio).
    """
    from scipy.special import fdtrc

    is_repeated = np.bincount(codes)[codes] > 1
    values, codes = values[is_repeated], factorize(codes[is_repeated])[1]
    counts = np.bincount(codes)
    if (level_count := len(counts)) < 3 or not (std := values.std()) > 0:
        return "unknown"
    values = (values - values.mean()) / std
    means = np.bincount(codes, values) / counts
    between_mean_square = counts @ means**2 / (level_count - 1)
    # Levels have equal weights, as in both mean squares, because their variances may differ.
    within_mean_square = max(np.mean(np.bincount(codes, (values - means[codes]) ** 2) / (counts - 1)), 1e-9)
    residual_dof = level_count**2 / np.sum(1 / (counts - 1))
    # A sparse or heavy-tailed input inflates the variance of both mean squares.
    excess_kurtosis = max(np.mean(values**4) - 3, 0)
    dof = (level_count - 1) / (1 + excess_kurtosis * np.mean(1 / counts) / 2)
    adjacent_mean_square = np.mean(np.diff(means) ** 2 / (1 / counts[1:] + 1 / counts[:-1]))
    # Adjacent contrasts overlap, which leaves two thirds of their degrees of freedom.
    adjacent_p_value = fdtrc(2 * dof / 3, residual_dof, adjacent_mean_square / within_mean_square)
    if adjacent_mean_square > between_mean_square / 2 and adjacent_p_value < _MAX_P_VALUE:
        return "nominal"
    between_p_value = fdtrc(dof, residual_dof, between_mean_square / within_mean_square)
    if adjacent_mean_square < between_mean_square / 3 and between_p_value < _MAX_P_VALUE:
        return "quantitative"
    return "unknown"
