"""Tables without one decision per row, and the options that their error messages suggest."""

import ast

import numpy as np
import pandas as pd
import pytest

import polspace
from polspace.data.column_spec import ColumnSpec
from polspace.errors import PARAMETER_REFERENCE, InputError
from polspace.io.pipeline import load_data


def get_suggested_options(data, pattern, sentence_index=0, **options):
    """Assert that loading raises, and return `options` updated with the arguments that the error suggests.

    `sentence_index` selects among the sentences of the message that contain an argument.
    """
    with pytest.raises(InputError, match=pattern) as raised:
        load_data(data, ColumnSpec(**options))
    suggestions = [
        {name: ast.literal_eval(value) for name, value in PARAMETER_REFERENCE.findall(sentence) if value}
        for sentence in str(raised.value).split(". ")
    ]
    return options | [suggestion for suggestion in suggestions if suggestion][sentence_index]


def make_streams(name="env", is_cyclic=True, stickiness=2.0, row_count=1200):
    rng = np.random.default_rng(0)
    stream = np.arange(row_count) % 4 if is_cyclic else rng.integers(4, size=row_count)
    cue, noise = rng.normal(size=(2, row_count))
    previous_action, action = np.zeros(4), np.zeros(row_count, int)
    for row, index in enumerate(stream):
        action[row] = cue[row] + stickiness * previous_action[index] + rng.logistic() > 0
        previous_action[index] = 2 * action[row] - 1
    done = rng.random(row_count) < 0.05
    return pd.DataFrame({name: stream, "cue": cue, "noise": noise, "action": action, "done": done})


@pytest.mark.parametrize(("name", "is_cyclic"), [("env", True), ("envId", False), ("slot", True)])
@pytest.mark.parametrize("options", [{}, {"episode_end": "done"}])
@pytest.mark.parametrize("lag", [None, {"action": 1}])
def test_interleaved_streams_raise_and_suggested_options_separate_them(name, is_cyclic, options, lag):
    frame = make_streams(name, is_cyclic)
    suggested_options = get_suggested_options(
        frame, f"'{name}' interleaves the rows of 4", action="action", lag=lag, **options
    )
    episode_index = frame.groupby(name).done.transform(lambda done: done.cumsum() - done) if options else 0
    reference = frame.assign(run=frame[name] * 1000 + episode_index).drop(columns=name)
    expected = load_data(reference, ColumnSpec(action="action", episode="run", lag=lag))
    actual = load_data(frame, ColumnSpec(**suggested_options))
    assert np.array_equal(actual.inputs, expected.inputs)
    assert np.array_equal(actual.episode, expected.episode)


def test_suggested_options_for_interleaved_streams_detect_lag():
    options = {"action": "action", "episode_end": "done", "lag": {"action": 1}}
    suggested_options = get_suggested_options(
        make_streams(), "interleaves", features="cue,noise,action_lag1", **options
    )
    assert set(polspace.identify(make_streams(), **suggested_options).used) == {"cue", "action_lag1"}


def test_interleaving_column_may_be_declared_an_input():
    assert load_data(make_streams(), ColumnSpec(action="action", features="env,cue")).columns == (
        "env",
        "cue",
    )


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (make_streams("side", stickiness=0), {"lag": {"action": 1}}),
        (make_streams("env", False, stickiness=0), {"lag": {"action": 1}}),
        (make_streams("subject", False, stickiness=0), {}),
        (make_streams("stimulus_pair", False), {"lag": {"action": 1}}),
        (make_streams().sort_values("env", kind="stable"), {"lag": {"action": 1}, "episode_end": "done"}),
        (make_streams().sort_values("env", kind="stable").assign(env=0, trial=np.arange(1200) % 20), {}),
        (make_streams(), {"cluster": "env", "episode_end": "done"}),
        (make_streams(), {"where": "env = 0"}),
    ],
)
def test_columns_that_only_resemble_streams_are_accepted(frame, options):
    assert "cue" in load_data(frame, ColumnSpec(action="action", **options)).columns


