"""Each environment against its definition, reimplemented in plain Python."""

import json
import math
from itertools import product

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import polspace
from polspace.envs.builtin.car import Car
from polspace.envs.builtin.continuous_grid import ContinuousGrid
from polspace.envs.builtin.cue_task import CueTask
from polspace.envs.builtin.grid import Grid
from polspace.envs.builtin.minigolf import Minigolf
from tests.support.boat import Boat

KEYS = jax.random.split(jax.random.key(0), 20_000)


def sample_initial_states(env, config):
    return jax.jit(jax.vmap(env.reset, (0, None)))(KEYS, np.array(config, "f"))


def run_steps(env, states, actions, config):
    step = jax.jit(jax.vmap(env.step, (0, 0, 0, None)))
    return jax.device_get(
        step(jax.random.split(jax.random.key(1), len(actions)), states, actions, np.array(config, "f"))
    )


def test_grid_moves_and_features():
    cases = np.array(list(product(range(5), range(5), range(5), range(5), range(4))))
    states = tuple(cases.T[:4])
    next_states, rewards, done = run_steps(Grid(), states, cases[:, 4], Grid.config.default)
    features = np.asarray(jax.vmap(Grid().observe)(states))
    for index, (row, col, goal_row, goal_col, action) in enumerate(cases.tolist()):
        active_names = {name for name, value in zip(Grid.features, features[index], strict=True) if value}
        names = {f"agent_row_{row}", f"agent_col_{col}", f"goal_row_{goal_row}", f"goal_col_{goal_col}"}
        assert active_names == {name for name in names if not name.endswith("4")}
        down, right = [(-1, 0), (1, 0), (0, -1), (0, 1)][action]
        cell = (row + down, col + right) if 0 <= row + down < 5 and 0 <= col + right < 5 else (row, col)
        assert tuple(part[index] for part in next_states) == (*cell, goal_row, goal_col)
        assert (rewards[index], done[index]) == ((0, True) if cell == (goal_row, goal_col) else (-1, False))


def test_grid_initial_states_follow_softmax():
    config = np.random.default_rng(0).normal(size=(4, 5))
    probabilities, samples = (
        special.softmax(config, axis=1),
        np.array(sample_initial_states(Grid(), config.ravel())),
    )
    for values, probability in zip(samples, probabilities, strict=True):
        assert stats.chisquare(np.bincount(values, minlength=5), probability * len(values)).pvalue > 0.001
    assert np.abs(np.corrcoef(samples) - np.eye(4)).max() < 0.03
    density = Grid().log_reset(tuple(samples[:, 0]), config.ravel())
    assert density == pytest.approx(np.log(probabilities[range(4), samples[:, 0]]).sum(), rel=1e-5)


def test_continuous_grid_starts_match_rejection_sampling():
    config = np.array([1.8, -0.5, 1.5, 0.0])
    samples = np.asarray(sample_initial_states(ContinuousGrid(), config))
    expected = config + np.random.default_rng(0).normal(size=(50_000, 4)) * np.sqrt([0.2, 0.2, 0.4, 0.4])
    expected = expected[
        (np.abs(expected) <= 2.5).all(axis=1) & (np.hypot(*(expected[:, :2] - expected[:, 2:]).T) > 0.75)
    ]
    assert stats.ks_2samp(samples, expected).pvalue.min() > 0.001
    assert np.hypot(*(samples[:, :2] - samples[:, 2:]).T).min() > 0.75


def test_continuous_grid_moves_and_features():
    rng = np.random.default_rng(0)
    states, actions = rng.uniform(-2.5, 2.5, size=(500, 4)), rng.normal(size=(500, 2))
    next_states, rewards, done = run_steps(ContinuousGrid(), states, actions, [0] * 4)
    moved = np.clip(states[:, :2] + np.clip(actions, -1, 1), -2.5, 2.5)
    arrived = np.linalg.norm(moved - states[:, 2:], axis=1) <= 0.75
    assert next_states == pytest.approx(np.hstack([moved, states[:, 2:]]), abs=1e-5)
    assert (done.tolist(), rewards.tolist()) == (arrived.tolist(), (arrived - 1.0).tolist())
    centres = list(product(range(-2, 3), repeat=2))
    basis_values = [
        math.exp(-(math.dist(position, centre) ** 2))
        for position in states[0].reshape(2, 2)
        for centre in centres
    ]
    assert np.asarray(ContinuousGrid().observe(states[0])) == pytest.approx(basis_values, rel=1e-4)


