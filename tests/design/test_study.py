"""Studies on disk: durability, concurrency, duplicate detection and trial selection."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import polspace
from polspace.design.storage import store
from tests.support.gamble_study import run_gamble_study

STORED = Path(__file__).parents[1] / "stored"


def write_session(path, seed, trial_count=300):
    rng = np.random.default_rng(seed)
    log = pd.DataFrame(rng.normal(size=(trial_count, 6)), columns=[f"cue_{index}" for index in range(6)])
    log = log.assign(
        episode=np.arange(trial_count) // 10, action=1 * (log.cue_1 + rng.logistic(size=trial_count) > 0)
    )
    log.to_csv(path, index=False)
    return path


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return polspace.Study.init("study", env="cue-task", rounds=4)


def test_study_command_detects_hidden_cue(run, tmp_path):
    directory, log = tmp_path / "study", tmp_path / "log.csv"
    assert "no rounds yet" in run("study", "init", directory, "--env", "cue-task")[1]
    assert json.loads(run("study", "status", directory, "--json")[1])["rounds"] == []
    configs = []
    while not (step := json.loads(run("study", "next", directory, "--json")[1]))["done"]:
        assert step == polspace.Study(directory).next().to_dict()
        configs.append(step["config"])
        assert (list(step), step["round"]) == (["round", "config", "targets", "done"], len(configs))
        polspace.simulate("cue-task", uses="cue_0,cue_5", config=step["config"], seed=len(configs), out=log)
        assert run("study", "add", directory, log)[0] == 0
    status = json.loads(run("study", "status", directory, "--json")[1])
    assert (status["used"], [step["config"] for step in status["rounds"]]) == (["cue_0", "cue_5"], configs)
    assert list(status) == list(polspace.probe("cue-task", uses="cue_0", rounds=1).to_dict())
    assert len(configs) < 10


def test_add_ignores_copy_in_any_format_or_order(study):
    assert study.add(write_session("a.csv", 0)).added
    before, log = study.status().to_dict(), pd.read_csv("a.csv")
    log.to_parquet("b.parquet")
    log[log.columns[::-1]].to_csv("c.csv", sep=";", decimal=",", float_format="%.14g")
    log.sample(frac=1, random_state=0).to_csv("d.csv", index=False)
    for name in ("a.csv", "b.parquet", "c.csv", "d.csv"):
        assert (study.add(name).added, study.add(name).round) == (False, 1)
    assert study.status().to_dict() == before


@pytest.mark.parametrize("levels", [None, 2])
def test_add_rejects_overlapping_log(study, levels):
    log = pd.read_csv(write_session("all.csv", 0, trial_count=1500))
    if levels:
        log.iloc[:, :6] = np.sign(log.iloc[:, :6])
    log.to_csv("all.csv", index=False)
    study.add("all.csv", where="episode < 100")
    for where in (None, "episode < 20", "episode >= 50"):
        with pytest.raises(polspace.InputError, match="added in round 1"):
            study.add("all.csv", where=where)
    assert study.add("all.csv", where="episode >= 100").round == 2
    assert study.status().decisions == 1500


def test_concurrent_processes_add_each_log_once(study):
    files = [write_session("a.csv", 0), write_session("b.csv", 1), "a.csv", write_session("c.csv", 2)]
    command = [sys.executable, "-m", "polspace", "study", "add", "study"]
    processes = [subprocess.Popen([*command, file], stdout=subprocess.DEVNULL) for file in files]
    assert [process.wait() for process in processes] == [0] * 4
    assert (len(study.status().rounds), study.status().decisions) == (3, 900)


@pytest.mark.parametrize(("concurrent_log", "rounds"), [("a.csv", 1), ("b.csv", 2)])
def test_add_retries_after_round_number_conflict(study, monkeypatch, concurrent_log, rounds):
    write_session("a.csv", 0), write_session("b.csv", 1)
    publish, concurrent_logs = store.Store.publish_record, [concurrent_log]

    def publish_after_concurrent_add(*arguments):
        if concurrent_logs:
            with ThreadPoolExecutor() as pool:
                pool.submit(polspace.Study("study").add, concurrent_logs.pop()).result()
        return publish(*arguments)

    monkeypatch.setattr(store.Store, "publish_record", publish_after_concurrent_add)
    assert study.add("a.csv").round == rounds
    assert study.status().decisions == 300 * rounds


KILL_SCRIPT = """
import os, shutil, sys, polspace
add = lambda directory: polspace.Study(directory).add("b.csv")
shutil.copytree("study", "warm"); add("warm")
for event_index in range(200):
    shutil.copytree("study", directory := f"killed-{event_index}")
    if not os.fork():
        remaining_events = [event_index]
        def exit_at_event(event, arguments):
            if event.startswith(("open", "os.", "shutil.")) and directory in str(arguments):
                remaining_events[0] -= 1
                if remaining_events[0] < 0:
                    os._exit(9)
        sys.addaudithook(exit_at_event)
        add(directory)
        os._exit(0)
    if not os.wait()[1]:
        break
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_add_is_atomic_when_killed_before_any_file_operation(study):
    study.add(write_session("a.csv", 0))
    write_session("b.csv", 1)
    subprocess.run([sys.executable, "-c", KILL_SCRIPT], check=True, timeout=200)
    expected, round_counts = polspace.Study("warm").status().to_dict(), set()
    for directory in Path().glob("killed-*"):
        interrupted_study = polspace.Study(directory)
        round_counts.add(len(interrupted_study.status().rounds))
        interrupted_study.add("b.csv")
        assert interrupted_study.status().to_dict() == expected
    assert round_counts == {1, 2}
    assert 10 < len(list(Path().glob("killed-*"))) < 200


