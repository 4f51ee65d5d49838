"""Multiplicity corrections: adjusted p-values, and the equivalent levels of single tests."""

import numpy as np

from polspace.data.dataset import BoolArray, FloatArray


def adjust_p_values(p_values: FloatArray, correction: str) -> FloatArray:
    """Adjust m p-values for multiple testing. A hypothesis is rejected if its result is at most α.

    With p_(1) ≤ … ≤ p_(m), the adjusted value of p_(i) is at most 1, and otherwise

        "holm":  max over j ≤ i of (m − j + 1)·p_(j)    (Holm, 1979; family-wise error rate),
        "fdr":   min over j ≥ i of m·p_(j)/j            (Benjamini and Hochberg, 1995; false discovery rate),
        "none":  p_(i).

    Args:
        p_values: (m,) in any order.
        correction: One of the three names above.

    Returns:
        (m,) in the order of `p_values`.
    """
    test_count = len(p_values)
    order = np.argsort(p_values)
    sorted_values = p_values[order]
    if correction == "holm":
        sorted_values = np.maximum.accumulate(sorted_values * np.arange(test_count, 0, -1))
    elif correction == "fdr":
        scaled_values = sorted_values * test_count / np.arange(1, test_count + 1)
        sorted_values = np.minimum.accumulate(scaled_values[::-1])[::-1]
    adjusted_values = np.empty(test_count)
    adjusted_values[order] = np.minimum(sorted_values, 1.0)
    return adjusted_values


def adjust_testable_p_values(p_values: FloatArray, is_testable: BoolArray, correction: str) -> FloatArray:
    """Apply `adjust_p_values` to the entries where `is_testable`, and return 1 for the others."""
    adjusted_values = np.ones(len(p_values))
    adjusted_values[is_testable] = adjust_p_values(p_values[is_testable], correction)
    return adjusted_values


def compute_bonferroni_level(alpha: float, test_count: int, correction: str) -> float:
    """Return the level at which a p-value is significant whatever the others are: α/m, or α for "none"."""
    return alpha if correction == "none" else alpha / max(test_count, 1)


def compute_next_level(alpha: float, test_count: int, rejection_count: int, correction: str) -> float:
    """Return the level at which one more of m = `test_count` hypotheses is rejected, after r rejections.

    It is α/(m − r) for "holm", α·(r + 1)/m for "fdr", and α for "none". `rejection_count` must be below m.
    """
    fractions = {
        "holm": 1 / (test_count - rejection_count),
        "fdr": (rejection_count + 1) / test_count,
        "none": 1.0,
    }
    return alpha * fractions[correction]
