"""The text of each reason code."""

from polspace.inference.codes import Reason, ReasonCode
from polspace.report.formatting import join_names

_PROXY = "it predicts the action, but is not significant after adjustment for"
_NONLINEAR_TERMS = "nonlinear terms in {features}"
_HISTORY_TERMS = "earlier actions and inputs"
_TEMPLATES = {
    ReasonCode.NO_DATA: "there are no decisions yet",
    ReasonCode.INVALID_COLUMN: "its column cannot be an input",
    ReasonCode.CONSTANT: "it never varies",
    ReasonCode.CONSTANT_ACROSS_ACTIONS: "it never varies between the available actions",
    ReasonCode.ALIASED: "it is exactly collinear with {features}",
    ReasonCode.NEARLY_ALIASED: (
        "it is almost a function of {features}, so the data cannot tell which the agent uses"
    ),
    ReasonCode.NOT_CONVERGED: (
        "a fit that its test needs did not converge; merge rare actions, or try `policy='gaussian'`"
    ),
    ReasonCode.SHORT_EPISODES: (
        "the episodes are too short to distinguish a lag of the action from a per-episode bias"
    ),
    ReasonCode.NOT_REPLICATED: (
        "it changes too rarely, so it is confounded with differences between episodes or blocks of the log"
    ),
    ReasonCode.NONLINEAR_PROXY: f"{_PROXY} {_NONLINEAR_TERMS}",
    ReasonCode.HISTORY_PROXY: f"{_PROXY} {_HISTORY_TERMS}",
    ReasonCode.NONLINEAR_AND_HISTORY_PROXY: f"{_PROXY} {_NONLINEAR_TERMS}, and for {_HISTORY_TERMS}",
    ReasonCode.UNCONFIRMED_IN_SAMPLE: (
        "it predicts the action, but too weakly to be confirmed in the sample that adjusts for nuisance terms"
    ),
    ReasonCode.DERIVED: (
        "it is a function of other inputs, such as {features}, so it may be a proxy for a value that the "
        "agent computes from those"
    ),
    ReasonCode.OTHER: "the test returned no p-value for it",
}


def format_reason(reason: Reason) -> str:
    """Return a clause about the feature, without a capital letter or a full stop."""
    features = join_names(reason.features) or "the other inputs"
    return reason.text or _TEMPLATES[reason.code].format(features=features)