def test_invalid_commands_leave_study_unchanged(study, run):
    study.add(write_session("a.csv", 0))
    pd.read_csv(write_session("b.csv", 1)).drop(columns="cue_3").to_csv("incomplete.csv")
    pd.read_csv("b.csv").assign(action=np.arange(300) % 3 - 1).to_csv("three.csv")
    before = sorted(Path("study").rglob("*"))
    for arguments, message in {
        "add study incomplete.csv": "cue_3",
        "add study three.csv": "--missing",
        "add study absent.csv": "absent.csv",
        "add study b.csv --config 1,2": "6 numbers",
        "add elsewhere b.csv": "holds no study",
        "init study --env grid": "already",
        "init other": "either --env",
        "init other --env cue-task --rounds 0": "--rounds",
        "init other --candidates a.csv": "--action",
        "next study --out trials.csv": "--candidates",
    }.items():
        status, out, err = run("study", *arguments.split())
        assert (status, out, len(err.splitlines())) == (2, "", 1)
        assert message in err
    assert sorted(Path("study").rglob("*")) == before
    assert not Path("other").exists()


def test_add_rejects_round_beyond_budget(study):
    for seed in range(4):
        study.add(write_session("log.csv", seed))
    assert study.next().done
    assert not study.add("log.csv").added
    with pytest.raises(polspace.InputError, match="all its 4 rounds"):
        study.add(write_session("log.csv", 9))


def test_study_reports_damaged_record_and_newer_format(study):
    study.add(write_session("a.csv", 0))
    Path("study/round-0001/record.json").write_text("{")
    with pytest.raises(polspace.InputError, match="round-0001 is damaged"):
        study.status()
    Path("study/setup/record.json").write_text('{"version": 2}')
    with pytest.raises(polspace.InputError, match="Upgrade"):
        polspace.Study("study")


@pytest.mark.parametrize("name", ["study-1-env", "study-1-candidates"])
def test_stored_studies_still_open(tmp_path, name):
    """These directories were written by the first release of their format. Never regenerate them."""
    study = polspace.Study(shutil.copytree(STORED / name, tmp_path / name))
    status, expected = study.status(), json.loads((STORED / name / "round-0001/record.json").read_text())
    assert (status.decisions, status.used) == (expected["result"]["decisions"], expected["result"]["used"])
    assert (
        study.next().config == json.loads((STORED / name / "proposal-0002/record.json").read_text())["config"]
    )
    assert not study.add(STORED / name / "round-0001" / expected["files"][0]).added


def generate_collinear_trials(rng, count=3000):
    """`shape` equals `size` in all but one trial in 30."""
    size = rng.normal(size=count)
    shape = np.where(np.arange(count) % 30 == 0, -size, size)
    picture = [f"=picture{index}" for index in range(count)]
    colour = rng.choice(["red", "green", "blue"], size=count)
    return pd.DataFrame({"size": size, "shape": shape, "colour": colour, "picture": picture})