def test_minigolf_follows_its_physics():
    env, putter = Minigolf(), 6.0
    states = np.asarray(sample_initial_states(env, [putter]))[:5000]
    assert stats.kstest(states[:, 0], stats.uniform(1, 19).cdf).pvalue > 0.001
    assert stats.kstest(states[:, 1], stats.uniform(0.02, 0.48).cdf).pvalue > 0.001
    x, f = states.T.astype(float)
    assert np.asarray(env.observe(states[0])) == pytest.approx(
        np.array([x, f, x**0.5, f**0.5, (x * f) ** 0.5])[:, 0]
    )

    actions = np.random.default_rng(0).uniform(0.2, 2.4, size=(5000, 1))
    next_states, rewards, done = run_steps(env, states, actions, [putter])
    deceleration, speed = 5 / 7 * f * 9.81, np.minimum(actions[:, 0], 2) * putter
    min_speed = np.sqrt(2 * deceleration * x)
    max_speed = np.sqrt((2 * 0.10 - 0.02135) ** 2 * 9.81 / (2 * 0.02135) + min_speed**2)
    is_unambiguous = np.minimum(np.abs(speed - min_speed), np.abs(speed - max_speed)) > 5 * 0.01 * putter
    expected = np.select([speed < min_speed, speed <= max_speed], [-1, 0], -100)
    assert set(expected[is_unambiguous]) == {-1, 0, -100}
    assert (rewards[is_unambiguous] == expected[is_unambiguous]).all()
    assert (done == (rewards != -1)).all()
    is_short = is_unambiguous & (speed < min_speed) & (actions[:, 0] < 1.9)
    noise = np.sqrt((x - next_states[:, 0]) * 2 * deceleration)[is_short] / putter - actions[is_short, 0]
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.01), abs=0.001)


def test_cues_have_the_configured_reliability():
    config = [0.9, 0.5, 0.1, 0, 0, 0.3]
    side, cues = map(np.asarray, state := sample_initial_states(CueTask(), config))
    assert (side @ cues / len(side), cues.std(axis=0)) == (
        pytest.approx(config, abs=0.03),
        pytest.approx(1, abs=0.03),
    )
    _, rewards, done = run_steps(CueTask(), state, np.ones(len(side), int), config)
    assert (rewards == (side > 0)).all()
    assert not done.any()


def test_envs_command(run):
    status, out, _ = run("envs", "--json")
    envs = {env["name"]: env for env in json.loads(out)["envs"]}
    assert status == 0
    assert {name: (len(env["features"]), len(env["config"]["default"])) for name, env in envs.items()} == {
        "grid": (16, 20), "continuous-grid": (50, 4), "minigolf": (5, 1), "cue-task": (6, 6), "car": (5, 1),
    }  # fmt: skip
    assert json.loads(run("envs", "grid", "--json")[1]) == {"envs": [envs["grid"]]}


@pytest.mark.parametrize("name", ["log.csv", "log.TSV", "it's[1].csv.gz", "log.parquet", "log.jsonl"])
def test_simulated_log_round_trips_through_file(run, tmp_path, name):
    arguments = (
        "simulate cue-task --uses cue_1,cue_2 --config 0,.6,.6,.6,0,0 --episodes 60 --seed 4 --json --out"
    )
    status, out, err = run(*arguments.split(), tmp_path / name)
    simulation = polspace.simulate(
        "cue-task", uses="cue_1,cue_2", config=[0, 0.6, 0.6, 0.6, 0, 0], episodes=60, seed=4
    )
    assert (status, err, json.loads(out)) == (0, "", simulation.to_dict())
    assert list(simulation.table) == ["episode", "step", *CueTask.features, "action", "reward"]
    from_file, in_memory = (
        polspace.identify(log, action="action", episode="episode")
        for log in (tmp_path / name, simulation.table)
    )
    assert (from_file.used, from_file.log_likelihood) == (
        ["cue_1", "cue_2"],
        pytest.approx(in_memory.log_likelihood),
    )
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_grid_log_has_consistent_episodes():
    log = pd.DataFrame(polspace.simulate("grid", uses="*", episodes=100).table)
    last = log.groupby("episode").tail(1)
    assert (log.step == log.groupby("episode").cumcount()).all()
    assert ((last.reward == 0) | (last.step == 49)).all()
    assert (log.drop(last.index).reward == -1).all()
    assert log.reward.sum() / 100 > -12


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gird --uses x", "Did you mean 'grid'?"),
        ("cue-task --uses cue0", "Did you mean 'cue_0'?"),
        ("cue-task --uses cue_0 --config 1,2", "needs 6 numbers"),
        ("minigolf --uses x --config 50", "from 1 to 20"),
        ("minigolf --uses x --config nan", "from 1 to 20"),
        ("minigolf --uses x --config long", "takes numbers"),
        ("minigolf --uses x --episodes 0", "1 or more"),
        ("minigolf --uses x --episodes 10000000000", "at most"),
        ("minigolf --uses x --out log.xlsx", "must end in"),
        ("minigolf --uses x --out nowhere/log.csv", "no directory"),
        ("nothing:Here --uses x", "Cannot import"),
        ("tests.support.boat:Baot --uses x", "Boat"),
    ],
)
def test_invalid_simulate_writes_nothing(run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, out, err = run("simulate", "--out", "log.csv", *arguments.split())
    assert (status, out, list(tmp_path.iterdir())) == (2, "", [])
    assert message in err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"features": ("offset", "wind")}, "observe must return an array of 2"),
        ({"features": ("offset", "wind", "swell", "reward")}, "none of"),
        ({"actions": 3}, "polspace.Discrete"),
        ({"config": polspace.Config([2], [0], [1])}, "between"),
        ({"observe": lambda self, state: 1 if state["offset"] > 0 else 0}, "Use jnp.where"),
        (
            {"step": lambda self, key, state, action, config: (state["forces"], 0.0, False)},
            "its step returns",
        ),
    ],
)
def test_invalid_member_raises_input_error(overrides, message):
    with pytest.raises(polspace.InputError, match=message):
        polspace.environments(type("InvalidBoat", (Boat,), overrides))


