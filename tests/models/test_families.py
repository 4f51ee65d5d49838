"""The built-in families against SciPy and the fast kernels, and users' families against statsmodels."""

import json
import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import polspace
from polspace.data import chunked
from polspace.data.column_spec import ColumnSpec
from polspace.io.pipeline import load_data
from polspace.models.families import FAMILIES, CategoricalFamily, GaussianFamily
from polspace.models.families.categorical import build_logits
from polspace.models.multinomial_likelihood import SoftmaxLikelihood


class PoissonFamily:
    name = "poisson"

    def compute_mean(self, predictor):
        return np.exp(predictor)

    def compute_log_likelihood(self, predictor, action):
        return (action * predictor - np.exp(predictor) - special.gammaln(action + 1)).sum(axis=1)

    def compute_derivatives(self, predictor, action):
        return action - np.exp(predictor), np.exp(predictor)


class OrdinalFamily:
    """Proportional odds for the levels 0, 1, …, with logit P(action > k) = predictor[k]."""

    name = "ordinal"

    def build_predictor_layout(self, action):
        exceedance = (action > np.arange(action.max())).mean(axis=0)
        return polspace.PredictorLayout(special.logit(exceedance), np.ones((1, len(exceedance))))

    def compute_mean(self, predictor):
        return special.expit(predictor).sum(axis=1, keepdims=True)

    def compute_log_likelihood(self, predictor, action):
        probabilities = -np.diff(special.expit(predictor), axis=1, prepend=1, append=0)
        return np.log(np.take_along_axis(probabilities, action.astype(int), axis=1)[:, 0])

    def compute_derivatives(self, predictor, action):
        exceedance, threshold_count = special.expit(predictor), predictor.shape[1]
        probabilities = -np.diff(exceedance, axis=1, prepend=1, append=0)
        signs = -np.diff(np.eye(threshold_count), axis=0, prepend=0, append=0)
        jacobian = signs * (exceedance * (1 - exceedance))[:, None]
        scores = jacobian / probabilities[..., None]
        return scores[np.arange(len(action)), action[:, 0].astype(int)], scores.mT @ jacobian


def simulate_counts(seed, row_count=1500, intercept=0.5):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(row_count, 3)) * [1, 10, 1] + [0, 5, 0]
    return inputs, rng.poisson(np.exp(intercept + inputs @ [0.4, 0.015, 0.0]))


def fit_poisson(inputs, action):
    return sm.GLM(action, sm.add_constant(inputs), sm.families.Poisson()).fit(tol=1e-12)


def test_categorical_family_agrees_with_scipy_and_the_batched_kernel():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(200, 3))
    weights = rng.normal(size=(3, 3))
    labels = rng.integers(4, size=200)
    action = np.eye(4)[labels]
    available = (rng.random((200, 4)) < 0.7) | (action == 1)
    logits, family = build_logits(inputs @ weights.T, available), CategoricalFamily()
    log_likelihood = family.compute_log_likelihood(logits, action)
    gradient, information = family.compute_derivatives(logits, action)
    np.testing.assert_allclose(log_likelihood, special.log_softmax(logits, axis=1)[action == 1], atol=1e-12)

    kernel = SoftmaxLikelihood(inputs.T, np.zeros((3, 0, 200)), np.where(available.T, 0, -np.inf), labels)
    kernel_value, kernel_gradient, kernel_information = kernel.compute_derivatives(weights.ravel())
    expected_information = np.einsum("nab,ni,nj->aibj", information[:, 1:, 1:], inputs, inputs).reshape(9, 9)
    assert kernel_value == pytest.approx(log_likelihood.sum())
    np.testing.assert_allclose(kernel_gradient, (gradient[:, 1:].T @ inputs).ravel())
    np.testing.assert_allclose(kernel_information, expected_information, atol=1e-10)


