"""Arrays whose axes or groups have several possible meanings."""

import numpy as np
import pytest

from polspace.errors import InputError
from tests.io.loading import get_inputs, load_table
from tests.io.readers.file_writers import ARRAY_WRITERS, save_hdf5

RNG = np.random.default_rng(0)
CARDS = RNG.normal(size=(50, 4, 2))
RANKS = CARDS[:, :, 0].argsort(axis=1)


@pytest.mark.parametrize(
    ("template", "action"),
    [
        ("data/demo_{index}/{name}", "data.*.actions"),
        ("data/demo_{index}/{name}", "data.demo_0.actions,data.demo_1.actions"),
        ("rat{index}/{name}/value", "*.actions.value"),
        ("{name}/episode_{index}", "actions.*"),
    ],
)
def test_actions_of_several_episode_groups_raise(tmp_path, template, action):
    arrays = {
        template.format(index=index, name=name): CARDS[:, index, axis]
        for index in range(3)
        for axis, name in enumerate(["obs", "actions"])
    }
    save_hdf5(tmp_path / "log.h5", arrays)
    with pytest.raises(InputError, match="look like separate episodes"):
        load_table(tmp_path / "log.h5", action=action)


def test_groups_with_only_actions_are_components(tmp_path):
    arrays = {"cue": CARDS[:, 0, 0], "left/torque": CARDS[:, 1, 0], "right/torque": CARDS[:, 2, 0]}
    save_hdf5(tmp_path / "log.h5", arrays)
    assert load_table(tmp_path / "log.h5", action="*.torque").actions[0].values.shape == (2, 50)


def test_more_environments_than_steps_raise_with_the_reshape(tmp_path):
    observations, actions = CARDS.swapaxes(0, 1), RNG.integers(2, size=(4, 50))
    np.savez(tmp_path / "log.npz", obs=observations, choice=actions)
    for data in (tmp_path / "log.npz", {"obs": observations, "choice": actions}):
        with pytest.raises(InputError, match=r"4 episodes of 50 steps.*swapaxes\(0, 1\)"):
            load_table(data)
    dataset = load_table({"obs": observations.swapaxes(0, 1), "choice": actions.swapaxes(0, 1)})
    assert np.bincount(dataset.episode).tolist() == [50] * 4
    rows = {"obs": observations.reshape(200, -1), "choice": actions.reshape(200, -1)}
    assert load_table(rows | {"env": np.arange(200) // 50}, episode="env").inputs.shape == (2, 200)


@pytest.mark.parametrize(
    "action",
    [RANKS == 0, RANKS < 2, RANKS, RNG.dirichlet(np.ones(4), 50), RNG.normal(size=(50, 4))],
    ids=["one-hot", "two of four", "ranking", "probabilities", "continuous"],
)
def test_action_with_one_decision_per_row_is_not_a_vector_environment(action):
    dataset = load_table({"cards": CARDS, "choice": action}, features="cards")
    assert dataset.inputs.T.tolist() == CARDS.reshape(50, 8).tolist()


def test_one_hot_action_with_three_dimensional_array_raises():
    with pytest.raises(InputError, match=r"one-hot.*reshape\(50, -1\)"):
        load_table(CARDS, action=RANKS == 0)


def test_final_observation_error_names_both_step_counts():
    with pytest.raises(InputError, match=r"has 50 steps.*`action` has 49.*final observation"):
        load_table(CARDS, action=RANKS[1:])


@pytest.mark.parametrize("name", ["log.mat", "log73.mat"])
def test_matlab_char_vector_has_one_label_per_row(tmp_path, name):
    variables = {"x": np.arange(6) + 0.5, "cue": "aabbab", "rat": "ann", "choice": "LRRLLR"}
    ARRAY_WRITERS[name](tmp_path / name, variables)
    dataset = load_table(tmp_path / name, features="x,cue", where="rat = 'ann'")
    assert get_inputs(dataset)["cue=b"] == [0, 0, 1, 1, 0, 1]
    assert (dataset.actions[0].labels, dataset.actions[0].action_index.tolist()) == (
        ("L", "R"),
        [0, 1, 1, 0, 0, 1],
    )
    with pytest.raises(InputError, match="single value"):
        load_table(tmp_path / name, action="rat")