def is_off_road(x, y, control_offset):
    """Evaluate the Bézier curve directly, whose y is 500·t."""
    t = y / 500
    return abs(x - 2 * t * (1 - t) * control_offset) > 50


@pytest.mark.parametrize("control_offset", [-200, 0, 100])
def test_car_dynamics_collisions_and_sensors(control_offset):
    rng = np.random.default_rng(0)
    y = rng.uniform(25, 450, 60)
    x = 2 * control_offset * y / 500 * (1 - y / 500) + rng.uniform(-35, 35, 60)
    cars = np.array([x, y, rng.uniform(1, 2.1, 60), rng.uniform(0, 6, 60) * rng.choice([0.1, 1], 60)], "f").T
    actions, repeats = rng.normal(size=(60, 2)).astype("f"), 400
    states = np.repeat(cars, repeats, axis=0), np.zeros((60 * repeats, 4), "f")
    (moved, readings), rewards, done = run_steps(
        Car(), states, np.repeat(actions, repeats, axis=0), [control_offset]
    )
    assert 0 < done.mean() < 1
    for index, ((x, y, heading, speed), action) in enumerate(zip(cars, actions.clip(-1, 1), strict=True)):
        speed = min(max(speed + action[0] / 2, 0), 6)
        relative_speed, rows = speed / 6, slice(index * repeats, (index + 1) * repeats)
        heading += (
            action[1]
            * math.pi
            / 64
            * (10 * relative_speed if relative_speed < 0.1 else 1 - 0.3 * (relative_speed - 0.1))
        )
        x, y = x + speed * math.cos(heading), y + speed * math.sin(heading)
        corners = heading + np.radians([30, -30, 150, -150])
        crashed = is_off_road(x + 25 * np.cos(corners), y + 25 * np.sin(corners), control_offset).any()
        assert moved[rows.start] == pytest.approx([x, y, heading, speed], abs=1e-3)
        assert (rewards[rows.start], done[rows.start]) == (
            pytest.approx(-25 if crashed else relative_speed),
            crashed,
        )
        rays, distances = heading + np.radians([45, 30, -30, -45])[:, None], np.arange(0, 300, 0.1)
        is_outside = is_off_road(x + distances * np.cos(rays), y + distances * np.sin(rays), control_offset)
        expected = np.minimum(
            np.where(is_outside.any(axis=1), distances[is_outside.argmax(axis=1)], 300) / 150, 1
        )
        assert np.median(readings[rows], axis=0) == pytest.approx(expected, abs=0.03)
    assert Car().observe(Car().reset(KEYS[0], np.zeros(1)))[0] == 0


class InvalidBoats:
    class UnkeyedRandomness(Boat):
        def reset(self, key, config):
            return {
                "offset": jax.numpy.zeros(()),
                "forces": jax.numpy.asarray(np.random.default_rng().random(3)),
            }

    class SwappedReturns(Boat):
        def step(self, *arguments):
            next_states, reward, done = super().step(*arguments)
            return next_states, done, reward

    class UnsummedDensity(Boat):
        def log_reset(self, state, config):
            return state["forces"]

    class MisspeltKey(Boat):
        def observe(self, state):
            return state["ofset"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("UnkeyedRandomness", "without its key"),
        ("SwappedReturns", "in that order"),
        ("UnsummedDensity", "log_reset must return one number"),
        ("MisspeltKey", r"'ofset' \(test_builtin.py, line \d+\)"),
    ],
)
def test_invalid_method_raises_input_error(name, message):
    with pytest.raises(polspace.InputError, match=message):
        polspace.environments(getattr(InvalidBoats, name))
