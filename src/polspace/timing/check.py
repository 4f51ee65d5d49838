"""Running an analysis with and without the ambiguous columns, and stopping if its result depends on them."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import cast

from polspace.data.column_spec import ColumnSpec, Data, Names, to_string_list
from polspace.errors import InputError
from polspace.io import names
from polspace.io.header import Header
from polspace.io.leakage import ActionCopyError
from polspace.io.pipeline import LoadedData, convert_memory_error, load_sources
from polspace.io.sources import open_sources
from polspace.parallel.executor import JobExecutor
from polspace.results import Identification, Identifications
from polspace.timing.assessment import AmbiguousColumn, Assessment, Severity, TimingAssessor
from polspace.timing.comparison import (
    Conflict,
    Result,
    describe_used_columns,
    find_conflict,
    get_all_used,
    get_subject_results,
)
from polspace.timing.messages import build_timing_error, format_reasons
from polspace.timing.sampling import TableSampler, get_datasets


def analyse_with_timing_check[R: Result, T](
    data: Data,
    roles: ColumnSpec,
    analyse: Callable[[LoadedData], tuple[R, T]],
    workers: JobExecutor | None = None,
    *,
    confirmed: Names | None = None,
    drop_ambiguous: bool = False,
) -> tuple[R, T]:
    """Load and analyse a table. Without `roles.features`, verify that no ambiguous column decides a verdict.

    Args:
        data, roles, workers: As for `pipeline.load`.
        analyse: Returns the result for the loaded decisions, and anything else that the caller needs. It is
            called once, and at most three more times if there are ambiguous columns.
        confirmed: Names or patterns of features that are never ambiguous columns.
        drop_suspects: Whether to return the analysis without the `Severity.STRONG` columns even if they
            change nothing.

    Returns:
        What `analyse` returned, with notes on the ambiguous columns added to the result.

    Raises:
        InputError: The result depends on an ambiguous column. The message gives the `features` to confirm.
    """
    with convert_memory_error():
        sources, roles = open_sources(data, roles)
    # An array has no other columns, and a source that knows its actions also knows its observations.
    if roles.features is not None or sources[0].matrix is not None or sources[0].action_columns:
        return analyse(load_sources(sources, roles, workers))
    return _TimingCheck(Header(sources, roles), analyse, workers).run(confirmed, drop_ambiguous)


class _TimingCheck[R: Result, T]:
    def __init__(
        self, header: Header, analyse: Callable[[LoadedData], tuple[R, T]], workers: JobExecutor | None
    ) -> None:
        self._sampler = TableSampler(header)
        self._header, self._analyse, self._workers = self._sampler.header, analyse, workers
        self._copies: list[AmbiguousColumn] = []
        self._candidates: list[str] = []
        self._known_names = list(header.saved_names)

    def run(self, confirmed: Names | None, drop_ambiguous: bool) -> tuple[R, T]:
        loaded = self._load_defaults()
        datasets = get_datasets(loaded)
        if not datasets:
            return self._analyse(loaded)
        feature_names = dict.fromkeys(feature.name for dataset in datasets for feature in dataset.features)
        assessor = TimingAssessor(self._sampler, datasets, _match_names(confirmed, feature_names))
        self._known_names += feature_names
        self._candidates = [
            name
            for name, feature in assessor.features.items()
            if not (feature.is_kept or feature.untestable_reason)
        ]
        if self._copies:
            raise self._build_copy_error(assessor.assess_columns(()))

        outcome = self._analyse(loaded)
        assessment = assessor.assess_columns(get_all_used(outcome[0]))
        result, extra = self._compare_analyses(outcome, assessment, drop_ambiguous)
        return _add_notes(result, _build_notes(result, assessment)), extra

    def _load_defaults(self) -> LoadedData:
        """Load the default candidates, less the exact copies of the action, which are recorded."""
        while True:
            try:
                return self._load_without([copy.name for copy in self._copies])
            except ActionCopyError as error:
                reason = f"repeats the action {error.action_name!r} in another coding"
                self._copies.append(AmbiguousColumn(error.column_name, reason))
            except InputError as error:
                if self._copies:
                    raise self._build_copy_error(Assessment()) from error
                raise

    def _load_without(self, columns: Sequence[str]) -> LoadedData:
        spec = self._header.spec
        if columns:
            spec = replace(spec, ignore=[*to_string_list(spec.ignore), *columns])
        return load_sources(self._header.sources, spec, self._workers)

    def _compare_analyses(
        self, outcome: tuple[R, T], assessment: Assessment, drop_ambiguous: bool
    ) -> tuple[R, T]:
        """Return the analysis to report, or raise if some ambiguous column matters."""
        result = outcome[0]
        for severity in Severity:
            columns = [
                column.name
                for column in assessment.ambiguous_columns
                if column.is_candidate and column.severity is severity
            ]
            if not columns:
                continue
            strong_columns = columns if severity is Severity.STRONG else []
            reduced = None
            conflict = find_conflict(result, None, columns, strong_columns)
            if not conflict and set(self._candidates).difference(columns):
                reduced = self._analyse(self._load_without(columns))
                conflict = find_conflict(result, reduced[0], columns, strong_columns)
            if conflict:
                raise self._build_error(assessment.ambiguous_columns, conflict)
            # No ambiguous column may decide a marginal verdict, or be used by chance in one of many subjects.
            if (
                strong_columns
                and reduced
                and (drop_ambiguous or _get_verdicts(reduced[0]) != _get_verdicts(result))
            ):
                outcome = reduced
            elif not reduced and (used := get_all_used(result).intersection(strong_columns)):
                raise self._build_error(assessment.ambiguous_columns, describe_used_columns(used))
        self._check_excluded(outcome[0], assessment)
        return outcome

    def _check_excluded(self, result: R, assessment: Assessment) -> None:
        """Raise if a column that was left out for its name would change `result` as an input."""
        has_used = bool(get_all_used(result))
        ambiguous_columns = [
            column
            for column in assessment.ambiguous_columns
            if not column.is_candidate and (has_used or column.severity is Severity.STRONG)
        ]
        if not ambiguous_columns:
            return
        tested = _get_feature_names(result)
        columns = [column.name for column in ambiguous_columns]
        strong_names = {column.name for column in ambiguous_columns if column.severity is Severity.STRONG}
        features = [name for name in self._candidates if name in tested] + columns
        spec = replace(self._header.spec, features=features)
        try:
            extended, _ = self._analyse(load_sources(self._header.sources, spec, self._workers))
        except InputError as error:
            if not strong_names:
                return  # an outcome that follows the action and is no valid input
            failure = Conflict(columns, f"The analysis fails with {names.format_names(columns)}")
            raise self._build_error(assessment.ambiguous_columns, failure) from error
        strong_columns = [
            name
            for name in _get_feature_names(extended) - tested
            if name in strong_names or name.rpartition("_")[0] in strong_names
        ]
        if conflict := find_conflict(extended, result, columns, strong_columns, is_smaller_reported=True):
            raise self._build_error(assessment.ambiguous_columns, conflict)

    def _build_copy_error(self, assessment: Assessment) -> InputError:
        conflict = describe_used_columns([copy.name for copy in self._copies])
        return self._build_error([*self._copies, *assessment.ambiguous_columns], conflict)

    def _build_error(self, ambiguous_columns: Sequence[AmbiguousColumn], conflict: Conflict) -> InputError:
        known_names = [*self._known_names, *(column.name for column in ambiguous_columns)]
        return build_timing_error(ambiguous_columns, conflict, self._candidates, known_names)


def _match_names(patterns: Names | None, known_names: Collection[str]) -> Collection[str]:
    with suppress(names.UnknownColumnError):  # the caller reports an unknown name, with its own parameter
        return names.resolve_names(patterns, known_names, "", {})
    return known_names


def _get_feature_names(result: Result) -> set[str]:
    return {feature.name for subject in get_subject_results(result).values() for feature in subject.features}


def _get_verdicts(result: Result) -> dict[str, set[str]]:
    return {name: set(subject.used) for name, subject in get_subject_results(result).items()}


def _build_notes(result: Result, assessment: Assessment) -> list[str]:
    used, tested = get_all_used(result), _get_feature_names(result)
    reasons = {column.name: column.reason for column in assessment.ambiguous_columns if column.is_candidate}
    notes = []
    if assumed := {
        name: reason for name, reason in (assessment.assumptions | reasons).items() if name in used
    }:
        notes.append(
            f"Assumed to be known before the decision: {format_reasons(assumed)}. Otherwise pass `ignore`."
        )
    if dropped := {name: reason for name, reason in reasons.items() if name not in tested}:
        notes.append(
            f"Left out, since they may follow the decision: {format_reasons(dropped)}. "
            "To put one back, name it in `features`."
        )
    if unused := {name: reason for name, reason in reasons.items() if name in tested and name not in used}:
        notes.append(f"May follow the decision, but changed no verdict: {format_reasons(unused)}.")
    return notes


def _add_notes[R: Result](result: R, notes: Sequence[str]) -> R:
    if not notes:
        return result
    if isinstance(result, Identifications):
        results = {name: _add_notes(subject, notes) for name, subject in result.results.items()}
        return cast(R, replace(result, results=results))
    return cast(R, replace(result, notes=(*cast(Identification, result).notes, *notes)))
