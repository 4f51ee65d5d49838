"""A column that may be a consequence of the decision never changes a verdict without an error or note."""

import ast
import json
import re
import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import polspace
from polspace import api
from polspace.cli.flags import format_flags
from polspace.cli.identify import identify as identify_command
from polspace.data import chunked
from polspace.errors import InputError
from polspace.timing import check, sampling

ROW_COUNT = 600


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def table(rng):
    """The trials of an agent that uses only `cue`."""
    cue, noise = rng.normal(size=(2, ROW_COUNT))
    choice = (2 * cue + rng.logistic(size=ROW_COUNT) > 0).astype(int)
    return pd.DataFrame({"cue": cue, "noise": noise, "choice": choice})


@pytest.fixture
def consequence(table, rng):
    """A noisy function of the action."""
    return table.choice + rng.normal(size=ROW_COUNT)


@pytest.fixture
def analysed_datasets(monkeypatch):
    datasets, identify_decisions = [], api.identify_decisions

    def record_and_identify(dataset, settings):
        datasets.append(dataset)
        return identify_decisions(dataset, settings)

    monkeypatch.setattr(api, "identify_decisions", record_and_identify)
    return datasets


def run_identify(data, **options) -> polspace.Identification:
    return polspace.identify(data, **{"action": "choice"} | options)


def get_leakage_message(data, function=polspace.identify, **options):
    with pytest.raises(InputError, match="may follow the decision") as error:
        function(data, **{"action": "choice"} | options)
    return str(error.value)


def parse_feature_lists(message):
    return [ast.literal_eval(text) for text in re.findall(r"`features=([^`]+)`", message)]


def parse_features(message):
    """Return the list for an agent that saw none of the ambiguous columns."""
    return parse_feature_lists(message)[-1]


@pytest.mark.parametrize("name", ["final_state", "level2_choice", "gain", "rewardVolume", "z"])
def test_used_column_after_action_raises(table, consequence, name):
    table[name] = consequence
    message = get_leakage_message(table)
    assert f"{name} (comes after the action's column" in message
    assert parse_features(message) == ["cue", "noise"]
    assert run_identify(table, features=parse_features(message)).used == ["cue"]


@pytest.mark.parametrize("name", ["gain", "level2_choice", "final_state"])
def test_outcome_word_after_leading_action_raises(table, consequence, name):
    assert name in get_leakage_message(table[["choice", "cue", "noise"]].assign(**{name: consequence}))


def test_near_deterministic_column_after_leading_action_raises(table, rng):
    table["z"] = table.choice + rng.uniform(size=ROW_COUNT) / 2
    assert "nearly determines" in get_leakage_message(table[["choice", "cue", "z"]])


@pytest.mark.parametrize("name", ["respnum", "z"])
def test_finer_coding_of_response_before_action_raises(table, rng, name):
    table.insert(2, name, 2 * table.choice + rng.integers(2, size=ROW_COUNT))
    assert parse_features(get_leakage_message(table)) == ["cue", "noise"]


def test_relabelling_given_layout_raises(rng):
    choice = rng.choice(3, size=ROW_COUNT, p=[0.6, 0.3, 0.1])
    layout = np.array([[0, 1, 2], [0, 2, 1], [1, 0, 2], [2, 1, 0]])[rng.choice(4, ROW_COUNT)]
    columns = {"a": layout[:, 0], "b": layout[:, 1], "side": (layout == choice[:, None]).argmax(axis=1)}
    table = pd.DataFrame(columns | {"choice": choice}).map("XYZ".__getitem__)
    message = get_leakage_message(table)
    assert "side (is a relabelling of the action, given" in message
    assert parse_features(message) == ["a", "b"]


def test_relabelling_given_lag_names_the_response(rng):
    choice = np.cumsum(rng.uniform(size=ROW_COUNT + 1) < 0.25) % 2
    columns = {"choice": choice[1:], "stay": choice[1:] == choice[:-1], "prev_choice": choice[:-1]}
    message = get_leakage_message(columns)
    assert "stay (is a relabelling of the action, given prev_choice)" in message
    assert parse_features(message) == ["prev_choice"]


def test_collider_is_detected_when_masked_by_collinear_column(table, rng):
    collider = table.choice + table.noise + rng.normal(size=ROW_COUNT) / 2
    assert parse_features(get_leakage_message(table.assign(y=collider, z=2 * collider))) == ["cue", "noise"]


