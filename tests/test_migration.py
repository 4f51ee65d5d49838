"""Results that format 1 stored have reasons as text only."""

import numpy as np
import pytest

import polspace
from polspace.data.column_spec import ColumnSpec
from polspace.identification.rounds import identify_round, pool_rounds
from polspace.inference.codes import ReasonCode
from polspace.inference.config import Settings
from polspace.io.pipeline import load_data
from polspace.results import FeatureResult

PROXY = "it predicts the action, but "
HISTORY = "the decisions and inputs that came before"


@pytest.mark.parametrize(
    ("text", "code", "features"),
    [
        (None, None, ()),
        ("it never varies", "constant", ()),
        ("it never varies between the actions on offer", "constant_across_actions", ()),
        ("a, b and c can stand in for it exactly", "aliased", ("a", "b", "c")),
        (
            "it is all but a function of a, so the data cannot tell which the agent uses",
            "nearly_aliased",
            ("a",),
        ),
        (
            "a fit that its test needs did not converge; merge rare actions, or try --policy gaussian",
            "not_converged",
            (),
        ),
        (
            "the episodes are too short to tell an earlier action from a bias of each episode",
            "short_episodes",
            (),
        ),
        (
            "it changes too rarely to be told apart from differences between episodes "
            "or stretches of the log",
            "not_replicated",
            (),
        ),
        (f"{PROXY}a nonlinear response to the other inputs can account for that", "nonlinear_proxy", ()),
        (f"{PROXY}{HISTORY} can account for that", "history_proxy", ()),
        (
            f"{PROXY}a nonlinear response to a and b, with {HISTORY}, can account for that",
            "nonlinear_and_history_proxy",
            ("a", "b"),
        ),
        (f"{PROXY}too faintly for the sample to rule out curves and history", "unconfirmed_in_sample", ()),
        (
            "it is a function of other inputs, such as a, "
            "so the agent may only compute something like it from those",
            "derived",
            ("a",),
        ),
        ("it is an identifier", "invalid_column", ()),
    ],
)
def test_format_1_reason_gets_its_code(text, code, features):
    feature = FeatureResult.from_dict({"name": "x", "verdict": "not_detected", "reason": text})
    assert (feature.reason_code, feature.reason_features) == (code, features)
    assert (feature.reason is None) == (text is None)


def test_format_1_rounds_pool_to_same_result_as_current_format():
    settings, results, stored_results = Settings(model="auto"), [], []
    for seed in range(2):
        x, noise = np.random.default_rng(seed).normal(size=(2, 1000))
        table = {"x": x, "square": x**2, "fixed": np.ones(1000), "force": x + x**2 + noise}
        results.append(
            identify_round(
                load_data(table, ColumnSpec(action="force", features="x,square,fixed")), settings, 4
            )
        )
        document = results[-1].to_dict()
        for feature in document["features"]:
            del feature["reason_code"], feature["reason_features"], feature["details"]
            if feature["name"] == "square":
                feature["reason"] = (
                    "it is a function of other inputs, such as x, so the agent may only compute something "
                    "like it from those"
                )
        stored_results.append(polspace.Identification.from_dict(document))
    pooled = pool_rounds(stored_results, settings, 4)
    assert pooled == pool_rounds(results, settings, 4)
    assert (pooled["square"].verdict, pooled["square"].reason_code) == ("used", ReasonCode.DERIVED)
