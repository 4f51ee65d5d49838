"""A study's files: what it copies, what it replaces, which logs are repeats, and how it reports damage."""

import json
import os
import shutil
import stat
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import polspace
from polspace.data.column_spec import ColumnSpec
from polspace.io.pipeline import load_single_dataset

STORED = Path(__file__).parents[1] / "stored"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")


def generate_trials(seed, row_count=200):
    rng = np.random.default_rng(seed)
    trials = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["gain", "loss"])
    return trials.assign(frame=rng.choice(["red", "green", "blue"], size=row_count))


def add_answers(trials, seed=0, continuous=False):
    utility = 2 * trials.gain + np.random.default_rng([seed, 1]).logistic(size=len(trials))
    return trials.assign(accept=utility if continuous else 1 * (utility > 0))


def save_csv(frame, path="log.csv", **options):
    frame.to_csv(path, index=False, **options)
    return path


def create_study(trials=None, **options):
    candidates = save_csv(generate_trials(99, 400) if trials is None else trials, "trials.csv")
    return polspace.Study.init(
        "study", candidates=candidates, **{"action": "accept", "trials": 100} | options
    )


def collect_modes(*paths):
    return {stat.S_IMODE(path.stat().st_mode) for path in map(Path, paths)}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


EDITS = {
    "answers under a new header": lambda selected: selected.assign(Accept=1),
    "answers in an empty column": lambda selected: selected.assign(accept=1),
    "one cell": lambda selected: selected.assign(frame=["note", *selected.frame[1:]]),
    "unrelated table": lambda selected: generate_trials(5, len(selected)).assign(accept=""),
}


@pytest.mark.parametrize("edit", EDITS)
def test_next_refuses_edited_trials(edit, run):
    study = create_study(generate_trials(99, 400).assign(accept=""))
    study.next("show.csv")
    save_csv(EDITS[edit](pd.read_csv("show.csv", dtype=str)), "show.csv")
    before = Path("show.csv").read_bytes()
    status, _, error = run("study", "next", "study", "--out", "show.csv")
    assert (status, "--overwrite" in error, Path("show.csv").read_bytes()) == (2, True, before)
    assert run("study", "next", "study", "--out", "show.csv", "--overwrite")[0] == 0
    assert Path("show.csv").read_bytes() != before


def test_next_refuses_a_note_below_the_trials_and_files_of_the_study():
    study = create_study()
    study.next("show.csv")
    with open("show.csv", "a") as file:
        file.write("The subject was tired\n")
    with pytest.raises(polspace.InputError, match="something other"):
        study.next("show.csv")
    with pytest.raises(polspace.InputError, match="an input"):
        study.next("study/setup/candidates.csv", overwrite=True)


@pytest.mark.parametrize("name", ["show.csv", "show.tsv", "show.csv.gz", "show.parquet", "show.jsonl"])
def test_next_replaces_the_trials_of_an_earlier_round(name):
    study = create_study(generate_trials(99, 400).assign(note="=1+1", empty=""), ignore="note,empty")
    study.next(name)
    before = Path(name).read_bytes()
    study.add(save_csv(add_answers(generate_trials(0))))
    assert study.next(name).round == 2
    assert Path(name).read_bytes() != before


def test_round_keeps_only_the_columns_in_use_and_the_same_decisions():
    study = create_study(episode="session")
    log = add_answers(generate_trials(0)).assign(
        session=np.repeat(["007", "7"], 100),
        name=["Ada Secret", "Bo Hidden"] * 100,
        address="1 Secret Street",
    )
    log.loc[:9, "accept"], log.loc[20, "gain"] = -1, np.nan
    log["loss"] = log.loss.astype(np.float32)
    log[:120].to_parquet("a.parquet")
    log[120:].to_parquet("b.parquet")
    options = {"missing": {"accept": -1}, "where": "name like 'A%'"}
    added = study.add(["a.parquet", "b.parquet"], **options)
    assert not any(b"Secret" in file.read_bytes() for file in Path("study").rglob("*") if file.is_file())
    header = Path("study/round-0001/1-a.csv").read_text().splitlines()[0]
    assert header == "session,gain,loss,frame,accept,selected"
    spec = ColumnSpec(action="accept", episode="session", features="gain,loss,frame", **options)
    expected, stored = (
        load_single_dataset(["a.parquet", "b.parquet"], spec),
        polspace.Study("study")._load_round(1),
    )
    assert added.decisions == stored.row_count == 94
    np.testing.assert_array_equal(stored.inputs, expected.inputs)
    np.testing.assert_array_equal(stored.episode, expected.episode)
    np.testing.assert_array_equal(stored.actions[0].action_index, expected.actions[0].action_index)
    status = study.status(report="r.html")
    direct = polspace.identify(
        ["a.parquet", "b.parquet"], action="accept", episode="session", features="gain,loss,frame", **options
    )
    assert status["gain"].statistic == pytest.approx(direct["gain"].statistic)
    assert "<img" in Path("r.html").read_text()


