"""The output of a result: its JSON document, text, notebook table and summary of subjects."""

import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import polspace
from polspace.demo import run_demo
from tests.support.agents import make_table, simulate_softmax_agent


@pytest.fixture(scope="module")
def table():
    inputs, action = simulate_softmax_agent(0, 1800, action_count=2)
    return make_table(inputs, np.array(["left", "right"])[action])


def test_to_dict_has_documented_fields(table):
    document = polspace.identify(table, action="action").to_dict()
    assert json.loads(json.dumps(document, allow_nan=False)) == document
    keys = "policy", "rule", "test", "alpha", "used", "sets", "complete"
    assert {key: document[key] for key in keys} == {
        "policy": "softmax", "rule": "simplified", "test": "robust", "alpha": 0.05,
        "used": ["x0", "x1"], "sets": None, "complete": True,
    }  # fmt: skip
    assert document["actions"] == {label: (table["action"] == label).sum() for label in ("left", "right")}
    assert list(document["features"][0]) == [
        "name", "verdict", "reason", "statistic", "dof", "p_value", "p_adjusted", "effect",
        "effect_interval", "masked_by",
        "reason_code", "reason_features", "details",
    ]  # fmt: skip
    assert list(document["weights"][1].items())[:3] == [
        ("feature", "x0"),
        ("column", "x0"),
        ("action", "right"),
    ]


def test_robust_test_has_wilks_statistics_and_no_smaller_p_values(table):
    robust, wilks = (polspace.identify(table, action="action", test=test) for test in ("robust", "wilks"))
    assert [feature.statistic for feature in robust.features] == [
        feature.statistic for feature in wilks.features
    ]
    assert all(
        robust_feature.p_value >= wilks_feature.p_value
        for robust_feature, wilks_feature in zip(robust.features, wilks.features, strict=True)
    )


def test_text_output_starts_with_verdict_and_explains_terms(table):
    text = str(polspace.identify(table | {"fixed": np.ones(1800)}, action="action"))
    assert text.startswith("The agent uses x0 and x1.\n")
    for phrase in (
        "not detected",
        "fixed: it never varies.",
        "change in choice probability",
        "1,800 decisions",
    ):
        assert phrase in text


def test_feature_names_are_escaped_in_text_and_html(table):
    result = polspace.identify(table | {"<b>\x1b[31m": np.arange(1800.0) % 7}, action="action")
    assert "<b>\\x1b[31m" in str(result)
    assert "<td>&lt;b&gt;" in result._repr_html_()
    assert "<b>" not in result._repr_html_()


def test_subjects_are_identified_separately_and_summarized(table):
    subject = np.repeat(["ann", "bob", "cy"], 600)
    subject_table = table | {"subject": subject, "action": np.where(subject == "cy", "left", table["action"])}
    progress_calls = []
    combined_result = polspace.identify(
        subject_table, action="action", by="subject", progress=lambda *counts: progress_calls.append(counts)
    )
    single_result = polspace.identify(
        {name: column[600:1200] for name, column in table.items()}, action="action"
    )
    assert combined_result.results["bob"].features == single_result.features
    assert (combined_result.used, list(combined_result.summary.skipped), progress_calls[-1]) == (
        ["x0", "x1"],
        ["cy"],
        (3, 3),
    )
    assert combined_result.summary.features[0].p_adjusted == pytest.approx(4 * stats.binom.sf(1, 2, 0.05))
    assert combined_result.to_dict()["results"]["bob"] == combined_result.results["bob"].to_dict()
    assert "Skipped cy" in str(combined_result)


@pytest.mark.parametrize("option", [{"alpha": 5}, {"alpha": float("nan")}, {"rule": "all"}, {"max_fits": 0}])
def test_invalid_settings_raise_input_error(table, option):
    with pytest.raises(polspace.InputError, match=next(iter(option))):
        polspace.identify(table, action="action", **option)


