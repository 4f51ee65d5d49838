"""Per-action features and availability masks, in wide and long format."""

import numpy as np
import pandas as pd
import pytest

from polspace.data.column_spec import ColumnSpec
from polspace.data.dataset import Dataset, Feature
from polspace.errors import InputError
from polspace.io.pipeline import load_data
from tests.io.loading import load_table

WIDE_TABLE = {
    "age": [30, 40, 50, 60],
    "price_a": [1, 2, 3, 4],
    "price_b": [5, None, 7, 8],
    "has_b": [1, 0, 1, 1],
    "choice": ["a", "skip", "b", "a"],
}
WIDE_OPTIONS = {"per_action": {"price": {"a": "price_a", "b": "price_b"}}, "available": {"b": "has_b"}}
LONG_TABLE = pd.DataFrame(
    [
        (1, "a", 30, 1, 1), (1, "b", 30, 5, 0), (1, "skip", 30, None, 0),
        (2, "a", 40, 2, 0), (2, "skip", 40, None, 1),
        (3, "b", 50, 7, 1), (3, "skip", 50, None, 0), (3, "a", 50, 3, 0),
        (4, "a", 60, 4, 1), (4, "b", 60, 8, 0), (4, "skip", 60, None, 0),
    ],
    columns=["trip", "mode", "age", "price", "choice"],
)  # fmt: skip


def load_wide_table(changes=(), **options) -> Dataset:
    """Load `WIDE_TABLE` with the columns in `changes` replaced."""
    return load_table(WIDE_TABLE | dict(changes), **WIDE_OPTIONS | options)


def load_long_table(table=LONG_TABLE, **options) -> Dataset:
    return load_table(table, long=("trip", "mode"), **options)


@pytest.mark.parametrize(
    "load_example",
    [
        load_wide_table,
        load_long_table,
        lambda: load_long_table(LONG_TABLE.sort_values("mode", kind="stable")),
    ],
)
def test_wide_and_long_tables_give_the_same_dataset(load_example):
    dataset = load_example()
    [action] = dataset.actions
    assert dataset.features == (Feature("age", (0,)), Feature("price", per_action=(0,)))
    assert dataset.inputs.tolist() == [[30, 40, 50, 60]]
    assert (action.labels, action.action_index.tolist()) == (("a", "b", "skip"), [0, 2, 1, 0])
    assert action.values.tolist() == [[[1, 2, 3, 4], [5, 0, 7, 8], [0, 0, 0, 0]]]
    assert action.availability_mask.tolist() == [[1, 1, 1, 1], [1, 0, 1, 1], [1, 1, 1, 1]]
    assert dataset.dropped_row_count == 0


def test_missing_value_of_available_action_drops_row():
    assert load_wide_table({"price_a": [1, 2, 3, None]}).dropped_counts_by_column == {"price_a": 1}
    assert load_long_table(LONG_TABLE.replace({"price": {8: np.nan}})).dropped_counts_by_column == {
        "price": 1
    }


@pytest.mark.parametrize("label", [2, 2.0, "2", "2.0"])
def test_action_label_matches_as_number_or_string(label):
    dataset = load_wide_table(
        {"choice": [1.0, 3.0, 2.0, 1.0]}, per_action={"p": {label: "price_b"}}, available={label: "has_b"}
    )
    assert dataset.actions[0].values.tolist() == [[[0, 0, 0, 0], [5, 0, 7, 8], [0, 0, 0, 0]]]


