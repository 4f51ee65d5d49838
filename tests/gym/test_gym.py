"""Recording and probing in Gymnasium environments, and the built-in environments through the adapter."""

import json
import shlex

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from sklearn.linear_model import LogisticRegression

import polspace
import polspace.gym
from polspace.envs.builtin import BUILTIN_ENVIRONMENTS
from tests.support import pendulum


class RecordingEnv(gymnasium.Env):
    """Returns random observations, and stores each with the action that it receives."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space, self.transitions = observation_space, action_space, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.remaining_steps, self.observation = 5, self.observation_space.sample()
        return self.observation, {}

    def step(self, action):
        assert action in self.action_space
        self.transitions.append((self.observation, action))
        self.remaining_steps, self.observation = self.remaining_steps - 1, self.observation_space.sample()
        return self.observation, 1.0, not self.remaining_steps, False, {}


def test_record_names_columns_of_nested_spaces():
    observation_space = spaces.Dict(
        [
            ("speed", spaces.Box(0, 1, ())),
            ("body", spaces.Tuple([spaces.Discrete(3, start=5), spaces.Box(-1, 1, (2, 1))])),
            ("dials", spaces.MultiDiscrete([2, 4], start=[1, -2])),
        ]
    )
    env = RecordingEnv(
        observation_space, spaces.Dict(gear=spaces.Discrete(3, start=-1), push=spaces.Box(-1, 1, (2,)))
    )
    recording = polspace.record(env, agent=lambda _: env.action_space.sample(), episodes=4)
    expected = [
        {
            "obs_speed": observation["speed"],
            "obs_body_0": observation["body"][0],
            "obs_body_1_0": observation["body"][1][0, 0],
            "obs_body_1_1": observation["body"][1][1, 0],
            "obs_dials_0": observation["dials"][0],
            "obs_dials_1": observation["dials"][1],
            "action_gear": action["gear"],
            "action_push_0": action["push"][0],
            "action_push_1": action["push"][1],
        }
        for observation, action in env.transitions
    ]
    table = pd.DataFrame(recording.table)
    assert list(table) == ["episode", "step", *expected[0], "reward", "terminated", "truncated"]
    assert table[list(expected[0])].to_dict("records") == expected
    assert list(table.terminated) == list(table.step == 4)
    assert recording.options["categorical"] == ["obs_body_0", "obs_dials_0", "obs_dials_1", "action_gear"]


def test_record_copies_reused_observation_buffer():
    class BufferReusingEnv(gymnasium.Env):
        observation_space, action_space, buffer = spaces.Box(0, 9, (1,)), spaces.Discrete(2), np.zeros(1, "f")

        def reset(self, *, seed=None, options=None):
            self.buffer[:] = 0
            return self.buffer, {}

        def step(self, action):
            self.buffer += 1
            return self.buffer, 0.0, False, False, {}

    table = polspace.record(
        BufferReusingEnv(), agent=lambda observation: observation[0] > 1, episodes=2, max_steps=4
    ).table
    assert table["obs"].tolist() == [0, 1, 2, 3] * 2
    assert table["action"].tolist() == [0, 0, 1, 1] * 2
    assert table["truncated"].tolist() == [False, False, False, True] * 2


def test_record_supports_recurrent_and_batch_only_agents():
    class RecurrentAgent:
        """Follows the `predict` convention of Stable-Baselines3."""

        def predict(self, observation: Tensor, state=None, episode_start=None, deterministic=False):  # noqa: F821
            assert (state is None) == episode_start[0]
            count = 0 if state is None else state + 1
            return np.array(count % 3 * deterministic), count

    env = RecordingEnv(spaces.Box(-1, 1, (2,)), spaces.Discrete(3))
    table = polspace.record(env, agent=RecurrentAgent, episodes=2, deterministic=True).table
    assert table["action"].tolist() == [0, 1, 2, 0, 1] * 2

    model = LogisticRegression().fit([[-1, 0], [1, 0]], [0, 2])
    table = polspace.record(env, agent=model, episodes=4).table
    assert table["action"].tolist() == (2 * (table["obs_0"] > 0)).tolist()


def test_suggested_command_identifies_used_features(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chatty.py").write_text(
        "import random\nrandom.seed(0)\nprint('loading')\n"
        "def act(observation):\n"
        "    return int(20 * observation[2] + 2 * observation[3] + random.gauss(0, 1) > 0)\n"
    )
    arguments = ["record", "CartPole-v1", "--agent", "chatty:act", "--out", "my log.csv", "--episodes", 20]
    status, out, _ = run(*arguments, "--max-steps", 100, "--json")
    assert (status, json.loads(out)["episodes"]) == (0, 20)
    suggestion = run(*arguments, "--max-steps", 100)[1].splitlines()[-1]
    result = json.loads(run(*shlex.split(suggestion)[1:], "--json")[1])
    assert result["used"] == ["pole_angle", "pole_angular_velocity"]


def test_record_applies_seed_and_make_with():
    def record_velocity(seed, g):
        options = {"agent": lambda _: [0.0], "episodes": 2, "max_steps": 5, "make_with": {"g": g}}
        return polspace.record("Pendulum-v1", seed=seed, **options).table["angular_velocity"]

    assert (
        record_velocity(1, 9.0).tolist()
        == record_velocity(1, 9.0).tolist()
        != record_velocity(2, 9.0).tolist()
    )
    assert np.ptp(record_velocity(1, 0.0)[:5]) == 0 < np.ptp(record_velocity(1, 9.0)[:5])


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPol-v1", {}, "CartPole"),
        ("CartPole-v1", {"agent": lambda _: 2}, "returned 2, which is not an action of Discrete"),
        ("CartPole-v1", {"agent": lambda _: None}, "returned None"),
        ("Pendulum-v1", {"agent": lambda _: [np.nan]}, "not an action"),
        ("CartPole-v1", {"agent": lambda _: 1 / 0}, r"The agent fails: ZeroDivisionError.*test_gym.py"),
        ("CartPole-v1", {"agent": 3}, "has `predict`"),
        ("CartPole-v1", {"names": "a,b"}, "needs 4 names"),
        ("CartPole-v1", {"names": "a,b,c,Reward"}, "must all differ"),
        ("CartPole-v1", {"config": [1]}, "make.with"),
        (lambda: gymnasium.make_vec("CartPole-v1"), {}, "vector environment"),
        (RecordingEnv(spaces.Text(5), spaces.Discrete(2)), {}, "Text space"),
        (RecordingEnv(spaces.Box(0, 255, (84, 84, 3)), spaces.Discrete(2)), {}, "limit is"),
    ],
)
def test_invalid_record_raises_one_line_and_writes_nothing(env, options, message, tmp_path):
    with pytest.raises(polspace.InputError, match=message) as error_info:
        polspace.record(env, **{"agent": lambda _: 0} | options, out=tmp_path / "log.csv")
    assert "\n" not in str(error_info.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize("name", BUILTIN_ENVIRONMENTS)
def test_builtin_environment_passes_check_env(name):
    env = gymnasium.make(f"polspace/{name}-v0")
    check_env(env.unwrapped)
    assert env.unwrapped.feature_names == polspace.environments(name).envs[0]["features"]


def test_reset_applies_config_option():
    env = gymnasium.make("polspace/grid-v0")
    corner_config = np.where(np.eye(5)[[0, 0, 0, 2]], 5.0, -5.0).ravel()
    observation, _ = env.reset(seed=0, options={"config": corner_config})
    assert np.flatnonzero(observation).tolist() == [0, 4, 8, 14]
    assert [env.step(3)[1:4] for _ in range(2)] == [(-1.0, False, False), (0.0, True, False)]
    with pytest.raises(polspace.InputError, match="needs 20 numbers"):
        env.reset(options={"config": [1.0]})


@pytest.mark.parametrize("strategy", ["information", "gradient", "fixed"])
def test_probe_identifies_controller_features(strategy):
    adapt = pendulum.make_controller_factory(np.random.default_rng(0))
    task = polspace.GymTask(
        make=pendulum.make_environment,
        config=pendulum.GRAVITY_CONFIG,
        adapt=adapt,
        names=pendulum.FEATURE_NAMES,
    )
    result = polspace.probe(task, strategy=strategy, rounds=2, episodes=30)
    assert result.rounds[0].used == ["angular_velocity"]
    assert result.used == (["angular_velocity"] if strategy == "fixed" else ["sin_theta", "angular_velocity"])


def test_study_runs_on_gym_task(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rig.py").write_text(
        "import polspace\n"
        "from tests.support.pendulum import FEATURE_NAMES, GRAVITY_CONFIG, make_environment\n"
        "task = polspace.GymTask(make=make_environment, config=GRAVITY_CONFIG, names=FEATURE_NAMES)\n"
    )
    study, adapt = (
        polspace.Study.init("s", env="rig:task", rounds=2),
        pendulum.make_controller_factory(np.random.default_rng(0)),
    )
    while not (step := study.next()).done:
        env = pendulum.make_environment(step.config)
        options = {"names": pendulum.FEATURE_NAMES, "episodes": 30, "seed": step.round, "out": "log.csv"}
        polspace.record(env, agent=adapt(env, step.config), **options)
        study.add("log.csv")
    assert study.status().used == ["sin_theta", "angular_velocity"]
    assert {"round 1", "round 2"} < set(study.status().plot())


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "log.parquet", "log.jsonl"])
def test_record_replaces_only_a_log(name, tmp_path):
    for _ in range(2):
        polspace.record("CartPole-v1", agent=lambda _: 0, episodes=1, out=tmp_path / name)
    (tmp_path / name).write_text("a,b\n1,2\n")
    with pytest.raises(polspace.InputError, match="something other than a log"):
        polspace.record("CartPole-v1", agent=lambda _: 0, out=tmp_path / name)
    assert (tmp_path / name).read_text() == "a,b\n1,2\n"