def test_demo_detects_used_features(tmp_path):
    assert run_demo(tmp_path / "demo.html").to_dict()["used"] == ["cue_0", "cue_1", "cue_3", "cue_5"]
    assert "<h1>The agent uses cue_0, cue_1, cue_3 and cue_5.</h1>" in (tmp_path / "demo.html").read_text()


def test_identify_on_array_imports_no_large_library():
    script = """
import sys, numpy as np, polspace
inputs = np.random.default_rng(0).normal(size=(200, 3))
print(polspace.identify(inputs[:, :2], action=inputs.sum(axis=1)).used)
print(sorted({"duckdb", "pandas", "scipy.stats", "click", "rich"} & set(sys.modules)))
"""
    stdout = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert stdout.splitlines() == ["['x0', 'x1']", "[]"]


@pytest.mark.parametrize("lapse_rate", [0.25, 0.02, 0.0])
def test_indicator_effect_equals_probability_difference_times_std(lapse_rate):
    rng = np.random.default_rng(0)
    cue = rng.integers(2, size=4000)
    table = {"cue": cue, "noise": rng.normal(size=4000), "action": cue ^ (rng.random(4000) < lapse_rate)}
    result = polspace.identify(table, action="action", features=["cue", "noise"])
    assert result["cue"].effect == pytest.approx((1 - 2 * lapse_rate) * cue.std(), abs=0.02)


def test_notes_report_outlier_and_collinear_features():
    rng = np.random.default_rng(0)
    outlier, first, perturbation = rng.normal(size=(3, 1000))
    action = outlier + perturbation + rng.normal(size=1000)
    outlier[0] = -9999
    table = {"outlier": outlier, "first": first, "copy": first + 0.1 * perturbation, "action": action}
    notes = " ".join(polspace.identify(table, action="action", policy="gaussian").notes)
    assert "outlier, -9999, is an outlier that outweighs" in notes
    assert "first and copy are each almost a linear function" in notes


def test_derived_per_action_feature_works_with_half_integer_labels():
    rng = np.random.default_rng(0)
    fare, free = rng.normal(size=500), rng.integers(2, size=500)
    choice = (fare * (1 - free) + rng.logistic(size=500) < 0) - 0.5
    table = {"fare": fare, "free": free, "corrAns": fare < 0, "choice": choice}
    result = polspace.identify(table, action="choice")
    assert (len(result.actions), [feature.name for feature in result.features]) == (2, ["fare", "free"])
    derived = polspace.identify(
        table, action="choice", derive={"paid": "fare * (1 - free)"}, per_action={"price": {0.5: "paid"}}
    )
    precomputed = polspace.identify(
        table | {"paid": fare * (1 - free)}, action="choice", per_action={"price": {0.5: "paid"}}
    )
    assert derived.features == precomputed.features


def test_result_supports_membership_and_iteration_by_feature_name(table):
    result = polspace.identify(table, action="action")
    assert list(result) == [name for name in table if name != "action"]
    assert "x0" in result
    assert "absent" not in result
    with pytest.raises(KeyError, match="absent"):
        result["absent"]


def test_results_by_subject_support_membership_and_iteration_by_subject(table):
    result = polspace.identify(table | {"subject": np.repeat(["a", "b"], 900)}, action="action", by="subject")
    assert list(result) == ["a", "b"]
    assert "a" in result
    assert "c" not in result
    assert result["b"] is result.results["b"]


def test_from_dict_restores_identification_and_probe(table):
    identification = polspace.identify(table, action="action")
    rounds = [{"config": [0.5], "episodes": 1, "used": ["x0"], "targets": ["x0", "x1"]}]
    document = identification.to_dict() | {"rounds": rounds, "retrainings": 0}
    assert polspace.Identification.from_dict(identification.to_dict()) == identification
    for result_class in (polspace.Probe, polspace.Identification):
        probe = result_class.from_dict(json.loads(json.dumps(document)))
        assert isinstance(probe, polspace.Probe)
        assert probe.rounds[0].config == [0.5]
        assert probe.to_dict() == document