def test_selected_trials_are_more_informative_than_random_trials(tmp_path):
    rng = np.random.default_rng(0)
    (table := generate_collinear_trials(rng)).to_csv(tmp_path / "trials.csv", index=False)
    study = polspace.Study.init(
        tmp_path / "study", candidates=tmp_path / "trials.csv", action="choice", trials=100
    )
    step = study.next(tmp_path / "show.csv")
    rows, selected_trials = np.array(step.config) - 1, pd.read_csv(tmp_path / "show.csv")
    assert (len(set(rows)), step.targets) == (100, ["size", "shape", "colour"])
    assert selected_trials["size"].tolist() == pytest.approx(table["size"][rows].tolist())
    assert selected_trials.picture.tolist() == [f"'{name}" for name in table.picture[rows]]
    assert [trial["picture"] for trial in step.trials] == table.picture[rows].tolist()

    def compute_weight_variance(rows):
        inputs = pd.get_dummies(table.iloc[rows, :3]).to_numpy(float)
        return np.linalg.inv(inputs.T @ inputs + 1e-9 * np.eye(5))[1, 1]

    assert (
        compute_weight_variance(rows)
        < np.median([compute_weight_variance(rng.choice(3000, 100)) for _ in range(50)]) / 8
    )


@pytest.mark.parametrize("continuous", [False, True])
def test_trial_study_separates_collinear_features_and_stops(tmp_path, monkeypatch, continuous):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(1)
    generate_collinear_trials(rng).to_csv("trials.csv", index=False)
    study = polspace.Study.init("study", candidates="trials.csv", action="choice")
    while not study.next("show.csv").done:
        selected_trials = pd.read_csv("show.csv")
        utility = (
            0.8 * selected_trials["shape"]
            + 1.5 * (selected_trials.colour == "red")
            + rng.logistic(size=len(selected_trials))
        )
        selected_trials.assign(choice=utility if continuous else np.where(utility > 0, "yes", "no")).to_csv(
            "log.csv"
        )
        study.add("log.csv")
    assert study.status().used == ["shape", "colour"]
    assert len(study.status().rounds) < 10


def test_small_table_is_repeated_evenly(tmp_path):
    (tmp_path / "trials.csv").write_text("loud,bright\n0,0\n0,1\n1,0\n1,1\n,1\n")
    study = polspace.Study.init(
        tmp_path / "study", candidates=tmp_path / "trials.csv", action="key", trials=42
    )
    assert sorted(np.bincount(study.next().config, minlength=6)[1:]) == [0, 10, 10, 11, 11]


@pytest.mark.parametrize("continuous", [False, True])
def test_add_ignores_rounded_or_recoded_copy(tmp_path, monkeypatch, continuous):
    monkeypatch.chdir(tmp_path)
    log = pd.read_csv(write_session("a.csv", 0))
    log["action"] = log.cue_1 + log.cue_5 if continuous else log.action
    log.to_csv("a.csv", index=False)
    study = polspace.Study.init("study", candidates="a.csv", action="action", episode="episode")
    log.round(2).to_csv("b.csv", index=False)
    recoded = 100 * log.action if continuous else log.action.map({0: "yes", 1: "no"})
    log.assign(action=recoded).to_csv("c.csv", index=False)
    shutil.copy("a.csv", "a (1).csv")
    for copy, message in (("a (1).csv", "is a copy of"), ("b.csv", "repeats decisions")):
        with pytest.raises(polspace.InputError, match=message):
            study.add(["a.csv", copy])
    assert [study.add(name).added for name in ("a.csv", "b.csv", "c.csv")] == [True, False, False]


def test_new_answers_to_the_same_trials_are_a_new_round(study):
    log = pd.read_csv(write_session("a.csv", 0))
    for seed in range(3):
        answers = 4 * log.cue_1 + np.random.default_rng(seed).logistic(size=len(log)) > 0
        log.assign(action=1 * answers).to_csv("a.csv", index=False)
        assert study.add("a.csv").round == seed + 1


def test_next_never_overwrites_answers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.read_csv(write_session("a.csv", 0)).filter(like="cue").to_csv("trials.csv", index=False)
    study = polspace.Study.init("study", candidates="trials.csv", action="action", trials=50)
    study.next(out="show.csv")
    assert "show.csv" in repr(study.next(out="show.csv"))
    pd.read_csv("show.csv").assign(action=1).to_csv("show.csv", index=False)
    for name in ("show.csv", "trials.csv", "a.csv"):
        before = Path(name).read_bytes()
        with pytest.raises(polspace.InputError, match="Choose another name"):
            study.next(out=name)
        assert Path(name).read_bytes() == before


def test_lapses_cause_no_false_positives_in_trial_study():
    used_sets = [run_gamble_study(seed) for seed in range(20)]
    assert sum(bool(used - {"value"}) for used in used_sets) <= 2
    assert sum("value" in used for used in used_sets) >= 10
