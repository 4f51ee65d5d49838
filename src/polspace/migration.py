"""Migration of results that an earlier release stored, in a study or as JSON."""

import re
from collections.abc import Mapping
from typing import Any

from polspace.inference.codes import Reason, ReasonCode
from polspace.report.reasons import format_reason

_NONLINEAR = "it predicts the action, but a nonlinear response to (?:the other inputs|(?P<features>.+))"
_HISTORY = "the decisions and inputs that came before"
_FORMAT_1_PATTERNS = {
    ReasonCode.NO_DATA: "there are no decisions yet",
    ReasonCode.CONSTANT: "it never varies",
    ReasonCode.CONSTANT_ACROSS_ACTIONS: "it never varies between the actions on offer",
    ReasonCode.ALIASED: "(?P<features>.+) can stand in for it exactly",
    ReasonCode.NEARLY_ALIASED: "it is all but a function of (?P<features>.+), so the data cannot tell .*",
    ReasonCode.NOT_CONVERGED: "a fit that its test needs did not converge.*",
    ReasonCode.SHORT_EPISODES: "the episodes are too short to tell .*",
    ReasonCode.NOT_REPLICATED: "it changes too rarely to be told apart .*",
    ReasonCode.NONLINEAR_AND_HISTORY_PROXY: f"{_NONLINEAR}, with {_HISTORY}, can account for that",
    ReasonCode.NONLINEAR_PROXY: f"{_NONLINEAR} can account for that",
    ReasonCode.HISTORY_PROXY: f"it predicts the action, but {_HISTORY} can account for that",
    ReasonCode.UNCONFIRMED_IN_SAMPLE: "it predicts the action, but too faintly for the sample .*",
    ReasonCode.DERIVED: "it is a function of other inputs, such as (?P<features>.+), so the agent .*",
}
"""The exact wording of format 1, in order of precedence. It must not follow changes to `report.reasons`."""


def migrate_feature(document: Mapping[str, Any]) -> Mapping[str, Any]:
    """Add `reason_code` and `reason_features` to an entry of `features` that has only the text `reason`."""
    if "reason_code" in document:
        return document
    if not (text := document.get("reason")):
        return {**document, "reason_code": None}
    reason = _parse_reason(text)
    reason_fields = {
        "reason": format_reason(reason),
        "reason_code": reason.code,
        "reason_features": reason.features,
    }
    return {**document, **reason_fields}


def _parse_reason(text: str) -> Reason:
    """Recover the code and the feature names from the text of format 1."""
    for code, pattern in _FORMAT_1_PATTERNS.items():
        if match := re.fullmatch(pattern, text, re.DOTALL):
            # The names were joined as in "a, b and c".
            leading_names, _, last_name = (match.groupdict().get("features") or "").rpartition(" and ")
            return Reason(code, tuple(filter(None, [*leading_names.split(", "), last_name])))
    # The remaining reasons of format 1 came from the encoding of a column.
    return Reason(ReasonCode.INVALID_COLUMN, text=text)