@pytest.mark.parametrize("name", ["reward", "latency"])
@pytest.mark.parametrize("action_index", [0, 3])
def test_input_with_outcome_name_raises_instead_of_crediting_correlate(table, rng, name, action_index):
    inputs = pd.DataFrame(
        {name: table.cue, "proxy": table.cue + rng.normal(size=ROW_COUNT), "noise": table.noise}
    )
    inputs.insert(action_index, "choice", table.choice)
    assert f"{name} (is named like an outcome" in get_leakage_message(inputs)
    assert run_identify(inputs, features=[name, "proxy", "noise"]).used == [name]


def test_excluded_column_that_changes_nothing_does_not_raise(table, rng, consequence):
    expected = run_identify(table).features
    action_first_table = table[["choice", "cue", "noise"]].assign(reward=consequence)
    table.insert(2, "rt", rng.exponential(size=ROW_COUNT))
    for data, name in [(table, "rt"), (action_first_table, "reward")]:
        result = run_identify(data)
        assert result.features == expected
        assert any(name in note for note in result.notes)


def test_independent_column_after_action_gets_note(table, rng):
    result = run_identify(table.assign(z=rng.normal(size=ROW_COUNT)))
    assert (result.used, result["z"].verdict) == (["cue"], "not_detected")
    assert "changed no verdict: z (comes after" in result.notes[-1]


def test_tables_without_leakage_candidates_are_analysed_once(table, consequence, analysed_datasets):
    block = np.arange(ROW_COUNT) // 30 % 2
    tables = [
        table,
        table[["choice", "cue", "noise"]],
        table.assign(trial=np.arange(ROW_COUNT))[["trial", "choice", "cue", "noise"]],
        table.assign(reward=consequence, terminated=False, next_cue=table.cue + table.choice),
        table.assign(choice=table.cue > 0.3),
        table.assign(condition=block, trial=np.arange(ROW_COUNT)),
    ]
    for count, data in enumerate(tables, start=1):
        assert run_identify(data).used == ["cue"]
        assert len(analysed_datasets) == count


def test_threshold_on_discrete_input_gets_note(table):
    level = table.cue.round()
    result = run_identify(table.assign(cue=level, choice=level > 0))
    assert result.used == ["cue"]
    assert "cue (determines the action)" in result.notes[-1]


def test_rare_outcome_is_not_block_level(table, rng):
    table["z"] = table.choice * (rng.uniform(size=ROW_COUNT) < 0.15)
    assert "z (comes after" in get_leakage_message(table, test="wilks")


def test_explicit_features_and_arrays_are_not_checked(table, consequence):
    table["z"] = consequence
    assert run_identify(table, features="*").used == ["cue", "z"]
    assert run_identify(table[["cue", "z"]].to_numpy(), action=table.choice.to_numpy()).used == ["x0", "x1"]


