"""Whether the analyses with and without some columns disagree by more than chance."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from polspace.io import names
from polspace.results import Identification, Identifications

type Result = Identification | Identifications

RETAINED_STATISTIC_FRACTION = 0.5
"""A lost verdict whose statistic keeps this fraction was merely at the threshold of significance."""


class Conflict(NamedTuple):
    """A dependence of the result on ambiguous columns."""

    columns: Collection[str]
    """The ambiguous columns whose timing the user must confirm."""
    description: str
    """A sentence for the error, without its full stop."""


def get_subject_results(result: Result) -> Mapping[str, Identification]:
    """Return the result of each subject; a single agent has the name ""."""
    return result.results if isinstance(result, Identifications) else {"": result}


def get_all_used(result: Result) -> set[str]:
    """Return the features that are used by any subject."""
    return {name for subject in get_subject_results(result).values() for name in subject.used}


def find_conflict(
    larger: Result,
    smaller: Result | None,
    columns: Collection[str],
    strong_columns: Collection[str],
    is_smaller_reported: bool = False,
) -> Conflict | None:
    """Find how the ambiguous columns change the result; None if they do not.

    Args:
        larger: The result with the ambiguous columns.
        smaller: The result without them, or None to check `larger` alone.
        columns: The ambiguous columns.
        strong_columns: Those that must be neither used nor the cause of another feature's "used".
        is_smaller_reported: Whether the user gets `smaller`, so that a "used" only in `larger` is harmless.
    """
    if used := _get_significant(larger).intersection(strong_columns):
        return describe_used_columns(used)
    if smaller is None:
        return None
    if lost := _find_lost_features(smaller, larger):
        return Conflict(
            columns,
            f"Only without {names.format_names(columns)} would {names.format_names(sorted(lost))} be called "
            "used",
        )
    if strong_columns and not is_smaller_reported and (gained := _find_lost_features(larger, smaller)):
        return Conflict(
            columns,
            f"Only with {names.format_names(columns)} would {names.format_names(sorted(gained))} be called "
            "used",
        )
    return None


def describe_used_columns(columns: Collection[str]) -> Conflict:
    """Return the conflict for ambiguous `columns` that would themselves be called used."""
    return Conflict(columns, f"As an input, {names.format_names(sorted(columns))} would be called used")


def _get_significant(result: Result) -> set[str]:
    """Return the features that are used overall, or by one subject after a Bonferroni correction."""
    subjects = get_subject_results(result).values()
    return set(result.used).union(*(_get_significant_in(subject, len(subjects)) for subject in subjects))


def _get_significant_in(subject: Identification, subject_count: int) -> set[str]:
    return {
        feature.name
        for feature in subject.features
        if feature.verdict == "used"
        and (subject_count == 1 or (feature.p_adjusted or 0.0) * subject_count <= subject.alpha)
    }


def _find_lost_features(before: Result, after: Result) -> set[str]:
    """Find the features of both results that are used `before`, and lose most of their evidence `after`."""
    subjects_before, subjects_after = get_subject_results(before), get_subject_results(after)
    lost_overall = set(before.used).difference(after.used)
    lost = set()
    for subject_name, subject in subjects_before.items():
        significant = _get_significant_in(subject, len(subjects_before)) | (lost_overall & set(subject.used))
        if subject_name not in subjects_after:
            lost |= significant
            continue
        statistics = {feature.name: feature.statistic or 0.0 for feature in subject.features}
        for feature in subjects_after[subject_name].features:
            if feature.name not in significant or feature.verdict == "used":
                continue
            is_explained = feature.verdict == "not_testable" or feature.reason_code or feature.masked_by
            if (
                is_explained
                or (feature.statistic or 0.0) < RETAINED_STATISTIC_FRACTION * statistics[feature.name]
            ):
                lost.add(feature.name)
    return lost
