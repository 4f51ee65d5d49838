"""Arrays of shape (steps, environments, ...)."""

import gymnasium
import numpy as np
import pytest

import polspace
from polspace.data.column_spec import ColumnSpec
from polspace.errors import InputError
from polspace.io.pipeline import load_data
from tests.io.loading import assert_chunked_load_equals_whole_load, set_chunk_limits
from tests.io.readers.file_writers import ARRAY_WRITERS

STEP_COUNT, ENVIRONMENT_COUNT = 60, 4
RNG = np.random.default_rng(0)
OBSERVATIONS = RNG.normal(size=(STEP_COUNT, ENVIRONMENT_COUNT, 2))
ACTIONS = RNG.integers(2, size=(STEP_COUNT, ENVIRONMENT_COUNT))
END_FLAGS = RNG.random((STEP_COUNT, ENVIRONMENT_COUNT)) < 0.1


def list_expected_rows(observations, end_flags):
    """Return each observation with lag 1 of its first component, omitting the first step of an episode."""
    return [
        [*observations[step, environment], observations[step - 1, environment, 0]]
        for environment in range(ENVIRONMENT_COUNT)
        for step in range(1, STEP_COUNT)
        if not end_flags[step - 1, environment]
    ]


@pytest.mark.parametrize("container", ["array", "dict", "lists", *ARRAY_WRITERS])
@pytest.mark.parametrize("has_flags", [True, False])
def test_lags_cross_neither_environments_nor_episodes(tmp_path, container, has_flags):
    table = {"obs": OBSERVATIONS, "action": ACTIONS} | ({"done": END_FLAGS.astype(int)} if has_flags else {})
    spec = ColumnSpec(action="action", episode_end="done" if has_flags else None, lag={"obs_0": 1})
    if container == "array":
        table, spec = OBSERVATIONS, ColumnSpec(action=ACTIONS, episode_end=table.get("done"), lag={"x0": 1})
    elif container == "lists":
        table = {name: list(values) for name, values in table.items()}
    elif container in ARRAY_WRITERS:
        ARRAY_WRITERS[container](tmp_path / container, table)
        table = tmp_path / container
    dataset = load_data(table, spec)
    assert dataset.inputs.T.tolist() == list_expected_rows(OBSERVATIONS, END_FLAGS & has_flags)
    assert dataset.actions[0].action_index.tolist() == ACTIONS[1:].T[~(END_FLAGS & has_flags)[:-1].T].tolist()
    assert "60 steps of 4 environments" in " ".join(dataset.notes)


def test_episode_numbers_may_restart_per_environment():
    dataset = load_data(
        OBSERVATIONS, ColumnSpec(action=ACTIONS, episode=END_FLAGS.cumsum(axis=0) - END_FLAGS, lag={"x0": 1})
    )
    assert dataset.inputs.T.tolist() == list_expected_rows(OBSERVATIONS, END_FLAGS)


def test_actions_and_flags_may_have_components():
    actions = np.random.default_rng(1).normal(size=(STEP_COUNT, ENVIRONMENT_COUNT, 3))
    flags = np.stack([END_FLAGS & (ACTIONS == 0), END_FLAGS & (ACTIONS == 1)], axis=2)
    dataset = load_data(OBSERVATIONS, ColumnSpec(action=actions, episode_end=flags))
    assert dataset.actions[0].values.T.tolist() == np.concatenate(actions.swapaxes(0, 1)).tolist()
    assert dataset.episode.max() + 1 == END_FLAGS[:-1].sum() + ENVIRONMENT_COUNT


