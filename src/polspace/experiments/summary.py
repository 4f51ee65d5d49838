"""Aggregating the measurements of an experiment's runs into means and confidence intervals."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import special

from polspace.experiments.experiment import Experiment, Measurement


def summarize_measurements(
    measurements: Iterable[Measurement], experiment: Experiment
) -> list[dict[str, Any]]:
    """Return the rows of `Reproduction.rows`, one for each (figure, series, x).

    Figures, series and categorical x values are in order of first appearance. Numeric x values ascend.
    """
    groups: dict[tuple[str, str, float | str], list[float]] = {}
    for figure, series, x, value in measurements:
        groups.setdefault((figure, series, x), []).append(value)
    rows: list[dict[str, Any]] = []
    for (figure, series, x), values in groups.items():
        mean, low, high = (float(f"{statistic:.6g}") for statistic in compute_mean_interval(values))
        rows.append(
            {
                "figure": figure,
                "series": series,
                "x": x,
                "runs": len(values),
                "mean": mean,
                "low": low,
                "high": high,
                "published": experiment.published_values.get((figure, series), {}).get(x),
            }
        )
    figure_order = list(dict.fromkeys(row["figure"] for row in rows))
    series_order = list(dict.fromkeys(row["series"] for row in rows))
    rows.sort(key=lambda row: 0 if isinstance(row["x"], str) else row["x"])
    return sorted(
        rows, key=lambda row: (figure_order.index(row["figure"]), series_order.index(row["series"]))
    )


def compute_mean_interval(values: list[float]) -> tuple[float, float, float]:
    """Return the mean of `values`, and the lower and upper limits of its 95% confidence interval.

    For booleans the interval is that of Clopper and Pearson (1934). Otherwise it is Student's t interval,
    mean ± t·s/√n, truncated at 0 if no value is negative.
    """
    count, mean = len(values), float(np.mean(values))
    if all(isinstance(value, bool) for value in values):
        success_count = sum(values)
        failure_count = count - success_count
        low = special.betaincinv(success_count, failure_count + 1, 0.025) if success_count else 0.0
        high = special.betaincinv(success_count + 1, failure_count, 0.975) if failure_count else 1.0
        return mean, low, high
    margin = special.stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / count**0.5 if count > 1 else 0.0
    return mean, max(mean - margin, 0.0 if min(values) >= 0 else -np.inf), mean + margin