def test_never_chosen_action_is_excluded():
    dataset = load_wide_table({"choice": ["a", "skip", "skip", "a"], "has_b": [1] * 4})
    assert (dataset.actions[0].labels, dataset.actions[0].availability_mask, dataset.dropped_row_count) == (
        ("a", "skip"),
        None,
        0,
    )
    assert "never taken: b" in dataset.notes[-1]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"has_b": [1, 0, 0, 1]}, {}, "masked out in 1 row, first in data row 3"),
        ({"has_b": [1, 0, 2, 1]}, {}, "must hold 1 and 0"),
        ({}, {"available": {"b": "has_b", "skipp": "has_b"}}, "Did you mean 'skip'"),
        ({}, {"available": {1: "has_b", 2: "has_b"}}, "The actions are a, b, skip"),
        ({}, {"action": "choice,age"}, "single `action`"),
        ({}, {"policy": "gaussian"}, "discrete action"),
        ({}, {"features": "price_a"}, "two roles"),
    ],
)
def test_invalid_wide_table_raises(changes, options, message):
    with pytest.raises(InputError, match=message):
        load_wide_table(changes, **options)


def test_long_table_lags_count_decisions():
    dataset = load_long_table(
        lag={"choice": 1, "age": 1}, derive={"again": "mode = choice_lag1"}, ignore="price,age"
    )
    assert dataset.columns == ("choice_lag1=b", "choice_lag1=skip", "age_lag1")
    assert dataset.inputs.tolist() == [[0, 0, 1], [0, 1, 0], [30, 40, 50]]
    assert dataset.actions[0].values.tolist() == [[[1, 0, 0], [0, 0, 1], [0, 1, 0]]]
    assert dataset.dropped_row_count == 1


def test_where_makes_alternatives_unavailable():
    dataset = load_long_table(where="coalesce(price, 0) NOT IN (5, 4)")
    assert dataset.inputs.tolist() == [[30, 40, 50]]
    assert dataset.actions[0].availability_mask[1].tolist() == [0, 0, 1]


def test_category_that_varies_by_alternative_is_per_action_feature():
    dataset = load_long_table(LONG_TABLE.assign(brand=list("xyzxxyyzzxy")), features="brand")
    assert dataset.features == (Feature("brand", per_action=(0, 1)),)
    assert dataset.actions[0].values[0].tolist() == [[0, 0, 0, 0], [1, 0, 1, 0], [0, 0, 1, 1]]


def test_decision_ids_are_scoped_to_episode():
    two_subjects = pd.concat([LONG_TABLE.assign(who="p"), LONG_TABLE.assign(who="q")])
    assert load_long_table(two_subjects, episode="who").episode.tolist() == [0] * 4 + [1] * 4
    assert load_long_table(two_subjects, by="who")["q"].row_count == 4
    assert load_long_table(
        LONG_TABLE.assign(end=LONG_TABLE.trip == 2), episode_end="end"
    ).episode.tolist() == [0, 0, 1, 1]
    with pytest.raises(InputError, match=r"twice.*`episode`"):
        load_long_table(two_subjects)


@pytest.mark.parametrize("chosen_flags", [[1, 1, 0], [0, 0, 0]])
def test_decision_without_exactly_one_chosen_row_raises(chosen_flags):
    with pytest.raises(InputError, match=r"does not in 1\. The first is decision 4 \(data row 9\)"):
        load_long_table(LONG_TABLE.assign(choice=[*LONG_TABLE.choice[:8], *chosen_flags]))


def test_decision_with_missing_choice_is_dropped():
    assert load_long_table(
        LONG_TABLE.assign(choice=[*LONG_TABLE.choice[:8], None, None, None])
    ).dropped_counts_by_column == {"choice": 1}


@pytest.mark.parametrize(
    ("table", "options"),
    [(LONG_TABLE, {}), (LONG_TABLE, {"features": "age"}), (LONG_TABLE.sort_values("mode"), {})],
)
def test_undeclared_long_table_raises(table, options):
    with pytest.raises(InputError, match=r"looks long.*`long=\[.trip."):
        load_table(table, **options)


def test_one_chosen_row_per_episode_adds_note_without_raising():
    assert "looks long" in " ".join(load_table(LONG_TABLE, episode="trip", features="age").notes)
    foraging = {"patch": [1, 1, 1, 2, 2, 3, 3, 3], "food": range(8), "leave": [0, 0, 1, 0, 1, 0, 0, 1]}
    assert load_data(foraging, ColumnSpec(action="leave")).row_count == 8
