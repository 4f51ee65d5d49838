"""`polspace.plan`: the sample size at which the default test detects an effect, estimated from a pilot."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from polspace.api import analyse_one_agent, parse_keywords
from polspace.data.column_spec import Data
from polspace.data.dataset import MAX_CLUSTER_GROUP_COUNT, Dataset, FloatArray
from polspace.errors import InputError
from polspace.inference.config import Settings
from polspace.inference.covariance import Calibration, classify_cluster_variation, get_target_block_count
from polspace.inference.effects import compute_unit_noncentralities
from polspace.inference.multiple_testing import compute_next_level
from polspace.report import applications, text
from polspace.results import to_json_value

MIN_DECISION_COUNT = 100
MIN_DECISIONS_PER_WEIGHT = 5
MIN_CLUSTER_COUNT = 5
"""Applies to a feature that varies mostly between clusters."""
QUANTILE_COUNT = 15
"""The power is averaged over this many equally probable values of the non-centrality."""


@dataclass(frozen=True)
class SampleSize:
    """The sample size that one feature requires. The counts are None if the pilot cannot test it.

    Attributes:
        name: The feature.
        episodes: The required number of episodes.
        decisions: The required number of decisions.
        episodes_interval: The 95% interval of `episodes`, from the pilot's sampling error.
        reason: Why the pilot cannot test the feature.
    """

    name: str
    episodes: int | None = None
    decisions: int | None = None
    episodes_interval: tuple[int, int] | None = None
    reason: str | None = None


@dataclass(frozen=True, repr=False)
class Plan:
    """The result of `plan`. `plan[name]` is the `SampleSize` of one feature.

    Attributes:
        effect: The effect size to detect.
        power: The target probability of detecting it.
        alpha: The error rate of the test.
        episodes: The largest requirement among the features that the pilot did not detect, or among all
            features if it detected all.
        features: The sample size of each feature.
        pilot: The `to_dict()` of the pilot's identification.
    """

    effect: float
    power: float
    alpha: float
    episodes: int
    features: tuple[SampleSize, ...]
    pilot: dict[str, Any]

    def __getitem__(self, name: str) -> SampleSize:
        return {feature.name: feature for feature in self.features}[name]

    def __iter__(self) -> Iterator[str]:
        """Iterate over the feature names, as a dict does. This also implements `name in plan`."""
        return (feature.name for feature in self.features)

    def to_dict(self) -> dict[str, Any]:
        """Return the plan as a JSON-compatible dict."""
        return to_json_value(self)

    def __repr__(self) -> str:
        return text.render_blocks(applications.describe_plan(self.to_dict()))


def plan(data: Data, *, effect: float = 0.05, power: float = 0.8, **options: Any) -> Plan:
    """Estimate how many episodes like the pilot's are required to detect that a feature is used.

    At m times the pilot's size, a feature's statistic has a non-central F distribution with non-centrality
    m·effect²·I/D, where I is the pilot's information about the effect and D is its design effect. The power
    is averaged over the sampling distribution of D, a scaled χ². See docs/planning.md.

    Args:
        data: The pilot's decisions, as for `identify`.
        effect: The smallest effect to detect, in the units of a result's effects, from 1e-6 to below 1.
        power: The probability of detecting it, from 0.5 to below 1.
        **options: As for `identify`, except `by`, `rule` and `test`.

    Raises:
        InputError: The data or an option is invalid, or the pilot has no testable feature.
    """
    spec, settings = parse_keywords(options)
    if (settings.rule, settings.test) != (Settings.rule, Settings.test):
        raise InputError("A plan is for the default rule and test.")
    if not (isinstance(effect, Real) and 1e-6 <= effect < 1):
        raise InputError(f"`effect` must be between 0 and 1, such as 0.05, not {effect!r}.")
    if not (isinstance(power, Real) and 0.5 <= power < 1):
        raise InputError(f"`power` must be from 0.5 to below 1, such as 0.8, not {power!r}.")
    result, (pilot, verdicts) = analyse_one_agent(data, spec, settings)
    model, feature_indices = verdicts.test_results.linear_model, pilot.find_indices(verdicts.features)
    assert model is not None
    ratios = model.compute_feature_ratios(feature_indices)
    is_between_cluster = classify_cluster_variation(
        *model.standardize_inputs(), pilot.cluster, feature_indices
    )[0]
    sample_sizes = [SampleSize(feature.name, reason=feature.reason) for feature in result.features]
    testable_indices = [
        index for index, feature in enumerate(result.features) if feature.verdict != "not_testable"
    ]
    if not testable_indices:
        raise InputError(
            f"The pilot can test no input. For {sample_sizes[0].name}, {sample_sizes[0].reason}."
        )
    calibration = Calibration.from_model(model, ratios, is_between_cluster)
    information = compute_unit_noncentralities(model, ratios)
    for index in testable_indices:
        name = sample_sizes[index].name
        rejection_count = len(set(result.used) - {name})
        power_curve = _PowerCurve(
            pilot,
            dof=int(ratios.dof[index]),
            denominator_dof=float(calibration.denominator_dof[index]),
            is_between_cluster=bool(is_between_cluster[index]),
            level=compute_next_level(
                settings.alpha, len(testable_indices), rejection_count, settings.correction
            ),
        )
        noncentrality = effect**2 * information[index] / calibration.design_effect[index]
        lower, upper, multiple = power_curve.estimate_multiple(noncentrality, power)
        sample_sizes[index] = SampleSize(
            name,
            episodes=ceil(multiple * result.episodes),
            decisions=ceil(multiple * result.decisions),
            episodes_interval=(ceil(lower * result.episodes), ceil(upper * result.episodes)),
        )
    episode_counts = {size.name: size.episodes for size in sample_sizes if size.episodes}
    undetected_counts = [count for name, count in episode_counts.items() if name not in result.used]
    episode_count = max(undetected_counts or episode_counts.values())
    return Plan(
        float(effect),
        float(power),
        float(settings.alpha),
        episode_count,
        tuple(sample_sizes),
        result.to_dict(),
    )


@dataclass(frozen=True)
class _PowerCurve:
    """The power of the first step of one feature's test, as a function of the multiple of the pilot's size.

    Attributes:
        pilot: The pilot's decisions.
        dof: The number of weights that are tested.
        denominator_dof: The degrees of freedom of the pilot's design effect, for each weight.
        is_between_cluster: Whether the feature varies mostly between clusters.
        level: The significance level, after the correction for multiple testing.
    """

    pilot: Dataset
    dof: int
    denominator_dof: float
    is_between_cluster: bool
    level: float

    def estimate_multiple(self, noncentrality: float, power: float) -> tuple[float, float, float]:
        """Return the 95% limits, and then the estimate, of the multiple that reaches `power`."""
        # Between clusters, the feature's variance has as much sampling error as the noise's variance.
        effective_dof = max(self.denominator_dof / (2 if self.is_between_cluster else 1), 1.0)
        tail_probabilities = [0.025, 0.975, *(np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT]
        quantiles = noncentrality * special.chdtri(effective_dof, tail_probabilities) / effective_dof
        return (
            self._solve_multiple(quantiles[:1], power),
            self._solve_multiple(quantiles[1:2], power),
            self._solve_multiple(quantiles[2:], power),
        )

    def _solve_multiple(self, noncentralities: FloatArray, power: float) -> float:
        """Find the smallest multiple that reaches `power`, by bisection on a logarithmic scale."""
        weight_count = self.dof * (len(self.pilot.columns) + 1)
        lower = max(MIN_DECISION_COUNT, MIN_DECISIONS_PER_WEIGHT * weight_count) / self.pilot.row_count
        if self.is_between_cluster:
            lower = max(lower, MIN_CLUSTER_COUNT / (self.pilot.cluster[-1] + 1))
        upper = 1e18
        for _ in range(40):
            midpoint = (lower * upper) ** 0.5
            if self._compute_power(midpoint, noncentralities) >= power:
                upper = midpoint
            else:
                lower = midpoint
        return float(lower)

    def _compute_power(self, multiple: float, noncentralities: FloatArray) -> float:
        """Return the mean power over `noncentralities`, which are those at the pilot's size."""
        scaled_dof = self.denominator_dof * self._count_jackknife_dof(multiple) / self._count_jackknife_dof(1)
        denominator_dof = self.dof * max(scaled_dof, 1.0)
        critical_value = special.fdtri(self.dof, denominator_dof, 1 - self.level)
        type_two_error_rates = special.ncfdtr(
            self.dof, denominator_dof, np.minimum(multiple * noncentralities, 1e9), critical_value
        )
        return 1 - float(np.nan_to_num(type_two_error_rates).mean())

    def _count_jackknife_dof(self, multiple: float) -> float:
        replicate_count = min(multiple * (self.pilot.cluster[-1] + 1), MAX_CLUSTER_GROUP_COUNT)
        if not self.is_between_cluster:
            replicate_count = max(replicate_count, get_target_block_count(multiple * self.pilot.row_count))
        return max(replicate_count - 1, 1)
