"""Cloned policies, compared with known agents and scikit-learn, and their saved files."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.signal import lfilter
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import polspace

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


def generate_mixed_log(row_count=3000, seed=0):
    """Return a log, the true probabilities of `gear` (3, row_count), and the true mean of `brake`."""
    rng = np.random.default_rng(seed)
    log = pd.DataFrame(
        {
            "speed": 1e6 + 100 * rng.normal(size=row_count),
            "light": rng.choice(["green", "red", "a=b"], row_count),
            "wet": rng.random(row_count) < 0.3,
            "noise": rng.normal(size=row_count),
        }
    )
    scaled_speed, is_red = (log.speed - 1e6) / 100, log.light == "red"
    probabilities = softmax([0 * scaled_speed, scaled_speed - 2 * is_red, 1.0 * log.wet - 0.5], axis=0)
    log["gear"] = np.array(["down", "hold", "up"])[
        (probabilities / rng.exponential(size=probabilities.shape)).argmax(axis=0)
    ]
    mean = 50 + 3 * scaled_speed + 2 * is_red
    log["brake"] = mean + 0.5 * rng.normal(size=row_count)
    return log, probabilities, mean.to_numpy()


def test_clone_matches_agent_and_survives_save_and_load(tmp_path):
    log, probabilities, mean = generate_mixed_log(20_000)
    result = polspace.clone(log, action=["brake", "gear"], out=tmp_path / "p.json")
    loaded_policy = polspace.load_policy(tmp_path / "p.json")
    assert result.features == loaded_policy.inputs == ["speed", "light", "wet"]
    predicted = loaded_policy.probabilities(log)["gear"]
    assert np.array([predicted[label] for label in ("down", "hold", "up")]) == pytest.approx(
        probabilities, abs=0.04
    )
    assert loaded_policy.predict(log)["brake"] == pytest.approx(mean, abs=0.05)
    sampled = loaded_policy.sample(log, 1)
    assert np.std(sampled["brake"] - mean) == pytest.approx(0.5, rel=0.03)
    assert np.mean(sampled["gear"] == "up") == pytest.approx(probabilities[2].mean(), abs=0.015)

    head, expected = log[:50], result.policy.predict(log[:50])
    for table in (head[head.columns[::-1]], pl.from_pandas(head), pa.table(head), head.to_dict("list")):
        np.testing.assert_equal(loaded_policy.predict(table), expected)
    assert loaded_policy.predict(head.iloc[3].to_dict()) == {
        "gear": expected["gear"][3],
        "brake": pytest.approx(expected["brake"][3]),
    }


def test_shrinkage_matches_ridge_under_separation():
    rng = np.random.default_rng(1)
    inputs = rng.normal(size=(120, 4))
    inputs = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
    action = inputs @ [1.0, -0.5, 0.3, 0.0] > 0
    slopes = np.ravel(
        polspace.clone(inputs, action=action, uses="*", policy="softmax").policy.document["slopes"]
    )
    ridge_path = [
        LogisticRegression(alpha=1 / strength, tol=1e-10).fit(inputs, action).coef_[0]
        for strength in np.geomspace(1, 1e4, 200)
    ]
    assert min(np.abs(ridge_slopes / slopes - 1).max() for ridge_slopes in ridge_path) < 0.05


@pytest.mark.parametrize("policy", ["auto", "neural"])
def test_clone_keeps_one_of_two_collinear_features(policy):
    rng = np.random.default_rng(2)
    cue, noise = rng.normal(size=(2, 1500))
    log = {"cue": cue, "scaled_cue": 3 * cue, "noise": noise, "go": 2 * cue + rng.logistic(size=1500) > 0}
    result = polspace.clone(log, action="go", policy=policy)
    assert (result.identification.used, result.features in (["cue"], ["scaled_cue"])) == ([], True)
    assert np.abs(result.policy.probabilities(log)["go"][True] - expit(2 * cue)).mean() < 0.03
    assert "does not show that the agent uses" in str(result)


def test_clone_of_nonlinear_agent_is_neural_and_clips_actions(tmp_path):
    rng = np.random.default_rng(3)
    x, y, unused = rng.normal(size=(3, 4000))
    expected = np.clip(x * y, -1, 1)
    log = {"x": x, "y": y, "unused": unused, "push": np.clip(x * y + 0.1 * rng.normal(size=4000), -1, 1)}
    result = polspace.clone(log, action="push", out=tmp_path / "p.json")
    loaded_policy = polspace.load_policy(tmp_path / "p.json")
    assert (loaded_policy.inputs, "neural" in repr(loaded_policy)) == (["x", "y"], True)
    assert np.std(loaded_policy.predict(log)["push"] - expected) < 0.1
    assert np.abs(loaded_policy.sample(log, 0)["push"]).max() == 1
    np.testing.assert_equal(loaded_policy.predict(log), result.policy.predict(log))


def test_clone_supports_per_action_inputs_and_masks_in_wide_and_long_format():
    rng = np.random.default_rng(4)
    bus_price, car_price = rng.uniform(0, 3, size=(2, 6000))
    has_car = rng.random(6000) < 0.6
    utility = np.array([1 - bus_price, np.where(has_car, 2 - car_price, -np.inf), 0 * bus_price])
    mode = np.array(["bus", "car", "walk"])[(utility + rng.gumbel(size=utility.shape)).argmax(axis=0)]
    wide_table = pd.DataFrame(
        {"fare": bus_price, "fuel": np.where(has_car, car_price, np.nan), "owns": has_car, "mode": mode}
    )
    options = {"per_action": {"price": {"bus": "fare", "car": "fuel"}}, "available": {"car": "owns"}}
    predicted = polspace.clone(wide_table, action="mode", **options).policy.probabilities(wide_table)["mode"]
    assert np.array(list(predicted.values())) == pytest.approx(softmax(utility, axis=0), abs=0.03)

    prices = {"bus": wide_table.fare, "car": wide_table.fuel, "walk": 0.0}
    long_table = pd.concat(
        pd.DataFrame(
            {
                "trip": wide_table.index,
                "alternative": alternative,
                "price": price,
                "is_chosen": mode == alternative,
            }
        )
        for alternative, price in prices.items()
    )
    policy = polspace.clone(
        long_table.dropna().sort_values("trip", kind="stable"),
        action="is_chosen",
        long=["trip", "alternative"],
    ).policy
    inputs = {f"price:{alternative}": price for alternative, price in prices.items()} | {
        "available:car": has_car
    }
    assert next(iter(policy.probabilities(inputs).values()))["car"] == pytest.approx(
        predicted["car"], abs=1e-3
    )


def test_clone_acts_in_discrete_and_mixed_action_spaces():
    rng = np.random.default_rng(5)
    expert = polspace.record(
        "CartPole-v1",
        agent=lambda observation: int(40 * observation[2] + 8 * observation[3] + rng.logistic() > 0),
        episodes=10,
        max_steps=200,
    )
    policy = polspace.clone(expert.table, **expert.options).policy
    replay = polspace.record("CartPole-v1", agent=policy, episodes=10, max_steps=200)
    assert replay.to_dict()["mean_return"] > 0.9 * expert.to_dict()["mean_return"] > 150
    with pytest.raises(polspace.InputError, match="pole_angle"):
        policy.agent(gymnasium.make("MountainCar-v0"))

    env = gymnasium.make("MountainCar-v0").unwrapped
    env.action_space = gymnasium.spaces.Tuple(
        [gymnasium.spaces.Box(-9, 9, (1,)), gymnasium.spaces.Discrete(2, start=4)]
    )
    position = rng.normal(size=500)
    log = {"position": position, "push": 2 * position, "gear": 4 + (position > 0)}
    select_action = polspace.clone(log, action=["push", "gear"], features="position").policy.agent(env)
    assert select_action([1.5, 0.0], deterministic=True) == (pytest.approx([3.0], abs=1e-3), 5)


def test_clone_command_reads_policy_space_from_result(run, tmp_path):
    generate_mixed_log()[0].to_csv(log_path := tmp_path / "log.csv", index=False)
    (result_path := tmp_path / "result.json").write_text(
        run("identify", log_path, "--action", "brake", "--ignore", "gear", "--json")[1]
    )
    arguments = [
        "clone",
        log_path,
        "--action",
        "gear",
        "--ignore",
        "brake",
        "--from",
        result_path,
        "--json",
        "--out",
    ]
    status, stdout, _ = run(*arguments, tmp_path / "p.json")
    assert (status, json.loads(stdout)["features"]) == (0, ["speed", "light"])
    assert run(*arguments, tmp_path / "p.json")[0] == 0
    original_text = result_path.read_text()
    assert (run(*arguments, result_path)[0], run(*arguments, log_path)[0], result_path.read_text()) == (
        2,
        2,
        original_text,
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"light": "blue"}, "'light' must be one of .*, not 'blue'"),
        ({"speed": np.nan}, "'speed' must be a number"),
        ({"speed": "fast"}, "must hold numbers"),
        ({"speed": [1, 2], "wet": [0, 1, 0]}, "same length"),
    ],
)
def test_predict_rejects_invalid_inputs(overrides, message):
    policy = polspace.load_policy(STORED_DIRECTORY / "policy-1-linear.json")
    with pytest.raises(polspace.InputError, match=message):
        policy.predict({"speed": 1e6, "light": "red", "wet": True} | overrides)
    with pytest.raises(polspace.InputError, match="needs the input 'light'"):
        policy.predict({"speed": 1e6})


def test_load_policy_rejects_corrupt_or_newer_file(tmp_path):
    valid_text = (STORED_DIRECTORY / "policy-1-neural.json").read_text()
    document = json.loads(valid_text)
    truncated_document = document | {
        "network": document["network"] | {"weights": document["network"]["weights"][1:]}
    }
    for text, message in (
        (valid_text[:-9], "damaged"),
        (json.dumps(truncated_document), "damaged"),
        ("[]", "not a policy"),
        (json.dumps(document | {"version": 2}), "later polspace"),
    ):
        (tmp_path / "p.json").write_text(text)
        with pytest.raises(polspace.InputError, match=message):
            polspace.load_policy(tmp_path / "p.json")


def test_stored_version_1_policies_match_their_agent():
    log, probabilities, mean = generate_mixed_log(200, seed=9)
    for kind, tolerance in (("linear", 0.05), ("neural", 0.1)):
        policy = polspace.load_policy(STORED_DIRECTORY / f"policy-1-{kind}.json")
        assert np.abs(policy.predict(log)["brake"] - mean).mean() < tolerance
        assert np.abs(policy.probabilities(log)["gear"]["hold"] - probabilities[1]).mean() < tolerance / 2


@pytest.mark.parametrize(
    "labels",
    [
        pd.to_datetime(["2021-01-01", "2021-02-01"]),
        ["007", "010"],
        ["TRUE", "FALSE"],
        [True, False],
        [0.5, 2.0],
    ],
)
def test_predict_normalizes_categories_like_log_reader(labels):
    rng = np.random.default_rng(6)
    label_indices = rng.integers(2, size=300)
    log = pd.DataFrame(
        {"c": pd.Series(labels)[label_indices].to_numpy(), "push": 5.0 * label_indices + rng.normal(size=300)}
    )
    policy = polspace.clone(log, action="push", categorical="c").policy
    assert policy.predict(log)["push"] == pytest.approx(5.0 * label_indices, abs=0.3)


def test_agent_accepts_default_feature_names_and_unknown_categories():
    rng = np.random.default_rng(7)
    player_sum = rng.integers(12, 22, 600)
    log = {"obs_0": player_sum, "action": 1 * (17 - player_sum + rng.logistic(size=600) > 0)}
    policy = polspace.clone(log, action="action", categorical="obs_0").policy
    table = polspace.record("Blackjack-v1", agent=policy, deterministic=True).table
    assert table["player_sum"].min() < 12
    assert not table["action"][table["player_sum"] > 18].any()
    assert table["action"][np.isin(table["player_sum"], [12, 13, 14])].all()


def test_clone_excludes_proxy_for_action_history():
    """`odometer` accumulates past actions, so it predicts the next action if residuals are autocorrelated."""
    rng = np.random.default_rng(8)
    cue = rng.normal(size=(40, 100))
    push = cue + lfilter([1], [1, -0.8], rng.normal(size=cue.shape))
    odometer = lfilter([0, 1], [1, -0.7], push)
    log = {
        "cue": cue.ravel(),
        "odometer": odometer.ravel(),
        "push": push.ravel(),
        "day": np.arange(4000) // 100,
    }
    result = polspace.clone(log, action="push", episode="day")
    assert (result.features, result.identification["odometer"].statistic > 500) == (["cue"], True)
