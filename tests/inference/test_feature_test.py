"""A test from outside the package gets the built-in corrections, verdicts, subjects and reports."""

import json

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

import polspace
from polspace.data import chunked
from polspace.inference.config import TESTS


class CorrelationTest:
    name = "correlation"

    def run(self, data, features, *, rng):
        action = data.get_action_matrix()[:, -1]
        fits = {
            feature.name: stats.pearsonr(data.get_feature_matrix(feature)[:, 0], action)
            for feature in features
        }
        return polspace.FeatureTestResults(
            p_values={name: fit.pvalue for name, fit in fits.items()},
            details={name: {"correlation": fit.statistic} for name, fit in fits.items()},
        )


class FixedResultsTest:
    def __init__(self, results):
        self.results = results

    def run(self, data, features, *, rng):
        return self.results


class FirstColumnPolicy:
    def predict_mean(self, data):
        return data.get_feature_matrix(data.features[0])


@pytest.fixture(scope="module")
def table():
    x0, x1, x2, noise = np.random.default_rng(0).normal(size=(4, 1200))
    return {"x0": x0, "x1": x1, "x2": x2, "force": x0 + 0.4 * x1 + noise}


@pytest.mark.parametrize(("correction", "method"), [("holm", "holm"), ("fdr", "fdr_bh")])
def test_external_p_values_are_corrected_and_reported(table, tmp_path, correction, method):
    report = tmp_path / "report.html"
    result = polspace.identify(
        table, action="force", test=CorrelationTest(), correction=correction, report=report
    )
    fits = [stats.pearsonr(table[name], table["force"]) for name in result]
    expected = multipletests([fit.pvalue for fit in fits], method=method)[1]
    np.testing.assert_allclose([feature.p_adjusted for feature in result.features], expected)
    assert (result.used, result.test, result.policy) == (["x0", "x1"], "correlation", "none")
    assert result["x0"].details == {"correlation": pytest.approx(fits[0].statistic)}
    assert (
        polspace.Identification.from_dict(json.loads(json.dumps(result.to_dict(), allow_nan=False))) == result
    )
    for text in (str(result), result._repr_html_(), report.read_text()):
        assert "Test: correlation." in text
        assert "likelihood" not in text


def test_external_test_runs_per_subject(table, tmp_path):
    table = table | {"subject": np.arange(1200) // 300}
    result = polspace.identify(
        table, action="force", by="subject", test=CorrelationTest(), report=tmp_path / "r.html"
    )
    assert result.used == ["x0", "x1"]
    assert result.summary.features[0].p_adjusted == pytest.approx(3 * 0.05**4)
    assert "Test: correlation." in str(result)


def test_external_effects_reasons_and_policy_reach_the_result(table):
    results = polspace.FeatureTestResults(
        p_values={"x0": 1e-4, "x1": np.nan},
        compute_effects=lambda alpha: {"x0": polspace.Effect(1.0, alpha, 2.0)},
        reasons={"x1": polspace.Reason(polspace.ReasonCode.OTHER, text="it was not randomised")},
        fitted_policy=FirstColumnPolicy(),
    )
    result = polspace.identify(table, action="force", test=FixedResultsTest(results), alpha=0.01)
    assert [feature.verdict for feature in result.features] == ["used", "not_testable", "not_testable"]
    assert (result["x0"].p_adjusted, result["x0"].effect_interval) == (1e-4, (0.01, 2.0))
    assert (result["x1"].reason, result["x2"].reason_code) == ("it was not randomised", "other")
    assert (result.test, result.policy) == ("FixedResultsTest", "FirstColumnPolicy")
    assert "response of force to x0" in result.plot()


def test_external_test_gets_the_sample_of_a_long_log(table, monkeypatch):
    monkeypatch.setattr(chunked, "MAX_ROW_COUNT", 1000)
    result = polspace.identify(table, action="force", test=CorrelationTest())
    assert result.decisions == 1200
    assert "the test ran on a sample of 240 of the 1,200 decisions" in result.notes[-1]


def test_registered_test_is_selected_by_name(table, monkeypatch):
    monkeypatch.setitem(TESTS, "correlation", f"{__name__}:CorrelationTest")
    expected = polspace.identify(table, action="force", test=CorrelationTest())
    assert polspace.identify(table, action="force", test="correlation") == expected


def test_external_test_selects_the_features_of_a_clone(table):
    assert polspace.clone(table, action="force", test=CorrelationTest()).features == ["x0", "x1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": CorrelationTest}, "needs an instance"),
        ({"test": object()}, "There is no test"),
        ({"test": CorrelationTest(), "rule": "combinatorial"}, "cannot test subsets"),
        ({"test": CorrelationTest(), "policy": "neural"}, "fits its own model"),
        ({"test": FixedResultsTest([0.1, 0.2, 0.3])}, "must return FeatureTestResults"),
        ({"test": FixedResultsTest(polspace.FeatureTestResults({"x0": -1.0}))}, "from 0 to 1"),
        ({"test": FixedResultsTest(polspace.FeatureTestResults({"y": 0.5}))}, "not a tested feature"),
    ],
)
def test_invalid_external_test_raises_input_error(table, options, message):
    with pytest.raises(polspace.InputError, match=message):
        polspace.identify(table, action="force", **options)
