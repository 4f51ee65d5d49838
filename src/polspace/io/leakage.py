"""Post-decision columns, recognised by name or as copies of the action. See also `polspace.timing`."""

import re
from collections.abc import Collection

import numpy as np

from polspace.errors import InputError, format_argument
from polspace.io.casing import to_snake_case
from polspace.io.columns import Array, Column, RowSelection, factorize
from polspace.io.limits import MAX_ACTIONS

_OUTCOME = (
    r"((total|cum|cumulative|episode)_)?(rewards?|returns?)|rews?|rewarded|outcome|feedback(_?type)?|payoff"
    r"|(is|was)_?correct|correct|accuracy|advantages?"
)
_POLICY_OUTPUT = (
    r"(action_)?log_?p(robs?)?|(action|choice)_?prob(s|ability)?|propensity(_?scores?)?"
    r"|action_dist_inputs|vf_preds|value_targets"
)
_END_FLAG = r"((is|episode)_)?(dones?|terminals?|terminated|terminations?|truncated|truncations?)|time_?outs?"
_NEXT_OBSERVATION = (
    r"(next|new)_?(obs|observations?|states?)([_.\d[].*)?|(obs|observations?|states?)_(next|tp1)([_.].*)?"
)
# An answer key is a step function of the stimuli, so a test would report it as an additional input.
_ANSWER_KEY = r"answer|(corr|correct)_?(ans|answer|resp|response|key)"
_RESPONSE_TIME = r"(log_?)?(rts?|(reaction|response|resp|decision)_?times?|latency)(_?(ms|s|sec|secs))?"
# PsychoPy and E-Prime put the name of the response component first.
_COMPONENT_OUTCOME = r"(?!prev|last).+\.(rt|corr|acc)|(key|resp|response|choice)_(rt|corr|correct|acc)"
_ROW_COUNTER = r"step|index|level_0|_*index_level_\d+_*|unnamed:_\d+|\.\.\.1|row_?(names?|number|index)"
_EXCLUDED_NAME = re.compile(
    f"{_OUTCOME}|{_POLICY_OUTPUT}|{_END_FLAG}|{_NEXT_OBSERVATION}|{_ANSWER_KEY}|{_RESPONSE_TIME}"
    f"|{_COMPONENT_OUTCOME}|{_ROW_COUNTER}"
)
_TRANSITION_NAME = re.compile(
    rf"{_NEXT_OBSERVATION}|observations?|(obs|observations?)(_\d+|\..+)"
    r"|(is_)?(dones?|terminals?|terminated|terminations?)"
)
_OBSERVATION_ELEMENT = re.compile(r"(obs|observations?|states?)(_\d+|\..+)")

# One of these words in a longer name is sufficient evidence for doubt. Gymnasium's `step` returns `info`.
_STRONG_OUTCOME_WORDS = re.compile(
    r"rew(ard(s|ed)?)?|outcomes?|feedback|(in)?correct|accuracy|rts?|regrets?|confidence|advantages?|submit"
    r"|chosen?|selected|picked|pressed|obtained|received|earned|won|final"
)
_STRONG_OUTCOME_PARTS = re.compile(r"(^|\.)infos?\.|log_?probs?|(reaction|response)_?times?|^obs2(_\d+)?$")
# These need a second piece of evidence: `gain` is an offer in one task, and a payoff in another.
_WEAK_OUTCOME_WORDS = re.compile(
    r"r|returns?|payoffs?|payout|gains?|loss(es)?|wins?|points|scores?|success|results?|errors?|resp.*"
    r"|choices?|actions?|decisions?|answers?|keys?|buttons?|click(s|ed)?|ratings?|next"
)
_OFFER_WORDS = re.compile(r"rew(ards?)?|payoffs?|payout|gains?|loss(es)?|wins?|points")
_HISTORY_WORDS = re.compile(r"prev|previous|lag|lagged|past|last|prior|back|hist|history|tm")

_SCREENING_ROW_COUNT = 200
_AFFINE_TOLERANCE = 1e-9
"""The fraction of variance that a copy may leave unexplained, from rounding when it was saved."""


class ActionCopyError(InputError):
    """A default candidate is a one-to-one relabelling or an affine copy of the action."""

    def __init__(self, column_name: str, action_name: str) -> None:
        super().__init__(column_name, action_name)
        self.column_name, self.action_name = column_name, action_name

    def __str__(self) -> str:
        return (
            f"Column {self.column_name!r} repeats the action {self.action_name!r} in other words. Pass "
            f"{format_argument('ignore', [self.column_name])}; or, if the agent saw it before it acted, name "
            "it in `features`."
        )


def find_post_decision_columns(header: Collection[str]) -> set[str]:
    """Return the columns of `header` that are named like an outcome, an end flag or a row counter."""
    normalised_names = {name: to_snake_case(name) for name in header}
    known_names = set(normalised_names.values())
    has_velocity = any(name.startswith(("vel", "speed")) for name in known_names)
    return {
        name
        for name, normalised in normalised_names.items()
        if _EXCLUDED_NAME.fullmatch(normalised)
        or (normalised == "acc" and not has_velocity)  # accuracy, unless it can be an acceleration
        or (normalised.startswith("next_") and normalised.removeprefix("next_") in known_names)
        or (normalised.endswith("_next") and normalised.removesuffix("_next") in known_names)
    }


