"""Minari datasets, all written by Minari itself."""

import gc
import json
import sys

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from polspace.data.column_spec import ColumnSpec
from polspace.data.dataset import Dataset
from polspace.errors import InputError
from polspace.io.pipeline import load_data
from tests.io.loading import get_inputs

pytestmark = pytest.mark.filterwarnings("ignore:.*(is set to None|env_spec is None)")
parametrize_format = pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
SCALAR_SPACE = spaces.Box(-99, 99, (1,), np.float64)


@pytest.fixture(autouse=True)
def datasets_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def make_episode(observations, actions, step_count=3):
    terminations = [False] * (step_count - 1) + [True]
    return EpisodeBuffer(
        observations=observations,
        actions=actions,
        rewards=[0.5] * step_count,
        terminations=terminations,
        truncations=[False] * step_count,
    )


def load_minari(data, **options) -> Dataset:
    """Load a Minari dataset, whose spaces define the default action and features."""
    return load_data(data, ColumnSpec(**options))


def save_episodes(
    episodes, observation_space=SCALAR_SPACE, action_space=None, data_format="hdf5", name="log-v0"
):
    return minari.create_dataset_from_buffers(
        name,
        episodes,
        observation_space=observation_space,
        action_space=action_space or spaces.Discrete(3),
        data_format=data_format,
    )


def save_indexed_episodes(*observation_counts, offset=0, **options):
    """Save one three-step episode per observation count. Observation t of episode e is offset + 10 e + t."""
    return save_episodes(
        [
            make_episode(
                offset + 10.0 * episode_index + np.arange(observation_count)[:, None], np.array([1, 0, 2])
            )
            for episode_index, observation_count in enumerate(observation_counts)
        ],
        **options,
    )


def get_directory(minari_dataset):
    return minari_dataset.storage.data_path.parent


def update_metadata(minari_dataset, transform_metadata):
    path = get_directory(minari_dataset) / "data" / "metadata.json"
    path.write_text(json.dumps(transform_metadata(json.loads(path.read_text()))))


@pytest.mark.filterwarnings("ignore:Implicitly cleaning up")
@parametrize_format
def test_collected_dataset_matches_environment_steps(data_format):
    env = minari.DataCollector(gymnasium.make("CartPole-v1", max_episode_steps=12), data_format=data_format)
    rng, observations, actions, episode_indices = np.random.default_rng(0), [], [], []
    for episode_index in range(3):
        observation, is_done = env.reset(seed=episode_index)[0], False
        while not is_done:
            observations.append(observation.tolist())
            actions.append(int(rng.integers(2)))
            episode_indices.append(episode_index)
            observation, _, terminated, truncated, _ = env.step(actions[-1])
            is_done = terminated or truncated
    minari_dataset = env.create_dataset("pole-v0")
    env.close()
    del env
    gc.collect()  # Minari's temporary directories warn when they are garbage-collected.
    for source in (
        minari_dataset,
        get_directory(minari_dataset),
        str(get_directory(minari_dataset) / "data"),
    ):
        dataset = load_minari(source)
        assert dataset.columns == ("obs_0", "obs_1", "obs_2", "obs_3")
        assert dataset.inputs.T.tolist() == observations
        assert (dataset.actions[0].action_index.tolist(), dataset.episode.tolist()) == (
            actions,
            episode_indices,
        )


@parametrize_format
def test_final_observation_is_optional(data_format):
    dataset = load_minari(get_directory(save_indexed_episodes(4, 3, 4, data_format=data_format)))
    assert dataset.inputs.tolist() == [[0, 1, 2, 10, 11, 12, 20, 21, 22]]
    assert dataset.actions[0].action_index.tolist() == [1, 0, 2] * 3


@pytest.mark.parametrize(("data_format", "observation_count"), [("hdf5", 2), ("hdf5", 5), ("arrow", 5)])
def test_wrong_observation_count_raises_with_episode_index(data_format, observation_count):
    with pytest.raises(InputError, match=f"episode 1 has {observation_count} observations for 3 steps"):
        load_minari(get_directory(save_indexed_episodes(4, observation_count, 4, data_format=data_format)))


