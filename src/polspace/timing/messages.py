"""The error and the notes of the timing check."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from polspace.errors import InputError, format_argument
from polspace.io import names
from polspace.timing.assessment import AmbiguousColumn
from polspace.timing.comparison import Conflict

MAX_LISTED_FEATURES = 20
MIN_PATTERN_SIZE = 3


def build_timing_error(
    ambiguous_columns: Sequence[AmbiguousColumn],
    conflict: Conflict,
    candidates: Sequence[str],
    known_names: Collection[str],
) -> InputError:
    """Build the error that gives a `features` list for each answer to whether the agent saw some columns.

    Args:
        ambiguous_columns: All of them are named, since passing `features` ends the check.
        conflict: How the result depends on some of them.
        candidates: The default candidates, in the table's order.
        known_names: Every name that a pattern in `features` could match.
    """
    reasons = {column.name: column.reason for column in ambiguous_columns}
    # An ambiguous column may be a vector whose elements are in the conflict.
    conflicting_names = [
        name
        for name in reasons
        if any(name in (feature, feature.rpartition("_")[0]) for feature in conflict.columns)
    ]
    omitted_names = [name for name in reasons if name not in conflicting_names]
    features_if_seen = [
        name for name in dict.fromkeys([*candidates, *conflicting_names]) if name not in omitted_names
    ]
    features_if_unseen = [name for name in candidates if name not in reasons]

    # The suffix keeps punctuation away from a list that the user will copy into a shell.
    def format_advice(features: Sequence[str], suffix: str) -> str:
        if not features:
            return "no input is left, so add earlier rows with `lag`"
        return f"pass {format_argument('features', abbreviate_names(features, known_names))} {suffix}"

    if len(conflicting_names) == 1:
        subject, alternative, partial_advice = names.format_names(conflicting_names), "if not", ""
    else:
        subject, alternative = f"all of {names.format_names(conflicting_names)}", "if none"
        partial_advice = "; if some, remove the others from the first list"
    message = (
        f"The result depends on columns that may follow the decision: {format_reasons(reasons)}. "
        f"{conflict.description}. If the agent saw {subject} before it acted, "
        f"{format_advice(features_if_seen, 'to confirm that')}; "
        f"{alternative}, {format_advice(features_if_unseen, 'instead')}{partial_advice}."
    )
    if omitted_names:
        message += f" In either case, add any of {names.format_names(omitted_names)} that it saw."
    return InputError(message)


def format_reasons(reasons: Mapping[str, str]) -> str:
    """Format a clause for each column, merging the columns that share one."""
    columns_by_reason = defaultdict(list)
    for name, reason in reasons.items():
        columns_by_reason[reason].append(name)
    return "; ".join(
        f"{names.format_names(columns, 30)} ({'each ' if len(columns) > 1 else ''}{reason})"
        for reason, columns in columns_by_reason.items()
    )


def abbreviate_names(selected: Sequence[str], known_names: Iterable[str]) -> list[str]:
    """Shorten a long list with `prefix*` patterns that match none of the other `known_names`."""
    if len(selected) <= MAX_LISTED_FEATURES:
        return list(selected)
    unselected = set(known_names).difference(selected)
    prefixes = {name: re.split(r"(?=\d)", name, maxsplit=1)[0] for name in selected}
    members = defaultdict(list)
    for name, prefix in prefixes.items():
        members[prefix].append(name)
    patterns = {
        prefix: f"{prefix}*"
        for prefix, group in members.items()
        if prefix
        and len(group) >= MIN_PATTERN_SIZE
        and "," not in prefix
        and not names.match_pattern(f"{prefix}*", unselected)
    }
    return list(dict.fromkeys(patterns.get(prefix, name) for name, prefix in prefixes.items()))