def test_truncated_round_copy_stops_the_report_but_not_the_study():
    study = create_study()
    study.add(save_csv(log := add_answers(generate_trials(0))))
    save_csv(log[:150], "study/round-0001/1-log.csv")
    with pytest.raises(polspace.InputError, match="150 decisions, not 200"):
        study.status(report="r.html")
    assert not study.add(save_csv(log.round(2))).added
    assert study.add(save_csv(add_answers(generate_trials(1), seed=1))).added


ACTIONS = {
    "boolean": lambda utility: utility > 0,
    "vector": lambda utility: [[value, np.sin(9 * value)] for value in utility],
    "typed category": lambda utility: pd.Categorical(np.where(utility > 0, "yes", "NA")),
    "many numbered labels": lambda utility: pd.Categorical((utility.rank() // 14).astype(int).astype(str)),
    "formula": lambda utility: np.where(utility > 0, "+ve", "-ve"),
    "pairs": lambda utility: pd.Categorical(np.where(utility > 0, "1,3", "2")),
}


@pytest.mark.parametrize("kind", ACTIONS)
def test_round_copy_preserves_the_type_of_the_action(kind):
    log = add_answers(generate_trials(0), continuous=True)
    log.assign(accept=ACTIONS[kind](log.accept)).to_parquet("log.parquet")
    study = create_study()
    assert study.add("log.parquet").decisions == study._load_round(1).row_count == 200


@posix_only
@pytest.mark.parametrize(("mode", "directory_mode"), [(0o600, 0o700), (0o640, 0o750), (0o644, 0o755)])
def test_copies_are_no_more_readable_than_their_source(mode, directory_mode):
    os.chmod(save_csv(generate_trials(99), "trials.csv"), mode)
    os.chmod(save_csv(add_answers(generate_trials(0))), mode)
    study = polspace.Study.init("study", candidates="trials.csv", action="accept")
    study.next("show.csv")
    study.add("log.csv")
    assert collect_modes("show.csv", *Path("study").glob("*/*")) == {mode}
    assert collect_modes("study", *Path("study").iterdir()) == {directory_mode}


@posix_only
def test_copy_of_a_log_in_a_private_directory_is_private():
    Path("private").mkdir(mode=0o700)
    create_study().add(save_csv(add_answers(generate_trials(0)), "private/log.csv"))
    assert collect_modes(*Path("study/round-0001").iterdir()) == {0o600}


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="needs to change a file's group")
@pytest.mark.parametrize(("may_change_group", "expected"), [(True, (0o640, True)), (False, (0o600, False))])
def test_copy_grants_group_access_only_to_the_group_of_its_source(monkeypatch, may_change_group, expected):
    os.chown(save_csv(add_answers(generate_trials(0))), -1, 4321)
    os.chmod("log.csv", 0o640)
    if not may_change_group:
        monkeypatch.setattr(os, "chown", Mock(side_effect=PermissionError))
    create_study().add("log.csv")
    status = os.stat("study/round-0001/1-log.csv")
    assert (stat.S_IMODE(status.st_mode), status.st_gid == 4321) == expected


@posix_only
def test_round_is_synced_before_it_is_renamed(monkeypatch):
    study, synced, round_directory = create_study(), {}, Path("study/round-0001")
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.update({os.fstat(fd).st_ino: round_directory.exists()})
    )
    study.add(save_csv(add_answers(generate_trials(0))))
    expected = {path.stat().st_ino: False for path in (round_directory, *round_directory.iterdir())}
    assert synced == expected | {os.stat("study").st_ino: True}


