"""Public data sets, compared with independent fits. They are read from the directory $POLSPACE_DATA."""

import os
from pathlib import Path

import pytest

from tests.support.real_data import (
    PLACEBO_SOURCE_COLUMNS,
    is_placebo_detected,
    load_reference,
    run_identify_command,
)

DATA_DIRECTORY = os.environ.get("POLSPACE_DATA")
pytestmark = pytest.mark.skipif(not DATA_DIRECTORY, reason="POLSPACE_DATA is not set")
REFERENCE_PATHS = (
    sorted(str(path.relative_to(DATA_DIRECTORY)) for path in Path(DATA_DIRECTORY).glob("*/reference*.json"))
    if DATA_DIRECTORY
    else []
)


def test_data_directory_contains_every_dataset():
    assert {Path(path).parent.name for path in REFERENCE_PATHS} >= set(PLACEBO_SOURCE_COLUMNS)


@pytest.mark.parametrize("reference_path", REFERENCE_PATHS)
def test_statistics_match_reference(reference_path):
    path, reference, _ = load_reference(reference_path)
    result = run_identify_command(path, *reference["args"])
    results, expected_results = result.get("results", {"": result}), reference.get("results", {"": reference})
    assert results.keys() == expected_results.keys()
    for subject, expected in expected_results.items():
        actual = results[subject]
        assert actual["log_likelihood"] == pytest.approx(expected["log_likelihood"], rel=1e-5)
        assert all(
            actual[key] == expected[key] for key in ("decisions", "dropped", "episodes") if key in expected
        )
        # The references are rounded to five decimals.
        assert {
            feature["name"]: (feature["statistic"], feature["dof"]) for feature in actual["features"]
        } == {
            name: (pytest.approx(feature["statistic"], rel=1e-5, abs=6e-6), feature["dof"])
            for name, feature in expected["features"].items()
        }


@pytest.mark.parametrize(
    ("dataset_name", "known_features"),
    [
        ("rat", {"s1", "s2", "s_avg", "c"}),
        ("gambles", {"gain", "loss", "cert"}),
        ("swissmetro", {"time", "cost", "headway", "GA"}),
        ("cartpole", {"cart_position", "pole_angle", "pole_angular_velocity"}),
        ("pendulum", {"cos_theta", "sin_theta", "angular_velocity"}),
    ],
)
def test_default_test_detects_known_features(dataset_name, known_features):
    path, _, arguments = load_reference(f"{dataset_name}/reference.json")
    assert set(run_identify_command(path, *arguments)["used"]) >= known_features


def test_nearly_collinear_feature_is_detected_or_reported_as_masked():
    """The other features explain over 98% of cart_velocity's variance, so its verdict depends on the seed."""
    path, _, arguments = load_reference("cartpole/reference.json")
    velocity = run_identify_command(path, *arguments)["features"][1]
    assert velocity["name"] == "cart_velocity"
    assert velocity["verdict"] == "used" or "pole_angular_velocity" in velocity["masked_by"]
    assert velocity["effect_interval"][1] > 0.2
    assert "cart_velocity" in run_identify_command(path, *arguments, "--policy", "softmax")["used"]


def test_placebo_false_positive_rate_is_at_most_alpha():
    detections = [
        is_placebo_detected(name, seed)
        for name in PLACEBO_SOURCE_COLUMNS
        for seed in range(4 if name == "swissmetro" else 14)
    ]
    assert sum(detections) <= 0.05 * len(detections)
