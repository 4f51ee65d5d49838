"""The plot data of a report, compared with the true values for simulated agents."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import polspace
from tests.support.weight_drift import is_drift_detected


def compute_plot_data(log, **options):
    return polspace.identify(log, **options).lazy_plot_data.value


def test_partial_dependence_and_calibration_match_true_policy():
    rng = np.random.default_rng(0)
    cue, other = rng.normal(size=(2, 40_000))
    log = {"cue": 1e9 + 50 * cue, "other": other, "go": 2 * cue + other + rng.logistic(size=40_000) > 0}
    plot_data = compute_plot_data(log, action="go")
    (curve,) = plot_data.responses[0].curves
    (fit,) = plot_data.fits

    def compute_true_response(x):
        return expit(2 * (x[:, None] - 1e9) / 50 + other).mean(axis=1)

    assert plot_data.row_count <= 20_000
    assert curve.y == pytest.approx(compute_true_response(curve.x), abs=0.03)
    assert curve.bin_y == pytest.approx(compute_true_response(curve.bin_x), abs=0.05)
    assert fit.observed == pytest.approx(fit.predicted, abs=0.05)
    assert (fit.accuracy, fit.baseline_accuracy) == pytest.approx(
        (expit(abs(2 * cue + other)).mean(), 0.5), abs=0.02
    )


def test_network_fits_nonlinear_response_and_linear_residuals_show_it():
    rng = np.random.default_rng(1)
    x = rng.normal(size=3000)
    log = {"x": x, "noise": rng.normal(size=3000), "force": 100 + 10 * (x + abs(x)) + rng.normal(size=3000)}
    neural_plot_data = compute_plot_data(log, action="force")
    (curve,) = neural_plot_data.responses[0].curves
    assert curve.y == pytest.approx(100 + 10 * (curve.x + abs(curve.x)), abs=1.0)
    assert neural_plot_data.fits[0].r_squared == pytest.approx(1 - 1 / np.var(log["force"]), abs=0.003)

    (linear_curve,) = compute_plot_data(log, action="force", policy="gaussian").responses[0].curves
    assert np.ptp(np.diff(linear_curve.y)) < 1e-6
    assert linear_curve.bin_y == pytest.approx(
        100 + 10 * (linear_curve.bin_x + abs(linear_curve.bin_x)), abs=1.0
    )


@pytest.mark.parametrize("constant", [True, False])
def test_categorical_response_equals_level_means(constant):
    rng = np.random.default_rng(2)
    means = {"blue": 3.0, "green": -1.0, "red": 7.0}
    colour = rng.choice(list(means), size=900)
    log = {"colour": colour, "force": pd.Series(colour).map(means) + rng.normal(size=900)}
    (response,) = compute_plot_data(log, action="force", constant=constant).responses
    expected = pd.DataFrame(log).groupby("colour").force.mean().to_dict()
    assert dict(zip(response.levels, response.curves[0].y, strict=True)) == pytest.approx(expected)


def test_per_action_response_varies_value_of_each_label():
    rng = np.random.default_rng(3)
    price = rng.uniform(0, 4, size=(3, 9000))
    availability = np.vstack([rng.random(9000) < 0.7, np.ones((2, 9000), bool)])
    utility = np.where(availability, np.array([[0.5], [0], [-0.5]]) - price, -np.inf)
    log = dict(zip("ABC", price, strict=True)) | {"has_a": availability[0]}
    log["buy"] = np.array(list("abc"))[(utility + rng.gumbel(size=price.shape)).argmax(axis=0)]
    options = {"per_action": {"price": {"a": "A", "b": "B", "c": "C"}}, "available": {"a": "has_a"}}
    (response,) = compute_plot_data(log, action="buy", **options).responses
    assert [curve.name for curve in response.curves] == list("abc")
    for label_index, curve in enumerate(response.curves):
        varied_utility = utility[:, availability[label_index]]
        varied_utility[label_index] = 0.5 - 0.5 * label_index - curve.x[8]
        assert curve.y[8] == pytest.approx(softmax(varied_utility, axis=0)[label_index].mean(), abs=0.04)


def test_drift_is_detected_only_for_changing_weight():
    rng = np.random.default_rng(4)
    drifting, steady = rng.normal(size=(2, 8000))
    true_weights = np.linspace(0, 2, 8000)
    log = {
        "drifting": drifting,
        "steady": steady,
        "force": true_weights * drifting + steady + rng.normal(size=8000),
    }
    drift = compute_plot_data(log | {"day": np.arange(8000) // 100}, action="force", episode="day").drift
    assert (drift.feature_names, drift.drifts, drift.x_label) == (
        ["drifting", "steady"],
        [True, False],
        "episode",
    )
    assert drift.multipliers[0] == pytest.approx(true_weights.reshape(8, -1).mean(axis=1), abs=0.12)


@pytest.mark.parametrize("agent", ["steady", "wandering"])
def test_drift_test_controls_false_positive_rate(agent):
    assert sum(is_drift_detected(agent, 2000, (1, run)) for run in range(40)) <= 4


def test_collinearity_equals_absolute_correlation():
    rng = np.random.default_rng(5)
    a, b, c = rng.normal(size=(3, 500))
    inputs = {"a": a, "near": 0.3 * b - a, "c": c}
    collinearity = compute_plot_data(
        inputs | {"force": a + rng.normal(size=500)}, action="force"
    ).collinearity
    assert collinearity.correlations == pytest.approx(abs(np.corrcoef(list(inputs.values()))))