@parametrize_format
def test_nested_spaces_are_flattened(data_format):
    observation_space = spaces.Dict(
        room=spaces.Discrete(3, start=5), body=spaces.Tuple([spaces.Box(0, 99, (2, 2)), SCALAR_SPACE])
    )
    action_space = spaces.Dict(keys=spaces.MultiDiscrete([2, 3]), push=SCALAR_SPACE)
    grid, scalars = np.arange(16, dtype=np.float32).reshape(4, 2, 2), -np.arange(4.0)[:, None]
    actions = {"keys": np.array([[0, 2], [1, 0], [0, 1]]), "push": np.array([[0.5], [2.5], [1.0]])}
    minari_dataset = save_episodes(
        [make_episode({"room": np.array([5, 7, 5, 6]), "body": (grid, scalars)}, actions)],
        observation_space,
        action_space,
        data_format,
    )
    dataset = load_minari(get_directory(minari_dataset), features="obs")
    assert get_inputs(dataset) == {
        **{f"obs_body_0_{index}": [index, index + 4, index + 8] for index in range(4)},
        "obs_body_1": [0, -1, -2],
        "obs_room=7": [0, 1, 0],
    }
    assert [action.action_index.tolist() for action in dataset.actions[:2]] == [[0, 1, 0], [2, 0, 1]]
    assert dataset.actions[2].values.tolist() == [[0.5, 2.5, 1]]
    subset = load_minari(minari_dataset, action="action_push", features="obs_body_0")
    assert (len(subset.columns), subset.actions[0].names) == (4, ("action_push",))
    assert load_minari(minari_dataset, action="action_push").features == load_minari(minari_dataset).features


def test_discrete_space_gives_discrete_action():
    minari_dataset = save_episodes(
        [make_episode(np.ones((31, 1)), np.arange(30), 30)], action_space=spaces.Discrete(30)
    )
    assert len(load_minari(minari_dataset).actions[0].labels) == 30


def test_table_options_apply_to_minari_dataset():
    minari_dataset = save_indexed_episodes(4, 4)
    dataset = load_minari(minari_dataset, lag={"obs": 1, "reward": 1}, where="step + obs <> 2")
    assert dataset.columns == ("obs", "obs_lag1", "reward_lag1")
    assert dataset.inputs.tolist() == [[2, 11, 12], [1, 10, 11], [0.5] * 3]


def test_filtered_datasets_are_concatenated_unless_they_overlap():
    first_dataset = save_indexed_episodes(4, 4, 4)
    second_dataset = save_indexed_episodes(4, offset=50, name="other-v0")
    filtered_dataset = first_dataset.filter_episodes(lambda episode: episode.id != 1)
    dataset = load_minari([filtered_dataset, get_directory(second_dataset)])
    assert dataset.inputs.tolist() == [[0, 1, 2, 20, 21, 22, 50, 51, 52]]
    assert dataset.episode.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    with pytest.raises(InputError, match="count its decisions again"):
        load_minari([filtered_dataset, get_directory(first_dataset)])
    complement = first_dataset.filter_episodes(lambda episode: episode.id == 1)
    assert load_minari([filtered_dataset, complement]).row_count == 9


def test_stored_environment_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "stored_env.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    spec = gymnasium.envs.registration.EnvSpec("Stored-v0", "stored_env:Env").to_json()
    minari_dataset = save_indexed_episodes(4)
    update_metadata(minari_dataset, lambda metadata: metadata | {"env_spec": spec})
    assert load_minari(get_directory(minari_dataset)).inputs.tolist() == [[0, 1, 2]]

    update_metadata(
        minari_dataset, lambda metadata: {key: metadata[key] for key in metadata if key != "action_space"}
    )
    with pytest.raises(InputError, match=r"does not record its action_space.*would run code"):
        load_minari(get_directory(minari_dataset))
    with pytest.raises(SystemExit, match="imported"):
        minari.MinariDataset(get_directory(minari_dataset) / "data")


def test_image_only_observation_space_raises():
    image_space = spaces.Box(0, 255, (32, 32, 3), np.uint8)
    minari_dataset = save_episodes(
        [make_episode(np.zeros((4, 32, 32, 3), np.uint8), np.arange(3))], image_space
    )
    with pytest.raises(InputError, match="'obs' holds only images or text"):
        load_minari(minari_dataset)


@parametrize_format
def test_text_observation_is_excluded_with_note(data_format):
    episode_buffer = make_episode((list("abbc"), np.arange(4.0)[:, None]), np.arange(3))
    observation_space = spaces.Tuple([spaces.Text(5), SCALAR_SPACE])
    dataset = load_minari(save_episodes([episode_buffer], observation_space, data_format=data_format))
    assert (dataset.columns, dataset.inputs.tolist()) == (("obs_1",), [[0, 1, 2]])
    assert "left out obs_0" in dataset.notes[0]


def test_corrupt_dataset_raises():
    minari_dataset = save_indexed_episodes(4)
    (get_directory(minari_dataset) / "data" / "main_data.hdf5").write_bytes(b"cut off")
    with pytest.raises(InputError, match=r"Cannot read .*log-v0 as a Minari data set"):
        load_minari(get_directory(minari_dataset))


def test_missing_dependency_raises_with_pip_command(monkeypatch):
    minari_dataset = save_indexed_episodes(4)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"pip install .*\[minari\]"):
        load_minari(get_directory(minari_dataset))
