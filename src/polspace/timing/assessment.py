"""Which default columns may follow the decision, from their names, positions and values."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property, partial

from polspace.data.dataset import Dataset, Feature
from polspace.io import leakage, names
from polspace.timing.profiles import MAX_CONDITIONING_CANDIDATES, FeatureProfiler
from polspace.timing.sampling import TableSampler

MAX_PROFILED_SUBJECTS = 9
MAX_PAIRWISE_FEATURES = 100
"""In a wider table, only used features are compared with the others."""
MIN_SORTED_COLUMNS = 3


class Severity(Enum):
    """The condition under which an ambiguous column stops the analysis."""

    STRONG = auto()
    """It is used, or it changes another feature's verdict."""
    WEAK = auto()
    """It explains away a feature that is used without it."""


@dataclass(frozen=True)
class AmbiguousColumn:
    """A column whose timing is in doubt."""

    name: str
    reason: str
    """A clause that follows the name, such as "comes after the action's column"."""
    severity: Severity = Severity.STRONG
    is_candidate: bool = True
    """False if the default leaves it out."""


@dataclass
class Assessment:
    """The ambiguous columns of one table."""

    ambiguous_columns: list[AmbiguousColumn] = field(default_factory=list)
    assumptions: dict[str, str] = field(default_factory=dict)
    """For each column with too little evidence to be ambiguous, a clause to report if it is used."""


