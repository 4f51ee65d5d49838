"""The options that assign roles to columns, derive columns and filter rows."""

import numpy as np
import pytest

from polspace.data.column_spec import ColumnSpec
from polspace.data.dataset import ContinuousAction, Dataset, DiscreteAction, Feature
from polspace.errors import InputError
from polspace.io.pipeline import load_data
from tests.io.loading import get_inputs, load_table

TABLE = {
    "day": [1, 1, 1, 1, 2, 2, 2, 2],
    "a1": [1, 2, 3, 4, 5, 6, 7, 8],
    "a2": [0, 1, 0, 0, 1, 1, 1, 0],
    "colour": ["red", "blue", "green", "red", "blue", "red", "red", "green"],
    "choice": [1, 2, 2, 1, 2, 1, 1, 2],
    "reward": [1, 0, 1, 1, 0, 0, 1, 1],
}


def load_example(changes=(), **options) -> Dataset:
    """Load `TABLE` with the columns in `changes` added or replaced."""
    return load_table(TABLE | dict(changes), **{"episode": "day"} | options)


def test_defaults_encode_categories_and_exclude_outcomes():
    dataset = load_example()
    assert dataset.columns == ("a1", "a2", "colour=green", "colour=red")
    colour = Feature("colour", (2, 3), levels=("blue", "green", "red"))
    assert dataset.features == (Feature("a1", (0,)), Feature("a2", (1,)), colour)
    assert get_inputs(dataset)["colour=green"] == [0, 0, 1, 0, 0, 0, 0, 1]
    assert "discrete choice" in dataset.notes[0]
    assert "reward" in dataset.notes[1]
    assert "`features`" in dataset.notes[1]


def test_feature_options_select_and_encode_columns():
    assert load_example(features="reward,a*").columns == ("reward", "a1", "a2")
    assert load_example(features="*", ignore=["a*", "colour"]).columns == ("reward",)
    assert load_example({"a*": TABLE["a1"]}, features="a*").columns == ("a*",)
    assert load_example({"a1,a2": TABLE["a1"]}, features="a1,a2,reward").columns == ("a1,a2", "reward")
    assert load_example(features="colour", constant=False).columns == (
        "colour=blue",
        "colour=green",
        "colour=red",
    )
    assert load_example(features="a2", categorical="a2").columns == ("a2=1",)


def test_group_and_keep_define_features():
    dataset = load_example(features="reward", group={"both": ["a1", "colour"]}, keep="a2")
    assert dataset.features == (
        Feature("reward", (0,)),
        Feature("both", (1, 2, 3)),
        Feature("a2", (4,), is_kept=True),
    )
    assert [
        (feature.name, feature.is_kept) for feature in load_example(group={"a": "a*"}, keep="a").features
    ] == [
        ("a", True),
        ("colour", False),
    ]


def test_lags_are_built_before_rows_are_dropped():
    dataset = load_example({"choice": [1, 2, -1, 1, 2, 1, 1, 2]}, missing=[-1], lag={"choice": 1, "a1": 1})
    assert get_inputs(dataset)["a1"] == [2, 6, 7, 8]
    assert get_inputs(dataset)["a1_lag1"] == [1, 5, 6, 7]
    assert get_inputs(dataset)["choice_lag1=2"] == [0, 1, 0, 0]
    assert (dataset.dropped_row_count, dataset.dropped_counts_by_column) == (
        4,
        {"choice": 1, "choice_lag1": 3, "a1_lag1": 2},
    )


def test_lagged_outcomes_are_features():
    dataset = load_example(lag={"reward": 2}, features="reward_lag*")
    assert dataset.inputs.tolist() == [[0, 1, 0, 1], [1, 0, 0, 0]]
    assert "reward_lag1" in load_example(lag={"reward": 1}).columns
    assert "Not tested" in load_example(lag={"reward": 1}, features="a1").notes[1]


def test_missing_codes_apply_globally_or_per_column():
    dataset = load_example(
        {"a1": [1, 2, 3, 4, 5, 6, "late", 8]}, missing=["green", {"a1": [2, "late"]}], features="a1,colour"
    )
    assert get_inputs(dataset)["a1"] == [1, 4, 5, 6]
    assert dataset.dropped_counts_by_column == {"a1": 2, "colour": 2}


def test_note_names_column_that_drops_many_rows():
    dataset = load_example({"noise": [1, 2, np.nan, np.nan, np.inf, np.nan, 3, 4]})
    assert (dataset.row_count, dataset.dropped_counts_by_column) == (4, {"noise": 4})
    assert "`ignore='noise'`" in dataset.notes[-1]


def test_empty_column_drops_no_rows():
    empty_column = {"blank": [None] * 8}
    assert load_example(empty_column).features == load_example().features
    dataset = load_example(empty_column, features="a1,blank")
    assert (dataset.row_count, dataset.features[1].untestable_reason) == (8, "it has no values")