def make_choice_experiment(has_mask=False):
    rng, rows = np.random.default_rng(1), np.arange(900)
    price, noise = rng.normal(size=(2, 900))
    available = (rng.random(900) < 0.7) | (rows % 3 == 0) | (not has_mask)
    utility = np.where(available, rng.gumbel(size=900) - price, -np.inf).reshape(-1, 3)
    frame = pd.DataFrame({"person": rows // 30, "question": rows // 3 % 10, "option": rows % 3})
    frame = frame.assign(price=price, noise=noise, available=available.astype(int))
    frame["chosen"] = (utility == utility.max(axis=1, keepdims=True)).ravel().astype(int)
    return frame if has_mask else frame.drop(columns="available")


@pytest.mark.parametrize(
    ("order", "episode"),
    [
        ("person", "person"),
        ("person", None),
        ("option", "person"),
        (["person", "question", "chosen"], "person"),
    ],
)
def test_long_table_with_restarting_decision_ids_is_detected(order, episode):
    frame = make_choice_experiment().sort_values(order, kind="stable")
    if order == ["person", "question", "chosen"]:
        frame = frame[::-1]  # the chosen row is first
    suggested_options = get_suggested_options(frame, "looks long", action="chosen", episode=episode)
    assert suggested_options["long"] == ["question", "option"]
    assert list(polspace.identify(frame, **suggested_options).used) == ["price"]
    wide_options = get_suggested_options(frame, "looks long", 1, action="chosen", episode=episode)
    assert load_data(frame, ColumnSpec(**wide_options)).row_count == 900


def test_state_that_changes_with_action_is_not_a_decision_id():
    rng = np.random.default_rng(2)
    switch = np.arange(600) % 3 == rng.integers(2, size=200).repeat(3)
    for side in (switch.cumsum() % 2, (switch.cumsum() - switch) % 2):
        table = {"person": np.arange(600) // 60, "side": side, "switch": switch}
        assert load_data(table, ColumnSpec(action="switch", episode="person")).row_count == 600


LONG_OPTIONS = {"action": "chosen", "long": "question,option", "episode": "person"}


@pytest.mark.parametrize(
    ("name", "values"), [("available", [0, 1]), ("blocked", [1, 0]), ("stock", ["gone", "on the shelf"])]
)
def test_flag_whose_rows_are_never_chosen_is_a_mask(name, values):
    frame = make_choice_experiment(has_mask=True)
    expected = polspace.identify(frame[frame.available == 1].drop(columns="available"), **LONG_OPTIONS)
    frame.insert(3, name, np.array(values)[frame.pop("available")])
    result = polspace.identify(frame, **LONG_OPTIONS)
    assert list(result.used) == ["price"]
    assert result["price"].statistic == pytest.approx(expected["price"].statistic)
    assert f"{name!r} is taken as an availability mask" in " ".join(result.notes)
    dataset = load_data(frame, ColumnSpec(**LONG_OPTIONS, features=[name, "price"]))
    assert [feature.name for feature in dataset.features] == [name, "price"]


def test_flags_that_are_rare_or_sometimes_chosen_stay_inputs():
    frame = make_choice_experiment()
    unchosen = np.flatnonzero(frame.chosen == 0)
    frame = frame.assign(rare=frame.index.isin(unchosen[:5]), costly=frame.price > 1)
    assert {"rare", "costly"} <= {
        feature.name for feature in load_data(frame, ColumnSpec(**LONG_OPTIONS)).features
    }


def make_disjoint_columns(names):
    rng = np.random.default_rng(3)
    contrast, side = rng.exponential(size=400), rng.integers(len(names), size=400)
    choice = np.where(side == 0, -2, 2) * contrast + rng.logistic(size=400) > 0
    columns = {name: np.where(side == index, contrast, np.nan) for index, name in enumerate(names)}
    return pd.DataFrame(columns | {"choice": choice})


@pytest.mark.parametrize("names", [["left side", "right.side"], ["left", "right", "top"]])
def test_disjoint_numeric_columns_raise_and_suggested_options_merge_them(names):
    frame = make_disjoint_columns(names)
    suggested_options = get_suggested_options(
        frame, f"{', '.join(names)} are never filled together", action="choice"
    )
    result = polspace.identify(frame, **suggested_options)
    assert (result.decisions, list(result.used)) == (400, list(suggested_options["derive"]))


def test_disjoint_text_columns_raise_and_suggested_options_merge_them():
    table = {
        "word": ["a", None, "b", None] * 5,
        "image": [None, "c", None, "d"] * 5,
        "key": [0, 1, 1, 0, 1] * 4,
    }
    dataset = load_data(
        table, ColumnSpec(**get_suggested_options(table, "never filled together", action="key"))
    )
    assert dataset.columns == ("joined=b", "joined=c", "joined=d")


@pytest.mark.parametrize("has_other_events", [False, True])
def test_stimulus_and_response_on_different_rows_raise_and_suggest_lags(has_other_events):
    rng, rows, expected = np.random.default_rng(4), [], []
    for cue, target in rng.normal(size=(200, 2)):
        rows += [{"cue": cue}, {"target": target}]
        other_event_count = rng.integers(3)
        if has_other_events:
            rows += [{}] * other_event_count
        if rng.random() < 0.9:
            rows.append({"key": "left" if 2 * cue + rng.logistic() > 0 else "right"})
            expected.append([cue, target])
    frame = pd.DataFrame(rows)
    suggested_options = get_suggested_options(
        frame, r"stimulus \(cue, target\) and the response \(key\) are on diff", action="key"
    )
    assert load_data(frame, ColumnSpec(**suggested_options)).inputs.T.tolist() == expected
    assert list(polspace.identify(frame, **suggested_options).used) == ["cue_lag2"]


@pytest.mark.parametrize("parameter", ["episode", "cluster", "order", "by", "episode_end"])
def test_empty_role_column_raises(tmp_path, parameter):
    make_streams().drop(columns="env").assign(blank=None).to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(InputError, match=f"`{parameter}`: column 'blank' has no values"):
        load_data(tmp_path / "log.csv", ColumnSpec(action="action", **{parameter: "blank"}))
    assert load_data(tmp_path / "log.csv", ColumnSpec(action="action")).row_count == 1200


def test_one_empty_end_flag_among_others_is_accepted():
    table = {"cue": range(4), "action": [0, 1, 1, 0], "done": [None, 1, None, 1], "cut": [None] * 4}
    assert load_data(table, ColumnSpec(action="action", episode_end="done,cut")).episode.tolist() == [
        0,
        0,
        1,
        1,
    ]


@pytest.mark.parametrize(("name", "episode"), [("trial", None), ("n", "person")])
def test_trial_counter_of_shared_stimulus_lists_is_not_a_stream(name, episode):
    rng, rows = np.random.default_rng(5), np.arange(1200)
    cue = rng.normal(size=(3, 20))[rows // 400, rows % 20]
    table = {"person": rows // 20, name: rows % 20, "cue": cue, "action": cue + rng.logistic(size=1200) > 0}
    assert "cue" in load_data(table, ColumnSpec(action="action", episode=episode, lag={"action": 1})).columns


def test_text_column_that_is_not_a_decision_id_is_accepted():
    rows = np.arange(600)
    table = {"person": rows // 60, "kind": np.array(list("abcd"))[rows % 4], "action": rows % 7 == 0}
    assert load_data(table, ColumnSpec(action="action", episode="person")).row_count == 600


def test_named_mask_applies_if_features_omit_it_unless_it_is_ignored():
    frame = make_choice_experiment(has_mask=True)
    action = load_data(frame, ColumnSpec(**LONG_OPTIONS, features="price")).actions[0]
    assert np.array_equal(action.availability_mask.T.ravel(), frame.available == 1)
    assert (
        load_data(frame, ColumnSpec(**LONG_OPTIONS, features="price", ignore="available"))
        .actions[0]
        .availability_mask
        is None
    )