def test_formula_guard_reads_back():
    rng = np.random.default_rng(0)
    levels = [f"{level:.1f} dB" for level in rng.uniform(-20, -1, 400)]
    study = create_study(pd.DataFrame({"-level": levels, "=side": rng.choice(["=x", "@y", "+z"], 400)}))
    trials = pd.DataFrame(study.next("show.csv").trials)
    selected = pd.read_csv("show.csv")
    assert list(selected) == ["'-level", "'=side"]
    assert selected.to_numpy().tolist() == ("'" + trials).to_numpy().tolist()
    answers = 1 * (trials["-level"].str[:-3].astype(float) + 10 + 2 * rng.logistic(size=100) > 0)
    assert study.add(save_csv(selected.assign(accept=answers))).used == ["-level"]
    result = polspace.identify("log.csv", action="accept")
    expected = polspace.identify(save_csv(trials.assign(accept=answers), "plain.csv"), action="accept")
    assert (result.used, result.features, result.weights) == (["-level"], expected.features, expected.weights)


@pytest.mark.parametrize("continuous", [False, True])
def test_new_stimuli_with_the_same_answers_are_a_new_round(continuous):
    study, log = create_study(), add_answers(generate_trials(0), continuous=continuous)
    sessions = [
        log,
        generate_trials(1).assign(accept=log.accept),
        log.assign(gain=log.gain + 1, loss=log.loss / 2),
        generate_trials(5).assign(frame=log.frame, accept=log.accept),
        generate_trials(2, 150).assign(accept=log.accept),
    ]
    assert [study.add(save_csv(session)).round for session in sessions] == [1, 2, 3, 4, 5]
    assert study.add(
        [save_csv(generate_trials(n).assign(accept=log.accept), f"{n}.csv") for n in (3, 4)]
    ).added


@pytest.mark.parametrize("continuous", [False, True])
def test_sorted_rounded_and_relabelled_copy_is_a_repeat(continuous):
    study, log = create_study(), add_answers(generate_trials(0), continuous=continuous)
    study.add(save_csv(log))
    relabelled = log.assign(
        frame=log.frame.map({"red": "a", "green": "b", "blue": "c"}),
        accept=100 * log.accept if continuous else log.accept.map({0: "refuse", 1: "gamble"}),
        loss=1000 * log.loss,
    )
    for copy in (log, relabelled):
        for float_format in ("%.3f", "%.1f", "%.3g"):
            path = save_csv(copy.sort_values(["frame", "loss"]), "copy.csv", float_format=float_format)
            added = study.add(path)
            assert (added.added, added.round) == (False, 1), float_format
    assert not study.add(save_csv(log.assign(gain=np.exp(log.gain)), "recomputed.csv")).added
    with pytest.raises(polspace.InputError, match="repeats decisions"):
        study.add(["log.csv", "copy.csv"])
    with pytest.raises(polspace.InputError, match="added in round 1"):
        study.add(save_csv(log.sample(120, random_state=0)))


def flip_answers(log, count):
    return log.assign(accept=log.accept ^ (log.index < count).astype(int))


LOG_EDITS = {
    "one answer": lambda log: flip_answers(log, 1),
    "four answers": lambda log: flip_answers(log, 4),
    "one input": lambda log: log.assign(gain=log.gain.mask(log.index == 5, 0.5)),
    "two answers, rounded": lambda log: flip_answers(log, 2).round(2),
}


@pytest.mark.parametrize("edit", LOG_EDITS)
def test_add_rejects_sorted_copy_with_few_edits(edit):
    study, log = create_study(), add_answers(generate_trials(0))
    study.add(save_csv(log))
    save_csv(LOG_EDITS[edit](log).sort_values("loss"), "copy.csv")
    with pytest.raises(polspace.InputError, match=r"added in round 1.*edited copy"):
        study.add("copy.csv")
    with pytest.raises(polspace.InputError, match="repeats decisions"):
        study.add(["log.csv", "copy.csv"])
    assert study.status().decisions == 200


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("row_count", [150, 200, 250])
def test_add_rejects_shuffled_copy_of_any_length_with_corrected_answer(continuous, row_count):
    study, log = create_study(), add_answers(generate_trials(0, 250), continuous=continuous)
    study.add(save_csv(log[:200]))
    log.loc[5, "accept"] = 1 - log.loc[5, "accept"]
    with pytest.raises(polspace.InputError, match="added in round 1"):
        study.add(save_csv(log[:row_count].sample(frac=1, random_state=0)))