def test_identifier_column_is_not_one_hot_encoded():
    rows = np.arange(50_000)
    dataset = load_data(
        {"id": [f"t{row}" if row else None for row in rows], "x": rows, "a": rows % 3}, ColumnSpec(action="a")
    )
    assert (dataset.columns, dataset.dropped_row_count) == (("x",), 0)
    assert "identifier" in dataset.features[0].untestable_reason


def test_single_level_category_stays_a_feature():
    dataset = load_example({"room": ["A"] * 8}, features="room")
    assert (dataset.columns, dataset.inputs.tolist()) == (("room=A",), [[1] * 8])


def test_labels_that_differ_in_case_are_reported():
    assert "'Red' and 'red'" in load_example({"colour": ["Red", *TABLE["colour"][1:]]}).notes[-1]


def test_where_and_derive_apply_after_lags():
    dataset = load_example(
        lag={"choice": 1, "reward": 1},
        derive={"stay": "(2 * choice_lag1 - 3) * reward_lag1", "half": "a1 // 2", "more": "stay + half"},
        where=["a1 NOT IN (1, 2, 5)", "colour <> 'green' OR stay = 0"],
    )
    assert get_inputs(dataset)["a1"] == [3, 4, 6, 7]
    assert get_inputs(dataset)["stay"] == [0, 1, 0, 0]
    assert get_inputs(dataset)["more"] == [1, 3, 3, 3]
    assert dataset.dropped_row_count == 0


def test_derive_supports_functions_windows_and_conditionals():
    derive = {
        "log": "ln(a1 - 1)",
        "rank": "rank() OVER (ORDER BY -a1)",
        "size": "CASE WHEN a1 > 4 THEN 'big' ELSE 'small' END",
        "ratio": "1.5 / (a1 - 8)",
    }
    dataset = load_example(derive=derive, where="a1 > 1", features=list(derive))
    assert get_inputs(dataset)["log"] == pytest.approx(np.log([1, 2, 3, 4, 5, 6]))
    assert get_inputs(dataset)["rank"] == [7, 6, 5, 4, 3, 2]
    assert get_inputs(dataset)["size=small"] == [1, 1, 1, 0, 0, 0]
    assert dataset.dropped_counts_by_column == {"ratio": 1}


def test_expressions_cannot_read_files(tmp_path):
    (tmp_path / "other.csv").write_text("n\n1\n")
    with pytest.raises(InputError, match="cannot read files"):
        load_example(where=f"a1 > (SELECT n FROM read_csv('{tmp_path / 'other.csv'}'))")


def test_episodes_need_not_be_contiguous():
    dataset = load_example({"day": list("babababa"), "who": list("xxyyxxyy")}, cluster="who", lag={"a1": 1})
    assert get_inputs(dataset)["a1"] == [5, 6, 7, 8]
    assert get_inputs(dataset)["a1_lag1"] == [1, 2, 3, 4]
    assert (dataset.episode.tolist(), dataset.cluster.tolist()) == ([0, 1, 2, 3], [0, 0, 1, 1])


@pytest.mark.parametrize(
    "sort_keys",
    [
        ["10", "9", "100", "2"],
        [2**60 + 2, 2**60 + 1, 2**60 + 3, 2**60],
        [str(10**20 + offset) for offset in (2, 1, 3, 0)],
        ["2024-01-01T09:00Z", "2024-01-01T10:00+02:00", "2024-01-02 00:00Z", "2023-12-31T23:00Z"],
        ["10:00:00", "09:30:00", "10:00:00.5", "00:01:00"],
    ],
)
def test_order_sorts_numbers_dates_and_times(sort_keys):
    assert get_inputs(load_example({"t": sort_keys * 2}, order="t"))["a1"] == [4, 2, 1, 3, 8, 6, 5, 7]


def test_ties_in_order_are_reported():
    assert "4 rows tie" in load_example({"t": [1, 2, 3, 4] * 2}, order="t", episode=None).notes[0]