def test_gaussian_family_agrees_with_scipy():
    predictor, action = np.random.default_rng(0).normal(size=(2, 100, 2))
    residuals = action - predictor
    expected = stats.multivariate_normal(cov=residuals.T @ residuals / 100).logpdf(residuals)
    np.testing.assert_allclose(GaussianFamily().compute_log_likelihood(predictor, action), expected)


def test_generic_fit_of_the_gaussian_family_agrees_with_the_closed_form():
    class GenericGaussianFamily(GaussianFamily):
        """A subclass is fitted by Newton's method."""

    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(400, 3))
    action = inputs @ [[1, 0], [0.2, 0.3], [0, 0]] + rng.normal(size=(400, 2)) @ [[1, 0.5], [0, 1]]
    table = {f"x{index}": inputs[:, index] for index in range(3)} | {"a": action[:, 0], "b": action[:, 1]}
    generic, expected = (
        polspace.identify(table, action="a,b", policy=policy, test="wilks")
        for policy in (GenericGaussianFamily(), GaussianFamily())
    )
    assert generic.log_likelihood == pytest.approx(expected.log_likelihood)
    for name in expected:
        assert generic[name].statistic == pytest.approx(expected[name].statistic, abs=1e-6)
        assert generic[name].dof == expected[name].dof
        assert generic[name].effect == pytest.approx(expected[name].effect, abs=1e-6)


@pytest.mark.parametrize("intercept", [-2.0, 0.5, 9.0])
def test_poisson_likelihood_ratios_and_weights_equal_statsmodels(intercept):
    inputs, action = simulate_counts(0, intercept=intercept)
    result = polspace.identify(inputs, action=action, policy=PoissonFamily(), test="wilks")
    expected = fit_poisson(inputs, action)
    assert result.log_likelihood == pytest.approx(expected.llf)
    for index, feature in enumerate(result.features):
        ratio = 2 * (expected.llf - fit_poisson(np.delete(inputs, index, axis=1), action).llf)
        assert feature.statistic == pytest.approx(ratio, rel=1e-6, abs=1e-5)
        slope = expected.params[1 + index] * action.mean()
        assert feature.effect == pytest.approx(abs(slope) * inputs[:, index].std() / action.std(), rel=1e-4)
    np.testing.assert_allclose([weight.weight for weight in result.weights], expected.params, atol=1e-6)
    np.testing.assert_allclose([weight.error for weight in result.weights], expected.bse, rtol=1e-4)
    predicted = result.fitted_policy.predict_mean(
        load_data(inputs, ColumnSpec(action=action, policy="gaussian"))
    )
    np.testing.assert_allclose(predicted[:, 0], expected.fittedvalues, rtol=1e-6)


def test_ordinal_likelihood_ratios_equal_statsmodels():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(600, 3))
    action = np.digitize(inputs @ [1.0, 0.5, 0.0] + rng.logistic(size=600), [-1, 0, 1.5])

    def compute_maximum(columns):
        return OrderedModel(action, columns, distr="logit").fit(method="newton", disp=False).llf

    full_log_likelihood = compute_maximum(inputs)
    result = polspace.identify(inputs, action=action, policy=OrdinalFamily(), test="wilks")
    for index, feature in enumerate(result.features):
        expected = 2 * (full_log_likelihood - compute_maximum(np.delete(inputs, index, axis=1)))
        assert (feature.statistic, feature.dof) == (pytest.approx(expected, abs=1e-5), 1)
    default_result = polspace.identify(inputs, action=action, policy=OrdinalFamily())
    assert default_result.used == ["x0", "x1"]
    assert "drift of x0" in default_result.plot()


def test_custom_family_appears_in_text_json_and_report(tmp_path):
    inputs, action = simulate_counts(1)
    result = polspace.identify(inputs, action=action, policy=PoissonFamily(), report=tmp_path / "report.html")
    document = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (document["policy"], document["test"], document["used"]) == ("poisson", "robust", ["x0", "x1"])
    assert "Linear poisson policy" in str(result)
    assert "poisson family" in (tmp_path / "report.html").read_text()
    assert pickle.loads(pickle.dumps(result)) == polspace.Identification.from_dict(document) == result
    with pytest.raises(polspace.InputError, match="softmax or Gaussian"):
        polspace.clone(inputs, action=action, policy=PoissonFamily())


