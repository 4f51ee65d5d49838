"""The fitted policy that a result carries."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm

import polspace
from polspace.data.column_spec import ColumnSpec
from polspace.io.pipeline import load_data
from tests.support.agents import simulate_softmax_agent


def test_linear_policy_predicts_like_statsmodels_after_pickling_json_and_restriction():
    inputs, action = simulate_softmax_agent(0, 900, action_count=3)
    dataset = load_data(inputs, ColumnSpec(action=action))
    result = polspace.identify(inputs, action=action, policy="softmax")
    expected = sm.MNLogit(action, sm.add_constant(inputs)).fit(disp=False).predict()
    for restored in (result, pickle.loads(pickle.dumps(result)), type(result).from_dict(result.to_dict())):
        np.testing.assert_allclose(restored.fitted_policy.predict_mean(dataset), expected, atol=1e-5)
    (restricted,) = result.fitted_policy.fit_restricted(dataset, [{dataset.features[0]}])
    expected = sm.MNLogit(action, sm.add_constant(inputs[:, 1:])).fit(disp=False).predict()
    np.testing.assert_allclose(restricted.predict_mean(dataset), expected, atol=1e-5)


def test_neural_result_carries_the_tested_network():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(800, 6)) * 3 + 10
    mean = 50 + 20 * np.abs(inputs[:, 4] - 10)
    action = mean + 5 * rng.normal(size=800)
    dataset = load_data(inputs, ColumnSpec(action=action))
    result = polspace.identify(inputs, action=action, policy="neural")
    residuals = action - pickle.loads(pickle.dumps(result)).fitted_policy.predict_mean(dataset)[:, 0]
    assert residuals.std() < 6
    assert -400 * np.log(2 * np.pi * np.e * np.mean(residuals**2)) == pytest.approx(
        result.log_likelihood, rel=1e-4
    )

    stored_policy = polspace.Identification.from_dict(result.to_dict()).fitted_policy
    with pytest.raises(polspace.InputError, match="fit_restricted"):
        stored_policy.predict_mean(dataset)
    with_input, without_input = stored_policy.fit_restricted(
        dataset, [dataset.features[:4], dataset.features[4:]]
    )
    assert np.std(action - with_input.predict_mean(dataset)[:, 0]) < 6
    assert np.std(action - without_input.predict_mean(dataset)[:, 0]) > 25
