"""Inputs that have caused failures in other tools, from the saved file to the verdict."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from statsmodels.discrete.conditional_models import ConditionalLogit

import polspace
from polspace import InputError
from tests.support.oracles import compute_oracle_lr_statistic


@pytest.fixture
def identify_file(tmp_path):
    """A function that saves a table as the file `name`, and returns the result of `identify` as a dict."""

    def identify_file(table, name="log.csv", **options):
        if isinstance(table, pd.DataFrame):
            table = table.to_parquet() if name.endswith("parquet") else table.to_csv(index=False)
        (tmp_path / name).write_bytes(table.encode() if isinstance(table, str) else table)
        return polspace.identify(tmp_path / name, **{"action": "choice", "test": "wilks"} | options).to_dict()

    return identify_file


def make_trials(row_count=500, seed=0):
    """Return the trials of an agent that uses `cue` and ignores `noise`."""
    rng = np.random.default_rng(seed)
    cue, noise = rng.normal(size=(2, row_count)).round(3)
    return pd.DataFrame({"cue": cue, "noise": noise, "choice": (2 * cue > rng.logistic(size=row_count)) * 1})


def get_feature_values(result, key="statistic"):
    return {feature["name"]: feature[key] for feature in result["features"]}


def compute_lr_statistics(table, action_name="choice", names=("cue", "noise")):
    """Return the likelihood-ratio statistic of each feature in `names`, computed with statsmodels."""
    inputs, actions = table[list(names)].to_numpy(float), table[action_name].to_numpy()
    return {name: compute_oracle_lr_statistic(inputs, actions, index) for index, name in enumerate(names)}


def make_approx(expected):
    return pytest.approx(expected, rel=1e-5, abs=1e-5)


def test_mostly_missing_column_drops_same_rows_from_every_fit(identify_file):
    table = make_trials()
    table.loc[100:, "noise"] = np.nan
    result = identify_file(table)
    assert (result["decisions"], result["dropped_by"]) == (100, {"noise": 400})
    assert get_feature_values(result) == make_approx(compute_lr_statistics(table[:100]))
    assert "`ignore='noise'`" in " ".join(result["notes"])
    assert identify_file(table, ignore="noise")["decisions"] == 500


def test_long_table_with_varying_choice_sets_matches_wide_table(identify_file):
    rng = np.random.default_rng(0)
    prices = rng.uniform(1, 5, (300, 5)).round(2)
    is_available = np.arange(5) < np.resize([4, 3, 5], 300)[:, None]
    choice = np.where(is_available, rng.gumbel(size=prices.shape) - prices, -np.inf).argmax(axis=1)
    trip, mode = np.nonzero(is_available)
    long_table = pd.DataFrame(
        {"trip": trip, "mode": mode, "price": prices[is_available], "choice": mode == choice[trip]}
    )
    wide_table = (
        pd.DataFrame(np.where(is_available, prices, np.nan)).add_prefix("price").assign(choice=choice)
    )
    expected = identify_file(
        wide_table.assign(has3=is_available[:, 3], has4=is_available[:, 4]),
        per_action={"price": {index: f"price{index}" for index in range(5)}},
        available={3: "has3", 4: "has4"},
    )
    result = identify_file(long_table, long="trip,mode")
    assert (result["decisions"], result["used"]) == (300, ["price"])
    assert get_feature_values(result) == make_approx(get_feature_values(expected))
    assert result["log_likelihood"] == make_approx(expected["log_likelihood"])
    with pytest.raises(InputError, match=r"looks long.*`long=\[.trip."):
        identify_file(long_table)


def test_opt_out_action_and_subject_feature_match_conditional_logit(identify_file):
    rng = np.random.default_rng(0)
    age, prices = rng.normal(size=150).round(2), rng.uniform(-1, 2, (150, 3)).round(2) * [1, 1, 0]
    chosen_mode = (np.outer(age, [0, 1, -1]) - prices + rng.gumbel(size=prices.shape)).argmax(axis=1)
    trip, mode = np.divmod(np.arange(450), 3)
    table = pd.DataFrame({"trip": trip, "mode": np.array(["a", "b", "skip"])[mode], "age": age[trip]})
    table = table.assign(price=np.where(mode < 2, prices.ravel(), np.nan), choice=mode == chosen_mode[trip])
    result = identify_file(table, long="trip,mode")
    dummies = np.eye(3)[mode, 1:]
    design = np.column_stack([dummies, dummies * age[trip, None], prices.ravel()])
    oracle = ConditionalLogit(table.choice * 1, design, groups=trip).fit(method="newton", disp=0)
    assert (result["dropped"], get_feature_values(result, "dof")) == (0, {"age": 2, "price": 1})
    assert result["log_likelihood"] == make_approx(oracle.llf)
    weights = {(row["feature"], row["action"]): row["weight"] for row in result["weights"]}
    assert [weights["age", "b"], weights["age", "skip"], weights["price", None]] == make_approx(
        oracle.params[2:]
    )


def test_integer_valued_continuous_action_is_gaussian(identify_file):
    table = make_trials().assign(
        choice=lambda frame: (10 * frame.cue + np.random.default_rng(1).normal(0, 5, 500)).astype(int)
    )
    result = identify_file(table)
    assert result["policy"] == "gaussian"
    assert f"whole numbers, but {table.choice.nunique()} different ones" in " ".join(result["notes"])
    assert get_feature_values(result) == make_approx(compute_lr_statistics(table.astype(float)))


def test_statistics_of_two_action_columns_are_summed(identify_file):
    table = make_trials().rename(columns={"choice": "fire"})
    table["code"] = np.digitize(table.cue + np.random.default_rng(1).logistic(size=500), [-1, 1])
    labelled_table = table.assign(move=np.array(["down", "stay", "up"])[table.code]).drop(columns="code")
    result = identify_file(labelled_table, action="move,fire", policy="softmax")
    move_statistics, fire_statistics = (compute_lr_statistics(table, name) for name in ("code", "fire"))
    assert get_feature_values(result) == make_approx(
        {name: move_statistics[name] + fire_statistics[name] for name in move_statistics}
    )
    assert get_feature_values(result, "dof") == {"cue": 3, "noise": 3}


def test_rare_actions_give_finite_statistics(identify_file):
    table = make_trials(900)
    table["choice"] = np.digitize(table.cue + np.random.default_rng(1).logistic(size=900), [-2, -1, 1, 2])
    table.loc[[10, 300, 500, 800], "choice"] = [5, 6, 7, 7]
    result = identify_file(table, test="robust")
    assert (len(result["actions"]), result["used"]) == (8, ["cue"])
    assert np.isfinite(
        [*get_feature_values(result).values(), *get_feature_values(result, "p_value").values()]
    ).all()


def test_more_columns_than_rows_raise(identify_file):
    table = pd.DataFrame(np.random.default_rng(0).integers(100, size=(336, 3000))).add_prefix("gene")
    with pytest.raises(InputError, match=r"336 decisions are too few for 3,000 input columns.*`features`"):
        identify_file(table.assign(choice=np.arange(336) % 2))


def test_timeout_code_is_dropped_when_declared_missing(identify_file):
    table = make_trials()
    table.loc[10::20, "choice"] = -1
    assert identify_file(table)["actions"]["-1"] == 25
    result = identify_file(table, missing=[-1], lag={"cue": 1})
    expected_rows = table.assign(cue_lag1=table.cue.shift())[1:].query("choice >= 0")
    assert result["dropped_by"] == {"choice": 25, "cue_lag1": 1}
    assert get_feature_values(result) == make_approx(
        compute_lr_statistics(expected_rows, names=("cue", "noise", "cue_lag1"))
    )


def test_end_flags_define_episodes_and_raise_as_episode_ids(identify_file):
    table = make_trials(30).assign(terminal=np.arange(30) == 9, timeout=np.arange(30) == 19)
    assert identify_file(table, episode_end="terminal,timeout")["episodes"] == 3
    with pytest.raises(InputError, match="`episode_end='terminal'`"):
        identify_file(table, episode="terminal")


def test_unique_text_column_is_not_testable(identify_file):
    table = make_trials(50_000)
    result = identify_file(table.assign(trial_id=[f"t{row}" for row in table.index]), policy="softmax")
    assert get_feature_values(result, "verdict") == {
        "cue": "used",
        "noise": "not_detected",
        "trial_id": "not_testable",
    }
    assert "identifier" in get_feature_values(result, "reason")["trial_id"]
    assert get_feature_values(result)["cue"] == make_approx(compute_lr_statistics(table)["cue"])


class BufferReusingEnvironment(gymnasium.Env):
    """Returns the same array from every step, modified in place."""

    observation_space = gymnasium.spaces.Box(0, 9, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.buffer = np.zeros(2, np.float32)
        return self.buffer, {}

    def step(self, action):
        self.buffer += [1, 2]
        return self.buffer, 0.0, bool(self.buffer[0] == 4), False, {}


def test_record_copies_reused_observation_buffer(tmp_path):
    polspace.record(
        BufferReusingEnvironment(),
        agent=lambda observation: int(observation[0] > 1),
        episodes=1,
        out=tmp_path / "log.csv",
    )
    recorded_table = pd.read_csv(tmp_path / "log.csv")[["obs_0", "obs_1", "action"]]
    assert recorded_table.to_numpy().tolist() == [[0, 0, 0], [1, 2, 0], [2, 4, 1], [3, 6, 1]]


@pytest.mark.parametrize(
    ("name", "make_cell"),
    [("log.csv", "({}, {})".format), ("log.csv", "[{} {}]".format), ("log.parquet", np.array)],
)
def test_vector_cells_give_statistics_of_separate_columns(identify_file, name, make_cell):
    table = make_trials()
    pairs = [
        make_cell(pair) if make_cell is np.array else make_cell(*pair)
        for pair in zip(table.cue, table.noise, strict=True)
    ]
    result = identify_file(pd.DataFrame({"pos": pairs, "choice": table.choice}), name)
    assert get_feature_values(result) == make_approx(
        dict(zip(["pos_0", "pos_1"], compute_lr_statistics(table).values(), strict=True))
    )


@pytest.mark.parametrize(
    "convert_text",
    [
        lambda text: text.replace("\n", ",\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "\ufeff" + text.replace(",", ";").replace(".", ",").replace("\n", ";\r\n"),
    ],
)
def test_spreadsheet_csv_gives_result_of_clean_csv(identify_file, convert_text):
    assert identify_file(convert_text(make_trials().to_csv(index=False))) == identify_file(make_trials())
    assert get_feature_values(identify_file(make_trials())) == make_approx(
        compute_lr_statistics(make_trials())
    )


def test_unavailable_chosen_action_raises(identify_file):
    table = make_trials().assign(open=1)
    table.loc[41, ["choice", "open"]] = [1, 0]
    with pytest.raises(InputError, match="masked out in 1 row, first in data row 42"):
        identify_file(table, available={1: "open"})


def test_post_decision_columns_are_excluded_or_raise(identify_file):
    table = make_trials().assign(
        reward=lambda frame: frame.choice * (frame.cue > 0), rt=lambda frame: frame.choice + frame.noise**2
    )
    result = identify_file(table.to_csv())
    assert get_feature_values(result) == get_feature_values(identify_file(make_trials()))
    assert "Unnamed: 0, reward, rt. To put one back, name it in `features`" in " ".join(result["notes"])
    assert "reward_lag1" in get_feature_values(identify_file(table, lag={"reward": 1}))
    with pytest.raises(InputError, match=r"key \(repeats the action"):
        identify_file(table.assign(key=table.choice.map({0: "f", 1: "j"})))


def test_vertically_merged_cells_apply_to_every_row(tmp_path):
    table = make_trials(120).assign(day=np.arange(120) // 20, trial=np.arange(120) % 20)
    table.set_index(["day", "trial"]).to_excel(tmp_path / "log.xlsx", startrow=1, startcol=2)
    options = {"action": "choice", "episode": "day", "features": "cue,noise"}
    assert polspace.identify(tmp_path / "log.xlsx", **options) == polspace.identify(table, **options)


def test_float16_column_gives_expected_statistics():
    table = make_trials().astype({"cue": np.float16})
    assert get_feature_values(
        polspace.identify(table, action="choice", test="wilks").to_dict()
    ) == make_approx(compute_lr_statistics(table))


def test_row_names_without_header_cell_raise(identify_file):
    with pytest.raises(InputError, match=r"row\.names=FALSE"):
        identify_file(make_trials().to_csv(index_label=False))
