"""The result classes of the public functions, and their conversion to and from JSON documents.

Field names equal the JSON keys. docs/results.md describes them for users.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from polspace.inference.codes import ReasonCode
from polspace.migration import migrate_feature
from polspace.models.components import Weight
from polspace.models.fitted import FittedPolicy, restore_policy
from polspace.report import html, page, studies, text

if TYPE_CHECKING:
    from polspace.report.plot_data import PlotData
    from polspace.report.sections import Figures, Section

Verdict = Literal["used", "not_detected", "not_testable"]


class LazyPlotData:
    """The plot data of a result, computed from the decisions on first use.

    Args:
        compute_plot_data: None if the decisions are unavailable, as for a result restored from JSON.
    """

    def __init__(self, compute_plot_data: Callable[[], PlotData | None] | None = None) -> None:
        self._compute_plot_data = compute_plot_data

    @cached_property
    def value(self) -> PlotData | None:
        """The plot data, or None if the decisions are unavailable."""
        return self._compute_plot_data() if self._compute_plot_data else None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Pickle as an empty instance, so that a pickled result holds no decisions and no environment."""
        return LazyPlotData, ()


class Reportable:
    """The base class of dataclass results that have a JSON document, figures and an HTML report."""

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-compatible data, equal to the command's JSON output."""
        return to_json_value(self)

    def plot(self) -> Figures:
        """Return the report's Matplotlib figures, by name."""
        from polspace.report.sections import Figures

        return Figures.from_sections(self._build_sections())

    def report(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the report, as one self-contained HTML page.

        Args:
            path: An `.html` file. It replaces only an unedited report.
            overwrite: Also replace any other file.

        Raises:
            InputError: `path` is not an HTML file, cannot be written, or exists and may not be replaced.
        """
        page.check_destination(path, overwrite)
        page.write_page(self._build_sections(), path, overwrite)

    def _build_sections(self) -> list[Section]:
        raise NotImplementedError


@dataclass(frozen=True)
class FeatureResult:
    """The verdict on one feature, with its test statistic and effect size.

    Attributes:
        name: The feature's name.
        verdict: "used" if the action depends on the feature given the others, "not_detected" if the
            dependence is not significant, or "not_testable".
        reason: Why the feature is not testable, which nuisance terms make it non-significant, or which
            features a used one is a function of. The wording may change between releases.
        statistic: The likelihood-ratio statistic λ under either built-in test, or a custom test's statistic.
        dof: The degrees of freedom of λ: the rank that the feature adds to the model.
        p_value: Before the multiplicity correction. None if the feature is not testable.
        p_adjusted: After that correction.
        effect: The unsigned change in the choice probability, or in standard deviations of a continuous
            action, for one standard deviation of the feature. None if the test gives no estimate.
        effect_interval: The confidence interval of `effect`, at level 1 − α and not adjusted.
        masked_by: For a feature that is not used, the features that it is collinear with or a proxy for.
        reason_code: The kind of `reason`, for programs. It is None if `reason` is.
        reason_features: The other features that `reason` refers to.
        details: Further values that a custom test reported.
    """

    name: str
    verdict: Verdict
    reason: str | None = None
    statistic: float | None = None
    dof: int = 0
    p_value: float | None = None
    p_adjusted: float | None = None
    effect: float | None = None
    effect_interval: tuple[float, float] | None = None
    masked_by: tuple[str, ...] = ()
    reason_code: ReasonCode | None = None
    reason_features: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> FeatureResult:
        """Restore one entry of a result's `features`, including one that an earlier release stored."""
        values: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in migrate_feature(document).items()
        }
        code = values.pop("reason_code")
        return cls(**values, reason_code=ReasonCode(code) if code else None)


@dataclass(frozen=True, repr=False)
class Identification(Reportable):
    """Which inputs one agent uses. `result[name]` is the `FeatureResult` of one feature.

    Attributes:
        policy: The fitted model: "softmax", "gaussian", "softmax+gaussian" or "neural"; the name of a custom
            family or policy; or "none" if a custom test fitted no model.
        rule, test, alpha, correction: The settings of `identify`. `test` is always a name.
        decisions: The number of decisions analysed.
        dropped: The number of rows dropped for a missing value.
        dropped_by: The number of such rows for each column.
        episodes: The number of episodes analysed.
        actions: The count of each discrete action.
        log_likelihood: Of the model with every feature, or None if the test reported none.
        used: The names of the features with the verdict "used".
        features: The result of each tested feature, in the table's order.
        weights: The coefficients of the linear model in the data's units, with standard errors.
        sets: Under the combinatorial rule, every minimal accepted set, smallest first. Otherwise None.
        complete: False if the combinatorial search stopped early. `used` then holds only the features that
            are proven to be in every set.
        fits: The number of models fitted.
        notes: Assumptions and warnings, as text.
        lazy_plot_data: What `plot` and `report` need from the decisions. It is not in the JSON.
        fitted_policy: The policy that the test estimated; for a study, that of the last round. It is not in
            the JSON.
    """

    policy: str
    rule: str
    test: str
    alpha: float
    correction: str
    decisions: int
    dropped: int
    dropped_by: Mapping[str, int]
    episodes: int
    actions: Mapping[str, int]
    log_likelihood: float | None
    used: list[str]
    features: tuple[FeatureResult, ...]
    weights: tuple[Weight, ...]
    sets: list[list[str]] | None
    complete: bool
    fits: int
    notes: tuple[str, ...]
    lazy_plot_data: LazyPlotData = field(default_factory=LazyPlotData, compare=False, kw_only=True)
    fitted_policy: FittedPolicy | None = field(default=None, compare=False, kw_only=True)

    def __getitem__(self, name: str) -> FeatureResult:
        """Return the result of the feature `name`, or raise `KeyError`."""
        return {feature.name: feature for feature in self.features}[name]

    def __iter__(self) -> Iterator[str]:
        """Iterate over the feature names, as a dict does. `name in result` tests for one."""
        return (feature.name for feature in self.features)

    def _build_sections(self) -> list[Section]:
        from polspace.report import sections

        return sections.build_identification_sections(self.to_dict(), self.lazy_plot_data.value)

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> Identification:
        """Restore a result from its `to_dict()` or its JSON. A document with `rounds` gives a `Probe`."""
        weights = tuple(Weight(**weight) for weight in document["weights"])
        restored_fields: dict[str, Any] = {
            "features": tuple(map(FeatureResult.from_dict, document["features"])),
            "weights": weights,
            "fitted_policy": restore_policy(document["policy"], weights),
            "notes": tuple(document["notes"]),
        }
        if "rounds" in document:
            restored_fields["rounds"] = tuple(Round(**record) for record in document["rounds"])
            return Probe(**{**document, **restored_fields})
        return Identification(**{**document, **restored_fields})

    def __repr__(self) -> str:
        return text.render_identification(self.to_dict())

    def _repr_html_(self) -> str:
        return html.render_identification(self.to_dict())