class TimingAssessor:
    """Combines the evidence on each column that no option names.

    Args:
        sampler: The table, through which `datasets` were loaded.
        datasets: The decisions with the default candidates, for each subject.
        confirmed: Columns that are exempt.
    """

    def __init__(
        self, sampler: TableSampler, datasets: Sequence[Dataset], confirmed: Collection[str]
    ) -> None:
        header = sampler.header
        self._sampler, self._header, self._confirmed = sampler, header, confirmed
        self._indices = {name: index for index, name in enumerate(header.saved_names)}
        self.features = {feature.name: feature for dataset in datasets for feature in dataset.features}
        self._profilers = _create_profilers(datasets)
        action_indices = map(self._get_index, datasets[0].action_order)
        self._action_index = min(
            (index for index in action_indices if index is not None), default=len(header.saved_names)
        )

    def assess_columns(self, used: Collection[str]) -> Assessment:
        """Assess every default column. The costlier statistics are computed only for those in `used`."""
        assessment = Assessment()
        spec = self._header.spec
        exempt = {*self._confirmed, *(spec.derive or {}), *(spec.group or {}), *(spec.per_action or {})}
        defaults = [
            name
            for name, feature in self.features.items()
            if not (
                feature.is_kept
                or feature.untestable_reason
                or name in exempt
                or self._get_index(name) is None
            )
        ]
        for name in defaults:
            self._assess_candidate(name, used, assessment)
        # Each search skips the columns that an earlier one found.
        for find_columns in (
            self._find_next_observations,
            self._find_relabellings,
            self._find_chains,
            self._find_excluded_inputs,
        ):
            ambiguous_names = {column.name for column in assessment.ambiguous_columns}
            assessment.ambiguous_columns += find_columns(
                [name for name in defaults if name not in ambiguous_names], used
            )
        return assessment

    def _assess_candidate(self, name: str, used: Collection[str], assessment: Assessment) -> None:
        is_later = self._is_after_action(name)
        is_decisive = self._is_true_for_majority(FeatureProfiler.is_decisive, name)
        has_strong_word = leakage.has_strong_outcome_word(name)
        has_weak_word = leakage.has_weak_outcome_word(name)
        is_observation = leakage.is_observation_name(name)
        if (has_strong_word or has_weak_word) and self._is_offer(name, used, is_decisive):
            has_strong_word = has_weak_word = False
        evidence = {
            "comes after the action's column": is_later,
            "is named like a response or an outcome": has_strong_word or has_weak_word,
            "nearly determines the action": is_decisive,
        }
        reason = " and ".join(clause for clause, is_true in evidence.items() if is_true)

        severity = None
        if (
            has_strong_word
            or sum(evidence.values()) > 1
            or (is_later and self._is_order_informative and not self._is_predetermined(name))
        ):
            severity = Severity.STRONG
        elif (
            not self._is_before_action(name)
            and self._has_observation
            and not is_observation
            and not self._is_predetermined(name)
        ):
            severity, reason = Severity.STRONG, "is not part of the observation"
        elif (
            is_decisive
            and self._is_true_for_majority(FeatureProfiler.is_discrete, name)
            and self._is_true_for_majority(FeatureProfiler.is_action_coding, name)
        ):
            # A finer coding of the response looks the same as an exact threshold on a discrete input.
            severity, reason = Severity.WEAK, "determines the action"

        if severity is not None:
            if name in used or not self._is_constant(name):
                assessment.ambiguous_columns.append(AmbiguousColumn(name, reason, severity))
        elif is_later or is_decisive:
            assessment.assumptions[name] = reason
        elif self._is_alphabetical and not is_observation:
            assessment.assumptions[name] = "is in alphabetical order, which is no evidence of timing"

    def _is_offer(self, name: str, used: Collection[str], is_decisive: bool) -> bool:
        """Return whether a column named like an amount has the values of a factor that was set by design."""
        if not leakage.is_offer_name(name) or name not in used:
            return False
        if is_decisive:
            return self._is_true_for_majority(
                FeatureProfiler.is_balanced, name
            ) and not self._is_true_for_majority(FeatureProfiler.is_action_coding, name)
        return self._is_true_for_majority(lambda profiler, _: name in profiler.find_colliders(used), name)

    def _find_next_observations(
        self, candidates: Sequence[str], used: Collection[str]
    ) -> list[AmbiguousColumn]:
        """Find the columns that hold the next row's value of another saved column, which is not a lag."""
        predecessors = [
            name
            for name in self.features
            if self._get_index(name) is not None and not leakage.has_history_word(name)
        ]
        if len(candidates) > MAX_PAIRWISE_FEATURES:
            candidates = [name for name in candidates if name in used][:MAX_PAIRWISE_FEATURES]
        return [
            AmbiguousColumn(name, "holds the next row's value of another column")
            for name, predecessor in self._profilers[0].find_successors(candidates, predecessors).items()
            # The elements of one vector may be stacked frames.
            if _get_vector_name(name) != _get_vector_name(predecessor) and not self._is_predetermined(name)
        ]

    def _find_relabellings(self, candidates: Sequence[str], used: Collection[str]) -> list[AmbiguousColumn]:
        """Find the response in each set of discrete features that encodes the action and has a used one."""
        remaining, ambiguous_columns = list(reversed(candidates)), []
        for name in [name for name in remaining if name in used][:MAX_CONDITIONING_CANDIDATES]:
            if name not in remaining or not (conditioning := self._find_conditioning(name, remaining)):
                continue
            if self._is_true_for_majority(FeatureProfiler.is_decisive, name):
                continue  # the stimulus of an accurate subject, for which the conditioning adds nothing
            # The relation can be symmetric. The response is likelier to be the last column that is no lag.
            members = [member for member in remaining if member == name or member in conditioning]
            for member in sorted(members, key=leakage.has_history_word):
                if conditioning := self._find_conditioning(member, members):
                    reason = f"is a relabelling of the action, given {names.format_names(conditioning)}"
                    ambiguous_columns.append(AmbiguousColumn(member, reason))
                    remaining.remove(member)
                    break
        return ambiguous_columns

    def _find_chains(self, candidates: Sequence[str], used: Collection[str]) -> list[AmbiguousColumn]:
        """Among used columns with no informative position, find pairs of an input and a consequence."""
        unordered = [
            name
            for name in candidates
            if name in used and not self._is_before_action(name) and not leakage.is_observation_name(name)
        ][:MAX_PAIRWISE_FEATURES]
        if len(unordered) < 2:
            return []
        chains = {profiler: profiler.find_chains(unordered) for profiler in self._profilers}
        return [
            AmbiguousColumn(name, "is correlated with another used column only through the action")
            for name in unordered
            if self._is_true_for_majority(lambda profiler, name: name in chains[profiler], name)
            and not self._is_predetermined(name)
        ]

    def _find_excluded_inputs(
        self, candidates: Sequence[str], used: Collection[str]
    ) -> list[AmbiguousColumn]:
        """Find the columns that are left out for their names, but whose positions or values suggest an input.

        Also find the `candidates` that relabel such an outcome. The values are screened on a sample.
        """
        # A reward that depends on the state and the action can mimic an input, so an RL log's are trusted.
        may_be_proxied = used and not leakage.is_transition_log([*self._header.saved_names, *self.features])
        excluded = [
            name
            for name in self._sampler.excluded_names
            if name not in self.features
            and (self._is_before_action(name) or (may_be_proxied and not leakage.is_step_metadata_name(name)))
        ]
        if not excluded:
            return []
        tested = [
            name
            for name, feature in self.features.items()
            if not (feature.is_kept or feature.untestable_reason)
        ]
        profilers = _create_profilers(self._sampler.load_sample([*tested, *excluded]))
        ambiguous_columns: dict[str, AmbiguousColumn] = {}
        for name in excluded:
            if leakage.is_answer_key_name(name):
                if _is_true_for_majority(
                    profilers, partial(FeatureProfiler.is_function_of_features, candidates=candidates), name
                ):
                    continue
            elif profilers and profilers[0].has_feature(name):
                for copy in profilers[0].find_relabellings(name, candidates):
                    ambiguous_columns[copy] = AmbiguousColumn(
                        copy, f"is a relabelling of {names.format_names([name])}"
                    )
            if self._is_before_action(name):
                reason = "is named like an outcome but comes before the action's column"
                ambiguous_columns[name] = AmbiguousColumn(name, reason, is_candidate=False)
            elif not profilers or any(_is_proxied_input(profiler, name, used) for profiler in profilers):
                reason = "is named like an outcome but predicts the action like an input"
                ambiguous_columns[name] = AmbiguousColumn(name, reason, Severity.WEAK, is_candidate=False)
        return list(ambiguous_columns.values())

    @cached_property
    def _is_alphabetical(self) -> bool:
        """Whether the columns may have been sorted by name, as HDF5 does, so that their order is unknown.

        A table that is sorted and ends with its action is assumed to be in time order, as `a, b, choice` is.
        """
        columns = self._header.saved_names
        return self._header.sources[0].is_sorted_by_name or (
            len(columns) >= MIN_SORTED_COLUMNS
            and self._action_index < len(columns) - 1
            and columns in (sorted(columns), sorted(columns, key=str.casefold))
        )

    @cached_property
    def _has_observation(self) -> bool:
        """Whether the table logs an observation, which then holds all that the agent saw."""
        return any(map(leakage.is_observation_name, self.features))

    @cached_property
    def _is_order_informative(self) -> bool:
        """Whether the table lists inputs before the action. Counters and block labels lead any table."""
        return any(
            self._has_column_before_action(feature)
            and not self._is_true_for_majority(FeatureProfiler.is_increasing, name)
            and not self._is_true_for_majority(FeatureProfiler.is_block_level, name)
            for name, feature in self.features.items()
            if not feature.untestable_reason
        )

    def _is_predetermined(self, name: str) -> bool:
        """Return whether the column is a lag, a counter or a block label, which the action cannot change."""
        return (
            leakage.has_history_word(name)
            or self._is_true_for_majority(FeatureProfiler.is_counter, name)
            or self._is_true_for_majority(FeatureProfiler.is_block_level, name)
        )

    def _is_constant(self, name: str) -> bool:
        """Return whether the column is constant, which is checked only for a single agent."""
        return len(self._profilers) == 1 and self._is_true_for_majority(FeatureProfiler.is_constant, name)

    def _is_before_action(self, name: str) -> bool:
        """Return whether the column is listed before the action's, in an order that is not alphabetical."""
        return not (self._is_after_action(name) or self._is_alphabetical)

    def _is_after_action(self, name: str) -> bool:
        return (self._get_index(name) or 0) > self._action_index

    def _has_column_before_action(self, feature: Feature) -> bool:
        spec = self._header.spec
        columns = [
            feature.name,
            *(spec.per_action or {}).get(feature.name, {}).values(),
            *self._header.match_columns([(spec.group or {}).get(feature.name)]),
        ]
        return any(
            index is not None and index < self._action_index for index in map(self._get_index, columns)
        )

    def _get_index(self, name: str) -> int | None:
        """Return the header index of a column, or of an element's vector; None if it is not saved."""
        return self._indices.get(name, self._indices.get(_get_vector_name(name)))

    def _is_true_for_majority(self, predicate: Callable[[FeatureProfiler, str], bool], name: str) -> bool:
        return _is_true_for_majority(self._profilers, predicate, name)

    def _find_conditioning(self, name: str, candidates: Sequence[str]) -> list[str]:
        """Search each profiled subject, and return the first one's features if at least half have some."""
        searches = [
            profiler.find_conditioning_features(name, [key for key in candidates if key != name])
            for profiler in self._profilers
            if profiler.has_feature(name)
        ]
        successes = [conditioning for conditioning in searches if conditioning]
        return successes[0] if successes and 2 * len(successes) >= len(searches) else []


def _create_profilers(datasets: Sequence[Dataset]) -> list[FeatureProfiler]:
    largest_datasets = sorted(datasets, key=lambda dataset: -dataset.row_count)[:MAX_PROFILED_SUBJECTS]
    return [FeatureProfiler(dataset) for dataset in largest_datasets]


def _is_true_for_majority(
    profilers: Sequence[FeatureProfiler], predicate: Callable[[FeatureProfiler, str], bool], name: str
) -> bool:
    """Return whether `predicate` holds for at least half of the subjects that have the feature `name`."""
    votes = [predicate(profiler, name) for profiler in profilers if profiler.has_feature(name)]
    return any(votes) and 2 * sum(votes) >= len(votes)


def _is_proxied_input(profiler: FeatureProfiler, name: str, used: Collection[str]) -> bool:
    """Return whether a used feature may be a proxy of `name`, or of an element of the vector `name`."""
    return any(
        profiler.has_proxy(element, used)
        and not (profiler.is_decisive(element) or profiler.is_constant_under_action(element))
        for element in profiler.get_feature_names()
        if name in (element, _get_vector_name(element)) and element not in used
    )


def _get_vector_name(name: str) -> str:
    return re.sub(r"_\d+$", "", name)