def test_matrix_observations_of_one_agent_are_not_a_vector_environment():
    table = {"obs": OBSERVATIONS, "action": OBSERVATIONS[:, :, 0] ** 3, "day": np.arange(STEP_COUNT) // 20}
    dataset = load_data(table, ColumnSpec(action="action", episode="day", features="obs"))
    assert (dataset.inputs.shape, dataset.actions[0].values.shape) == ((8, 60), (4, 60))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action": ACTIONS[1:]}, r"`action` of shape \(steps, environments\)"),
        ({"action": ACTIONS, "episode_end": END_FLAGS[:, :3]}, r"`episode_end`.*shape \(60, 4\)"),
        ({"action": ACTIONS, "episode_end": 2 * END_FLAGS}, "must hold 1 and 0"),
        ({"action": ACTIONS, "cluster": ACTIONS[:, :3]}, r"'cluster' has shape \(60, 3\)"),
    ],
)
def test_mismatched_shapes_raise(options, message):
    with pytest.raises(InputError, match=message):
        load_data(OBSERVATIONS, ColumnSpec(**options))


def record_cartpole(autoreset_mode):
    environments = gymnasium.make_vec(
        "CartPole-v1", ENVIRONMENT_COUNT, "sync", vector_kwargs={"autoreset_mode": autoreset_mode}
    )
    rng = np.random.default_rng(0)
    observation, _ = environments.reset(seed=0)
    steps = []
    for _ in range(200):
        action = rng.integers(2, size=ENVIRONMENT_COUNT)
        next_observation, reward, terminated, truncated, _ = environments.step(action)
        steps.append((observation, action, reward, terminated | truncated))
        observation = next_observation
    return dict(
        zip(["obs", "action", "reward", "done"], map(np.array, zip(*steps, strict=True)), strict=True)
    )


@pytest.mark.parametrize("autoreset_mode", ["NextStep", "SameStep"])
def test_autoreset_steps_are_dropped(autoreset_mode):
    log = record_cartpole(autoreset_mode)
    was_applied = log["reward"].T == 1  # CartPole gives reward 1 for every applied action
    assert was_applied.all() == (autoreset_mode == "SameStep")
    dataset = load_data(log, ColumnSpec(action="action", episode_end="done", features="obs"))
    assert dataset.inputs.T.tolist() == log["obs"].swapaxes(0, 1)[was_applied].tolist()


def test_autoreset_steps_can_be_filtered_without_a_reward():
    log = record_cartpole("NextStep")
    options = {"action": "action", "episode_end": "done", "lag": {"action": 1}, "features": "obs,action_lag1"}
    expected = load_data(log, ColumnSpec(**options))
    del log["reward"]
    assert "`where='NOT autoreset'`" in " ".join(load_data(log, ColumnSpec(**options)).notes)
    dataset = load_data(log, ColumnSpec(**options, where="NOT autoreset"))
    assert dataset.inputs.tolist() == expected.inputs.tolist()


def test_identify_finds_the_input_of_a_vectorised_agent():
    actions = OBSERVATIONS[:, :, 1] + np.random.default_rng(2).logistic(scale=0.5, size=ACTIONS.shape) > 0
    result = polspace.identify(OBSERVATIONS, action=actions, episode_end=END_FLAGS, policy="softmax")
    assert list(result.used) == ["x1"]


def test_unrelated_arrays_do_not_prevent_vector_environment_detection(tmp_path):
    other_arrays = {"seeds": np.arange(ENVIRONMENT_COUNT), "values": np.zeros((STEP_COUNT + 1, 4)), "run": 1}
    np.savez(tmp_path / "log.npz", obs=OBSERVATIONS, action=ACTIONS, **other_arrays)
    dataset = load_data(
        tmp_path / "log.npz", ColumnSpec(action="action", ignore="values", where="run = 1", features="obs")
    )
    assert dataset.inputs.T.tolist() == np.concatenate(OBSERVATIONS.swapaxes(0, 1)).tolist()


def test_large_arrays_are_read_in_chunks(monkeypatch):
    set_chunk_limits(monkeypatch, max_row_count=100, chunk_row_count=50)
    assert_chunked_load_equals_whole_load(OBSERVATIONS, action=ACTIONS, episode_end=END_FLAGS, lag={"x0": 1})