@dataclass(frozen=True)
class Round:
    """One round of a probe or a study.

    Attributes:
        config: The configuration of the environment.
        episodes: The number of episodes in this round.
        used: The features detected by pooling this round and the earlier ones.
        targets: The features that the configuration was chosen to detect.
    """

    config: list[float]
    episodes: int
    used: list[str]
    targets: list[str]


@dataclass(frozen=True, repr=False)
class Probe(Identification):
    """An `Identification` that pools the tests of several rounds, each in its own configuration.

    Attributes:
        rounds: The completed rounds, oldest first.
        retrainings: The number of times that the agent was retrained for a new configuration.
    """

    rounds: tuple[Round, ...]
    retrainings: int


@dataclass(frozen=True)
class FeatureSummary:
    """One feature's results across subjects.

    Attributes:
        name: The feature's name.
        used, not_detected, not_testable: The number of subjects with each verdict.
        median_effect: Over the subjects that have an effect estimate, or None if none has.
        p_adjusted: For the null hypothesis that no subject uses the feature, after the multiplicity
            correction. None if it is testable in no subject.
    """

    name: str
    used: int
    not_detected: int
    not_testable: int
    median_effect: float | None
    p_adjusted: float | None


@dataclass(frozen=True)
class Summary:
    """The population-level result for several subjects.

    Attributes:
        subjects: The number of subjects analysed.
        used: The features used by significantly more subjects than a false-positive rate of α predicts.
        features: The summary of each feature.
        skipped: The error message of each subject that could not be analysed, by name.
    """

    subjects: int
    used: list[str]
    features: tuple[FeatureSummary, ...]
    skipped: Mapping[str, str]


@dataclass(frozen=True, repr=False)
class Identifications(Reportable):
    """One identification for each subject, and a summary across them. `result[subject]` is one of them.

    Attributes:
        by: The name of the subject column.
        results: The result of each analysed subject, by name.
        summary: The verdict counts and the population-level tests.
    """

    by: str
    results: Mapping[str, Identification]
    summary: Summary

    def __getitem__(self, subject: str) -> Identification:
        """Return the result of `subject`, or raise `KeyError` if it is unknown or was skipped."""
        return self.results[subject]

    def __iter__(self) -> Iterator[str]:
        """Iterate over the names of the analysed subjects. `subject in result` tests for one."""
        return iter(self.results)

    @property
    def used(self) -> list[str]:
        """The same as `summary.used`."""
        return self.summary.used

    def _build_sections(self) -> list[Section]:
        from polspace.report import sections

        return sections.build_subject_sections(
            self.to_dict(), lambda name: self.results[name].lazy_plot_data.value
        )

    def __repr__(self) -> str:
        return text.render_subjects(self.to_dict())

    def _repr_html_(self) -> str:
        return html.render_subjects(self.to_dict())


@dataclass(frozen=True, repr=False)
class Simulation:
    """The log that `simulate` or `record` collected.

    Attributes:
        table: A dict of columns, each with one entry for each decision. It includes "step" and "reward".
        episodes: The number of episodes.
    """

    table: dict[str, Any]
    episodes: int

    def to_dict(self) -> dict[str, Any]:
        """Return the numbers of episodes and decisions, and the mean undiscounted return."""
        mean_return = float(self.table["reward"].sum(dtype=float)) / self.episodes
        return {"episodes": self.episodes, "decisions": len(self.table["step"]), "mean_return": mean_return}

    def __repr__(self) -> str:
        return text.render_blocks(studies.describe_simulation(self.to_dict()))


def to_json_value(value: Any) -> Any:
    """Convert `value` recursively to built-in types that a round trip through JSON leaves unchanged.

    Tuples and arrays become lists. Dataclasses become dicts, without the fields that have `compare=False`.
    """
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, str | float | int | None):
        return value
    if is_dataclass(value):
        return {
            member.name: to_json_value(getattr(value, member.name))
            for member in fields(value)
            if member.compare
        }
    if isinstance(value, Mapping):
        return {key: to_json_value(item) for key, item in value.items()}
    return [to_json_value(item) for item in value] if isinstance(value, tuple | list) else value