@pytest.mark.parametrize("options", [{"rule": "combinatorial"}, {"test": "wilks"}, {"by": "subject"}])
def test_check_applies_with_options(table, consequence, options):
    table = table.assign(z=consequence, subject=np.arange(ROW_COUNT) // 200)
    assert "z (comes after" in get_leakage_message(table.to_dict("list"), **options)


def test_false_positive_in_one_subject_does_not_raise(table, rng):
    table = table.assign(z=rng.normal(size=ROW_COUNT), subject=np.arange(ROW_COUNT) // 60)
    options = {"by": "subject", "test": "wilks", "correction": "none"}
    subjects = run_identify(table, features="*", **options).results.values()
    # At this level the smallest p-value is significant alone, but not among 10 subjects.
    options["alpha"] = 1.01 * min(subject["z"].p_value for subject in subjects)
    result = run_identify(table, **options)
    assert not any("z" in subject.used for subject in result.results.values())
    assert all("Left out, since they may follow" in subject.notes[-1] for subject in result.results.values())


def test_leakage_in_long_table_raises(rng):
    price = rng.normal(size=(ROW_COUNT, 3))
    chosen = (rng.gumbel(size=price.shape) - price).argmax(axis=1)[:, None] == np.arange(3)
    question, option = np.indices(price.shape).reshape(2, -1)
    columns = {"question": question, "option": option, "price": price.ravel(), "choice": chosen.ravel()}
    options = {"long": ("question", "option")}
    assert run_identify(columns, **options).used == ["price"]
    gaze = chosen.ravel() + rng.normal(size=chosen.size)
    assert parse_features(get_leakage_message(columns | {"gaze": gaze}, **options)) == ["price"]


def test_leakage_in_multiple_files_and_chunked_dataset_raises(
    table, consequence, tmp_path, monkeypatch, analysed_datasets
):
    paths = [tmp_path / "first.csv", tmp_path / "second.csv"]
    table.assign(z=consequence)[:300].to_csv(paths[0], index=False)
    table.assign(z=consequence)[300:].to_csv(paths[1], index=False)
    assert parse_features(get_leakage_message(paths)) == ["cue", "noise"]
    monkeypatch.setattr(chunked, "MAX_ROW_COUNT", 500)
    assert parse_features(get_leakage_message(paths, test="wilks")) == ["cue", "noise"]
    assert isinstance(analysed_datasets[-1], chunked.ChunkedDataset)


def test_successor_observation_is_excluded_by_name_or_raises(table, rng, tmp_path):
    observations = table[["cue", "noise"]].to_numpy()
    probability = 1 / (1 + np.exp(-2 * table.cue * (2 * table.choice - 1)))
    successors = observations + table.choice.to_numpy()[:, None] + rng.normal(size=observations.shape)

    def write_records(successor_name):
        rows = zip(observations.tolist(), table.choice, successors.tolist(), probability, strict=True)
        keys = ["obs", "choice", successor_name, "action_prob"]
        path = tmp_path / f"{successor_name}.jsonl"
        path.write_text("\n".join(json.dumps(dict(zip(keys, row, strict=True))) for row in rows))
        return path

    assert run_identify(write_records("new_obs")).used == ["obs_0"]
    assert parse_features(get_leakage_message(write_records("z"))) == ["obs_0", "obs_1"]


def test_suggested_list_keeps_lags_derived_columns_and_groups(table, consequence):
    options = {"lag": {"z": 1}, "derive": {"square": "cue * cue"}, "group": {"nuisance": ["noise"]}}
    features = parse_features(get_leakage_message(table.assign(z=consequence), **options))
    assert features == ["cue", "nuisance", "z_lag1", "square"]
    assert run_identify(table.assign(z=consequence), features=features, **options).used == ["cue"]


@pytest.mark.parametrize(("name", "expected_length"), [("z", 3), ("unit_40", 32)])
def test_suggested_list_for_wide_table_is_complete(table, consequence, rng, name, expected_length):
    units = pd.DataFrame(rng.normal(size=(ROW_COUNT, 30))).add_prefix("unit_")
    wide_table = pd.concat([units, table], axis=1).assign(**{name: consequence})
    message = get_leakage_message(wide_table, test="wilks")
    arguments = shlex.split(
        format_flags(message, identify_command).partition("if not, pass ")[2].partition(" instead")[0]
    )
    assert arguments == ["--features", ",".join(parse_features(message))]
    assert len(parse_features(message)) == expected_length
    result = run_identify(wide_table, features=arguments[1], test="wilks")
    assert [feature.name for feature in result.features] == [*units, "cue", "noise"]


def test_all_copies_of_action_are_named_in_one_error(table):
    message = get_leakage_message(table.assign(a=table.choice.map("fj".__getitem__), b=1 - table.choice))
    assert "a, b (each repeats the action 'choice'" in message
    assert parse_features(message) == ["cue", "noise"]


@pytest.mark.parametrize("function", [polspace.clone, polspace.plan])
def test_clone_and_plan_are_checked(table, consequence, function):
    assert parse_features(get_leakage_message(table.assign(z=consequence), function)) == ["cue", "noise"]


def test_clone_includes_leakage_candidate_only_if_listed_in_uses(table, consequence, rng):
    policy = polspace.clone(table.assign(z=rng.normal(size=ROW_COUNT)), action="choice")
    assert [feature.name for feature in policy.identification.features] == ["cue", "noise"]
    assert polspace.clone(table.assign(z=consequence), action="choice", uses="cue,z").features == ["cue", "z"]


@pytest.mark.parametrize("function", [polspace.clone, polspace.plan])
@pytest.mark.parametrize(("keyword", "hint"), [("workers", "Remove it"), ("feature", "mean `features`")])
def test_unknown_keyword_raises_input_error(table, function, keyword, hint):
    with pytest.raises(InputError, match=f"no keyword '{keyword}'.*{hint}"):
        function(table, action="choice", **{keyword: 1})


def flip_values(values, probability, rng):
    return values ^ (rng.uniform(size=len(values)) < probability)


@pytest.mark.parametrize("accuracy", [0.9, 0.97, 0.99])
def test_stimulus_of_accurate_subject_is_used(rng, accuracy):
    target = rng.uniform(size=ROW_COUNT) < 0.5
    choice = flip_values(target, 1 - accuracy, rng)
    posner_table = {"cue": flip_values(target, 0.25, rng), "target": target, "choice": choice}
    result = run_identify(posner_table)
    assert "target" in result.used
    assert result.features == run_identify(posner_table, features=["cue", "target"]).features
    word, answer_key = rng.choice(["RED", "BLUE"], ROW_COUNT), np.where(target, "f", "j")
    assert run_identify({"word": word, "ink": target, "corrAns": answer_key, "choice": choice}).used == [
        "ink"
    ]


def test_answer_key_that_is_function_of_inputs_does_not_raise(table):
    table.insert(2, "corrAns", np.where(table.cue > 0, "f", "j"))
    assert run_identify(table).used == ["cue"]


def test_answer_key_with_independent_information_raises(table):
    table.insert(2, "corrAns", np.where(table.cue > 0, "f", "j"))
    assert "corrAns (is named like an outcome" in get_leakage_message(table.drop(columns="cue"))


def test_error_gives_conditional_lists_without_other_ambiguous_columns(table, rng):
    table = table[["noise", "choice", "cue"]].assign(z=rng.normal(size=ROW_COUNT))
    message = get_leakage_message(table)
    assert "If the agent saw cue before it acted" in message
    assert parse_feature_lists(message) == [["noise", "cue"], ["noise"]]
    assert message.endswith("add any of z that it saw.")


@pytest.mark.parametrize(
    "name", ["rewardVolume", "regret", "confidence", "response_times", "infos.z", "step.info.z"]
)
def test_strong_outcome_word_before_action_raises(table, consequence, name):
    table.insert(2, name, consequence)
    assert parse_features(get_leakage_message(table)) == ["cue", "noise"]


def test_relabelled_outcome_is_not_suggested_as_input(table, consequence):
    table.insert(2, "feedbackType", np.where(consequence > 0.5, 1, -1))
    table.insert(3, "volume", 1.5 * (consequence > 0.5))
    message = get_leakage_message(table)
    assert "volume (is a relabelling of feedbackType)" in message
    assert parse_features(message) == ["cue", "noise"]


def write_hdf5(path, arrays):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.update(arrays)
    return path


def test_alphabetical_file_confirms_only_the_observation(table, consequence, tmp_path, analysed_datasets):
    arrays = {"obs": table[["cue", "noise"]].to_numpy(), "choice": table.choice, "rewards": consequence}
    assert run_identify(write_hdf5(tmp_path / "clean.h5", arrays)).used == ["obs_0"]
    assert len(analysed_datasets) == 1
    for name in ("acceleration", "torque", "infos/z"):
        path = write_hdf5(tmp_path / "leaky.h5", arrays | {name: consequence})
        assert parse_features(get_leakage_message(path)) == ["obs_0", "obs_1"]


def test_alphabetical_file_without_observation_gets_note_or_raises(table, consequence, tmp_path):
    result = run_identify(write_hdf5(tmp_path / "clean.h5", dict(table)))
    assert result.used == ["cue"]
    assert "cue (is in alphabetical order" in result.notes[-1]
    path = write_hdf5(tmp_path / "leaky.h5", dict(table) | {"aftereffect": consequence})
    assert "only through the action" in get_leakage_message(path)


def test_consequence_with_neutral_name_after_leading_action_raises(table, consequence):
    table = table[["choice", "noise", "cue"]].assign(z=consequence)
    assert "cue, z (each is correlated with another used column only" in get_leakage_message(table)


def test_next_observation_is_recognised_by_values(table, consequence):
    table.insert(0, "z", consequence)
    table.insert(1, "position", consequence.shift(fill_value=0))
    message = get_leakage_message(table)
    assert "z (holds the next row's value" in message
    assert parse_features(message) == ["position", "cue", "noise"]


@pytest.mark.parametrize("name", ["prev_cue", "cue_1back"])
def test_input_beside_its_saved_lag_is_not_next_observation(table, name):
    table.insert(0, name, table.cue.shift(fill_value=0))
    assert run_identify(table).used == ["cue"]


def test_offers_are_used_and_realised_gain_raises(rng):
    gain, loss = rng.integers(10, 41, ROW_COUNT), rng.integers(5, 21, ROW_COUNT)
    noise = rng.logistic(size=ROW_COUNT)
    choice = 0.3 * gain - 0.6 * loss + noise > 0
    assert run_identify({"choice": choice, "loss": loss, "gain": gain}).used == ["loss", "gain"]
    assert run_identify({"gain": gain, "loss": loss, "choice": 2 * (gain - 25) + noise > 0}).used == ["gain"]
    for realised_gain in (gain * choice, 4 * choice + rng.normal(size=ROW_COUNT)):
        assert "gain" in get_leakage_message({"choice": choice, "loss": loss, "gain": realised_gain})
        assert "gain" in get_leakage_message({"loss": loss, "gain": realised_gain, "choice": choice})


@pytest.mark.parametrize("name", ["reward", "latency"])
@pytest.mark.parametrize("mode", ["memory", "file", "chunks", "filtered"])
def test_input_with_outcome_name_after_action_raises(rng, tmp_path, monkeypatch, name, mode):
    row_count = 3 * sampling.SAMPLE_ROW_COUNT
    cue, error, noise = rng.normal(size=(3, row_count))
    data = pd.DataFrame(
        {"trial": np.arange(row_count), "proxy": cue + error, "choice": cue > noise, name: cue}
    )
    if mode in ("file", "chunks"):
        data.to_csv(tmp_path / "log.csv", index=False)
        data = tmp_path / "log.csv"
    if mode == "chunks":
        monkeypatch.setattr(chunked, "MAX_ROW_COUNT", 5000)
    where = "trial > 10000" if mode == "filtered" else None
    message = get_leakage_message(data, test="wilks", where=where)
    assert parse_feature_lists(message) == [["trial", "proxy", name], ["trial", "proxy"]]


@pytest.mark.parametrize(("state_weight", "action_weight"), [(0, 1), (0, 4), (10, 0)])
def test_reward_is_screened_without_second_read_or_analysis(
    table, rng, monkeypatch, analysed_datasets, state_weight, action_weight
):
    read_names, open_sources = [], check.open_sources

    def open_counting_sources(data, spec):
        [source], spec = open_sources(data, spec)

        def read_columns(names, verbatim):
            read_names.extend(names)
            return source.read_columns(names, verbatim)

        return [replace(source, read_columns=read_columns)], spec

    monkeypatch.setattr(check, "open_sources", open_counting_sources)
    reward = state_weight * table.cue + action_weight * table.choice + rng.normal(size=ROW_COUNT)
    assert run_identify(table.assign(reward=reward)).used == ["cue"]
    assert len(analysed_datasets) == 1
    assert read_names == ["cue", "noise", "choice", "reward"]


def test_reward_that_only_one_action_earns_does_not_raise(table, analysed_datasets):
    assert run_identify(table.assign(reward=table.choice * (table.cue > 0))).used == ["cue"]
    assert len(analysed_datasets) == 1


def test_reward_of_transition_log_is_not_screened(table, consequence, analysed_datasets):
    assert run_identify(table.assign(reward=table.cue + consequence, terminated=False)).used == ["cue"]
    assert len(analysed_datasets) == 1


def test_long_table_error_precedes_timing_error(rng):
    price = rng.normal(size=(ROW_COUNT, 3))
    chosen = (rng.gumbel(size=price.shape) - price).argmax(axis=1)[:, None] == np.arange(3)
    question, option = np.indices(price.shape).reshape(2, -1)
    with pytest.raises(InputError, match="looks long"):
        run_identify(
            {"question": question, "option": option, "choice": chosen.ravel(), "price": price.ravel()}
        )