def test_end_flags_split_episodes_and_raise_as_episode_ids():
    rows = np.arange(30)
    table = {"x": rows, "a": rows % 3, "terminal": rows == 9, "cut": (rows == 19).astype(int)}
    dataset = load_data(table, ColumnSpec(action="a", episode_end=["terminal", "cut"]))
    assert (dataset.columns, dataset.episode.tolist()) == (("x",), (rows // 10).tolist())
    for flag_name in ("terminal", "cut"):
        with pytest.raises(InputError, match=f"`episode_end='{flag_name}'`"):
            load_data(table, ColumnSpec(action="a", episode=flag_name))
    for two_episodes in (rows // 20, rows % 2):
        assert load_data(table | {"e": two_episodes}, ColumnSpec(action="a", episode="e")).episode[-1] == 1


def test_by_loads_one_dataset_per_subject():
    datasets = load_example({"who": ["zoe", "al", "al", "zoe", "zoe", "bo", "bo", "al"]}, by="who")
    assert list(datasets) == ["zoe", "al", "bo"]
    assert get_inputs(datasets["zoe"])["a1"] == [1, 4, 5]
    assert datasets["zoe"].episode.tolist() == [0, 0, 1]
    assert datasets["zoe"].columns == ("a1", "a2", "colour=red")
    assert "is 2 in all 3" in str(datasets["al"])
    assert isinstance(datasets["bo"], InputError)


def test_action_type_is_inferred_per_column():
    rng = np.random.default_rng(0)
    table = {
        "x": rng.normal(size=200),
        "move": rng.choice(["up", "down", "stay"], 200),
        "force": rng.integers(60, size=200),
        "fire": rng.random(200) < 0.5,
        "turn": rng.normal(size=200),
    }
    dataset = load_data(table, ColumnSpec(action="move,force,fire,turn"))
    assert [type(action) for action in dataset.actions] == [DiscreteAction, DiscreteAction, ContinuousAction]
    assert [action.labels for action in dataset.actions[:2]] == [("down", "stay", "up"), ("false", "true")]
    assert dataset.actions[2].names == ("force", "turn")
    assert "whole numbers, but" in dataset.notes[1]
    assert isinstance(
        load_data(table, ColumnSpec(action="force", policy="softmax")).actions[0], DiscreteAction
    )
    assert isinstance(
        load_data(table, ColumnSpec(action="fire", policy="gaussian")).actions[0], ContinuousAction
    )


def test_outcome_named_columns_are_excluded_by_default():
    outcome_names = [
        "RT",
        "key_resp.corr",
        "isCorrect",
        "next_a1",
        "next_obs_0",
        "truncated",
        "step",
        "Unnamed: 0",
    ]
    input_names = ["prev_reward", "reward_left", "correct_side", "next_piece", "start"]
    dataset = load_example(dict.fromkeys(outcome_names + input_names, TABLE["a1"]), ignore="colour")
    assert dataset.columns == ("a1", "a2", *input_names)


@pytest.mark.parametrize(
    ("choice", "relabelled_choice"),
    [(list("lrrlrllr"), [7, 3, 3, 7, 3, 7, 7, 3]), (np.arange(8.0) ** 0.5, 1 - 3 * np.arange(8.0) ** 0.5)],
)
def test_copy_of_action_raises_unless_listed_in_features(choice, relabelled_choice):
    with pytest.raises(InputError, match=r"'key' repeats the action.*`ignore=\['key'\]`.*`features`"):
        load_example({"choice": choice, "key": relabelled_choice})
    assert load_example({"choice": choice, "key": relabelled_choice}, features="key").columns == ("key",)


def test_deterministic_agent_is_accepted():
    assert load_example({"choice": np.array(TABLE["a1"]) > 4}).row_count == 8
    assert load_example({"choice": 0.5 * np.array(TABLE["a1"]) + TABLE["a2"]}).row_count == 8


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"action": "choise"}, "`action`: no column is named 'choise'. Did you mean 'choice'"),
        ({}, {"features": "z*"}, "no column matches 'z\\*'"),
        ({}, {"where": "colur = 'red'"}, "Did you mean 'colour'"),
        ({}, {"where": "a1 >"}, "`where` 'a1 >'"),
        ({}, {"where": "a1"}, "true or false"),
        ({}, {"where": "a1 > 99"}, "no row is left"),
        ({"k.x": TABLE["a1"]}, {"where": "k.x > 2"}, "double quotes"),
        ({}, {"derive": {"a1": "a2"}}, "has one of that name"),
        ({}, {"derive": {"pair": "[a1, a2]"}}, "one value for each row"),
        ({}, {"features": "choice"}, r"two roles.*`lag=\{'choice': 1\}`"),
        ({}, {"episode": "choice"}, "two roles"),
        ({}, {"features": "a1", "ignore": "a1"}, "two roles"),
        ({}, {"group": {"g": "a1", "h": "a1,a2"}}, "two roles"),
        ({}, {"group": {"a1": "a2"}}, "both named 'a1'"),
        ({}, {"ignore": "*"}, "No column is left"),
        ({}, {"lag": {"a1": 0}}, "whole number from 1"),
        ({}, {"lag": "a1:2"}, "must be a dict"),
        ({}, {"action": "colour", "policy": "gaussian"}, "needs numbers"),
        ({"t": ["1/2/2024", "10/1/2024"] * 4}, {"order": "t"}, "'1/2/2024', which cannot be placed"),
        ({"choice": [1] * 8}, {}, "is 1 in all 8"),
        ({"choice": [0.5] * 8}, {}, "is 0.5 in all 8"),
        ({"choice": [None] * 8}, {}, r"No row is complete.*choice \(8\)"),
        ({"choice": [0.5, 1.5, "?", 2, 3, 4, 5, 6]}, {}, "data row 3 has '\\?'"),
    ],
)
def test_invalid_option_raises_single_line_error(changes, options, message):
    with pytest.raises(InputError, match=message) as raised:
        load_example(changes, **options)
    assert "\n" not in str(raised.value)


def test_too_many_discrete_actions_raise():
    with pytest.raises(InputError, match="300 different values"):
        load_data(np.ones((300, 1)), ColumnSpec(action=np.arange(300) / 7, policy="softmax"))