def is_row_counter_name(name: str) -> bool:
    """Return whether `name` is a usual name of a row counter, or that of an unnamed column."""
    return bool(re.fullmatch(_ROW_COUNTER, to_snake_case(name)))


def is_answer_key_name(name: str) -> bool:
    """Return whether `name` is a usual name of a trial's correct response, such as `corrAns`."""
    return bool(re.fullmatch(_ANSWER_KEY, to_snake_case(name)))


def is_next_observation_name(name: str) -> bool:
    """Return whether `name` is a usual name of the observation after the step, such as `new_obs`."""
    return bool(re.fullmatch(_NEXT_OBSERVATION, to_snake_case(name)))


def is_step_metadata_name(name: str) -> bool:
    """Return whether `name` is a usual name of an end flag or of a policy's output."""
    return bool(re.fullmatch(f"{_END_FLAG}|{_POLICY_OUTPUT}", to_snake_case(name)))


def is_observation_name(name: str) -> bool:
    """Return whether `name` is an element of a logged observation, such as `obs_0` or `obs.position`."""
    return bool(_OBSERVATION_ELEMENT.fullmatch(to_snake_case(name)))


def is_transition_log(header: Collection[str]) -> bool:
    """Return whether `header` has a column that is particular to a reinforcement-learning log."""
    return any(_TRANSITION_NAME.fullmatch(to_snake_case(name)) for name in header)


def has_strong_outcome_word(name: str) -> bool:
    """Return whether `name` presupposes the decision, as `rewardVolume` and `chosen_value` do."""
    is_match = _has_word(name, _STRONG_OUTCOME_WORDS) or _STRONG_OUTCOME_PARTS.search(to_snake_case(name))
    return bool(is_match) and not has_history_word(name)


def has_weak_outcome_word(name: str) -> bool:
    """Return whether `name` has a word for a response or an outcome that inputs' names also have."""
    return _has_word(name, _WEAK_OUTCOME_WORDS) and not has_history_word(name)


def is_offer_name(name: str) -> bool:
    """Return whether every outcome word of `name` can also name an offered amount, as `gain` can."""
    remainder = "_".join(word for word in _split_words(name) if not _OFFER_WORDS.fullmatch(word))
    is_outcome = has_strong_outcome_word(remainder) or has_weak_outcome_word(remainder)
    return _has_word(name, _OFFER_WORDS) and not is_outcome and "." not in name


def has_history_word(name: str) -> bool:
    """Return whether `name` refers to an earlier decision, as `prev_choice` does."""
    return _has_word(name, _HISTORY_WORDS)


def _has_word(name: str, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.fullmatch, _split_words(name)))


def _split_words(name: str) -> list[str]:
    return re.findall("[a-z]+", to_snake_case(name))


def validate_no_action_copies(candidates: Collection[Column], action: Column, rows: RowSelection) -> None:
    """Check that no column of `candidates` is a copy of `action` in the selected `rows`.

    Raises:
        ActionCopyError: A candidate is a one-to-one relabelling of a discrete action, or an affine function
            of a continuous one.
    """
    action_values = action.values[rows]
    sample_indices = np.flatnonzero(~np.isnan(action_values))
    sample_indices = sample_indices[:: max(1, len(sample_indices) // _SCREENING_ROW_COUNT)]
    table_indices = sample_indices if isinstance(rows, slice) else rows[sample_indices]
    is_copy = _is_one_to_one if action.is_categorical else _is_affine
    for column in candidates:
        if column.is_categorical and not action.is_categorical:
            continue
        # The sample rejects nearly every column, which avoids a pass over all rows.
        if is_copy(*_drop_incomplete_pairs(column.values[table_indices], action_values[sample_indices])):
            values, actions = _drop_incomplete_pairs(column.values[rows], action_values)
            if len(values) > 4 and np.ptp(actions) > 0 and np.ptp(values) > 0 and is_copy(values, actions):
                raise ActionCopyError(column.name, action.name)


def _drop_incomplete_pairs(values: Array, actions: Array) -> tuple[Array, Array]:
    is_complete = ~(np.isnan(values) | np.isnan(actions))
    return values[is_complete].astype(np.float64), actions[is_complete].astype(np.float64)


def _is_one_to_one(values: Array, actions: Array) -> bool:
    levels, level_codes = factorize(values)
    labels, label_codes = factorize(actions)
    pair_codes = level_codes * len(labels) + label_codes
    return MAX_ACTIONS >= len(levels) == len(labels) == len(np.unique(pair_codes))


def _is_affine(values: Array, actions: Array) -> bool:
    if len(values) < 2:
        return True
    with np.errstate(all="ignore"):
        x, y = values - values.mean(), actions - actions.mean()
        return bool((1 - _AFFINE_TOLERANCE) * (x @ x) * (y @ y) <= (x @ y) ** 2 < np.inf)
