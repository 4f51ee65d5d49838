"""The combinatorial rule: every minimal set of features that explains the decisions, by branch and bound.

The rule is that of Metelli, Manneschi and Restelli (2022). A set I is accepted if λ(I) ≤ c(I), where λ is the
statistic for dropping the features outside I, and c is its critical value. Both decrease as I grows.

A node of the search tree represents every set between `forced` and `forced | free`. It is pruned if
λ(forced | free) > c(forced). docs/theory.md shows that this discards no minimal accepted set.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from polspace.data.dataset import FloatArray

FeatureSet = frozenset[int]
"""Indices into a dataset's features."""


@dataclass(frozen=True)
class SearchResult:
    """The result of `find_minimal_sets`.

    Attributes:
        sets: The minimal accepted sets that were found, smallest first.
        necessary_features: Those proven to be in every accepted set, including the sets that an incomplete
            search did not reach.
        is_complete: False if the search stopped early, so that `sets` may lack some.
        fit_count: The number of statistics computed.
    """

    sets: tuple[FeatureSet, ...]
    necessary_features: FeatureSet
    is_complete: bool
    fit_count: int


class _SearchAbortedError(Exception):
    """The evaluation limit was reached, or a fit that the search depends on did not converge."""


def find_minimal_sets(
    features: Iterable[int],
    required: Iterable[int],
    compute_statistic: Callable[[FeatureSet], float | None],
    compute_critical_value: Callable[[FeatureSet], float],
    estimate_losses: Callable[[Sequence[FeatureSet]], FloatArray],
    max_evaluations: int,
) -> SearchResult:
    """Find the accepted subsets of `features` that contain `required` and are minimal under inclusion.

    Args:
        features: The indices of all the features.
        required: Those that every set contains.
        compute_statistic: From the dropped features to λ, or to None if the fit failed, which stops the
            search. It must not decrease as more features are dropped.
        compute_critical_value: From the dropped features to c, which must not decrease either.
        estimate_losses: From several sets of dropped features to an approximation of their λ, of shape
            (set_count,). It only orders the search.
        max_evaluations: The search stops after this many calls to `compute_statistic`.
    """
    all_features = frozenset(features)
    statistics: dict[FeatureSet, float] = {frozenset(): 0.0}
    accepted_sets: list[FeatureSet] = []

    def is_rejected(dropped: FeatureSet, critical_value: float) -> bool:
        if dropped not in statistics:
            statistic = compute_statistic(dropped) if len(statistics) <= max_evaluations else None
            if statistic is None:
                raise _SearchAbortedError
            statistics[dropped] = statistic
        return statistics[dropped] > critical_value

    def expand_node(forced: FeatureSet, free: FeatureSet) -> list[tuple[FeatureSet, FeatureSet]]:
        """Return the node's children. The last one is expanded first."""
        # A proper superset of an accepted set is not minimal, so no free feature may complete one.
        for accepted in accepted_sets:
            remainder = accepted - forced
            if not remainder:
                return []
            if len(remainder) == 1:
                free -= remainder
        excluded, not_forced = all_features - forced - free, all_features - forced
        critical_value = compute_critical_value(not_forced)
        if is_rejected(excluded, critical_value):
            return []
        if not is_rejected(not_forced, critical_value):
            accepted_sets.append(forced)
            return []
        # Force the features without which the node would be pruned. The likeliest are tried first.
        candidates = sorted(free)
        losses = estimate_losses([excluded | {feature} for feature in candidates])
        necessary: set[int] = set()
        for index in (-losses).argsort(kind="stable"):
            if not is_rejected(excluded | {candidates[index]}, critical_value):
                break
            necessary.add(candidates[index])
        if necessary:
            return [(forced | necessary, free - necessary)]
        # Branch on the feature that most improves `forced`.
        best = candidates[int(estimate_losses([not_forced - {feature} for feature in candidates]).argmin())]
        return [(forced, free - {best}), (forced | {best}, free - {best})]

    stack = [(frozenset(required), all_features.difference(required))]
    with suppress(_SearchAbortedError):
        while stack:
            # A node stays on the stack until it is expanded, so an aborted search still accounts for it.
            stack[-1:] = expand_node(*stack[-1])
    minimal_sets = [subset for subset in accepted_sets if not any(other < subset for other in accepted_sets)]
    return SearchResult(
        sets=tuple(sorted(minimal_sets, key=lambda subset: (len(subset), sorted(subset)))),
        necessary_features=all_features.intersection(*minimal_sets, *(forced for forced, _ in stack)),
        is_complete=not stack,
        fit_count=len(statistics) - 1,
    )
