"""JSON records: nesting, type inference, keys that differ in case, and batches of decisions."""

import json

import numpy as np
import pytest

from polspace.data.dataset import Dataset
from polspace.errors import InputError
from tests.io.loading import get_inputs, load_table


@pytest.fixture
def load_records(tmp_path):
    def load_records(records, **options) -> Dataset:
        (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
        return load_table(path, **options)

    return load_records


def test_keys_that_differ_in_case_keep_their_columns(load_records):
    records = [
        {"C": 1, "c": "x", "obs": {"A": 0.5, "a": -1}, "a/b~": True, "pos": [1, 2.5]},
        {"obs": {"a": 2, "A": 1}, "c": "y", "C": 2, "a/b~": False, "pos": [3, 4]},
        {"c": "y", "C": 3, "obs": {"A": 2, "a": None}, "a/b~": True, "pos": [3, None]},
        {"c": None, "obs": None},
    ]
    dataset = load_records(records, action="c")
    assert dataset.actions[0].labels == ("x", "y")
    assert get_inputs(dataset) == {
        "C": [1, 2],
        "obs.A": [0.5, 1],
        "obs.a": [-1, 2],
        "a/b~": [1, 0],
        "pos_0": [1, 3],
        "pos_1": [2.5, 4],
    }
    assert dataset.dropped_row_count == 2


def test_single_item_list_is_label_when_keys_differ_in_case(load_records):
    records = [{"C": 1, "c": ["left"]}, {"C": 2, "c": ["right"]}]
    assert load_records(records, action="c").actions[0].labels == ("left", "right")


def test_null_in_nested_list_is_missing(load_records):
    grids = [[[1, 2], [3, 4]], [[1, None], [3, 4]], [[5, 6], [7, 8]]]
    dataset = load_records({"grid": grid, "choice": row // 2} for row, grid in enumerate(grids))
    assert (dataset.inputs[1].tolist(), dataset.dropped_counts_by_column) == ([2, 6], {"grid_1": 1})


@pytest.mark.parametrize(
    ("lengths", "constants", "episode_key"),
    [
        ([4, 4, 4], {"type": "SampleBatch"}, "run"),
        ([4, 4, 4], {}, "run"),
        ([3, 5, 4], {}, None),
        ([2] * 5, {}, "eps_id"),
    ],
)
def test_batches_read_as_their_rows(load_records, lengths, constants, episode_key):
    rng, batches, rows = np.random.default_rng(0), [], []
    for episode, length in enumerate(lengths):
        steps = [
            {"obs": rng.normal(size=2).tolist(), "info": {"level": step}, "choice": (step + episode) % 2}
            | ({episode_key: episode} if episode_key else {})
            for step in range(length)
        ]
        batches.append(constants | {key: [step[key] for step in steps] for key in steps[0]})
        batches[-1]["gain_level"] = episode
        rows += [step | {"gain_level": episode} for step in steps]
    options = {"episode": episode_key, "features": "obs,info.level,gain_level"}
    actual, expected = load_records(batches, **options), load_records(rows, **options)
    assert get_inputs(actual) == get_inputs(expected)
    assert actual.actions[0].action_index.tolist() == [row["choice"] for row in rows]
    assert actual.episode.tolist() == expected.episode.tolist()
    assert "read as a batch" in actual.notes[0]


@pytest.mark.parametrize("size", [2, 30])
def test_vector_observation_and_action_of_one_size_are_not_a_batch(load_records, size):
    observations, actions = np.random.default_rng(0).normal(size=(2, 6, size)).tolist()
    records = [{"obs": obs, "choice": action} for obs, action in zip(observations, actions, strict=True)]
    assert load_records(records).inputs.T.tolist() == observations


def test_lists_with_scalar_action_are_not_a_batch(load_records):
    records = [
        {"type": "trial", "a": [1] * row, "b": [2] * row, "x": row, "choice": row % 2} for row in range(5)
    ]
    assert get_inputs(load_records(records, features="x")) == {"x": [0, 1, 2, 3, 4]}


def test_batch_with_unequal_list_lengths_raises(load_records):
    with pytest.raises(InputError, match="lists differ in length"):
        load_records([{"type": "SampleBatch", "obs": [1, 2, 3], "choice": [0, 1]}])


def test_nested_records_are_flattened_and_mixed_types_are_labels(load_content):
    records = [
        {"obs": {"speed": row / 2}, "pos": [row, None if row == 3 else 1], "choice": [1, "b"][row % 2]}
        for row in range(4)
    ]
    dataset = load_content("\n".join(map(json.dumps, records)), "log.jsonl")
    assert dataset.columns == ("obs.speed", "pos_0", "pos_1")
    assert dataset.inputs.tolist() == [[0, 0.5, 1], [0, 1, 2], [1, 1, 1]]
    assert dataset.actions[0].labels == ("1", "b")
    assert dataset.dropped_counts_by_column == {"pos_1": 1}


def test_fraction_after_many_integer_records_is_not_rounded(load_content):
    dataset = load_content(
        '{"x": 1, "choice": 0}\n{"x": 1, "choice": 1}\n' * 15_000 + '{"x": 1.5, "choice": 1}', "log.jsonl"
    )
    assert dataset.inputs[0, -1] == 1.5


def test_column_types_are_inferred_from_all_records(load_content):
    records = [{"x": 1, "it's": "a", "at": "2024-01-02", "choice": row % 2} for row in range(30_000)]
    records.append({"choice": 1, "x": 1.5, "it's": 7, "at": "2024-01-01"})
    dataset = load_content("\n".join(map(json.dumps, records)), "log.jsonl", order="at", features="x,it's")
    assert (dataset.columns, dataset.inputs[:, :2].tolist()) == (("x", "it's=a"), [[1.5, 1], [0, 1]])