SUBJECTS = {
    "noisy": lambda trials, noise: 2 * trials.gain + noise > 0,
    "99% consistent": lambda trials, noise: 60 * trials.gain + noise > 0,
    "nonlinear": lambda trials, noise: 20 * trials.gain * trials.loss + noise > 0,
    "rating": lambda trials, noise: (trials.gain + noise).round().clip(-3, 3),
}


@pytest.mark.parametrize("subject", SUBJECTS)
@pytest.mark.parametrize("factorial", [False, True])
def test_add_accepts_new_answers_to_shuffled_trials(subject, factorial):
    rng, trials = np.random.default_rng(0), generate_trials(0, 1000)
    if factorial:
        trials = trials.assign(gain=trials.gain.round() / 10, loss=np.sign(trials.loss))
    study = create_study(policy="gaussian" if subject == "rating" else "auto", test="wilks")
    for round_number in range(1, 5):
        trials = trials.sample(frac=1, random_state=round_number)
        answers = 1 * SUBJECTS[subject](trials, rng.logistic(size=len(trials)))
        added = study.add(save_csv(trials.assign(accept=answers)))
        assert (added.added, added.round) == (True, round_number)


@pytest.mark.parametrize("name", ["study-1-env", "study-1-candidates"])
def test_stored_study_takes_a_new_round_and_recognises_its_old_one(name):
    study = polspace.Study(shutil.copytree(STORED / name, name))
    old = pd.read_csv(STORED / name / "round-0001/1-log.csv")
    [action] = json.loads(Path(name, "setup/record.json").read_text())["log"]["action"]
    new = old.assign(**{action: np.random.default_rng(0).permutation(old[action])})
    assert study.add(save_csv(new)).round == 2
    for number, log in enumerate([old, new], start=1):
        added = study.add(save_csv(log.sample(frac=1, random_state=0).round(1)))
        assert (added.added, added.round) == (False, number)
    study.status(report="r.html")
    assert "<img" in Path("r.html").read_text()


@pytest.mark.parametrize("size", [0, 1000, 1007])
def test_truncated_fingerprints_give_one_line(size, run):
    create_study().add(save_csv(add_answers(generate_trials(0))))
    os.truncate("study/round-0001/fingerprints.bin", size)
    status, _, error = run("study", "add", "study", "log.csv")
    assert (status, error.count("\n")) == (2, 1)
    assert f"is damaged (fingerprints.bin has {size:,} bytes, not 4,000)" in error


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("truncation", ["empty", "within a row", "between rows"])
def test_truncated_candidates_give_one_line(stored, truncation, run):
    if stored:
        shutil.copytree(STORED / "study-1-candidates", "study")
    else:
        create_study()
    file = Path("study/setup/candidates.csv")
    row_end = file.read_bytes().index(b"\n", file.stat().st_size // 2) + 1
    os.truncate(file, {"empty": 0, "within a row": row_end + 1, "between rows": row_end}[truncation])
    Path("show.csv").write_text("mine")
    status, _, error = run("study", "next", "study", "--out", "show.csv")
    assert (status, error.count("\n")) == (2, 1)
    assert "is damaged" in error
    assert "candidates.csv" in error


def test_init_and_add_take_an_encoding(run):
    trials = generate_trials(0).replace("green", "grün")
    save_csv(trials, "trials.csv", encoding="utf-16")
    save_csv(add_answers(trials), encoding="cp1252")
    arguments = ["--candidates", "trials.csv", "--action", "accept", "--encoding", "utf-16"]
    assert run("study", "init", "study", *arguments)[0] == 0
    assert run("study", "next", "study", "--out", "show.csv")[0] == 0
    assert "grün" in Path("show.csv").read_text(encoding="utf-8")
    assert run("study", "add", "study", "log.csv", "--encoding", "cp1252")[0] == 0
    assert run("study", "status", "study", "--report", "r.html")[0] == 0


@posix_only
def test_copies_of_files_named_by_a_pattern_are_private():
    os.chmod(save_csv(generate_trials(99), "trials.csv"), 0o600)
    os.chmod(save_csv(add_answers(generate_trials(0))), 0o600)
    polspace.Study.init("study", candidates="trial?.csv", action="accept").add("log*.csv")
    assert collect_modes(*Path("study").glob("*/*")) == {0o600}