def test_registered_family_is_selected_by_name_and_restored_from_json(monkeypatch):
    monkeypatch.setitem(FAMILIES, "poisson", PoissonFamily())
    inputs, action = simulate_counts(1)
    result = polspace.identify(inputs, action=action, policy="poisson", rule="combinatorial")
    assert result.sets == [["x0", "x1"]]
    assert polspace.Identification.from_dict(result.to_dict()).fitted_policy == result.fitted_policy


def test_default_test_holds_its_level_under_overdispersion_and_a_proxy():
    false_counts = {"wilks": 0, "robust": 0}
    for seed in range(30):
        rng = np.random.default_rng(seed)
        cue, noise, unused = rng.normal(size=(3, 800))
        episode = np.arange(800) // 20
        rate = np.exp(1 + 0.5 * cue - 0.2 * cue**2 + 0.4 * rng.normal(size=40)[episode]) * rng.gamma(
            2, 0.5, 800
        )
        table = {"cue": cue, "proxy": cue**2 + noise, "unused": unused, "count": rng.poisson(rate)}
        for test in false_counts:
            result = polspace.identify(
                table, action="count", episode=episode, policy=PoissonFamily(), test=test
            )
            assert "cue" in result.used
            false_counts[test] += result.used != ["cue"]
    assert false_counts["wilks"] > 20
    assert false_counts["robust"] <= stats.binom.isf(0.01, 30, 0.05)


def test_custom_family_handles_separation_and_aliased_features():
    inputs, action = simulate_counts(2)
    is_blocked = np.arange(len(action)) % 7 == 0
    table = {
        "x": inputs[:, 0],
        "copy": 2 * inputs[:, 0],
        "blocked": is_blocked,
        "count": action * ~is_blocked,
    }
    result = polspace.identify(
        table, action="count", features="x,copy,blocked", policy=PoissonFamily(), test="wilks"
    )
    supremum = fit_poisson(inputs[~is_blocked, :1], action[~is_blocked]).llf
    expected = 2 * (supremum - fit_poisson(inputs[:, :1], table["count"]).llf)
    assert result["blocked"].statistic == pytest.approx(expected, rel=1e-6)
    assert result["x"].reason_code == polspace.ReasonCode.ALIASED
    assert any("weights are infinite" in note for note in result.notes)


@pytest.mark.parametrize("test", ["wilks", "robust"])
def test_custom_family_gives_the_same_ratios_on_a_chunked_log(monkeypatch, test):
    inputs, action = simulate_counts(3, row_count=9000)
    options = {"action": action, "episode": np.arange(9000) // 30, "policy": PoissonFamily(), "test": test}
    expected = polspace.identify(inputs, **options)
    monkeypatch.setattr(chunked, "MAX_ROW_COUNT", 8000)
    monkeypatch.setattr(chunked, "CHUNK_CELL_COUNT", 20_000)
    result = polspace.identify(inputs, **options)
    assert result.used == expected.used == ["x0", "x1"]
    for name in expected:
        assert result[name].statistic == pytest.approx(expected[name].statistic, abs=1e-6)
        assert result[name].effect_interval == pytest.approx(expected[name].effect_interval, rel=0.05)


def test_invalid_family_or_action_raises_input_error():
    class WrongShapeFamily(PoissonFamily):
        def compute_derivatives(self, predictor, action):
            return tuple(array.T for array in super().compute_derivatives(predictor, action))

    inputs, action = simulate_counts(0)
    for policy, values, message in [
        (PoissonFamily, action, "needs an instance"),
        (object(), action, "lacks name, compute_mean"),
        (WrongShapeFamily(), action, "must return a gradient of shape"),
        (PoissonFamily(), action - 1, "support"),
    ]:
        with pytest.raises(polspace.InputError, match=message):
            polspace.identify(inputs, action=values, policy=policy)
